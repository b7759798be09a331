"""Callbacks, batches and thread pools that act for a trial, during its run or after it."""

import asyncio
import gc
import queue
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from multiprocessing.pool import ThreadPool
from socket import create_connection

import pytest

from agent_evals import evaluate
from agent_evals.adapters.interception import bystanders, unfinished
from agent_evals.adapters.interception.hooks import own_call_hooks

from graphs import line, result_of, say

CASE = {"input": "Go", "expected": {"must_include": ["Done"]}}
MOCKS = {"send_mail": {"returns": "mocked"}}
STRICT = {"replay": {"mode": "strict"}}


@pytest.fixture
def leases(monkeypatch):
    """Those of the trials that `doing` ran. A test ends only once all have been released."""
    monkeypatch.setattr(unfinished, "GRACE_SECONDS", 0)
    monkeypatch.setattr(bystanders, "guard_all", id)  # another test may have left a thread
    yield (held := [])
    deadline = time.monotonic() + 60
    while any(lease.is_held for lease in held):
        assert time.monotonic() < deadline
        time.sleep(0.05)
        gc.collect()


@pytest.fixture
def doing(leases):
    def run(work, **settings):
        def node(state):
            leases.extend(hook.lease for hook in own_call_hooks())
            work()
            return say("Done.")

        if settings == STRICT:
            result_of(line(lambda state: say("Done.")), CASE, replay={"mode": "record"})
        return result_of(line(node), CASE, **settings)

    return run


@pytest.fixture(params=["mock", "strict"])
def guarded(request, mail, doing):
    """A real effect that swallows its error, and a way to run a node under the guard against it."""
    is_mocked = request.param == "mock"
    act = partial(mail.as_tool().invoke, "A1") if is_mocked else mail.connect

    def effect(*_):
        with suppress(Exception):
            act()

    return effect, partial(doing, **{"mocks": MOCKS} if is_mocked else STRICT)


@contextmanager
def thread_pool():
    pool = ThreadPool(1)
    try:
        yield pool
    finally:
        pool.close()
        pool.join()


def test_the_callback_of_a_pools_job_is_guarded_after_the_run(mail, guarded):
    (effect, run), run_is_over = guarded, threading.Event()
    with ThreadPoolExecutor(1) as pool:
        try:
            run(lambda: pool.submit(run_is_over.wait).add_done_callback(effect))
        finally:
            run_is_over.set()
    assert not mail.was_touched()


@pytest.mark.parametrize("kind", ["task", "future"])
def test_a_callback_on_a_loop_is_guarded_after_the_run(mail, guarded, kind):
    (effect, run), called = guarded, []
    with closing(asyncio.new_event_loop()) as loop:
        run_is_over = loop.create_future()

        async def wait():
            await run_is_over

        def add():
            awaited = loop.create_task(wait()) if kind == "task" else run_is_over
            awaited.add_done_callback(lambda _: (effect(), called.append(kind), loop.stop()))

        run(add)
        run_is_over.set_result(None)
        loop.run_forever()
    assert (called, mail.was_touched()) == ([kind], False)


def test_a_callback_gets_the_mock_of_its_trial_and_the_callers_own_gets_the_tool(mail, doing):
    send_mail, future, results = mail.as_tool(), Future(), []

    def add():
        future.add_done_callback(lambda done: results.append(send_mail.invoke(done.result())))

    assert doing(add, mocks=MOCKS).verdict == "pass"
    add()
    future.set_result("A1")
    assert results == ["mocked", "real"]


def test_an_async_node_may_add_and_remove_callbacks():
    async def node(state):
        called, task = [], asyncio.create_task(asyncio.sleep(0, "Done."))
        task.add_done_callback(called.append)
        task.add_done_callback(called.remove)
        assert task.remove_done_callback(called.remove) == 1
        await asyncio.wait([task])
        return say(called[0].result())

    assert result_of(line(node), CASE, replay={"mode": "record"}).verdict == "pass"


class Worker:
    """Polls for jobs and calls them. When it is due or stopped, it calls `flush` and ends."""

    def __init__(self, flush=list):
        self.jobs, self.flush, self.is_due = queue.Queue(), flush, threading.Event()
        self.thread = threading.Thread(target=self.serve)

    def serve(self):
        while not self.is_due.is_set():
            with suppress(queue.Empty):
                if (job := self.jobs.get(timeout=0.01)) is None:
                    break
                job()
        with suppress(queue.Empty):
            self.jobs.get_nowait()
        self.flush()

    def do(self, job):
        """Return the job's result."""
        done = queue.SimpleQueue()
        self.jobs.put(lambda: done.put(job()))
        return done.get(timeout=60)

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, *_):
        self.is_due.set()
        self.thread.join()


@pytest.mark.parametrize("when", ["idle", "stopped"])
def test_a_batch_that_is_sent_after_the_run_is_refused(mail, guarded, when):
    effect, run = guarded
    with Worker(effect) as worker:
        run(lambda: worker.do(list))
        if when == "stopped":
            worker.jobs.put(None)
            worker.thread.join()
    assert not mail.was_touched()
    effect()
    assert mail.was_touched()


def test_a_worker_that_polls_serves_later_trials_and_the_caller(mail, doing):
    send_mail, results = mail.as_tool(), []

    def send():
        results.append(worker.do(partial(send_mail.invoke, "A1")))

    with Worker() as worker:
        doing(send, mocks=MOCKS)
        doing(send)
        send()
    assert results == ["mocked", "real", "real"]


@pytest.mark.parametrize("method", ["apply", "map", "imap"])
def test_a_thread_pool_reaches_nothing_though_its_job_is_a_librarys(mail, doing, method):
    def work():
        with suppress(OSError):
            made = getattr(pool, method)(create_connection, [mail.address])
            (made if method == "apply" else next(iter(made))).close()

    with thread_pool() as pool:
        assert "blocked the node n0" in doing(work, **STRICT).trace.fault
        assert not mail.was_touched()
        work()
        assert mail.was_touched()


@pytest.mark.parametrize("method", ["apply_async", "map_async"])
def test_a_thread_pools_jobs_are_guarded_after_the_run(mail, guarded, method):
    (effect, run), run_is_over = guarded, threading.Event()
    with thread_pool() as pool:
        pool.apply_async(run_is_over.wait)
        try:
            run(lambda: getattr(pool, method)(effect, ["A1", "B2"]))
        finally:
            run_is_over.set()
    assert not mail.was_touched()


@pytest.mark.parametrize("method", ["apply_async", "map_async"])
@pytest.mark.parametrize(("job", "kind"), [(str, "callback"), (int, "error_callback")])
def test_a_thread_pools_callback_is_guarded_after_the_run(mail, guarded, method, job, kind):
    (effect, run), run_is_over = guarded, threading.Event()
    with thread_pool() as pool:
        pool.apply_async(run_is_over.wait)
        try:
            run(lambda: getattr(pool, method)(job, ["A1"], **{kind: effect}))
        finally:
            run_is_over.set()
    assert not mail.was_touched()


def test_a_thread_pool_uses_the_mocks_of_the_trial_that_gave_the_job(mail):
    send_mail = mail.as_tool()
    cases = [
        {"input": f"Go {n}", "expected": {"must_include": [f"own {n}"]}}
        | {"mocks": {"send_mail": {"returns": f"own {n}"}}}
        for n in range(2)
    ]
    with thread_pool() as pool:
        run = evaluate(line(lambda state: say(pool.map(send_mail.invoke, "AB")[1])), cases)
        assert pool.apply(send_mail.invoke, ["A1"]) == "real"
    assert [(r.verdict, len(r.trace.tool_calls)) for r in run.results] == [("pass", 2)] * 2
