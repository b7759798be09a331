"""The loop on agents with a chat model. The model is scripted, so this shows only the plumbing."""

import json
import re
from contextlib import contextmanager
from pathlib import Path

import pytest
from langchain.agents import create_agent
from pydantic import BaseModel

from agent_evals import World, evaluate, evolve
from agent_evals.eval_dd import ObserverAgent
from agent_evals.evolution.validation import Validator
from agent_evals.lessons import Lesson, current_lessons, load_lessons, save_lessons

from graphs import refund
from judging import judge_at, material_of
from model_server import completion, tool_request
from shop_talk import SHOP
from teaching import CASES, TEAMS, TOOLS, assert_in_order, model_at, router, said

pytestmark = pytest.mark.lengthy


class Route(BaseModel):
    team: str


def imitating(first):
    """Repeats the reply to the last earlier request, and ignores the system message."""

    def respond(request):
        *earlier, last = request["messages"]
        if last["role"] == "tool":
            return "Sent."
        asked = [n for n, message in enumerate(earlier) if message["role"] == "user"]
        if not asked:
            return first(re.search(r"\d", last["content"])[0])
        reply = earlier[asked[-1] + 1]
        calls = [call["function"] for call in reply.get("tool_calls", ())]
        return tool_request(**calls[0]) if calls else reply["content"]

    return respond


def wrong(number):
    return TEAMS[int(number) % 2]


SHAPES = {
    "bare": (wrong, lambda model: router(lambda m: model.invoke(m).text)),
    "in words": (
        lambda n: f"Send it to {wrong(n)}.",
        lambda model: router(lambda m: model.invoke(m).text.split()[-1].strip(".")),
    ),
    "json": (
        lambda n: {"to": {"team": wrong(n)}, "v": 1},
        lambda model: router(lambda m: json.loads(model.invoke(m).text)["to"]["team"]),
    ),
    "structured": (
        lambda n: tool_request("Route", {"team": wrong(n)}),
        lambda model: router(
            lambda m: model.with_structured_output(Route, method="function_calling").invoke(m).team
        ),
    ),
    "calls": (lambda n: tool_request(wrong(n), {}), lambda model: create_agent(model, TOOLS)),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_right_replies_are_written_in_the_models_own_form(server, shape):
    first, build = SHAPES[shape]
    server.respond, graph = imitating(first), build(model_at(server))
    outcome = evolve(graph, CASES, top_k=1)
    assert (outcome.verdict, outcome.top_k, outcome.delivery) == ("pass", 1, "turns")
    assert [len(lesson.demonstrations) for lesson in outcome.lessons] == [1] * 8
    assert not list(outcome.path.glob("runs/*forks*"))
    for request in server.requests:
        assert_in_order(request)
    assert shape == "calls" or said(server.requests[-1])[1][1].startswith("Ticket: about")
    for lessons in (outcome.lessons, outcome.path / "lessons.yaml"):
        assert evaluate(graph, CASES[::4], lessons=lessons).summary.verdict == "pass"
    assert (outcome.cost_before.output_tokens, outcome.cost_after.latency > 0) == (
        40 if shape == "calls" else 20,
        True,
    )


def explaining(request):
    """Its reason is free text, so no form can be filled. It does as a hint says."""
    system, *earlier, last = request["messages"]
    hint = re.search(r'"name":"(\w+)"', system["content"])
    team = hint[1] if hint else json.loads(earlier[-1]["content"])["team"] if earlier else "red"
    return {"why": f"It says {last['content'][8:]}", "team": team}


def explained(server):
    return router(lambda messages: json.loads(model_at(server).invoke(messages).text)["team"])


def test_a_failure_is_run_again_with_a_hint_that_is_not_kept(server):
    server.respond = explaining
    outcome = evolve(explained(server), CASES, top_k=1, read_only=TEAMS)
    assert (outcome.verdict, outcome.delivery) == ("pass", "turns")
    assert sum("a right run" in str(request) for request in server.requests) == 6
    assert "a right run" not in (outcome.path / "lessons.yaml").read_text()


def test_a_reply_that_was_cut_off_is_no_demonstration(server):
    server.respond = lambda request: completion(json.dumps(explaining(request)), "length")
    outcome = evolve(explained(server), CASES, top_k=1, max_rounds=1, read_only=TEAMS)
    proposed = [*outcome.lessons, *(each.lesson for each in outcome.dropped)]
    assert (len(proposed), any(lesson.demonstrations for lesson in proposed)) == (8, False)


@pytest.mark.parametrize("observer", ["reflect", "gepa"])
def test_a_reflection_that_was_cut_off_is_no_lesson(server, observer):
    rules = {"rules": [{"text": "Always", "cases": [], "replaces": None}], "retire": []}
    text = json.dumps(rules) if observer == "reflect" else "```\n- Always"
    server.respond = lambda request: completion(text, "length")
    outcome = evolve(router(lambda _: "red"), CASES, None, observer, judge_at(server))
    assert (outcome.stop, outcome.lessons, outcome.dropped) == ("error", [], [])


def test_demonstrations_are_masked(server):
    server.respond = imitating(wrong)
    cases = [case | {"input": f"{case['input']}, from bo@x.example"} for case in CASES]
    outcome = evolve(SHAPES["bare"][1](model_at(server)), cases, top_k=1)
    saved = (outcome.path / "lessons.yaml").read_text()
    assert ("Ticket: " in saved, "[email]" in saved, "bo@x" in saved) == (True, True, False)


def test_passing_by_copying_an_examples_id_is_no_gain(server):
    server.respond = imitating(lambda n: "I cannot.")
    rows = [
        {
            "input": f"Refund A{n}00",
            "expected": {"tool_calls": [{"name": "refund", "args": args}]},
            "split": split,
        }
        for n, split in enumerate(["train"] * 6 + ["validation", "test"] * 3)
        for args in [{"order": f"A{n}00"} if split == "train" else None]
    ]
    outcome = evolve(create_agent(model_at(server), [refund]), rows, top_k=1, delivery="turns")
    assert "examp0000" in str(server.requests)
    assert (outcome.verdict, outcome.lessons) == ("fail", [])


def test_reflect_sees_a_like_success_and_the_node_and_may_keep_demonstrations(server):
    rule = {"rules": [{"text": "Think.", "cases": [], "replaces": None}], "retire": []}
    agent = imitating(lambda n: "red")
    server.respond = lambda request: rule if "response_format" in request else agent(request)
    graph = SHAPES["bare"][1](model_at(server))
    outcome = evolve(graph, CASES, ["tool_correctness"], judge=judge_at(server), top_k=1)
    (asked,) = (material_of(r) for r in server.requests if "response_format" in r)
    for group in asked["failures"]:
        assert {each["node_to_blame"] for each in group["examples"]} == {"n0"}
        assert group["a_like_success"]["case"].startswith("red")
    assert (outcome.verdict, [e.text for e in outcome.lessons if e.always]) == ("pass", ["Think."])
    assert said(server.requests[-1])[0][1].endswith("- Think.")


@contextmanager
def shelf(case):
    books = {"lent": None}
    yield World(read=lambda: books, context={"books": books})


def test_reflect_sees_every_failure_and_how_the_world_changed(server):
    def agent(text, context):
        current_lessons()
        context["books"]["lent"] = "atlas"
        return "Lent."

    server.respond = lambda request: {"rules": [], "retire": []}
    rows = [{"input": f"Lend {n}", "expected": {"world": {"lent": "novel"}}} for n in range(90)]
    evolve(agent, rows, judge=judge_at(server), world=shelf, max_rounds=1)
    groups = [group for request in server.requests for group in material_of(request)["failures"]]
    changes = [each["changes_to_the_world"] for group in groups for each in group["examples"]]
    assert (len(changes), "atlas" in changes[0][0]) == (45, True)


def test_a_run_that_passed_shows_the_way_where_a_case_names_only_the_end():
    def agent(text, context):
        knows = text.endswith("please") or "lend(" in str(current_lessons())
        context["books"]["lent"] = "novel" if knows else None
        calls = [{"name": "lend", "args": {"book": "novel"}}] if knows else []
        return {"output": "Lent.", "tool_calls": calls}

    splits = {"Lend it please": "train", "Lend one": "validation", "Lend that": "test"}
    rows = [
        {"input": k, "split": v, "expected": {"world": {"lent": "novel"}}}
        for k, v in splits.items()
    ]
    assert evolve(agent, rows, world=shelf).verdict == "pass"


@pytest.mark.parametrize("text", ["Ask about biscuit.", "They want to get a lamp refunded"])
def test_no_lesson_holds_a_simulated_users_goal_or_facts(text):
    Path("users.py").write_text("def silent(case, messages): return None\n")
    user = {"path": "users.py:silent", "goal": "Get a lamp refunded", "facts": {"pet": "Biscuit"}}
    case = {"input": "Hi", "user": user, "expected": {"must_include": ["welcome"]}}
    outcome = evolve(SHOP, [case], observer=lambda *_: text, max_rounds=1)
    assert "goal or facts" in outcome.dropped[0].why


def knowing(text):
    kind, known = text.split()[0], " ".join(map(str, current_lessons()))
    return kind.upper() if kind in known and "poison" not in known else "?"


MANY = [{"input": f"{t} {n}", "expected": t.upper()} for t in TEAMS for n in range(40)]


def test_a_weak_set_is_dropped_on_a_part_of_validation():
    outcome = evolve(
        knowing, MANY, lessons=["red green"], observer=lambda *_: "poison", max_rounds=1
    )
    assert "on a part of validation" in outcome.rounds[1].note
    assert outcome.rollouts == 40 + 64 + 10 + 40  # validation, a batch of train, a quarter, test


def test_a_small_budget_samples_validation_and_a_stopped_race_goes_on(monkeypatch):
    rows = [
        *MANY,
        *({**row, "input": f"{row['input']} more", "split": "validation"} for row in MANY),
    ]
    whole, asked = evolve(knowing, rows, max_rollouts=280), []
    assert (whole.verdict, whole.improved, whole.top_k) == ("pass", True, 4)
    assert sum(lesson.helped for lesson in whole.lessons) == 4 * 40

    def counting(text):
        asked.append(text)
        return knowing(text)

    def stopping(validator, name, lessons, first=None):
        if first == 20:  # the second batch of the race
            raise KeyboardInterrupt
        return measure(validator, name, lessons, first)

    measure = Validator.measure
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Validator, "measure", stopping)
        evolve(counting, rows, max_rollouts=280, out="loop")
    resumed = evolve(counting, rows, max_rollouts=280, out="loop")
    assert (resumed.rounds, resumed.lessons, len(asked)) == (
        whole.rounds,
        whole.lessons,
        whole.rollouts,
    )


def test_a_given_cap_is_on_the_file_and_the_default_on_a_request():
    rows = [row | {"split": "train" if n % 40 > 1 else "validation"} for n, row in enumerate(MANY)]
    outcome = evolve(knowing, rows)
    assert (len(outcome.lessons), outcome.top_k) == (152, 4)
    assert len(evolve(knowing, rows, max_lessons=60).lessons) <= 60


def test_wrong_labels_teach_nothing():
    def copying(text):
        shown = [lesson.example.expected.output for lesson in current_lessons()]
        return shown[0] if shown else "RED"

    rows = [row | {"split": ["validation", "test"][n % 2]} for n, row in enumerate(MANY[::4])]
    rows += [
        {"input": f"{t} x{n}", "expected": "PINK", "split": "train"}
        for t in TEAMS
        for n in range(3)
    ]
    outcome = evolve(copying, rows)
    assert (outcome.lessons, outcome.improved) == ([], False)


def test_the_observer_agent_validates_its_lessons():
    lessons = [Lesson(text=text, sources=[text]) for text in ("red", "poison", "purple")]
    save_lessons(lessons, ".agent-evals/lessons.yaml")
    red, poison, purple = (lesson.id for lesson in lessons)
    cases = [{"id": "purple", "input": "purple", "expected": "PURPLE"}, *MANY[::20]]
    found = ObserverAgent().validate(knowing, cases)
    assert found == {"validated": [red], "dropped": [poison], "untested": [purple]}
    kept = load_lessons(".agent-evals/lessons.yaml")
    assert [(each.text, each.helped, each.effect) for each in kept] == [
        ("red", 2, 0.25),
        ("purple", 0, None),
    ]
