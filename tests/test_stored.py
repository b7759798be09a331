"""Files as format 1 first wrote them. Never write them anew: users hold ones just like them."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from agent_evals import Dataset, evaluate, load_run, rescore
from agent_evals.lessons import load_lessons
from agent_evals.monitor import Monitor
from agent_evals.review import ReviewQueue

from helpers import ROOT, cli
from stored_files import assert_whole, dumped, lines

METRICS = ["tool_correctness", "loop_free", {"latency": {"threshold": 60}}]


@pytest.fixture(autouse=True)
def stored(in_empty_folder):
    shutil.copytree(ROOT / "tests/stored/format-1", ".", dirs_exist_ok=True)


def test_a_run_opens_whole_and_can_be_reported_and_rescored():
    run, written = load_run("run"), lines("run/results.jsonl")
    assert_whole(dumped(run.results), sorted(written, key=lambda result: result["index"]))
    assert_whole(run.header.model_dump(mode="json"), json.loads(Path("run/run.json").read_bytes()))
    assert "Tromsø" in cli("report", "run", "--format", "markdown").stdout
    assert rescore(run).summary.passed == run.summary.passed == 4


def test_a_run_that_was_cut_short_resumes():
    results = Path("run/results.jsonl")
    results.write_bytes(results.read_bytes().splitlines(keepends=True)[0])
    options = {"repeats": 2, "gates": {"min_pass_rate": 0.6}, "out": "run", "resume": True}
    assert evaluate("agent.py:graph", "cases.jsonl", METRICS, **options).summary.passed == 4


def test_a_baseline_still_pairs_with_new_runs():
    gates = {"max_regression": {"pass_rate": 0, "tool_correctness": 0}}
    run = evaluate("agent.py:graph", "cases.jsonl", METRICS, baseline="baseline.json", gates=gates)
    assert (run.summary.verdict, run.summary.warnings) == ("pass", [])


@pytest.mark.parametrize("ending", ["jsonl", "json", "yaml", "csv", "xlsx"])
def test_a_dataset_opens_whole(ending):
    dataset, (about, *rows) = Dataset.load(f"cases.{ending}"), lines("cases.jsonl")
    assert_whole(vars(dataset), about["dataset"])
    rows[2]["turns"][0] = {"input": "Hello"}  # written in its short form
    assert_whole(dumped(dataset), rows)


def test_lessons_open_whole():
    written = yaml.safe_load(Path("lessons.yaml").read_bytes())["lessons"]
    assert_whole(dumped(load_lessons("lessons.yaml")), written)


def test_a_review_goes_on_where_it_stopped():
    queue = ReviewQueue("run", path="review.jsonl")
    assert queue.summary()["counts"] == {"pass": 1, "fail": 1}
    assert (queue.item(1)["reason"], queue.next()["number"]) == ("Too terse", 2)


def test_a_monitor_store_keeps_its_events_and_takes_more():
    with Monitor(["loop_free", "pii"], store="monitor.sqlite", sample_rate=1) as monitor:
        monitor.record({"input": "Hi", "output": "Hello", "tool_calls": []})
    cli(
        "monitor",
        "monitor.sqlite",
        "--since",
        "2026-12-26",
        "--until",
        "2999-01-01",
        "--export",
        "out",
    )
    results = load_run("out").results
    assert sorted(result.verdict for result in results) == ["fail", "fail", "pass"]
    assert "Wrong city" in [result.scores["user_feedback"].reason for result in results]
