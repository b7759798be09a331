"""Match tools against names and globs, and find the tool that a misspelt name was meant for."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache

import regex

_NAMESPACE = re.compile(r"[.:/\s]|__")
_OTHER_NAMES = {"code_interpreter": "code_execution"}  # LangChain's name, and the one in a trace


def is_listed(tool: str, names: Iterable[str]) -> bool:
    """Return whether one of the names or globs matches the tool."""
    return any(tool == name or fnmatchcase(tool, name) for name in names)


def is_glob(name: str) -> bool:
    return any(mark in name for mark in "*?[")


@lru_cache(maxsize=4096)
def is_misspelling(name: str, tool: str) -> bool:
    """Return whether a name or glob misses the tool only by case, spelling or a namespace."""
    if "[" in name:  # as in `delete_use[r]`, which is how a user says that the spelling is meant
        return False
    if _OTHER_NAMES.get(name) == tool:
        return True
    written, real = _letters(name), _letters(tool)
    if any(is_listed(one, [other]) for one, other in _without_namespace(name, tool)):
        return True
    if re.findall(r"\d+", written) != re.findall(r"\d+", real):  # api_v1 is not api_v2
        return False
    length = len(written.replace("*", ""))
    # Opposites differ at the start (get and set, lock and unlock), and typing mistakes seldom do.
    if length < 4 or written[0] not in ("*", real[:1]):
        return False
    swaps = (
        written[:i] + written[i + 1] + written[i] + written[i + 2 :] for i in range(length - 1)
    )
    if is_listed(real, swaps):
        return True
    if "*" in written and length < 5:
        return False
    pattern = written.replace("?", ".").replace("*", ".*")
    errors = "1i+1d+2s<=2" if length >= 10 else "e<=1"
    return bool(regex.fullmatch(f"(?:{pattern}){{{errors}}}", real))


def has_prefix(tool: str, name: str) -> bool:
    """Return whether the tool could be this name with an MCP server's name before it."""
    return "[" not in name and fnmatchcase(tool.casefold(), f"*[_-]{name.casefold()}")


def _letters(name: str) -> str:
    return re.sub(r"[^\w*?]|_", "", name.casefold())


def _without_namespace(name: str, tool: str) -> list[tuple[str, str]]:
    """Pairs of a tool and a name, in one letter case, with the namespace taken off either."""
    names = (part for part in (name, *_NAMESPACE.split(name)[-1:], *name.split()))
    pairs = [(tool, part) for part in names if _letters(part).strip("*")]
    pairs.append((_NAMESPACE.split(tool)[-1], name))
    return [(_letters(one), _letters(other)) for one, other in pairs]
