"""Every use of a name that LangChain or LangGraph keeps private.

They offer no public way to do these things. tests/adapters/test_private_names.py says which one
moved.
"""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from functools import wraps
from inspect import unwrap
from types import MethodType
from typing import TYPE_CHECKING, Any, TypeVar

from agent_evals.core.errors import UsageError

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel, BaseLanguageModel
    from langchain_core.retrievers import BaseRetriever
    from langchain_core.tools import BaseTool

Part = TypeVar("Part", "BaseTool", "BaseChatModel", "BaseRetriever")

CONVERT_INPUT = "_convert_input"  # the method of a chat model that makes a prompt of its input
STREAM_EVENTS = "_aiter_v2_events"  # it runs a chat model for `astream_events(version="v3")`
TOOL_BODIES = ("_run", "_arun")  # the methods that a subclass of BaseTool defines
TOOLS_KEY = "__tools"  # in the drawing of a graph, it lists the tools of a ToolNode
SEND_KEY = "__pregel_send"  # in `configurable`, it writes to the state
RUNTIME_KEY = "__pregel_runtime"
READ_KEY = "__pregel_read"  # in `configurable`, it reads the state
PREVIOUS_KEY = "__previous__"  # the channel of what an entrypoint saved
OVERWRITE_KEY = "__overwrite__"  # {this key: a value} is written past a reducer
STORE_TABLES = ("_data", "_vectors")  # all that an InMemoryStore holds

# The methods that a subclass of a tool, a model or a retriever implements.
ASYNC_TWINS = {
    "_run": "_arun",
    "_generate": "_agenerate",
    "_get_relevant_documents": "_aget_relevant_documents",
}


def model_settings(model: BaseLanguageModel[Any]) -> dict[str, Any]:
    """Return the settings that decide a model's replies, without its client or API key."""
    return dict(model._identifying_params)


def prompt_of(model: BaseChatModel, given: Any) -> Any:
    """Return the prompt for a chat model's input, as it is before any hook edits it."""
    return unwrap(type(model)._convert_input)(model, given)


def wrapped_tool(tool: BaseTool, wrapper: Any) -> BaseTool:
    """Return a copy whose body runs through a `CallWrapper`. Checks and callbacks stay as is."""
    return _rerouted(tool, _run=wrapper.call, _arun=wrapper.acall)


def wrapped_retriever(retriever: BaseRetriever, wrapper: Any) -> BaseRetriever:
    """Return a copy whose search runs through a `CallWrapper`."""
    return _rerouted(
        retriever, _get_relevant_documents=wrapper.call, _aget_relevant_documents=wrapper.acall
    )


def wrapped_model(model: BaseChatModel, wrapper: Any) -> BaseChatModel:
    """Return a copy whose body runs through a `CallWrapper`, with no cache to hide a call."""
    if "_astream" in vars(model):  # it is such a copy: `stream` may go on to `generate`
        return model
    changed = _rerouted(
        model,
        _generate=wrapper.call,
        _agenerate=wrapper.acall,
        _stream=wrapper.stream,
        _astream=wrapper.astream,
    )
    vars(changed)["cache"] = False
    return changed


def _rerouted(original: Part, **routes: Callable[..., Any]) -> Part:
    """Return a copy with wrapped methods. They stay bound to the original, and keep its state."""

    def through(route: Callable[..., Any], body: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(body)  # LangChain reads from the signature what to pass
        def method(*args: Any, **kwargs: Any) -> Any:
            return route(body, *args, **kwargs)

        return method

    changed = copy(original)
    vars(changed).update(
        {name: through(to, getattr(original, name)) for name, to in routes.items()}
    )
    return changed


def functions_of(tool: BaseTool) -> list[Any]:
    """Return the functions that may be a tool's body. Some of them are None."""
    fields = [getattr(tool, name, None) for name in ("func", "coroutine")]
    return [*fields, *(MethodType(getattr(type(tool), name), tool) for name in TOOL_BODIES)]


def state_values(config: Any) -> list[Any]:
    """Return the objects that the graph's channels hold, or none outside a graph."""
    read = config["configurable"].get(READ_KEY)
    return list(read(list(read.args[1])).values()) if read else []


def bodies_of(tool: BaseTool) -> list[Any]:
    """Return a tool's functions, or else its methods, bound to the tool that it is a copy of."""
    original = getattr(unwrap(tool._run), "__self__", tool)
    functions = filter(None, map(vars(tool).get, ("func", "coroutine")))
    return [*functions] or [original._run, original._arun]


def sent_arguments(tool: BaseTool, given: Any) -> dict[str, Any]:
    """Return a call's arguments by name, without the state, store or runtime that is injected."""
    if isinstance(given, dict):
        return tool._filter_injected_args(given)
    return {next(iter(tool.args), "input"): given}


def raised_by_arguments(error: BaseException) -> bool:
    """Return whether the error came from the tool's schema, as opposed to its body."""
    below_run = error.__traceback__ and error.__traceback__.tb_next
    return below_run is not None and below_run.tb_frame.f_code.co_name == "_to_args_and_kwargs"


def observe_start(
    graph: Any,
    on_checkpoint: Callable[[dict[str, Any], str], None],
    on_input: Callable[[Callable[[list[str]], Any]], None],
) -> None:
    """Have a graph report what each run loads. It must be a copy with a class of its own.

    Args:
        graph: The graph, which is changed.
        on_checkpoint: Is given the values and the time of a loaded checkpoint. They lack the
            channels that are stored as deltas.
        on_input: Is given a reader of state keys, before a StateGraph applies its input.
    """
    migrate = type(graph)._migrate_checkpoint

    def loaded(self: Any, checkpoint: Any) -> None:
        migrate(self, checkpoint)
        on_checkpoint(checkpoint["channel_values"], checkpoint["ts"])

    type(graph)._migrate_checkpoint = loaded
    if (node := graph.nodes.get("__start__")) is None:
        return
    first, *others = node.flat_writers

    def write(config: Any, *args: Any) -> None:
        on_input(config["configurable"][READ_KEY])
        first.do_write(config, *args)

    observed = type(first)(first.writes, tags=first.tags)
    observed.do_write = write
    graph.nodes = graph.nodes | {"__start__": node.copy({"writers": [observed, *others]})}


def server_runtime(store: Any, context: Any, *, to_run: bool) -> Any:
    """Return the runtime that a LangGraph server gives a factory, to run or inspect its graph."""
    try:
        from langgraph_sdk.runtime import _ExecutionRuntime, _ReadRuntime
    except ModuleNotFoundError:
        raise UsageError("a factory that takes a runtime needs langgraph-sdk 0.3.5") from None

    if to_run:
        return _ExecutionRuntime(access_context="threads.create_run", store=store, context=context)
    return _ReadRuntime(access_context="assistants.read", store=store)
