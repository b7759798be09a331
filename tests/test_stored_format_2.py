"""Files as format 2 first wrote them, but for the paths in them. Never write them anew."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from agent_evals import evaluate, load_run, rescore
from agent_evals.lessons import load_lessons

from helpers import ROOT
from stored_files import assert_whole, dumped, lines


@pytest.fixture(autouse=True)
def stored(in_empty_folder):
    shutil.copytree(ROOT / "tests/stored/format-2", ".", dirs_exist_ok=True)


def test_a_run_of_scenarios_opens_whole_and_can_be_rescored():
    run, written = load_run("run"), sorted(lines("run/results.jsonl"), key=lambda r: r["index"])
    prompts = {prompt["id"]: prompt["text"] for prompt in lines("run/prompts.jsonl")}
    for message in (message for result in written for message in result["trace"]["messages"]):
        if "prompt_id" in message:
            message["content"] = prompts[message.pop("prompt_id")]
    assert_whole(dumped(run.results), written)
    assert_whole(run.header.model_dump(mode="json"), json.loads(Path("run/run.json").read_bytes()))
    assert run.results[0].trace.messages[0].content == "Be brief."
    for trace in (result.trace for result in run.results):
        assert not trace.members and {c.agent for c in (*trace.tool_calls, *trace.messages)} == {
            None
        }
    assert [result.verdict for result in run.results] == ["pass", "fail", "pass", "fail"]
    # The third expects an unchanged world, and mocks the only tool that could change it.
    assert [r.verdict for r in rescore(run).results] == ["pass", "fail", "unscored", "fail"]


def test_lessons_open_whole_and_are_selected_as_before():
    lessons = load_lessons("lessons.yaml")
    assert_whole(dumped(lessons), yaml.safe_load(Path("lessons.yaml").read_bytes())["lessons"])
    assert (lessons.select.top_k, lessons.delivery) == (1, "turns")
    again = evaluate("agent.py:graph", "cases.jsonl", lessons=lessons, world="agent.py:world")
    assert [r.trace.lessons for r in again.results] == [
        r.trace.lessons for r in load_run("run").results
    ]
