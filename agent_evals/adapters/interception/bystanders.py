"""Guard the threads and tasks that may have got a trial's work in a way that cannot be followed.

A bystander is a thread or task that is running the user's code when a trial ends, or that took a
trial's job from a queue. It stays guarded until that code returns, and so does the work that it
starts. The code that called `evaluate` is never a bystander.

A guard that `lapses` would stop work of any kind, such as a heartbeat. It is lifted when
`LAPSE_SECONDS` have passed since its last trial, or when a trial begins without it.
"""

import asyncio
import gc
import inspect
import sys
import threading
import time
from collections.abc import Hashable, Iterable, Iterator
from concurrent.futures import Future
from contextvars import Context
from dataclasses import dataclass, field
from types import FrameType
from typing import Any
from weakref import WeakSet

from agent_evals.adapters.interception.patches import Hold
from agent_evals.runtime.threads import run_sync, thread_frames
from agent_evals.runtime.user_files import is_users_file

FOREVER = object  # in `kept`, a job whose end cannot be seen; it is never garbage collected
LAPSE_SECONDS = 30
_SERVING = {"asyncio", "selectors", "socketserver"}  # such a thread's handlers count, not itself


@dataclass
class Bystander:
    task: asyncio.Task[Any] | None = None  # None in a plain thread
    guards: dict[Hashable, tuple[Any, Hold]] = field(default_factory=dict)  # by the hook's `guards`
    source: Any = None  # the queue that it took a trial's job from
    is_on_a_job: bool = False  # it is working on an item of that queue, from anyone
    kept: WeakSet[Any] = field(default_factory=WeakSet)  # the trials' jobs that it may still run


_known: dict[FrameType, Bystander] = {}  # by the outermost frame that is guarded
_lock = threading.RLock()
_lapses_at = 0.0


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    """Yield a stack without our own frames: one that held itself would keep the rest alive."""
    while frame:
        if frame.f_globals is not globals() and frame.f_code is not thread_frames.__code__:
            yield frame
        frame = frame.f_back


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_in_a_run(frame: FrameType) -> bool:
    return frame.f_code is run_sync.__code__ or _module(frame).startswith("agent_evals.runner.")


def here() -> list[Bystander]:
    """Return the bystanders that the current code is part of. Starting a run ends that status."""
    found, is_caller = [], False
    for frame in _outwards(sys._getframe()) if _known else ():
        if is_caller := is_caller or _is_in_a_run(frame):
            _known.pop(frame, None)
        elif bystander := _known.get(frame):
            found.append(bystander)
    return found


def guard(frame: FrameType, task: asyncio.Task[Any] | None, hooks: Iterable[Any]) -> Bystander:
    """Keep these hooks, and their patches, for as long as a frame runs."""
    with _lock:
        if not _known:
            sweeper = threading.Thread(target=_sweep, name="agent-evals-guard", daemon=True)
            Context().run(sweeper.start)
        bystander = _known.setdefault(frame, Bystander(task))
        bystander.guards = bystander.guards | {h.guards: (h, h.lease.hold()) for h in hooks}
    return bystander


def guard_all(hook: Any) -> None:
    """Guard each thread and task that runs the user's code, except those that wait on a queue."""
    global _lapses_at
    if hook.lapses:
        _lapses_at = time.monotonic() + LAPSE_SECONDS
    for frame, task, innermost in _candidates():
        if _module(innermost) not in ("queue", "asyncio.queues"):
            guard(frame, task, [hook])


def lift_lapsing_guards() -> None:
    global _lapses_at
    with _lock:
        _lapses_at = 0.0
        for found in _known.copy().values():
            found.guards = {key: pair for key, pair in found.guards.items() if not pair[0].lapses}


def guard_current(hooks: list[Any]) -> Bystander | None:
    """Guard this thread or task, unless it is the caller's."""
    stack = list(_outwards(sys._getframe()))
    known = [(frame, found.task, frame) for frame in stack if (found := _known.get(frame))]
    for frame, task, _ in known or _candidates():
        if frame in stack:
            return guard(frame, task, hooks)
    return None


def _sweep() -> None:
    while True:
        time.sleep(0.1)
        with _lock:
            if time.monotonic() > _lapses_at:
                lift_lapsing_guards()
            _forget_finished()
            if not _known:
                return


def _forget_finished() -> None:
    running = {frame for top in thread_frames().values() for frame in _outwards(top)}
    for frame, found in _known.copy().items():
        if not (_is_pending(found.task) if found.task else frame in running):
            _known.pop(frame, None)  # which releases its holds


def _is_pending(task: asyncio.Task[Any] | None) -> bool:
    return bool(task and not task.done() and not task.get_loop().is_closed())


def _candidates() -> Iterator[tuple[FrameType, asyncio.Task[Any] | None, FrameType]]:
    """Yield each possible bystander's outermost user frame, its task, and its innermost frame."""
    stacks = {thread: list(_outwards(top)) for thread, top in thread_frames().items()}
    flows = [(task, _frames_of(task, stacks.values())) for task in _all_tasks()]
    awaited: list[Any] = [task for task, frames in flows if any(map(_is_in_a_run, frames))]
    for thread, frames in stacks.items():
        if thread == threading.main_thread().ident or any(map(_is_in_a_run, frames)):
            awaited += _futures_in(frames)
        elif _SERVING.isdisjoint(_module(frame).partition(".")[0] for frame in frames):
            flows.append((None, frames))
    callers = _with_waiters(awaited)
    for task, frames in flows:
        users = [frame for frame in frames if is_users_file(frame.f_code.co_filename)]
        if users and task not in callers:
            yield users[-1], task, next(f for f in frames if _module(f) != "threading")


def _all_tasks() -> set[Any]:
    """Return the tasks of all loops, or only of this one if Python keeps no set of them."""
    names, loop = vars(asyncio.tasks), asyncio._get_running_loop()
    listed = names.get("_all_tasks") or names.get("_scheduled_tasks")
    tasks = {reference() for reference in listed.data.copy()} if listed else set()
    return {*filter(_is_pending, tasks), *(asyncio.all_tasks(loop) if loop else ())}


def _frames_of(task: asyncio.Task[Any], stacks: Iterable[list[FrameType]]) -> list[FrameType]:
    """Return a task's frames, from the innermost."""
    step: Any = task.get_coro()
    frames: list[FrameType] = []
    while inspect.iscoroutine(step) and (frame := step.cr_frame):
        for stack in stacks if step.cr_running else ():
            if frame in stack:
                return stack[: stack.index(frame) + 1] + frames
        step, frames = step.cr_await, [frame, *frames]
    return frames


def _futures_in(frames: list[FrameType]) -> Iterator[Any]:
    """Yield what a thread is working off: the main task of its loop, or a pool's job."""
    for frame in frames:
        if _module(frame).startswith(("asyncio.", "concurrent.futures.", "anyio.")):
            names = frame.f_locals
            yield from (names.get("task"), names.get("future"))
            yield getattr(names.get("work_item"), "future", None)


def _with_waiters(awaited: list[Any]) -> set[Any]:
    """Return these futures and all that wait for one, as through `gather` or a task group."""
    found = set()
    for future in awaited:  # it grows
        if isinstance(future, asyncio.Future | Future) and future not in found:
            found.add(future)
            pairs = getattr(future, "_callbacks", None) or ()
            for callback in (*(pair[0] for pair in pairs), *getattr(future, "_done_callbacks", ())):
                owner, bound = getattr(callback, "__self__", None), getattr(callback, "args", ())
                awaited += [owner, getattr(owner, "_parent_task", None), *bound]
                awaited += gc.get_referents(*getattr(callback, "__closure__", None) or ())
    return found
