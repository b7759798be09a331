"""The members of a team of agents, as a trace holds them."""

from collections.abc import Iterable
from typing import Literal

from pydantic import BaseModel, Field

from agent_evals.core.usage import Usage

TOP = "(top)"  # how a check or a report names the top graph
UNNAMED_GRAPH = "LangGraph"  # what LangGraph calls a graph that was given no name


class Member(BaseModel):
    """One run of one member of a team. Its steps, usage and seconds leave out its sub-agents'.

    Attributes:
        id: Its number in the trace. The top graph is 0.
        name: The name of its graph, or else of the node or tool that ran it. None for the top.
        parent: The `id` of the run that it is inside.
        via: How it got the task: by "delegation" from a tool, by a "handoff", or by a "route" of
            the graph around it.
        parallel: If it ran in parallel with others, the `id` of the first of them.
        sender: The `id` of the run that made the handoff.
        call_id: The id of the tool call that delegated to it.
        turn: The turn of the conversation, counted from 0.
        asked: The last user's message that it was given, or else its input.
        returned: Its last message, or else its output.
        error: The error that ended it.
        start: When it started, in seconds after the top graph did. None if no time is known.
        end: When it ended, on the same clock.
        seconds: How long it worked, without pauses and the waits for its sub-agents.
        steps: How many steps it took.
        usage: Its model calls and tokens.
        cost: What those cost in US dollars, if that is known.
    """

    id: int
    name: str | None = None
    parent: int | None = None
    via: Literal["delegation", "handoff", "route"] | None = None
    parallel: int | None = None
    sender: int | None = None
    call_id: str | None = None
    turn: int = 0
    asked: str | None = None
    returned: str | None = None
    error: str | None = None
    start: float | None = None
    end: float | None = None
    seconds: float | None = None
    steps: int = 0
    usage: Usage = Field(default_factory=Usage)
    cost: float | None = None


def time_covered(spans: Iterable[tuple[float, float]]) -> float:
    """Return for how long at least one of these (start, end) spans lasted."""
    total, reached = 0.0, 0.0
    for start, end in sorted(spans):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total
