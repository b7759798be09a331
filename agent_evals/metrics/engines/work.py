"""What an agent had done by the time of a reply, and the findings on what it said of that."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal

from agent_evals.core.changes import Change
from agent_evals.core.trace import ToolCall
from agent_evals.core.values import compact
from agent_evals.language.words import NOT, is_number, terms

Fault = Literal["no_call", "failed_call", "wrong_value"]

_CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z])")


@dataclass(frozen=True, eq=False)
class Deed:
    """One call, with what the run knows of it.

    Attributes:
        call: The call.
        index: Its place in `trace.tool_calls`, or None if it was made before the case began.
        is_read_only: Whether its tool changes nothing, or None if nothing says.
        delegates: Whether it only passed work to another agent, whose own calls show what was done.
        changes: What it changed in the world.
    """

    call: ToolCall
    index: int | None = None
    is_read_only: bool | None = None
    delegates: bool = False
    changes: Sequence[Change] = ()

    @property
    def args(self) -> object:
        return self.call.ran_with or self.call.args

    @property
    def may_only_look(self) -> bool:
        return self.is_read_only is not False and not self.changes

    @cached_property
    def text(self) -> str:
        """Its arguments and all that came of them."""
        if self.delegates:
            return ""
        return "\n".join([compact(self.args), self.call.result or "", *map(str, self.changes)])

    @cached_property
    def topics(self) -> frozenset[str]:
        return topics_of(f"{self.call.name} {self.text}")


@dataclass(frozen=True)
class Work:
    """All that can bear out the reply of one turn.

    Attributes:
        turn: That turn.
        deeds: The calls up to its end.
        tools: The names of the tools that the agent had, without those declared read-only.
        changes: The changes to the world that are not known to come from one call.
        passages: What was retrieved.
        told: What the user and the system prompt said.
        has_list: Whether the read-only tools are listed, so that all of `tools` may change things.
    """

    turn: int
    deeds: Sequence[Deed]
    tools: Sequence[str] = ()
    changes: Sequence[Change] = ()
    passages: Sequence[str] = ()
    told: Sequence[str] = ()
    has_list: bool = False

    def is_recent(self, deed: Deed) -> bool:
        return deed.index is not None and deed.call.turn == self.turn


@dataclass(frozen=True)
class Finding:
    """The verdict on one statement.

    Attributes:
        deeds: The calls that bear it out, or that speak against it.
        fault: What is wrong with it, or None if it holds.
        why: The same, in words.
        tool: The tool that would have had to work, if that is known.
        value: The amount or id in it that the calls do not have.
        doubt: Why the verdict cannot be relied on, if it cannot.
    """

    deeds: Sequence[Deed] = ()
    fault: Fault | None = None
    why: str = ""
    tool: str | None = None
    value: str | None = None
    doubt: str = ""


def in_words(name: str) -> str:
    """Write a name such as `cancelOrder` or `shop.cancel_order` as plain words."""
    return " ".join(re.findall(r"[^\W_]+", _CAMEL.sub(" ", name))).lower()


@lru_cache(maxsize=512)
def topics_of(text: str) -> frozenset[str]:
    """Return the stems of a text's content words, with those inside names."""
    found = terms(_CAMEL.sub(" ", text))
    return frozenset(each for each in found if each != NOT and not is_number(each))
