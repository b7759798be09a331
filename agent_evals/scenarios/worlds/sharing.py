"""Let trials take turns at a shared world or store, also across processes on one machine."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import Context
from pathlib import Path

from filelock import FileLock, Timeout

from agent_evals.adapters.interception.background import leased
from agent_evals.adapters.interception.handovers import FOLLOWING
from agent_evals.adapters.interception.patches import Lease
from agent_evals.adapters.stage import Stage, StageFault
from agent_evals.core.values import digest
from agent_evals.files.disk import machine_lock
from agent_evals.runtime.threads import is_abandoned

_POLL_SECONDS = 0.02

_holders: dict[str, asyncio.AbstractEventLoop] = {}  # the loop of the trial whose turn it is


class SharedResource:
    """A world or a store that only one trial may use at a time."""

    def __init__(self, kind: str, name: str) -> None:
        self._kind, self._key = kind, digest([str(Path.home()), kind, name])
        self._left_on_server: FileLock | None = None

    def _lock(self, purpose: str) -> FileLock:
        return machine_lock(f"{self._key}-{purpose}")

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Wait for this trial's turn. Raises StageFault if an earlier trial may still write."""
        lock, late_work = self._lock("turn"), self._lock("late")
        while not _try_lock(lock):
            if is_abandoned(_holders.get(self._key)):
                raise StageFault(
                    "a trial that blocked the event loop is still using what the trials share"
                )
            await asyncio.sleep(_POLL_SECONDS)
        _holders[self._key] = asyncio.get_running_loop()
        try:
            if not _try_lock(late_work):
                raise StageFault(
                    f"an earlier trial may still be acting on the shared {self._kind}; "
                    f"raise `timeout`, or give each trial a {self._kind} of its own"
                )
            late_work.release()
            yield
        finally:
            del _holders[self._key]
            lock.release()

    def watch(self, stage: Stage, turn: AsyncExitStack) -> None:
        """Follow the work that the trial starts from now on, and end `turn` only after it.

        If the trial times out or leaves work running, that work gets another `timeout` to end.
        If it runs longer, no trial gets a turn until it ends. Work on a server cannot be followed,
        so there a timeout ends all turns of this run.
        """
        work, trial = Lease(*FOLLOWING), asyncio.current_task()

        async def wait_for_late_work() -> None:
            is_unfinished = stage.recorder.is_abandoned or stage.has_unfinished_work
            if not is_unfinished or (trial and trial.cancelling()):
                return
            deadline = time.monotonic() + (stage.timeout or 0)
            while stage.agent.runs_here and work.is_held and time.monotonic() < deadline:
                await asyncio.sleep(_POLL_SECONDS)
            may_still_run = work.is_held or not stage.agent.runs_here
            if may_still_run and _try_lock(lock := self._lock("late")):
                if stage.agent.runs_here:
                    waiter = threading.Thread(target=_release_after, args=(work, lock), daemon=True)
                    Context().run(waiter.start)
                else:
                    self._left_on_server = lock

        turn.push_async_callback(wait_for_late_work)
        stage.exits.enter_context(leased(work))

    def finish(self) -> None:
        """Call this when the run has ended."""
        if self._left_on_server:
            self._left_on_server.release()


def _release_after(work: Lease, lock: FileLock) -> None:
    while work.is_held:
        time.sleep(5 * _POLL_SECONDS)
    lock.release()


def _try_lock(lock: FileLock) -> bool:
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return False
    except OSError as error:
        raise StageFault(f"trials cannot take turns through {lock.lock_file}: {error}") from None
    return True
