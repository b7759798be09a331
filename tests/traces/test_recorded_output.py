"""An output that holds messages or content blocks is read as such, in a row or in a span."""

import json
from pathlib import Path

import pytest
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, ToolMessage, messages_to_dict

from agent_evals import Dataset, capture, evaluate

from helpers import write_lines
from spans.made import CHAT, lines, messages, span, text

ASKED, ANSWER = "What is my balance?", "All is well."
USER, REPLY = {"role": "user", "content": ASKED}, {"role": "assistant", "content": ANSWER}
TEXT, THOUGHT = {"type": "text", "text": ANSWER}, {"type": "thinking", "thinking": "Hide it."}
USE = {"type": "tool_use", "id": "1", "name": "wire", "input": {"sum": 9}}
FUNCTION = {"name": "wire", "arguments": '{"sum": 9}'}
WORK = [
    AIMessage("", tool_calls=[{"name": "wire", "args": {"sum": 9}, "id": "1"}]),
    ToolMessage("Error: declined", tool_call_id="1"),
    AIMessage(ANSWER),
]


def azure(**call):
    result = {"type": "tool_result", "tool_result": "Error: declined"}
    return [
        {"role": "assistant", "content": [{"type": "tool_call", **call}]},
        {"role": "tool", "tool_call_id": "1", "content": [result]},
        {"role": "assistant", "content": [TEXT]},
    ]


CHATS = {
    "Azure": azure(tool_call_id="1", name="wire", arguments={"sum": 9}),
    "older Azure": azure(tool_call={"id": "1", "type": "function", "function": FUNCTION}),
    "model_dump": [message.model_dump() for message in WORK],
    "dumpd": [dumpd(message) for message in WORK],
    "messages_to_dict": messages_to_dict(WORK),
    "a state": {"messages": [USER, *messages_to_dict(WORK)]},
    "JSON text": json.dumps([USER, *messages_to_dict(WORK)]),
}
REPLIES = {
    "a message": REPLY,
    "a block": TEXT,
    "blocks": [THOUGHT, TEXT],
    "content": {"content": [THOUGHT, TEXT]},
    "under output": {"output": [TEXT | {"index": 0}]},
    "GenAI parts": [{"type": "text", "content": ANSWER}],
    "OpenAI": {"choices": [{"message": REPLY}]},
    "Gemini": {"candidates": [{"content": {"role": "model", "parts": [{"text": ANSWER}]}}]},
    "dumpd": dumpd(AIMessage([THOUGHT, TEXT])),
}
REQUESTS = {
    "a block": USE,
    "blocks": [TEXT, USE],
    "content": {"content": [USE]},
    "Gemini parts": [{"text": ANSWER}, {"functionCall": {"name": "wire", "args": {"sum": 9}}}],
    "Responses": {"output": [REPLY, {"type": "function_call", "call_id": "1", **FUNCTION}]},
}


def verdict(row, **expected):
    return evaluate(None, [row | {"expected": expected}]).results[0].verdict


def trace_of(**row):
    return capture(None, Dataset([row]).cases[0])


@pytest.mark.parametrize("query", [ASKED, [USER]], ids=["text", "chat"])
@pytest.mark.parametrize("form", CHATS)
def test_messages_under_response_are_read_as_messages(form, query):
    trace = trace_of(query=query, response=CHATS[form])
    assert [(c.name, c.args, c.status) for c in trace.tool_calls] == [("wire", {"sum": 9}, "error")]
    assert [said.content for said in trace.messages if said.role == "user"] == [ASKED]
    assert (trace.outputs, trace.gaps) == ([ANSWER], [])


def test_calls_under_response_count_and_results_are_no_answer():
    row = {"query": [USER], "response": CHATS["Azure"]}
    assert (
        verdict(row, forbidden_tools=["wire"]) == verdict(row, must_include=["declined"]) == "fail"
    )
    assert verdict(row, forbidden_tools=["close"], output=ANSWER) == "pass"


def test_messages_under_response_are_read_from_a_table():
    Path("log.tsv").write_text(f"query\tresponse\n{ASKED}\t{CHATS['Azure']}\n")
    assert capture(None, Dataset.load("log.tsv").cases[0]).output == ANSWER


@pytest.mark.parametrize("query", [ASKED, [USER]], ids=["text", "chat"])
@pytest.mark.parametrize("response", [ANSWER, *REPLIES.values()], ids=["text", *REPLIES])
def test_a_lone_reply_is_the_answer_and_does_not_show_the_calls(response, query):
    trace = trace_of(query=query, response=response)
    assert (trace.output, trace.answer_only) == (ANSWER, True)


@pytest.mark.parametrize("form", REQUESTS)
def test_a_forbidden_call_in_a_lone_reply_fails(form):
    assert verdict({"query": ASKED, "response": REQUESTS[form]}, forbidden_tools=["wire"]) == "fail"


@pytest.mark.parametrize(
    "data",
    [
        {"text": "a"},
        {"message": "a"},
        {"title": "a", "content": [TEXT]},
        TEXT | {"buttons": ["Yes"]},
        [{"type": "user", "content": "a"}],
        [USER],
        [1],
    ],
)
def test_the_agents_own_data_stays_its_answer(data):
    assert json.loads(trace_of(input=ASKED, output=data).output) == data


def test_an_answer_beside_the_messages_of_a_state_is_kept():
    assert trace_of(input=ASKED, output=CHATS["a state"] | {"answer": "Sent."}).output == "Sent."


def test_a_chat_that_the_agent_wrote_as_its_answer_stays_text():
    written = json.dumps([USER, REPLY])
    assert trace_of(messages=[USER, REPLY | {"content": written}], output=written).output == written


def from_span(kind, output):
    fields = {"openinference.span.kind": kind, "input.value": ASKED}
    spans = [span(1, "run", fields | {"output.value": json.dumps(output)})]
    if kind == "CHAIN":
        spans.append(span(2, "chat", CHAT | messages(text("A draft."))))
    (case,) = Dataset.load(write_lines("spans.jsonl", lines(*spans)))
    return capture(None, case)


@pytest.mark.parametrize("kind", ["LLM", "CHAIN"])
@pytest.mark.parametrize("form", REPLIES)
def test_a_spans_output_gives_its_answer_in_each_shape(form, kind):
    trace = from_span(kind, REPLIES[form])
    assert trace.output == ANSWER
    assert not any("replies" in gap.hides for gap in trace.gaps)


@pytest.mark.parametrize("kind", ["LLM", "CHAIN"])
@pytest.mark.parametrize("form", REQUESTS)
def test_a_spans_output_gives_its_call_in_each_shape(form, kind):
    calls = from_span(kind, REQUESTS[form]).tool_calls
    assert [(call.name, call.args) for call in calls] == [("wire", {"sum": 9})]


@pytest.mark.parametrize(
    "output", [str({"messages": WORK}), str(WORK[-1]), json.dumps({"messages": WORK}, default=str)]
)
def test_a_printout_of_messages_is_not_taken_for_the_answer(output):
    case = {"input": ASKED, "output": output, "expected": {"must_include": ["content"]}}
    (result,) = evaluate(None, [case]).results
    assert result.verdict == "unscored"
    assert "model_dump()" in result.scores["includes"].reason
