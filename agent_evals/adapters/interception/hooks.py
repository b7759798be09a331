"""Hooks that intercept the model and tool calls of an unmodified agent."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any, Literal
from uuid import UUID, uuid4

from agent_evals.adapters import private
from agent_evals.adapters.interception.background import (
    CALLBACKS,
    FOLLOWING,
    QUEUES,
    call_hooks,
    carried,
    claimed,
    hold_for_busy_threads,
    is_foreign,
    leased,
    may_serve_others,
    watching_hooks,
)
from agent_evals.adapters.interception.patches import Lease, Patch

if TYPE_CHECKING:  # scoring recorded runs does not load LangChain
    from langchain_core.language_models import BaseChatModel
    from langchain_core.tools import BaseTool

_within = carried(ContextVar["Call | None"]("agent_evals_call", default=None))


@dataclass(eq=False)
class Call:
    """A call to a model, a tool or a retriever, or a question to a simulated user."""

    kind: Literal["model", "tool", "retriever", "user"]
    name: str
    target: Any = None  # the model or the tool; None for a call through a provider's SDK
    given: Any = None  # the messages, or the arguments as they were sent
    options: dict[str, Any] = field(default_factory=dict)  # the keywords that its body gets
    id: str | None = None  # the one that a model gave a tool call
    run_id: UUID | None = None  # of a tool, as callbacks know it
    streams: bool = False  # if so, its result is a sequence of chunks
    is_async: bool = False  # if so, a stand-in may give an awaitable or an async iterator
    within: "Call | None" = field(default_factory=_within.get)
    has_inner_calls: bool = False
    replacement: Any = None  # `Hook.ended` may set what the agent gets for a result or an error

    @contextmanager
    def running(self) -> Iterator[None]:
        token = _within.set(self)
        try:
            yield
        finally:
            _within.reset(token)


class Hook:
    """The base class of lessons, mocks and replay. Override the methods that are needed."""

    follows_calls = False  # whether `stand_in`, `ended` and `lost` are called
    handler: Any = None  # calls that report to this callback handler are its own, in any thread
    patches: Sequence[Patch] = ()  # those that it needs besides the usual ones
    lease: Lease  # set when it is applied; `lease.add` takes a patch that is needed later

    def turn_begins(self, given: Any) -> None:
        """Receive the agent's input before each turn of a trial."""

    def prompt(self, messages: list[Any], settings: Mapping[str, Any]) -> list[Any]:
        """Return the messages to send to a model with these settings. No state is changed."""
        return messages

    def stand_in(self, call: Call) -> Callable[[], Any] | None:
        """Return a function to run in place of the model or tool, or None to run the real one."""
        return None

    def ended(self, call: Call, result: Any, error: BaseException | None) -> None:
        """Receive a call's outcome before the agent does. A failed stream has both arguments."""

    def ran_out(self, call: Call) -> None:
        """Receive an SDK's stream that is read past the part that a stand-in gave. It may raise."""

    def lost(self, call: Call) -> None:
        """Receive a call from a thread that no trial started. Raise to refuse it."""


# Only `call_hooks` go along into plain threads: in production, a lesson does not either.
_hooks: ContextVar[Mapping[type, Hook] | None] = ContextVar("agent_evals_hooks", default=None)
_running: list[Hook] = []  # the call hooks of all trials that are under way


def active(kind: type) -> Any:
    """Return the hook of this class that applies here, or None."""
    return (_hooks.get() or {}).get(kind)


def begin_turn(given: Any) -> None:
    for hook in (_hooks.get() or {}).values():
        hook.turn_begins(given)


def current_call() -> Call | None:
    """Return the innermost call that the current work is part of."""
    return _within.get()


@contextmanager
def intercepting(hook: Hook) -> Iterator[None]:
    """Apply a hook in this context, in place of any other of its class.

    Its patches stay until the background work that starts here is done.
    """
    needed = _langchain_patches(follows_calls=hook.follows_calls)
    hook.lease = Lease(*FOLLOWING, *needed, *hook.patches)
    token = _hooks.set({**(_hooks.get() or {}), type(hook): hook})
    try:
        with leased(hook.lease), _following_calls(hook) if hook.follows_calls else nullcontext():
            yield
    finally:
        _hooks.reset(token)


@contextmanager
def _following_calls(hook: Hook) -> Iterator[None]:
    others = [each for each in call_hooks.get() or () if type(each) is not type(hook)]
    token = call_hooks.set((*others, hook))
    _running.append(hook)
    try:
        with claimed():
            yield
    finally:
        hold_for_busy_threads(hook)
        _running.remove(hook)
        call_hooks.reset(token)


class _UnknownOrigin(Hook):
    """Passes a call of unknown origin to the hooks of every trial that it may belong to."""

    def __init__(self, candidates: list[Hook]) -> None:
        self.candidates = candidates

    def stand_in(self, call: Call) -> None:
        refusals = []
        for hook in self.candidates:
            try:
                hook.lost(call)
            except Exception as refusal:
                refusals.append(refusal)
        if refusals:
            raise refusals[0]


def own_call_hooks() -> list[Hook]:
    """Return the hooks of the trial that started the current work, even if it has ended."""
    return list(call_hooks.get() or ())


def possible_call_hooks() -> list[Hook]:
    """Return the hooks of the trials that may have handed this thread its work unseen."""
    if not (is_foreign() or may_serve_others()):
        return []
    return list(dict.fromkeys([*_running, *watching_hooks()]))


def hooks_for_call(handlers: Callable[[], Sequence[Any]]) -> list[Hook]:
    """Return the hooks for a call that is made here, and reports to these callback handlers."""
    own, possible = own_call_hooks(), possible_call_hooks()
    if not possible:
        return own
    given = handlers()
    return [hook for hook in possible if hook.handler in given] or [*own, _UnknownOrigin(possible)]


def edited_messages(messages: list[Any], settings: Mapping[str, Any]) -> list[Any]:
    """Return the messages as the hooks want them sent. It is the same list if nothing changes."""
    for hook in (_hooks.get() or {}).values():
        messages = hook.prompt(messages, settings)
    return messages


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
    if kwargs.keys() & {"cached_content", "extra_body"} and _hooks.get():
        input = _edit_prompt(private.prompt_of, model, input, kwargs)
    return run(model, input, *args, **kwargs)


def _edit_prompt(convert: Any, model: Any, given: Any, keywords: Keywords | None = None) -> Any:
    """Apply the hooks to a chat model's prompt. It runs once a call, after state is read."""
    from langchain_core.prompt_values import ChatPromptValue

    prompt = convert(model, given)
    if not _hooks.get():
        return prompt
    messages = edited_messages(original := prompt.to_messages(), vars(model) | (keywords or {}))
    return prompt if messages is original else ChatPromptValue(messages=messages)


@cache
def _langchain_patches(*, follows_calls: bool) -> list[Patch]:
    from langchain_core.language_models import BaseChatModel
    from langchain_core.tools import BaseTool

    from agent_evals.adapters.interception.sdks.calls import PATCHES

    patches = [Patch(BaseChatModel, private.CONVERT_INPUT, _edit_prompt), *PATCHES]
    patches += [Patch(BaseChatModel, name, _edit_by_keywords) for name in _TAKE_INPUT]
    if follows_calls:
        entries = vars(BaseChatModel).keys() & _MODEL_ENTRIES
        patches += [Patch(BaseChatModel, name, _run_model) for name in entries]
        patches += [Patch(BaseTool, name, _run_tool) for name in ("run", "arun")]
        patches += [*QUEUES, *CALLBACKS]
    return patches
