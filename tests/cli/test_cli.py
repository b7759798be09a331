"""The real command, in a process of its own."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from helpers import COMMAND, ROOT, cli, write_lines

pytestmark = pytest.mark.lengthy

SUITE = "agent: agent.py:agent\ndataset: cases.jsonl\n"
CASE = {"id": "a", "input": "hi", "expected": {"output": "HI"}}


def project(agent="def agent(text):\n    return text.upper()\n", suite=SUITE, cases=(CASE,)):
    Path("agent.py").write_text(agent)
    Path("suite.yaml").write_text(suite)
    write_lines("cases.jsonl", cases)


def test_init_writes_a_suite_that_passes_and_overwrites_nothing():
    assert cli("init").returncode == 0
    assert cli("run", "suite.yaml").returncode == 0
    again = cli("init")
    assert (again.returncode, "already exists" in again.stderr) == (2, True)


@pytest.mark.slow
def test_init_uses_the_graph_of_a_langgraph_project():
    Path("src").mkdir()
    Path("src/app.py").write_text((ROOT / "agent_evals/cli/starter/agent.py").read_text())
    Path("langgraph.json").write_text(json.dumps({"graphs": {"bot": "./src/app.py:graph"}}))
    cli("init", "--ask", "How warm is it in Oslo?", "--expect", "4 C")
    assert "langgraph.json:bot" in Path("suite.yaml").read_text()
    assert cli("run").returncode == 0


def test_the_support_example_passes_its_gate_and_shows_the_wrong_call():
    done = cli("run", ROOT / "examples/support/suite.yaml", "--out", "out")
    assert (done.returncode, "stand-in" in done.stderr) == (0, True)
    results = map(json.loads, Path("out/results.jsonl").read_text().splitlines())
    wrong = next(
        result
        for result in results
        for item in result["scores"]["tool_correctness"]["evidence"]
        if "argument" in item
    )
    assert f"FAIL {wrong['case_id']}" in done.stdout
    assert ">> call" in cli("show", "out", wrong["case_id"]).stdout


@pytest.mark.parametrize(
    ("expected", "code"), [({"output": "HI"}, 0), ({"output": "x"}, 1), ({}, 3)]
)
def test_json_is_all_of_stdout_and_the_exit_code_is_the_verdict(expected, code):
    noisy = "import os\nprint('a')\ndef agent(t):\n    os.system('echo b')\n    return t.upper()\n"
    project(noisy, cases=[{**CASE, "expected": expected}])
    done = cli("run", "suite.yaml", "--json")
    assert (done.returncode, json.loads(done.stdout)["total"]) == (code, 1)


def test_recordings_need_no_suite_and_can_be_rescored():
    write_lines("log.jsonl", [{"output": "Yes", "expected": {"output": "yes"}}])
    assert cli("run", "--dataset", "log.jsonl", "-m", "exact_match").returncode == 1
    assert cli("rescore", "latest", "-m", "exact_match: {strings: casefold}").returncode == 0


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"suite": SUITE + "metrcs: []\n"}, "suite.yaml:3: unknown setting 'metrcs'"),
        ({"suite": SUITE + "metrics:\n- steps\n- loopfree\n"}, "suite.yaml:5: unknown metric"),
        ({"suite": SUITE + "gates: {min_pass_rate: 90}\n"}, "suite.yaml:3: gates.min_pass_rate"),
        ({"suite": SUITE + "metrics: [\n"}, "suite.yaml:4: not valid YAML"),
        ({"agent": "\nimport no_such_package\n"}, "agent.py:2: ModuleNotFoundError"),
        ({"agent": "def agent(:\n"}, "agent.py:1: SyntaxError"),
        ({"agent": "agnt = 1\n"}, "did you mean 'agnt'"),
        ({"cases": [CASE, {"input": "q", "expected": {"tool_call": []}}]}, "cases.jsonl:2:"),
        ({"cases": []}, "no cases"),
    ],
)
def test_bad_input_gets_one_line_with_its_place(files, message):
    project(**files)
    done = cli("run", "suite.yaml")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr


@pytest.mark.slow
def test_a_hung_tool_does_not_block_the_exit():
    project(
        "import time\nfrom concurrent.futures import ThreadPoolExecutor\n"
        "def agent(text):\n    return ThreadPoolExecutor().submit(time.sleep, 999).result()\n"
    )
    done = cli("run", "--timeout", "0.5")
    assert (done.returncode, "no answer within 0.5 s" in done.stdout) == (1, True)


@pytest.mark.slow
def test_ctrl_c_saves_and_resume_finishes():
    agent = (
        "import os, time\ndef agent(text):\n    open('log', 'a').write(text)\n"
        "    time.sleep(999 * (text == 'c' and not os.path.exists('go')))\n    return 'HI'\n"
    )
    project(agent, cases=[{**CASE, "id": letter, "input": letter} for letter in "abcd"])
    arguments = ["run", "--out", "out", "--concurrency", "1"]
    with subprocess.Popen(
        [*COMMAND, *arguments],
        stderr=subprocess.PIPE,
        text=True,
        # A background job inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as running:
        while running.poll() is None and not (
            Path("log").exists() and "c" in Path("log").read_text()
        ):
            time.sleep(0.05)
        assert "another process is writing" in cli(*arguments, "--resume").stderr
        running.send_signal(signal.SIGINT)
        assert "2 of 4 results saved" in running.communicate(timeout=60)[1]
    assert running.returncode == 130

    Path("go").touch()
    assert cli(*arguments, "--resume").returncode == 0
    assert Path("log").read_text() == "abccd"
    Path("agent.py").write_text(agent + "# edited\n")
    assert "agent changed" in cli(*arguments, "--resume").stderr


def test_users_text_stays_text_even_on_a_windows_console():
    project(cases=[{**CASE, "input": "[/bold] \x1b[2J 仓库"}])
    for arguments in (["run"], ["show", "latest", "a"]):
        done = cli(*arguments, env={"PYTHONIOENCODING": "cp1252"})
        assert "[/BOLD]" in done.stdout
        assert "\x1b" not in done.stdout
        assert "Traceback" not in done.stderr


def test_metrics_are_listed_with_their_parameters():
    assert "loop_free" in cli("metrics").stdout
    assert "in_order" in cli("metrics", "tool_correctness").stdout


@pytest.mark.parametrize(
    "arguments", [["-c", "import agent_evals"], ["-m", "agent_evals", "--help"]]
)
def test_nothing_heavy_is_imported_at_the_start(arguments):
    command = [sys.executable, "-X", "importtime", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in log.splitlines()}
    assert "agent_evals" in loaded
    assert not loaded & {"langgraph", "langchain_core", "openai", "scipy"}
