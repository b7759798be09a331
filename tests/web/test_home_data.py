"""What the home page and an experiment's page are told."""

import json
import shutil
from pathlib import Path

import pytest

from agent_evals import evaluate, experiment, rescore
from agent_evals.cli.report import history
from agent_evals.lessons import Lesson
from agent_evals.web import home
from agent_evals.web.viewer import Site

from patterned import CASES, Agent
from pupils import Pupil


def ask(name, *args):
    return Site(Path.cwd()).reply({"name": name, "args": args})


def run_of(out, patterns=(), cases=CASES[:4], **options):
    return evaluate(Agent(patterns), cases, name="shop", out=out, concurrency=1, **options)


@pytest.mark.parametrize(
    ("before", "after", "broken"),
    [
        ({}, {1: "0"}, ["c1"]),
        ({1: "0"}, {1: "0", 2: "10"}, ["c2"]),
        ({1: "10"}, {1: "01"}, []),
        ({1: "0"}, {}, []),
    ],
)
def test_a_case_newly_broke_if_it_passes_less_often(before, after, broken):
    run_of("a", before, repeats=2)
    run_of("b", after, repeats=2)
    assert ask("broken", "b", "a")["broken"] == broken == ask("comparison", "b", "a")["broken"]


def test_a_new_or_edited_case_or_another_dataset_did_not_break():
    run_of("a")
    run_of("edited", {9: "0"}, [CASES[0] | {"expected": "other"}, CASES[9]])
    run_of("other", {5: "0"}, CASES[5:7])
    found = ask("broken", "edited", "a")
    assert (found["broken"], found["uncompared"], found["is_comparable"]) == ([], 2, True)
    assert not ask("broken", "other", "a")["is_comparable"]


def test_of_very_many_broken_cases_it_says_that_there_are_more(monkeypatch):
    monkeypatch.setattr(home, "MOST_COMPARED", 2)
    run_of("a")
    run_of("b", dict.fromkeys(range(3), "0"))
    found = ask("broken", "b", "a")
    assert (found["broken"], found["has_more"]) == (["c0", "c1"], True)


def test_a_run_that_took_anothers_folder_is_read_anew():
    run_of("a")
    for patterns, verdict, broken in (({}, "pass", []), ({1: "0"}, "fail", ["c1"])):
        shutil.rmtree("b", ignore_errors=True)
        run_of("b", patterns)
        assert ask("home")["suites"][0]["runs"][-1]["summary"]["verdict"] == verdict
        assert ask("broken", "b", "a")["broken"] == broken


def test_an_experiment_stands_under_its_suite_and_a_damaged_one_is_named():
    run_of("a")
    experiment(None, CASES[:2], {n: {"agent": Agent()} for n in "xy"}, name="shop", out="both")
    (suite,) = ask("home")["suites"]
    assert (suite["name"], len(suite["runs"]), suite["experiments"]) == ("shop", 1, ["both"])
    assert sorted(each["variant"] for each in suite["variants"]) == ["x", "y"]
    Path("both/experiment.json").write_text("{")
    assert "experiment.json" in ask("home")["damaged"][0]


def test_history_names_a_damaged_run_and_keeps_its_json_clean(capsys):
    run_of("runs/good")
    (run_of("runs/bad").path / "run.json").write_text("{")
    history(runs=Path("runs"), as_json=True)
    said = capsys.readouterr()
    assert [each["run"] for each in json.loads(said.out)] == ["good"]
    assert str(Path("runs/bad/run.json")) in said.err


def test_the_grid_leads_with_disagreements_and_an_unscored_trial_is_none():
    def unchecked(sample):
        if sample.case.id == "c0" and sample.trace.output == "wrong":
            raise RuntimeError("no verdict")
        return sample.trace.output == "right"

    agents = {"a": Agent({1: "0"}), "b": Agent({0: "0", 1: "0", 3: "10", 4: "0"})}
    cases = [{"id": case["id"], "input": case["input"]} for case in CASES[:5]]
    variants = {name: {"agent": agent} for name, agent in agents.items()}
    experiment(None, cases, variants, metrics=[unchecked], repeats=2, concurrency=1, out="out")
    grid = ask("experiment", "out")["grid"]
    assert [row["id"] for row in grid["rows"]] == ["c4", "c3", "c0", "c1", "c2"]
    assert [cell["verdict"] for cell in grid["rows"][2]["cells"]] == ["pass", "unscored"]
    assert (grid["disagreements"], grid["cases"]) == (2, 5)


def test_a_price_that_was_not_measured_is_no_number():
    experiment(None, CASES[:2], {n: {"agent": Agent()} for n in "xy"}, out="out")
    point = ask("experiment", "out")["points"][0]
    assert (point["cost"]["mean"], point["pass_rate"]["mean"]) == (None, 1)
    assert point["latency"]["mean"] > 0


def test_a_run_knows_the_texts_of_its_lessons_also_when_rescored_or_released_earlier():
    lessons = [Lesson(id="colour", text="Say red."), plain := Lesson(text="Be brief.")]
    texts = {"colour": "Say red.", plain.id: "Be brief."}
    run = evaluate(Pupil(), [{"input": "red", "expected": "RED"}], lessons=lessons, out="a")
    rescore(run, ["exact_match"], out="again")
    assert dict(ask("lessons", "a")) == dict(ask("lessons", "again")) == texts
    header = json.loads(Path("a/run.json").read_text())
    del header["lesson_ids"]
    Path("a/run.json").write_text(json.dumps(header))
    assert dict(ask("lessons", "a"))[plain.id] == "Be brief."
