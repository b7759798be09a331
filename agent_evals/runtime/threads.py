"""Worker threads and event loops, on which a hung agent holds up neither the run nor the exit.

Users' async code all runs on one shared loop, because model clients keep connections that belong
to a loop. A second loop supervises the run, and so goes on if an agent blocks the first.
"""

import asyncio
import concurrent.futures
import contextvars
import functools
import gc
import inspect
import os
import queue
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack, suppress
from dataclasses import dataclass
from types import FrameType
from typing import Any, TypeVar
from weakref import WeakSet

T = TypeVar("T")


class DaemonExecutor(concurrent.futures.ThreadPoolExecutor):
    """Each job gets a new daemon thread, so nothing queues behind a hung job.

    Threads are not used again: one trial would find what another left in a `threading.local`.
    """

    def submit(
        self, function: Callable[..., T], /, *args: Any, **kwargs: Any
    ) -> concurrent.futures.Future[T]:
        future: concurrent.futures.Future[T] = concurrent.futures.Future()
        job = (future, functools.partial(function, *args, **kwargs))
        threading.Thread(target=_run_job, args=job, name="agent-evals-worker", daemon=True).start()
        return future


_workers = DaemonExecutor()


def _run_job(future: concurrent.futures.Future[T], work: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except (StopIteration, GeneratorExit) as error:  # a coroutine cannot be given these
            wrapped = RuntimeError(f"raised {error!r}")
            future.set_exception(wrapped.with_traceback(error.__traceback__))
        except BaseException as error:
            future.set_exception(error)


class Jobs:
    """A queue of work for the thread on which `enter` holds a context manager."""

    def __init__(self) -> None:
        self._waiting: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def submit(self, function: Callable[..., T], /, *args: Any) -> concurrent.futures.Future[T]:
        future: concurrent.futures.Future[T] = concurrent.futures.Future()
        self._waiting.put((future, functools.partial(function, *args)))
        return future

    def serve(self) -> None:
        while job := self._waiting.get():
            _run_job(*job)

    def stop(self) -> None:
        self._waiting.put(None)


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a user's function, sync or async, without blocking the event loop."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    job = _workers.submit(contextvars.copy_context().run, function, *args, **kwargs)
    result = await asyncio.wrap_future(job)
    return await result if inspect.isawaitable(result) else result


async def collect(stream: Iterator[T] | AsyncIterator[T]) -> list[T]:
    """Read a user's stream to its end. If this is cancelled, the stream is closed."""
    pieces: list[T] = []
    if isinstance(stream, AsyncIterator):
        try:
            async for piece in stream:
                pieces.append(piece)
                await asyncio.sleep(0)  # a stream that never waits would hold off the timeout
        finally:
            if inspect.isasyncgen(stream):
                await stream.aclose()
        return pieces
    dropped = threading.Event()

    def read() -> None:
        for piece in stream:
            if dropped.is_set():
                getattr(stream, "close", bool)()
                return
            pieces.append(piece)

    try:
        await call(read)
    finally:
        dropped.set()
    return pieces


def is_ctrl_c(error: BaseException) -> bool:
    """Return whether it is a real Ctrl-C. A signal reaches only the main thread."""
    on_main = threading.current_thread() is threading.main_thread()
    return isinstance(error, KeyboardInterrupt) and on_main


async def enter(made: Any, exits: AsyncExitStack, jobs: Jobs | None = None) -> Any:
    """Enter a user's sync or async context manager and return its value. Others pass through."""
    if isinstance(made, AbstractAsyncContextManager):
        return await exits.enter_async_context(made)
    if not isinstance(made, AbstractContextManager):
        return made
    entered: concurrent.futures.Future[Any] = concurrent.futures.Future()
    entered.set_running_or_notify_cancel()
    jobs = jobs or Jobs()

    def hold() -> None:
        """Enter and exit on one thread, as a SQLite connection requires."""
        with made as value:
            entered.set_result((value, contextvars.copy_context()))
            jobs.serve()

    held = asyncio.wrap_future(_workers.submit(contextvars.copy_context().run, hold))

    async def leave() -> None:
        jobs.stop()
        if entered.done():
            await held

    exits.push_async_callback(leave)
    await asyncio.wait([held, asyncio.wrap_future(entered)], return_when=asyncio.FIRST_COMPLETED)
    if not entered.done():
        await held  # raises what kept it from entering
    value, context = entered.result()
    for variable, setting in context.items():
        variable.set(setting)
    return value


async def wait_or_cancel(task: "asyncio.Task[Any]", timeout: float | None) -> bool:
    """Return whether a task ends in time. If not, cancel it, without waiting as `wait_for` does."""
    try:
        if not task.done():
            await asyncio.wait([task], timeout=timeout)
    finally:
        finished = task.done()
        if not finished:
            task.cancel()
            _detach_pool_workers()
    return finished


def _detach_pool_workers() -> None:
    # At exit Python joins every pool worker, daemon or not, and LangGraph runs tools in pools.
    # Workers started from our threads are daemons, so striking them off that list is enough.
    joined: Any = getattr(concurrent.futures.thread, "_threads_queues", {})
    for thread in threading.enumerate():
        if thread.daemon:
            joined.pop(thread, None)


SHARED, SUPERVISING = "agent-evals-loop", "agent-evals-supervisor"
CLOSING_SECONDS = 5  # for cancelled work to clean up
BEAT_SECONDS = 0.05  # between two checks that the shared loop is running

_loops: dict[tuple[int, str], asyncio.AbstractEventLoop] = {}
_abandoned: WeakSet[asyncio.AbstractEventLoop] = WeakSet()
_starting = threading.Lock()
_callers_jobs = contextvars.ContextVar[queue.SimpleQueue[Any]]("agent_evals_callers_jobs")


def _loop(name: str) -> asyncio.AbstractEventLoop:
    with _starting:
        if (key := (os.getpid(), name)) not in _loops:
            loop = _loops[key] = asyncio.new_event_loop()
            loop.set_default_executor(DaemonExecutor())
            threading.Thread(target=_serve, args=[loop], name=name, daemon=True).start()
        return _loops[key]


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # asyncio lets these two escape from a task; its waiter gets them as well.
        with suppress(KeyboardInterrupt, SystemExit):
            loop.run_forever()


def _abandon(loop: asyncio.AbstractEventLoop) -> None:
    with _starting:
        _abandoned.add(loop)
        if _loops.get((os.getpid(), SHARED)) is loop:
            del _loops[os.getpid(), SHARED]


def is_abandoned(loop: asyncio.AbstractEventLoop | None) -> bool:
    """Return whether the loop was blocked for so long that another took its place."""
    return loop in _abandoned


def _start(
    work: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop
) -> tuple[concurrent.futures.Future[T], threading.Event]:
    """Start the work. The event is set when it has really ended, even after a cancellation."""
    ended = threading.Event()

    async def watched() -> T:
        try:
            return await work
        finally:
            ended.set()

    return asyncio.run_coroutine_threadsafe(watched(), loop), ended


def run_sync(work: Coroutine[Any, Any, T], *, supervises: bool = False) -> T:
    """Run a coroutine from sync code, also inside a running loop. Ctrl-C cancels it.

    With `supervises`, it runs on the supervising loop and leaves users' code to `on_shared_loop`.
    """
    if threading.current_thread().name in (SHARED, SUPERVISING):
        work.close()
        raise RuntimeError("inside an async agent or metric, use `await aevaluate(...)`")
    jobs, context = queue.SimpleQueue[Callable[[], object]](), contextvars.copy_context()
    context.run(_callers_jobs.set, jobs)
    future, ended = context.run(_start, work, _loop(SUPERVISING if supervises else SHARED))
    try:
        future.add_done_callback(lambda _: jobs.put(bool))
        while not future.done():
            with suppress(queue.Empty):
                jobs.get(timeout=0.2)()  # short waits keep Ctrl-C working on Windows
    except BaseException as interrupt:  # Ctrl-C, or what a handler of SIGTERM raises
        future.cancel()
        ended.wait(CLOSING_SECONDS + 1)
        raise interrupt from None
    return future.result()


async def receive_ctrl_c() -> None:
    """Be cancelled now if a signal has come, which the thread in `run_sync` may handle late."""
    if threading.current_thread().name == SUPERVISING:
        is_awake, loop = asyncio.Event(), asyncio.get_running_loop()
        _callers_jobs.get().put(lambda: loop.call_soon_threadsafe(is_awake.set))
        await is_awake.wait()


@dataclass
class Blocking:
    """For how long some work has kept the shared loop from running anything else."""

    seconds: float = 0.0
    until: float = 0.0  # when it was last seen doing so, by `time.monotonic`


_blocking: contextvars.ContextVar[Blocking] = contextvars.ContextVar("agent_evals_blocking")
_all_blocking = Blocking()


def track_blocking() -> Blocking:
    """Start to count how long the code of this context blocks the shared loop."""
    _blocking.set(own := Blocking())
    return own


def seconds_blocked_by_others() -> float:
    """Return a running total of the time for which other contexts have blocked the shared loop."""
    return _all_blocking.seconds - _blocking.get(_all_blocking).seconds


def thread_frames() -> dict[int, FrameType]:
    """Return the innermost frame of each thread, by its id."""
    if not gc.isenabled():
        return sys._current_frames()
    gc.disable()  # early Python 3.11 can deadlock if it collects garbage during this call
    try:
        return sys._current_frames()
    finally:
        gc.enable()


def _charge_blocker(thread: int, seconds: float) -> None:
    """Charge the time to the context of the callback that the loop's thread is running."""
    frame = thread_frames().get(thread)
    while frame and frame.f_code is not asyncio.Handle._run.__code__:
        frame = frame.f_back
    handle = frame and frame.f_locals.get("self")  # None if the callback has ended meanwhile
    if handle and (blocker := handle._context.get(_blocking)):
        for each in (blocker, _all_blocking):
            each.seconds, each.until = each.seconds + seconds, time.monotonic()


async def on_shared_loop(
    work: Coroutine[Any, Any, None], gives_up: Callable[[float], bool]
) -> bool:
    """Run the work on the shared loop, and return whether it finished.

    `gives_up` is told for how many seconds the loop has been blocked. If it says so, the work is
    cancelled, and a new loop takes the place of that one. On a caller's own loop nothing can watch.
    """
    if threading.current_thread().name != SUPERVISING:
        await work
        return True
    loop, last_beat, sent, thread = _loop(SHARED), time.monotonic(), 0.0, 0

    def beat() -> None:
        nonlocal last_beat, thread
        last_beat, thread = time.monotonic(), threading.get_ident()

    loop.call_soon_threadsafe(beat)
    future, ended = _start(work, loop)
    finished = asyncio.wrap_future(future)
    try:
        while not (await asyncio.wait([finished], timeout=BEAT_SECONDS))[0]:
            now = time.monotonic()
            if last_beat < sent:
                _charge_blocker(thread, now - sent)
            sent = now
            loop.call_soon_threadsafe(beat)
            if gives_up(now - last_beat):
                future.cancel()
                _abandon(loop)
                return False
    except asyncio.CancelledError:
        future.cancel()
        if not await asyncio.to_thread(ended.wait, CLOSING_SECONDS):
            _abandon(loop)
        raise
    finished.result()
    return True
