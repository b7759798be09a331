"""A digest of a tool's code, by which a tape notices that the code has changed.

It covers the tool's function, the file that defines it, and the project's files that this imports.
It is made from syntax trees, so comments, layout and the version of Python do not count.
"""

import ast
import inspect
import linecache
import sys
import textwrap
from collections.abc import Iterator
from functools import cache, lru_cache
from importlib.machinery import PathFinder
from pathlib import Path
from types import CodeType
from typing import Any

from agent_evals.core.values import digest
from agent_evals.runtime.tracebacks import is_users_file


class ToolCode:
    """Computes each function's digest once for a run."""

    def __init__(self) -> None:
        self._digests: dict[tuple[str, CodeType], str] = {}

    def digest(self, functions: list[Any]) -> str:
        """Those of the functions that come from a library do not count."""
        plain = (inspect.unwrap(getattr(each, "func", each)) for each in functions if each)
        routines = (each if inspect.isroutine(each) else each.__call__ for each in plain)
        in_python = [each for each in routines if hasattr(each, "__code__")]
        return digest([self._of(f) for f in in_python if _is_projects(f.__code__.co_filename)])

    def _of(self, function: Any) -> str:
        code = function.__code__
        if (key := (code.co_filename, code)) not in self._digests:
            files = _with_imports(code.co_filename)
            if function.__module__ == "__main__":  # a script is edited to go from record to replay
                del files[code.co_filename]
            self._digests[key] = digest([_function_digest(code), sorted(set(files.values()))])
        return self._digests[key]


def _with_imports(first: str) -> dict[str, str]:
    """The digests of a file and of the project's files that it imports, directly or not."""
    digests, waiting = {}, [first]
    while waiting:
        if (file := waiting.pop()) not in digests:
            linecache.checkcache(file)
            digests[file], imports = _parsed("".join(linecache.getlines(file)))
            waiting += [path for name, level in imports for path in _files_of(name, level, file)]
    return digests


def _function_digest(code: CodeType) -> str:
    try:
        return _parsed(textwrap.dedent(inspect.getsource(code)))[0]
    except OSError:  # typed into a prompt, or made by `exec`
        constants = [each for each in code.co_consts if isinstance(each, str | int | float)]
        return digest([code.co_code.hex(), code.co_names, constants])


@lru_cache(maxsize=1024)
def _parsed(source: str) -> tuple[str, list[tuple[str, int]]]:
    """The digest of source text, and each name that it imports with its number of leading dots."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # such as the line of a lambda
        return digest(source), []
    imports = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports += [(alias.name, 0) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            imports += [(f"{node.module or ''}.{alias.name}", node.level) for alias in node.names]
    return digest(_as_data(tree)), imports


def _as_data(node: Any) -> Any:
    """A syntax tree without the empty fields and texts that versions of Python add."""
    if isinstance(node, list):
        return [_as_data(item) for item in node]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):
        node.values = [part for part in node.values if getattr(part, "value", None) != ""]
    if not isinstance(node, ast.AST):
        return node
    return [type(node).__name__, {k: _as_data(item) for k, item in ast.iter_fields(node) if item}]


def _files_of(name: str, level: int, importer: str) -> Iterator[str]:
    """The project's files that an import takes names from. Nothing is imported to find them."""
    parts, folder = name.lstrip(".").split("."), Path(importer).parent
    origin, places = None, [*sys.path, str(folder)]
    if level:
        folder = folder.joinpath(*[".."] * (level - 1)).resolve()
        origin, places = str(folder / "__init__.py"), [str(folder)]
    elif spec := getattr(sys.modules.get(parts[0]), "__spec__", None):
        origin, places, parts = spec.origin, list(spec.submodule_search_locations or ()), parts[1:]
    for part in parts:
        if not (spec := PathFinder.find_spec(part, places)):
            break
        origin = spec.origin  # None for a folder that has no __init__.py
        places = [str(Path(place, part)) for place in places if Path(place, part).is_dir()]
    if origin and origin.endswith(".py") and _is_projects(origin):
        yield origin


def _is_projects(file: str) -> bool:
    for folder in (path := Path(file)).parents:
        if folder.name in ("site-packages", "dist-packages"):
            return path.relative_to(folder).parts[0] in _installed_from_source(folder)
    return is_users_file(file) or (file.startswith("<") and not file.startswith("<frozen"))


@cache
def _installed_from_source(site: Path) -> set[str]:
    """The top-level packages that came from `pip install .`, as a project's does in CI."""
    marks = [m for m in site.glob("*.dist-info/direct_url.json") if b"dir_info" in m.read_bytes()]
    lines = [line for m in marks for line in linecache.getlines(str(m.with_name("RECORD")))]
    return {line.replace(",", "/").partition("/")[0] for line in lines} - {"agent_evals"}
