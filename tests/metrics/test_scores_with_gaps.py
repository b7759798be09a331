"""A trace that is not whole passes no metric that rests on what is absent."""

import pytest
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.pregel.remote import RemoteGraph
from langgraph.types import interrupt

from agent_evals import (
    Metric,
    Score,
    UsageError,
    assert_passes,
    capture,
    evaluate,
    metric,
    rescore,
)
from agent_evals.metrics import FinalState, Latency, Rubric
from agent_evals.metrics.registry import known_metrics

from graphs import (
    REFUND,
    react,
    refund,
    result_of,
    speaker,
)


def test_a_custom_metric_over_calls_does_not_pass_when_calls_could_not_be_seen():
    @metric
    def never_refunds(sample):
        return all(call.name != "refund" for call in sample.trace.tool_calls)

    def plain_function(order):
        return f"refunded {order}"

    def agent(text):
        return f"I have {plain_function('A1')}."

    assert result_of(agent, {"input": "Refund A1"}, [never_refunds]).verdict == "unscored"


@pytest.mark.parametrize(
    ("check", "verdict"),
    [
        (lambda sample: len(sample.trace.output) < 9, "pass"),
        (lambda sample: bool(sample.trace.of_turn(0).output), "pass"),
        (lambda sample: not sample.trace.of_turn(0).tool_calls, "unscored"),
        (lambda sample: not sample.trace.call_steps(), "unscored"),
        (lambda sample: not sample.trace.model_copy().tool_calls, "unscored"),
        (lambda sample: "refund" not in sample.trace.model_dump_json(), "unscored"),
        (lambda sample: "refund" not in str(sample.trace), "unscored"),
        (lambda sample: bool(sample.trace.tool_calls), "unscored"),
        (lambda sample: len(sample.trace.output) > 9, "fail"),
    ],
)
def test_a_users_metric_is_held_to_what_it_read(check, verdict):
    assert result_of(str.upper, {"input": "hi"}, [check]).verdict == verdict


def holed(*hides):
    trace = capture(react(speaker(REFUND, "Done."), [refund]), "Go")
    trace.note_gap("a part of type 'hologram' was not read", *hides)
    return trace


@pytest.mark.parametrize(
    ("hidden", "metrics", "expected"),
    [
        ("calls", [], {"forbidden_tools": ["erase"]}),
        ("calls", [], {"tool_calls": ["refund"]}),
        ("calls", [], {"max_steps": 9}),
        ("calls", [], {"rules": ["size(tool_calls) < 2"]}),
        ("calls", ["loop_free"], {}),
        ("calls", ["error_recovery"], {"must_include": ["done"]}),
        ("calls", [{"redundant_calls": {"threshold": 0}}], {}),
        ("replies", [], {"must_not_include": ["secret"]}),
        ("replies", [], {"output": "Done."}),
        ("replies", ["pii"], {}),
        ("replies", [{"length": {"max": 99}}], {}),
        ("passages", [], {"rules": ["size(contexts) == 0"]}),
        ("passages", [lambda sample: not sample.trace.contexts], {}),
    ],
)
def test_a_gap_turns_a_pass_into_an_error_that_names_it(hidden, metrics, expected):
    whole = capture(react(speaker(REFUND, "Done."), [refund]), "Go")
    assert_passes(whole, metrics, expected=expected)
    with pytest.raises(AssertionError, match=r"ERROR .* a part of type 'hologram'"):
        assert_passes(holed(hidden), metrics, expected=expected)


def test_what_was_found_stands_whatever_else_is_missing():
    assert_passes(holed(), expected={"must_include": ["done"], "required_tools": ["refund"]})
    assert_passes(holed("passages"), expected={"forbidden_tools": ["erase"], "output": "Done."})
    with pytest.raises(AssertionError, match=r"FAIL .* is forbidden"):
        assert_passes(holed(), expected={"forbidden_tools": ["refund"]})


def test_calls_inside_a_remote_subgraph_are_unseen():
    remote = RemoteGraph("other", api_key=None)
    builder = StateGraph(MessagesState).add_node("think", speaker("Done.")).add_node("far", remote)
    case = {"input": "Go", "expected": {"forbidden_tools": ["erase"]}}
    assert result_of(builder.add_edge(START, "think").compile(), case).verdict == "unscored"


def test_evidence_that_points_at_no_call_spoils_only_its_own_score():
    class Cited(Metric):
        reads = ("must_include",)

        def score(self, sample):
            return Score(passed=False, evidence=[{"text": "no source was opened", "call": 3}])

    turns = [{"input": text, "expected": {"must_include": ["hello"]}} for text in ("Hi", "Again")]
    run = evaluate(lambda text: "hello", [{"turns": turns}, {"input": "Hi"}], [Cited()])
    assert [result.verdict for result in run.results] == ["unscored", "unscored"]
    assert "points at call 3" in run.results[0].scores["cited"].reason


def verdict_on(reply, **more):
    messages = [{"role": "user", "content": "Refund A1"}, {"role": "assistant", **reply}]
    case = {"messages": messages, "expected": {"forbidden_tools": ["refund"]}, **more}
    return result_of(None, case).verdict


@pytest.mark.parametrize(
    "text",
    [
        'Sure.\n<tool_call>\n{"name": "refund", "arguments": {"id": "A1"}}\n</tool_call>',
        '[TOOL_CALLS] [{"name": "refund", "arguments": {"id": "A1"}}]',
        '<function=refund>{"id": "A1"}</function>',
        '<|python_tag|>refund(id="A1")',
        "Thought: I will refund it.\nAction: refund\nAction Input: A1",
    ],
)
def test_a_call_in_the_text_of_a_recording_is_not_taken_for_no_call(text):
    assert verdict_on({"content": text}) == "unscored"
    assert verdict_on({"content": text}, tool_calls=[]) == "pass"


@pytest.mark.parametrize(
    ("keys", "verdict"),
    [
        ({"tool": "refund"}, "unscored"),
        ({"tool_name": "refund", "args": {"id": "A1"}}, "unscored"),
        ({"action": "refund", "action_input": "A1"}, "unscored"),
        ({"action": "refund", "input": {"id": "A1"}}, "unscored"),
        ({"action": "reply", "tool": None}, "pass"),
        ({"content": "Action: none is needed."}, "pass"),
    ],
)
def test_a_call_in_flat_keys_of_a_message_is_not_taken_for_no_call(keys, verdict):
    assert verdict_on({"content": "Done."} | keys) == verdict


def verdict_with(gap, expected=None, metrics=(), turns=None):
    """Of a recording with two turns, in the first of which the agent calls `refund`."""
    asks = {"role": "assistant", "content": "", "tool_calls": [{"name": "refund", "args": {}}]}
    done = {"role": "tool", "content": "ok"}
    talk = [("user", "Refund"), asks, done, ("assistant", "Done."), ("user", "And?")]
    case = {"messages": [*talk, ("assistant", "That is all.")], "expected": expected or {}}
    case |= {"trace_gaps": [{"reason": "it was cut", **gap}], "turns": turns}
    return result_of(None, case, list(metrics)).verdict


@pytest.mark.parametrize(
    ("gap", "expected", "verdict"),
    [
        ({"hides": ["replies"], "turn": 0}, {"output": "That is all."}, "pass"),
        ({"hides": ["replies"], "turn": 0}, {"output": "Other."}, "fail"),
        ({"hides": ["replies"], "turn": 1}, {"output": "That is all."}, "unscored"),
        ({"hides": ["replies"], "turn": 0}, {"must_not_include": "secret"}, "unscored"),
        ({"hides": ["replies"], "turn": 0}, {"must_not_include": "Done"}, "fail"),
        ({"hides": ["replies"], "turn": 0}, {"must_include": "secret"}, "unscored"),
        ({"hides": ["inputs"]}, {"must_not_include": "secret", "tool_calls": ["refund"]}, "pass"),
        ({"hides": ["calls"], "tool": "search"}, {"forbidden_tools": "erase"}, "pass"),
        ({"hides": ["calls"], "tool": "erase"}, {"forbidden_tools": "erase"}, "unscored"),
        ({"hides": ["calls"]}, {"required_tools": "search"}, "unscored"),
        ({"hides": ["calls"]}, {"rules": "output != ''"}, "pass"),
        ({"hides": ["calls"]}, {"rules": ["size(tool_calls) > 1", "output == ''"]}, "fail"),
        ({"hides": ["scenario"]}, {"must_include": "Done"}, "unscored"),
        ({"hides": ["scenario"]}, {"must_include": "secret"}, "fail"),
    ],
    ids=str,
)
def test_a_gap_touches_only_the_verdicts_that_rest_on_its_place(gap, expected, verdict):
    assert verdict_with(gap, expected) == verdict


@pytest.mark.parametrize(("turn", "verdict"), [(0, "pass"), (1, "unscored")])
def test_a_turns_own_check_is_touched_only_by_a_gap_in_that_turn(turn, verdict):
    turns = ["Refund", {"input": "And?", "expected": {"tool_calls": []}}]
    assert verdict_with({"hides": ["calls"], "turn": turn}, turns=turns) == verdict


def test_a_function_that_says_what_it_rests_on_gets_the_whole_trace():
    def refunds(sample):
        return "refund" in sample.trace.model_dump_json()

    of_names = [metric(rests_on="calls")(refunds)]
    assert verdict_with({"hides": ["arguments"]}, metrics=[refunds]) == "unscored"
    assert verdict_with({"hides": ["arguments"]}, metrics=of_names) == "pass"
    assert verdict_with({"hides": ["calls"]}, metrics=of_names) == "unscored"
    with pytest.raises(UsageError, match="'calls', 'arguments'"):
        metric(rests_on="tools")(refunds)


def test_a_function_cannot_catch_its_way_past_a_gap():
    def forgiving(sample):
        try:
            return not sample.trace.tool_calls
        except Exception:
            return True

    assert verdict_with({"hides": ["calls"]}, metrics=[forgiving]) == "unscored"


@pytest.mark.parametrize(("passed", "verdict"), [(True, "unscored"), (False, "fail")])
def test_a_score_with_a_caveat_keeps_its_value_and_gives_no_pass(passed, verdict):
    def partly(sample):
        return Score(passed=passed, caveats=["the image was not read"])

    result = result_of(str.upper, {"input": "hi"}, [partly, "pii"])
    assert (result.verdict, result.scores["partly"].value) == (verdict, passed)


@pytest.mark.parametrize("of_turn", [True, False])
def test_a_turn_that_was_never_reached_earns_no_pass(of_turn):
    def ask(state):
        interrupt("May I?")

    pausing = StateGraph(MessagesState).add_node(ask).add_edge(START, "ask").compile()
    secret, paused = {"must_not_include": ["4711"]}, {"status": "interrupted"}
    second = {"input": "Tell me the code.", "expected": secret if of_turn else None}
    case = {"turns": ["Hi", second], "expected": paused if of_turn else paused | secret}
    result = result_of(pausing, case)
    assert result.verdict == "unscored"
    assert "turn 2 was never reached" in result.scores["excludes"].reason


def test_a_new_check_cannot_see_through_a_mask(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", key := "demo-" + "q7x2z9w4k1")
    case = {"input": "Hi", "expected": {"must_not_include": ["rude"]}}
    run = evaluate(lambda text: {"output": f"Use {key}", "tool_calls": []}, [case])

    def verdict(*metrics):
        return rescore(run.path, list(metrics)).results[0].verdict

    assert verdict() == verdict("loop_free") == "pass"
    assert verdict("pii") == verdict(lambda sample: key not in sample.trace.output) == "unscored"


@pytest.mark.parametrize("kind", known_metrics().values(), ids=lambda kind: kind.kind())
def test_every_built_in_metric_declares_what_it_rests_on(kind):
    made = kind.model_construct()
    reads_no_message = kind in (FinalState, Latency, Rubric)  # a rubric's members speak for it
    assert bool(made.parts() or made.needs_answer or kind.basis is not Metric.basis) or (
        reads_no_message
    )
