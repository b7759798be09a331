"""No command replaces a file that it did not write."""

import os
from pathlib import Path

import pytest
from typer.testing import CliRunner

from agent_evals import Dataset, UsageError, evaluate, evolve, load_run
from agent_evals.cli.app import app

from helpers import write_lines

CASES = "id,input,expected.output\na,Hi,HI\nb,Bye,BYE\n"
WRITERS = [["baseline", "run"]]
WRITERS += [["report", "run", "--format", kind] for kind in ("html", "junit", "markdown", "csv")]


def command(*words):
    return CliRunner().invoke(app, words)


@pytest.fixture(autouse=True)
def stored(in_empty_folder):
    Path("cases.csv").write_text(CASES)
    evaluate(str.upper, "cases.csv", out="run")


@pytest.mark.parametrize("words", WRITERS, ids=" ".join)
@pytest.mark.lengthy
def test_an_output_replaces_only_its_own_kind(words):
    Path("link.csv").symlink_to("cases.csv")
    os.link("cases.csv", "hard.csv")
    theirs = {"README.md": "## Notes", "index.html": "<!doctype html>", "a.json": "{}"}
    theirs["pytest.xml"] = (
        '<?xml version="1.0"?><testsuites><testsuite name="pytest"/></testsuites>'
    )
    for name, text in theirs.items():
        Path(name).write_text(text)
    for name in ["cases.csv", "run/../cases.csv", "link.csv", "hard.csv", "run/run.json", *theirs]:
        before = Path(name).read_bytes()
        assert isinstance(command(*words, "-o", name).exception, UsageError)
        assert Path(name).read_bytes() == before
    Path("out").touch()
    assert [command(*words, "-o", "out").exit_code for _ in range(2)] == [0, 0]


def test_a_pipe_is_written_to_and_stays_a_pipe():
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        assert command("report", "run", "--format", "csv", "-o", "pipe").exit_code == 0
        assert pipe.read().startswith("case_id,")
    assert Path("pipe").is_fifo()


def test_a_baseline_does_not_replace_the_runs_own():
    evaluate(str.lower, "cases.csv", baseline="run", out="next")
    assert "is an input" in str(command("baseline", "next", "-o", "next/against.json").exception)


def test_a_dataset_replaces_neither_its_source_nor_another_kind_of_file():
    Path("link.csv").symlink_to("cases.csv")
    Path("suite.yaml").write_text(suite := "agent: agent.py:graph\ndataset: cases.csv\n")
    for name in ("link.csv", "suite.yaml"):
        done = command("dataset", "convert", "cases.csv", name, "--force")
        assert isinstance(done.exception, UsageError)
    assert (Path("cases.csv").read_text(), Path("suite.yaml").read_text()) == (CASES, suite)
    write_lines("old.jsonl", [{"input": "Old"}])
    Dataset.load("cases.csv").save("old.jsonl")
    assert len(Dataset.load("old.jsonl")) == 2


@pytest.mark.parametrize(
    ("work", "name"),
    [(evaluate, "prompts.jsonl"), (evolve, "report.html"), (evolve, "validation.json")],
)
def test_a_folder_with_a_file_of_the_same_name_is_refused(work, name):
    Path(name).write_text("mine")
    with pytest.raises(UsageError, match=f"{name} already exists"):
        work(str.lower, "cases.csv", out=".")
    assert Path(name).read_text() == "mine"


@pytest.mark.lengthy
def test_a_shard_that_passes_exits_0_and_is_no_pass_of_the_run():
    Path("shouter.py").write_text("agent = lambda text: text.upper()")
    for number in "12":
        words = ["--agent", "shouter.py:agent", "--dataset", "cases.csv", "--out", number]
        assert command("run", *words, "--shard", f"{number}/2").exit_code == 0
    summary = load_run("1").summary
    assert (summary.verdict, summary.warnings) == ("inconclusive", [])
    assert command("gate", "1").exit_code == 3
    command("rescore", "1", "--out", "again")
    assert load_run("again").summary.verdict == "inconclusive"
    assert "one shard" in str(command("baseline", "1").exception)
    command("merge", "1", "2", "--out", "whole")
    assert command("gate", "whole").exit_code == 0
