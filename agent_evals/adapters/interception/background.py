"""The context variables that say which trial some work belongs to, in any thread or task.

A plain thread starts with an empty context. An `Origin` gives it our own variables, and none of the
agent's. It also holds the run's leases until the work is done.
"""

import asyncio
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context
from types import FrameType
from typing import Any, TypeVar

from agent_evals.adapters.interception import bystanders
from agent_evals.adapters.interception.patches import Hold, Lease
from agent_evals.runtime.user_files import is_users_file

T = TypeVar("T")

_carried: list[ContextVar[Any]] = []


def carried(variable: ContextVar[T]) -> ContextVar[T]:
    """Have background work inherit this variable, whose default must be None."""
    _carried.append(variable)
    return variable


is_ours = carried(ContextVar[bool | None]("agent_evals_claimed", default=None))
leases = carried(ContextVar[tuple[Lease, ...] | None]("agent_evals_leases", default=None))
# The hooks that intercept calls here. Each has a `lease`.
call_hooks = carried(ContextVar[tuple[Any, ...] | None]("agent_evals_followers", default=None))
trial = carried(ContextVar[Hold | None]("agent_evals_trial", default=None))
started_by = ContextVar["Origin | None"]("agent_evals_thread", default=None)
job = ContextVar[Any]("agent_evals_job", default=None)  # a trial's job, taken from a queue
# A copy of the context in which the work was started. The work itself does not see its values.
_started_in = carried(ContextVar[Context | None]("agent_evals_started_in", default=None))


def claim_context() -> None:
    """Mark this context as ours, so that its work, such as a judge's, is not seen as foreign."""
    is_ours.set(True)


@contextmanager
def claimed() -> Iterator[None]:
    """Mark this context as ours for the block only, as it may be the caller's own."""
    token = is_ours.set(True)
    try:
        yield
    finally:
        is_ours.reset(token)


def isolated_context() -> Context:
    """Return an empty context, in which no lesson, mock or tape of the agent's applies."""
    context = Context()
    context.run(claim_context)
    return context


@contextmanager
def leased(lease: Lease) -> Iterator[None]:
    """Hold a lease here, and for all background work that starts here. It must have `FOLLOWING`."""
    token = leases.set((*(leases.get() or ()), lease))
    try:
        with lease.hold():
            yield
    finally:
        leases.reset(token)


@contextmanager
def as_trial(lease: Lease) -> Iterator[None]:
    """Hold a lease for one trial, and no longer."""
    claim_context()
    token = trial.set(hold := lease.hold())
    try:
        with hold:
            yield
    finally:
        trial.reset(token)


def is_foreign() -> bool:
    """Return whether no run is known to have started the current work."""
    return not is_ours.get()


def may_serve_any_trial() -> bool:
    """Return whether this work is foreign, or has outlived its trial, as a worker does."""
    return is_foreign() or bool((own := trial.get()) and not own.is_held and not job.get())


def bystanders_hooks() -> list[Any]:
    """Return the hooks of the trials whose work the current thread or task may still have."""
    found = (
        b for b in bystanders.here() if b.kept or (may_serve_any_trial() and not b.is_on_a_job)
    )
    return [hook for bystander in found for hook, _ in bystander.guards.values()]


def where_started(variable: ContextVar[T]) -> T | None:
    """Return a variable's value here, or else where this background work was started."""
    return variable.get(None) or (_started_in.get() or Context()).get(variable)


class Origin:
    """Our context variables where some work was started, with holds on the leases there."""

    def __init__(self) -> None:
        self.values = {variable: variable.get() for variable in _carried}
        self.values[_started_in] = _started_in.get() or copy_context()  # the outermost start
        self.guards = bystanders_hooks()
        held = (*(leases.get() or ()), *(hook.lease for hook in self.guards))
        self.holds = [lease.hold() for lease in held]

    def adopt(self) -> None:
        for variable, value in self.values.items():
            variable.set(value)

    def pass_on_guards(self, frame: FrameType | None, task: Any = None) -> None:
        if self.guards and frame:
            bystanders.guard(frame, task, self.guards).kept.add(bystanders.FOREVER)

    def release(self, *_: object) -> None:
        for hold in self.holds:
            hold.release()

    def run(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        tokens = [variable.set(value) for variable, value in self.values.items()]
        self.pass_on_guards(sys._getframe())
        try:
            return function(*args, **kwargs)
        finally:
            for token in tokens:
                token.var.reset(token)
            self.release()


def forget_origin() -> None:
    for variable in _carried:
        variable.set(None)


def stack(frame: FrameType | None = None) -> Iterator[FrameType]:
    """Yield the frames of the current thread or task, from the innermost."""
    frame = frame or sys._getframe(1)
    while frame is not None and frame.f_code.co_filename != asyncio.events.__file__:
        yield frame
        frame = frame.f_back


def runs_users_code() -> bool:
    """Return whether any caller is outside the libraries. A library's own thread has none."""
    return any(is_users_file(frame.f_code.co_filename) for frame in stack())
