"""Tell whether a tool's own code could change something in memory, or use an open connection.

Python has no audit event for either, so this goes by the objects that the code can get at. What is
not known to be harmless counts, and the tool is then replayed whole.
"""

import inspect
import logging
import re
import sys
from collections.abc import Mapping, Sequence, Set
from datetime import tzinfo
from functools import partial
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from langchain_core.runnables import Runnable, RunnableLambda
from langchain_core.tools import BaseTool

from agent_evals.adapters.private import functions_of, uses_of
from agent_evals.adapters.protocol import Options
from agent_evals.runtime.object_digests import PLAIN, closure_values, is_users_code

_HARMLESS = (*PLAIN, tzinfo, PurePath, re.Pattern, logging.Logger)
_READERS = {*dir(Mapping), *dir(Sequence), *dir(Set), *dir(frozenset), "copy"}
_WRITERS = {*dir(list), *dir(dict), *dir(set), "setattr", "delattr"} - _READERS


def may_change_held_state(tool: BaseTool, options: Options) -> bool:
    """Return whether it could. `options` has the context and the config that the agent is given."""
    reach = _Reach()
    while True:  # a function may name an attribute of an object that was passed earlier
        known, seen = len(reach.names), dict[int, Any]()
        waiting = [*functions_of(tool), tool]
        waiting += [options.context] * ("context" in reach.names)
        waiting += [options.config] * ("configurable" in reach.names)
        for value in waiting:  # it grows
            if id(value) not in seen:
                seen[id(value)] = value
                waiting += reach.inside(value)
            if reach.is_unsafe or (reach.is_shared and (reach.edits or reach.names & _WRITERS)):
                return True
        if len(reach.names) == known:
            return False


class _Reach:
    def __init__(self) -> None:
        self.names: set[str] = set()  # the variables, attributes and keys that the code mentions
        self.edits = False  # it assigns to an attribute or an item
        self.is_shared = False  # it holds a container or an object that outlives the call
        self.is_unsafe = False  # it rebinds an outer variable, or holds an object of a library

    def inside(self, value: Any) -> list[Any]:
        """Note what a value allows, and return the values that the code can get from it."""
        kind = type(value)  # `isinstance` would wake a lazy proxy
        if issubclass(kind, _HARMLESS):
            return []
        if kind is FunctionType:
            return self._of_function(value)
        if kind in (MethodType, BuiltinFunctionType):
            self.names.add(value.__name__)
            return [value.__self__, getattr(value, "__func__", None)]
        if kind is partial:
            return [value.func, *value.args, *value.keywords.values()]
        if kind in (staticmethod, classmethod, property):
            return [value.fget if kind is property else value.__func__]
        if kind in (dict, list, set, tuple, frozenset):
            self.is_shared |= kind not in (tuple, frozenset)
            return list(value.values() if kind is dict else value)
        if kind is ModuleType:
            self.is_shared |= is_users_code(value)
            return self._named(value)
        if issubclass(kind, type):
            return self._of_users(value, "__init__", "__call__") if is_users_code(value) else []
        if is_users_code(kind):
            return self._of_users(value, "__call__", "__enter__", "__exit__", "__getitem__")
        if issubclass(kind, Runnable):  # the calls inside it are replayed
            is_called = kind is RunnableLambda or self.names & {"func", "coroutine"}
            return [*map(vars(value).get, ("func", "afunc", "coroutine"))] if is_called else []
        self.is_unsafe |= kind.__module__ != "typing"
        return []

    def _of_users(self, thing: Any, *implicit: str) -> list[Any]:
        self.is_shared = True
        return self._named(thing, *implicit)

    def _named(self, thing: Any, *implicit: str) -> list[Any]:
        found = (inspect.getattr_static(thing, name, None) for name in {*self.names, *implicit})
        return [each for each in found if not isinstance(each, type(object.__init__))]

    def _of_function(self, function: Any) -> list[Any]:
        if not is_users_code(function):
            return [vars(function).get("__wrapped__")]
        held = [*closure_values(function).values(), *vars(function).values()]
        self.is_shared |= bool(vars(function))
        uses = uses_of(function.__code__)
        self.names |= uses.names
        self.edits |= uses.edits
        self.is_unsafe |= uses.rebinds or not uses.imports <= sys.stdlib_module_names
        return [*held, *map(function.__globals__.get, uses.globals)]
