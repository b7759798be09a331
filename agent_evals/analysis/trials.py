"""Explain one trial: why it did not pass, which edges of the graph it took, and what it cost."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from agent_evals.core.metric import Sample
from agent_evals.core.score import Result
from agent_evals.core.trace import END, START, Diagram, Trace, Visit
from agent_evals.core.values import count
from agent_evals.metrics import Cost, Latency, Tokens

UNCHECKED = "nothing is checked: list metrics, or give the case an `expected`"
IDLE = "every metric was skipped or has no threshold"

_METRICS = (Cost(), Tokens(), Latency())
AMOUNTS = tuple(metric.name for metric in _METRICS)

Pair = tuple[str, str]


def failure_reasons(result: Result) -> Iterator[tuple[str, str]]:
    """Yield (source, reason) for everything that kept a trial from passing."""
    trace, due = result.trace, result.case.expected.status
    if trace.fault:
        yield "scenario", trace.fault
        return
    if trace.outage and result.verdict == "unscored":
        yield "outage", trace.error or "a server failed"
        return
    if trace.ended == "max_turns" and result.verdict == "fail":
        yield "scenario", "the conversation reached `max_turns` before the user was done"
    if trace.status != due:
        wanted = "" if due == "ok" else f", expected {due}"
        yield "status", f"{trace.status}{wanted}" + (f": {trace.error}" if trace.error else "")
    if trace.unused_answers:
        left = count(trace.unused_answers, "answer")
        yield "resume", f"{left} went unused: the agent did not pause where the case says it does"
    for name, score in result.scores.items():
        if score.passed is False or (score.is_undecided and trace.status == due):
            caveats = [caveat for caveat in score.caveats if caveat not in score.reason]
            yield name, "; ".join([*caveats, score.reason])
    if result.verdict == "unscored" and not any(s.is_undecided for s in result.scores.values()):
        yield "no verdict", trace.why_unseen("scenario") or (IDLE if result.scores else UNCHECKED)


def failure_text(result: Result, separator: str = "; ") -> str:
    """Return all of a trial's `failure_reasons` as one text."""
    return separator.join(f"{source}: {reason}" for source, reason in failure_reasons(result))


def edges_taken(trace: Trace, diagram: Diagram | None) -> list[Pair]:
    """Infer the edges from the visits. After parallel nodes, only certain edges count."""
    declared = {edge[:2]: edge.is_conditional for edge in diagram.edges} if diagram else {}
    taken: list[Pair] = []
    for chain in _chains(trace):
        for sources, targets in pairwise(chain):
            taken += [
                (source, target)
                for target in targets
                for source in _possible_sources(sources, target, declared)
            ]
    return list(dict.fromkeys(taken))


def _possible_sources(sources: list[str], target: str, declared: dict[Pair, bool]) -> list[str]:
    """Return the nodes that led to `target`. `declared` tells whether an edge is conditional."""
    if len(set(sources)) == 1 or not declared or target.endswith(END):
        return sources
    possible = list(dict.fromkeys(source for source in sources if (source, target) in declared))
    return possible if len(possible) == 1 else [s for s in possible if not declared[s, target]]


def ran_in_parallel(trace: Trace) -> set[str]:
    """Return the nodes that shared a step with another, so that their edges may be unknown."""
    steps = (step for chain in _chains(trace) for step in chain[:-2])
    return {node for step in steps if len(set(step)) > 1 for node in step}


def _chains(trace: Trace) -> list[list[list[str]]]:
    """Return the nodes of each step, for each turn and for each run of a subgraph."""
    visits = trace.node_visits()
    runs: dict[tuple[int, str, int], list[Visit]] = defaultdict(list)
    entered: dict[str, int] = {}  # the place of each node's latest visit
    for place, visit in enumerate(visits):
        outer = visit.node.rpartition("/")[0]
        runs[visit.turn, outer, entered.get(outer, -1)].append(visit)
        entered[visit.node] = place
    chains = []
    for (turn, outer, _), own in runs.items():
        steps: dict[int, list[str]] = defaultdict(list)
        for visit in own:
            steps[visit.step].append(visit.node)
        has_ended = trace.next_nodes is None and (trace.status == "ok" or turn < visits[-1].turn)
        end = [[f"{outer}/{END}" if outer else END]] if has_ended else []
        start = [[outer or START]] if trace.next_nodes is None else []
        chains.append([*start, *steps.values(), *end])
    return chains


def spent(result: Result) -> dict[str, float | None]:
    """Return a trial's dollars, tokens and seconds by metric name, with None for the unmeasured."""
    sample = Sample(result.case, result.trace)
    found = {metric.name: metric.score(sample).value for metric in _METRICS}
    priced = result.scores.get("cost")  # the suite's own `prices` went into it
    return found | ({"cost": priced.value} if priced and "models" in priced.details else {})
