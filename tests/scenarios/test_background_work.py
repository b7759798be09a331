"""Mocks and strict replay follow an agent's work into the background, and outlive its trial."""

import asyncio
import importlib
import multiprocessing
import queue
import threading
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pytest
from canaries import Background

from agent_evals import aevaluate, evaluate
from agent_evals.adapters.interception.background import is_foreign
from agent_evals.adapters.interception.hooks import Hook
from agent_evals.adapters.interception.install import intercepting

from graphs import line, result_of, say

CASE = {"input": "Go", "expected": {"must_include": ["Done"]}}
MOCKS = {"send_mail": {"returns": "mocked"}}


@pytest.fixture
def background():
    with closing(Background()) as workers:
        yield workers


@pytest.mark.parametrize("guard", ["mock", "strict"])
@pytest.mark.parametrize("way", Background.WAYS)
@pytest.mark.lengthy
def test_a_tool_that_is_called_after_the_run_does_not_run(mail, background, way, guard):
    send_mail = mail.as_tool()

    def reply(state, config):
        given = config if way == "timer" else None
        background.hand_over(way, lambda: send_mail.invoke("A1", given), late=True)
        return say("Done.")

    if guard == "strict":
        result_of(line(lambda state: say("Done.")), CASE, replay={"mode": "record"})
    settings = {"mocks": MOCKS} if guard == "mock" else {"replay": {"mode": "strict"}}
    result_of(line(reply), CASE, **settings)
    assert (send_mail.invoke("A1"), mail.was_touched()) == ("real", True)  # the caller is free
    background.finish()
    assert not mail.was_touched()


@pytest.mark.lengthy
def test_a_task_that_outlives_the_run_is_still_mocked(mail):
    send_mail, tasks = mail.as_tool(), []

    async def main():
        run_is_over = asyncio.Event()

        async def later():
            await run_is_over.wait()
            return await send_mail.ainvoke("A1")

        async def reply(state):
            tasks.append(asyncio.create_task(later()))
            return say("Done.")

        await aevaluate(line(reply), [CASE], mocks=MOCKS)
        run_is_over.set()
        await asyncio.gather(*tasks, return_exceptions=True)

    asyncio.run(main())
    assert (len(tasks), mail.was_touched()) == (1, False)


@pytest.mark.parametrize("way", Background.WAYS)
@pytest.mark.lengthy
def test_shared_workers_use_the_mocks_of_the_trial_that_gave_the_job(
    mail, background, way, patient
):
    send_mail = mail.as_tool()

    def reply(state):
        results = []
        background.hand_over(way, lambda: results.append(send_mail.invoke("A1")))
        return say(results[0])

    cases = [
        {"input": f"Go {n}", "expected": {"must_include": [f"own {n}" if n % 2 else "real"]}}
        | ({"mocks": {"send_mail": {"returns": f"own {n}"}}} if n % 2 else {})
        for n in range(4)
    ]
    run = evaluate(line(reply), cases)
    assert [(r.verdict, len(r.trace.tool_calls)) for r in run.results] == [("pass", 1)] * 4
    assert run.summary.warnings == []


def test_the_callers_threads_are_foreign_again_after_a_hook():
    class Following(Hook):
        follows_calls = True

    with intercepting(Following()):
        assert not is_foreign()
    assert is_foreign()


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.lengthy
def test_a_worker_that_cannot_be_followed_is_refused(mail, late):
    send_mail, jobs, run_is_over = mail.as_tool(), queue.SimpleQueue(), threading.Event()

    def work():
        order = jobs.get()
        assert not late or run_is_over.wait(20)
        with suppress(Exception):
            send_mail.invoke(order)

    def reply(state):
        jobs.put("A1")
        worker.join(0 if late else 20)
        return say("Done.")

    (worker := threading.Thread(target=work)).start()
    result = result_of(line(reply), CASE, mocks=MOCKS)
    run_is_over.set()
    worker.join()
    assert not mail.was_touched()
    assert late or "a thread that no trial started" in result.trace.fault


JOBS = """
from contextlib import suppress
from pathlib import Path
from langchain_core.tools import tool

@tool
def send_mail() -> None:
    "Send it."
    Path("sent").touch()

def send():
    with suppress(Exception):
        send_mail.invoke({})
"""


@pytest.mark.parametrize("way", ["process", "executor", "pool"])
@pytest.mark.slow
def test_a_mocked_tool_does_not_run_in_another_process(way, monkeypatch):
    Path(f"jobs_of_{way}.py").write_text(JOBS)
    monkeypatch.syspath_prepend(Path.cwd())
    send = importlib.import_module(f"jobs_of_{way}").send
    spawn = multiprocessing.get_context("spawn")

    def run(job):
        if way == "process":
            (child := spawn.Process(target=job)).start()
            return child.join()
        return pool.apply(job) if way == "pool" else pool.submit(job).result()

    def result_with(job):
        mocks = {"send_mail": {"returns": "mocked", "dynamic": True}}
        return result_of(line(lambda state: run(job) or say("Done.")), CASE, mocks=mocks)

    with spawn.Pool(1) if way == "pool" else ProcessPoolExecutor(1, spawn) as pool:
        assert "called in another process" in result_with(send).trace.fault
        assert not Path("sent").exists()
        if way != "process":
            assert result_with(list).verdict == "pass"
            run(send)  # the worker is free again
            assert Path("sent").exists()
