"""Let a time limit run out at a moment that the test chooses, however slow the machine is."""

import asyncio
import time
from types import SimpleNamespace

from agent_evals.adapters import trial
from agent_evals.adapters.kinds import servers
from agent_evals.runtime.threads import run_sync

TIMEOUT = 60  # longer than any stall of a busy machine


class Clock:
    """The clock of the shared event loop and of a trial's turns. It runs, and it can skip ahead."""

    def __init__(self, monkeypatch):
        async def running_loop():
            return asyncio.get_running_loop()

        self._loop, self._skipped = run_sync(running_loop()), 0
        monkeypatch.setattr(self._loop, "time", lambda: time.monotonic() + self._skipped)
        ahead = SimpleNamespace(perf_counter=lambda: time.perf_counter() + self._skipped)
        for module in (trial, servers):
            monkeypatch.setattr(module, "time", ahead)

    def skip(self, seconds=TIMEOUT):
        """Call it from any thread. It acts on the loop, so never while a timer is being set."""

        def add():
            self._skipped += seconds

        self._loop.call_soon_threadsafe(add)

    async def hang(self):
        """Use up the time, and wait to be cancelled."""
        self.skip()
        await asyncio.Event().wait()


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
