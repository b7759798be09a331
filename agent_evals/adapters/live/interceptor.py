"""Hooks that stand between an unmodified agent and its models and tools."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal
from uuid import UUID

from agent_evals.adapters.live.background import (
    FOLLOWING,
    QUEUES,
    carried,
    is_foreign,
    leased,
    linger,
    may_serve_others,
)
from agent_evals.adapters.live.background import claim_context as claim_context
from agent_evals.adapters.live.background import context_apart as context_apart
from agent_evals.adapters.live.patches import Lease, Patch

_within = carried(ContextVar["Call | None"]("agent_evals_call", default=None))


@dataclass(eq=False)
class Call:
    """A call to a model or a tool, or a question to a simulated user."""

    kind: Literal["model", "tool", "user"]
    name: str
    target: Any = None  # the model or the tool
    given: Any = None  # the messages, or the arguments as they were sent
    options: dict[str, Any] = field(default_factory=dict)  # the keywords that its body gets
    id: str | None = None  # the one that a model gave a tool call
    run_id: UUID | None = None  # of a tool, as callbacks know it
    streams: bool = False  # if so, its result is a sequence of chunks
    is_async: bool = False  # if so, a stand-in may give an awaitable or an async iterator
    within: "Call | None" = field(default_factory=_within.get)
    has_inner_calls: bool = False

    @contextmanager
    def running(self) -> Iterator[None]:
        token = _within.set(self)
        try:
            yield
        finally:
            _within.reset(token)


class Hook:
    """Override what is needed."""

    follows_calls = False  # whether `stand_in`, `ended` and `lost` are called
    handler: Any = None  # calls that report to this callback handler are its own, in any thread
    patches: Sequence[Patch] = ()  # those that it needs besides the usual ones
    lease: Lease  # set when it is applied; `lease.add` takes a patch that is needed later

    def turn_begins(self, given: Any) -> None:
        """Told what the agent is given, before each turn of a trial."""

    def prompt(self, messages: list[Any]) -> list[Any]:
        """What a chat model is sent. No change reaches the graph's state or a checkpoint."""
        return messages

    def stand_in(self, call: Call) -> Callable[[], Any] | None:
        """What to run in place of a model's or a tool's own body; None to run that."""
        return None

    def ended(self, call: Call, result: Any, error: BaseException | None) -> None:
        """Told before the agent gets the outcome. A stream that failed has both."""

    def lost(self, call: Call) -> None:
        """Told of a call that may be any trial's, as no trial started its thread. May raise."""


_hooks: ContextVar[Mapping[type, Hook] | None] = ContextVar("agent_evals_hooks", default=None)
# Only these go along into plain threads: in production, a lesson does not either.
_followers = carried(ContextVar[tuple[Hook, ...] | None]("agent_evals_followers", default=None))
_running: list[Hook] = []  # the followers of all trials that are under way
_ended: list[tuple[Hook, set[threading.Thread]]] = []  # with the threads that they still watch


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
    from agent_evals.adapters.live import detours

    needed = (*detours.CALLS, *QUEUES) if hook.follows_calls else detours.PROMPTS
    hook.lease = Lease(*FOLLOWING, *needed, *hook.patches)
    token = _hooks.set({**(_hooks.get() or {}), type(hook): hook})
    try:
        with leased(hook.lease), _following(hook) if hook.follows_calls else nullcontext():
            yield
    finally:
        _hooks.reset(token)


@contextmanager
def _following(hook: Hook) -> Iterator[None]:
    claim_context()
    others = [each for each in _followers.get() or () if type(each) is not type(hook)]
    token = _followers.set((*others, hook))
    _running.append(hook)
    try:
        yield
    finally:
        if busy := linger(hook.lease):
            _ended[:] = [*(entry for entry in _ended if entry[1]), (hook, busy)]
        _running.remove(hook)
        _followers.reset(token)


class _Lost(Hook):
    """Tells the hooks of every trial that a call may belong to."""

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


def own_followers() -> list[Hook]:
    """Return the hooks of the trial that started the current work, even if it has ended."""
    return list(_followers.get() or ())


def possible_followers() -> list[Hook]:
    """Return the hooks of the trials that may have handed this thread its work unseen."""
    if not (is_foreign() or may_serve_others()):
        return []
    thread = threading.current_thread()
    return [*_running, *(hook for hook, threads in _ended if thread in threads)]


def followers(handlers: Callable[[], Sequence[Any]]) -> list[Hook]:
    """Return the hooks for a call that is made here, and reports to these callback handlers."""
    own, possible = own_followers(), possible_followers()
    if not possible:
        return own
    given = handlers()
    return [hook for hook in possible if hook.handler in given] or [*own, _Lost(possible)]


def edited_prompt(prompt: Any) -> Any:
    from langchain_core.prompt_values import ChatPromptValue

    if not (hooks := _hooks.get()):
        return prompt
    messages = original = prompt.to_messages()
    for hook in hooks.values():
        messages = hook.prompt(messages)
    return prompt if messages is original else ChatPromptValue(messages=messages)
