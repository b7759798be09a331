"""After a full disk or a signal, resuming runs what is missing and the agent is not blamed."""

import asyncio
import errno
import os
import signal
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

import pytest
from langchain_core.language_models import FakeListChatModel
from langchain_core.tools import tool

from agent_evals import aevaluate, evaluate, load_run

from helpers import write_lines

CASES = [{"id": name, "input": name, "expected": {"output": "saved"}} for name in "abcd"]


def save(text):
    """Save a note."""
    if text == "b" and Path("full").exists():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    return "saved"


def wraps_the_error(text):
    try:
        return save(text)
    except OSError as error:
        raise RuntimeError("no note") from error


def apologises(text):
    try:
        return tool(save).invoke({"text": text})
    except OSError:
        return "Sorry."


@pytest.mark.parametrize("agent", [save, wraps_the_error, apologises])
def test_a_trial_that_found_the_disk_full_is_unscored_and_runs_again(agent):
    Path("full").touch()
    first = evaluate(agent, CASES, out="run")
    assert [result.verdict for result in first.results] == ["pass", "unscored", "pass", "pass"]
    assert "the disk was full" in first.results[1].trace.fault
    Path("full").unlink()
    assert evaluate(agent, CASES, out="run", resume=True).summary.passed == 4


def test_another_os_error_is_the_agents():
    assert evaluate(lambda text: Path(text).read_text(), CASES).summary.failed == 4


def test_lines_that_were_cut_short_in_any_file_are_left_out():
    def agent(text):
        return FakeListChatModel(responses=["saved"]).invoke(
            [("system", f"Sé breve: {text}"), text]
        )

    evaluate(agent, CASES, out="run", concurrency=1)
    for name, whole in {"results": 2, "prompts": 2, "sources": 1}.items():
        path = Path(f"run/{name}.jsonl")
        lines = path.read_bytes().splitlines(keepends=True)
        path.write_bytes(b"".join(lines[:whole]) + '{"id": "é'.encode()[:-1])
    assert evaluate(agent, CASES, out="run", resume=True).summary.passed == 4
    assert load_run("run").results[3].trace.messages[0].content == "Sé breve: d"


@pytest.mark.parametrize(("waited", "verdict"), [(60, "unscored"), (0, "fail")])
def test_only_a_crash_just_before_an_interruption_is_excused(waited, verdict, monkeypatch):
    monkeypatch.setattr("agent_evals.runner.execution.engine.SIGNAL_SECONDS", waited)

    async def interrupted():
        async def agent(text):
            if text == "c":
                task.cancel()
                await asyncio.sleep(10)
            return {"a": "wrong"}[text]

        task = asyncio.create_task(aevaluate(agent, CASES, out="run", concurrency=1))
        await asyncio.wait([task])

    asyncio.run(interrupted())
    results = load_run("run").results
    assert [(r.verdict, r.unfinished) for r in results] == [("fail", False), (verdict, waited > 0)]


@pytest.mark.skipif(sys.platform == "win32", reason="it has no signals for threads")
def test_a_crash_by_ctrl_c_in_the_last_trial_is_excused(monkeypatch):
    monkeypatch.setattr("agent_evals.runner.execution.engine.SIGNAL_SECONDS", 60)

    def agent(text):
        if text == "d":  # any thread may get the signal, and the main one then handles it late
            signal.pthread_kill(threading.get_ident(), signal.SIGINT)
            raise ChildProcessError("it was interrupted")
        return "saved"

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            evaluate(agent, CASES, out="run", concurrency=1)
    finally:
        signal.signal(signal.SIGINT, before)
    assert load_run("run").summary.failed == 0


@pytest.mark.lengthy
def test_resuming_runs_the_case_whose_tape_did_not_fit():
    resource = pytest.importorskip("resource")
    Path("agent.py").write_text(
        "from langchain_core.language_models import FakeListChatModel\n"
        "def agent(text):\n"
        "    FakeListChatModel(responses=[' '.join(map(str, range(60_000)))]).invoke(text)\n"
        "    return 'saved'\n"
    )
    write_lines("cases.jsonl", CASES[:1])
    Path("suite.yaml").write_text(
        "agent: agent.py:agent\ndataset: cases.jsonl\nreplay: {mode: auto}"
    )
    run = [sys.executable, "-B", "-m", "agent_evals", "run", "--out", "run"]
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (200_000, 200_000))
    assert subprocess.run(run, capture_output=True, preexec_fn=limit).returncode in (2, 3)
    assert subprocess.run([*run, "--resume"], capture_output=True).returncode == 0
    assert list(Path("tapes").rglob("a.json"))


SCRIPT = """
import signal, subprocess, sys
from pathlib import Path
from agent_evals import evaluate
from agent_evals.runner.execution import engine
from agent_evals.runtime import threads

engine.SIGNAL_SECONDS = threads.CLOSING_SECONDS = 60  # a busy machine passes a signal on late

def agent(text):
    if text != "a" and Path("hold").exists():
        subprocess.run(["sh", "-c", f"touch {text}.began; exec sleep 100"], check=True)
    return "saved"

signal.signal(signal.SIGINT, signal.default_int_handler)
if sys.argv[1] == "handled":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
from agent_evals.adapters import LangGraphAgent
evaluate(LangGraphAgent(agent, version=1), "cases.jsonl", out="run", resume=True, concurrency=2)
"""


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("sent", "how"), [(signal.SIGTERM, "plain"), (signal.SIGTERM, "handled"), (signal.SIGINT, "")]
)
def test_a_signal_that_also_ends_the_agents_children_fails_no_case(sent, how):
    write_lines("cases.jsonl", CASES)
    Path("check.py").write_text(SCRIPT)
    Path("hold").touch()
    command = [sys.executable, "check.py", how]
    with subprocess.Popen(command, start_new_session=True, stderr=subprocess.DEVNULL) as process:
        while len(list(Path().glob("*.began"))) < 2 and process.poll() is None:
            time.sleep(0.01)
        os.killpg(process.pid, sent)
    Path("hold").unlink()
    assert load_run("run").summary.failed == 0
    subprocess.run(command, check=True)
    assert load_run("run").summary.passed == 4
