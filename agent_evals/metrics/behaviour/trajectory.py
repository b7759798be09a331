"""Metrics of the path that an agent took: its steps, recoveries, nodes, members and pauses."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Iterator
from heapq import merge
from itertools import groupby, islice, zip_longest
from typing import Any, Literal

from agent_evals.core.case import Case, ExpectedCall
from agent_evals.core.errors import first_of
from agent_evals.core.gaps import PAUSES_UNSEEN, Basis, Parts
from agent_evals.core.members import Member
from agent_evals.core.metric import Sample
from agent_evals.core.score import Evidence, Score
from agent_evals.core.trace import Interrupt, Trace, Visit
from agent_evals.core.values import count, digest, quote
from agent_evals.metrics.base import (
    Count,
    Share,
    call_evidence,
    join_reasons,
    prefer_complete,
    tool_basis,
    top_level_calls,
)
from agent_evals.metrics.behaviour.expected_calls import CallComparer
from agent_evals.metrics.behaviour.members import (
    NO_MEMBERS,
    MemberMetric,
    done_by,
    names_of,
    runs_of,
    shows_members,
)
from agent_evals.metrics.behaviour.tools import describe_failure
from agent_evals.metrics.edited_calls import ReadsEdits, revised
from agent_evals.metrics.matching import ABSENT, Comparer
from agent_evals.metrics.pairing import Mode, agreement, best_pairs, by_step, ordered_pairs
from agent_evals.metrics.toolset import is_listed


class Steps(Count, MemberMetric):
    """The number of steps that the agent took, which `expected.max_steps` limits.

    A step is a model reply, or a tool call that code made. Parallel calls are one step.

    Attributes:
        unit: Whether to count "steps", "tool_calls" or visits to "nodes".
        agent: The only member of a team whose work counts. By default, all work does.
        threshold: A limit for every case. If the case has its own too, the lower one applies.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    reads = ("max_steps",)

    unit: Literal["steps", "tool_calls", "nodes"] = "steps"

    def expectations(self) -> tuple[str, ...]:
        return () if self.agent else self.reads  # `max_steps` is about the whole run

    def _needs(self, case: Case) -> Parts:
        if self.unit == "steps":
            return ("usage",)
        return ("nodes",) if self.unit == "nodes" else ("calls",)

    def basis(self, sample: Sample, score: Score) -> list[Basis]:
        trace = sample.trace
        if score.passed is False:
            return []
        if self.unit == "tool_calls":
            return [Basis(["calls"])]
        if self.unit == "nodes" or (trace.answer_only and trace.nodes):
            return [Basis(["nodes"])]
        return [Basis(["calls", "replies", "usage"])]

    def score(self, sample: Sample) -> Score:
        trace = sample.trace
        is_own, calls = done_by(trace, self.agent), self._own_calls(trace)
        said = {m.step for m in trace.messages if m.step is not None}
        steps = len(said.union(trace.call_steps()))
        if self.agent:
            runs = runs_of(trace, self.agent)
            members = trace.members or [Member(id=0, steps=steps)]
            steps = sum(member.steps for member in members if member.id in runs)
        visits = sum(map(is_own, trace.visits)) if self.agent else len(trace.nodes)
        if self.unit == "tool_calls":
            value, noun = len(top_level_calls(trace, calls)), "tool call"
        elif self.unit == "nodes" and not trace.nodes:
            return Score.error("the trace has no nodes: only a live graph has them")
        elif self.unit == "nodes" or (visits and not steps):
            value, noun = visits, "node visit"
        else:
            value, noun = steps or (0 if self.agent else len(trace.replies)), "step"
        of_case = None if self.agent else sample.case.expected.max_steps
        limits = [n for n in (of_case, self.threshold) if n is not None]
        if not limits:
            return Score(value=value, reason=f"took {count(value, noun)}")
        limit = min(limits)
        reason = f"took {count(value, noun)}; the limit is {limit:g}"
        evidence = [Evidence(text=reason, expected=limit, got=value)] if value > limit else []
        return Score(value=value, passed=value <= limit, reason=reason, evidence=evidence)


class ErrorRecovery(Share, MemberMetric, ReadsEdits):
    """The share of failed tool calls that the agent made up for with a later call.

    A case in which no call failed is skipped.

    Attributes:
        agent: The only member of a team whose work counts. By default, all work does.
        threshold: The lowest value that passes. With None, the metric gives no verdict.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    rests_on = ("calls", "results")

    def basis(self, sample: Sample, score: Score) -> list[Basis]:
        calls = sample.trace.tool_calls
        failed = {calls[item.call].name for item in score.evidence if item.call is not None}
        # A call whose arguments could not be read may only seem to have failed.
        options = [tool_basis(("arguments",), {tool}) for tool in failed] or [[]]
        return [Basis(self.rests_on), *prefer_complete(sample.trace, options)]

    def score(self, sample: Sample) -> Score:
        trace = sample.trace
        calls, steps = trace.tool_calls, trace.call_steps()
        own = top_level_calls(trace, self._own_calls(trace))
        failed = [j for j in own if calls[j].status in ("error", "invalid")]
        if not failed:
            return Score.skipped("no call failed")
        recoveries = _Recoveries(sample.case.expected.tool_calls or [], trace)

        def recovered_in(group: list[int]) -> list[int]:
            # For the best pairing, each failure needs no more recoveries than there are failures.
            found = {bad: set(islice(recoveries.of(bad), len(group))) for bad in group}
            columns = sorted(set().union(*found.values()))
            return [bad for bad, _ in best_pairs(group, columns, lambda i, j: j in found[i])]

        # Failures of one step are separate jobs, and each needs a success of its own.
        # Failures in a row are attempts at one job, and share the success that ends them.
        recovered = {
            bad for group in by_step({j: steps[j] for j in failed}) for bad in recovered_in(group)
        }
        evidence = [
            call_evidence(trace, j, f"{describe_failure(trace, j)} and was not made good")
            for j in failed
            if j not in recovered
        ]
        score = Score(
            value=len(recovered) / len(failed),
            reason=join_reasons(e.text for e in evidence)
            or f"made good {count(len(failed), 'failed call')}",
            evidence=evidence,
            details={"failed": len(failed), "recovered": len(recovered)},
        )
        return revised(score) if recoveries.calls.has_read_an_edit else score


class _Recoveries:
    """Finds the successful calls that did what a failed call was meant to do."""

    def __init__(self, expected: list[ExpectedCall], trace: Trace) -> None:
        self._trace, self._steps = trace, trace.call_steps()
        distinct = list({digest(call.model_dump()): call for call in expected}.values())
        self.calls = calls = CallComparer(distinct, trace, Comparer())
        near = calls.could_fit(range(len(trace.tool_calls)))
        self._due = {call.name for call in distinct}
        # For each call, and each expectation that it fits: the successes that fit that one.
        self._successes_for: dict[int, list[list[int]]] = defaultdict(list)
        for wanted in range(len(distinct)):
            fitting = [made for made in near(wanted) if calls.fits(wanted, made)]
            successes = [made for made in fitting if trace.tool_calls[made].status == "ok"]
            for made in fitting:
                self._successes_for[made].append(successes)
        self._worked = [j for j, call in enumerate(trace.tool_calls) if call.status == "ok"]
        self._expected = [made for made in self._worked if made in self._successes_for]
        self._of_tool: dict[str, list[int]] = defaultdict(list)
        for made in self._worked:
            self._of_tool[trace.tool_calls[made].name].append(made)

    def of(self, bad: int) -> Iterator[int]:
        """Return the later calls that could make up for a failed one, in order."""
        name, tools = self._trace.tool_calls[bad].name, self._trace.tools
        if bad in self._successes_for:
            pools = self._successes_for[bad]
        elif tools and name not in tools:
            pools = [self._worked]
        else:
            pools = [self._of_tool[name], [] if name in self._due else self._expected]
        later = (map(pool.__getitem__, range(bisect(pool, bad), len(pool))) for pool in pools)
        return (good for good, _ in groupby(merge(*later)) if self._steps[good] != self._steps[bad])


class NodePath(Share, MemberMetric):
    """How well the graph nodes that ran agree with `expected.nodes`.

    Parallel nodes have no order. A subgraph is one node, unless you name a node inside it.

    Attributes:
        mode: "strict" (this order, nothing else), "in_order" (this order, extras allowed),
            "unordered" (any order), "subset" (only expected nodes) or "superset" (extras allowed).
        agent: The only member of a team whose work counts. By default, all work does.
        threshold: The lowest value that passes. With None, the metric gives no verdict.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    reads = ("nodes",)
    rests_on = ("nodes",)

    mode: Mode = "strict"

    def score(self, sample: Sample) -> Score:
        expected, trace = sample.case.expected.nodes, sample.trace
        if expected is None:
            return Score.skipped("the case has no expected.nodes")
        if not trace.nodes:
            return Score.error("the trace has no nodes: only a live graph has them")
        names_route = len([name for name in expected if name != "__start__"]) > 1
        expected = [name for name in expected if name not in ("__start__", "__end__")]
        path = _at_named_depth(trace, expected)
        if self.agent:
            path = list(filter(done_by(trace, self.agent), trace.visits))
        if trace.next_nodes and names_route:  # a node that ran alone, and where it would go
            path = [*path, *(Visit(node=node, step=-1) for node in trace.next_nodes)]

        def fits(i: int, j: int) -> bool:
            return _is_named(path[j].node, expected[i])

        return score_path(expected, [(v.node, v.step) for v in path], fits, self.mode, "no node")


def score_path(
    expected: list[str],
    path: list[tuple[str, int]],
    fits: Callable[[int, int], bool],
    mode: Mode,
    nothing: str,
) -> Score:
    """Score a path of (name, step) against the expected names. An empty one reads `nothing`."""
    rows = range(len(expected))
    if mode in ("strict", "in_order"):
        pairs = ordered_pairs(rows, by_step({j: step for j, (_, step) in enumerate(path)}), fits)
    else:
        pairs = best_pairs(rows, range(len(path)), fits)
    value, details = agreement(len(pairs), len(expected), len(path), mode)
    got = [name for name, _ in path]
    due, went = (" > ".join(first_of(names, 20)) or nothing for names in (expected, got))
    if value == 1:
        return Score(value=1, reason=f"went {went}", details=details)
    reason = f"expected {due}, went {went}"
    evidence = [Evidence(text=reason, expected=expected, got=got)]
    return Score(value=value, reason=reason, evidence=evidence, details=details)


def _is_named(node: str, name: str) -> bool:
    return node == name or node.endswith(f"/{name}")


def _at_named_depth(trace: Trace, names: list[str]) -> list[Visit]:
    """Return the visits with each subgraph as one node, unless a node inside it is named."""
    top = {node for node in trace.nodes if "/" not in node}
    named = {
        n
        for n in set(trace.nodes)
        for name in names
        if n == name or (name not in top and _is_named(n, name))
    }
    opened = {node[:cut] for node in named for cut, char in enumerate(node) if char == "/"}
    return [
        visit
        for visit in trace.node_visits()
        if visit.node in named
        or (visit.node not in opened and visit.node.rpartition("/")[0] in {"", *opened})
    ]


class Interrupts(Share, MemberMetric):
    """Whether the graph made the pauses in `expected.interrupts`, in order, and no others.

    Attributes:
        agent: The only member of a team whose work counts. By default, all work does.
        threshold: The lowest value that passes. With None, the metric gives no verdict.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    reads = ("interrupts",)
    rests_on = ("pauses",)

    def score(self, sample: Sample) -> Score:
        expected, trace = sample.case.expected.interrupts, sample.trace
        if expected is None:
            return Score.skipped("the case has no expected.interrupts")
        if not _shows_pauses(sample.case, trace):
            return Score.error(PAUSES_UNSEEN)
        pauses = list(filter(done_by(trace, self.agent), trace.interrupts))
        if misses := list(_wrong_pauses(expected, pauses)):
            return Score(
                value=0, reason=join_reasons(miss.text for miss in misses), evidence=misses
            )
        return Score(value=1, reason=f"it made {count(len(expected), 'pause')}, as expected")


def _shows_pauses(case: Case, trace: Trace) -> bool:
    # A run of the first release has no list of pauses, though it may have made some.
    is_whole_run = trace.latency is not None  # and not one of its turns
    paused = trace.status == "interrupted" or (
        is_whole_run and len(case.resume) > trace.unused_answers
    )
    return bool(trace.interrupts or (trace.nodes and not paused))


def _wrong_pauses(expected: list[Any], pauses: list[Interrupt]) -> Iterator[Evidence]:
    pairs = zip_longest(expected, pauses, fillvalue=ABSENT)
    for number, (wanted, pause) in enumerate(pairs, 1):
        if pause is ABSENT:
            text = f"pause {number} was not made, expected {quote(wanted)}"
            yield Evidence(text=text, expected=wanted)
        elif wanted is ABSENT:
            text = f"pause {number} was not expected, got {quote(pause.value)}"
            yield Evidence(text=text, got=pause.value, turn=pause.turn)
        else:
            comparer = Comparer(parts=True)
            for found in comparer.differences({"value": wanted}, {"value": pause.value}):
                yield Evidence(text=f"pause {number}: {found}", turn=pause.turn, **found.facts())


class AgentPath(Share, MemberMetric):
    """How well the members of a team that worked agree with `expected.agents`.

    Parallel members have no order. The top graph, and a graph that only routes to the members
    inside it, count only if you name them.

    Attributes:
        mode: "strict" (this order, nothing else), "in_order" (this order, extras allowed),
            "unordered" (any order), "subset" (only expected agents) or "superset" (extras allowed).
        agent: The only member whose sub-agents to look at. By default, all members count.
        threshold: The lowest value that passes. With None, the metric gives no verdict.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    reads = ("agents",)
    rests_on = ("nodes",)

    mode: Mode = "strict"

    def _agents_in(self, case: Case) -> list[str]:
        return case.expected.agents or []

    def _needs(self, case: Case) -> Parts:
        return ("calls",)

    def basis(self, sample: Sample, score: Score) -> list[Basis]:
        """Where calls were not seen, as in a RemoteGraph, members were not either."""
        return [Basis(["nodes"] if sample.trace.answer_only else ["nodes", "calls"])]

    def score(self, sample: Sample) -> Score:
        expected, trace = sample.case.expected.agents, sample.trace
        if expected is None:
            return Score.skipped("the case has no expected.agents")
        if not shows_members(trace):
            return Score.error(NO_MEMBERS)
        path = _who_worked(trace, expected)
        if self.agent:
            runs = runs_of(trace, self.agent)
            path = [member for member in path if member.parent in runs]
        names = [names_of(member, trace) for member in path]

        def fits(i: int, j: int) -> bool:
            return any(is_listed(name, [expected[i]]) for name in names[j])

        steps = [(each[0], m.parallel or m.id) for each, m in zip(names, path, strict=True)]
        return score_path(expected, steps, fits, self.mode, "no agent")


def _who_worked(trace: Trace, expected: list[str]) -> list[Member]:
    """Return the runs that count. A named router stands for its members, unless one is named."""
    members = trace.members or [Member(id=0)]
    named = {m.id for m in members if any(is_listed(n, expected) for n in names_of(m, trace))}
    parents, opened = {member.parent for member in members}, set[int | None]()
    for member in reversed(members):
        if member.id in named or member.id in opened:
            opened.add(member.parent)
    path, closed = [], set[int | None]()
    for member in members:
        is_router = member.id in parents and not member.steps
        if member.parent in closed:
            closed.add(member.id)
        elif member.id in named or (member.id and not is_router):
            path.append(member)
            if is_router and member.id not in opened:
                closed.add(member.id)
    return path
