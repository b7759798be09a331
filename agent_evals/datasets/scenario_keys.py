"""Keys that are a scenario's only if their value has its shape.

Many files have a column named `user`, `given` or `expected_state` that means something else.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from agent_evals.core.errors import closest
from agent_evals.core.scenario import Given, User
from agent_evals.datasets.cells import as_data
from agent_evals.datasets.names import Field, canonical


def _resembles(key: Any, names: Iterable[str]) -> bool:
    letters = sorted(str(key).lower())
    return bool(closest(str(key), names, cutoff=0.8)) or any(sorted(n) == letters for n in names)


def _is_user(value: Mapping[Any, Any]) -> bool:
    if value.keys() == {"path"}:  # a person's record may have one too
        return ":" in str(value["path"])
    is_played = any(_resembles(key, ("goal", "replies")) for key in value)
    return is_played or (len(value) > 1 and all(_resembles(k, User.model_fields) for k in value))


def _is_given(value: Mapping[Any, Any]) -> bool:
    parts = (key for key, item in value.items() if isinstance(item, Mapping | list))
    return any(_resembles(key, Given.model_fields) for key in parts)


def _is_mocks(value: Mapping[Any, Any]) -> bool:
    mocks = (m for item in value.values() for m in (item if isinstance(item, list) else [item]))
    keys = (key for mock in mocks if isinstance(mock, Mapping) for key in mock)
    names = ("returns", "raises", "real", "return_value", "when", "times")
    return any(_resembles(key, names) for key in keys)


_SHAPES: dict[str, Callable[[Mapping[Any, Any]], bool]] = {
    "user": _is_user,
    "given": _is_given,
    "mocks": _is_mocks,
}
_EXPECTED: dict[str, type] = {
    "expected_state": Mapping,
    "expected_store": Mapping,
    "expected_world": Mapping,
    "expected_interrupts": list,
}


def scenario_part(name: str, value: Any) -> tuple[Field, Any] | None:
    """The field that this key fills, and with what. A near miss counts, so that it is refused."""
    key = canonical(name)
    if key not in _SHAPES and key not in _EXPECTED:
        return None
    with suppress(ValueError):  # text that only looks like data
        value = as_data(value)
    if key in _EXPECTED:
        fits = "." in name or isinstance(value, _EXPECTED[key])
        return (("expected", key.removeprefix("expected_")), value) if fits else None
    fits = isinstance(value, User | Given) or (isinstance(value, Mapping) and _SHAPES[key](value))
    return ((key,), value) if fits else None
