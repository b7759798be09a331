"""Digest the values that a user's function or object was made with."""

import inspect
import re
import sys
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from operator import itemgetter
from pathlib import PurePath
from types import (
    BuiltinFunctionType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any
from uuid import uuid4

from pydantic import BaseModel

from agent_evals.core.values import digest
from agent_evals.runtime.secret_patterns import MASK
from agent_evals.runtime.secrets import Secrets, masked
from agent_evals.runtime.user_files import is_users_file

PLAIN = (str, bytes, int, float, type(None), Decimal, date, timedelta, range, Enum)
UNVERSIONED = "unversioned-"  # prefix of a digest that is valid only in this process
PROCESS = uuid4().hex

_DEEPEST = 200  # three frames each, within Python's limit

_before_running: dict[str, str] = {}  # maps a digest after a run to the one before it
_identified: dict[int, Any] = {}  # kept, so that no id is used again


def digest_before_runs(found: str) -> str:
    """Return a digest as it was before runs in this process changed a counter, log or the like."""
    return _before_running.get(found, found)


def record_digest_changes(before: Iterable[str], after: Iterable[str]) -> None:
    """Record how a run changed these digests, so that the change is not taken for an edit."""
    changed = [(new, old) for old, new in zip(before, after, strict=True) if new != old]
    _before_running.update({new: digest_before_runs(old) for new, old in changed})


def is_users_code(code: FunctionType | type | ModuleType) -> bool:
    """Return whether the user wrote this. Code with no file, as in a notebook, counts."""
    if isinstance(code, FunctionType):
        file = code.__globals__.get("__file__")
        return is_users_file(file) if file else not code.__code__.co_filename.startswith("<frozen")
    name = code.__name__ if isinstance(code, ModuleType) else code.__module__
    file = getattr(sys.modules.get(name), "__file__", None)
    return name == "__main__" or bool(file and is_users_file(file))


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
    return values


def captured_digest(function: Any, *, has_version: bool = False) -> str:
    """Digest what tells a function from others with the same source. It may be empty.

    A library's object cannot be compared by value, nor can a function with no source. Unless a
    version stands for them, the digest is then UNVERSIONED, and equal only for the same objects.
    """
    if isinstance(function, FunctionType) and not is_users_code(function):
        function = inspect.unwrap(function)
    values, held = _Values(has_version), function
    if isinstance(function, FunctionType):
        held = is_users_code(function) and _without_empty(closure_values(function))
        if not (has_version or source_of(function)):
            held = function
        elif not held:
            return ""
    found = values.digest(held)
    return UNVERSIONED + found if values.is_unversioned else found


class _Values:
    """Digests data by value, as stored fingerprints did. An API key does not affect it."""

    def __init__(self, has_version: bool) -> None:
        self.has_version, self.is_unversioned = has_version, False
        self._seen: dict[int, tuple[Any, str]] = {}  # with each value, so that no id is used again
        self._secrets = Secrets().known

    def digest(self, value: Any, depth: int = 0) -> str:
        if issubclass(type(value), PLAIN):  # `isinstance` would wake a lazy proxy
            return repr(MASK if type(value) is str and value in self._secrets else value)
        if depth >= _DEEPEST:
            return self._identity(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "itself"
            self._seen[id(value)] = value, digest(self._inside(value, depth + 1))
        return self._seen[id(value)][1]

    def _inside(self, value: Any, depth: int) -> Any:
        kind, visit = type(value), partial(self.digest, depth=depth)
        if issubclass(kind, dict):
            items = dict(value)
            items |= masked({key: item for key, item in items.items() if type(item) is str})
            named = sorted(((visit(key), item) for key, item in items.items()), key=itemgetter(0))
            return [[key for key, _ in named], [visit(item) for _, item in named]]
        if issubclass(kind, list | tuple | deque):
            return list(map(visit, list(value)))
        if issubclass(kind, set | frozenset):
            return sorted(map(visit, list(value)))
        return visit(self._parts(value))

    def _parts(self, value: Any) -> Any:
        kind = type(value)
        if kind is re.Pattern:
            return [value.pattern, value.flags]
        if kind is partial:
            return [value.func, value.args, value.keywords]
        if kind is MethodType:
            return [value.__func__, value.__self__]
        if kind is SimpleNamespace:
            return vars(value)
        if issubclass(kind, PurePath):
            return value.name
        if kind is FunctionType and is_users_code(value):
            code = source_of(value) or self._identity(value.__code__)
            return [code, _without_empty(closure_values(value))]
        if issubclass(kind, type) or (kind is FunctionType and not value.__closure__):
            return value.__qualname__
        if kind in (ModuleType, MethodDescriptorType):
            return value.__name__
        if kind is BuiltinFunctionType:
            return [value.__name__, value.__self__]
        return [
            kind.__qualname__,
            _attributes(value) if is_users_code(kind) else self._identity(value),
        ]

    def _identity(self, value: Any) -> str:
        if self.has_version:
            return ""
        self.is_unversioned, _identified[id(value)] = True, value
        return f"{PROCESS} {id(value)}"


def _attributes(thing: Any) -> dict[str, Any]:
    """Return an object's attributes, without those that a cached property has stored."""
    state: Any = object.__getstate__(thing)
    in_dict, in_slots = state if isinstance(state, tuple) else (state, None)
    found = {
        name: value
        for name, value in {**(in_dict or {}), **(in_slots or {})}.items()
        if not name.startswith("__")
        and type(inspect.getattr_static(type(thing), name, None)).__name__ != "cached_property"
    }
    if isinstance(thing, BaseModel):  # a library's defaults change with its version
        found = {name: found[name] for name in thing.model_fields_set if name in found}
    return _without_empty(found)


def _without_empty(values: Mapping[str, Any]) -> dict[str, Any]:
    """Drop empty containers, such as logs and caches. Stored fingerprints leave them out."""
    containers = (list, dict, set, deque)
    return {k: v for k, v in values.items() if not issubclass(type(v), containers) or len(v)}
