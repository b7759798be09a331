"""The interceptor's way into LangChain: each call of a model or a tool passes its hooks."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool

from agent_evals.adapters.live import private
from agent_evals.adapters.live.interceptor import Call, Hook, edited_prompt, followers
from agent_evals.adapters.live.patches import Patch

_MODEL_ENTRIES = ("generate", "agenerate", "stream", "astream", "stream_events", "astream_events")
Keywords = dict[str, Any]
Arguments = tuple[Any, ...]


class Detour:
    """Stands around the body of one model or tool."""

    def __init__(self, hooks: list[Hook], describe: Callable[[Arguments, Keywords], Call]) -> None:
        self.hooks, self.describe = hooks, describe

    @contextmanager
    def _begun(self, call: Call, results: list[Any]) -> Iterator[Callable[[], Any] | None]:
        """Gives the stand-in, if there is one. The caller adds to `results`."""
        if call.within:
            call.within.has_inner_calls = True
        stand_in = next(filter(None, (hook.stand_in(call) for hook in self.hooks)), None)
        error = None
        try:
            yield stand_in
        except BaseException as raised:
            error = raised
            raise
        finally:
            result = results if call.streams else next(iter(results), None)
            for hook in self.hooks:
                hook.ended(call, result, error)

    def call(self, body: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        call, results = self.describe(args, kwargs), list[Any]()
        with self._begun(call, results) as stand_in, call.running():
            results.append(stand_in() if stand_in else body(*args, **kwargs))
        return results[0]

    async def acall(self, body: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        call, results = self.describe(args, kwargs), list[Any]()
        call.is_async = True
        with self._begun(call, results) as stand_in, call.running():
            result = stand_in() if stand_in else body(*args, **kwargs)
            results.append(await result if inspect.isawaitable(result) else result)
        return results[0]

    def stream(self, body: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Iterator[Any]:
        call, chunks = self.describe(args, kwargs), list[Any]()
        call.streams = True
        with self._begun(call, chunks) as stand_in:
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
        with self._begun(call, chunks) as stand_in:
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
    return followers(lambda: handlers_of(args, kwargs))


def handlers_of(args: Arguments, kwargs: Keywords) -> list[Any]:
    """Return the callback handlers that a call with these arguments reports to."""
    configs: list[Any] = [kwargs.get("config"), *args[1:]]
    config: Any = next((each for each in configs if isinstance(each, dict)), None)
    callbacks: Any = kwargs.get("callbacks") or ensure_config(config).get("callbacks")
    return list(getattr(callbacks, "handlers", callbacks) or ())


def _tool_to_run(tool: BaseTool, args: Arguments, kwargs: Keywords) -> BaseTool:
    if not (hooks := _hooks_of(args, kwargs)):
        return tool
    run_id = kwargs["run_id"] = kwargs.get("run_id") or uuid4()
    given = args[0] if args else kwargs["tool_input"]

    def describe(_: Arguments, checked: Keywords) -> Call:
        sent = private.sent_arguments(tool, given)
        return Call("tool", tool.name, tool, sent, checked, kwargs.get("tool_call_id"), run_id)

    return private.tool_through(tool, Detour(hooks, describe))


def _model_to_run(model: BaseChatModel, args: Arguments, kwargs: Keywords) -> BaseChatModel:
    if not (hooks := _hooks_of(args, kwargs)):
        return model

    def describe(given: Arguments, keywords: Keywords) -> Call:
        options = {key: value for key, value in keywords.items() if key != "run_manager"}
        return Call("model", type(model).__name__, model, given[0], options)

    return private.model_through(model, Detour(hooks, describe))


def _run_tool(run: Any, tool: BaseTool, /, *args: Any, **kwargs: Any) -> Any:
    return run(_tool_to_run(tool, args, kwargs), *args, **kwargs)


def _run_model(run: Any, model: BaseChatModel, /, *args: Any, **kwargs: Any) -> Any:
    return run(_model_to_run(model, args, kwargs), *args, **kwargs)


def _edit_prompt(convert: Any, model: BaseChatModel, given: Any) -> Any:
    """Runs once for each call of a chat model, after the graph has read its state."""
    return edited_prompt(convert(model, given))


PROMPTS = (Patch(BaseChatModel, private.CONVERT_INPUT, _edit_prompt),)
CALLS = (
    *PROMPTS,
    *(Patch(BaseTool, name, _run_tool) for name in ("run", "arun")),
    *(
        Patch(BaseChatModel, name, _run_model)
        for name in vars(BaseChatModel).keys() & _MODEL_ENTRIES
    ),
)
