"""The metric of which members of a team worked, and in what order."""

from agent_evals.core.case import Case
from agent_evals.core.gaps import Basis, Parts
from agent_evals.core.members import Member
from agent_evals.core.metric import Sample
from agent_evals.core.score import Score
from agent_evals.core.trace import Trace
from agent_evals.metrics.base import Share
from agent_evals.metrics.behaviour.members import (
    NO_MEMBERS,
    MemberMetric,
    names_of,
    runs_of,
    shows_members,
)
from agent_evals.metrics.behaviour.trajectory import score_path
from agent_evals.metrics.pairing import Mode
from agent_evals.metrics.toolset import is_listed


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
