"""Patches that follow work into threads, pools, callbacks, tasks and job queues."""

import asyncio
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import partial
from logging import LogRecord
from types import FunctionType
from typing import Any

from agent_evals.adapters.interception import background, bystanders
from agent_evals.adapters.interception.background import (
    Origin,
    is_ours,
    leases,
    stack,
    started_by,
)
from agent_evals.adapters.interception.patches import Patch
from agent_evals.runtime.user_files import is_users_file

_in_submit = ContextVar("agent_evals_in_submit", default=False)


def _is_guarded() -> bool:
    return bool(leases.get() or background.bystanders_hooks())


def _origin() -> Origin | None:
    return Origin() if is_ours.get() or _is_guarded() else None


def _start_thread(start: Callable[..., None], thread: Any) -> None:
    if _in_submit.get() or thread.ident is not None or (origin := _origin()) is None:
        return start(thread)
    body = thread.run

    def run() -> None:
        del thread.run
        started_by.set(origin)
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
            yield job, index, partial(context.run(Origin).run, function), *given
        origin.release()

    return tasks()


def _await_result(
    initialise: Any, result: Any, pool: Any, callback: Any, error_callback: Any
) -> None:
    """Follow the callbacks of a `multiprocessing` pool, of which one is called."""
    if (callback or error_callback) and (origin := _origin()):
        callback = partial(origin.run, callback or id)
        error_callback = partial(origin.run, error_callback or id)
    initialise(result, pool, callback, error_callback)


def _origin_of_callback() -> Origin | None:
    """Return None if a library adds the callback, as its future may never be done."""
    callers = (frame for frame in stack() if frame.f_globals.get("__package__") != __package__)
    caller = next(callers, None) if _is_guarded() else None
    return Origin() if caller and is_users_file(caller.f_code.co_filename) else None


def _add_callback(add: Any, future: Any, /, fn: Any) -> None:
    origin = _origin_of_callback()
    add(future, partial(origin.run, fn) if origin else fn)


def _add_loop_callback(add: Any, future: Any, /, *args: Any, **kwargs: Any) -> None:
    add(future, *args, **kwargs)
    if origin := _origin_of_callback():
        add(future, origin.release)  # they run in this order


def _create_task(create: Any, loop: Any, /, *args: Any, **kwargs: Any) -> Any:
    task, context = create(loop, *args, **kwargs), kwargs.get("context")
    if _is_guarded() and not (context and context.get(is_ours) and not context.get(leases)):
        origin = Origin()
        origin.pass_on_guards(getattr(task.get_coro(), "cr_frame", None), task)
        task.add_done_callback(origin.release)
        if context is not None and context.get(leases) is None:
            context.run(origin.adopt)
    return task


def _call_soon(schedule: Any, loop: Any, /, callback: Any, *args: Any, **kwargs: Any) -> Any:
    if not _is_guarded():
        return schedule(loop, callback, *args, **kwargs)
    return schedule(loop, partial(Origin().run, callback), *args, **kwargs)


def _call_at(schedule: Any, loop: Any, /, when: float, *args: Any, **kwargs: Any) -> Any:
    def at_that_time(loop: Any, /, *args: Any, **kwargs: Any) -> Any:
        return schedule(loop, when, *args, **kwargs)

    return _call_soon(at_that_time, loop, *args, **kwargs)


def _start_tracing(initialise: Any, /, *args: Any, **kwargs: Any) -> None:
    """Create LangSmith's client outside any trial, so that no trial owns its upload thread."""

    def apart() -> None:
        background.forget_origin()
        background.claim_context()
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
    Patch("multiprocessing.pool:ApplyResult", "__init__", _await_result),
    Patch(Future, "add_done_callback", _add_callback),
    Patch(asyncio.Future, "add_done_callback", _add_loop_callback),
    Patch(asyncio.Task, "add_done_callback", _add_loop_callback),
)
# Tasks and callbacks inherit their context anyway, so these patches add the leases and guards.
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


_LABELS = "_agent_evals_origins"  # on a queue: where its items came from, by their ids

_taken_from: ContextVar[int | None] = ContextVar("agent_evals_queue", default=None)


@dataclass
class _Job:
    source: Any
    item: Any
    origin: Origin
    has_called: bool = False  # a tool or a model


def _put(put: Any, jobs: Any, item: Any) -> None:
    is_plain = type(jobs) is asyncio.Queue or isinstance(jobs, queue.Queue)
    # Code that puts back what it took is using the queue as a pool of resources.
    is_returned = _taken_from.get() == id(jobs) and not _job_from(jobs)
    if is_plain and not is_returned and background.trial.get():
        if not (jobs.queue if isinstance(jobs, queue.Queue) else jobs.qsize()):
            vars(jobs).pop(_LABELS, None)  # any that are left were taken between two runs
        vars(jobs).setdefault(_LABELS, {}).setdefault(id(item), []).append(Origin())
    put(jobs, item)


def _job_from(jobs: Any) -> _Job | None:
    return taken if (taken := background.job.get()) and taken.source is jobs else None


def _note_busy(jobs: Any, *, is_on_a_job: bool) -> None:
    for worker in bystanders.here():
        if worker.source is jobs:
            worker.is_on_a_job = is_on_a_job


def _take(take: Any, jobs: Any) -> Any:
    """Take an item, and attribute the worker to the trial that queued it until its next `get`."""
    item, labels = take(jobs), vars(jobs).get(_LABELS, {})
    _taken_from.set(id(jobs))
    _note_busy(jobs, is_on_a_job=item is not None)  # None asks for a last batch, and to stop
    if not (origins := labels.get(id(item))):
        return item
    origin = origins.pop(0)
    if not origins:
        del labels[id(item)]
    is_main = threading.current_thread() is threading.main_thread()
    is_worker = background.is_foreign() or started_by.get()
    if background.job.get() or not is_worker or (is_main and isinstance(jobs, queue.Queue)):
        origin.release()
    else:
        origin.adopt()
        background.job.set(_Job(jobs, item, origin))
    return item


def _get(get: Any, jobs: Any, /, *args: Any, **kwargs: Any) -> Any:
    _finish_job(jobs)
    _note_busy(jobs, is_on_a_job=False)
    return get(jobs, *args, **kwargs)


def _finish_job(jobs: Any) -> None:
    """Free the worker for other jobs, unless it made no call: it may keep that job for a batch."""
    if not (done := _job_from(jobs)):
        return
    hooks = [hook for hook in background.call_hooks.get() or () if hook.guards]
    if hooks and background.runs_users_code():
        may_keep = not (done.has_called or isinstance(done.item, LogRecord))
        for hook in hooks if may_keep else ():
            hook.lapses = False
        if worker := bystanders.guard_current(hooks):
            worker.source = jobs
            if may_keep:  # data may have been copied, but a function has to be kept itself
                is_function = isinstance(done.item, FunctionType | partial)
                worker.kept.add(done.item if is_function else bystanders.FOREVER)
    background.forget_origin()
    if starter := started_by.get():
        starter.adopt()
    background.job.set(None)
    done.origin.release()


QUEUES = tuple(
    Patch(kind, name, around)
    for kind in (queue.Queue, asyncio.Queue)
    for name, around in (("_put", _put), ("_get", _take), ("get", _get))
)
