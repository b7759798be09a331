"""Keys whose meaning depends on their value, such as `user`, `given`, `error` and `status`.

They may describe a scenario or how a run ended, but many files use them for something else.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from agent_evals.core.errors import closest
from agent_evals.core.scenario import Given, User
from agent_evals.core.values import compact
from agent_evals.datasets.cells import as_data
from agent_evals.datasets.fields import Field, canonical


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
    """Return the scenario field that a key fills, and its value, or None.

    A misspelt scenario counts too, so that validation refuses it.
    """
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


_ERRORS = ("error", "exception", "error_message", "error_msg", "traceback")
_DIED = {"error", "errored", "timeout", "timed_out", "crashed"}
_LABELS = {*"1 1.0 true yes pass good 0 0.0 false no fail bad".split()}
_NO_ERROR = re.compile(
    r"none|null|nil|nan|n/?a|false|no|no errors?|ok|success|-*|0|\d*\.\d+|\[\]|\{\}", re.IGNORECASE
)


def run_error_in(row: Mapping[str, Any], *, is_recording: bool) -> str | None:
    """Return the error that ended the run, if the row reports one."""
    said = {canonical(key): value for key, value in row.items()}
    for name in _ERRORS:
        text = compact(said.get(name) or "").strip()
        if not _NO_ERROR.fullmatch(text):
            return f"the row's {name} is {text}" if text.lower() in ("true", "yes", "1") else text
    if is_recording and canonical(status := str(said.get("status"))) in _DIED:
        return f"the row's status is {status}"
    return None


def is_outcome(name: str, value: Any, *, is_recording: bool) -> bool:
    """Return whether a key says that the run crashed, or labels the recording good or bad."""
    if is_recording and canonical(name) == "label":
        return str(value).lower() in _LABELS
    if is_recording and canonical(name) == "status":
        return canonical(str(value)) in _DIED or bool(_NO_ERROR.fullmatch(str(value)))
    return canonical(name) in _ERRORS
