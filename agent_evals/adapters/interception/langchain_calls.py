"""Patches that pass LangChain's model and tool calls through the hooks."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import cache
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from agent_evals.adapters import private
from agent_evals.adapters.interception.hooks import (
    Call,
    Hook,
    any_active,
    edited_messages,
    hooks_for_call,
)
from agent_evals.adapters.interception.patches import Patch

if TYPE_CHECKING:  # scoring recorded runs does not load LangChain
    from langchain_core.language_models import BaseChatModel
    from langchain_core.tools import BaseTool

_MODEL_ENTRIES = ("generate", "agenerate", "stream", "astream", "stream_events", "astream_events")
_TAKE_INPUT = ("invoke", "ainvoke", "stream", "astream")
Keywords = dict[str, Any]
Arguments = tuple[Any, ...]


class CallWrapper:
    """Runs the hooks around the body of one model or tool."""

    def __init__(self, hooks: list[Hook], describe: Callable[[Arguments, Keywords], Call]) -> None:
        self.hooks, self.describe = hooks, describe

    @contextmanager
    def intercepted(self, call: Call, results: list[Any]) -> Iterator[Callable[[], Any] | None]:
        """Yield the call's stand-in or None, and report the `results` to the hooks afterwards."""
        if call.within:
            call.within.has_inner_calls = True
        stand_in = next(filter(None, (hook.stand_in(call) for hook in self.hooks)), None)
        error = None
        try:
            yield stand_in
        except BaseException as raised:
            error = raised
        result = results if call.streams else next(iter(results), None)
        for hook in self.hooks:
            hook.ended(call, result, error)
        if call.replacement is not None:
            results[:] = [call.replacement]
        elif error is not None:
            raise error

    def call(self, body: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        call, results = self.describe(args, kwargs), list[Any]()
        with self.intercepted(call, results) as stand_in, call.running():
            results.append(stand_in() if stand_in else body(*args, **kwargs))
        return results[0]

    async def acall(self, body: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        call, results = self.describe(args, kwargs), list[Any]()
        call.is_async = True
        with self.intercepted(call, results) as stand_in, call.running():
            result = stand_in() if stand_in else body(*args, **kwargs)
            results.append(await result if inspect.isawaitable(result) else result)
        return results[0]

    def stream(self, body: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Iterator[Any]:
        call, chunks = self.describe(args, kwargs), list[Any]()
        call.streams = True
        with self.intercepted(call, chunks) as stand_in:
            source = iter(stand_in() if stand_in else body(*args, **kwargs))
            while True:
                with call.running():  # not across `yield`, where the reader's own code runs
                    chunk = next(source, None)
                if chunk is None:
                    return
                chunks.append(deepcopy(chunk))  # LangChain goes on to edit it
                yield chunk

    async def astream(
        self, body: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> AsyncIterator[Any]:
        call, chunks = self.describe(args, kwargs), list[Any]()
        call.streams = call.is_async = True
        with self.intercepted(call, chunks) as stand_in:
            source = stand_in() if stand_in else body(*args, **kwargs)
            is_sync = isinstance(source, Iterator)
            while True:
                with call.running():
                    chunk = next(source, None) if is_sync else await anext(source, None)
                if chunk is None:
                    return
                chunks.append(deepcopy(chunk))
                yield chunk


def _hooks_of(args: Arguments, kwargs: Keywords) -> list[Hook]:
    return hooks_for_call(lambda: handlers_of(args, kwargs))


def handlers_of(args: Arguments, kwargs: Keywords) -> list[Any]:
    """Return the callback handlers that a call with these arguments reports to."""
    from langchain_core.runnables import ensure_config

    configs: list[Any] = [kwargs.get("config"), *args[1:]]
    config: Any = next((each for each in configs if isinstance(each, dict)), None)
    callbacks: Any = kwargs.get("callbacks") or ensure_config(config).get("callbacks")
    return list(getattr(callbacks, "handlers", callbacks) or ())


def _tool_to_run(tool: "BaseTool", args: Arguments, kwargs: Keywords) -> "BaseTool":
    if not (hooks := _hooks_of(args, kwargs)):
        return tool
    run_id = kwargs["run_id"] = kwargs.get("run_id") or uuid4()
    given = args[0] if args else kwargs["tool_input"]

    def describe(_: Arguments, checked: Keywords) -> Call:
        sent = private.sent_arguments(tool, given)
        return Call("tool", tool.name, tool, sent, checked, kwargs.get("tool_call_id"), run_id)

    return private.wrapped_tool(tool, CallWrapper(hooks, describe))


def _model_to_run(model: "BaseChatModel", args: Arguments, kwargs: Keywords) -> "BaseChatModel":
    if not (hooks := _hooks_of(args, kwargs)):
        return model

    def describe(given: Arguments, keywords: Keywords) -> Call:
        options = {key: value for key, value in keywords.items() if key != "run_manager"}
        return Call("model", type(model).__name__, model, given[0], options)

    return private.wrapped_model(model, CallWrapper(hooks, describe))


def _run_tool(run: Any, tool: "BaseTool", /, *args: Any, **kwargs: Any) -> Any:
    return run(_tool_to_run(tool, args, kwargs), *args, **kwargs)


def _run_model(run: Any, model: "BaseChatModel", /, *args: Any, **kwargs: Any) -> Any:
    return run(_model_to_run(model, args, kwargs), *args, **kwargs)


def settings_of(model: Any) -> dict[str, Any]:
    """Return a chat model's fields, with any keywords that were bound to it."""
    if hasattr(model, "bound"):
        return {**settings_of(model.bound), **model.kwargs}
    return dict(vars(model))


def _edit_by_keywords(run: Any, model: Any, /, input: Any, *args: Any, **kwargs: Any) -> Any:
    """Edit the prompt early if a keyword bears on it, since `_edit_prompt` is not given those."""
    if kwargs.keys() & {"cached_content", "extra_body"} and any_active():
        input = _edit_prompt(private.prompt_of, model, input, kwargs)
    return run(model, input, *args, **kwargs)


def _edit_prompt(convert: Any, model: Any, given: Any, keywords: Keywords | None = None) -> Any:
    """Apply the hooks to a chat model's prompt. It runs once a call, after state is read."""
    from langchain_core.prompt_values import ChatPromptValue

    prompt = convert(model, given)
    if not any_active():
        return prompt
    messages = edited_messages(original := prompt.to_messages(), vars(model) | (keywords or {}))
    return prompt if messages is original else ChatPromptValue(messages=messages)


@cache
def patches(*, follows_calls: bool) -> list[Patch]:
    from langchain_core.language_models import BaseChatModel
    from langchain_core.tools import BaseTool

    found = [Patch(BaseChatModel, private.CONVERT_INPUT, _edit_prompt)]
    found += [Patch(BaseChatModel, name, _edit_by_keywords) for name in _TAKE_INPUT]
    if follows_calls:
        entries = vars(BaseChatModel).keys() & _MODEL_ENTRIES
        found += [Patch(BaseChatModel, name, _run_model) for name in entries]
        found += [Patch(BaseTool, name, _run_tool) for name in ("run", "arun")]
    return found
