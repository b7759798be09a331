"""Hash a tool's code, so that a tape notices when the code has changed.

It covers the tool's function, the statements of its file that set the names which it uses, and the
whole of the project's files that these import. So a prompt beside the tool may change.
For an object that the tool holds, it covers the classes, and the calls of them in their files.
It is made from syntax trees, so comments, layout and the version of Python do not count.
"""

import ast
import inspect
import sys
from functools import partial
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType
from typing import Any

from agent_evals.core.values import attributes_of, digest
from agent_evals.runtime.object_digests import closure_values
from agent_evals.runtime.source_files import (
    as_data,
    imported_files,
    imports_in,
    is_projects,
    parsed,
    text_of,
)

_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_Local = ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Expr | ast.arguments


class ToolCode:
    """Computes each function's digest once for a run."""

    def __init__(self) -> None:
        self._digests: dict[tuple[str, CodeType], str] = {}
        self._definitions: dict[Any, str] = {}

    def digest(self, functions: list[Any]) -> str:
        """Return a hash of the functions' code, leaving out those that come from a library."""
        plain = (inspect.unwrap(getattr(each, "func", each)) for each in functions if each)
        routines = (each if inspect.isroutine(each) else each.__call__ for each in plain)
        in_python = [each for each in routines if hasattr(each, "__code__")]
        own: list[Any] = [f for f in in_python if is_projects(f.__code__.co_filename)]
        others = [type(f.__self__).__qualname__ for f in functions if type(f) is MethodType]
        for function in own:  # the loop appends the functions in each closure
            for held in closure_values(getattr(function, "__func__", function)).values():
                if type(held) in (FunctionType, MethodType, BuiltinFunctionType, type):
                    held = inspect.unwrap(held)
                    if not (hasattr(held, "__code__") and is_projects(held.__code__.co_filename)):
                        others.append(held.__qualname__)
                    elif held not in own:
                        own.append(held)
        return digest([*map(self._of_function, own), *others])

    def held_by(self, functions: list[Any]) -> dict[str, str]:
        """Return by name a hash of each of the project's classes whose objects the functions hold.

        Running a tool may add objects, so only a name that is on both sides can be compared.
        """
        found, seen, waiting = dict[str, str](), set(), list(functions)
        for value in waiting:  # the loop appends to the list
            if id(value) in seen:
                continue
            seen.add(id(value))
            kind, made_by = type(value), list[Any]()
            if kind is MethodType:
                waiting += [value.__self__, value.__func__]
            elif kind is partial:
                waiting += [value.func, *value.args, *value.keywords.values()]
                made_by = [value.func] if type(value.func) is FunctionType else []
            elif kind is FunctionType:
                waiting.append(vars(value).get("__wrapped__"))
                if is_projects(value.__code__.co_filename):
                    waiting += closure_values(value).values()
            elif issubclass(kind, type):
                made_by = list(value.__mro__)
            elif any(map(self._of_definition, made_by := list(kind.__mro__))):
                waiting += attributes_of(value).values()
            found |= {each.__qualname__: d for each in made_by if (d := self._of_definition(each))}
        return found

    def _of_definition(self, maker: Any) -> str:
        """Hash a class and its calls, or a function's partials. Return "" for library code."""
        if maker not in self._definitions:
            parts = [maker, *vars(maker).values()]  # a notebook's class has no module file
            files = {each.__code__.co_filename for each in parts if type(each) is FunctionType}
            files.add(getattr(sys.modules.get(maker.__module__), "__file__", None) or "<none>")
            found = sorted(
                _digest_of(used, file)
                for file in filter(is_projects, files)
                if (used := _uses_of(maker.__name__, parsed(text_of(file))[0].body))
            )
            self._definitions[maker] = digest(found) if found else ""
        return self._definitions[maker]

    def _of_function(self, function: Any) -> str:
        code = function.__code__
        if (key := (code.co_filename, code)) not in self._digests:
            used = _used_by(code, is_in_script=function.__module__ == "__main__")
            self._digests[key] = _digest_of(used, code.co_filename) if used else _of_bytecode(code)
        return self._digests[key]


def _digest_of(used: list[Any], file: str) -> str:
    imported = imported_files(file, imports_in(used))
    return digest([as_data(used), sorted(set(imported.values()))])


def _used_by(code: CodeType, *, is_in_script: bool) -> list[Any]:
    """Return a function's syntax tree, and the top-level statements that it depends on."""
    statements, used, calls = parsed(text_of(code.co_filename))[0].body, list[Any](), []
    for statement in statements:
        for node in ast.walk(statement):
            first: Any = next(iter(getattr(node, "decorator_list", ())), node)
            if isinstance(node, _Function) and first.lineno == code.co_firstlineno:
                # A script's `main` is left out, as it is edited to switch from recording to replay.
                is_closure = code.co_freevars and not is_in_script
                used.append(statement if is_closure or type(statement) is ast.ClassDef else node)
                if is_closure and hasattr(statement, "name"):
                    calls += _uses_of(statement.name, statements)
    return _with_dependencies(used, statements) + calls


def _with_dependencies(nodes: list[Any], statements: list[Any]) -> list[Any]:
    """Return the nodes, and the statements that set the names which they read."""
    used, waiting = list(nodes), [(s, _names_set(s)) for s in statements if s not in nodes]
    for node in used:  # the loop appends to the list
        names = {"*", *_names_read(node)}
        used += [each for each, its in waiting if its & names]
        waiting = [(each, its) for each, its in waiting if not its & names]
    return used


def _uses_of(name: str, statements: list[ast.stmt]) -> list[Any]:
    """Return a file's calls of a class or function, the class itself, and what these depend on."""
    used = []
    for statement in statements:
        nodes = list(ast.walk(statement))
        if any(type(node) is ast.arg and node.arg == name for node in nodes):
            continue  # there the name is a parameter's
        if found := [node for node in nodes if _builder_in(node) == name]:
            found = _with_dependencies(found, [node for node in nodes if isinstance(node, _Local)])
            others = [each for each in statements if each is not statement]
            used += _with_dependencies(found, others)
            if hasattr(statement, "name") and any(type(n) is ast.arguments for n in found):
                used += _uses_of(statement.name, others)  # it passes on one of its arguments
    return used


def _builder_in(node: ast.AST) -> str | None:
    """Return `f` for `class f`, `f()`, `f.create()` and `partial(f)`."""
    match node:
        case (
            ast.Call(ast.Name("partial") | ast.Attribute(attr="partial"), [ast.Name(name), *_])
            | ast.Call(ast.Name(name) | ast.Attribute(ast.Name(name)))
            | ast.ClassDef(name)
        ):
            return name
    return None


def _names_read(node: ast.AST) -> set[str]:
    names = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
    return names - {a.arg for a in node.args.args} if isinstance(node, _Function) else names


def _names_set(statement: ast.AST) -> set[str]:
    """Return the names that a statement, or a list of parameters, binds or may change."""
    own_name = getattr(statement, "name", None)  # of a function or a class, whose names are local
    decorators = [getattr(each, "func", each) for each in getattr(statement, "decorator_list", ())]
    names = {own_name or ""}
    changed: list[ast.AST] = [each for each in decorators if isinstance(each, ast.Attribute)]
    for node in ast.walk(statement):
        match node:
            case ast.Global():
                names.update(node.names)
            case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
                changed.append(node)
            case ast.Name(ctx=ast.Store()) if not own_name:
                names.add(node.id)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() if not own_name:
                names.add(node.name)
            case ast.arg() if type(statement) is ast.arguments:
                names.add(node.arg)
            case ast.alias() if not own_name:
                names.add(node.asname or node.name.partition(".")[0])
            case ast.Expr(value=ast.Call() as call) if not own_name:
                changed += [call.func, *call.args]
    for node in changed:
        while isinstance(node, ast.Attribute | ast.Subscript):
            node = node.value
        names.add(getattr(node, "id", ""))
    return names


def _of_bytecode(code: CodeType) -> str:
    """Hash the bytecode of a function that has no source, such as one typed into a REPL."""
    constants = [each for each in code.co_consts if isinstance(each, str | int | float)]
    return digest([code.co_code.hex(), code.co_names, constants])
