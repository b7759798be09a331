"""Digest the values that a user's function or object holds, to tell when it has changed."""

import inspect
import re
import sys
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from operator import itemgetter
from pathlib import PurePath
from string import Template
from types import FunctionType, MappingProxyType, MethodType, SimpleNamespace
from typing import Any

from pydantic import BaseModel

from agent_evals.core.values import digest
from agent_evals.runtime.secret_patterns import MASK
from agent_evals.runtime.secrets import Secrets, masked
from agent_evals.runtime.user_files import is_users_file

Parts = Callable[[Any], Any]  # what an object that is not plain data is made of

_PLAIN = (str, bytes, int, float, type(None), Decimal, date, timedelta, range, Enum)
_DEEPEST = 200  # three frames each, within Python's limit
_RANDOM_ID = re.compile(r"(?:id=lc_|(?:thread|session|run)_id=)[\da-f-]{32,36}", re.IGNORECASE)

_before_running: dict[str, str] = {}  # the digest that a run left, to the one that it began with


def digest_before_runs(found: str) -> str:
    """Return a digest as it was before runs in this process changed a counter, log or the like."""
    return _before_running.get(found, found)


def record_digest_changes(before: Iterable[str], after: Iterable[str]) -> None:
    """Record how a run changed these digests, so that the change is not taken for an edit."""
    changed = [(new, old) for old, new in zip(before, after, strict=True) if new != old]
    _before_running.update({new: digest_before_runs(old) for new, old in changed})


def is_users_code(code: FunctionType | type) -> bool:
    """Return whether the user wrote this. Code with no file, as in a notebook, counts."""
    if isinstance(code, FunctionType):
        file = code.__globals__.get("__file__")
        return is_users_file(file) if file else not code.__code__.co_filename.startswith("<frozen")
    file = getattr(sys.modules.get(code.__module__), "__file__", None)
    return code.__module__ == "__main__" or bool(file and is_users_file(file))


def source_of(code: Any) -> str:
    with suppress(OSError, TypeError):  # typed at a prompt, or not written in Python
        return inspect.getsource(code)
    return ""


def closure_values(function: FunctionType) -> dict[str, Any]:
    """Return the variables of a function's closure, and the defaults of its arguments."""
    code, defaults = function.__code__, function.__defaults__ or ()
    arguments = code.co_varnames[: code.co_argcount]
    values = dict(zip(reversed(arguments), reversed(defaults), strict=False))
    values |= function.__kwdefaults__ or {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            values[name] = cell.cell_contents
    return _without_empty(values)


def attributes(thing: Any) -> dict[str, Any]:
    """Return an object's attributes, without those that a cached property has stored."""
    state: Any = object.__getstate__(thing)
    in_dict, in_slots = state if isinstance(state, tuple) else (state, None)
    found = {
        name: value
        for name, value in {**(in_dict or {}), **(in_slots or {})}.items()
        if not name.startswith("__")
        and type(inspect.getattr_static(type(thing), name, None)).__name__ != "cached_property"
    }
    return _without_empty(found)


def _without_empty(values: Mapping[str, Any]) -> dict[str, Any]:
    """Drop empty containers, such as logs and caches. Stored fingerprints leave them out."""
    containers = (list, dict, set, deque)
    return {k: v for k, v in values.items() if not issubclass(type(v), containers) or len(v)}


def deep_digest(root: Any, parts: Parts) -> str:
    """Digest a value and all that it holds. The process and any API key do not affect it."""
    seen: dict[int, tuple[Any, str]] = {}  # holds each value too, so that no id is used again
    secrets = Secrets().known

    def visit(value: Any, depth: int) -> str:
        if issubclass(type(value), _PLAIN):
            return repr(MASK if type(value) is str and value in secrets else value)
        if id(value) not in seen and depth < _DEEPEST:
            seen[id(value)] = value, "itself"
            seen[id(value)] = value, digest(inside(value, depth + 1))
        return seen.get(id(value), (None, "too deep"))[1]

    def inside(value: Any, depth: int) -> Any:
        kind = type(value)  # `isinstance` would wake a lazy proxy
        if issubclass(kind, dict | MappingProxyType):
            items = {key: item for key, item in list(value.items()) if not _is_random_id(key, item)}
            items |= masked({key: item for key, item in items.items() if type(item) is str})
            named = sorted(((visit(k, depth), v) for k, v in items.items()), key=itemgetter(0))
            return [[key for key, _ in named], [visit(item, depth) for _, item in named]]
        if issubclass(kind, list | tuple | deque):
            return [visit(item, depth) for item in list(value)]
        if issubclass(kind, set | frozenset):
            return sorted(visit(item, depth) for item in list(value))
        return visit(_standard_parts(value) or parts(value), depth)

    return visit(root, 0)


def _is_random_id(key: Any, value: Any) -> bool:
    """Return whether this is the generated id of a message, a thread, a session or a run."""
    is_text = type(key) is str and type(value) is str
    return is_text and bool(_RANDOM_ID.fullmatch(f"{key}={value}"))


def _standard_parts(value: Any) -> Any:
    kind = type(value)
    if kind is re.Pattern:
        return [value.pattern, value.flags]
    if kind is partial:
        return [value.func, value.args, value.keywords]
    if kind is MethodType:
        return [value.__func__, value.__self__]
    return vars(value) if issubclass(kind, SimpleNamespace | Template) else None


def captured_digest(function: Any) -> str:
    """Digest what tells a function from others with the same source. It may be empty."""
    if isinstance(function, FunctionType) and not is_users_code(function):
        function = inspect.unwrap(function)
    if not isinstance(function, FunctionType):
        return deep_digest(function, _users_parts)
    held = is_users_code(function) and closure_values(function)
    return deep_digest(held, _users_parts) if held else ""


def _users_parts(value: Any) -> Any:
    """Return what identifies a value on any machine. For a library's object, that is its class."""
    kind = type(value)
    if kind is FunctionType:
        return (
            [source_of(value), closure_values(value)]
            if is_users_code(value)
            else value.__qualname__
        )
    if issubclass(kind, type):
        return value.__qualname__
    if issubclass(kind, PurePath):
        return value.name
    values = attributes(value) if is_users_code(kind) else None
    if values and isinstance(value, BaseModel):  # a library's defaults change with its version
        values = {name: values[name] for name in value.model_fields_set if name in values}
    return [kind.__qualname__, values]
