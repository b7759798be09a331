"""An agent that hangs costs its own trial, and no more."""

import asyncio
import threading
import time

import pytest

from agent_evals import World, evaluate, load_run
from agent_evals.runner.execution import engine
from agent_evals.runtime import threads as event_loops

from graphs import line, say

CASES = [{"id": text, "input": text, "expected": text} for text in ("first", "stuck", "last")]


@pytest.fixture
def release():
    event = threading.Event()
    yield event
    event.set()


def test_an_async_agent_that_blocks_the_loop_for_ever_times_out(release, monkeypatch):
    monkeypatch.setattr(engine, "GRACE_SECONDS", 0)
    woke = threading.Event()

    async def agent(text):
        if text == "stuck":
            release.wait()
            woke.set()
        return text

    run = evaluate(agent, CASES, timeout=1, concurrency=1)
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
def test_trials_that_wait_for_a_blocked_world_are_not_blamed(concurrency, release, monkeypatch):
    monkeypatch.setattr(engine, "GRACE_SECONDS", 0)
    asked = []

    def world(case):
        return World(read=dict)

    async def agent(text):
        asked.append(text)
        return release.wait()

    world.__qualname__ += f"{concurrency}"  # its lock is held until the agent is released
    run = evaluate(agent, CASES, timeout=1, concurrency=concurrency, world=world)
    assert [result.verdict for result in run.results] == ["fail", "unscored", "unscored"]
    assert (asked, "still using" in run.results[1].trace.fault) == (["first"], True)


def test_a_world_that_blocks_the_loop_is_no_fault_of_the_agent(release, monkeypatch):
    monkeypatch.setattr(engine, "GRACE_SECONDS", 0)

    async def world(case):
        release.wait()

    run = evaluate(pytest.fail, CASES[:1], timeout=1, world=world)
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


@pytest.mark.lengthy
def test_the_trials_beside_one_that_blocks_for_ever_are_left_to_resume(release, monkeypatch):
    monkeypatch.setattr(engine, "GRACE_SECONDS", 0)

    async def agent(text):
        await asyncio.sleep(0.1 if text == "stuck" else 0.3)
        if text == "stuck":
            release.wait()
        return text

    run = evaluate(agent, CASES, timeout=1, out="run")
    assert [result.verdict for result in run.results] == ["unscored", "fail", "unscored"]
    release.set()
    run = evaluate(agent, CASES, timeout=1, out="run", resume=True)
    assert [result.verdict for result in run.results] == ["pass", "fail", "pass"]


@pytest.mark.lengthy
@pytest.mark.parametrize("wrap", [lambda node: node, line], ids=["function", "graph"])
def test_the_time_that_one_trial_blocks_is_not_counted_against_the_others(wrap):
    async def agent(given):
        text = given if isinstance(given, str) else given["messages"][0].text
        await asyncio.sleep(0.1)
        if text == "stuck":
            time.sleep(1.5)
        await asyncio.sleep(60 if text == "last" else 0.1)
        return say(text)

    run = evaluate(wrap(agent), CASES, timeout=1)
    assert [result.trace.status for result in run.results] == ["ok", "timeout", "timeout"]
