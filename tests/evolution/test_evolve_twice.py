"""Running `evolve` again in the folder of a finished loop."""

import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from agent_evals import UsageError, evolve
from agent_evals.cli.app import app
from agent_evals.lessons import load_lessons

from helpers import ROOT

LOOP = ROOT / "tests/stored/loop-1"


def files():
    return {path: path.read_bytes() for path in Path("loop").rglob("*.*") if path.is_file()}


@pytest.mark.lengthy
def test_the_same_command_again_tests_the_loop_and_keeps_its_outcome():
    shutil.copytree(LOOP, ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("loop"))
    command = ["evolve", "--out", "loop", "--lessons", "lessons.yaml"]
    assert CliRunner().invoke(app, command).exit_code == 0
    first, learned = Path("loop/outcome.json").read_text(), Path("lessons.yaml").read_text()
    assert CliRunner().invoke(app, command).exit_code == 0
    second = json.loads(Path("loop/outcome.json").read_text())
    assert second["lessons"] == json.loads(first)["lessons"] != []
    assert second["runs"] == ["test-before-2", "test-after-2"]
    assert Path("loop/earlier/1/outcome.json").read_text() == first
    assert Path("loop/runs/test-after/results.jsonl").exists()
    assert Path("lessons.yaml").read_text() == learned


def test_a_second_start_that_is_refused_changes_nothing():
    shutil.copytree(LOOP, ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("loop"))
    evolve("agent.py:agent", "cases.jsonl", out="loop")
    before = files()
    with pytest.raises(UsageError, match="lessons changed"):
        evolve("agent.py:agent", "cases.jsonl", out="loop", lessons=["Be brief."])
    assert files() == before


def test_a_loop_that_a_release_finished_is_tested_again():
    shutil.copytree(LOOP, ".", dirs_exist_ok=True)
    learned, before = load_lessons("loop/lessons.yaml"), files()
    outcome = evolve("agent.py:agent", "cases.jsonl", ["exact_match"], out="loop")
    assert (outcome.verdict, outcome.lessons, outcome.rollouts) == ("pass", learned, 12)
    assert all(path.read_bytes() == old for path, old in before.items() if "runs" in path.parts)
