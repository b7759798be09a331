"""Recorded chats become the same trace, whoever wrote them."""

import gzip
import json
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain_core.load import dumpd
from langchain_core.messages import convert_to_openai_messages, messages_to_dict

from agent_evals import UsageError, capture, evaluate

from zoo.core import Ask, ScriptedModel
from zoo.parts import weather

GRAPH = create_agent(
    ScriptedModel(script={"go": Ask("weather", {"city": "Oslo"}), "18C": "Mild."}), [weather]
)
USER = {"role": "user", "content": "go"}


def asks(*calls):
    listed = [{"id": i, "function": {"name": name, "arguments": args}} for i, name, args in calls]
    return {"role": "assistant", "content": None, "tool_calls": listed}


def answers(call_id, text):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def calls(trace):
    return [(c.name, c.args, c.status, c.result, c.step) for c in trace.tool_calls]


@pytest.mark.parametrize(
    "write",
    [
        list,
        convert_to_openai_messages,
        messages_to_dict,
        lambda messages: [dumpd(message) for message in messages],
        lambda messages: [message.model_dump() for message in messages],
    ],
)
def test_a_recording_gives_what_watching_gave(write):
    recorded = capture(None, {"messages": write(GRAPH.invoke({"messages": ["go"]})["messages"])})
    live = capture(GRAPH, "go")
    assert (calls(recorded), recorded.outputs) == (calls(live), live.outputs)


def test_anthropic_blocks():
    use = {"type": "tool_use", "id": "t", "name": "f", "input": {"n": 1}}
    result = {"type": "tool_result", "tool_use_id": "t", "content": "no", "is_error": True}
    messages = [
        USER,
        {"role": "assistant", "content": [use]},
        {"role": "user", "content": [result]},
    ]
    trace = capture(None, {"messages": [*messages, ("assistant", "Sorry.")]})
    assert (calls(trace), trace.outputs) == ([("f", {"n": 1}, "error", "no", 0)], ["Sorry."])


def test_each_outcome_of_a_recorded_call():
    request = asks(("a", "f", "{}"), ("b", "f", "{}"), ("c", "f", '{"n'), ("d", "f", ""))
    trace = capture(
        None, {"messages": [USER, request, answers("b", "Error: x"), answers("a", "1")]}
    )
    assert [call.status for call in trace.tool_calls] == ["ok", "error", "invalid", "unknown"]


def test_a_reused_id_goes_to_the_latest_request():
    rounds = [m for n in "12" for m in (asks(("same", "f", "{}")), answers("same", n))]
    trace = capture(None, {"messages": [USER, *rounds]})
    assert [call.result for call in trace.tool_calls] == ["1", "2"]


def test_the_error_pattern_is_a_setting():
    case = {"messages": [USER, asks(("a", "f", "{}")), answers("a", "FAILED")]}
    (result,) = evaluate(None, [case], ["steps"], error_pattern="^FAILED").results
    assert result.trace.tool_calls[0].status == "error"


def test_a_gzipped_file_of_trials():
    rows = [
        {"id": "a", "trial": n, "output": said, "expected": {"output": "yes"}}
        for n, said in enumerate(["yes", "no"])
    ]
    Path("runs.jsonl.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, rows)).encode()))
    summary = evaluate(None, "runs.jsonl.gz").summary
    assert (summary.pass_hat_k, summary.pass_at_k) == ({"1": 0.5, "2": 0}, {"1": 0.5, "2": 1})


def test_an_agent_replays_the_user_turns_and_the_recording_is_not_scored():
    messages = [("user", "a"), ("assistant", "old"), ("user", "b"), ("assistant", "old")]
    run = evaluate(str.upper, [{"messages": messages, "expected": {"output": "old"}}])
    assert (run.results[0].trace.outputs, run.summary.verdict) == (["A", "B"], "fail")


def test_one_text_of_contexts_is_one_passage():
    trace = capture(None, {"output": "a", "contexts": "Gate 4 is shut."})
    assert [passage.text for passage in trace.contexts] == ["Gate 4 is shut."]


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ({"input": "q"}, "has no recording"),
        ({"messages": [{"role": "asistant"}]}, r"messages\[0\].*did you mean 'assistant'"),
    ],
)
def test_what_cannot_be_read_is_refused(case, message):
    with pytest.raises(UsageError, match=message):
        evaluate(None, [case])
