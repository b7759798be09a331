"""Digest the parts of the project that a tool or a metric depends on, and no others.

From the code that an object holds, each name is followed to the statements that set it, also in
other files. So a prompt beside that code may change. The digests are of syntax trees, so comments,
layout and the version of Python do not count.
"""

import ast
import sys
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from types import CodeType, FunctionType, MethodType
from typing import Any

from agent_evals.core.values import attributes_of, digest
from agent_evals.runtime import user_files
from agent_evals.runtime.object_digests import PLAIN, closure_values, file_digest
from agent_evals.runtime.source_files import Source, as_data, is_projects, name_of, source_in, span

_SAMPLE = 200  # items of a collection in which to look for code


def changed_parts(a: Any, b: Any) -> str:
    """Name what differs between two records that have `code` and `files`. It may be empty.

    One side may have more parts, as one run loads more modules or builds more objects than another.
    """
    new = b.code | b.files
    changed = [name for name, found in (a.code | a.files).items() if new.get(name, found) != found]
    gone, added = (
        [name for name, found in x.code.items() if found not in (digest([]), *y.code.values())]
        for x, y in ((a, b), (b, a))
    )
    return ", ".join((changed or (gone and added))[:3])


class CodeParts:
    """The statements that some functions and classes depend on. `code` has their digests."""

    def __init__(self, held: Iterable[Any]) -> None:
        self.code: dict[str, str] = {}
        self._parts: dict[str, dict[Any, Source]] = defaultdict(dict)
        self._waiting = deque[tuple[Source, Any, bool]]()
        self._imports: set[Any] = set()  # those that were followed
        self._attributes: set[str] = set()  # those that the code reads, of any object
        self._fields: list[tuple[str, Source, Any]] = []  # they count if one of these names them
        for each in held:
            self._add_held(each)
        while self._waiting:
            self._follow(*self._waiting.popleft())
            for name, source, field in () if self._waiting else self._fields:
                if name_of(field.target) in self._attributes:
                    self._add(name, source, field)
        for name, nodes in sorted(self._parts.items()):
            self.code[name] = digest(as_data(sorted(nodes, key=span)))

    def files(self, readers: Iterable[Any], older_than: float) -> dict[str, str]:
        """Return digests of the data files that these statements read, unless a run wrote them."""
        spans = [(s.file, *span(n)) for part in self._parts.values() for n, s in part.items()]
        return {
            f"`{user_files.relative(path, str(Path(file).parent))}`": file_digest(path)
            for file, end, path in sorted(readers)
            if any(file == its and first < end <= last for its, first, last in spans)
            and not user_files.was_written(path)
            and not (Path(path).exists() and Path(path).stat().st_mtime > older_than)
        }

    def _add_held(self, thing: Any) -> list[tuple[Source, Any]]:
        """Add a live function or class, and return its definitions."""
        found = [(s, n) for s in map(source_in, files_of(thing)) for n in s.definitions(thing)]
        for source, node in found:
            whole = outer if type(outer := source.body_around(node)) is ast.ClassDef else node
            self._add(name_of(whole), source, whole)
        for code in () if found else _compiled(thing):  # it was typed at a prompt
            constants = [each for each in code.co_consts if isinstance(each, str | int | float)]
            self.code[code.co_qualname] = digest([code.co_code.hex(), code.co_names, constants])
        return found

    def _add(self, name: str, source: Source, node: Any, is_late: bool = False) -> None:
        """Add a node to a part. With `is_late`, its module is imported only when the code runs."""
        part = self._parts[f"{name} in {Path(source.file).name}"]
        for each in (node, *source.conditions(node)):
            if each not in part:
                part[each] = source
                self._waiting.append((source, each, is_late))

    def _follow(self, source: Source, node: Any, is_late: bool) -> None:
        """Add what sets the names that a node reads."""
        inside = dict.fromkeys(ast.walk(node))
        self._attributes |= {each.attr for each in inside if type(each) is ast.Attribute}
        unused = {name_of(n): n for n in inside if type(n) is ast.alias and n is not node}
        for name in (each for each in inside if type(each) is ast.Name):
            unused.pop(name.id, None)
            scope, path = source.scope_of(name, name.id), source.path_from(name)
            if scope in inside:
                for alias in (n for n in source.setters[scope, name.id] if type(n) is ast.alias):
                    self._import(source, alias, path[1:], is_late=True)
            elif is_late or scope is not source.tree or not self._take_value(source, name, node):
                self._read(source, scope, path, is_late, source.is_only_a_type(name))
        for alias in unused.values():
            self._import(source, alias, [], is_late=True)

    def _read(
        self, source: Source, scope: Any, path: list[str], is_late: bool, is_type: bool
    ) -> None:
        name = path[0] if scope is source.tree else f"{name_of(scope)}'s {path[0]}"
        for alias in source.setters.get((scope, "*"), ()):
            self._import(source, alias, path, is_late, is_type)
        for node in source.setters.get((scope, path[0]), ()):
            if type(node) is ast.alias:
                self._import(source, node, path[1:], is_late, is_type)
            if is_type and type(node) is ast.ClassDef:  # a context class often has the prompt too
                for member in (*node.bases, *node.body):
                    if type(member) is ast.AnnAssign:
                        self._fields.append((f"{name}'s members", source, member))
                    else:
                        self._add(f"{name}'s members", source, member, is_late)
            else:
                self._add(name, source, node, is_late)
                self._add_given(source, scope, node, path[0])

    def _import(
        self, source: Source, alias: Any, rest: list[str], is_late: bool, is_type: bool = False
    ) -> None:
        file, path = source.imported(alias, rest)
        if file and (key := (alias, *rest, is_type)) not in self._imports:
            self._imports.add(key)
            other = source_in(file)
            names = [name for scope, name in other.setters if scope is other.tree]
            is_one = path and (alias.name == "*" or {path[0], "*"} & {*names})
            for each in [path] if is_one else [[name] for name in names]:
                self._read(other, other.tree, each, is_late, is_type)

    def _take_value(self, source: Source, name: ast.Name, reader: Any) -> bool:
        """Note a global's value, and return whether that stands for the statements that set it."""
        return False

    def _add_given(self, source: Source, scope: Any, setter: Any, name: str) -> None:
        """Add what other code hands to a parameter or a global."""


def _compiled(thing: Any) -> list[CodeType]:
    members = vars(thing).values() if isinstance(thing, type) else [thing]
    return [each.__code__ for each in members if type(each) is FunctionType]


def files_of(thing: Any) -> list[str]:
    """Return the project's files that define a function or a class. A notebook's are its cells."""
    files = {code.co_filename for code in _compiled(thing)}
    module = sys.modules.get(thing.__module__) if isinstance(thing, type) else None
    if file := getattr(module, "__file__", None):  # generated methods have names like <string>
        files = {file, *(each for each in files if not each.startswith("<"))}
    return sorted(filter(is_projects, files))


@lru_cache(maxsize=1024)
def _has_projects_class(kind: type) -> bool:
    return any(map(files_of, kind.__mro__))


def code_held_by(roots: list[Any], *, with_wrappers: bool) -> Iterator[Any]:
    """Yield the project's functions, partials and classes that some objects hold."""
    seen, waiting = set(), list(roots)
    for value in waiting:  # it grows
        kind: Any = type(value)
        if issubclass(kind, PLAIN) or id(value) in seen:
            continue
        seen.add(id(value))
        if kind is MethodType:
            waiting += [value.__self__, value.__func__]
        elif kind is partial:
            waiting += [value.func, *value.args, *value.keywords.values()]
            yield from [value] if type(value.func) is FunctionType and files_of(value.func) else ()
        elif issubclass(kind, dict | list | tuple):
            waiting += islice(dict.values(value) if issubclass(kind, dict) else value, _SAMPLE)
        elif issubclass(kind, type):
            waiting += value.__bases__
            yield from [value] if files_of(value) else ()
        elif kind is FunctionType:
            waiting.append(wrapped := vars(value).get("__wrapped__"))
            if files_of(value) and (with_wrappers or not wrapped):
                waiting += closure_values(value).values()
                yield value
        elif _has_projects_class(kind):
            waiting += [kind, *attributes_of(value).values()]
        elif callable(value):
            waiting.append(attributes_of(value).get("__wrapped__"))
