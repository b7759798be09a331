"""Inspect a graph without running it: its tools, input and output keys, edges and members."""

import inspect
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from types import FunctionType, MethodType
from typing import Any, Literal, get_origin

from langchain_core.language_models import BaseLanguageModel
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel
from langgraph.pregel.remote import RemoteGraph

from agent_evals.adapters import private
from agent_evals.adapters.protocol import Options, Visibility, no_history
from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError, unknown
from agent_evals.core.gaps import Gap
from agent_evals.core.members import UNNAMED_GRAPH
from agent_evals.core.trace import START, Diagram, Edge
from agent_evals.runtime.object_digests import closure_values
from agent_evals.traces.inputs import Given, check_attachments
from agent_evals.traces.recorded import case_inputs

STEP_LIMIT = 200  # LangGraph's own is about 10,000, which lets a loop run up a bill
_CREATE_AGENT_LIMIT = 9_999

# Sync methods with their async twins. A tool, a model or a retriever that defines one gets the
# other by default, but middleware does not.
_MIDDLEWARE_TWINS = {"wrap_model_call": "awrap_model_call", "wrap_tool_call": "awrap_tool_call"}
_TWINS = _MIDDLEWARE_TWINS | private.ASYNC_TWINS | {"get_tuple": "aget_tuple"}


@dataclass(frozen=True)
class GraphParts:
    needs_async: bool
    needs_sync: bool
    tools: dict[str, BaseTool]  # the tools of its ToolNodes
    has_breakpoints: bool
    remote_graphs: list[str]  # the names of the RemoteGraphs among its nodes

    def is_async(self, options: Options, *, as_served: bool = False) -> bool:
        """Return whether to use `ainvoke`. With `as_served` it is preferred, as on a server."""
        if options.mode:
            return options.mode == "async"
        return self.needs_async or (as_served and not self.needs_sync)

    def visibility(self) -> Visibility:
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
    kinds = set(map(type, parts))
    needs_sync = any(map(_is_sync_only, kinds))
    prefers_async = any(map(_has_own_async, kinds)) and not needs_sync
    lacks_sync = any(map(_is_async_only, kinds)) or any(map(_has_only_a_coroutine, parts))
    return GraphParts(
        needs_async=prefers_async or lacks_sync,
        needs_sync=needs_sync,
        tools={name: tool for node in tool_nodes for name, tool in node.tools_by_name.items()},
        has_breakpoints=any(g.interrupt_before_nodes or g.interrupt_after_nodes for g in graphs),
        remote_graphs=[part.assistant_id for part in parts if isinstance(part, RemoteGraph)],
    )


def unwrapped(runnable: Any) -> Any:
    """Return the runnable inside any `bind`, `with_config` and `with_retry`."""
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
    """Yield the nodes, tools, middleware and models that the frameworks' own objects refer to."""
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
    if isinstance(part, FunctionType) and _from_library(part.__globals__.get("__name__")):
        return list(closure_values(part).values())  # a prebuilt agent's model and middleware
    if isinstance(part, Pregel):
        nodes = part.nodes.values()
        return [
            part.checkpointer,
            *(node.bound for node in nodes),
            *(node.writers for node in nodes),
        ]
    is_leaf = isinstance(part, BaseTool | BaseLanguageModel | BaseRetriever | RemoteGraph)
    return list(vars(part).values()) if isinstance(part, Runnable) and not is_leaf else []


def _definer(kind: type, method: str) -> type | None:
    return next((base for base in kind.__mro__ if method in vars(base)), None)


def _defines_only(kind: type, method: str, twin: str) -> bool:
    """Return whether middleware overrides `method` but inherits `twin` from its base class."""
    base = _definer(kind, twin)
    if base is None or base.__name__ != "AgentMiddleware":
        return False
    return _definer(kind, method) not in (None, base)


def _has_only_a_coroutine(part: Any) -> bool:
    fields = vars(part) if isinstance(part, Runnable) else {}
    return fields.get("func") is None and bool(fields.get("afunc") or fields.get("coroutine"))


def _is_async_only(kind: type) -> bool:
    if issubclass(kind, BaseCheckpointSaver):
        return kind.__name__.startswith("Async")
    return any(_defines_only(kind, twin, sync) for sync, twin in _MIDDLEWARE_TWINS.items())


def _is_sync_only(kind: type) -> bool:
    if issubclass(kind, BaseCheckpointSaver):
        return not (issubclass(kind, InMemorySaver) or _has_own_async(kind))
    return any(_defines_only(kind, sync, twin) for sync, twin in _MIDDLEWARE_TWINS.items())


def _has_own_async(kind: type) -> bool:
    """Return whether the user wrote an async method, whose sync twin may then be a stub."""
    definers = (_definer(kind, twin) for twin in _TWINS.values() if hasattr(kind, twin))
    return any(base and not _from_library(base.__module__) for base in definers)


def step_limit(graph: Any) -> int:
    """Return the recursion limit that the user gave the graph, or else the default."""
    limit = (getattr(graph, "config", None) or {}).get("recursion_limit")
    if limit and limit != _CREATE_AGENT_LIMIT:
        return int(limit)
    return int(os.environ.get("LANGGRAPH_DEFAULT_RECURSION_LIMIT", STEP_LIMIT))


Holds = Literal["chat", "text", "other"]

QUESTION_KEYS = ("question", "query", "input", "user_input", "user_message", "prompt", "message")


@dataclass(frozen=True)
class Slot:
    """Where a user message goes: under `key` (None: it is the whole input), as chat or as text."""

    key: str | None
    chat: bool


@dataclass(frozen=True)
class Layout:
    slot: Slot | None  # None if the graph takes only mappings
    input_keys: Sequence[str] = ()  # empty if they are not known
    has_state: bool = True  # an entrypoint returns its answer, and no state

    def check(self, case: Case, node: str | None) -> None:
        inputs = case_inputs(case)
        if self.slot is None and (case.user or any(isinstance(given, str) for given in inputs)):
            raise UsageError(
                f"{case.origin}: the input is text, but the graph's state has no `messages`. Write "
                f"it as a mapping, or set `input_key` to one of: {', '.join(self.input_keys)}. "
                "In a suite, that is `agent: {path: ..., input_key: ...}`"
            )
        check_attachments(case, inputs, takes_chat=bool(self.slot and self.slot.chat))
        if node and (case.user or len(inputs) > 1):
            raise UsageError(f"{case.origin}: a node alone takes one input, not turns")
        for given in inputs if self.input_keys else ():
            # LangGraph would drop such a key silently.
            for key in () if isinstance(given, str) else given:
                if key not in self.input_keys:
                    kind = "state key" if node else "input key"
                    raise UsageError(f"{case.origin}: {unknown(kind, key, self.input_keys)}")

    def check_history(self, case: Case, state_keys: Collection[str]) -> None:
        """Refuse earlier turns unless the graph has a chat, in its input or else in its state."""
        key = self.slot.key if self.slot and self.slot.chat else "messages"
        if not (self.slot and self.slot.chat) and key not in state_keys:
            raise no_history(case, "the graph has no `messages`; put its memory in `given.state`")
        if key in case.given.state:
            raise no_history(case, f"`given.state` sets {key!r} too; keep one of them")

    def payload(self, given: Given, chat: Sequence[Any] = ()) -> Any:
        """Return the graph's input for one turn. `chat` is sent if the graph takes messages."""
        if not isinstance(given, str) or self.slot is None:
            return given
        value = list(chat) if self.slot.chat else given
        return {self.slot.key: value} if self.slot.key else value


def layout_of(graph: Any, options: Options) -> Layout:
    """Return where a graph in this process takes its input."""
    builder = getattr(graph, "builder", None)
    if builder is None:
        wanted = getattr(graph.channels["__start__"], "UpdateType", Any)
        is_list = list in (wanted, get_origin(wanted))
        whole: Holds = "text" if wanted is str else "chat" if is_list else "other"
        return entrypoint_layout(whole, getattr(wanted, "__annotations__", ()), options)
    channels = builder.channels if options.node else builder.schemas[builder.input_schema]
    if "__root__" in channels:
        return Layout(Slot(None, chat=channels["__root__"].UpdateType is not str))
    inputs = {name: _holds(name, channel) for name, channel in channels.items()}
    return state_layout(inputs, channels if options.node else graph.output_channels, options)


def state_layout(inputs: Mapping[str, Holds], outputs: Collection[str], options: Options) -> Layout:
    key, wanted = options.input_key, options.output_key
    if key and key not in inputs:
        raise UsageError(unknown("input_key", key, inputs))
    if wanted and outputs and not {wanted, wanted.split(".")[0]} & {*outputs}:
        raise UsageError(unknown("output_key", wanted, outputs))
    key = key or _likeliest_key(inputs)
    return Layout(Slot(key, inputs[key] == "chat") if key else None, list(inputs))


def entrypoint_layout(whole: Holds, keys: Collection[str], options: Options) -> Layout:
    """Return the layout of an entrypoint whose parameter holds `whole`, or has these `keys`."""
    if whole != "other" and not options.input_key:
        return Layout(Slot(None, chat=whole == "chat"), has_state=False)
    likeliest = (key for key in ("messages", *QUESTION_KEYS) if key in keys)
    key = options.input_key or next(likeliest, "messages")
    return Layout(Slot(key, chat=key == "messages"), has_state=False)


def _likeliest_key(inputs: Mapping[str, Holds]) -> str | None:
    if "messages" in inputs:
        return "messages"
    chats = [name for name, holds in inputs.items() if holds == "chat"]
    named = [name for name in QUESTION_KEYS if name in inputs]
    texts = [name for name, holds in inputs.items() if holds == "text"]
    return next(iter(chats or named or (texts if len(texts) == 1 else ())), None)


def _holds(name: str, channel: Any) -> Holds:
    reducer = getattr(getattr(channel, "operator", None), "__name__", "")
    if name == "messages" or "add_messages" in reducer:
        return "chat"
    return "text" if getattr(channel, "UpdateType", None) is str else "other"


def diagram_of(graph: Any) -> Diagram | None:
    """Return a StateGraph's diagram, or else None. A subgraph's nodes are named `outer/inner`."""
    builder = getattr(unwrapped(graph), "builder", None)
    if not hasattr(builder, "branches"):
        return None
    assert builder is not None
    diagram = Diagram(nodes=list(builder.nodes), edges=sorted(set(_edges(builder))))
    branches = builder.branches.items()
    diagram.open_ended = [
        name for name, own in branches if any(b.ends is None for b in own.values())
    ]
    for name, node in builder.nodes.items():
        if inner := diagram_of(node.runnable):
            diagram.open_ended += [name if a == START else f"{name}/{a}" for a in inner.open_ended]
            diagram.nodes += [f"{name}/{each}" for each in inner.nodes]
            diagram.edges += [
                Edge(name if a == START else f"{name}/{a}", f"{name}/{b}", is_conditional)
                for a, b, is_conditional in inner.edges
            ]
    return diagram


def _edges(builder: Any) -> Iterator[Edge]:
    """Yield the declared edges. A branch that does not declare its targets has none."""
    yield from (Edge(a, b, False) for a, b in builder.edges)
    yield from (Edge(a, b, False) for starts, b in builder.waiting_edges for a in starts)
    for name, branches in builder.branches.items():
        for branch in branches.values():
            yield from (Edge(name, end, True) for end in (branch.ends or {}).values())
    for name, node in builder.nodes.items():
        yield from (Edge(name, end, True) for end in node.ends or ())


Roster = dict[str | None, dict[str, BaseTool]]

_LARGEST = 1000  # items of a collection to look at; a tool may name a whole database


def roster_of(graph: Any) -> Roster:
    """Return each member's tools by name. The top graph comes first, as None.

    A member that is built while the graph runs, or is kept in an object's field, is not found.
    """
    roster: Roster = {}
    seen: set[tuple[str | None, int]] = set()
    waiting: list[tuple[str | None, Any]] = [(None, graph)]
    for name, member in waiting:
        if (name, id(member)) in seen:
            continue
        seen.add((name, id(member)))
        tools = roster.setdefault(name, {})
        for node_name, node in unwrapped(member).nodes.items():
            inside = [(node_name, each) for each in (*node.subgraphs, *graphs_in(node.bound))]
            if isinstance(runnable := unwrapped(node.bound), ToolNode):
                tools |= runnable.tools_by_name
                inside = [(n, g) for n, t in runnable.tools_by_name.items() for g in graphs_in(t)]
            waiting += [(given_name(each) or host, each) for host, each in inside if is_graph(each)]
    return roster


def given_name(graph: Any) -> str | None:
    """Return the name that a graph's runs have, unless it is LangGraph's default."""
    name = (getattr(graph, "config", None) or {}).get("run_name") or unwrapped(graph).name
    return None if name == UNNAMED_GRAPH else name


def graphs_in(runnable: Any) -> Iterator[Any]:
    """Yield the graphs that a node's or a tool's function names, alone or in a collection."""
    for field in ("func", "afunc", "coroutine"):
        with suppress(TypeError, ValueError):  # it is no function, or has an unassigned variable
            named = inspect.getclosurevars(inspect.unwrap(getattr(runnable, field, None)))  # type: ignore[arg-type]
            for value in (*named.nonlocals.values(), *named.globals.values()):
                kind = type(value)  # a proxy object may raise if it is asked for its class
                items = value.values() if issubclass(kind, dict) else value
                items = (
                    islice(items, _LARGEST) if issubclass(kind, dict | list | tuple) else [value]
                )
                yield from (i for i in items if Runnable in type(i).__mro__ and is_graph(i))
