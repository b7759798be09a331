"""A finished loop as a release wrote it, less its report and its paths. Never write it anew."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from agent_evals import Outcome, evaluate, load_run
from agent_evals.lessons import load_lessons
from agent_evals.web.pages import loop_page

from helpers import ROOT
from stored_files import assert_whole, dumped


@pytest.fixture(autouse=True)
def stored(in_empty_folder):
    shutil.copytree(ROOT / "tests/stored/loop-1", ".", dirs_exist_ok=True)


def test_a_finished_loop_opens_whole():
    written = json.loads(Path("loop/outcome.json").read_bytes())
    assert written.pop("format") == 1
    assert_whole(Outcome.model_validate(written).model_dump(mode="json"), written)
    assert [load_run(f"loop/runs/{name}").summary.passed for name in written["runs"]] == [0, 2]
    assert "My lamp broke" in loop_page(Path("loop"))


def test_its_lessons_open_whole_and_still_teach():
    written = yaml.safe_load(Path("loop/lessons.yaml").read_bytes())["lessons"]
    assert_whole(dumped(load_lessons("loop/lessons.yaml")), written)
    run = evaluate("agent.py:agent", "cases.jsonl", lessons="loop/lessons.yaml")
    assert run.summary.passed == 4
