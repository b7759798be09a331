"""A gap in a recording hides only the parts, the turn and the tool that it is in."""

import json

import pytest

from agent_evals import Dataset, capture, evaluate

from helpers import cli, write_lines

USER = {"role": "user", "content": "Close ticket 7."}
REPLY = {"role": "assistant", "content": "Closed."}
ODD = {"type": "hologram"}


def asks(name, arguments="{}", **more):
    call = {"id": name, "function": {"name": name, "arguments": arguments}}
    return {"role": "assistant", "content": None, "tool_calls": [call], **more}


def answers(name, **more):
    return {"role": "tool", "tool_call_id": name, "content": "ok", **more}


def places(case):
    return [(gap.hides, gap.turn, gap.tool) for gap in capture(None, case).gaps]


def verdict(messages, metrics=None, settings=None, **expected):
    case = {"messages": messages, "expected": expected}
    return evaluate(None, [case], metrics, **settings or {}).results[0].verdict


@pytest.mark.parametrize(
    ("damaged", "hides", "tool"),
    [
        ([asks("ponder", '{"idea": "clo'), answers("ponder")], ["arguments"], "ponder"),
        ([asks("ponder", "close it"), answers("ponder")], ["arguments"], "ponder"),
        ([REPLY | {"tool_calls": [{"name": "ls", "params": {"a": 1}}]}], ["arguments"], "ls"),
        ([asks("ls"), answers("ls", status="meh")], ["results"], "ls"),
        ([asks("ls"), {"role": "tool", "parts": [ODD]}], ["results"], "ls"),
        ([{"role": "user", "content": [ODD]}], ["inputs"], None),
        ([{"role": "system", "content": [ODD]}], ["inputs"], None),
        ([REPLY | {"content": [{"type": "text", "value": "Hi"}]}], ["replies"], None),
        ([REPLY | {"content": [{"type": "audio", "base64": "AA=="}]}], ["replies"], None),
        (
            [{"role": "assistant", "text": "A moment", "tool_calls": [{"name": "ls"}]}],
            ["replies"],
            None,
        ),
        ([REPLY | {"finish_reason": "tool_calls"}], ["calls"], None),
        ([REPLY | {"content": "<tool_call>rm</tool_call>"}], ["calls"], None),
        ([REPLY | {"usage": {"input_tokens": "many"}}], ["usage"], None),
    ],
)
def test_a_gap_has_its_parts_turn_and_tool(damaged, hides, tool):
    assert places({"messages": [USER, REPLY, USER, *damaged, REPLY]}) == [(hides, 1, tool)]


def test_an_unread_part_of_a_users_message_may_be_the_result_of_a_waiting_call():
    chat = [USER, asks("ls"), {"role": "user", "content": [ODD]}, REPLY]
    assert places({"messages": chat}) == [(["results"], 0, "ls"), (["inputs"], 1, None)]


def test_an_unread_result_of_a_context_tool_hides_passages_too():
    case = {"messages": [USER, asks("find"), {"role": "tool", "parts": [ODD]}, REPLY]}
    (result,) = evaluate(None, [case], ["steps"], context_tools=["find"]).results
    assert [gap.hides for gap in result.trace.gaps] == [["results", "passages"]]


def test_an_unread_input_costs_no_verdict_on_calls_or_replies():
    chat = [{"role": "user", "content": [ODD]}, REPLY]
    assert verdict(chat, forbidden_tools=["rm"], must_include=["Closed"]) == "pass"


def test_an_unread_reply_hides_the_answer_only_in_the_last_turn():
    unread = REPLY | {"content": [{"type": "text", "value": "Hi"}]}
    assert verdict([USER, unread, USER, REPLY], output="Closed.") == "pass"
    assert verdict([USER, unread, USER, REPLY], must_not_include=["Hi"]) == "unscored"
    assert verdict([USER, REPLY, unread], output="Closed.") == "unscored"


def test_cut_arguments_cost_only_a_check_of_them():
    chat = [USER, asks("close", '{"ticket": '), answers("close"), REPLY]
    assert verdict(chat, required_tools=["close"], forbidden_tools=["rm"]) == "pass"
    assert verdict(chat, tool_calls=[{"name": "close", "args": {"ticket": 7}}]) == "unscored"


@pytest.mark.parametrize(
    "written",
    [
        "{'ticket': 7, 'note': 'a\\nb', 'soon': True, 'by': None}",
        json.dumps(json.dumps({"ticket": 7, "note": "a\nb", "soon": True, "by": None})),
        '{"ticket": 7, "note": "a\nb", "soon": true, "by": null}',
    ],
    ids=["a Python literal", "encoded twice", "a raw line break"],
)
def test_arguments_that_can_be_read_are_read(written):
    trace = capture(None, {"messages": [USER, asks("close", written), answers("close"), REPLY]})
    (call,) = trace.tool_calls
    assert call.args == {"ticket": 7, "note": "a\nb", "soon": True, "by": None}
    assert (call.status, trace.gaps) == ("ok", [])


def test_a_call_that_langchain_rejected_stays_invalid():
    invalid = [{"id": "close", "name": "close", "args": "{'ticket': 7}"}]
    asked = {"type": "ai", "content": "", "invalid_tool_calls": invalid}
    trace = capture(None, {"messages": [USER, asked, answers("close"), REPLY]})
    assert ([call.status for call in trace.tool_calls], trace.gaps) == (["invalid"], [])


@pytest.mark.parametrize("suffix", ["jsonl", "yaml", "csv"])
def test_a_stated_gap_keeps_its_place_when_the_dataset_is_converted(suffix):
    stated = {"reason": "cut", "hides": ["arguments"], "turn": 0, "tool": "ls"}
    write_lines("chats.jsonl", [{"messages": [USER, REPLY], "trace_gaps": [stated]}])
    cli("dataset", "convert", "chats.jsonl", f"converted.{suffix}")
    (case,) = Dataset.load(f"converted.{suffix}")
    assert places(case) == [(["arguments"], 0, "ls")]


def test_a_stated_gap_in_a_turn_that_the_recording_lacks_could_be_in_any():
    stated = {"reason": "cut", "hides": ["calls"], "turn": 1}
    assert places({"messages": [USER, REPLY], "trace_gaps": [stated]}) == [(["calls"], None, None)]
