"""Causes in a run's reports, against a baseline, from a judge, and `run --failed`."""

import json
import shutil
from pathlib import Path

import pytest
from rich.console import Console

from agent_evals import UsageError, diagnose, evaluate, load_run, rescore
from agent_evals.diagnosis import api
from agent_evals.reports.causes import summary_data
from agent_evals.reports.experiments import experiment_markdown, print_experiment
from agent_evals.reports.formats import markdown
from agent_evals.runner.experiments import load_experiment
from agent_evals.runner.storage import results

from helpers import ROOT, cli, write_lines
from judging import judge_at, material_of


def case(name, amount=30, said="It is 30."):
    """A recorded run, which passes as it is. With no amount, it pays nothing."""
    look = {"name": "get_order", "args": {"order": name}, "result": '{"price": 30, "total": 90}'}
    due = {"name": "refund", "args": {"order": name, "amount": 30}}
    paid = {"name": "refund", "args": {"order": name, "amount": amount}, "result": "ok"}
    return {
        "id": name,
        "input": f"Refund {name}",
        "tool_calls": [look, paid] if amount else [look],
        "output": said,
        "expected": {"tool_calls": [due], "must_include": ["30"]},
    }


CASES = [case("a"), case("b", said="Done."), case("c", 90), case("d", 90)]
TITLE = "the agent calls refund with get_order's total as amount, not its price"


def run_of(cases, **options):
    return evaluate(None, cases, read_only=["get_order"], **options)


def write_suite(cases):
    write_lines("cases.jsonl", cases)
    Path("suite.yaml").write_text("dataset: cases.jsonl\nread_only: [get_order]\n")


@pytest.mark.parametrize("kept", [2000, 0])
def test_cases_with_the_same_mistake_are_one_cause(kept, monkeypatch):
    monkeypatch.setattr(results, "KEPT_IN_MEMORY", kept)
    causes = diagnose(run_of([*CASES, case("e", 12)]).path).causes
    assert [(c.kind, c.tool, c.cases) for c in causes] == [
        ("decision", "refund", ["c", "d", "e"]),
        ("answer", None, ["b"]),
    ]
    assert causes[0].title == f"{TITLE} (2 cases) or the wrong amount (1)"
    assert causes[0].advice.endswith("how to choose amount.")
    assert causes[0].new is None


def test_a_repeated_case_is_in_the_cause_of_most_of_its_trials():
    trials = [case("a", said="Done."), case("a", 90), case("a", 90), case("a")]
    (cause,) = diagnose(run_of([each | {"trial": n} for n, each in enumerate(trials)])).causes
    assert (cause.kind, cause.cases) == ("decision", ["a"])


def test_a_pass_of_another_expectation_is_no_reference():
    earlier = case("a", 45)
    earlier["tool_calls"][0]["result"] = '{"price": 45}'
    earlier["expected"]["tool_calls"][0]["args"]["amount"] = 45
    (cause,) = diagnose(run_of([case("a", None)]), run_of([earlier])).causes
    assert cause.kind == "decision"


@pytest.mark.lengthy
def test_causes_lead_the_summary_the_json_and_the_comment():
    write_suite([*CASES, case("<b>|@x", None)])
    lines = cli("run").stdout.splitlines()
    assert lines[0] == "3 causes of 4 failed cases"
    assert lines[1].startswith("2 cases  the agent calls refund with amount 90 (get_order's total)")
    data = json.loads(cli("show", "latest", "--json").stdout)
    assert (next(iter(data)), data["causes"][0]["cases"]) == ("causes", ["c", "d"])
    comment = cli("report", "latest", "--format", "markdown").stdout
    assert comment.splitlines()[2] == "**3 causes of 4 failed cases**"
    assert "<b>" not in comment
    assert "To change: " in cli("diagnose", "latest").stdout
    found = json.loads(cli("diagnose", "latest", "--json").stdout)
    assert found["causes"][0]["findings"][0]["suspects"][0]["call"] == 1


@pytest.mark.lengthy
def test_a_baseline_knows_its_causes_after_its_run_is_gone():
    before = run_of([case("a"), case("b", said="Done."), case("c"), case("d")])
    cli("baseline", str(before.path))
    after = [case("a", said="Done."), case("b"), case("c", 90), case("d", 90)]

    def marks(baseline):
        return [(c.kind, c.new) for c in diagnose(run_of(after, baseline=baseline)).causes]

    assert marks(before) == [("decision", True), ("answer", False)]
    shutil.rmtree(before.path)
    assert marks("baseline.json") == [("decision", True), ("answer", False)]
    assert "refund" not in Path("baseline.json").read_text()
    assert "NEW the agent calls refund" in cli("show", "latest").stdout
    assert "**New:** the agent" in cli("report", "latest", "--format", "markdown").stdout
    with pytest.raises(UsageError, match="holds no steps"):
        diagnose("latest", "baseline.json")


def test_a_cause_is_not_new_because_the_baseline_named_no_members():
    def by(member):
        call = {"id": "1", "name": "refund", "args": {"amount": 90}}
        messages = [
            {"role": "user", "content": "Refund A1"},
            {"role": "assistant", "name": member, "content": "", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "1", "content": "ok"},
            {"role": "assistant", "name": member, "content": "Done."},
        ]
        due = {"name": "refund", "args": {"amount": 30}}
        return [{"id": "a", "messages": messages, "expected": {"tool_calls": [due]}}]

    for before, is_new in [(None, False), ("billing", False), ("sales", True)]:
        (cause,) = diagnose(run_of(by("billing"), baseline=run_of(by(before)))).causes
        assert (cause.agent, cause.new) == ("billing", is_new)


@pytest.mark.parametrize("kept", [2000, 0])
def test_a_report_says_when_it_takes_a_sample_and_keeps_what_broke(kept, monkeypatch):
    monkeypatch.setattr(results, "KEPT_IN_MEMORY", kept)
    monkeypatch.setattr(api, "ALWAYS_EXAMINED", 2)
    old = [case(name, 90) for name in "abcde"]
    run = run_of([*old, case("f", said="Done.")], baseline=run_of([*old, case("f")]))
    data = summary_data(run)
    assert data["causes_sampled"]
    assert {c["kind"]: c["new"] for c in data["causes"]} == {"decision": False, "answer": True}
    assert "2 causes of a sample of 2 failed cases" in markdown(run, None, api.causes_of(run))
    assert [len(cause.cases) for cause in diagnose(run).causes] == [5, 1]


def test_each_failed_variant_of_an_experiment_leads_with_its_causes(capsys):
    shutil.copytree(ROOT / "tests/stored/experiment-1/experiment", "tried")
    found = load_experiment(Path("tried"))
    print_experiment(Console(), found)
    assert capsys.readouterr().out.startswith("today: 1 cause of ")
    assert list(summary_data(found)["causes"]) == ["today"]
    assert "**today: 1 cause of " in experiment_markdown(found)


@pytest.mark.parametrize("release", ["format-1", "format-2-gaps"])
def test_a_released_baseline_has_no_causes_and_still_shows_a_new_one(release):
    baseline = ROOT / "tests/stored" / release / "baseline.json"
    cases = json.loads(baseline.read_bytes())["cases"]
    passed = next(name for name, (_, values) in cases.items() if set(values["pass_rate"]) == {1})
    assert [c.new for c in diagnose(run_of([case(passed, 90)], baseline=baseline)).causes] == [True]


def vague(sample):
    return sample.case.id != "a"


@pytest.mark.parametrize(("step", "kind"), [(0, "tool"), (9, "unknown")])
def test_a_judge_is_asked_only_about_what_is_left(server, step, kind):
    asked = []

    def respond(request):
        asked.append(material_of(request))
        return {"reason": "It is stale.", "kind": "tool", "step": step, "advice": "Refresh it."}

    server.respond = respond
    run = run_of(CASES, metrics=[vague])
    causes = diagnose(run, judge=judge_at(server)).causes
    (cause,) = (each for each in causes if each.cases == ["a"])
    assert (cause.kind, cause.opinion) == (kind, kind == "tool")
    assert [list(each["failed_checks"]) for each in asked] == [["vague"]]


@pytest.mark.lengthy
def test_only_the_failed_cases_run_again_and_they_make_no_baseline():
    write_suite(CASES)
    whole = run_of(CASES)
    assert "no run of" in cli("run", "--failed").stderr
    cli("run")
    write_suite([case("a"), case("b"), case("c"), case("d", 90)])
    done = cli("run", "--failed")
    assert done.returncode == 1
    printed = " ".join(done.stdout.split())
    assert "3 cases: 2 passed, 1 failed, 0 unscored. This is a part of the suite" in printed
    write_suite([case(name) for name in "abcd"])
    data = json.loads(cli("run", "--failed", "suite.yaml", "--json").stdout)
    assert (data["total"], data["verdict"], "rerun_of" in data) == (1, "pass", True)
    assert "every case of" in cli("run", "--failed").stderr

    assert cli("run", "--failed", str(whole.path), "--out", "part").returncode == 0
    part = load_run("part")
    assert list(part.header.planned) == ["b", "c", "d"]
    assert "cannot be a baseline" in cli("baseline", "part").stderr
    assert "it began with --failed" in cli("run", "--resume", "--out", "part").stderr
    with pytest.raises(UsageError, match="cannot be a baseline"):
        run_of(CASES, baseline=rescore(part))


def test_a_search_that_found_nothing_is_blamed_and_not_the_call_that_followed():
    search = {"name": "search", "args": {"query": "e22"}, "result": ""}
    booked = {"name": "book", "args": {"priority": "routine"}, "result": ""}
    due = {"name": "book", "args": {"priority": "urgent"}}
    recorded = {"input": "It shows e22", "tool_calls": [search, booked], "output": "Booked."}
    recorded |= {"contexts": [], "expected": {"tool_calls": [due], "contexts": ["brake is worn"]}}
    (cause,) = diagnose(evaluate(None, [recorded], read_only=["search"])).causes
    assert (cause.kind, cause.tool) == ("retrieval", "search")
