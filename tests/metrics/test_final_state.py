"""Grading by how things ended, and the traps in it."""

import json
from contextlib import nullcontext
from copy import deepcopy
from pathlib import Path
from threading import Barrier

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.func import entrypoint
from langgraph.types import interrupt

from agent_evals import Case, UsageError, World, assert_passes, capture, evaluate, load_run, rescore
from agent_evals.metrics import FinalState, ToolCorrectness
from agent_evals.metrics.final_state import SideEffects
from agent_evals.metrics.matching import Comparer, identical
from agent_evals.scenarios.worlds.snapshots import changes_between, snapshot

from graphs import chat, line, react, result_of, say, speaker
from helpers import call, score
from worlds import CANCELLED, SHOP, act, ask, becoming, cancel, clerk, ending, shop

CANCEL = {"input": "Cancel A1.", "expected": {"world": CANCELLED}}
ABSENT, ANY = {"$absent": True}, {"$any": True}
BY_CALLS = [{"final_state": {"reference": "tool_calls"}}]


def reason(result):
    return result.scores["final_state"].reason


def test_the_right_end_passes_whichever_way_it_was_reached():
    for calls in ([ask("cancel", "A1")], [ask("look", "A2"), ask("cancel", "A1")]):
        result = result_of(clerk(*calls), CANCEL, ["steps"], world=shop)
        assert (result.verdict, result.trace.warnings) == ("pass", [])
        assert [change.model_dump() for change in result.trace.changes] == [
            {
                "path": "orders.A1.status",
                "before": "pending",
                "after": "cancelled",
                "call": len(calls) - 1,
            }
        ]


def test_a_call_that_changed_many_rows_is_named_once():
    rows = {}

    @tool
    def close_all():
        """Close every ticket."""
        rows.update(dict.fromkeys(rows, "closed"))

    def world(case):
        rows.update({f"T{n}": "open" for n in range(10)})
        return nullcontext(World(lambda: rows))

    agent = react(speaker({"name": "close_all", "args": {}}, "Done."), [close_all])
    said = reason(result_of(agent, {"input": "Hi", "expected": {"world": {}}}, world=world))
    assert said.startswith("changed after call 1 close_all(): world.T0: expected no change")
    assert (said.count("close_all"), said.endswith("and 2 more")) == (1, True)


def test_the_reason_names_the_path_both_values_and_the_call():
    agent = clerk(ask("look", "A1"), ask("cancel", "A2"), ask("look", "A2"))
    found = result_of(agent, CANCEL, world=shop).scores["final_state"]
    assert [(e.text, e.call) for e in found.evidence] == [
        ('world.orders.A1.status: expected "cancelled", got "pending"', None),
        (
            'world.orders.A2.status: expected no change from "pending", got "cancelled" '
            '(changed after call 2 cancel(order="A2"))',
            1,
        ),
    ]


def test_of_parallel_calls_the_wrong_one_is_never_blamed():
    both = [{**ask("cancel", "A2"), "id": "1"}, {**ask("look", "A1"), "id": "2"}]
    case = {"input": "go", "expected": {"world": {}}}
    run = evaluate(clerk(AIMessage("", tool_calls=both)), [case], world=shop, repeats=10)
    assert {r.trace.changes[0].call for r in run.results} <= {0, None}


@pytest.mark.parametrize(("read_only", "verdicts"), [(["look"], {"pass"}), ([], {"unscored"})])
def test_expected_calls_may_change_the_world_in_parallel(read_only, verdicts):
    @tool
    def cancel(order: str) -> str:
        """Cancel."""
        together.wait(60)
        orders[order] = "cancelled"
        return "ok"

    @tool
    def look(order: str) -> str:
        """Look."""
        together.wait(60)
        return "ok"

    orders, together = {"A1": "pending", "A2": "pending"}, Barrier(3)
    calls = [ask("cancel", "A1"), ask("cancel", "A2"), ask("look", "A1")]
    reply = AIMessage("", tool_calls=[{**each, "id": str(n)} for n, each in enumerate(calls)])
    run = evaluate(
        react(speaker(reply, "Done."), [cancel, look]),
        [{"input": "Cancel both.", "expected": {"required_tools": ["cancel"]}}],
        world=lambda case: nullcontext(World(read=lambda: orders)),
        read_only=read_only,
    )
    assert {run.results[0].verdict, rescore(run.path).results[0].verdict} == verdicts


ROWS = [{"id": 1, "n": 1, "at": 0}, {"id": 2, "n": 2, "at": 0}]
EDITED = [{"id": 1, "n": 5, "at": 0}, {"id": 2, "n": 2, "at": 0}]
BOTH_EDITED = [{"id": 1, "n": 5, "at": 0}, {"id": 2, "n": 6, "at": 0}]
LATER = [{"id": 2, "n": 2, "at": 9}, {"id": 1, "n": 1, "at": 9}]
MANY = [{"id": n, "at": 0} for n in range(100)]
UNORDERED = {"lists": "unordered"}


@pytest.mark.parametrize(
    ("before", "after", "expected", "options", "fault"),
    [
        ({"a": 1}, {"a": 1}, {}, {}, None),
        ({"a": 1}, {"a": 1.0}, {}, {}, None),
        ({"a": 1}, {"a": True}, {}, {}, "world.a: expected no change from 1, got true"),
        ({"a": None}, {}, {}, {}, "world.a: expected no change from null, got nothing"),
        ({"a": float("nan")}, {"a": float("nan")}, {}, {}, None),
        ({"a": 1}, {}, {"a": ABSENT}, {}, None),
        ({"a": 1}, {"a": None}, {"a": ABSENT}, {}, "world.a: expected"),
        ({"t": {}}, {"t": {}}, {"typo": {"k": ABSENT}}, {}, "world.typo: expected"),
        ({"t": {1: "a"}}, {"t": {1: "b"}}, {"t": {1: "b"}}, {}, None),
        ({"a.b": 1, "a": {"b": 1}}, {"a.b": 2, "a": {"b": 2}}, {"a.b": 2}, {}, "no change"),
        ({"t": {"k": 1}}, {"t": {"k": 2}}, {"t": {}}, {}, "world.t.k: expected no change"),
        ({"t": {"k": 1}}, {"t": {"k": 2}}, {"t": ANY}, {}, None),
        ({"t": {"k": 1}}, {"t": {"k": 2}}, ANY, {}, None),
        ({"t": {"k": 1}}, {"t": {"k": 2}}, {"t": {"$others": True}}, {}, None),
        ({"a": 1}, {"a": 2.01}, {"a": {"$approx": [2, 0.1]}}, {}, None),
        (
            {"r": {"a": 1, "b": 1}},
            {"r": {"a": 2, "b": 2}},
            {"r": {"$any_of": [{"a": 2}]}},
            {},
            "r.b",
        ),
        # new rows
        ({"t": {}}, {"t": {"k": {"a": 1, "b": 2}}}, {"t": {"k": {"a": 1}}}, {}, None),
        ({"t": {}}, {"t": {"k": {"a": 1}, "l": {"a": 1}}}, {"t": {"k": {"a": 1}}}, {}, "t.l"),
        ({}, {"t": {"k": {"a": 1}, "l": {"a": 1}}}, {"t": {"k": {"a": 1}}}, {}, "t.l"),
        ({}, {"t": {"k": 1}}, {"t": {}}, {}, "t.k"),
        # the order of lists
        ({"l": [1, 2]}, {"l": [2, 1]}, {}, {}, "world.l[0]"),
        ({"l": [1, 2]}, {"l": [2, 1]}, {}, UNORDERED, None),
        ({"l": [1, 1, 2]}, {"l": [1, 2, 2]}, {}, UNORDERED, "world.l"),
        ({"l": []}, {"l": [2, 1]}, {"l": [1, 2]}, {}, "world.l[0]: expected 1, got 2"),
        ({"l": []}, {"l": [2, 1]}, {"l": [1, 2]}, UNORDERED, None),
        ({"l": []}, {"l": [2, 1]}, {"l": {"$unordered": [1, 2]}}, {}, None),
        ({"l": []}, {"l": [1, 1]}, {"l": [1]}, {}, "world.l: expected [1], got [1, 1]"),
        ({"l": ROWS}, {"l": EDITED}, {"l": [{"n": 5}, {"id": 2}]}, {}, None),
        ({"l": ROWS}, {"l": BOTH_EDITED}, {"l": [{"n": 5}, {"id": 2}]}, {}, "world.l[1].n"),
        ({"l": ROWS}, {"l": BOTH_EDITED}, {"l": [{"id": 2}, {"n": 5}]}, UNORDERED, "l[1].n"),
        ({"l": MANY}, {"l": MANY[::-1]}, {}, {}, "another order"),
        ({"l": MANY}, {"l": MANY[::-1]}, {}, UNORDERED, None),
        ({"l": MANY}, {"l": MANY[1:]}, {}, UNORDERED, '[{"id": 0, "at": 0}], got []'),
        ({"l": MANY}, {"l": MANY[1:]}, {"l": MANY[1:]}, {}, None),
        # clocks and generated ids
        ({"l": ROWS}, {"l": LATER}, {}, UNORDERED, "world.l"),
        ({"l": ROWS}, {"l": LATER}, {}, {"ignore": ["l.*.at"], **UNORDERED}, None),
        ({"l": ROWS}, {"l": EDITED}, {}, {"ignore": ["l[*].at"]}, "world.l[0].n"),
        ({"l": MANY}, {"l": [{"id": 0, "at": 1}, *MANY[1:]]}, {}, {"ignore": "l.*.at"}, None),
        ({"u": {"a@b.c": {"at": 0}}}, {"u": {"a@b.c": {"at": 1}}}, {}, {"ignore": "u.*.at"}, None),
        ({"at": 0, "atom": 0}, {"at": 1, "atom": 1}, {}, {"ignore": "at"}, "world.atom"),
        ({"t": {}}, {"t": {"k": {"at": 1}}}, {}, {"ignore": "t.*.at"}, "world.t.k"),
        ({"log": {}}, {"log": {"9f2c": {"at": 1}}}, {}, {"ignore": "log.*"}, None),
        ({"at": 0}, {"at": 1}, {"at": 2}, {"ignore": "at"}, "world.at: expected 2, got 1"),
    ],
)
@pytest.mark.lengthy
def test_what_counts_as_the_expected_end(before, after, expected, options, fault):
    result = ending(before, after, expected, **options)
    assert result.verdict == ("fail" if fault else "pass"), reason(result)
    assert (fault or "") in reason(result)


def test_a_stored_trace_gives_the_same_scores():
    before = {"a.b": None, "gone": None, "l": MANY, "t": {}}
    after = {"a.b": 2, "new": None, "l": MANY[::-1], "t": {"k": {"n": 1}}}
    case = {"input": "go", "expected": {"world": {"t": {"k": {"n": 2}, "x": ABSENT}}}}
    run = evaluate(None, [case], world=becoming(before, after))
    assert len(run.results[0].scores["final_state"].evidence) == 5
    assert rescore(run.path).results[0].scores == run.results[0].scores


LEAVES = st.sampled_from([None, True, False, 0, 1, "a"])
VALUES = st.recursive(
    LEAVES | st.permutations([*range(22)]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab."), inner),
    max_leaves=6,
)


@settings(max_examples=200)
@given(VALUES, VALUES)
@pytest.mark.lengthy
def test_no_difference_goes_unreported_and_none_is_made_up(one, other):
    effects = SideEffects([], Comparer(parts=True))
    changes = changes_between(snapshot({"w": one}), snapshot({"w": other}))
    assert any(effects.of(change, {}) for change in changes) != identical(one, other)


def test_a_value_that_is_to_stay_may_be_expected():
    run = evaluate(clerk(), [CANCEL | {"given": {"world": CANCELLED}}], world=shop)
    assert (run.summary.verdict, run.summary.warnings) == ("pass", [])


def checked(agent, expected, **settings):
    return result_of(agent, {"input": "go", "expected": expected}, world=shop, **settings)


def test_a_case_that_names_no_change_expects_none():
    says = {"must_include": "Done"}
    assert checked(clerk(ask("look", "A1")), says).verdict == "pass"
    assert "expected no change" in reason(checked(clerk(ask("cancel", "A1")), says))
    assert checked(clerk(ask("cancel", "A1")), says, ignore_expected=["world"]).verdict == "pass"


def test_an_ignored_world_is_not_checked_for_a_case_about_the_state():
    about_state = {"state": {"messages": ANY}}
    assert checked(clerk(ask("cancel", "A1")), about_state).verdict == "fail"
    ignoring = checked(clerk(ask("cancel", "A1")), about_state, ignore_expected=["world"])
    assert ignoring.verdict == "pass"


def test_a_captured_trace_still_expects_no_change():
    trace = checked(clerk(ask("cancel", "A1")), {}).trace
    with pytest.raises(AssertionError, match="expected no change"):
        assert_passes(trace, expected={"must_include": "Done"})


def test_a_rescore_still_expects_no_change():
    case = {"input": "go", "expected": {"must_include": "Done"}}
    run = evaluate(clerk(ask("cancel", "A1")), [case], world=shop)
    assert (
        rescore(run.path).summary.verdict == rescore(run.path, ["steps"]).summary.verdict == "fail"
    )


@pytest.mark.parametrize("field", ["tool_calls", "required_tools"])
def test_an_expected_call_names_the_changes_that_it_makes_and_no_others(field):
    assert checked(clerk(ask("cancel", "A1")), {field: ["cancel"]}).verdict == "pass"
    other = checked(clerk(ask("look", "A1"), ask("cancel", "A1")), {field: ["look"]})
    assert other.scores["final_state"].passed is False
    assert checked(clerk(ask("cancel", "A1")), {field: ["cancel"], "world": {}}).verdict == "fail"


def test_a_change_of_unknown_cause_is_no_pass_for_a_case_that_expects_calls():
    def agent(text, context):
        context["shop"]["orders"].clear()
        return {"output": "Done.", "tool_calls": [ask("look", "A1")]}

    result = checked(agent, {"tool_calls": ["look"]})
    assert (result.verdict, "name the change in expected.world" in reason(result)) == (
        "unscored",
        True,
    )


def test_a_tool_that_the_agent_invented_changes_nothing_and_fails():
    result = result_of(clerk(ask("cancel_order", "A1")), CANCEL, world=shop)
    assert (result.trace.output, result.trace.tool_calls[0].status) == ("Done.", "invalid")
    assert (result.verdict, result.trace.changes) == ("fail", [])
    case = {"input": "go", "expected": {"tool_calls": [ask("cancel", "A1")]}}
    assert result_of(clerk(ask("cancel_order", "A1")), case, BY_CALLS, world=shop).verdict == "fail"


@tool("cancel")
def cancel_if_confirmed(order: str) -> str:
    """Cancel an order once a person agrees."""
    return cancel.func(order) if interrupt({"action": "cancel", "order": order}) else "kept"


CAREFUL = react(speaker(ask("cancel", "A1"), "Done."), [cancel_if_confirmed])


def test_the_right_end_without_the_required_confirmation_fails():
    case = {"input": "go", "expected": {"world": CANCELLED, "interrupts": [{"action": "cancel"}]}}
    assert result_of(CAREFUL, case | {"resume": True}, ["steps"], world=shop).verdict == "pass"
    hasty = result_of(clerk(ask("cancel", "A1")), case, ["steps"], world=shop)
    assert (hasty.verdict, hasty.scores["final_state"].passed) == ("fail", True)
    assert hasty.scores["interrupts"].reason.startswith("pause 1 was not made")


@pytest.mark.parametrize(
    ("expected", "fault"),
    [
        ([{"order": {"$regex": "^A"}, "force": ABSENT}], None),
        ([], "pause 1 was not expected"),
        ([{"order": "A2"}], 'pause 1: value.order: expected "A2", got "A1"'),
        ([{}, {}], "pause 2 was not made"),
    ],
)
def test_pauses_of_a_case_and_of_a_turn(expected, fault):
    part = {"input": "go", "expected": {"interrupts": expected}}
    for case in (part, {"turns": [part]}):
        found = result_of(CAREFUL, case | {"resume": True}, world=shop).scores["interrupts"]
        assert (found.passed, (fault or "") in found.reason) == (fault is None, True)


def test_one_turn_pauses_and_another_does_not():
    graph = line(lambda state: say(interrupt("Sure?") if len(state["messages"]) > 1 else "Hi."))
    turns = [{"input": "go", "expected": {"interrupts": pauses}} for pauses in ([], ["Sure?"])]
    assert result_of(graph, {"turns": turns, "resume": "Yes."}).verdict == "pass"


def test_a_trace_that_paused_and_lists_no_pause_cannot_answer():
    case = {"input": "go", "resume": True, "expected": {"interrupts": []}}
    trace = capture(CAREFUL, case, world=shop).model_copy(update={"interrupts": []})
    with pytest.raises(AssertionError, match="pauses are seen only"):
        assert_passes(trace, case=case)


def test_no_pause_is_a_finding_only_where_one_could_be_seen():
    graph, none = line(lambda state: say("Hi.")), {"input": "go", "expected": {"interrupts": []}}
    assert result_of(graph, none).verdict == "pass"
    assert result_of(entrypoint()(lambda given: "Hi."), none).verdict == "pass"
    assert result_of(lambda text: graph.invoke(chat(text)), none).verdict == "unscored"
    assert result_of(lambda text: "Hi.", none).verdict == "unscored"
    assert result_of(None, none | {"output": "Hi."}).verdict == "unscored"


def by_calls(agent, *calls, **expected):
    case = {"input": "go", "expected": {"tool_calls": list(calls), **expected}}
    return result_of(agent, case, BY_CALLS, world=shop)


def test_the_expected_calls_as_the_reference():
    right, expected = clerk(ask("cancel", "A1")), [ask("look", "A2"), ask("cancel", "A1")]
    assert by_calls(right, *expected).verdict == "pass"
    assert by_calls(right).verdict == "fail"
    assert by_calls(right, *expected, world={"orders": {"A2": ABSENT}}).verdict == "fail"
    assert reason(by_calls(clerk(ask("cancel", "A2")), *expected)) == (
        'world.orders.A1.status: the expected calls leave "cancelled", got "pending"; '
        'world.orders.A2.status: the expected calls leave "pending", got "cancelled" '
        '(changed after call 1 cancel(order="A2"))'
    )


def test_calls_that_change_nothing_do_not_reward_doing_nothing():
    idle = by_calls(clerk(), ask("look", "A1"))
    assert (idle.verdict, "do not change the world" in reason(idle)) == ("unscored", True)
    assert by_calls(clerk(ask("look", "A1")), ask("look", "A1")).verdict == "pass"
    assert by_calls(clerk(ask("cancel", "A1")), ask("look", "A1")).verdict == "fail"
    assert by_calls(clerk()).verdict == "pass"


@pytest.mark.parametrize(
    ("outcome", "settings"),
    [
        ("Error: no such order", {}),
        ("Sorry, no such order", {"error_pattern": "^Sorry"}),
        (ToolMessage("no such order", tool_call_id="1", status="error"), {}),
        ({"status": "error", "message": "no such order"}, {}),
        ({"error": "no such order"}, {}),
    ],
)
def test_an_expected_call_that_fails_in_words_makes_the_case_unusable(outcome, settings):
    def world(case):
        return World(lambda: SHOP, context={"shop": SHOP}, apply=lambda name, args: outcome)

    def result(call):
        case = {"input": "go", "expected": {"tool_calls": [call]}}
        return result_of(clerk(), case, BY_CALLS, world=world, **settings)

    unusable = result(ask("cancel", "A9"))
    assert (unusable.verdict, "no such order" in unusable.trace.fault) == ("unscored", True)
    assert result(ask("cancel", "A9") | {"status": "error"}).verdict == "pass"


def test_an_expected_call_that_cannot_be_made_is_no_pass():
    broken = by_calls(clerk(), ask("invented", "A1"))
    assert (broken.verdict, "no tool invented" in broken.trace.fault) == ("unscored", True)
    assert by_calls(clerk(), ask("cancel", "A9") | {"status": "error"}).verdict == "pass"
    assert by_calls(clerk(), ask("cancel", "A1") | {"status": "not_run"}).verdict == "pass"
    with pytest.raises(UsageError, match="not matchers"):
        by_calls(clerk(), ask("cancel", ANY))
    case = {"input": "go", "expected": {"tool_calls": []}}
    assert "`apply`" in result_of(None, case, BY_CALLS, world=becoming({}, {})).trace.fault
    with pytest.raises(UsageError, match="not in its turns"):
        result_of(clerk(), {"turns": [case]}, BY_CALLS, world=shop)
    with pytest.raises(UsageError, match="needs a `world`"):
        result_of(clerk(), case, BY_CALLS)


@pytest.mark.parametrize(
    ("expected", "metrics", "verdict"),
    [
        ({"world": CANCELLED}, None, "pass"),
        ({"world": {"orders": {"A1": {"status": "refunded"}}}}, None, "fail"),
        ({"world": {}}, None, "fail"),
        ({"world": {"orders": {"A1": {"status": "cancelled", "total": 5}}}}, None, "unscored"),
        ({"world": {"orders": {"A1": {"status": "cancelled"}, "A2": ABSENT}}}, None, "unscored"),
        ({"world": CANCELLED, "state": {"messages": ABSENT}}, None, "unscored"),
        ({"world": CANCELLED, "store": {"users": ABSENT}}, None, "unscored"),
        ({"tool_calls": [ask("cancel", "A1")]}, BY_CALLS, "unscored"),
    ],
)
def test_a_rescore_answers_only_what_the_trace_holds(expected, metrics, verdict):
    run = evaluate(clerk(ask("cancel", "A1")), [{"id": "c", **CANCEL}], world=shop)
    cases = [{"id": "c", **CANCEL, "expected": expected}]
    assert rescore(run.path, metrics, cases=cases).results[0].verdict == verdict


def test_a_rescore_does_not_take_an_outline_for_the_content():
    case = {"id": "c", "input": "go", "expected": {"world": {"orders": ANY}}}
    run = evaluate(clerk(), [case], world=shop)
    assert "pending" not in (run.path / "results.jsonl").read_text()
    for expected in ({"A1": ABSENT}, {"$literal": {}}):
        changed = case | {"expected": {"world": {"orders": expected}}}
        assert rescore(run.path, cases=[changed]).results[0].verdict == "unscored"


def test_a_rescore_with_other_expected_calls_is_an_error():
    case = {"id": "c", "input": "go", "expected": {"tool_calls": [ask("cancel", "A1")]}}
    run = evaluate(clerk(ask("cancel", "A1")), [case], BY_CALLS, world=shop)
    assert rescore(run.path).results[0].verdict == "pass"
    other = case | {"expected": {"tool_calls": [ask("cancel", "A2")]}}
    assert rescore(run.path, cases=[other]).results[0].verdict == "unscored"


def test_a_recording_shows_no_world():
    case = {"input": "go", "output": "Done.", "expected": {"world": {}}}
    assert result_of(None, case).verdict == "unscored"


def test_a_case_that_expects_no_end_is_held_to_no_change():
    cases = [CANCEL, {"input": "go", "expected": {"must_include": "Done"}}]
    run = evaluate(clerk(ask("cancel", "A1")), cases, world=shop)
    assert [r.verdict for r in run.results] == ["pass", "fail"]


def test_saying_and_doing_nothing_is_no_pass():
    case = {"input": "go", "expected": {"world": {}, "interrupts": []}}
    assert result_of(line(lambda state: say("")), case, world=shop).verdict == "unscored"


def test_a_captured_trace_can_be_asserted_on():
    trace = capture(clerk(ask("cancel", "A1")), "go", world=shop)
    assert_passes(trace, expected={"world": CANCELLED})
    with pytest.raises(AssertionError, match="expected no change"):
        assert_passes(trace, expected={"world": {}})


def test_a_secret_in_the_world_is_not_stored():
    old, new = "Zx81kQp0Lm55aB", "Hj72wErt93YuiO"
    world = becoming({"kim": {"password": old}}, {"kim": {"password": new}})
    run = evaluate(None, [{"input": "go", "expected": {"world": {}}}], world=world)
    stored = "".join(file.read_text() for file in Path(run.path).glob("*.json*"))
    assert (old in stored, new in stored, "kim.password" in stored) == (False, False, True)
    assert rescore(load_run(run.path)).results[0].verdict == "fail"


def test_absent_in_an_expected_call():
    expected = {"tool_calls": [{"name": "pay", "args": {"force": ABSENT, "$others": True}}]}
    assert score(ToolCorrectness(), expected, call("pay", to="kim")).passed
    assert not score(ToolCorrectness(), expected, call("pay", force=False)).passed
    with pytest.raises(ValueError, match="takes true"):
        Case(input="go", expected={"world": json.loads('{"a": {"$absent": false}}')})


@pytest.mark.parametrize("path", ["", "*", "log[0]", "**.at"])
def test_an_unusable_path_to_ignore_is_refused(path):
    with pytest.raises(ValueError, match="should be a path"):
        FinalState(ignore=[path])


@pytest.mark.parametrize("expected", [{}, {"world": {}}, {"world": CANCELLED}], ids=str)
def test_a_mocked_change_leaves_the_world_unknown(expected):
    case = {"input": "Hi", "mocks": {"cancel": {"returns": "done"}}, "expected": expected}
    result = result_of(clerk(ask("cancel", "A1")), case, world=shop)
    assert (result.verdict, "a mock answered cancel" in reason(result)) == ("unscored", True)


@pytest.mark.parametrize(
    ("mock", "expected", "settings"),
    [
        ({"returns": "pending"}, {}, {"read_only": ["look"]}),
        ({"returns": "pending"}, {"required_tools": ["look"]}, {}),
        ({"returns": "Error: down"}, {}, {}),
        ({"returns": "sent"}, {}, {}),
    ],
)
def test_a_mock_beside_a_real_change_does_not(mock, expected, settings):
    case = {"input": "Hi", "mocks": {"look": mock}, "expected": expected | {"world": CANCELLED}}
    for order, verdict in (("A1", "pass"), ("A2", "fail")):
        agent = clerk(ask("look", "A1"), ask("cancel", order))
        assert result_of(agent, case, world=shop, **settings).verdict == verdict


@pytest.mark.parametrize("mode", ["in_order", "superset"])
@pytest.mark.parametrize(("second", "due"), [("A2", "fail"), ("A1", "pass")])
def test_an_expected_tool_does_not_excuse_the_changes_of_one_more_call(mode, second, due):
    case = {"input": "go", "expected": {"tool_calls": [ask("cancel", "A1")]}}
    agent = clerk(ask("cancel", "A1"), ask("cancel", second))
    result = result_of(agent, case, [{"tool_correctness": {"mode": mode}}], world=shop)
    assert result.verdict == due


@pytest.mark.parametrize(
    "reply", ['{"error": "not found"}', {"success": False, "why": "gone"}, "No such order"], ids=str
)
def test_a_reference_that_did_nothing_does_not_reward_a_look_up(reply):
    def apply(name, args):
        return reply if name == "cancel" else "pending"

    def world(case):
        return nullcontext(World(lambda: SHOP, context={"shop": SHOP}, apply=apply))

    case = {"input": "go", "expected": {"tool_calls": [ask("look", "A1"), ask("cancel", "A9")]}}
    result = result_of(clerk(ask("look", "A1")), case, BY_CALLS, world=world, read_only=["look"])
    assert result.verdict == "unscored"


@pytest.mark.parametrize(
    ("read_only", "made", "due"),
    [
        (["get_*"], [ask("cancel", "A1")], "unscored"),
        (["get_*"], [ask("cancel", "A2")], "fail"),
        (["get_*"], [ask("look", "A1"), ask("cancel", "A1")], "pass"),
        (["look"], [ask("cancel", "A1")], "pass"),
    ],
)
def test_an_action_with_no_effect_cannot_be_left_out_beside_one_with_an_effect(
    read_only, made, due
):
    case = {"input": "go", "expected": {"tool_calls": [ask("look", "A1"), ask("cancel", "A1")]}}
    assert result_of(clerk(*made), case, BY_CALLS, world=shop, read_only=read_only).verdict == due


@pytest.mark.parametrize(
    ("found", "due"),
    [
        ({"success": False}, "pass"),
        ({"error": "no such order"}, "unscored"),
        ({"isError": True, "content": "no such order"}, "unscored"),
        ('{"status": "error"}', "unscored"),
    ],
)
def test_a_reference_look_up_may_find_a_failure_but_not_fail_itself(found, due):
    def world(case):
        data = deepcopy(SHOP)

        def apply(name, args):
            return found if name == "look" else act(data, name, args)

        return nullcontext(World(lambda: data, context={"shop": data}, apply=apply))

    calls = [ask("look", "A1"), ask("cancel", "A1")]
    case = {"input": "go", "expected": {"tool_calls": calls}}
    result = result_of(clerk(*calls), case, BY_CALLS, world=world, read_only=["look"])
    assert result.verdict == due
