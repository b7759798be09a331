"""A real local Ray with two workers. Each run is a process of its own, as Ray's state is global."""

import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from agent_evals import evaluate, load_run

from faulty import calls, essence, holding, write_suite
from graphs import write_project
from helpers import cli, write_lines
from judging import approving

pytestmark = pytest.mark.slow
ON_RAY = "executor: ray\nworkers: 2\nconcurrency: 4\n"


def test_results_equal_the_local_runners_though_a_worker_is_killed():
    write_suite(30, ON_RAY)
    local = evaluate("agent.py:graph", "cases.jsonl")
    Path("calls.log").unlink()
    Path("die-on-12").write_text("once")
    # Cases are kept back until the death is noticed, or none might be left for a new worker.
    with ThreadPoolExecutor() as pool, holding(range(20, 30)):
        running = pool.submit(cli, "run", "--out", "out")
        while len({process for _, process in calls()}) < 3 and not running.done():
            time.sleep(0.05)
    done = running.result()
    assert done.returncode == 1, done.stderr
    assert essence(load_run("out")) == essence(local)
    processes = {process for _, process in calls()}
    assert len(processes) == 4  # two workers, a spare, and the one in place of the dead
    assert str(os.getpid()) not in processes


def test_a_case_that_always_kills_its_worker_fails_alone():
    write_suite(12, ON_RAY)
    Path("die-on-1").write_text("always")
    cli("run", "--out", "out")
    results = load_run("out").results
    assert [r.case_id for r in results if r.trace.status != "ok"] == ["c1"]
    assert "Ray worker died" in results[1].trace.error


def test_resuming_notices_a_file_that_only_the_workers_read():
    Path("agent.py").write_text("agent = lambda text: open('prompt.txt').read()")
    Path("cases.jsonl").write_text('{"input": "Hi", "expected": {"output": "fine"}}')
    Path("suite.yaml").write_text(f"agent: agent.py:agent\ndataset: cases.jsonl\n{ON_RAY}")
    Path("prompt.txt").write_text("fine")
    assert cli("run", "--out", "out").returncode == 0
    Path("prompt.txt").write_text("wrong")
    assert "code (prompt.txt) changed" in cli("run", "--out", "out", "--resume").stderr


def test_lessons_the_judges_cap_and_resume_behave_as_on_one_machine(server):
    server.respond = approving()
    judge = f"judge: {{model: test-model, base_url: '{server.url}', max_requests: %d}}\n"
    settings = f"{ON_RAY}metrics: [quality, tool_correctness]\nlessons: lessons.yaml\n{judge}"
    Path("lessons.yaml").write_text("format: 1\nlessons:\n- text: Do not add one.\n")
    write_suite(12, settings % 5)
    assert cli("run", "--out", "out").returncode == 3
    assert len(server.requests) == 5
    write_suite(12, settings % 20)
    assert cli("run", "--out", "out", "--resume").returncode == 0
    assert load_run("out").summary.passed == len(server.requests) == len(calls()) == 12


@pytest.fixture
def address():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [sys.executable, "-u", "-m", "ray.scripts.scripts", "start", "--head", "--block"]
    options = ["--node-ip-address=127.0.0.1", f"--port={port}", "--include-dashboard=false"]
    with subprocess.Popen([*command, *options], stdout=subprocess.PIPE, text=True) as head:
        try:
            assert any("Ray runtime started" in line for line in head.stdout)
            yield f"127.0.0.1:{port}"
        finally:
            head.terminate()
            head.communicate()


def test_the_shell_wins_over_a_projects_variables_on_a_running_cluster(address, monkeypatch):
    monkeypatch.setenv("SHOP_DB", "test.db")
    Path(".env").write_text("SHOP_DB=live.db")
    write_project("graph = saying(os.environ['SHOP_DB'])", env=".env")
    write_lines("cases.jsonl", [{"input": "Which?", "expected": {"output": "test.db"}}])
    suite = f"agent: langgraph.json\ndataset: cases.jsonl\nexecutor: ray\nray_address: '{address}'"
    Path("suite.yaml").write_text(f"{suite}\nworkers: 1")
    done = cli("run")
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_running_cluster_is_sent_the_suites_folder(address):
    write_suite(8, f"{ON_RAY}ray_address: '{address}'")
    done = cli("run", "--out", "out")
    assert done.returncode == 1, done.stderr
    assert calls() == []  # the workers logged in their own copy
    assert essence(load_run("out")) == essence(evaluate("agent.py:graph", "cases.jsonl"))
