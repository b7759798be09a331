"""Detect background work that the agent's own code started and left running."""

import asyncio
import queue
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from agent_evals.adapters.interception import background
from agent_evals.adapters.interception.patches import Patch
from agent_evals.adapters.live.recorder import current_recorder, is_watching
from agent_evals.runtime.user_files import is_users_file

GRACE_SECONDS = 1
_WRAPPER_MODULES = ("agent_evals.adapters.interception.", "langchain_core.runnables.config")
# The threads that these start only wait for jobs.
_POOLS = ("concurrent.futures.thread", "concurrent.futures.process", "multiprocessing")


async def is_left_running(work: list[Callable[[], bool]]) -> bool:
    """Wait briefly for the work, and return whether any of it is still busy."""
    deadline = time.monotonic() + GRACE_SECONDS
    while (busy := any(is_busy() for is_busy in work)) and time.monotonic() < deadline:
        await asyncio.sleep(0.01)
    return busy


def _note(is_busy: Callable[[], bool]) -> None:
    """Add work to the current trial, unless a library started it for itself."""
    for frame in background.stack() if is_watching() else ():
        module = frame.f_globals.get("__name__", "")
        if module.startswith(_POOLS):
            return
        if not (
            module.startswith(_WRAPPER_MODULES) or module.split(".")[0] in sys.stdlib_module_names
        ):
            if is_users_file(frame.f_code.co_filename):
                current_recorder().background_work.append(is_busy)
            return


def _start(start: Any, thread: threading.Thread) -> None:
    def is_busy() -> bool:
        frame = sys._current_frames().get(thread.ident or 0) if thread.is_alive() else None
        files = [each.f_code.co_filename for each in background.stack(frame)] if frame else []
        return bool(files) and queue.__file__ not in files and "selectors.py" not in files[0]

    start(thread)
    _note(is_busy)


def _start_future(start: Any, /, *args: Any, **kwargs: Any) -> Any:
    future = start(*args, **kwargs)
    _note(lambda: not (future.done() or _waits_for_a_job(future)))
    return future


def _waits_for_a_job(task: Any) -> bool:
    step = task.get_coro() if isinstance(task, asyncio.Task) else None
    while code := getattr(step, "cr_code", None):
        if code.co_filename == asyncio.queues.__file__:
            return True
        step = getattr(step, "cr_await", None)
    return False


def _put(put: Any, jobs: Any, /, *args: Any, **kwargs: Any) -> None:
    """Queue an item, and count it as background work if another thread reads this queue."""
    workers = _readers_of(jobs) if is_watching() else set()
    put(jobs, *args, **kwargs)

    def is_busy() -> bool:
        alive = workers & sys._current_frames().keys()
        return bool(alive) and (bool(jobs.qsize()) or not alive <= _readers_of(jobs))

    if workers := workers | vars(jobs).get("_agent_evals_readers", set()):
        vars(jobs)["_agent_evals_readers"] = workers
        _note(is_busy)


def _readers_of(jobs: Any) -> set[int]:
    """Return the ids of the threads that are waiting for an item of this queue."""
    return {
        thread
        for thread, innermost in sys._current_frames().items()
        for frame in background.stack(innermost)
        if frame.f_code.co_filename == queue.__file__
        and frame.f_code.co_name == "get"
        and frame.f_locals.get("self") is jobs
    }


PATCHES = (
    Patch(threading.Thread, "start", _start),
    Patch(ThreadPoolExecutor, "submit", _start_future),
    Patch(asyncio.BaseEventLoop, "create_task", _start_future),
    Patch("uvloop:Loop", "create_task", _start_future),
    Patch(queue.Queue, "put", _put),
)
