"""Read the project's Python files, and find which others they import, without running them."""

import ast
import linecache
import sys
from collections.abc import Iterator
from functools import cache, lru_cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from agent_evals.core.python_text import parse_module
from agent_evals.core.values import digest
from agent_evals.runtime.user_files import is_users_file

_Imports = list[tuple[str, int]]  # each imported name, with its number of leading dots


def text_of(file: str) -> str:
    linecache.checkcache(file)
    return "".join(linecache.getlines(file))


@lru_cache(maxsize=256)
def parsed(source: str) -> tuple[ast.Module, str, _Imports]:
    """Return the syntax tree of source text, its digest and its imports."""
    try:
        tree = parse_module(source)
    except (SyntaxError, ValueError):
        return ast.Module([], []), digest(source), []
    return tree, digest(as_data(tree)), imports_in([tree])


def imports_in(trees: list[Any]) -> _Imports:
    imports = []
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.Import):
            imports += [(alias.name, 0) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            imports += [(f"{node.module or ''}.{alias.name}", node.level) for alias in node.names]
    return imports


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


def imported_files(importer: str, imports: _Imports | None = None) -> dict[str, str]:
    """Return by path the digests of the project's files that a file loads, directly or not.

    With `imports`, only those of its imports are followed.
    """
    digests = {}
    waiting = [(importer, parsed(text_of(importer))[2] if imports is None else imports)]
    for file, its_imports in waiting:  # it grows
        for path in (path for each in its_imports for path in _files_of(*each, file)):
            if path not in digests and path != importer:
                _, digests[path], more = parsed(text_of(path))
                waiting.append((path, more))
    return digests


def _files_of(name: str, level: int, importer: str) -> Iterator[str]:
    """Yield the project's file that an import takes names from, without importing it."""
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
    if origin and origin.endswith(".py") and is_projects(origin):
        yield origin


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
