"""An experiment, an audit, a review of format 2 and a baseline as they were first written."""

import json
import shutil
from pathlib import Path

import pytest

from agent_evals import UsageError, compare, load_run
from agent_evals.auditing.findings import stored_audit
from agent_evals.review import ReviewQueue
from agent_evals.runner.experiments import load_experiment

from helpers import ROOT
from stored_files import assert_whole, dumped, lines


@pytest.fixture(autouse=True)
def stored(in_empty_folder):
    shutil.copytree(ROOT / "tests/stored/experiment-1", ".", dirs_exist_ok=True)


def test_the_experiment_opens_whole():
    found = load_experiment(Path("experiment"))
    assert found.summary.verdicts == {"today": "fail", "careful": "pass"}
    for run in found.runs.values():
        written = sorted(lines(run.path / "results.jsonl"), key=lambda result: result["index"])
        assert_whole(dumped(run.results), written)
        header = json.loads((run.path / "run.json").read_bytes())
        assert_whole(run.header.model_dump(mode="json"), header)


def test_the_baseline_keeps_its_families():
    found = compare("baseline.json", "experiment/careful")
    assert (found.pass_rate.cases, len(found.fixed)) == (3, 3)


def test_the_audit_opens_whole():
    run = load_run("experiment/careful")
    written = json.loads((run.path / "audit.json").read_bytes())
    assert_whole(stored_audit(run.path, run.header), written)


def test_the_review_keeps_each_reviewers_answers():
    queue = ReviewQueue("experiment/today", reviewer="second")
    assert queue.summary()["counts"] == {"pass": 1, "disputed": 1}
    assert (queue.item(1)["reason"], queue.next()["number"]) == ("Too terse", 2)


def test_a_newer_experiment_is_refused():
    Path("experiment/experiment.json").write_text('{"experiment_format": 2}')
    with pytest.raises(UsageError, match="newer format"):
        load_experiment(Path("experiment"))
