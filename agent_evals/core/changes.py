"""What a trial did to its world, and how its state and store ended."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel, Field

from agent_evals.core.values import quote

Keys = tuple[str | int, ...]  # a path to a value: keys of mappings and indexes of lists


def path_of(keys: Sequence[str | int]) -> str:
    """Format keys as a path, such as `orders.A1.items[0]`."""
    return "".join(f"[{k}]" if isinstance(k, int) else f".{k}" for k in keys).removeprefix(".")


def key_text(key: Any) -> str:
    """Write a mapping's key as a path has it: bytes in hex, and a composite key joined by `/`."""
    if isinstance(key, tuple):
        return "/".join(map(key_text, key))
    return key.hex() if isinstance(key, bytes | memoryview) else str(key)


def _omit_default(default: Any) -> Any:
    return Field(default, exclude_if=lambda value: value == default)


class Place(BaseModel):
    """The location of a value in a world, a state or a store."""

    path: str
    exact_keys: Keys | None = _omit_default(None)  # set if splitting `path` would not give them

    @staticmethod
    def at(keys: Keys) -> dict[str, Any]:
        """Return the values of `path` and `exact_keys` for these keys."""
        path = path_of(keys)
        return {"path": path, "exact_keys": None if tuple(path.split(".")) == keys else keys}

    @property
    def steps(self) -> Keys:
        return tuple(self.path.split(".")) if self.exact_keys is None else self.exact_keys


class Change(Place):
    """One change to a world. A list changes as a whole. `call` indexes `trace.tool_calls`."""

    before: Any = None
    after: Any = None
    kind: Literal["changed", "added", "removed"] = _omit_default("changed")
    call: int | None = _omit_default(None)  # the call after which it changed, if that is known
    tools: list[str] = _omit_default([])  # if `call` is unknown, the tools that may have changed it
    trimmed: bool = _omit_default(False)  # whether the items that both sides share were left out
    moved: bool = _omit_default(False)  # whether some of the shared items changed position

    def __str__(self) -> str:
        return self.describe(80)

    def describe(self, limit: int) -> str:
        """Return it in words, with at most `limit` characters of each value."""
        before, after = quote(self.before, limit), quote(self.after, limit)
        if self.kind == "added":
            return f"{self.path}: added {after}"
        if self.kind == "removed":
            return f"{self.path}: removed {before}"
        others = " (other items moved)" if self.moved else " (among other items)"
        text = f"{self.path}: {before} -> {after}"
        return text + others if self.trimmed else text


class Found(Place):
    """The final value at a path that an expectation names."""

    value: Any = None
    absent: bool = _omit_default(False)
    emptied: bool = _omit_default(False)  # whether its unchecked content was left out


class Reference(BaseModel):
    """How the agent's final world (`after`) differs from the one that `calls` give (`before`)."""

    calls: list[dict[str, Any]]
    differences: list[Change]


class EndState(BaseModel):
    """What `final_state` needs to score a stored trace again. A part not read is None."""

    state: list[Found] | None = _omit_default(None)
    store: list[Found] | None = _omit_default(None)
    world: list[Found] | None = _omit_default(None)
    reference: Reference | None = _omit_default(None)
    has_all_changes: bool = _omit_default(False)  # if so, no `changes` means an unchanged world
