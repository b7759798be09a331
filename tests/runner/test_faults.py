import os
import random
import resource
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from agent_evals import evaluate, load_run

from faulty import calls, essence, holding, write_suite
from helpers import COMMAND, cli

pytestmark = pytest.mark.slow
RUN = [*COMMAND, "run", "--out", "out", "--resume"]


def undisturbed():
    run = evaluate("agent.py:graph", "cases.jsonl")
    Path("calls.log").unlink()
    return essence(run)


def wait_for_calls(number, process):
    while len(calls()) < number and process.poll() is None:
        time.sleep(0.002)


def test_a_run_that_is_killed_again_and_again_ends_like_an_undisturbed_one():
    write_suite(120, "concurrency: 4")
    expected, chance = undisturbed(), random.Random(0)
    for furthest in (25, 50, 75, 100):  # however late the kill comes
        with (
            holding(range(furthest, 120)),
            subprocess.Popen(RUN, stdout=subprocess.DEVNULL) as process,
        ):
            wait_for_calls(len(calls()) + chance.randint(1, 20), process)
            time.sleep(chance.random() / 50)
            process.kill()
        assert load_run("out").summary.verdict == "inconclusive"
    assert cli(*RUN[3:]).returncode == 1
    assert essence(load_run("out")) == expected
    assert len(calls()) <= 120 + 4 * 4  # only what was under way is run again


def test_a_full_disk_gives_a_clear_error_and_a_run_that_resumes():
    write_suite(40)
    expected = undisturbed()
    done = subprocess.run(
        RUN,
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},  # the limit would cut bytecode short
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
    )
    said = " ".join(done.stderr.split())
    assert done.returncode == 2
    assert "File too large; the run can be resumed" in said
    assert "Traceback" not in said
    assert 0 < len(load_run("out").results) < 40
    cli(*RUN[3:])
    assert essence(load_run("out")) == expected


def test_two_processes_cannot_write_to_one_run():
    write_suite(10)
    expected = undisturbed()
    with ExitStack() as exits, holding(range(10)):
        wait_for_calls(1, exits.enter_context(subprocess.Popen(RUN, stdout=subprocess.DEVNULL)))
        second = cli(*RUN[3:])
    assert second.returncode == 2
    assert "another process is writing" in second.stderr
    assert essence(load_run("out")) == expected
