"""Threads and tasks that may have a trial's work stay guarded, and the caller is free."""

import asyncio
import logging
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from types import SimpleNamespace

import pytest
from canaries import Canary

from agent_evals import aevaluate, evaluate
from agent_evals.adapters.interception import bystanders, unfinished
from agent_evals.adapters.interception.hooks import own_call_hooks

from clock import wait_until
from graphs import line, result_of, say

CASE = {"input": "Go", "expected": {"must_include": ["Done"]}}
MOCKS = {"send_mail": {"returns": "mocked"}}


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(unfinished, "GRACE_SECONDS", 0)


@pytest.fixture(params=["mock", "strict"])
def guard(request):
    if request.param == "mock":
        return {"mocks": MOCKS}
    result_of(doing(list), CASE, replay={"mode": "record"})
    return {"replay": {"mode": "strict"}}


def doing(work):
    return line(lambda state: (work(), say("Done."))[1])


def quietly(work, *args):
    with suppress(Exception):
        work(*args)


class Outbox:
    """A list that is polled. It is sent only when it is due, so that a test chooses the moment."""

    def __init__(self, mail: Canary):
        self.tool, self.orders, self.is_due, self.is_open = mail.as_tool(), [], False, True

    def add(self):
        self.orders.append("A1")

    def due(self):
        while self.is_due and self.orders:
            yield self.orders[0]
            self.orders.pop(0)

    async def poll(self, way="invoke"):
        while self.is_open:
            for order in self.due():
                with suppress(Exception):
                    if way == "invoke":
                        self.tool.invoke(order)
                    elif way == "gather":
                        await asyncio.gather(self.tool.ainvoke(order))
                    else:
                        await asyncio.to_thread(self.tool.func, order)
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.Event().wait(), 0.005)

    def poll_in_thread(self, way="invoke"):
        while self.is_open:
            for order in self.due():
                if way == "batch":
                    quietly(self.tool.batch, [order, order])
                elif way == "run":
                    quietly(asyncio.run, self.tool.ainvoke(order))
                else:
                    quietly(self.tool.invoke, order)
            time.sleep(0.005)

    def flush(self):
        self.is_due = True
        wait_until(lambda: not self.orders)
        self.is_due = False

    @contextmanager
    def polled(self, poll):
        (thread := threading.Thread(target=poll)).start()
        try:
            yield
        finally:
            self.is_open = False
            thread.join()


@pytest.fixture
def outbox(mail):
    made = Outbox(mail)
    yield made
    made.is_open = False


@pytest.mark.parametrize("way", ["invoke", "gather", "function"])
def test_an_outbox_that_a_task_on_the_callers_loop_polls_is_not_sent(mail, outbox, guard, way):
    async def main():
        poller = asyncio.create_task(outbox.poll(way))
        await aevaluate(doing(outbox.add), [CASE], **guard)
        await asyncio.to_thread(outbox.flush)
        poller.cancel()

    asyncio.run(main())
    if way == "function" and "replay" in guard:
        mail.file.unlink()  # a plain function is only kept off the network
    assert not mail.was_touched()


@pytest.mark.parametrize("way", ["invoke", "batch", "run", "loop"])
def test_an_outbox_that_a_thread_polls_is_not_sent(mail, outbox, guard, way):
    on_a_loop = partial(asyncio.run, outbox.poll()) if way == "loop" else None
    with outbox.polled(on_a_loop or partial(outbox.poll_in_thread, way)):
        result_of(doing(outbox.add), CASE, **guard)
        outbox.flush()
    assert not mail.was_touched()


@pytest.mark.parametrize("when", ["during", "after"])
@pytest.mark.parametrize("kind", ["thread", "task"])
def test_a_poller_that_a_live_run_started_is_guarded_for_a_later_one(mail, outbox, kind, when):
    async def start(state):
        if kind == "task":
            started.append(asyncio.create_task(outbox.poll("gather")))
        else:
            threading.Thread(target=outbox.poll_in_thread).start()
        return say("Done.")

    started = []
    result_of(line(start), CASE)
    agent = doing(lambda: outbox.add() or (when == "during" and outbox.flush()))
    result = result_of(agent, CASE, mocks=MOCKS)
    outbox.flush()
    assert not mail.was_touched()
    assert result.verdict == {"during": "unscored", "after": "pass"}[when]


@pytest.mark.parametrize("expected", ["Done", "Sent"])
def test_a_live_trial_whose_work_may_have_been_refused_is_unscored(mail, outbox, guard, expected):
    case = {"input": "Go", "expected": {"must_include": [expected]}}
    with outbox.polled(outbox.poll_in_thread):
        result_of(doing(outbox.add), CASE, **guard)
        result = result_of(doing(lambda: outbox.add() or outbox.flush()), case)
        assert result_of(doing(list), CASE).verdict == "pass"
    assert (result.verdict, mail.was_touched()) == ("unscored", False)
    assert "restart" in result.trace.fault


def test_a_poller_may_use_other_tools_and_one_that_starts_later_is_free(mail, outbox):
    other = Outbox(mail)
    other.tool.name = "log"
    with other.polled(other.poll_in_thread):
        result_of(doing(other.add), CASE, mocks={"send_mail": {"returns": "", "dynamic": True}})
        other.flush()
        assert mail.was_touched()
        with outbox.polled(outbox.poll_in_thread):
            outbox.add()
            outbox.flush()
    assert mail.was_touched()


@pytest.fixture
def strict():
    result_of(doing(list), CASE, replay={"mode": "record"})
    return {"replay": {"mode": "strict"}}


@pytest.mark.parametrize("until", ["a live trial", "time has passed"])
def test_a_poller_gets_the_network_back_and_no_tool(mail, outbox, strict, until, monkeypatch):
    def reaches(send):
        outbox.tool = SimpleNamespace(invoke=send)
        outbox.add()
        outbox.flush()
        return mail.was_touched()

    def beat(_):
        mail.connect()

    with outbox.polled(outbox.poll_in_thread):
        result_of(doing(list), CASE, **strict)
        time.sleep(0.15)
        assert not reaches(beat)
        if until == "a live trial":
            assert result_of(doing(partial(reaches, beat)), CASE).verdict == "pass"
        else:
            monkeypatch.setattr(bystanders, "LAPSE_SECONDS", 0)
            result_of(doing(list), CASE, **strict)
        wait_until(lambda: reaches(beat))
        assert not reaches(mail.as_tool().invoke)


@pytest.mark.parametrize("way", ["invoke", "run"])
def test_a_poller_reaches_no_model_until_a_live_trial(outbox, strict, server, way):
    from langchain_openai import ChatOpenAI

    outbox.tool = ChatOpenAI(model="m", base_url=server.url, api_key="none", max_retries=0)
    with outbox.polled(partial(outbox.poll_in_thread, way)):
        result_of(doing(outbox.add), CASE, **strict)
        outbox.flush()
        assert not server.requests
        assert result_of(doing(lambda: outbox.add() or outbox.flush()), CASE).verdict == "pass"
    assert len(server.requests) == 1


@pytest.mark.parametrize("item", ["A1", logging.makeLogRecord({})], ids=["job", "log record"])
def test_only_a_worker_that_may_keep_a_job_stays_off_the_network(mail, strict, item):
    jobs = queue.Queue()

    def add():
        jobs.put(item)
        jobs.join()

    with batching(lambda _: mail.connect(), jobs):
        result_of(doing(add), CASE, **strict)
        verdict = result_of(doing(add), CASE).verdict
    assert (verdict, mail.was_touched()) == (
        ("unscored", False) if item == "A1" else ("pass", True)
    )


def test_one_trials_guard_is_kept_and_only_until_the_poller_returns(mail, outbox):
    leases = []
    agent = doing(lambda: leases.extend(hook.lease for hook in own_call_hooks()))
    with ThreadPoolExecutor(1) as pool:
        poller = pool.submit(outbox.poll_in_thread)
        try:
            evaluate(agent, [CASE], mocks=MOCKS, repeats=5, concurrency=1)
            wait_until(lambda: sum(lease.is_held for lease in leases) == 1)
        finally:
            outbox.is_open = False
        poller.result()
        assert pool.submit(outbox.tool.invoke, "A1").result() == "real"
        wait_until(lambda: not any(lease.is_held for lease in leases))


@contextmanager
def batching(send, jobs):
    """Run a worker that waits with no timeout, and sends two jobs at a time or its last one."""

    def serve():
        batch = []
        while True:
            batch.append(jobs.get())
            if (is_last := batch[-1] is None) or len(batch) == 2:
                for job in filter(None, batch):
                    quietly(job if callable(job) else partial(send, job))
                batch.clear()
            jobs.task_done()
            if is_last:
                return

    (thread := threading.Thread(target=serve)).start()
    try:
        yield
    finally:
        jobs.put(None)
        thread.join()


@pytest.mark.parametrize("kind", ["data", "function"])
@pytest.mark.parametrize("then", ["stop", "own job", "live trial"])
def test_a_batch_that_holds_a_trials_job_is_not_sent(mail, guard, then, kind):
    send, jobs = mail.as_tool().invoke, queue.Queue()

    def add():
        jobs.put("A1" if kind == "data" else lambda: send("A1"))
        jobs.join()

    with batching(send, jobs):
        result_of(doing(add), CASE, **guard)
        if then == "own job":
            add()
        elif then == "live trial":
            assert result_of(doing(add), CASE).verdict == "unscored"
    assert not mail.was_touched()


def test_a_batch_of_a_task_is_not_sent(mail, guard):
    send_mail = mail.as_tool()

    async def main():
        async def serve():
            batch = []
            while len(batch) < 2:
                batch.append(await jobs.get())
            await send_mail.abatch(batch, return_exceptions=True)

        async def node(state):
            await jobs.put("A1")
            return say("Done.")

        jobs = asyncio.Queue()
        worker = asyncio.create_task(serve())
        await aevaluate(line(node), [CASE], **guard)
        await jobs.put("B2")
        await worker

    asyncio.run(main())
    assert not mail.was_touched()


@pytest.mark.parametrize("first", ["a call", "a function"])
def test_a_worker_that_has_done_a_trials_job_serves_others(mail, guard, first):
    send, jobs = mail.as_tool().invoke, queue.Queue()

    def serve():
        while job := jobs.get():
            quietly(job if callable(job) else partial(send, job))
            jobs.task_done()

    def add(job="A1"):
        jobs.put(job)
        jobs.join()

    (thread := threading.Thread(target=serve)).start()
    try:
        result_of(doing(add if first == "a call" else lambda: add(lambda: None)), CASE, **guard)
        assert not mail.was_touched()
        assert (result_of(doing(add), CASE).verdict, mail.was_touched()) == ("pass", True)
        add()
        assert mail.was_touched()
    finally:
        jobs.put(None)
        thread.join()


WAITS = ["await", "gather", "wait_for", "wait", "group", "to_thread", "executor", "sync"]


@pytest.mark.parametrize("way", WAITS)
def test_each_task_that_waits_for_the_run_is_free(mail, guard, way):
    send_mail, results = mail.as_tool(), []
    run = partial(aevaluate, doing(list), [CASE], **guard)
    run_sync = partial(evaluate, doing(list), [CASE], **guard)

    async def handler():
        if way == "sync":
            run_sync()
        elif way == "group":
            async with asyncio.TaskGroup() as group:
                group.create_task(run())
        else:
            await {
                "await": run,
                "gather": lambda: asyncio.gather(run(), run()),
                "wait_for": lambda: asyncio.wait_for(run(), 60),
                "wait": lambda: asyncio.wait([asyncio.create_task(run())]),
                "to_thread": partial(asyncio.to_thread, run_sync),
                "executor": partial(asyncio.get_running_loop().run_in_executor, None, run_sync),
            }[way]()
        results.append(await send_mail.ainvoke("A1"))

    async def outer():
        await asyncio.create_task(handler())
        results.append(send_mail.invoke("A1"))

    async def main():
        task = asyncio.create_task(outer())
        while not task.done():
            await asyncio.sleep(0.01)
        results.append(send_mail.invoke("A1"))
        await task

    asyncio.run(main())
    assert results == ["real"] * 3


def test_tasks_that_take_turns_at_runs_are_free(mail):
    send_mail, turn = mail.as_tool(), asyncio.Lock()

    async def suite(**settings):
        async with turn:
            run = await aevaluate(doing(partial(send_mail.invoke, "A1")), [CASE], **settings)
            return run.results[0].trace.tool_calls[0].result, send_mail.invoke("A1")

    async def main():
        return await asyncio.gather(suite(mocks=MOCKS), suite(mocks=MOCKS), suite())

    assert asyncio.run(main()) == [("mocked", "real"), ("mocked", "real"), ("real", "real")]
