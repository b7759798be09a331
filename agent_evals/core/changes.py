"""What a trial did to its world, and how its state and store ended."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel, Field

from agent_evals.core.values import quote

Keys = tuple[str | int, ...]  # the way to a value: keys of mappings, and places in lists


def path_of(keys: Sequence[str | int]) -> str:
    """Format keys as a path, such as `orders.A1.items[0]`."""
    return "".join(f"[{k}]" if isinstance(k, int) else f".{k}" for k in keys).removeprefix(".")


def key_text(key: Any) -> str:
    """Write a mapping's key as a path has it: bytes in hex, and a composite key joined by `/`."""
    if isinstance(key, tuple):
        return "/".join(map(key_text, key))
    return key.hex() if isinstance(key, bytes | memoryview) else str(key)


def _if_unusual(default: Any) -> Any:
    return Field(default, exclude_if=lambda value: value == default)


class Place(BaseModel):
    path: str
    exact_keys: Keys | None = _if_unusual(None)  # where splitting `path` would not give them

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
    kind: Literal["changed", "added", "removed"] = _if_unusual("changed")
    call: int | None = _if_unusual(None)  # the one after which it changed, if that is known
    tools: list[str] = _if_unusual([])  # else those of the calls, one or more of which changed it
    trimmed: bool = _if_unusual(False)  # a long list, without the items that both sides have
    moved: bool = _if_unusual(False)  # some of those items have another place now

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
    absent: bool = _if_unusual(False)
    emptied: bool = _if_unusual(False)  # a mapping or list whose content nothing asked about


class Reference(BaseModel):
    """How the agent's final world (`after`) differs from the one that `calls` give (`before`)."""

    calls: list[dict[str, Any]]
    differences: list[Change]


class EndState(BaseModel):
    """What `final_state` needs to score a stored trace again. None is what was not read."""

    state: list[Found] | None = _if_unusual(None)
    store: list[Found] | None = _if_unusual(None)
    world: list[Found] | None = _if_unusual(None)
    reference: Reference | None = _if_unusual(None)
    has_all_changes: bool = _if_unusual(False)  # so a trace with none left its world as it was
