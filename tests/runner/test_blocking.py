"""An agent that hangs costs its own trial, and no more."""

import asyncio
import threading
import time
from types import SimpleNamespace

import pytest

from agent_evals import World, evaluate, load_run
from agent_evals.runner.execution import engine
from agent_evals.runtime import threads as event_loops

from clock import TIMEOUT, wait_until
from graphs import line, say

CASES = [{"id": text, "input": text, "expected": text} for text in ("first", "stuck", "last")]


@pytest.fixture
def release():
    event = threading.Event()
    yield event
    event.set()


@pytest.fixture
def block(monkeypatch):
    """Gives a function that blocks the loop for some seconds, by the supervisor's clock."""
    skipped = []
    ahead = SimpleNamespace(monotonic=lambda: time.monotonic() + sum(skipped))
    for module in (engine, event_loops):
        monkeypatch.setattr(module, "time", ahead)

    def block(seconds):
        own = event_loops._blocking.get()
        before = own.seconds
        wait_until(lambda: own.seconds > before)
        skipped.append(seconds)
        wait_until(lambda: own.seconds > before + seconds)

    return block


@pytest.fixture
def block_for_ever(block, release):
    def block_for_ever():
        if not release.is_set():
            block(TIMEOUT + engine.GRACE_SECONDS)
        return release.wait()

    return block_for_ever


def test_an_async_agent_that_blocks_the_loop_for_ever_times_out(release, block_for_ever):
    woke = threading.Event()

    async def agent(text):
        if text == "stuck":
            block_for_ever()
            woke.set()
        return text

    run = evaluate(agent, CASES, timeout=TIMEOUT, concurrency=1)
    outcomes = [(result.verdict, result.trace.status) for result in run.results]
    assert outcomes == [("pass", "ok"), ("fail", "timeout"), ("pass", "ok")]
    assert "blocked the event loop" in run.results[1].trace.error
    release.set()
    woke.wait()
    assert evaluate(agent, CASES).summary.passed == 3
    assert load_run(run.path).summary.passed == 2


def test_no_trial_finds_what_another_left_on_its_thread():
    memory = threading.local()

    def agent(text):
        memory.said = getattr(memory, "said", "") + text
        return memory.said

    assert evaluate(agent, CASES, concurrency=1).summary.passed == 3


@pytest.mark.parametrize("concurrency", [1, 3])
def test_trials_that_wait_for_a_blocked_world_are_not_blamed(concurrency, block_for_ever):
    asked = []

    def world(case):
        return World(read=dict)

    async def agent(text):
        asked.append(text)
        return block_for_ever()

    world.__qualname__ += f"{concurrency}"  # its lock is held until the agent is released
    run = evaluate(agent, CASES, timeout=TIMEOUT, concurrency=concurrency, world=world)
    assert [result.verdict for result in run.results] == ["fail", "unscored", "unscored"]
    assert (asked, "still using" in run.results[1].trace.fault) == (["first"], True)


def test_a_world_that_blocks_the_loop_is_no_fault_of_the_agent(block_for_ever):
    async def world(case):
        block_for_ever()

    run = evaluate(pytest.fail, CASES[:1], timeout=TIMEOUT, world=world)
    assert (run.results[0].verdict, run.summary.verdict) == ("unscored", "inconclusive")


def test_a_run_works_after_a_blocked_one_was_cancelled(release, monkeypatch):
    monkeypatch.setattr(event_loops, "CLOSING_SECONDS", 0.1)
    blocking = threading.Event()

    async def block():
        blocking.set()
        release.wait()

    async def cancel_it():
        task = asyncio.create_task(event_loops.on_shared_loop(block(), lambda seconds: False))
        await asyncio.to_thread(blocking.wait)
        task.cancel()
        await asyncio.wait([task])

    event_loops.run_sync(cancel_it(), supervises=True)
    assert evaluate(str.lower, CASES).summary.passed == 3


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)


def test_the_trials_beside_one_that_blocks_for_ever_are_left_to_resume(release, block_for_ever):
    began = set()

    async def agent(text):
        began.add(text)
        if text == "stuck":
            await until(lambda: len(began) == 3)
            block_for_ever()
        await until(release.is_set)
        return text

    run = evaluate(agent, CASES, timeout=TIMEOUT, out="run")
    assert [result.verdict for result in run.results] == ["unscored", "fail", "unscored"]
    release.set()
    run = evaluate(agent, CASES, timeout=TIMEOUT, out="run", resume=True)
    assert [result.verdict for result in run.results] == ["pass", "fail", "pass"]


@pytest.mark.parametrize("wrap", [lambda node: node, line], ids=["function", "graph"])
def test_the_time_that_one_trial_blocks_is_not_counted_against_the_others(
    wrap, block, clock, monkeypatch
):
    monkeypatch.setattr(engine, "GRACE_SECONDS", 2 * TIMEOUT)
    began, ended = set(), []

    async def agent(given):
        began.add(text := given if isinstance(given, str) else given["messages"][0].text)
        if text == "stuck":
            await until(lambda: len(began) == 3)
            block(1.5 * TIMEOUT)
            clock.skip(1.5 * TIMEOUT)
            await asyncio.sleep(0)
        else:
            await until(lambda: len(ended) == {"first": 1, "last": 2}[text])
        if text == "last":
            await clock.hang()
        return say(text)

    run = evaluate(wrap(agent), CASES, timeout=TIMEOUT, on_result=ended.append)
    assert [result.trace.status for result in run.results] == ["ok", "timeout", "timeout"]
