"""What can be told from a graph before it runs. Nothing here runs it: tools have side effects."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from types import FunctionType, MethodType
from typing import Any

from langchain_core.language_models import BaseLanguageModel
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel
from langgraph.pregel.remote import RemoteGraph

from agent_evals.adapters.live import private
from agent_evals.adapters.options import Options
from agent_evals.adapters.protocol import Visibility
from agent_evals.core.gaps import Gap

STEP_LIMIT = 200  # LangGraph's own is about 10,000, which lets a loop run up a bill
_CREATE_AGENT_LIMIT = 9_999

# Middleware has no default for the twin that it leaves out; tools, models and retrievers have.
_MIDDLEWARE_TWINS = {"wrap_model_call": "awrap_model_call", "wrap_tool_call": "awrap_tool_call"}
_TWINS = _MIDDLEWARE_TWINS | private.ASYNC_TWINS | {"get_tuple": "aget_tuple"}


@dataclass(frozen=True)
class GraphParts:
    needs_async: bool
    needs_sync: bool
    tools: dict[str, BaseTool]  # those of its ToolNodes
    has_breakpoints: bool
    has_cache: bool
    remote_graphs: list[str]  # those that are nodes

    def is_async(self, options: Options, *, as_served: bool = False) -> bool:
        """A server runs every graph async."""
        if options.mode:
            return options.mode == "async"
        return self.needs_async or (as_served and not self.needs_sync)

    def sight(self) -> Visibility:
        return Visibility(
            gaps=list(map(remote_gap, self.remote_graphs)),
            sees_calls=bool(self.tools),
            watched_tools=frozenset(self.tools),
            direct_tools=frozenset(name for name, tool in self.tools.items() if tool.return_direct),
        )


def remote_gap(name: str) -> Gap:
    reason = f"the RemoteGraph {name!r} runs on a server, so the calls inside it were not seen"
    return Gap(reason=reason, hides=["calls", "passages"])


def inspect_parts(runnable: Any) -> GraphParts:
    parts = list(_reachable(runnable))
    graphs = [part for part in parts if isinstance(part, Pregel)]
    tool_nodes = [part for part in parts if isinstance(part, ToolNode)]
    needs_sync = any(map(_is_sync_only, parts))
    prefers_async = any(map(_has_own_async, parts)) and not needs_sync
    return GraphParts(
        needs_async=prefers_async or any(map(_is_async_only, parts)),
        needs_sync=needs_sync,
        tools={name: tool for node in tool_nodes for name, tool in node.tools_by_name.items()},
        has_breakpoints=any(g.interrupt_before_nodes or g.interrupt_after_nodes for g in graphs),
        has_cache=any(graph.cache is not None for graph in graphs),
        remote_graphs=[part.assistant_id for part in parts if isinstance(part, RemoteGraph)],
    )


def unwrapped(runnable: Any) -> Any:
    """Look through `bind`, `with_config` and `with_retry`."""
    while isinstance(getattr(runnable, "bound", None), Runnable):
        runnable = runnable.bound
    return runnable


def is_graph(thing: Any) -> bool:
    return isinstance(unwrapped(thing), Pregel)


def is_remote(thing: Any) -> bool:
    return isinstance(unwrapped(thing), RemoteGraph)


def _from_library(module: str | None) -> bool:
    return (module or "").startswith(("langchain", "langgraph", "langsmith"))


def _reachable(root: Any) -> Iterator[Any]:
    """Nodes, tools, middleware and models, found through the frameworks' own objects."""
    seen, stack = {}, [root]
    while stack:
        part = stack.pop()
        if id(part) not in seen:
            seen[id(part)] = part
            yield part
            stack += _children(part)


def _children(part: Any) -> list[Any]:
    if isinstance(part, list | tuple):
        return list(part)
    if isinstance(part, dict):
        return list(part.values())
    if isinstance(part, MethodType):
        return [part.__self__]
    if isinstance(part, FunctionType):
        return list(_enclosed(part)) if _from_library(part.__globals__.get("__name__")) else []
    if isinstance(part, Pregel):
        nodes = part.nodes.values()
        return [
            part.checkpointer,
            *(node.bound for node in nodes),
            *(node.writers for node in nodes),
        ]
    is_leaf = isinstance(part, BaseTool | BaseLanguageModel | BaseRetriever | RemoteGraph)
    return list(vars(part).values()) if isinstance(part, Runnable) and not is_leaf else []


def _enclosed(function: FunctionType) -> Iterator[Any]:
    """Prebuilt agents keep their model and middleware in closures."""
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a variable that was never assigned
            yield cell.cell_contents


def _definer(part: Any, method: str) -> type | None:
    return next((kind for kind in type(part).__mro__ if method in vars(kind)), None)


def _defines_only(part: Any, method: str, twin: str) -> bool:
    """Whether middleware overrides one twin, and leaves the other to its base class."""
    own, other = _definer(part, method), _definer(part, twin)
    return bool(own and other) and own is not other and _is_base(other)


def _is_base(kind: type | None) -> bool:
    return kind is not None and kind.__name__ == "AgentMiddleware"


def _is_async_only(part: Any) -> bool:
    if isinstance(part, BaseCheckpointSaver):
        return type(part).__name__.startswith("Async")
    if isinstance(part, Runnable):
        fields = vars(part)
        return fields.get("func") is None and bool(fields.get("afunc") or fields.get("coroutine"))
    return any(_defines_only(part, twin, sync) for sync, twin in _MIDDLEWARE_TWINS.items())


def _is_sync_only(part: Any) -> bool:
    if isinstance(part, BaseCheckpointSaver):
        return not (isinstance(part, InMemorySaver) or _has_own_async(part))
    return any(_defines_only(part, sync, twin) for sync, twin in _MIDDLEWARE_TWINS.items())


def _has_own_async(part: Any) -> bool:
    """Where the user wrote an async twin, the sync method beside it may be a mere stub."""
    definers = (_definer(part, twin) for twin in _TWINS.values() if hasattr(type(part), twin))
    return any(kind and not _from_library(kind.__module__) for kind in definers)


def step_limit(graph: Any) -> int:
    """The limit that the user gave the graph, else ours."""
    limit = (getattr(graph, "config", None) or {}).get("recursion_limit")
    if limit and limit != _CREATE_AGENT_LIMIT:
        return int(limit)
    return int(os.environ.get("LANGGRAPH_DEFAULT_RECURSION_LIMIT", STEP_LIMIT))
