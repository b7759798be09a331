"""A format 2 run with incomplete traces, its baseline, and a monitor store of the same release.

They are as the release wrote them, but for the paths in them. Never write them anew.
"""

import json
import shutil
from pathlib import Path

import pytest

from agent_evals import evaluate, load_run, rescore
from agent_evals.monitor import Monitor

from helpers import ROOT, cli
from stored_files import assert_whole, dumped, lines

FUNCTIONS = [f"checks.py:{name}" for name in ("brief", "styled", "mentions", "ends_well")]


@pytest.fixture(autouse=True)
def stored(in_empty_folder):
    shutil.copytree(ROOT / "tests/stored/format-2-gaps", ".", dirs_exist_ok=True)


def test_a_run_with_gaps_warnings_and_caveats_opens_whole():
    run, written = load_run("run"), sorted(lines("run/results.jsonl"), key=lambda r: r["index"])
    traces = [result["trace"] for result in written]
    assert [trace.pop("watched") for trace in traces] == [r.trace.watched for r in run.results]
    assert traces[1].pop("hides_pauses")
    assert run.results[1].trace.gaps.pop().hides == ["pauses"]
    assert_whole(dumped(run.results), written)
    assert_whole(run.header.model_dump(mode="json"), json.loads(Path("run/run.json").read_bytes()))
    assert run.results[2].scores["ends_well"].caveats == ["it cannot read the image"]
    assert "cannot read the image" in cli("report", "run", "--format", "markdown").stdout


def test_its_gaps_and_caveats_still_keep_a_trial_from_passing():
    verdicts = {result.case_id: result.verdict for result in rescore("run", FUNCTIONS).results}
    assert verdicts == {
        "plain": "unscored",
        "wrapped": "pass",
        "pictured": "unscored",
        "whole": "pass",
    }
    scores = [result.scores["loop_free"] for result in rescore("run", ["loop_free"]).results]
    assert [score.status == "error" for score in scores] == [True, False, False, False]


@pytest.mark.parametrize("baseline", ["baseline.json", "run/against.json"])
def test_a_baseline_still_pairs_with_unchanged_functions(baseline):
    run = evaluate("agent.py:agent", "cases.jsonl", FUNCTIONS, baseline=baseline)
    earlier = json.loads(Path(baseline).read_bytes())["metrics"]
    for name in (spec.partition(":")[2] for spec in FUNCTIONS):
        assert run.header.metrics[name].fingerprint == earlier[name]["fingerprint"]


def test_a_monitor_store_keeps_its_events_and_takes_more():
    with Monitor(["loop_free"], store="monitor.sqlite", sample_rate=1) as monitor:
        monitor.record({"input": "Bye", "output": "Goodbye.", "tool_calls": []})
    period = ["--since", "2026-12-30", "--until", "2999-01-01"]
    cli("monitor", "monitor.sqlite", *period, "--export", "out")
    results = {result.trace.output: result for result in load_run("out").results}
    assert not results["Hello."].trace.watched
    assert results["No idea"].verdict == "fail"
    assert results["No idea"].scores["user_feedback"].reason == "Unhelpful"
    assert len(results) == 3
