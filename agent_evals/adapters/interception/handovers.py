"""Patches that follow work into threads, pools, callbacks and tasks."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any

from agent_evals.adapters.interception import background
from agent_evals.adapters.interception.background import Origin, is_ours, leases, stack, started_by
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
