"""A trace that is not whole passes no metric that rests on what is absent."""

import pytest
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.pregel.remote import RemoteGraph

from agent_evals import (
    Metric,
    Score,
    assert_passes,
    capture,
    evaluate,
    metric,
)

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

    def agent(text):
        return f"I have {refund.func('A1')}."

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
