"""Detect background work that the agent's own code started and left running."""

import asyncio
import queue
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from types import FrameType
from typing import Any, NamedTuple

from agent_evals.adapters.interception import background
from agent_evals.adapters.interception.holdings import Holdings, names_in
from agent_evals.adapters.interception.patches import Patch
from agent_evals.adapters.live.recorder import current_recorder, is_watching
from agent_evals.runtime.threads import thread_frames
from agent_evals.runtime.user_files import is_users_file

GRACE_SECONDS = 1
_WRAPPER_MODULES = ("agent_evals.adapters.interception.", "langchain_core.runnables.config")
# The threads that these start only wait for jobs.
_POOLS = ("concurrent.futures.thread", "concurrent.futures.process", "multiprocessing")


class Work(NamedTuple):
    is_busy: Callable[[], bool]
    frames: Callable[[], list[FrameType]] = list  # of the code that it is running, if known


async def left_running(work: list[Work]) -> list[Work]:
    """Wait briefly for the work, and return what is still busy."""
    deadline = time.monotonic() + GRACE_SECONDS
    while (busy := [each for each in work if each.is_busy()]) and time.monotonic() < deadline:
        await asyncio.sleep(0.01)
    return busy


def may_call_tools(work: Work) -> bool:
    """Return False only if its code cannot get at a tool, a model or a graph, as in a heartbeat."""
    frames = [frame for frame in work.frames() if is_users_file(frame.f_code.co_filename)]
    names = {name for frame in frames for name in names_in(frame.f_code, with_texts=True)}
    roots = [sys.modules.get(name) for name in names]  # it may import one later
    for frame in frames:
        roots += [*frame.f_locals.values(), *map(frame.f_globals.get, names_in(frame.f_code))]
    held = Holdings(roots, names=names)
    return not frames or held.has_runnable or held.is_opaque


def _note(work: Work) -> None:
    """Add work to the current trial, unless a library started it for itself."""
    for frame in background.stack() if is_watching() else ():
        module = frame.f_globals.get("__name__", "")
        if module.startswith(_POOLS):
            return
        if not (
            module.startswith(_WRAPPER_MODULES) or module.split(".")[0] in sys.stdlib_module_names
        ):
            if is_users_file(frame.f_code.co_filename):
                current_recorder().background_work.append(work)
            return


def _start(start: Any, thread: threading.Thread) -> None:
    def frames() -> list[FrameType]:
        frame = thread_frames().get(thread.ident or 0) if thread.is_alive() else None
        return list(background.stack(frame)) if frame else []

    def is_busy() -> bool:
        files = [each.f_code.co_filename for each in frames()]
        return bool(files) and queue.__file__ not in files and "selectors.py" not in files[0]

    start(thread)
    _note(Work(is_busy, frames))


def _start_future(start: Any, /, *args: Any, **kwargs: Any) -> Any:
    future = start(*args, **kwargs)

    def frames() -> list[FrameType]:
        step, found = future.get_coro() if isinstance(future, asyncio.Task) else None, []
        while frame := getattr(step, "cr_frame", None):
            found.append(frame)
            step = getattr(step, "cr_await", None)
        return found

    def is_busy() -> bool:
        files = (frame.f_code.co_filename for frame in frames())
        return not (future.done() or asyncio.queues.__file__ in files)

    _note(Work(is_busy, frames))
    return future


def _put(put: Any, jobs: Any, /, *args: Any, **kwargs: Any) -> None:
    """Queue an item, and count it as background work if another thread reads this queue."""
    workers = _readers_of(jobs) if is_watching() else set()
    put(jobs, *args, **kwargs)

    def is_busy() -> bool:
        alive = workers & thread_frames().keys()
        return bool(alive) and (bool(jobs.qsize()) or not alive <= _readers_of(jobs))

    if workers := workers | vars(jobs).get("_agent_evals_readers", set()):
        vars(jobs)["_agent_evals_readers"] = workers
        _note(Work(is_busy))


def _readers_of(jobs: Any) -> set[int]:
    """Return the ids of the threads that are waiting for an item of this queue."""
    others = thread_frames()
    del others[threading.get_ident()]  # or this frame would hold itself, and its callers' jobs
    return {
        thread
        for thread, innermost in others.items()
        for frame in background.stack(innermost)
        if frame.f_code.co_filename == queue.__file__
        and frame.f_code.co_name == "get"
        and frame.f_locals.get("self") is jobs
        and "item" not in frame.f_locals  # or it has taken one, and is about to return
    }


PATCHES = (
    Patch(threading.Thread, "start", _start),
    Patch(ThreadPoolExecutor, "submit", _start_future),
    Patch(asyncio.BaseEventLoop, "create_task", _start_future),
    Patch("uvloop:Loop", "create_task", _start_future),
    Patch(queue.Queue, "put", _put),
)
