"""The loop and its observers."""

import json
import random
from itertools import count
from pathlib import Path

import pytest
from typer.testing import CliRunner

from agent_evals import Dataset, UsageError, evolve, metric
from agent_evals.cli.app import app
from agent_evals.eval_dd import (
    DoerAgent,
    EvaluationDataset,
    EvaluationRunner,
    ObserverAgent,
    ScoringRubric,
    exact_match_evaluator,
)
from agent_evals.evolution.splits import split
from agent_evals.lessons import Lesson, current_lessons, load_lessons

from helpers import ROOT, cli
from judging import judge_at, material_of
from pupils import CASES, KINDS, Pupil, saying


def test_it_learns_from_train_and_runs_test_only_at_the_end():
    pupil, parts = Pupil(), split(Dataset(CASES).cases)
    outcome = evolve(pupil, CASES)
    assert (outcome.stop, outcome.verdict, outcome.confirmed) == ("passed", "pass", True)
    assert (outcome.before.pass_rate, outcome.after.pass_rate, len(outcome.comparison.fixed)) == (
        0,
        1,
        8,
    )
    assert {lesson.example.id for lesson in outcome.lessons} <= {case.id for case in parts.train}
    held_out = {case.input for case in parts.test}
    assert (set(pupil.asked[-16:]), held_out & set(pupil.asked[:-16])) == (held_out, set())
    assert outcome.rollouts == len(pupil.asked)


def test_the_split_is_stratified_and_ignores_the_order():
    cases = Dataset(CASES).cases
    one, other = split(cases), split(cases[::-1])
    assert one.test == other.test[::-1]
    assert sorted(case.expected.output.lower() for case in one.test) == sorted(KINDS * 2)


def test_nothing_is_learned_if_the_gates_pass():
    outcome = evolve(lambda text: text.split()[0].upper(), CASES, observer=pytest.fail)
    assert (outcome.stop, outcome.lessons, outcome.rollouts) == ("passed", [], 16)


def test_too_few_cases_are_unconfirmed():
    outcome = evolve(Pupil(), CASES[::8])
    assert (outcome.stop, outcome.verdict, outcome.confirmed) == ("passed", "inconclusive", False)


def test_an_agent_that_needs_no_lesson_passes_on_few_cases():
    outcome = evolve(lambda text: text.split()[0].upper(), CASES[::8], observer=pytest.fail)
    assert (outcome.verdict, outcome.lessons) == ("pass", [])


@pytest.mark.lengthy
def test_the_working_set_may_dip_and_falls_back_but_only_the_best_is_returned():
    seen = []
    script = saying(["red"], ["poison"], ["a"], ["b"], ["c"], ["green"])
    outcome = evolve(
        Pupil(), CASES, observer=lambda f, lessons: seen.append(len(lessons)) or script(f, lessons)
    )
    assert seen[:6] == [0, 1, 2, 3, 1, 2]
    assert (outcome.stop, [lesson.text for lesson in outcome.lessons]) == (
        "stalled",
        ["red", "c", "green"],
    )
    assert [lesson.effect for lesson in outcome.lessons] == [0.25, 0, 0.25]


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("red, as for ZX-4471", "memorises"),
        ("red" + "!" * 600, "over 600"),
        ("red: ask bo@x.example", "personal"),
    ],
)
@pytest.mark.lengthy
def test_a_bad_lesson_is_rejected(text, why):
    outcome = evolve(Pupil(), CASES, observer=saying([text]))
    assert (outcome.lessons, why in outcome.dropped[0].why) == ([], True)


@pytest.mark.lengthy
def test_of_two_equal_sets_the_shorter_wins():
    texts = iter(["red, at length", "red", "red again"])
    outcome = evolve(
        Pupil(), CASES, observer=lambda *_: [Lesson(id="1", text=next(texts))], max_rounds=3
    )
    assert (outcome.stop, outcome.lessons[0].text) == ("max_rounds", "red")


@pytest.mark.lengthy
def test_a_protected_metric_and_a_person_can_veto():
    size = metric(name="size", direction="lower")(lambda sample: len(sample.trace.output))
    outcome = evolve(Pupil(), CASES, ["exact_match", size], protected=["size"], max_rounds=1)
    assert (outcome.lessons, "protected" in outcome.rounds[1].note) == ([], True)
    assert len(evolve(Pupil(), CASES, approve=lambda lesson: "red" in lesson.text).lessons) == 1


@pytest.mark.parametrize("cap", [48, 49, 60])
@pytest.mark.lengthy
def test_max_rollouts_is_a_hard_cap(cap):
    pupil = Pupil()
    outcome = evolve(pupil, CASES, observer=saying(*[[kind] for kind in KINDS]), max_rollouts=cap)
    assert (outcome.stop, len(pupil.asked) <= cap, outcome.confirmed) == ("budget", True, True)
    assert (outcome.verdict, outcome.rounds[1].won) == ("fail", True)


@pytest.mark.parametrize(
    ("options", "least"),
    [
        ({"max_rollouts": 0}, 48),
        ({"max_rollouts": 47}, 48),
        ({"max_rollouts": 95, "repeats": 2}, 96),
        ({"max_rollouts": 39, "prune": True, "lessons": ["red"]}, 40),
    ],
)
def test_a_budget_that_is_too_small_is_refused_before_anything_is_spent(options, least):
    with pytest.raises(UsageError, match=f"the least that will do is {least} "):
        evolve(pytest.fail, CASES, out="loop", **options)
    assert not Path("loop").exists()


@pytest.mark.lengthy
def test_progress_counts_each_rollout_and_ends_with_no_time_left():
    seen = []
    outcome = evolve(Pupil(), CASES, max_rollouts=100, on_progress=seen.append)
    assert [each.rollouts for each in seen] == list(range(1, outcome.rollouts + 1))
    assert (seen[0].seconds_left > 0, seen[-1].seconds_left) == (True, 0)
    assert str(seen[0]).startswith("1 of 100 rollouts used, up to about")
    assert [made.rollouts for made in outcome.rounds] == [8, outcome.rollouts - 16]


def saved_after(split_that_gains, splits=("train", "validation", "test")):
    """Return what the command printed, and the texts in a file that held one lesson."""
    Path("agent.py").write_text(
        "from agent_evals.lessons import current_lessons\n"
        f"def agent(text): return str(len(current_lessons()) > 1 and text in {split_that_gains})\n"
        "def observer(failures, lessons): return 'New.'\n"
    )
    rows = [{"input": name, "expected": "True", "split": name.split()[0]} for name in splits]
    Path("cases.json").write_text(json.dumps(rows))
    Path("suite.yaml").write_text("{agent: 'agent.py:agent', dataset: cases.json}")
    Path("mine.yaml").write_text("[Mine.]")
    command = ["evolve", "--lessons", "mine.yaml", "--observer", "agent.py:observer"]
    printed = CliRunner().invoke(app, command, catch_exceptions=False).output
    return printed, [lesson.text for lesson in load_lessons("mine.yaml")]


def test_lessons_that_gain_on_the_test_are_saved():
    assert saved_after(["validation", "test"])[1] == ["Mine.", "New."]


def test_lessons_that_show_no_gain_on_the_test_leave_the_file_alone():
    printed, texts = saved_after(["validation"])
    assert (texts, "since the test showed no gain" in printed) == (["Mine."], True)


def test_a_gain_that_could_be_luck_and_passes_no_gate_leaves_the_file_alone():
    assert saved_after(["validation", "test"], ["train", "validation", "test", "test 2"])[1] == [
        "Mine."
    ]


def test_lessons_that_were_never_tested_leave_the_file_alone():
    printed, texts = saved_after(["validation"], ["train", "validation"])
    assert (texts, "since no test cases showed a gain" in printed) == (["Mine."], True)


@pytest.mark.lengthy
def test_other_reasons_to_stop():
    def down(text):
        raise ConnectionError("provider")

    assert evolve(Pupil(), CASES, max_lessons=2).stop == "lesson_cap"
    assert evolve(lambda text: "?", CASES).stop == "undelivered"
    assert evolve(Pupil(), CASES, observer=lambda *_: 1 / 0).stop == "error"
    assert evolve(down, CASES, observer=pytest.fail).stop == "error"


@pytest.mark.lengthy
def test_retrying_is_not_learning():
    chance, numbers = random.Random(3), count()
    cases = [{"input": f"q{n}", "expected": "ok"} for n in range(80)]

    def lucky(text):
        current_lessons()
        return "ok" if chance.random() < 0.7 else "no"

    outcomes = [
        evolve(lucky, cases, observer=lambda *_: ["x" * (next(numbers) + 1)], concurrency=1)
        for _ in range(4)
    ]
    assert "pass" not in [outcome.verdict for outcome in outcomes]
    assert any("on a rerun" in made.note for outcome in outcomes for made in outcome.rounds)


@pytest.mark.lengthy
def test_a_killed_loop_resumes_and_repeats_nothing():
    def interrupt(made):
        if made.number == 2:
            raise KeyboardInterrupt

    pupil, observer = Pupil(), saying(*[[kind] for kind in KINDS])
    with pytest.raises(KeyboardInterrupt):
        evolve(pupil, CASES, observer=observer, out="loop", on_round=interrupt)
    resumed = evolve(pupil, CASES, observer=observer, out="loop")
    whole = evolve(Pupil(), CASES, observer=saying(*[[kind] for kind in KINDS]))
    assert (resumed.lessons, resumed.rounds, len(pupil.asked)) == (
        whole.lessons,
        whole.rounds,
        whole.rollouts,
    )


@pytest.mark.lengthy
def test_pruning_drops_what_no_longer_helps():
    outcome = evolve(Pupil(), CASES, lessons=["red", "useless", "red and green"], prune=True)
    assert [(lesson.text, lesson.effect) for lesson in outcome.lessons] == [("red and green", 0.25)]


@pytest.mark.lengthy
def test_reflect_adds_revises_and_retires(server):
    def respond(request):
        rules = {text: key for key, text in material_of(request)["rules"].items()}
        if not rules:
            return {
                "rules": [{"text": t, "cases": [], "replaces": None} for t in ("red", "poison")],
                "retire": [],
            }
        revised = {"text": " ".join(KINDS), "cases": ["nobody"], "replaces": rules["red"]}
        return {"rules": [revised], "retire": [rules["poison"]]}

    server.respond = respond
    outcome = evolve(Pupil(), CASES, ["exact_match"], judge=judge_at(server))
    assert (outcome.verdict, [lesson.text for lesson in outcome.lessons]) == (
        "pass",
        [" ".join(KINDS)],
    )
    parts = split(Dataset(CASES).cases)
    assert not any(case.input in str(server.requests) for case in parts.validation + parts.test)
    assert 'got \\\\"?' in str(server.requests[0])


@pytest.mark.lengthy
def test_gepa(server):
    server.respond = lambda request: "```\n- Mind red and green.\n- Mind blue and grey.\n```"
    pupil = Pupil()
    outcome = evolve(pupil, CASES, ["exact_match"], "gepa", judge_at(server), max_rollouts=110)
    assert (outcome.verdict, len(outcome.lessons), len(pupil.asked) <= 110) == ("pass", 2, True)
    with pytest.raises(UsageError, match="needs a judge"):
        evolve(pupil, CASES, observer="gepa")


@pytest.mark.slow
def test_the_example_fails_then_learns_and_passes():
    suite = ROOT / "examples/evolve/suite.yaml"
    assert cli("run", suite).returncode == 1
    done = cli("evolve", suite, "--lessons", "lessons.yaml", "--json")
    assert (done.returncode, json.loads(done.stdout)["confirmed"], "round 1" in done.stderr) == (
        0,
        True,
        True,
    )
    assert cli("run", suite, "--lessons", "lessons.yaml").returncode == 0


def test_the_doer_the_runner_and_the_observer_find_each_other():
    doer = DoerAgent(Pupil())
    exam = EvaluationDataset("colours", "").add_case("a", "red", "RED")
    rubric = ScoringRubric("exact", "").add_criteria("exact", 1, "", exact_match_evaluator)
    runner = EvaluationRunner(
        exam, rubric, lambda query: doer.run(query, verbose=False)["response"]
    )
    assert not runner.run(verbose=False)["overall_passed"]
    first = doer.run("blue", verbose=False, user_feedback="Name the colour, bo@x.example")
    assert ObserverAgent().process_events(verbose=False) == {
        "events_processed": 3,
        "lessons_learned": 2,
    }
    assert ObserverAgent().process_events(verbose=False)["events_processed"] == 0
    assert runner.run(verbose=False)["overall_passed"]
    assert (
        doer.run("blue", verbose=False)["instructions_version"] == first["instructions_version"] + 1
    )
    assert "bo@x" not in Path(".agent-evals/events.jsonl").read_text()


def test_a_plain_doer_and_observer_use_the_openai_settings(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    rule = {"rules": [{"text": "Be warm.", "cases": [], "replaces": None}], "retire": []}
    server.respond = lambda request: rule if "response_format" in request else "Hello."
    assert DoerAgent().run("Hi", user_feedback="Too cold")["response"] == "Hello."
    ObserverAgent().process_events()
    DoerAgent().run("Hi")
    assert "Be warm." in server.requests[-1]["messages"][0]["content"]


@pytest.mark.parametrize("number", range(5))
def test_a_new_case_moves_few_others(number):
    def places(rows):
        parts = vars(split(Dataset(rows).cases))
        return {(case.id, name) for name, cases in parts.items() for case in cases}

    more = [*CASES, {"input": f"red {number}", "expected": "RED"}]
    assert len(places(CASES) - places(more)) <= 3


def test_a_case_that_a_lesson_came_from_is_never_held_out():
    taught = split(Dataset(CASES).cases).test[:3]
    lessons = [Lesson(text=case.input, sources=[case.id]) for case in taught]

    def parrot(text):
        return text.split()[0].upper() if text in map(str, current_lessons()) else "?"

    outcome = evolve(parrot, CASES, lessons=lessons, max_rounds=0)
    assert (outcome.after.total, outcome.after.passed) == (5, 0)
    with pytest.raises(UsageError, match="a lesson was learned from it"):
        evolve(
            parrot, [*CASES[:1], taught[0].model_copy(update={"split": "test"})], lessons=lessons
        )


def test_a_rule_may_not_quote_what_one_case_expects():
    cases = [{"input": "code?", "must_include": "QX-77"}]
    outcome = evolve(Pupil(), cases, observer=saying(["The code is QX-77."]))
    assert "memorises" in outcome.dropped[0].why


@pytest.mark.lengthy
def test_a_finished_loop_is_tested_anew():
    pupil, works = Pupil(), [True]

    def agent(text):
        return pupil(text) if works else "?"

    assert evolve(agent, CASES, out="loop").verdict == "pass"
    works.clear()
    assert evolve(agent, CASES, out="loop").verdict == "fail"


def test_the_observer_studies_every_feedback(server):
    server.respond = lambda request: {"rules": [], "retire": []}
    wishes = [f"wish {n:02}" for n in range(25)]
    for wish in wishes:
        DoerAgent(str.upper).run("q", verbose=False, user_feedback=wish)
    ObserverAgent(judge_at(server)).process_events(verbose=False)
    assert [wish for wish in wishes if wish not in str(server.requests)] == []
