"""Find the graphs of a project that `init` can offer. No file of the project is run."""

import ast
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from agent_evals.core.python_text import parse_module

MAX_DEPTH = 5

_PROJECT_FILES = ("pyproject.toml", "requirements.txt", "setup.py", ".git")
_NOT_SOURCE = re.compile(r"[._].*|tests?|node_modules|site-packages|build|dist|docs?")
_BUILDER = re.compile(r"create_(\w+_)?(agent|supervisor|swarm)|(?<!\bre\.)(?<!regex\.)compile")


@dataclass(frozen=True)
class FoundGraph:
    file: Path
    name: str  # with `()` for a function whose parameters all have defaults
    needs: tuple[str, ...] = ()  # the arguments without which a function cannot be called


def project_files(root: Path, name: str) -> list[Path]:
    """Return the files that match a glob, the shallowest first.

    If `root` is not itself a project, it may hold many, so only `src` and packages are searched.
    """
    is_project = any((root / each).exists() for each in _PROJECT_FILES)
    found: list[Path] = []
    for place, folders, _ in os.walk(root):
        here = Path(place)
        found += [file for file in here.glob(name) if not file.name.startswith("test_")]
        folders[:] = [
            each
            for each in folders
            if len(here.relative_to(root).parts) < MAX_DEPTH
            and not (_NOT_SOURCE.fullmatch(each) or _holds(here / each, "pyvenv.cfg"))
            and (is_project or here != root or each == "src" or _holds(here / each, "__init__.py"))
        ]
    return sorted(found, key=lambda file: (len(file.parts), file))


def _holds(folder: Path, name: str) -> bool:
    return any(folder.glob(name))  # unlike `exists`, this allows an unreadable folder


def find_graphs(root: Path) -> list[FoundGraph]:
    """Return the names that seem to hold or to build a graph, the likeliest top graph first."""
    by_file: dict[Path, list[FoundGraph]] = {}
    imported: set[str] = set()
    for file in project_files(root, "*.py"):
        try:
            source = file.read_bytes()
            if not re.search(rb"langgraph|langchain|deepagents", source):
                continue
            tree = parse_module(source)
        except (OSError, SyntaxError, ValueError):
            continue
        if found := list(_graphs_in(tree, file)):
            by_file[file] = found[::-1]  # a team is put together after its members
            imported |= {
                name
                for node in ast.walk(tree)
                if isinstance(node, ast.ImportFrom)
                for name in (*(node.module or "").split("."), *(each.name for each in node.names))
            } - {file.stem}
    every = (each for found in by_file.values() for each in found)
    return sorted(every, key=lambda each: (bool(each.needs), each.file.stem in imported))


def _graphs_in(tree: ast.Module, file: Path) -> Iterator[FoundGraph]:
    factories: set[str] = set()

    def builds(value: ast.expr | None) -> bool:
        while isinstance(value, ast.Call):
            called = ast.unparse(value.func)
            if called in factories or re.search(rf"\b({_BUILDER.pattern})$", called):
                return True
            if not (isinstance(value.func, ast.Attribute) and value.func.attr == "with_config"):
                break
            value = value.func.value
        return False

    def names_set(node: ast.AST) -> list[str]:
        if not (isinstance(node, ast.Assign | ast.AnnAssign) and builds(node.value)):
            return []
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        return [target.id for target in targets if isinstance(target, ast.Name)]

    for statement in tree.body:
        yield from (FoundGraph(file, name) for name in names_set(statement))
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
            inside = list(ast.walk(statement))
            built = {name for node in inside for name in names_set(node)}
            given = [node.value for node in inside if isinstance(node, ast.Return | ast.Yield)]
            if any(ast.unparse(each).startswith("entrypoint") for each in statement.decorator_list):
                yield FoundGraph(file, statement.name)
            elif any(builds(value) or getattr(value, "id", None) in built for value in given):
                factories.add(statement.name)
                yield _factory(statement.name, statement.args, file)


def _factory(name: str, given: ast.arguments, file: Path) -> FoundGraph:
    positional = [*given.posonlyargs, *given.args]
    if all(each.arg in ("config", "runtime") for each in (*positional, *given.kwonlyargs)):
        return FoundGraph(file, name)
    required = positional[: len(positional) - len(given.defaults)]
    required += [a for a, d in zip(given.kwonlyargs, given.kw_defaults, strict=True) if d is None]
    return FoundGraph(file, f"{name}()", tuple(each.arg for each in required))
