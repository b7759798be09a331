"""The event loops on which sync entry points run the async engine.

Users' async code all runs on one shared loop, because model clients keep connections that belong
to a loop. A run is directed from a second loop, and so goes on if an agent blocks the first.
"""

import asyncio
import concurrent.futures
import os
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakSet

from agent_evals.runtime.threads import DaemonExecutor

T = TypeVar("T")

SHARED, DIRECTING = "agent-evals-loop", "agent-evals-director"
CLOSING_SECONDS = 5  # for cancelled work to clean up

_loops: dict[tuple[int, str], asyncio.AbstractEventLoop] = {}
_abandoned: WeakSet[asyncio.AbstractEventLoop] = WeakSet()
_starting = threading.Lock()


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
    """Whether the loop was blocked for so long that another took its place."""
    return loop in _abandoned


def _start(
    work: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop
) -> tuple[concurrent.futures.Future[T], threading.Event]:
    """The event is set once the work has really ended, which a cancelled future does not tell."""
    ended = threading.Event()

    async def watched() -> T:
        try:
            return await work
        finally:
            ended.set()

    return asyncio.run_coroutine_threadsafe(watched(), loop), ended


def run_sync(work: Coroutine[Any, Any, T], *, directs: bool = False) -> T:
    """Run a coroutine from sync code, also inside a running loop. Ctrl-C cancels it.

    Work that `directs` a run leaves users' code to `on_shared_loop`.
    """
    if threading.current_thread().name in (SHARED, DIRECTING):
        work.close()
        raise RuntimeError("inside an async agent or metric, use `await aevaluate(...)`")
    future, ended = _start(work, _loop(DIRECTING if directs else SHARED))
    try:
        while not ended.wait(0.2):  # short waits keep Ctrl-C working on Windows
            pass
    except BaseException as interrupt:  # Ctrl-C, or what a handler of SIGTERM raises
        future.cancel()
        ended.wait(CLOSING_SECONDS + 1)
        raise interrupt from None
    return future.result()


async def on_shared_loop(
    work: Coroutine[Any, Any, None], gives_up: Callable[[float], bool]
) -> bool:
    """Run the work, and say whether it finished.

    `gives_up` is told for how many seconds the loop has been blocked. If it says so, the work is
    cancelled, and a new loop takes the place of that one. On a caller's own loop nothing can watch.
    """
    if threading.current_thread().name != DIRECTING:
        await work
        return True
    loop, last_beat = _loop(SHARED), time.monotonic()

    def beat() -> None:
        nonlocal last_beat
        last_beat = time.monotonic()

    future, ended = _start(work, loop)
    finished = asyncio.wrap_future(future)
    try:
        while not (await asyncio.wait([finished], timeout=0.25))[0]:
            loop.call_soon_threadsafe(beat)
            if gives_up(time.monotonic() - last_beat):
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
