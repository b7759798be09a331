"""The `dataset` commands."""

import json
from datetime import date, timedelta
from pathlib import Path

import pytest

from agent_evals import Case, Dataset, UsageError, evaluate
from agent_evals.datasets.append import Incident, add_cases

from helpers import cli, write_lines


def test_check_lists_every_fault_and_the_coverage():
    rows = [
        {"id": "a", "input": "Hello", "split": "train", "tags": ["x"], "difficulty": "easy"},
        {"id": "b", "input": " hello", "split": "test", "tags": ["x"]},
        {"id": "a", "input": "other"},
        {"id": "c", "input": "other", "expected": {"rules": "1 +"}},
        {"id": "d", "inptu": "q"},
    ]
    done = cli("dataset", "check", write_lines("a.jsonl", rows), "--json")
    found = json.loads(done.stdout)
    assert (done.returncode, len(found["errors"])) == (2, 4)
    for words in ("did you mean", "already taken", "in two splits", "not valid CEL"):
        assert words in str(found["errors"])
    assert "duplicates the input" in found["warnings"][0]
    assert found["coverage"]["tags"] == {"x": 2, "(none)": 2}
    assert cli("dataset", "check", write_lines("b.jsonl", rows[:1])).returncode == 0


def test_stale():
    old, new = (str(date.today() - timedelta(days)) for days in (200, 100))
    rows = [
        {"id": "old", "input": "q", "created_at": old},
        {"id": "kept-up", "input": "q", "created_at": old, "last_updated": f"{new}T10:00:00Z"},
        {"id": "undated", "input": "q"},
    ]
    found = json.loads(cli("dataset", "stale", write_lines("a.jsonl", rows), "--json").stdout)
    assert found == {"stale": {"old": old}, "undated": ["undated"]}


def test_add_takes_a_runs_failures_once_and_masked():
    rows = [
        {"id": "a", "input": text, "trial": n, "expected": "OK"}
        for n, text in enumerate(["ok", "I am bo@x.example"])
    ]
    run = evaluate(str.upper, rows)
    Path("golden.jsonl").write_text('{"id": "a",   "question": "mine"}')
    for _ in range(2):
        assert cli("dataset", "add", "golden.jsonl", "--from", run.path).returncode == 0

    _, new = Dataset.load("golden.jsonl").cases
    assert (new.input, new.tags, new.expected.output) == ("I am [email]", ["needs-review"], "OK")
    assert (new.id != "a", new.metadata["origin"]["run"]) == (True, run.path.name)
    text = Path("golden.jsonl").read_text()
    assert text.startswith('{"id": "a",   "question": "mine"}\n')
    assert "x.example" not in text.lower()


def test_add_takes_a_logs_complaints_and_keeps_a_copy_of_the_old_file():
    Path("log.csv").write_text("query,response,feedback\nA?,bad,down\nB?,good,up\na?,bad,down\n")
    Path("golden.yaml").write_text(before := "# mine\n- input: first\n")
    assert "Added 1 case" in cli("dataset", "add", "golden.yaml", "--from", "log.csv").stdout
    _, new = Dataset.load("golden.yaml").cases
    assert (new.input, new.output, new.metadata["origin"]["output"]) == ("A?", None, "bad")
    assert Path("golden.yaml.bak").read_text() == before


def test_add_leaves_a_file_of_spans_as_it_is():
    said = {"openinference.span.kind": "AGENT", "input.value": "Hi", "output.value": "Hello"}
    file = Path(
        write_lines("spans.jsonl", [{"trace_id": "a1", "span_id": "b2", "attributes": said}])
    )
    before = file.read_bytes()
    with pytest.raises(UsageError, match="holds OpenTelemetry spans"):
        add_cases(file, [Incident(Case(input="new"), {})])
    assert file.read_bytes() == before


def test_add_keeps_a_json_list_readable_whose_first_line_looks_like_a_row():
    (file := Path("list.jsonl")).write_text('[{"input": "a"}\n, {"input": "b"}]')
    add_cases(file, [Incident(Case(input="new"), {})])
    assert [case.input for case in Dataset.load(file)] == ["a", "b", "new"]


def test_convert_overwrites_nothing():
    write_lines("a.jsonl", [{"input": "007", "metadata.owner": "QA"}])
    assert [cli("dataset", "convert", "a.jsonl", "b.xlsx").returncode for _ in "12"] == [0, 2]
    assert Dataset.load("b.xlsx").cases == Dataset.load("a.jsonl").cases
