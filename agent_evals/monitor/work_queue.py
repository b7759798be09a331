"""A bounded queue of jobs with its own worker threads."""

import os
import threading
import time
from collections.abc import Callable
from queue import Full, Queue

Job = Callable[[], object]

LAST_SECONDS = 2  # always allowed for saving counts and sending alerts when a monitor closes


def with_grace(deadline: float) -> float:
    """Return the deadline, or `LAST_SECONDS` from now if that is later."""
    return max(deadline, time.monotonic() + LAST_SECONDS)


class WorkQueue:
    def __init__(self, size: int, workers: int, on_fault: Callable[[BaseException], None]) -> None:
        self._size, self._workers, self._on_fault = size, workers, on_fault
        self._jobs: Queue[Job | None] = Queue(size)
        self._process: int | None = None
        self._starting = threading.Lock()

    def offer(self, job: Job) -> bool:
        """Queue a job without blocking or raising. Return whether there was room."""
        try:
            if self._process != os.getpid():  # threads do not survive a server's fork
                self._start()
            self._jobs.put_nowait(job)
        except (Full, RuntimeError):
            return False
        return True

    def _start(self) -> None:
        with self._starting:
            if self._process != os.getpid():
                self._jobs = Queue(self._size)
                for _ in range(self._workers):
                    threading.Thread(target=self._work, args=[self._jobs], daemon=True).start()
                self._process = os.getpid()

    def _work(self, jobs: "Queue[Job | None]") -> None:
        while (job := jobs.get()) is not None:
            try:
                job()
            except BaseException as error:
                self._on_fault(error)
            finally:
                jobs.task_done()
        jobs.put(None)  # for the next worker

    def close(self, deadline: float) -> int:
        """Wait for the jobs until the deadline, and return how many were not done."""
        jobs = self._jobs
        if self._process != os.getpid():
            return 0
        with jobs.all_tasks_done:
            jobs.all_tasks_done.wait_for(
                lambda: not jobs.unfinished_tasks, deadline - time.monotonic()
            )
            left, self._process = jobs.unfinished_tasks, None
            jobs.queue.clear()
        jobs.put(None)
        return left
