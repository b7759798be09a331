"""What can be told from a graph before it runs. Nothing here runs it: tools have side effects."""

import dis
import inspect
import os
from collections.abc import Iterator
from dataclasses import dataclass
from types import FunctionType, MethodType
from typing import Any, get_origin

from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

STEP_LIMIT = 200  # LangGraph's own is about 10,000, which lets a loop run up a bill
_CREATE_AGENT_LIMIT = 9_999

_QUESTION_KEYS = ("question", "query", "input", "user_input", "user_message", "prompt", "message")
_SYNC_HOOKS = {
    "_run": "_arun",
    "_generate": "_agenerate",
    "_get_relevant_documents": "_aget_relevant_documents",
    "wrap_model_call": "awrap_model_call",
    "wrap_tool_call": "awrap_tool_call",
    "get_tuple": "aget_tuple",
}


@dataclass(frozen=True)
class Parts:
    needs_async: bool
    watched_tools: frozenset[str]
    has_breakpoints: bool
    has_cache: bool


def inspect_parts(runnable: Any) -> Parts:
    parts = list(_reachable(runnable))
    return Parts(
        needs_async=any(map(_is_async_only, parts)),
        watched_tools=frozenset(
            n for p in parts if isinstance(p, ToolNode) for n in p.tools_by_name
        ),
        has_breakpoints=any(
            part.interrupt_before_nodes or part.interrupt_after_nodes
            for part in parts
            if isinstance(part, Pregel)
        ),
        has_cache=any(isinstance(part, Pregel) and part.cache is not None for part in parts),
    )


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
        if not _from_library(part.__globals__.get("__name__")):
            return []
        return list(inspect.getclosurevars(part).nonlocals.values()) if _is_bound(part) else []
    if isinstance(part, Pregel):
        nodes = part.nodes.values()
        return [
            part.checkpointer,
            *(node.bound for node in nodes),
            *(node.writers for node in nodes),
        ]
    if isinstance(part, BaseTool | BaseCheckpointSaver) or hasattr(type(part), "_generate"):
        return []
    if isinstance(part, Runnable) and not hasattr(type(part), "_get_relevant_documents"):
        return list(vars(part).values())
    return []


def _is_bound(function: FunctionType) -> bool:
    try:
        return all(cell.cell_contents is not cell for cell in function.__closure__ or ())
    except ValueError:  # a variable of the enclosing function that was never assigned
        return False


def _is_async_only(part: Any) -> bool:
    if isinstance(part, Runnable):
        fields = vars(part)
        if fields.get("func") is None and (fields.get("afunc") or fields.get("coroutine")):
            return True
    kind = type(part)
    return any(
        _only_raises(getattr(kind, sync, None)) and not _only_raises(getattr(kind, twin, None))
        for sync, twin in _SYNC_HOOKS.items()
        if hasattr(kind, twin)
    ) or (isinstance(part, BaseCheckpointSaver) and kind.__name__.startswith("Async"))


def _only_raises(method: Any) -> bool:
    """Whether a method is a stub: it has no way to return."""
    if not isinstance(method, FunctionType):
        return False
    return not any(
        op.opname in ("RETURN_VALUE", "RETURN_CONST") for op in dis.get_instructions(method)
    )


def step_limit(graph: Any) -> int:
    """The limit that the user gave the graph, else ours."""
    limit = (getattr(graph, "config", None) or {}).get("recursion_limit")
    if limit and limit != _CREATE_AGENT_LIMIT:
        return int(limit)
    return int(os.environ.get("LANGGRAPH_DEFAULT_RECURSION_LIMIT", STEP_LIMIT))


@dataclass(frozen=True)
class Slot:
    """Where a user message goes: under `key` (None: it is the whole input), as chat or as text."""

    key: str | None
    chat: bool


def input_keys(graph: Pregel[Any, Any, Any, Any]) -> dict[str, Any] | None:
    """The channels of a state graph's input; None for a functional entrypoint."""
    builder = getattr(graph, "builder", None)
    return dict(builder.schemas[builder.input_schema]) if builder else None


def find_slot(graph: Pregel[Any, Any, Any, Any], key: str | None) -> Slot | None:
    channels = input_keys(graph)
    if channels is None:
        return Slot(key, key == "messages") if key else _entrypoint_slot(graph)
    if "__root__" in channels:
        return Slot(None, chat=channels["__root__"].UpdateType is not str)
    chats = [name for name, channel in channels.items() if _holds_chat(name, channel)]
    if key:
        return Slot(key, key in chats) if key in channels else None
    if chats:
        return Slot("messages" if "messages" in chats else chats[0], chat=True)
    texts = [name for name, channel in channels.items() if channel.UpdateType is str]
    named = [name for name in _QUESTION_KEYS if name in channels]
    found = named or (texts if len(texts) == 1 else [])
    return Slot(found[0], chat=False) if found else None


def _holds_chat(name: str, channel: Any) -> bool:
    reducer = getattr(getattr(channel, "operator", None), "__name__", "")
    return name == "messages" or "add_messages" in reducer


def _entrypoint_slot(graph: Pregel[Any, Any, Any, Any]) -> Slot:
    wanted = getattr(graph.channels["__start__"], "UpdateType", Any)
    if wanted is str:
        return Slot(None, chat=False)
    if list in (wanted, get_origin(wanted)):
        return Slot(None, chat=True)
    named = [key for key in _QUESTION_KEYS if key in getattr(wanted, "__annotations__", ())]
    if named and "messages" not in getattr(wanted, "__annotations__", ()):
        return Slot(named[0], chat=False)
    return Slot("messages", chat=True)
