"""Suites under pytest, and assert_passes."""

from pathlib import Path

import pytest

from agent_evals import assert_passes, capture, load_run

from helpers import run_pytest, write_lines


def suite(wrong=(), more=""):
    reply = "{'output': text.upper(), 'tool_calls': []}"
    Path("agent.py").write_text(f"def agent(text):\n    return {reply}\n")
    Path("suite.yaml").write_text(f"agent: agent.py:agent\ndataset: cases.jsonl\n{more}")
    rows = [
        {"id": f"c{n}", "input": "q", "expected": "x" if n in wrong else "Q"} for n in range(12)
    ]
    write_lines("cases.jsonl", rows)


@pytest.mark.slow
def test_twelve_cases_on_four_workers_are_one_run():
    suite(wrong=[3])
    done = run_pytest("suite.yaml", "-n", "4")
    assert "1 failed, 11 passed" in done.stdout
    assert 'expected "x", got "Q"' in done.stdout
    (folder,) = Path(".agent-evals/runs").glob("2*")
    assert [result.case_id for result in load_run(folder).results] == [f"c{n}" for n in range(12)]


@pytest.mark.slow
def test_a_missed_gate_fails_the_session_unless_cases_were_selected():
    suite(more="metrics: [exact_match, steps]\ngates: {max_mean: {steps: 0}}\n")
    Path("pytest.ini").write_text("[pytest]\nagent_evals_suites = suite.yaml\n")
    done = run_pytest()
    assert (done.returncode, "12 passed" in done.stdout, "FAIL max_mean" in done.stdout) == (
        1,
        True,
        True,
    )
    assert run_pytest("-k", "c2").returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["0", "2"])
def test_a_listed_suite_runs_though_it_is_outside_testpaths(workers):
    suite(wrong=[3])
    Path("tests").mkdir()
    Path("tests/test_it.py").write_text("def test_it():\n    assert 1\n")
    Path("pytest.ini").write_text("[pytest]\ntestpaths = tests\nagent_evals_suites = suite.yaml\n")
    assert "1 failed, 12 passed" in run_pytest("-n", workers).stdout
    Path("suite.yaml").unlink()
    assert "there is no file" in run_pytest().stderr


def listing(folder, setting=""):
    """A project with one passing test, which lists a suite of one failing case."""
    for made in ("app/tests", f"app/{folder}"):
        Path(made).mkdir(parents=True, exist_ok=True)
    write_lines(f"app/{folder}/cases.jsonl", [{"id": "one", "output": "a", "expected": "b"}])
    Path(f"app/{folder}/suite.yaml").write_text("dataset: cases.jsonl\n")
    Path("app/tests/test_app.py").write_text("def test_app():\n    pass\n")
    listed = f"agent_evals_suites = {folder}/suite.yaml"
    Path("app/pytest.ini").write_text(f"[pytest]\n{setting}\n{listed}\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "setting", "arguments", "outcome"),
    [
        (".evals", "", [], "1 failed, 1 passed"),
        ("tests/build", "testpaths = tests", [], "1 failed, 1 passed"),
        ("../evals", "", [], "1 failed, 1 passed"),
        ("../evals", "", ["-n", "2"], "1 failed, 1 passed"),
        ("evals", "", [], "1 failed, 1 passed"),
        ("tests/build", "", ["tests"], "1 failed, 1 passed"),
        (".evals", "", ["-k", "test_app"], "1 passed, 1 deselected"),
        (".evals", "", ["tests"], "1 passed in"),
        ("evals", "", ["--ignore", "evals"], "1 passed in"),
    ],
)
def test_each_listed_suite_runs_once_unless_it_was_left_out(
    folder, setting, arguments, outcome, monkeypatch
):
    listing(folder, setting)
    monkeypatch.chdir("app")
    assert run_pytest(*arguments).stdout.splitlines()[-1].startswith(outcome)


@pytest.mark.lengthy
def test_a_bad_suite_in_a_hidden_folder_is_a_collection_error(monkeypatch):
    listing(".evals")
    monkeypatch.chdir("app")
    Path(".evals/cases.jsonl").unlink()
    done = run_pytest()
    assert (done.returncode, "there is no file" in done.stdout) == (2, True)


@pytest.mark.lengthy
def test_a_bad_suite_is_a_collection_error():
    suite(more="metrcs: []\n")
    assert "suite.yaml:3: unknown setting" in run_pytest("suite.yaml").stdout


def test_other_suites_do_not_notice_the_plugin():
    Path("test_it.py").write_text(
        "import sys\ndef test_it():\n    assert 'agent_evals.core' not in sys.modules\n"
    )
    done = run_pytest()
    assert (done.returncode, "agent" in done.stdout, Path(".agent-evals").exists()) == (
        0,
        False,
        False,
    )


def test_assert_passes():
    trace = capture(str.upper, "hi")
    assert assert_passes(trace, expected={"output": "HI"}).verdict == "pass"
    with pytest.raises(AssertionError, match='no reply says "bye"'):
        assert_passes(trace, ["loop_free"], expected={"must_include": "bye"})
    with pytest.raises(AssertionError, match="nothing is checked"):
        assert_passes(trace)
    with pytest.raises(AssertionError, match="includes checked nothing"):
        assert_passes(trace, [lambda sample: True, "includes"])
    assert_passes(trace, ["includes"], expected={"output": "HI"})
