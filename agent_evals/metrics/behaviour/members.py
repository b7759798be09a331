"""What the checks of one member of a team share: finding its work, and refusing a wrong name."""

from collections.abc import Callable, Collection, Iterable
from typing import Protocol

from pydantic import Field

from agent_evals.core.case import Case
from agent_evals.core.errors import first_of
from agent_evals.core.members import TOP, Member
from agent_evals.core.metric import Metric, Sample
from agent_evals.core.score import Score
from agent_evals.core.trace import Trace
from agent_evals.metrics.base import BuiltIn, unavailable
from agent_evals.metrics.toolset import is_listed, is_misspelling

NO_MEMBERS = "the trace does not show who did what: it needs a graph, or messages with a `name`"
# Keys in a score's details. With one, the run is inconclusive unless another trial shows:
UNSEEN_AGENTS = "unseen_agents"  # the agents that this trial's trace did not have
UNSEEN_CALLS = "unseen_calls"  # any tool call, which proves that the service reports them


class Attributed(Protocol):
    member: int | None


def names_of(member: Member, trace: Trace) -> list[str]:
    """Return the names by which a check can refer to a run."""
    return [member.name] if member.name else [*filter(None, [trace.top_name]), TOP]


def runs_of(trace: Trace, agent: str) -> set[int]:
    """Return the ids of an agent's runs. A run that only routes includes its members' runs."""
    found: set[int] = set()
    routers: set[int | None] = set()
    for member in trace.members or [Member(id=0)]:
        if member.parent in routers or any(is_listed(n, [agent]) for n in names_of(member, trace)):
            found.add(member.id)
            if not member.steps:
                routers.add(member.id)
    return found


def done_by(trace: Trace, agent: str | None) -> Callable[[Attributed], bool]:
    """Return a test of whether a call, message, visit or pause is an agent's. None is anyone."""
    if agent is None:
        return lambda _: True
    runs = runs_of(trace, agent)
    return lambda item: (item.member or 0) in runs


def shows_members(trace: Trace) -> bool:
    """Return whether the trace would show a member that worked."""
    if trace.members or trace.team:
        return True
    # Runs that were stored before format 3 have the nodes of subgraphs, and no members.
    return bool(trace.nodes) and not any("/" in node for node in trace.nodes)


def _unknown_agent(name: str, known: Collection[str]) -> str:
    """Return the message for a name that no member has."""
    return f"unknown agent {name!r}; the agents are: {', '.join(first_of(sorted(known), 40))}"


class MemberMetric(BuiltIn):
    """A metric that can be limited to the work of one member of a team."""

    agent: str | None = Field(None, min_length=1)

    def _agents_in(self, case: Case) -> list[str]:
        """Return the agents that the case names for this metric."""
        return []

    def _named_agents(self, case: Case) -> list[str]:
        in_case = self._agents_in(case)
        return [self.agent, *in_case] if self.agent else in_case

    def _own_calls(self, trace: Trace) -> list[int]:
        """Return the indexes of the calls that this metric is about."""
        if self.agent is None:
            return list(range(len(trace.tool_calls)))
        is_own = done_by(trace, self.agent)
        return [index for index, call in enumerate(trace.tool_calls) if is_own(call)]

    def _with_names_checked(self, sample: Sample, score: Score) -> Score:
        """Return the score, unless it may be the result of naming an agent that does not exist.

        A trace of a server or of spans knows only the members that worked in it. So another name
        is only noted, and the run is inconclusive if none of its traces knows that name.
        """
        trace, named = sample.trace, self._named_agents(sample.case)
        if not named or (score.status == "skipped" and self.expectations() and not score.caveats):
            return score
        if not shows_members(trace):
            is_check = self.threshold is not None or score.passed is not None
            return Score.error(NO_MEMBERS) if is_check else unavailable(self, NO_MEMBERS)
        known = known_agents(trace)
        unseen = not_among(named, known)
        if any(is_misspelling(name, other) for name in unseen for other in known - {*named}):
            if score.passed is not False:
                return Score.error(_unknown_agent(unseen[0], known))
        elif self.agent in unseen and score.passed is not False:
            score = Score.skipped(f"{self.agent} did not work in this trial")
        elif self.agent:
            score.reason = f"{self.agent}: {score.reason}"
        if unseen:
            score.details = score.details | {UNSEEN_AGENTS: unseen}
        return score


def known_agents(trace: Trace) -> set[str]:
    """Return the names of the members that worked, and of those that the graph is known to have."""
    names = [trace.top_name, TOP, *trace.team, *(member.name for member in trace.members)]
    return set(filter(None, names))


def not_among(names: Iterable[str], known: Collection[str]) -> list[str]:
    return [n for n in dict.fromkeys(names) if not any(is_listed(each, [n]) for each in known)]


def unknown_agent_in(metric: Metric, case: Case, known: Collection[str]) -> str | None:
    """Return why a check cannot run on a team of these members, if it names another."""
    named = metric._named_agents(case) if isinstance(metric, MemberMetric) else []
    for name in not_among(named, known):
        if "[" not in name:
            return (
                f"{_unknown_agent(name, known)}. If it is built while the graph runs, "
                f"write it as the glob '{name[:-1]}[{name[-1]}]'"
            )
    return None
