import gzip
import json
from pathlib import Path

import pytest

from agent_evals import Dataset, UsageError, evaluate, load_run, rescore
from agent_evals.datasets import streaming
from agent_evals.runner.execution.engine import execute
from agent_evals.runner.execution.writer import RunWriter
from agent_evals.runner.storage import results
from agent_evals.runner.subsets import merge, sharded
from agent_evals.runner.suite import Suite
from agent_evals.runtime.threads import run_sync

from faulty import essence, write_suite
from helpers import cli, write_lines

ROWS = [
    {"id": f"c{n}", "input": "q", "output": "ab"[n % 5 == 0], "expected": "a", "tags": "xy"[n % 2]}
    for n in range(30)
]


@pytest.fixture
def streamed(monkeypatch):
    monkeypatch.setattr(streaming, "STREAMED_FROM", 1)
    monkeypatch.setattr(results, "KEPT_IN_MEMORY", 1)


@pytest.mark.parametrize("name", ["cases.jsonl", "cases.jsonl.gz"])
@pytest.mark.parametrize("filters", [{}, {"tags": "x"}])
def test_a_streamed_run_equals_one_held_in_memory(request, name, filters):
    lines = [json.dumps(row) for row in [{"dataset": {"name": "golden"}}, *ROWS]]
    text = "\r\n\r\n".join(lines).encode("utf-8-sig")
    Path(name).write_bytes(gzip.compress(text) if name.endswith("gz") else text)
    held = evaluate(None, Dataset.load(name), **filters)
    request.getfixturevalue("streamed")
    run = evaluate(None, name, **filters)
    assert isinstance(streaming.open_cases(Path(name), {}), streaming.CaseStream)
    assert isinstance(run.results, results.OnDisk)
    assert essence(run) == essence(load_run(run.path)) == essence(rescore(run)) == essence(held)
    assert (run.results[-1], run.results[2:4]) == (held.results[-1], held.results[2:4])
    assert run.header.suite["name"] == "golden"


@pytest.mark.parametrize(
    ("last", "message"), [("{oops", "cases.jsonl:31"), (json.dumps(ROWS[0]), "already taken")]
)
def test_a_fault_at_the_end_of_a_stream_is_found_before_the_agent_runs(streamed, last, message):
    path, asked = write_lines("cases.jsonl", ROWS), []
    path.write_text(path.read_text() + last)
    with pytest.raises(UsageError, match=message):
        evaluate(lambda text: asked.append(text), path)
    assert asked == []


def test_a_stream_that_changes_during_the_run_is_refused(streamed):
    path = write_lines("cases.jsonl", [{"input": str(n), "output": "a"} for n in range(300)])

    def grow(_):
        with path.open("a") as file:
            file.write("\n")

    with pytest.raises(UsageError, match="changed while it was being read"):
        evaluate(None, path, ["loop_free"], on_result=grow)


def shard(part, out=None, **changes):
    plan = sharded(Suite.load(Path("suite.yaml"), **changes).plan(), part)
    return run_sync(execute(plan, RunWriter(plan, out or part.replace("/", "of"), False))).path


@pytest.mark.slow
def test_merged_shards_equal_the_whole_run():
    write_suite(10, "repeats: 2")
    whole = evaluate("agent.py:graph", "cases.jsonl", repeats=2)
    cli("run", "--shard", "2/3", "--out", "second")
    done = cli("merge", shard("3/3"), "second", shard("1/3"), "--out", "whole", "--json")
    assert json.loads(done.stdout)["total"] == 20
    assert essence(load_run("whole")) == essence(whole)


def test_a_shard_says_that_its_verdict_is_not_that_of_the_whole():
    write_suite(4)
    assert "this is one shard" in load_run(shard("1/2")).summary.gates[-1].reason


@pytest.mark.lengthy
def test_merged_shards_are_held_against_their_baseline():
    write_suite(10, "gates: {max_regression: 0.05}")
    whole = evaluate("agent.py:graph", "cases.jsonl", out="base")
    against = evaluate(
        "agent.py:graph", "cases.jsonl", baseline=whole, gates={"max_regression": 0.05}
    )
    parts = [shard(part, baseline="base") for part in ("1/2", "2/2")]
    assert essence(merge(parts, Path("whole"))) == essence(against)


@pytest.mark.lengthy
def test_shards_that_do_not_make_one_run_are_refused():
    write_suite(4)
    first, second = shard("1/2"), shard("2/2")
    cut = shard("2/2", "cut")
    (cut / "results.jsonl").write_text("")
    for folders, message in [
        ([first], "missing: 2/2"),
        ([first, second, first], "overlap"),
        ([first, second, shard("2/2", "again")], "overlap"),
        ([first, shard("2/3")], "number of shards"),
        ([first, shard("2/2", "other", metrics=["loop_free"])], "metrics"),
        ([first, cut], "unfinished"),
        ([first, evaluate("agent.py:graph", "cases.jsonl").path], "not a shard"),
    ]:
        with pytest.raises(UsageError, match=message):
            merge(folders, Path("whole"))
    assert not Path("whole").exists()


@pytest.mark.parametrize("part", ["0/2", "3/2", "half", "1/9"])
def test_a_bad_shard_is_refused(part):
    write_suite(4)
    with pytest.raises(UsageError, match="shard"):
        shard(part)
