"""Digest a tool's code, so that a tape notices when it has changed."""

import ast
import math
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

from agent_evals.core.values import digest
from agent_evals.runtime import user_files
from agent_evals.runtime.code_parts import CodeParts, code_held_by, files_of
from agent_evals.runtime.object_digests import closure_values
from agent_evals.runtime.source_files import Source, imported_by, name_of, source_in, text_of

_NAMED = (FunctionType, MethodType, BuiltinFunctionType, type)


class ToolCode:
    """Works out the digests of each tool's code once for a run."""

    def __init__(self) -> None:
        self._readers = set(user_files.readers)  # a tape stands in for what a tool reads as it runs
        self._found: dict[Any, tuple[dict[str, str], dict[str, str]]] = {}

    def digests(self, functions: list[Any]) -> tuple[dict[str, str], dict[str, str]]:
        """Return digests of the functions' code, and of the data files that built them."""
        held = list(code_held_by(functions, with_wrappers=False))
        made = (each.func if type(each) is partial else each for each in held)
        key = tuple((getattr(each, "__code__", each), *files_of(each)) for each in made)
        if key not in self._found:
            parts = _ToolParts(held)
            self._found[key] = parts.code, parts.files(self._readers, math.inf)
        code, files = self._found[key]
        given = closure_values(held[0]).values() if held and type(held[0]) is FunctionType else ()
        names = [each.__qualname__ for each in given if type(each) in _NAMED]
        names += [
            type(each.__self__).__qualname__ for each in functions if type(each) is MethodType
        ]
        return code | {"what it is made of": digest([bool(held), names])}, files


class _ToolParts(CodeParts):
    """Counts data by the statements that make it and hand it over, in any loaded file.

    Its values would not do: they change as the agent runs, and differ between machines.
    """

    def __init__(self, held: list[Any]) -> None:
        packages = {each.__module__.partition(".")[0] for each in held if type(each) is not partial}
        loaded = [m for name, m in list(sys.modules.items()) if name.partition(".")[0] in packages]
        files = {
            names.get("__file__") for names in [*user_files.users_modules(), *map(vars, loaded)]
        }
        self._texts = {file: text_of(file) for file in sorted(filter(None, files))}
        self._importers: dict[str, list[str]] = {}
        super().__init__(held)

    def _add_held(self, thing: Any) -> list[tuple[Source, Any]]:
        found = super()._add_held(thing.func if type(thing) is partial else thing)
        for source, node in found if type(thing) is not FunctionType else ():
            for user, call in self._calls(source, node):
                is_named = type(user.parents[call]) is ast.Assign  # then it may be set up further
                self._add(
                    f"the calls of {name_of(node)}", user, user.parents[call] if is_named else call
                )
        return found

    def _add_given(self, source: Source, scope: Any, setter: Any, name: str) -> None:
        part = f"what {Path(source.file).name} is given"
        if type(setter) is ast.arg:
            outer = source.body_around(scope)
            for user, call in self._calls(source, outer if name_of(scope) == "__init__" else scope):
                for given in _arguments(call, scope, name):
                    self._add(part, user, given)
        elif scope is source.tree and type(setter) is not ast.alias:
            for user in self._users(source, name)[1:]:
                for path, statement in user.changes:
                    first = user.setters[user.scope_of(statement, path[0]), path[0]][0]
                    is_imported = type(first) is ast.alias or first is statement  # by `*`
                    if is_imported and name in (*path, getattr(first, "name", None)):
                        self._add(part, user, statement)

    def _users(self, source: Source, name: str) -> list[Source]:
        """Return a file, and then the loaded ones that import it and have this name in them."""
        found, file = [source], Path(source.file)
        for other, text in self._texts.items():
            if file.stem in text:  # so that it counts when this file begins to hand something over
                self._parts.setdefault(f"what {file.name} is given in {Path(other).name}", {})
            if other != source.file and name in text:
                if other not in self._importers:
                    self._importers[other] = imported_by(other)
                found += [source_in(other)] * (source.file in self._importers[other])
        return found

    def _calls(self, source: Source, maker: Any) -> Iterator[tuple[Source, Any]]:
        """Yield each `f()` and `partial(f)`, and for a class also `f.create()`."""
        for user in self._users(source, name := name_of(maker)):
            aliases = (node for node in user.nodes if type(node) is ast.alias and node.name == name)
            names = {name, *map(name_of, aliases)}
            for call in (node for node in user.nodes if type(node) is ast.Call):
                called = [call.func, *call.args[: name_of(call.func) == "partial"]]
                called += [getattr(call.func, "value", call)] * (type(maker) is ast.ClassDef)
                if names.intersection(map(name_of, called)):
                    yield user, call


def _arguments(call: Any, function: Any, name: str) -> list[Any]:
    """Return what a call passes for one parameter, or the whole call if that is not plain."""
    places = [each.arg for each in (*function.args.posonlyargs, *function.args.args)]
    given = dict(zip(places, call.args, strict=False)) | {k.arg: k.value for k in call.keywords}
    is_plain = type(call.func) is ast.Name or places[:1] not in (["self"], ["cls"])
    is_plain &= name_of(call.func) == name_of(function) and None not in given
    if (
        not is_plain
        or function.args.vararg
        or function.args.kwarg
        or ast.Starred in map(type, call.args)
    ):
        return [call]
    return [given[name]] if name in given else []
