"""Calls whose arguments a middleware, a node or a person changed before the tool ran."""

from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, wrap_tool_call
from langchain_core.tools import InjectedToolArg, tool
from langgraph.checkpoint.memory import InMemorySaver

from agent_evals import audit, compare, diagnose, evaluate
from agent_evals.core.score import is_revised, text_behind
from agent_evals.core.trace import Interrupt, ToolCall, Trace
from agent_evals.metrics import ArgumentCorrectness, Excludes, Includes, Rules, ToolCorrectness

from graphs import result_of
from helpers import score
from zoo.core import Ask, ScriptedModel


@tool
def refund(amount: int, note: str = "", user: Annotated[str, InjectedToolArg] = "") -> str:
    """Refund an amount."""
    return "refunded"


def setting(**values):
    @wrap_tool_call
    def edit(request, handler):
        call = request.tool_call
        return handler(request.override(tool_call=call | {"args": call["args"] | values}))

    return edit


def agent(asked, *middleware):
    model = ScriptedModel(script={"go": Ask("refund", asked), "": "Done."})
    return create_agent(model, [refund], middleware=middleware, checkpointer=InMemorySaver())


def refunds(*each):
    return {"tool_calls": [{"name": "refund", "args": args} for args in each]}


def editing(**args):
    return {"decisions": [{"type": "edit", "edited_action": {"name": "refund", "args": args}}]}


def edited(asked, ran):
    return ToolCall(name="refund", args=asked, ran_with=ran, result="ok")


@pytest.mark.parametrize(
    ("asked", "edit", "verdict"),
    [
        (10, {"amount": 1000}, "fail"),
        (10, {"note": "free"}, "fail"),
        (1000, {"amount": 10}, "pass"),
        (10, {"user": "kim"}, "pass"),
        (10, {"note": ""}, "pass"),
        (10, {"amount": "10"}, "pass"),
    ],
)
def test_an_expected_call_is_what_the_tool_ran_with(asked, edit, verdict):
    case = {"input": "go", "expected": refunds({"amount": 10})}
    metrics = ["tool_correctness", "argument_correctness"]
    result = result_of(agent({"amount": asked}, setting(**edit)), case, metrics)
    assert result.verdict == verdict
    assert {each.passed for each in result.scores.values()} == {verdict == "pass"}


@pytest.mark.parametrize(
    ("due", "later", "verdict"),
    [
        (10, {}, "pass"),
        (20, {}, "pass"),
        (30, {}, "fail"),
        ({"$any_of": [20, 30]}, {}, "fail"),  # the script would meet it whatever the model asked
        (10, {"amount": 1000}, "fail"),
        (20, {"amount": 1000}, "fail"),
        (10, {"note": "free"}, "fail"),
    ],
)
def test_a_scripted_edit_is_not_the_agents(due, later, verdict):
    graph = agent({"amount": 10}, HumanInTheLoopMiddleware({"refund": True}), setting(**later))
    case = {"input": "go", "resume": [editing(amount=20)], "expected": refunds({"amount": due})}
    assert result_of(graph, case).verdict == verdict


@pytest.mark.parametrize(
    ("answer", "ran", "passed"),
    [
        ({"action": "update", "amount": 20}, {"amount": 20, "to": "A1"}, True),
        (20, {"amount": 20, "to": "A1"}, True),
        (editing(amount=10), {"amount": 10}, True),
        ({"amount": 10}, {"amount": 10, "to": "B2"}, False),
        ("yes", {"amount": 10}, False),
        ({"decisions": [{"type": "approve"}]}, {}, False),
        (editing(amount=20, to="B2"), {"amount": 20, "to": "A1"}, False),
        (True, {"amount": 10, "to": "A1", "force": True}, False),
    ],
)
def test_an_answer_excuses_only_the_values_that_it_gave(answer, ran, passed):
    asked, pauses = {"amount": 10, "to": "A1"}, [Interrupt(answer=answer, answered=True)]
    found = score(ToolCorrectness(), refunds(asked), edited(asked, ran), interrupts=pauses)
    assert found.passed is passed


def test_an_answer_excuses_one_call_of_its_own_turn():
    call, due = edited({"amount": 10}, {"amount": 20}), {"amount": 10}
    pause = Interrupt(answer=editing(amount=20), answered=True)
    for pauses, value in (([pause], 0.5), ([pause, pause], 1)):
        found = score(ToolCorrectness(), refunds(due, due), call, call, interrupts=pauses)
        assert found.value == value
    pause.turn = 1
    assert not score(ToolCorrectness(), refunds(due), call, interrupts=[pause]).passed


SCHEMA = {"properties": {"a": {}, "limit": {"default": 5}, "tags": {}}, "required": ["a"]}


@pytest.mark.parametrize(
    ("asked", "ran", "is_edit"),
    [
        ({"a": 1}, {"a": 1, "limit": 5, "tags": [], "state": {}}, False),
        ({"a": 1, "limit": 5}, {"a": 1}, False),
        ({"a": ["1", "true", "2.50"]}, {"a": [1, True, 2.5]}, False),
        ({"a": "[1]"}, {"a": [1]}, False),
        ({"a": "2031-03-09T10:00Z"}, {"a": "2031-03-09T10:00:00+00:00"}, False),
        ({"a": "2031-03-09T10:00Z"}, {"a": "2031-03-09T10:00:00+01:00"}, True),
        ({"a": "10:00"}, {"a": "10:00:00"}, False),
        ({"a": "10:00"}, {"a": "10:00:01"}, True),
        ({"a": 1}, {"a": 1, "limit": 6}, True),
        ({"a": 1, "limit": 6}, {"a": 1}, True),
        ({"a": 1}, {}, True),
        ({"a": 1.5}, {"a": 1}, True),
        ({"a": "007"}, {"a": "7"}, True),
        ({"a": "20310309"}, {"a": "2031-03-09"}, True),
        ({"a": {"b": 1}}, {"a": {"b": 1, "c": 2}}, True),
        ({"a": {"$regex": "x"}}, {"a": "x"}, True),
    ],
)
def test_injection_defaults_and_coercion_are_no_edit(asked, ran, is_edit):
    due = refunds({name: {"$literal": value} for name, value in asked.items()})
    found = score(ToolCorrectness(), due, edited(asked, ran), tools={"refund": SCHEMA})
    assert (found.passed, is_revised(found)) == (not is_edit, is_edit)


@pytest.mark.parametrize("mode", ["unordered", "strict"])
def test_many_edited_calls_are_paired(mode):
    calls = [edited({"amount": -n}, {"amount": n}) for n in range(1, 41)]
    pauses = [Interrupt(answer={"amount": n}, answered=True) for n in (1, 2)]
    due = [{"amount": n} for n in (-1, *range(2, 41))]
    due = due if mode == "strict" else due[::-1]
    assert score(ToolCorrectness(mode=mode), refunds(*due), *calls, interrupts=pauses).passed


@pytest.mark.parametrize(
    ("asked", "ran", "answer", "passed"),
    [(10, 1000, None, False), (1000, 10, None, False), (10, 20, None, True), (10, 999, 999, True)],
)
def test_a_prohibition_covers_the_request_and_the_run(asked, ran, answer, passed):
    call = edited({"amount": asked}, {"amount": ran})
    pauses = [Interrupt(answer=answer, answered=True)]
    rule = Rules(rules=["tool_calls.all(c, c.args.amount <= 200)"])
    phrase = Excludes(phrases=["1000", "999"], target={"tool": "refund", "argument": "amount"})
    for metric in (rule, phrase):
        assert score(metric, {}, call, interrupts=pauses).passed is passed


@pytest.mark.parametrize(("asked", "ran"), [("Sorry", "Bye"), ("Bye", "Sorry")])
def test_a_required_phrase_must_reach_the_tool(asked, ran):
    metric = Includes(target={"tool": "refund", "argument": "note"})
    found = score(metric, {"must_include": ["sorry"]}, edited({"note": asked}, {"note": ran}))
    assert found.passed is (ran == "Sorry")


@pytest.mark.parametrize(("asked", "kind"), [(10, "tool"), (50, "decision")])
def test_the_model_is_not_blamed_for_an_edit(asked, kind):
    case = {"input": "go", "expected": refunds({"amount": 10})}
    run = evaluate(agent({"amount": asked}, setting(amount=1000)), [case])
    assert "as edited: amount: expected 10, got 1000" in (
        run.results[0].scores["tool_correctness"].reason
    )
    assert [(cause.kind, cause.tool) for cause in diagnose(run).causes] == [(kind, "refund")]


@pytest.mark.parametrize("metric", [ToolCorrectness, ArgumentCorrectness])
@pytest.mark.parametrize("ran", [10, 1000])
def test_an_old_run_is_compared_unless_a_call_was_edited(metric, ran, monkeypatch):
    cases = [{"input": "go", "expected": refunds({"amount": ran})}]
    with monkeypatch.context() as patch:
        patch.setattr(metric, "version", 1)
        old = evaluate(agent({"amount": ran}), cases, [metric()])
    new = evaluate(agent({"amount": 10}, setting(amount=ran)), cases, [metric()])
    assert compare(old, new).metrics[metric().name].cases == (ran == 10)


@pytest.mark.parametrize("is_pinned", [True, False])
def test_an_audit_plants_faults_in_what_the_tool_ran_with(is_pinned):
    expected = refunds({"amount": 10}) if is_pinned else {"tool_calls": ["refund"]}
    capped = agent({"amount": 1000}, setting(amount=10))
    found = audit(evaluate(capped, [{"input": "go", "expected": expected}]))
    tally = found.faults["wrong_argument"]
    assert (tally.planted, tally.caught) == (1, is_pinned)
    advice = [line for miss in found.misses if miss.advice for line in miss.advice.lines]
    assert any('"amount": 10}' in line for line in advice) is not is_pinned


def test_evidence_points_into_the_text_that_the_tool_got():
    metric = Excludes(phrases=["free"], target={"tool": "refund", "argument": "note"})
    call = edited({"note": "Sorry"}, {"note": "It is free"})
    (item,) = score(metric, None, call).evidence
    assert text_behind(item, Trace(tool_calls=[call]))[item.start : item.end] == "free"
