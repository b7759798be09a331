"""Find what a suite leaves untested: tools, nodes and edges, and cases that check little."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import combinations

from agent_evals.analysis.tally import PASS_RATE, Tally, measured
from agent_evals.analysis.trials import Pair, edges_taken, ran_in_parallel
from agent_evals.auditing.findings import Coverage, Covered, Weak
from agent_evals.core.case import Case, expected_calls, expected_parts
from agent_evals.core.metric import Metric
from agent_evals.core.score import Result
from agent_evals.core.targets import TargetText
from agent_evals.core.trace import END, START, Diagram, Message, Trace
from agent_evals.datasets.near_duplicates import NearDuplicates, input_text
from agent_evals.metrics import RequiredTools, Rules
from agent_evals.metrics.scoring import leaf_metrics
from agent_evals.metrics.toolset import is_listed
from agent_evals.runner.scorer import Scorer

NO_GRAPH = "the run holds no graph, as with a recording, a server, a factory or an older run"

EMPTY_ANSWERS = ("", "Okay.")


def coverage_of(
    results: Sequence[Result], diagram: Diagram | None, metrics: Sequence[Metric]
) -> Coverage:
    readers: dict[str, list[Metric]] = {}
    for metric in leaf_metrics(metrics):
        for name in metric.expectations():
            readers.setdefault(name, []).append(metric)
    named = [_nodes_named(result, readers) for result in results]
    return Coverage(
        tools=_tools(results, diagram, _tools_named(results, metrics, readers)),
        nodes=_nodes(results, diagram, named, "tool_calls" in readers),
        edges=_edges(results, diagram, named),
    )


def _covered(
    known: Iterable[str], reached: Collection[str], checked: Collection[str], unknown: str | None
) -> Covered:
    return Covered(
        covered=sorted(reached),
        missing=sorted(set(known).difference(reached)),
        unchecked=sorted(set(reached).difference(checked)),
        unknown=unknown,
    )


def _tools_named(
    results: Sequence[Result], metrics: Sequence[Metric], readers: dict[str, list[Metric]]
) -> set[str]:
    """Return the tools that a metric checks. Expectations that no metric reads don't count."""
    named, rules = set[str](), list[str]()
    for metric in leaf_metrics(metrics):
        if isinstance(metric, RequiredTools):
            named.update([*metric.required, *metric.forbidden])
        elif isinstance(metric, Rules):
            rules += metric.rules
    for part in (part for result in results for part in expected_parts(result.case)):
        for call in part.tool_calls or ():
            ignored = (getattr(m, "ignore", ()) for m in readers.get("tool_calls", ()))
            if not all(is_listed(call.name, names) for names in ignored):
                named.add(call.name)
        for field in readers.keys() & {"required_tools", "forbidden_tools"}:
            named.update(getattr(each, "name", each) for each in getattr(part, field) or ())
        rules += part.rules or () if "rules" in readers else ()
    return named.union(*(re.findall(r"['\"]([\w.-]+)['\"]", rule) for rule in set(rules)))


def _tools(results: Sequence[Result], diagram: Diagram | None, checked: set[str]) -> Covered:
    offered = {name for result in results for name in result.trace.tools}
    offered.update(diagram.tools if diagram else ())
    calls = (call for result in results for call in result.trace.tool_calls)
    reached = {c.name for c in calls if c.status != "invalid" or not offered or c.name in offered}
    unknown = None if offered else "the run does not say which tools the agent has"
    if unseen := next(filter(None, (r.trace.why_unseen("calls") for r in results)), None):
        unknown = f"some calls may not have been seen: {unseen}"
    return _covered(offered, reached, [n for n in reached if is_listed(n, checked)], unknown)


def _nodes_named(result: Result, readers: Collection[str]) -> set[str]:
    """Return the visited nodes that the case's expected path names."""
    parts = expected_parts(result.case) if "nodes" in readers else []
    names = {name for part in parts for name in part.nodes or ()}
    return {n for n in result.trace.nodes if n in names or n.rpartition("/")[2] in names}


def _nodes(
    results: Sequence[Result], diagram: Diagram | None, named: list[set[str]], reads_calls: bool
) -> Covered:
    reached = {node for result in results for node in result.trace.nodes}
    calls = (call for result in results for call in expected_calls(result.case))
    with_expected_calls = {call.node for call in calls if call.node and reads_calls}
    known, unknown = (diagram.nodes, None) if diagram else ([], NO_GRAPH)
    return _covered(known, reached, with_expected_calls.union(*named), unknown)


def _edges(results: Sequence[Result], diagram: Diagram | None, named: list[set[str]]) -> Covered:
    if diagram is None:
        return _covered((), (), (), NO_GRAPH)
    taken, checked = set[Pair](), set[Pair]()
    for result, names in zip(results, named, strict=True):
        for pair in edges_taken(result.trace, diagram):
            taken.add(pair)
            if names and all(end in names or end.endswith((START, END)) for end in pair):
                checked.add(pair)
    fixed = {edge[:2] for edge in diagram.edges if not edge.is_conditional}
    declared = {edge[:2] for edge in diagram.edges if edge.is_conditional}
    # A node with no outgoing edge ends the graph, which does not count as a routing choice.
    choosing = {source for source, _ in declared}.union(diagram.open_ended)
    chosen = {
        (source, target)
        for source, target in taken - fixed
        if source in diagram.nodes or source == START
        if source in choosing or not target.endswith(END)
        if target in diagram.nodes or target.endswith(END)
    }
    undeclared = {source for source, _ in chosen - declared}.union(diagram.open_ended)
    parallel = set[str]().union(*(ran_in_parallel(result.trace) for result in results))
    unsure = parallel.intersection(source for source, _ in declared - chosen)
    caveats = {"may lead to more than the graph declares": undeclared}
    caveats["ran beside other nodes, so a choice may not show"] = unsure
    unknown = "; ".join(
        f"{', '.join(sorted(nodes))} {why}" for why, nodes in caveats.items() if nodes
    )
    return _covered(
        map(_arrow, declared),
        set(map(_arrow, chosen)),
        set(map(_arrow, checked)),
        unknown or None,
    )


def _arrow(pair: Pair) -> str:
    return " -> ".join(pair)


def first_trials(results: Iterable[Result]) -> list[Result]:
    """Return the first trial of each case."""
    firsts: dict[str, Result] = {}
    for result in results:
        firsts.setdefault(result.case_id, result)
    return list(firsts.values())


async def weak_cases(
    results: Sequence[Result], scorer: Scorer, without_judge: Scorer, runs: list[Tally]
) -> Weak:
    """Find the cases that test little.

    `without_judge` is the suite's `scorer` without the metrics that need a judge. The first of
    `runs` is the audited one.
    """
    firsts = first_trials(results)
    all_read = {name for metric in leaf_metrics(scorer.metrics) for name in metric.expectations()}
    left_out = {m.name for m in scorer.metrics} - {m.name for m in without_judge.metrics}
    weak = Weak(near_duplicates=list(_near_duplicates([result.case for result in firsts])))
    for result in firsts:
        case = result.case
        if not case.expectations() & all_read and case.expected.status == "ok":
            weak.expects_nothing.append(case.id)
        is_judged = any(
            result.scores[name].passed is not None for name in left_out & result.scores.keys()
        )
        if not is_judged and await _passes_doing_nothing(result, without_judge):
            weak.passes_doing_nothing.append(case.id)
        verdicts = _verdicts(case.id, runs)
        if len(set(verdicts)) > 1:
            weak.flips.append(case.id)
        elif len(verdicts) > 1 and not verdicts[0]:
            weak.always_fails.append(case.id)
    return weak


async def _passes_doing_nothing(result: Result, scorer: Scorer) -> bool:
    prompts = [message for message in result.trace.messages if message.role in ("system", "user")]
    turns = range(max(len(result.trace.outputs), 1))
    for answer in EMPTY_ANSWERS:
        replies = [Message(role="assistant", content=answer, turn=t, step=t) for t in turns]
        idle = Trace(
            outputs=[answer for _ in turns],
            messages=sorted([*prompts, *replies], key=lambda message: message.turn),
            tools=result.trace.tools,
            unused_answers=len(result.case.resume),
            targets=[TargetText(target=t.target, turn=t.turn) for t in result.trace.targets],
            latency=0,
        )
        if (await scorer.score(result.case, idle, None)).verdict == "pass":
            return True
    return False


def _verdicts(case_id: str, runs: list[Tally]) -> list[float]:
    """Return the verdicts of the case's trials, in the runs that have it unchanged."""
    cases = [run.cases[case_id] for run in runs if case_id in run.cases]
    return [
        v for c in cases if c.identity == cases[0].identity for v in measured(c.values[PASS_RATE])
    ]


def _near_duplicates(cases: Sequence[Case]) -> Iterator[tuple[str, str]]:
    """Yield a pair of ids for each case that resembles one in an earlier split."""
    splits: dict[str, list[Case]] = defaultdict(list)
    for case in cases:
        if case.split and input_text(case):
            splits[case.split].append(case)
    present = [name for name in ("train", "validation", "test") if name in splits]
    for earlier, later in combinations(present, 2):
        known = NearDuplicates(map(input_text, splits[earlier]))
        for case in splits[later]:
            if (place := known.first_like(input_text(case))) is not None:
                yield splits[earlier][place].id, case.id
