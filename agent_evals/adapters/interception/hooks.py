"""Hooks that intercept the model and tool calls of an unmodified agent."""

import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal
from uuid import UUID

from agent_evals.adapters.interception import background, bystanders
from agent_evals.adapters.interception.background import call_hooks, carried, claimed
from agent_evals.adapters.interception.patches import Lease, Patch

_EARLIER_TRIAL = (
    "That thread or task may still have the work of an earlier trial with mocks or strict replay; "
    "restart it to free it"
)

_within = carried(ContextVar["Call | None"]("agent_evals_call", default=None))


@dataclass(eq=False)
class Call:
    """A call to a model, a tool or a retriever, or a question to a simulated user."""

    kind: Literal["model", "tool", "retriever", "user"]
    name: str
    target: Any = None  # the model or the tool; None for a call through a provider's SDK
    given: Any = None  # the messages, or the arguments as they were sent
    options: dict[str, Any] = field(default_factory=dict)  # the keywords that its body gets
    id: str | None = None  # the id that the model gave a tool call
    run_id: UUID | None = None  # a tool run's id in LangChain's callbacks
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
    guards: Hashable = None  # what `lost` refuses; a bystander keeps one hook for each value
    lapses = False  # whether a bystander keeps it only for `LAPSE_SECONDS`
    handler: Any = None  # calls that report to this callback handler are its own, in any thread
    patches: Sequence[Patch] = ()  # the patches that it needs besides the usual ones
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


# Unlike `call_hooks`, these do not reach plain threads, just as a lesson does not in production.
_hooks: ContextVar[Mapping[type, Hook] | None] = ContextVar("agent_evals_hooks", default=None)
_running: list[Hook] = []  # the call hooks of all trials that are under way
# Without this lock, two equal hooks that end at once could each leave the bystanders to the other.
_ending = threading.RLock()
refusal_listeners: list[Callable[[str], None]] = []  # told when work of unknown origin is refused


def active(kind: type) -> Any:
    """Return the hook of this class that applies here, or None."""
    return (_hooks.get() or {}).get(kind)


def any_active() -> bool:
    return bool(_hooks.get())


def begin_turn(given: Any) -> None:
    for hook in (_hooks.get() or {}).values():
        hook.turn_begins(given)


def current_call() -> Call | None:
    """Return the innermost call that the current work is part of."""
    return _within.get()


@contextmanager
def applied(hook: Hook) -> Iterator[None]:
    """Make a hook active in this context, in place of any other of its class."""
    token = _hooks.set({**(_hooks.get() or {}), type(hook): hook})
    try:
        with _following_calls(hook) if hook.follows_calls else nullcontext():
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
        with _ending:
            if hook.guards and not any(h.guards == hook.guards for h in _running if h is not hook):
                bystanders.guard_all(hook)
            _running.remove(hook)
        call_hooks.reset(token)


class _UnknownOrigin(Hook):
    """Passes a call of unknown origin to the hooks of every trial that it may belong to."""

    def __init__(self, candidates: list[Hook]) -> None:
        self.candidates = candidates

    def stand_in(self, call: Call) -> None:
        ask_each(self.candidates, lambda hook: hook.lost(call))


def ask_each(hooks: Sequence[Any], check: Callable[[Any], None]) -> None:
    """Check work of unknown origin with each hook, and raise the first refusal.

    The work may be that of any trial which is under way, so none of them can be scored then.
    """
    refusals = []
    for hook in hooks:
        try:
            check(hook)
        except Exception as refusal:
            refusals.append((hook in _running, refusal))
    if refusals:
        is_running, first = refusals[0]
        if not is_running:
            first.args = (f"{first}. {_EARLIER_TRIAL}",)
        for listener in list(refusal_listeners):
            listener(str(first))
        raise first


def own_call_hooks() -> list[Hook]:
    """Return the hooks of the trial that started the current work, even if it has ended."""
    return list(call_hooks.get() or ())


def possible_call_hooks() -> list[Hook]:
    """Return the hooks of the trials that may have handed this thread its work unseen."""
    own = {hook.guards for hook in own_call_hooks()}
    earlier = [hook for hook in background.bystanders_hooks() if hook.guards not in own]
    return list(dict.fromkeys([*(_running if background.may_serve_any_trial() else ()), *earlier]))


def hooks_for_call(handlers: Callable[[], Sequence[Any]]) -> list[Hook]:
    """Return the hooks for a call that is made here, and reports to these callback handlers."""
    if job := background.job.get():
        job.has_called = True
    own, possible = own_call_hooks(), possible_call_hooks()
    if not possible:
        return own
    given = handlers() if background.may_serve_any_trial() else ()
    return [hook for hook in _running if hook.handler in given] or [*own, _UnknownOrigin(possible)]


def edited_messages(messages: list[Any], settings: Mapping[str, Any]) -> list[Any]:
    """Return the messages as the hooks want them sent. It is the same list if nothing changes."""
    for hook in (_hooks.get() or {}).values():
        messages = hook.prompt(messages, settings)
    return messages
