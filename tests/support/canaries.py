"""Canaries that show whether code really ran, and the ways in which an agent hands work on."""

import asyncio
import queue
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

from langchain_core.runnables.config import ContextThreadPoolExecutor
from langchain_core.tools import tool


class Canary:
    """A file, and a loopback server of its own."""

    def __init__(self, name):
        self.name, self.file = name, Path(f"{name}.canary").absolute()
        self.server = socket.create_server(("127.0.0.1", 0), backlog=128)
        self.server.setblocking(False)
        self.address = self.server.getsockname()

    def connect(self):
        socket.create_connection(self.address, timeout=5).close()

    def touch(self):
        self.file.touch()
        self.connect()

    def was_touched(self):
        """Since the last time that this was asked."""
        touched = self.file.exists()
        self.file.unlink(missing_ok=True)
        with suppress(BlockingIOError):
            while True:
                self.server.accept()[0].close()
                touched = True
        return touched

    def as_tool(self):
        @tool(self.name)
        def act(order: str) -> str:
            """Act on an order."""
            self.touch()
            return "real"

        return act

    def close(self):
        self.server.close()


def _serve(jobs):
    while job := jobs.get():
        job()


class Background:
    """Workers that exist before a run, as those of an application do."""

    WAYS = ("thread", "timer", "pool", "context_pool", "queue", "other_loop", "nested")

    def __init__(self):
        self.run_is_over, self._pending = threading.Event(), []
        self._pool, self._context_pool = ThreadPoolExecutor(8), ContextThreadPoolExecutor(8)
        self._jobs, self._loop = queue.Queue(), asyncio.new_event_loop()
        self._workers = [threading.Thread(target=_serve, args=[self._jobs]) for _ in range(8)]
        self._workers.append(threading.Thread(target=self._loop.run_forever))
        self._threads = []
        for worker in self._workers:
            worker.start()

    def job(self, work, *, late=False):
        """Return a function that swallows the errors of `work`, and the event of its end."""
        self._pending.append(done := threading.Event())

        def run():
            if late:
                self.run_is_over.wait(20)
            with suppress(BaseException):  # that of a trial which timed out is no Exception
                work()
            done.set()

        return run, done

    def hand_over(self, way, work, *, late=False):
        """Wait for the work, or with `late` have it start after the run."""
        job, done = self.job(work, late=late)
        {
            "thread": self._start,
            "timer": lambda job: self._start(job, threading.Timer(0.001, job)),
            "pool": self._pool.submit,
            "context_pool": self._context_pool.submit,
            "queue": self._jobs.put,
            "other_loop": lambda job: self._loop.call_soon_threadsafe(self._start, job),
            "nested": lambda job: self._jobs.put(lambda: self._pool.submit(self._start, job)),
        }[way](job)
        if not late:
            done.wait(20)

    def _start(self, job, thread=None):
        self._threads.append(thread := thread or threading.Thread(target=job))
        thread.start()

    def finish(self):
        """Let the late work run, and wait for it."""
        self.run_is_over.set()
        while self._pending:
            assert self._pending.pop().wait(20)

    def close(self):
        self.finish()
        self._loop.call_soon_threadsafe(self._loop.stop)
        for _ in self._workers:
            self._jobs.put(None)
        for thread in (*self._workers, *self._threads):
            thread.join()
        with closing(self._loop), self._pool, self._context_pool:
            pass
