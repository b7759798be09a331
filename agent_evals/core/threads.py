"""Threads that a hung agent can keep for ever without holding up the run or the exit."""

import asyncio
import concurrent.futures
import contextvars
import functools
import inspect
import os
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


class _DaemonExecutor(concurrent.futures.ThreadPoolExecutor):
    """One daemon thread for each job: nothing queues behind a hung one."""

    def submit(
        self, function: Callable[..., T], /, *args: Any, **kwargs: Any
    ) -> concurrent.futures.Future[T]:
        future: concurrent.futures.Future[T] = concurrent.futures.Future()

        def work() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(*args, **kwargs))
                except StopIteration as error:  # an asyncio future cannot carry it
                    future.set_exception(RuntimeError(f"raised {error!r}"))
                except BaseException as error:
                    future.set_exception(error)

        threading.Thread(target=work, name="agent-evals-worker", daemon=True).start()
        return future


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a user's function, sync or async, without blocking the event loop."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    job = _DaemonExecutor().submit(contextvars.copy_context().run, function, *args, **kwargs)
    result = await asyncio.wrap_future(job)
    return await result if inspect.isawaitable(result) else result


async def finishes(task: "asyncio.Task[Any]", timeout: float | None) -> bool:
    """Wait for a task, or give up on it. Unlike `wait_for`, this holds if it ignores the cancel."""
    try:
        await asyncio.wait([task], timeout=timeout)
    finally:
        finished = task.done()
        if not finished:
            task.cancel()
            _let_pools_go()
    return finished


def _let_pools_go() -> None:
    # At exit Python joins every pool worker, daemon or not, and LangGraph runs tools in pools.
    # Workers started from our threads are daemons, so striking them off that list is enough.
    joined: Any = getattr(concurrent.futures.thread, "_threads_queues", {})
    for thread in threading.enumerate():
        if thread.daemon:
            joined.pop(thread, None)


_starting = threading.Lock()


@functools.cache
def _engine_loop(process: int) -> asyncio.AbstractEventLoop:
    """One loop for each process, because model clients keep connections that belong to it."""
    loop = asyncio.new_event_loop()
    loop.set_default_executor(_DaemonExecutor())

    def serve() -> None:
        while True:
            # asyncio lets these two escape from a task; its waiter gets them as well.
            with suppress(KeyboardInterrupt, SystemExit):
                loop.run_forever()

    threading.Thread(target=serve, name="agent-evals-loop", daemon=True).start()
    return loop


def run_sync(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine from sync code, also inside a running loop. Ctrl-C cancels it."""
    with _starting:
        loop = _engine_loop(os.getpid())
    if threading.current_thread().name == "agent-evals-loop":
        work.close()
        raise RuntimeError("inside an async agent or metric, use `await aevaluate(...)`")
    ended = threading.Event()

    async def watched() -> T:
        try:
            return await work
        finally:
            ended.set()

    future = asyncio.run_coroutine_threadsafe(watched(), loop)
    try:
        while not ended.wait(0.2):  # short waits keep Ctrl-C working on Windows
            pass
    except KeyboardInterrupt as interrupt:
        future.cancel()
        ended.wait(5)
        raise interrupt from None
    return future.result()
