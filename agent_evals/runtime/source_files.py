"""Read the project's Python files without running them: what sets each name, and their imports."""

import ast
import linecache
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache
from importlib.machinery import PathFinder
from itertools import takewhile
from pathlib import Path
from typing import Any

from agent_evals.core.python_text import parse_module
from agent_evals.runtime.user_files import is_users_file

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


class Source:
    """A parsed file. `setters` has, by scope and name, the nodes that bind or may change a name."""

    def __init__(self, file: str, text: str) -> None:
        try:
            self.tree = parse_module(text)
        except (SyntaxError, ValueError):
            self.tree = ast.Module([], [])
        self.file, self.nodes = file, list[Any](ast.walk(self.tree))
        self.parents: dict[Any, Any] = {c: n for n in self.nodes for c in ast.iter_child_nodes(n)}
        self.setters: dict[tuple[Any, str], list[Any]] = defaultdict(list)
        self.changes: list[tuple[list[Any], Any]] = []  # such as `a.b = 1`: its path, and itself
        self._declared: set[tuple[Any, str]] = set()  # as `global` or `nonlocal`
        for index in (self._note_binding, self._note_change):
            for node in self.nodes:
                index(node)
        for path, statement in self.changes:
            self.setters[self.scope_of(statement, path[0]), path[0]].append(statement)

    def _note_binding(self, node: Any) -> None:
        match node:
            case ast.Global() | ast.Nonlocal():
                self._declared |= {(self.body_around(node), name) for name in node.names}
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() | ast.alias():
                self.setters[self.body_around(node), name_of(node)].append(node)
            case ast.arguments():
                places = [*node.posonlyargs, *node.args]
                defaults = dict[Any, Any](zip(places[::-1], node.defaults[::-1], strict=False))
                defaults |= zip(node.kwonlyargs, node.kw_defaults, strict=True)
                for each in filter(None, [*places, *node.kwonlyargs, node.vararg, node.kwarg]):
                    self.setters[self.parents[node], each.arg] += filter(
                        None, [each, defaults.get(each)]
                    )
            case ast.Name(name, ast.Store()):
                body, statement = self.body_around(node), self._statement_of(node)
                if (body, name) in self._declared:
                    self.changes.append(([name], statement))
                elif type(statement) is not ast.comprehension:
                    self.setters[body, name].append(getattr(statement, "iter", statement))
                if not isinstance(statement, ast.stmt):  # each `with open() as f` has its own `f`
                    self.setters[self.parents[statement], name].append(statement)

    def _note_change(self, node: Any) -> None:
        match node:
            case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
                self.changes += [(path, self._statement_of(node)) for path in self._paths([node])]
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():  # `@rules.add`
                used = [getattr(each, "func", each) for each in node.decorator_list]
                self.changes += [(path, node) for path in self._paths(used) if path[1:]]
            case ast.Expr(ast.Call(function, arguments)):
                # A function's call on an outer name, as in `log.append(reply)`, is a run's state.
                for path in self._paths([getattr(function, "value", None), *arguments]):
                    own = self.setters.get((self.body_around(node), path[0]))
                    if own and not isinstance(own[0], Function):
                        self.changes.append((path, node))

    def _paths(self, expressions: list[Any]) -> Iterator[list[Any]]:
        for node in expressions:
            while isinstance(node, ast.Attribute | ast.Subscript):
                node = node.value
            if type(node) is ast.Name:
                yield self.path_from(node)

    def _statement_of(self, node: Any) -> Any:
        kinds = ast.stmt | ast.withitem | ast.comprehension
        return next(each for each in self.ancestors(node) if isinstance(each, kinds))

    def ancestors(self, node: Any) -> Iterator[Any]:
        while node := self.parents.get(node):
            yield node

    def body_around(self, node: Any) -> Any:
        kinds = Function | ast.ClassDef | ast.Module
        return next(each for each in self.ancestors(node) if isinstance(each, kinds))

    def scope_of(self, node: Any, name: str) -> Any:
        """Return the node that a name belongs to, when it is read at `node`."""
        for outer in self.ancestors(node):
            if isinstance(outer, Function):  # its decorators and defaults are read outside it
                is_inside = isinstance(node, ast.stmt) or node is outer.body
            else:
                is_inside = type(outer) is not ast.ClassDef
            if is_inside and (outer, name) in self.setters:
                return outer
            node = outer
        return self.tree

    def definitions(self, thing: Any) -> list[Any]:
        """Return the nodes that define a live class or function."""
        if isinstance(thing, type):
            return [n for n in self.nodes if type(n) is ast.ClassDef and n.name == thing.__name__]
        code, found = thing.__code__, []
        for node in (each for each in self.nodes if isinstance(each, Function)):
            first: Any = next(iter(getattr(node, "decorator_list", ())), node)
            if first.lineno == code.co_firstlineno and name_of(node) == code.co_name.strip("<>"):
                found.append(node)
        places = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if c is not None]
        for node in reversed(found[1:] and found):  # lambdas in one line, the innermost first
            start, end = span(node.body)
            if any(start <= a and b <= end for a, b in places):
                return [node]
        return found

    def conditions(self, node: Any) -> Iterator[Any]:
        """Yield the heads of the `if`, `for` and `with` around a node, inside its function."""
        for outer in takewhile(lambda each: not isinstance(each, Function), self.ancestors(node)):
            yield from (getattr(outer, key) for key in ("test", "iter") if hasattr(outer, key))
            yield from getattr(outer, "items", []) + getattr(outer, "generators", [])

    def is_only_a_type(self, node: Any) -> bool:
        """Return whether a name is in a function's annotations, or given to `get_runtime`."""
        for outer in self.ancestors(node):
            if type(outer) is ast.Call:
                return name_of(outer.func) == "get_runtime"
            if type(outer) is ast.arg or node is getattr(outer, "returns", None):
                return True
            node = outer
        return False

    def path_from(self, name: ast.Name) -> list[Any]:
        """Return `["a", "b", "c"]` for the `a` of `a.b["c"]`."""
        path = list[Any]([name.id])
        for outer in self.ancestors(name):
            match outer:
                case ast.Attribute(attr=key) | ast.Subscript(slice=ast.Constant(str(key))):
                    path.append(key)
                case _:
                    break
        return path

    def imported(self, alias: ast.alias, rest: list[Any]) -> tuple[str | None, list[Any]]:
        """Return the project's file that an import and a path from it lead to, and the rest."""
        statement, folder = self.parents[alias], Path(self.file).parent
        start = f"{getattr(statement, 'module', None) or ''}.{alias.name}".strip(".*").split(".")
        if type(statement) is ast.Import and rest and not alias.asname:
            start = start[:1]
        parts, origin, places = [*filter(None, start), *rest], None, [*sys.path, str(folder)]
        if level := getattr(statement, "level", 0):
            folder = [folder, *folder.parents][:level][-1]
            origin, places = str(folder / "__init__.py"), [str(folder)]
        elif spec := getattr(sys.modules.get(parts[0]), "__spec__", None):
            origin, places, parts = (
                spec.origin,
                [*(spec.submodule_search_locations or ())],
                parts[1:],
            )
        while parts and (spec := PathFinder.find_spec(parts[0], places)):
            origin = spec.origin  # None for a folder that has no __init__.py
            folders = (Path(place, parts[0]) for place in places)
            places, parts = [str(each) for each in folders if each.is_dir()], parts[1:]
        return origin if origin and origin.endswith(".py") and is_projects(origin) else None, parts


def name_of(node: Any) -> str:
    """Return the name that a node binds or ends in, or else its kind."""
    names = (getattr(node, key, None) for key in ("asname", "name", "id", "attr"))
    return str(next(filter(None, names), type(node).__name__.lower())).partition(".")[0]


def span(node: Any) -> tuple[Any, Any]:
    """Return the line and column at which a node starts, and those at which it ends."""
    placed: list[Any] = [each for each in ast.walk(node) if hasattr(each, "lineno")]
    starts, ends = zip(
        *(((n.lineno, n.col_offset), (n.end_lineno, n.end_col_offset)) for n in placed), strict=True
    )
    return min(starts), max(ends)


def text_of(file: str) -> str:
    linecache.checkcache(file)
    return "".join(linecache.getlines(file))


_parsed = lru_cache(maxsize=256)(Source)


def source_in(file: str) -> Source:
    return _parsed(file, text_of(file))


def imported_by(file: str) -> list[str]:
    """Return a file, and the project's files that it imports, directly or not."""
    files = [file]
    for source in map(source_in, files):  # it grows
        found = {source.imported(node, [])[0] for node in source.nodes if type(node) is ast.alias}
        files += [each for each in found if each and each not in files]
    return files


def as_data(node: Any) -> Any:
    """Return a syntax tree as data, without the empty parts that differ between Pythons."""
    if isinstance(node, list):
        return [as_data(item) for item in node]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):
        node.values = [part for part in node.values if getattr(part, "value", None) != ""]
    if not isinstance(node, ast.AST):
        return node
    return [type(node).__name__, {k: as_data(item) for k, item in ast.iter_fields(node) if item}]


@cache
def is_projects(file: str) -> bool:
    for folder in (path := Path(file)).parents:
        if folder.name in ("site-packages", "dist-packages"):
            return path.relative_to(folder).parts[0] in _installed_from_source(folder)
    return is_users_file(file) or (file.startswith("<") and not file.startswith("<frozen"))


@cache
def _installed_from_source(site: Path) -> set[str]:
    """Return the top-level packages that `pip install .` installed, as it does in CI."""
    marks = [m for m in site.glob("*.dist-info/direct_url.json") if b"dir_info" in m.read_bytes()]
    lines = [line for m in marks for line in linecache.getlines(str(m.with_name("RECORD")))]
    return {line.replace(",", "/").partition("/")[0] for line in lines} - {"agent_evals"}
