"""Add up the steps, tokens, cost and time of each member of a team."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from pydantic import BaseModel, Field

from agent_evals.core.errors import first_of
from agent_evals.core.members import TOP, Member
from agent_evals.core.score import Result
from agent_evals.core.usage import Usage
from agent_evals.judge.options import Price
from agent_evals.metrics.behaviour.members import (
    UNSEEN_AGENTS,
    UNSEEN_CALLS,
    known_agents,
    not_among,
)
from agent_evals.metrics.behaviour.spending import cost_of_usage


class MemberSummary(BaseModel):
    """The work of one member in all trials, without that of its sub-agents.

    Attributes:
        runs: How often it was given a task.
        steps: Its steps.
        usage: Its model calls and tokens.
        cost: What those cost in US dollars, if that is known.
        seconds: How long it worked, if that is known.
    """

    runs: int = 0
    steps: int = 0
    usage: Usage = Field(default_factory=Usage)
    cost: float | None = 0.0
    seconds: float | None = 0.0

    def add(self, run: Member) -> None:
        """Count one run of the member.

        Args:
            run: That run.
        """
        self.runs += 1
        self.steps += run.steps
        self.usage.add(run.usage)
        self.cost, self.seconds = _plus(self.cost, run.cost), _plus(self.seconds, run.seconds)


def _plus(one: float | None, other: float | None) -> float | None:
    return None if one is None or other is None else one + other


class TeamTally:
    """The members of a run's trials, and the agents that its checks name."""

    def __init__(self) -> None:
        self._members: dict[str, MemberSummary] = defaultdict(MemberSummary)
        self._top = TOP
        self._known: set[str] = set()
        self._unseen: set[str] = set()
        self._needs_a_call = self._has_a_call = False
        # Totals of the trials that had no team. Plain fields are quicker to update than a model's.
        self._alone, self._steps, self._usage = 0, 0, Usage()
        self._seconds: float | None = 0.0

    def add(self, result: Result) -> None:
        trace = result.trace
        for score in result.scores.values():
            if UNSEEN_AGENTS in score.details:
                self._unseen.update(score.details[UNSEEN_AGENTS])
            self._needs_a_call |= UNSEEN_CALLS in score.details
        self._has_a_call |= bool(trace.tool_calls)
        if trace.members or trace.team or trace.top_name:
            self._known |= known_agents(trace)
            self._top = trace.top_name or self._top
        for run in trace.members:
            self._members[run.name or TOP].add(run)
        if not trace.members and (trace.nodes or trace.team or trace.usage.model_calls):
            steps = {each.step for part in (trace.messages, trace.tool_calls) for each in part}
            self._alone += 1
            self._steps += len(steps - {None})
            self._seconds = _plus(self._seconds, trace.latency)
            self._usage.add(trace.usage)

    def summary(self, prices: Mapping[str, Price], is_paid: bool) -> dict[str, MemberSummary]:
        """Return each member's totals, or nothing if no trial had a team."""
        if len(self._members) < 2:
            return {}
        members = {name: each.model_copy(deep=True) for name, each in self._members.items()}
        top = members.pop(TOP)
        if self._alone:
            cost = cost_of_usage(self._usage, prices) if is_paid else None
            top.add(
                Member(id=0, steps=self._steps, seconds=self._seconds, usage=self._usage, cost=cost)
            )
            top.runs += self._alone - 1
        return {TOP if self._top in members else self._top: top, **members}

    def doubts(self) -> Iterator[tuple[str, str]]:
        """Yield a gate's name and reason for each thing that a check needs but no trial showed."""
        known = sorted(self._known | {TOP})
        for name in not_among(sorted(self._unseen), self._known):
            yield "agents", f"no trial had {name!r}, only: {', '.join(first_of(known, 40))}"
        if self._needs_a_call and not self._has_a_call:
            reason = "the service's `messages` never showed a call, so it may leave them out"
            yield "calls", f"{reason}; add a case in which it calls a tool"
