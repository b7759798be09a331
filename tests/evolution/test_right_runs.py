"""Demonstrations of several steps, made by forks. The model is scripted, so this is plumbing."""

import json
import re
from contextlib import contextmanager
from typing import Literal

import pytest
from forking import request
from langchain.agents import create_agent
from langchain.tools import ToolRuntime, tool
from taping import Scripted

from agent_evals import World, evolve
from agent_evals.evolution.observers import TrainingRound
from agent_evals.evolution.rollouts import Rollouts

from judging import judge_at, material_of

pytestmark = pytest.mark.lengthy


class Desk:
    """An agent that looks a parcel up and then always refunds it, unless `think` says otherwise."""

    def __init__(self, think=None, jammed=False, more_tools=()):
        self.acted, self.proposed, self.status = [], [], "damaged"

        @tool
        def track(parcel: str) -> str:
            """Get a parcel's status."""
            return "lost" if int(parcel[1:]) % 2 else self.status

        def action(name):
            @tool(name, description=name)
            def act(parcel: str, runtime: ToolRuntime[dict]) -> str:
                self.acted.append(name)
                if runtime.context and not (jammed and name == "resend"):
                    runtime.context["data"][parcel] = f"{name}ed"
                return f"{name} is done"

            return act

        def reply(messages):
            start = max(n for n, message in enumerate(messages) if message.type == "human")
            parcel = re.search(r"P\d+", messages[start].text)[0]
            done = [message.name for message in messages[start:] if message.type == "tool"]
            name = think(messages, done) if think else next_of(["track", "refund"], done)
            return request(name, parcel=parcel) if name else "Settled."

        tools = [track, *map(action, ["refund", "escalate", "resend"]), *more_tools]
        self.graph = create_agent(Scripted(reply=reply), tools, system_prompt="Settle it.")

    def learn(self, rows, **options):
        """Run one round, and keep what it proposed."""
        options = {"world": world, "read_only": ["track"], "max_rounds": 1} | options
        outcome = evolve(self.graph, rows, **options)
        self.proposed = [*outcome.lessons, *(each.lesson for each in outcome.dropped)]
        return outcome

    def shown(self):
        """Return the (tool, result) pairs that each case's lesson shows."""
        return {
            lesson.sources[0]: [
                (call.name, call.result)
                for each in lesson.demonstrations or ()
                for reply in each.replies
                for call in reply.calls
            ]
            for lesson in self.proposed
        }


def next_of(names, done):
    return None if set(done) - {"track"} else next(n for n in names if n not in done)


@contextmanager
def world(case):
    data = {}
    yield World(read=lambda: data, context={"data": data})


def case(number, split="train", calls=True, end=True, args=None):
    parcel, action = f"P{number}", "resend" if number % 2 else "refund"
    due = [{"name": name, "args": args or {"parcel": parcel}} for name in ("track", action)]
    expected = {
        "tool_calls": due if calls else None,
        "world": {parcel: f"{action}ed"} if end else None,
    }
    return {"id": parcel, "input": f"Where is {parcel}?", "split": split, "expected": expected}


def rows(*numbers, **options):
    return [*(case(n, **options) for n in numbers or (1, 2)), case(9, "validation", **options)]


RIGHT = {
    "P1": [("track", "lost"), ("resend", "resend is done")],
    "P2": [("track", "damaged"), ("refund", "refund is done")],
}


@pytest.mark.parametrize("args", [None, {"parcel": {"$regex": "^P"}}])
def test_the_expected_calls_are_forced_and_have_their_real_results(args):
    desk = Desk(lambda messages, done: next_of(["track", "refund"], done))
    made = desk.learn(rows(args=args), metrics=[{"latency": {"threshold": 60}}]).demonstrations
    assert desk.shown() == RIGHT
    assert (made.passed, made.forced, made.forks) == (1, 1, 1)


def test_a_pass_that_skipped_the_look_up_is_no_demonstration():
    desk = Desk(lambda messages, done: next_of(["refund"], done))
    made = desk.learn(rows(), ignore_expected=["tool_calls"]).demonstrations
    assert (desk.shown(), made.passed, made.forced) == (RIGHT, 0, 2)


def test_a_look_up_that_nobody_expected_stays_before_the_forced_call():
    cases, desk = rows(), Desk()
    for each in cases:
        del each["expected"]["tool_calls"][0]
    desk.learn(cases)
    assert desk.shown() == RIGHT


@pytest.mark.parametrize("action", ["refund", "escalate"], ids=["passed", "failed"])
@pytest.mark.parametrize("is_listed", [True, False])
def test_a_look_up_is_cut_if_only_other_cases_expect_it(action, is_listed):
    @tool
    def weigh(parcel: str) -> str:
        """Get a parcel's weight."""
        return "light"

    def think(messages, done):
        calls = ["track", "weigh", action]
        return None if {"refund", "escalate", "resend"} & {*done} else calls[len(done)]

    cases, desk = rows(), Desk(think, more_tools=[weigh])
    if is_listed:
        cases[0]["expected"]["tool_calls"].insert(1, "weigh")
    desk.learn(cases, read_only=["track", "weigh"])
    assert (("weigh", "light") in desk.shown()["P2"]) is not is_listed
    assert desk.shown()["P2"][-1] == RIGHT["P2"][-1]


def test_each_turn_of_a_conversation_is_forced():
    turns = [{key: case(n, end=False)[key] for key in ("input", "expected")} for n in (1, 3)]
    desk = Desk()
    made = desk.learn([{"id": "both", "turns": turns, "split": "train"}, rows()[-1]]).demonstrations
    assert (desk.shown(), made.forks) == ({"both": 2 * RIGHT["P1"]}, 2)


def test_a_wrong_answer_after_the_forced_calls_is_put_right_too():
    cases, desk = rows(1), Desk()
    cases[0]["expected"]["output"] = "It is on its way."
    desk.learn(cases, metrics=["exact_match"])
    assert desk.proposed[0].demonstrations[0].replies[-1].text == "It is on its way."


def test_a_forced_run_that_still_fails_is_no_demonstration():
    cases, desk = rows(), Desk()
    cases[0]["expected"]["must_include"] = ["sorry"]
    desk.learn(cases)
    assert desk.shown() == {"P2": RIGHT["P2"]}


def test_with_no_world_nothing_that_acts_is_forced():
    desk = Desk()
    made = desk.learn(rows(end=False), world=None).demonstrations
    assert ("resend" in desk.acted, made.forks) == (False, 0)
    assert "may not call resend" in made.obstacle


def test_with_no_world_a_mocked_call_is_forced():
    desk = Desk()
    desk.learn(rows(end=False), world=None, mocks={"resend": {"returns": "queued"}})
    assert "resend" not in desk.acted
    assert desk.shown()["P1"] == [("track", "lost"), ("resend", "queued")]


def test_a_final_state_is_searched_for_once_and_like_cases_borrow_the_way():
    desk = Desk()
    made = desk.learn(rows(1, 2, 3, 5, calls=False)).demonstrations
    assert desk.shown() == RIGHT | {"P3": RIGHT["P1"], "P5": RIGHT["P1"]}
    assert (made.searched, made.found, made.forks) == (3, 3, 5)  # a hint, two guesses, two loans


def test_a_hint_can_find_the_way_and_is_not_kept():
    def think(messages, done):
        return next_of(["track", "resend" if "resended" in messages[0].text else "refund"], done)

    desk = Desk(think)
    outcome = desk.learn(rows(calls=False))
    assert (desk.shown(), outcome.demonstrations.forks) == (RIGHT, 1)
    assert "a right run" not in str([lesson.model_dump() for lesson in desk.proposed])


def test_a_search_that_finds_nothing_says_so():
    desk = Desk(jammed=True)
    made = desk.learn(rows(calls=False)).demonstrations
    assert (made.searched, made.found, list(desk.shown())) == (1, 0, ["P2"])


@pytest.mark.parametrize("first_action", ["resend", "refund"])
def test_nothing_is_learned_from_a_tool_that_is_broken(first_action):
    desk = Desk(lambda messages, done: next_of(["track", first_action], done), jammed=True)
    outcome = desk.learn(rows(1, 3))
    (fault,) = outcome.to_mend
    assert (desk.proposed, fault.kind, fault.tool) == ([], "tool", "resend")
    assert (sorted(fault.cases), bool(fault.advice)) == (["P1", "P3"], True)


def test_an_observer_is_not_shown_a_tools_fault():
    desk = Desk(lambda messages, done: next_of(["track", "resend"], done), jammed=True)
    outcome = desk.learn(rows(1, 3), observer=pytest.fail)
    assert (outcome.stop, outcome.reason[:20]) == ("stalled", "no lesson can remove")


def test_the_largest_cause_is_forked_first():
    def think(messages, done):
        is_rare = "P1?" in messages[-1 - 2 * len(done)].text
        return next_of(["track", "escalate" if is_rare else "refund"], done)

    desk = Desk(think)
    outcome = desk.learn(rows(1, 3, 5))
    assert [len(cause.cases) for cause in outcome.rounds[1].causes] == [2, 1]
    assert list(desk.shown())[-1] == "P1"


def test_reflect_gets_the_wrong_step_and_the_one_that_made_it_pass(server):
    server.respond = lambda request: {"rules": [], "retire": []}
    Desk().learn(rows(calls=False), judge=judge_at(server))
    ((cause,),) = (material_of(each)["failures"] for each in server.requests)
    (example,) = cause["examples"]
    assert "refund" in cause["cause"] and "refund" in example["wrong_step"]
    assert example["step_that_made_it_pass"].startswith("resend(")


def test_the_outcome_says_which_causes_are_gone_left_and_new():
    def think(messages, done):
        asked, is_taught = messages[-1 - 2 * len(done)].text, "Mind" in messages[0].text
        if "P13" in asked:
            return next_of(["resend"], done)
        action = "escalate" if "P12" in asked else "resend"
        return next_of(["track", action if is_taught else "refund"], done)

    cases = [*rows(1), *(case(n, "test") for n in (11, 12, 13))]
    outcome = Desk(think).learn(cases, observer=lambda *_: "Mind the status.")
    assert {c.status: (c.cases_before, c.cases) for c in outcome.causes} == {
        "gone": (["P11"], []),
        "left": (["P13"], ["P13"]),
        "new": ([], ["P12"]),
    }
    stored = json.loads((outcome.path / "outcome.json").read_text())
    assert (len(stored["causes"]), stored["worth_saving"]) == (3, False)


def test_the_same_words_with_other_results_are_different_lessons():
    cases, desk = rows(1001, 1002, end=False), Desk()
    for each in cases:
        each["input"] = f"My order number is {each['id']}"
        each["expected"]["tool_calls"] = ["track", "escalate"]
    desk.learn(cases)
    assert len({lesson.text for lesson in desk.proposed}) == 1
    assert len({lesson.id for lesson in desk.proposed}) == 2


def test_forks_count_as_rollouts_and_a_stopped_search_goes_on(monkeypatch):
    cases, fork = rows(1, 3, calls=False), Rollouts.fork
    whole = Desk().learn(cases)

    def stopping(rollouts, name, *more):
        if name.endswith("-3"):
            raise KeyboardInterrupt
        return fork(rollouts, name, *more)

    desk = Desk()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Rollouts, "fork", stopping)
        desk.learn(cases, out="loop")
    resumed = desk.learn(cases, out="loop")
    assert (resumed.rollouts, resumed.demonstrations) == (whole.rollouts, whole.demonstrations)
    assert len(desk.acted) == whole.rollouts


@pytest.mark.parametrize(("numbers", "shown"), [((2, 4, 6), "broken"), ((2, 1, 3), "[value]")])
def test_a_word_that_could_be_a_name_stays_if_several_results_share_it(numbers, shown):
    desk = Desk()
    desk.status = "broken"
    desk.learn(rows(*numbers))
    assert desk.shown()["P2"][0] == ("track", shown)


def test_a_required_look_up_is_forced_before_the_search():
    cases, desk = rows(calls=False), Desk(lambda messages, done: next_of(["refund"], done))
    for each in cases:
        each["expected"]["required_tools"] = ["track"]
    made = desk.learn(cases).demonstrations
    assert (desk.shown(), made.found, made.missing) == (RIGHT, 2, 0)


def hasty(*parcels):
    """Return a way to think that refunds these parcels unseen, and tracks the others first."""

    def think(messages, done):
        is_hasty = any(f"{each}?" in messages[-1 - 2 * len(done)].text for each in parcels)
        return next_of(["refund"] if is_hasty else ["track", "refund"], done)

    return think


def test_a_lucky_pass_gets_the_look_up_that_other_right_runs_made():
    desk = Desk(hasty("P2"))
    made = desk.learn(rows(calls=False)).demonstrations
    assert (desk.shown(), made.passed, made.forced, made.found) == (RIGHT, 0, 1, 1)


def test_a_run_that_the_search_found_gets_the_look_up_too():
    desk = Desk(hasty("P1"))
    made = desk.learn(rows(calls=False)).demonstrations
    assert (desk.shown(), made.passed, made.forced, made.found) == (RIGHT, 1, 0, 1)


def test_a_lucky_pass_is_no_demonstration_if_it_fails_with_the_look_up():
    cases, desk = rows(calls=False), Desk(hasty("P2"))
    cases[1]["expected"]["forbidden_tools"] = ["track"]
    desk.learn(cases)
    assert desk.shown() == {"P1": RIGHT["P1"]}


def test_a_lucky_pass_that_no_fork_can_check_is_no_demonstration(monkeypatch):
    monkeypatch.setattr(TrainingRound, "forks_allowed", lambda _: 0)
    desk = Desk(hasty("P2"))
    made = desk.learn(rows(2, 4, calls=False)).demonstrations
    assert (list(desk.shown()), made.missing) == (["P4"], 1)


def test_an_error_that_the_case_expects_is_shown_with_what_follows_it():
    cases, desk = rows(2), Desk(lambda messages, done: next_of(["refund"], done))
    desk.status = "Error: no such parcel"
    cases[0]["expected"]["tool_calls"][0]["status"] = "error"
    desk.learn(cases)
    assert desk.shown()["P2"] == [("track", desk.status), RIGHT["P2"][1]]


def test_the_search_tries_each_value_of_an_enum():
    @tool
    def settle(way: Literal["refund", "resend"], runtime: ToolRuntime[dict]) -> str:
        """Settle the parcel."""
        runtime.context["data"]["P1"] = f"{way}ed"
        return way

    desk = Desk()
    desk.graph = create_agent(Scripted(), [settle])
    desk.learn(rows(1, calls=False), read_only=[])
    assert desk.shown() == {"P1": [("settle", "resend")]}
