"""What a trace lacks (`Gap`), and what a score needs of a trace (`Basis`)."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, Field

Part = Literal[
    "calls",  # which tools were called
    "arguments",  # the arguments of a call that was seen
    "results",  # what a call that was seen returned, and whether it failed
    "answer",  # the last reply
    "replies",  # all that the agent said
    "origin",  # whether the text that is taken as a turn's reply really is the reply
    "inputs",  # what the user and the system prompt said
    "passages",
    "targets",  # the files and values of the state that metrics read
    "usage",  # tokens, and the number of model calls
    "nodes",
    "pauses",
    "closing",  # a reply to the user's last message, if that asked for one
    "scenario",  # that the case ran as it was written; every pass depends on this
]
Parts = tuple[Part, ...]

ANSWER_ONLY = (
    "only the answer was seen, so tool calls cannot be checked; "
    "an agent outside LangChain has to return its `tool_calls` or `messages`"
)
PAUSES_UNSEEN = "pauses are seen only where the agent is a graph that is run live"


class Gap(BaseModel):
    """Something that a trace lacks, and where.

    Attributes:
        reason: What was not seen or not understood, and why.
        hides: The parts of the trace that may be incomplete.
        turn: The only turn that it is in, counted from 0. None if it could be in any.
        tool: The only tool whose calls it is about. None if it could be any.
    """

    reason: str
    hides: list[Part]
    turn: int | None = Field(None, exclude_if=lambda turn: turn is None)
    tool: str | None = Field(None, exclude_if=lambda tool: tool is None)


@dataclass(frozen=True)
class Basis:
    """Parts of a trace that must be complete for a score to stand.

    Attributes:
        parts: Their names.
        tools: Says of a tool's name whether its calls matter. With None, all calls do.
    """

    parts: Collection[Part]
    tools: Callable[[str], bool] | None = None

    def is_hidden_by(self, gap: Gap, last_turn: int) -> bool:
        """Return whether the gap lies in these parts.

        Args:
            gap: A gap of the trace.
            last_turn: The trace's last turn, whose replies include the answer.
        """
        if gap.tool is not None and self.tools and not self.tools(gap.tool):
            return False
        hidden = set(gap.hides)
        if "replies" in hidden and (gap.turn is None or gap.turn >= last_turn):
            hidden.add("answer")
        return not hidden.isdisjoint(self.parts)
