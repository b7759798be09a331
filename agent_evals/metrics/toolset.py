"""What a suite says about the agent's tools, and how tools are matched with names and globs."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Self

import regex
from pydantic import PrivateAttr

from agent_evals.core.case import ToolNames
from agent_evals.core.errors import UsageError
from agent_evals.core.metric import Metric
from agent_evals.core.trace import Trace
from agent_evals.core.values import digest
from agent_evals.metrics.base import BuiltIn

_NAMESPACE = re.compile(r"[.:/\s]|__")
_OTHER_NAMES = {"code_interpreter": "code_execution"}  # LangChain's name, and the one in a trace


@dataclass(frozen=True)
class Toolset:
    """The agent's tools, as far as they are known before the run.

    Attributes:
        read_only: The suite's `read_only`, as names or globs.
        names: The tools that the agent is known to have. It may have more.
    """

    read_only: Sequence[str] = ()
    names: Sequence[str] = ()

    def is_read_only(self, tool: str, trace: Trace) -> bool:
        return tool in trace.read_only or is_listed(tool, self.read_only)


class UsesToolset(BuiltIn):
    _toolset: Toolset = PrivateAttr(Toolset())

    def _with_toolset(self, toolset: Toolset) -> Self:
        bound = self.model_copy()
        bound._toolset = toolset
        return bound


class UsesReadOnly(UsesToolset):
    """A metric that treats look-ups differently. Its own `read_only` overrides the suite's."""

    read_only: ToolNames | None = None

    def _is_read_only(self, tool: str, trace: Trace) -> bool:
        if self.read_only is None:
            return self._toolset.is_read_only(tool, trace)
        return is_listed(tool, self.read_only)

    def _from_suite(self) -> Sequence[str]:
        """Return the suite's `read_only`, unless the metric has its own."""
        return self._toolset.read_only if self.read_only is None else ()

    def fingerprint(self) -> str:
        own, names = super().fingerprint(), sorted(self._from_suite())
        return digest([own, names]) if names else own


def with_toolset(metric: Metric, toolset: Toolset) -> Metric:
    """Return the metric as it runs in a suite with these tools."""
    return metric._with_toolset(toolset) if isinstance(metric, UsesToolset) else metric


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
    if is_stem(tool, name):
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


def is_stem(tool: str, glob: str) -> bool:
    """Return whether the tool is the glob's stem, as `delete` is of `delete_*`: no misspelling."""
    return tool != glob and tool == re.sub(r"^\*[_-]|[_-]\*$", "", glob)


def check_read_only(names: Iterable[str], tools: Sequence[str]) -> None:
    """Raise UsageError for a name that matches none of the agent's tools, but nearly does."""
    names = list(names)
    for name in names:
        if not any(is_listed(tool, [name]) for tool in tools):
            for tool in tools:
                if is_misspelling(name, tool) and not is_listed(tool, names):
                    raise UsageError(f"read_only: {did_you_mean(name, tool, 'list')}")


def did_you_mean(name: str, tool: str, verb: str) -> str:
    exact = re.sub(r"(\w)(\W*)\Z", r"[\1]\2", name)
    return (
        f"{name!r} matches no known tool; did you mean {tool!r}? "
        f"If it is another tool, {verb} it as the glob {exact!r}"
    )


def has_prefix(tool: str, name: str) -> bool:
    """Return whether the tool could be this name with an MCP server's name before it."""
    return "[" not in name and fnmatchcase(tool.casefold(), f"*[_-]{name.casefold()}")


def _letters(name: str) -> str:
    return re.sub(r"[^\w*?]|_", "", name.casefold())


def _without_namespace(name: str, tool: str) -> list[tuple[str, str]]:
    """Return (tool, name) pairs in one letter case, with the namespace taken off either."""
    names = (part for part in (name, *_NAMESPACE.split(name)[-1:], *name.split()))
    pairs = [(tool, part) for part in names if _letters(part).strip("*")]
    pairs.append((_NAMESPACE.split(tool)[-1], name))
    return [(_letters(one), _letters(other)) for one, other in pairs]
