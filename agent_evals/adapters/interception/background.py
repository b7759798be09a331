"""Follow a run's work into threads, pools, job queues and tasks.

A plain thread starts with an empty context. These patches give it our own context variables, and
none of the agent's. They also hold the run's leases until the work is done.
"""

import asyncio
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Any, TypeVar
from weakref import WeakSet

from agent_evals.adapters.interception.patches import Hold, Lease, Patch
from agent_evals.runtime import threads
from agent_evals.runtime.user_files import is_users_file

T = TypeVar("T")

LINGER_SECONDS = 30  # how long a thread that may still have a trial's work is watched
_LABELS = "_agent_evals_origins"  # on a queue: where its items came from, by their ids

_carried: list[ContextVar[Any]] = []


def carried(variable: ContextVar[T]) -> ContextVar[T]:
    """Have background work inherit this variable, whose default must be None."""
    _carried.append(variable)
    return variable


_is_ours = carried(ContextVar[bool | None]("agent_evals_claimed", default=None))
_leases = carried(ContextVar[tuple[Lease, ...] | None]("agent_evals_leases", default=None))
# The hooks that follow calls, each of which has a `lease`.
call_hooks = carried(ContextVar[tuple[Any, ...] | None]("agent_evals_followers", default=None))
_trial = carried(ContextVar[Hold | None]("agent_evals_trial", default=None))
_started_by: ContextVar["_Origin | None"] = ContextVar("agent_evals_thread", default=None)
_job: ContextVar["_Job | None"] = ContextVar("agent_evals_job", default=None)
_taken_from: ContextVar[int | None] = ContextVar("agent_evals_queue", default=None)
_in_submit = ContextVar("agent_evals_in_submit", default=False)
# A copy of the context in which the work was started. The work itself does not see its values.
_started_in = carried(ContextVar[Context | None]("agent_evals_started_in", default=None))


def claim_context() -> None:
    """Mark this context as ours, so that its work, such as a judge's, is not seen as foreign."""
    _is_ours.set(True)


@contextmanager
def claimed() -> Iterator[None]:
    """Mark this context as ours for the block only, as it may be the caller's own."""
    token = _is_ours.set(True)
    try:
        yield
    finally:
        _is_ours.reset(token)


def isolated_context() -> Context:
    """Return an empty context, in which no lesson, mock or tape of the agent's applies."""
    context = Context()
    context.run(claim_context)
    return context


@contextmanager
def leased(lease: Lease) -> Iterator[None]:
    """Hold a lease here, and for all background work that starts here. It must have `FOLLOWING`."""
    token = _leases.set((*(_leases.get() or ()), lease))
    try:
        with lease.hold():
            yield
    finally:
        _leases.reset(token)


@contextmanager
def as_trial(lease: Lease) -> Iterator[None]:
    """Hold a lease for one trial, and no longer."""
    claim_context()
    token = _trial.set(hold := lease.hold())
    try:
        with hold:
            yield
    finally:
        _trial.reset(token)


def is_foreign() -> bool:
    """Return whether no run is known to have started the current work."""
    return not _is_ours.get()


def may_serve_others() -> bool:
    """Return whether this thread has outlived the trial that started it, as a worker does."""
    trial = _trial.get()
    return bool(trial and not trial.is_held and _started_by.get() and not _job.get())


def where_started(variable: ContextVar[T]) -> T | None:
    """Return a variable's value here, or else where this background work was started."""
    return variable.get(None) or (_started_in.get() or Context()).get(variable)


class _Origin:
    """Our context variables where some work was started, with holds on the leases there."""

    def __init__(self) -> None:
        self.values = {variable: variable.get() for variable in _carried}
        self.values[_started_in] = _started_in.get() or copy_context()  # the first one
        self.holds = [lease.hold() for lease in _leases.get() or ()]

    def adopt(self) -> None:
        for variable, value in self.values.items():
            variable.set(value)

    def release(self, *_: object) -> None:
        for hold in self.holds:
            hold.release()

    def run(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        tokens = [variable.set(value) for variable, value in self.values.items()]
        try:
            return function(*args, **kwargs)
        finally:
            for token in tokens:
                token.var.reset(token)
            self.release()


def _origin() -> _Origin | None:
    return _Origin() if _is_ours.get() or _leases.get() else None


def _start_thread(start: Callable[..., None], thread: Any) -> None:
    if _in_submit.get() or thread.ident is not None or (origin := _origin()) is None:
        return start(thread)
    body = thread.run

    def run() -> None:
        del thread.run
        if not isinstance(thread, threading.Timer):
            _started_by.set(origin)
        origin.run(body)

    thread.run = run
    return start(thread)


def _submit(submit: Any, pool: Any, job: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (origin := _origin()) is None:
        return submit(pool, job, *args, **kwargs)
    token = _in_submit.set(True)  # a worker that starts now will serve other trials too
    try:
        return submit(pool, origin.run, job, *args, **kwargs)
    finally:
        _in_submit.reset(token)


def _apply(apply: Any, pool: Any, /, func: Any, *args: Any, **kwargs: Any) -> Any:
    origin = _origin()
    return apply(pool, partial(origin.run, func) if origin else func, *args, **kwargs)


def _map(generate: Any, pool: Any, /, *args: Any) -> Any:
    """Follow the tasks of a `ThreadPool`'s map, which another thread generates later."""
    if (origin := _origin()) is None:
        return generate(pool, *args)
    context = copy_context()

    def tasks() -> Iterator[tuple[Any, ...]]:
        for job, index, function, *given in generate(pool, *args):
            yield job, index, partial(context.run(_Origin).run, function), *given
        origin.release()

    return tasks()


@dataclass
class _Job:
    """The item that a worker last took from a queue."""

    source: Any
    origin: _Origin


_queue_workers: WeakSet[threading.Thread] = WeakSet()


def _put(put: Any, jobs: Any, item: Any) -> None:
    job = _job.get()
    is_plain = type(jobs) is asyncio.Queue or isinstance(jobs, queue.Queue)
    # Code that puts back what it took is using the queue as a pool of resources.
    is_returned = _taken_from.get() == id(jobs) and not (job and job.source is jobs)
    if is_plain and not is_returned and _trial.get():
        if not (jobs.queue if isinstance(jobs, queue.Queue) else jobs.qsize()):
            vars(jobs).pop(_LABELS, None)  # any that are left were taken between two runs
        vars(jobs).setdefault(_LABELS, {}).setdefault(id(item), []).append(_Origin())
    put(jobs, item)


def _take(take: Any, jobs: Any) -> Any:
    """Take an item, and attribute the worker to the trial that queued it until its next `get`."""
    item, labels = take(jobs), vars(jobs).get(_LABELS, {})
    _taken_from.set(id(jobs))
    thread = threading.current_thread()
    if not (origins := labels.get(id(item))):
        if item is not None:  # which is no new job, but the signal to send a last batch and stop
            _stop_watching(thread, jobs)
        return item
    origin = origins.pop(0)
    if not origins:
        del labels[id(item)]
    is_users_own = thread is threading.main_thread() and isinstance(jobs, queue.Queue)
    if _job.get() or is_users_own or not (is_foreign() or _started_by.get()):
        origin.release()
    else:
        origin.adopt()
        _job.set(_Job(jobs, origin))
        _queue_workers.add(thread)
    return item


def _finish_job(get: Any, jobs: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (job := _job.get()) and job.source is jobs:
        if _may_time_out(*args, **kwargs) and runs_users_code():  # it may keep the job for a batch
            for hook in call_hooks.get() or ():
                _watch(threading.current_thread(), hook, jobs)
        starter = _started_by.get()
        for variable in _carried:
            variable.set(starter and starter.values.get(variable))
        _job.set(None)
        job.origin.release()
    return get(jobs, *args, **kwargs)


def _may_time_out(block: bool = True, timeout: float | None = None) -> bool:
    return not block or timeout is not None


def _origin_of_callback() -> _Origin | None:
    """Return None if a library adds the callback, as its future may never be done."""
    callers = (frame for frame in stack() if frame.f_globals.get("__package__") != __package__)
    caller = next(callers, None) if _leases.get() else None
    return _Origin() if caller and is_users_file(caller.f_code.co_filename) else None


def _add_callback(add: Any, future: Any, /, fn: Any) -> None:
    origin = _origin_of_callback()
    add(future, partial(origin.run, fn) if origin else fn)


def _add_loop_callback(add: Any, future: Any, /, *args: Any, **kwargs: Any) -> None:
    add(future, *args, **kwargs)
    if origin := _origin_of_callback():
        add(future, origin.release)  # they run in this order


def _create_task(create: Any, loop: Any, /, *args: Any, **kwargs: Any) -> Any:
    task, context = create(loop, *args, **kwargs), kwargs.get("context")
    if _leases.get() and not (context and context.get(_is_ours) and not context.get(_leases)):
        origin = _Origin()
        task.add_done_callback(origin.release)
        if context is not None and context.get(_leases) is None:
            context.run(origin.adopt)
    return task


def _call_soon(schedule: Any, loop: Any, /, callback: Any, *args: Any, **kwargs: Any) -> Any:
    if not (leases := _leases.get()):
        return schedule(loop, callback, *args, **kwargs)
    holds = [lease.hold() for lease in leases]

    def run(*given: Any) -> None:
        try:
            callback(*given)
        finally:
            for hold in holds:
                hold.release()

    return schedule(loop, run, *args, **kwargs)


def _call_at(schedule: Any, loop: Any, /, when: float, *args: Any, **kwargs: Any) -> Any:
    def at_that_time(loop: Any, /, *args: Any, **kwargs: Any) -> Any:
        return schedule(loop, when, *args, **kwargs)

    return _call_soon(at_that_time, loop, *args, **kwargs)


def _start_tracing(initialise: Any, /, *args: Any, **kwargs: Any) -> None:
    """Create LangSmith's client outside any trial, so that no trial owns its upload thread."""

    def apart() -> None:
        for variable in _carried:
            variable.set(None)
        claim_context()
        initialise(*args, **kwargs)

    copy_context().run(apart)


THREADS = (
    Patch("langsmith.client:Client", "__init__", _start_tracing),
    Patch(threading.Thread, "start", _start_thread),
    Patch(ThreadPoolExecutor, "submit", _submit),
    Patch("multiprocessing.pool:ThreadPool", "apply_async", _apply),
    Patch("multiprocessing.pool:ThreadPool", "_guarded_task_generation", _map),
)
CALLBACKS = (
    Patch(Future, "add_done_callback", _add_callback),
    Patch(asyncio.Future, "add_done_callback", _add_loop_callback),
    Patch(asyncio.Task, "add_done_callback", _add_loop_callback),
)
QUEUES = tuple(
    Patch(kind, name, around)
    for kind in (queue.Queue, asyncio.Queue)
    for name, around in (("_put", _put), ("_get", _take), ("get", _finish_job))
)
# Tasks and callbacks inherit their context anyway, so these patches only hold the leases.
FOLLOWING = (
    *THREADS,
    *(
        Patch(loop, name, around)
        for loop, timer in ((asyncio.BaseEventLoop, "call_at"), ("uvloop:Loop", "call_later"))
        for name, around in (
            ("create_task", _create_task),
            ("call_soon_threadsafe", _call_soon),
            (timer, _call_at),
        )
    ),
)


def stack(frame: FrameType | None = None) -> Iterator[FrameType]:
    """Yield the frames of the current thread or task, from the innermost."""
    frame = frame or sys._getframe(1)
    while frame is not None and frame.f_code.co_filename != asyncio.events.__file__:
        yield frame
        frame = frame.f_back


def runs_users_code() -> bool:
    """Return whether any caller is outside the libraries. A library's own thread has none."""
    return any(is_users_file(frame.f_code.co_filename) for frame in stack())


def _busy_foreign_threads() -> set[threading.Thread]:
    """Return the threads that run the user's code, and may have been handed work unseen."""
    followed = {queue.__file__, __file__, threads.__file__}
    frames, busy = threads.thread_frames(), set()
    known = {threading.main_thread(), threading.current_thread(), *_queue_workers}
    for thread in set(threading.enumerate()) - known:
        if frame := frames.get(thread.ident or 0):
            files = [each.f_code.co_filename for each in stack(frame)]
            is_server = bool(files) and files[0].endswith("selectors.py")
            if followed.isdisjoint(files) and any(map(is_users_file, files)) and not is_server:
                busy.add(thread)
    return busy


# By thread, hook and the id of the queue that gave it the work: a deadline, and a hold.
_watched: dict[tuple[threading.Thread, Any, int], tuple[float, Hold]] = {}
_watched_lock = threading.Lock()


def hold_for_busy_threads(hook: Any) -> None:
    """Keep a hook's patches a while longer, for the busy foreign threads."""
    for thread in _busy_foreign_threads():
        _watch(thread, hook)


def watching_hooks() -> list[Any]:
    """Return the hooks of the trials whose work this thread may still have."""
    current = threading.current_thread()
    return [
        hook
        for (thread, hook, _), (_, hold) in _watched.copy().items()
        if thread is current and hold.is_held
    ]


def _watch(thread: threading.Thread, hook: Any, jobs: Any = None) -> None:
    with _watched_lock:
        if not _watched:
            timer = threading.Thread(target=_expire, name="agent-evals-guard", daemon=True)
            Context().run(timer.start)
        _watched[thread, hook, id(jobs)] = time.monotonic() + LINGER_SECONDS, hook.lease.hold()


def _stop_watching(worker: threading.Thread, jobs: Any) -> None:
    for (thread, _, source), (_, hold) in _watched.copy().items():
        if thread is worker and source == id(jobs):
            hold.release()


def _expire() -> None:
    while True:
        time.sleep(0.05)
        with _watched_lock:
            for key, (deadline, hold) in list(_watched.items()):
                if time.monotonic() > deadline or not (hold.is_held and key[0].is_alive()):
                    hold.release()
                    del _watched[key]
            if not _watched:
                return
