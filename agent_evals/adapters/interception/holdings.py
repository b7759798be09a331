"""List the objects that the user's code can reach in memory.

They are the objects in its closure and defaults, and the globals and attributes whose names it has.
What the code does with them is not read. A library's code is not entered.
"""

import inspect
import sys
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from datetime import tzinfo
from functools import lru_cache, partial
from operator import is_
from pathlib import PurePath
from re import Pattern
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableLambda
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.store.base import BaseStore
from pydantic import SecretStr

from agent_evals.adapters.interception.patches import unpatched
from agent_evals.core.values import MAPPING, SCALARS
from agent_evals.runtime.object_digests import PLAIN, closure_values, is_users_code

LARGEST = 1000  # objects; more are not looked at

# The libraries' objects that hide no work. A write to a store is watched in another way.
_VALUES = (*PLAIN, tzinfo, PurePath, Pattern, UUID, SecretStr, ContextVar, BaseMessage)
_INERT = frozenset((*_VALUES, BaseCallbackHandler, BaseCheckpointSaver, BaseStore))
_INERT_MODULES = tuple(
    """typing. types. _thread. threading. asyncio.locks. logging. loguru. structlog. opentelemetry.
    langsmith.""".split()
)
_COLLECTIONS = (dict, MappingProxyType, list, tuple, deque, set, frozenset)
_SLOT_KINDS = ("wrapper_descriptor", "method_descriptor", "getset_descriptor", "member_descriptor")
_IMPLICIT = ("__init__", "__call__", "__enter__", "__exit__", "__getitem__", "__setitem__")


@lru_cache(maxsize=4096)
def names_in(code: CodeType, *, with_texts: bool = False) -> frozenset[str]:
    """Return the globals and attributes that some code, or a function in it, mentions."""
    inner = (names_in(c, with_texts=with_texts) for c in code.co_consts if type(c) is CodeType)
    texts = (each for each in code.co_consts if with_texts and type(each) is str)
    return frozenset(code.co_names).union(texts, *inner)


class Holdings:
    """What can be reached from some functions and objects at one moment.

    Attributes:
        is_opaque: There is more than can be seen: a library's object, such as a connection, a
            client or a queue, or too much data.
        has_runnable: There is a LangChain tool, model or graph, or a tool's function.
    """

    def __init__(
        self, roots: Iterable[Any], given: Mapping[str, Any] = {}, names: Iterable[str] = ()
    ) -> None:
        """`given` are values that count if the code mentions their names. `names` are mentioned."""
        self.is_opaque = self.has_runnable = False
        self._names, roots, known = {*_IMPLICIT, *names}, list(roots), 0
        self._modules: set[str] = set()  # the modules that the code may import as it runs
        self._owners = {id(each.__self__) for each in roots if type(each) is MethodType}
        while known < len(self._names):  # a later function may name an earlier object's attribute
            self._contents: list[list[Any]] = []  # what each object holds
            known, self._has_objects = len(self._names), False
            try:
                self._follow([*roots, *self._named(given)])
            except Exception:  # raised by a collection's own code; the agent must not get it
                self.is_opaque = True
            if self.is_opaque or not (self._has_objects or self._named(given)):
                break

    def differs_from(self, earlier: "Holdings") -> bool:
        """Return whether an object has changed since. A first import is no change."""
        now, before = self._data(), earlier._data()
        is_same = len(now) == len(before) and all(map(is_, now, before))
        return self._modules == earlier._modules and not is_same

    def _data(self) -> list[Any]:
        """Return the data in each object, with a None after each."""
        found: list[Any] = []
        for inside in self._contents:
            # To build a graph on first use, in place of a None, is no change.
            data = [e for e in inside if e is not None and Runnable not in type(e).__mro__]
            found += [*data, None] if data else []
        return found

    def _follow(self, waiting: list[Any]) -> None:
        seen, size = set(), len(waiting)
        for value in waiting:  # it grows
            if _INERT.isdisjoint(type(value).__mro__) and id(value) not in seen:
                seen.add(id(value))
                self._contents.append(inside := self._inside(value))
                waiting += [each for each in inside if type(each) not in SCALARS]
                self.is_opaque |= (size := size + len(inside)) > LARGEST
                if self.is_opaque:
                    return

    def _inside(self, value: Any) -> list[Any]:
        kind = type(value)  # `isinstance` would wake a lazy proxy
        if issubclass(kind, _COLLECTIONS):
            return self._items(value)
        if kind is FunctionType:
            return self._of_function(value)
        if kind in (MethodType, BuiltinFunctionType):
            return [getattr(value, "__func__", None), value.__self__]
        if kind is partial:
            return [value.func, *value.args, *value.keywords.values()]
        if kind in (staticmethod, classmethod, property):
            return [value.fget if kind is property else value.__func__]
        if Runnable in kind.__mro__ and id(value) not in self._owners:
            self.has_runnable = True
            is_code = kind is RunnableLambda or self._names & {"func", "coroutine"}
            return [*map(vars(value).get, ("func", "afunc", "coroutine"))] if is_code else []
        if issubclass(kind, type | ModuleType):
            return self._attributes(value) if is_users_code(value) else []
        if kind is SimpleNamespace or is_users_code(kind) or id(value) in self._owners:
            return self._attributes(value)
        if kind.__name__ == "_lru_cache_wrapper":
            return [value.__wrapped__]
        self.is_opaque |= not f"{kind.__module__}.".startswith(_INERT_MODULES)
        return []

    def _items(self, items: Any) -> list[Any]:
        if len(items) > LARGEST:
            self.is_opaque = True
            return []
        if not isinstance(items, MAPPING):
            return list(items)
        pairs = list(items.items())
        return [e for pair in pairs for e in pair[Runnable in type(pair[1]).__mro__ :]]

    def _attributes(self, thing: Any) -> list[Any]:
        """Return the attributes that the code names, without running a property."""
        self._has_objects = True
        private = _static(thing, "__pydantic_private__")
        found = [_static(thing, name) for name in sorted(self._names)]
        found += self._named(private) if type(private) is dict else []
        return [each for each in found if type(each).__name__ not in _SLOT_KINDS]

    def _named(self, values: Mapping[str, Any]) -> list[Any]:
        found = [values[name] for name in sorted(self._names.intersection(values))]
        return [e for each in found for e in (self._named(each) if type(each) is Keys else [each])]

    def _of_function(self, patched: FunctionType) -> list[Any]:
        function = unpatched(patched)
        self.has_runnable |= function is not patched
        if not is_users_code(function):
            return [vars(function).get("__wrapped__")]
        self._names |= names_in(function.__code__, with_texts=True)  # a text may be a key
        names = names_in(function.__code__)
        held = [*closure_values(function).values(), *vars(function).values()]
        modules = sorted(name for name in names if name in sys.modules)
        self._modules.update(modules)
        return [
            *held,
            *map(sys.modules.get, modules),
            *map(function.__globals__.get, sorted(names)),
        ]


class Keys(dict[str, Any]):
    """A given mapping of which only the keys that the code mentions count."""


def _static(thing: Any, name: str) -> Any:
    found = inspect.getattr_static(thing, name, None)
    if type(found) is MemberDescriptorType and not isinstance(thing, type):
        with suppress(AttributeError):
            return found.__get__(thing)
    return found
