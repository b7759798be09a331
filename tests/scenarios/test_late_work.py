"""Work that outlives the timeout of its trial."""

import asyncio
import threading
import time

import pytest

from agent_evals import World, evaluate

from graphs import line, result_of


@pytest.mark.parametrize("kind", ["sync", "async", "async without a pause"])
def test_an_endless_stream_is_closed_at_the_timeout(kind):
    closed, tick = threading.Event(), threading.Event()

    def sync(text):
        try:
            while not tick.wait(0.005):
                yield "and so on "
        finally:
            closed.set()

    async def asynchronous(text):
        try:
            while True:
                if kind == "async":
                    await asyncio.sleep(0.005)
                yield "and so on "
        finally:
            closed.set()

    case = {"input": "Talk.", "expected": {"must_include": "the end"}}
    result = result_of(sync if kind == "sync" else asynchronous, case, timeout=0.2)
    assert (result.trace.status, closed.wait(30)) == ("timeout", True)


CANCELLED = {"world": {"status": "cancelled"}}


def slow_then(second):
    return [{"id": text, "input": text, "expected": CANCELLED} for text in ("slow", second)]


def verdicts(run):
    return [result.verdict for result in run.results]


def late_writer(kind, shop, may_write):
    """An agent that cancels at once, never, or, for "slow", when it may."""

    def work(text):
        if text == "slow":
            may_write()
        if text != "idle":
            shop["status"] = "cancelled"
        return "Done."

    async def in_task(text):
        return await asyncio.shield(asyncio.create_task(asyncio.to_thread(work, text)))

    def node(state):
        return {"messages": [("ai", work(state["messages"][-1].text))]}

    return {"function": work, "task": in_task, "graph": line(node)}[kind]


def shared_world(shop):
    def world(case):
        shop["status"] = "pending"
        return World(lambda: dict(shop))

    return world


@pytest.mark.lengthy
@pytest.mark.parametrize("kind", ["function", "task", "graph"])
@pytest.mark.parametrize(("second", "verdict"), [("idle", "fail"), ("quick", "pass")])
def test_the_next_trial_waits_for_a_late_write(kind, second, verdict):
    shop = {}
    agent = late_writer(kind, shop, lambda: time.sleep(2.3))
    run = evaluate(agent, slow_then(second), world=shared_world(shop), timeout=2, concurrency=1)
    assert (verdicts(run), run.summary.warnings) == (["fail", verdict], [])


@pytest.mark.lengthy
def test_no_trial_is_scored_on_a_shared_world_until_hung_work_ends():
    shop, released = {}, threading.Event()
    agent, world = late_writer("function", shop, released.wait), shared_world(shop)
    try:
        run = evaluate(agent, slow_then("quick"), world=world, timeout=1, concurrency=1)
    finally:
        released.set()
    assert verdicts(run) == ["fail", "unscored"]
    assert "timed out may still be acting" in run.results[1].trace.fault
    time.sleep(1)
    assert verdicts(evaluate(agent, slow_then("quick")[1:], world=world)) == ["pass"]


@pytest.mark.lengthy
def test_hung_work_costs_nothing_where_each_trial_has_its_own_world():
    released = threading.Event()

    def world(case):
        shop = {"status": "pending"}
        return World(lambda: shop, agent=late_writer("function", shop, released.wait))

    try:
        run = evaluate(None, slow_then("quick"), world=world, timeout=1, concurrency=1)
    finally:
        released.set()
    assert verdicts(run) == ["fail", "pass"]
