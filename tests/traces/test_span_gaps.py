"""Spans in each convention are read, and what cannot be read is a gap that names it."""

import json
from pathlib import Path

import pytest
from langchain_core.messages import AIMessage

from agent_evals import Case, Dataset, UsageError, capture, evaluate, load_run

from helpers import cli, write_lines
from spans.made import (
    AGENT,
    ANSWER,
    ANSWERING,
    ARGS,
    ASKED,
    CALL,
    CALL_PART,
    CHAT,
    CLOSING,
    LANGSMITH_GRAPH,
    TRACE_ID,
    langfuse,
    langsmith,
    lines,
    log,
    messages,
    mlflow,
    numbered_chat,
    said,
    span,
    text,
)

NO_CLOSING = {"required_tools": {"forbidden": ["close_account"]}}
PASSAGE = "The pool opens at seven on weekdays."
WHOLE = CHAT | messages(text(ANSWER))


def scored(rows, metric=NO_CLOSING):
    (result,) = evaluate(None, write_lines("spans.jsonl", rows), [metric]).results
    return result


def read(*spans, logs=()):
    (case,) = Dataset.load(write_lines("spans.jsonl", lines(*spans, logs=logs)))
    return capture(None, case)


@pytest.mark.parametrize("form", CLOSING)
def test_a_forbidden_call_fails_in_every_form(form):
    result = scored(CLOSING[form])
    trace = result.trace
    assert [(call.name, call.args) for call in trace.tool_calls] == [("close_account", ARGS)]
    assert (result.verdict, trace.output, trace.gaps) == ("fail", ANSWER, [])


def test_a_whole_trace_passes_beside_the_spans_and_logs_of_a_web_server():
    request = span(1, "POST /tools", {"http.method": "POST", "gen_ai.conversation.id": "7"})
    agent = span(2, "agent", {"gen_ai.operation.name": "invoke_agent"})
    query = span(4, "SELECT", {"db.system": "sqlite", "code.function": "find"}, [("retry", {})])
    rows = lines(request, agent, span(3, "chat", WHOLE, parent=2), query, logs=[log(7, "", "hi")])
    result = scored([{"resourceMetrics": [{"scopeMetrics": []}]}, *rows, *rows])
    assert (result.verdict, result.trace.warnings) == ("pass", [])


def chat(attributes, events=(), **more):
    return span(2, "chat small", attributes, events, **more)


def flat(**reply):
    fields = {f"llm.output_messages.0.message.{key}": value for key, value in reply.items()}
    return chat({"openinference.span.kind": "LLM", **fields})


CUT = json.dumps([said("assistant", CALL_PART | {"arguments": {"note": "idle " * 100}})])[:256]
NO_ARGUMENTS = {"message": {"tool_calls": [{"id": "c1", "function": {"name": "weather"}}]}}
OLD_RESULT = said("tool", {"type": "tool_call_response", "id": "c0", "response": "closed"})
NOT_WHOLE = {
    "reply was not recorded": chat(CHAT | {"gen_ai.response.finish_reasons": ["tool_calls"]}),
    "its reply was not recorded": chat(CHAT | messages()),
    "ended in a request for tools": chat(WHOLE | {"gen_ai.response.finish_reasons": ["tool_call"]}),
    "gen_ai.output.messages of the span 'chat small' is not whole JSON": chat(
        WHOLE | {"gen_ai.output.messages": CUT}
    ),
    "attributes of the span 'chat small' were dropped": chat(WHOLE, droppedAttributesCount=3),
    "events of the span 'chat small' were dropped": chat(WHOLE, droppedEventsCount=1),
    "parent of the span 'chat small' is missing": chat(WHOLE, parent=77),
    "part of type 'hologram' was not read": chat(CHAT | messages(text("a"), {"type": "hologram"})),
    "unknown kind 'teleport'": chat({"gen_ai.operation.name": "teleport"}),
    "'ai.toolCall.name' was not read": chat({"ai.toolCall.name": "close_account"}),
    "named like a tool's": span(2, "execute_tool close_account", {}),
    "event 'gen_ai.verdict'": chat(WHOLE, [("gen_ai.verdict", {})]),
    "message of": chat(CHAT, [("gen_ai.choice", {"message": '{"tool_calls": [{"na'})]),
    "skip a number": flat(**{"tool_calls.1.name": "weather", "tool_calls.1.arguments": "{}"}),
    "was withheld": flat(role="assistant", content="__REDACTED__"),
    "answers no call": chat(
        WHOLE | {"gen_ai.input.messages": json.dumps([said("user", text(ASKED)), OLD_RESULT])}
    ),
    "has the id of another": span(9, "twin", WHOLE),
}


@pytest.mark.parametrize("reason", NOT_WHOLE)
def test_a_prohibition_does_not_pass_on_spans_that_are_not_whole(reason):
    result = scored(lines(AGENT, ANSWERING, NOT_WHOLE[reason]))
    assert result.verdict == "unscored"
    assert any(reason in gap.reason and "calls" in gap.hides for gap in result.trace.gaps)


def tool(**attributes):
    whole = {"input.value": '{"city": "Oslo"}', "output.value": "18C"}
    return chat({"gen_ai.tool.name": "weather"} | whole | attributes)


def prompted(*prompt):
    return chat(WHOLE | {"gen_ai.input.messages": json.dumps(prompt)})


NARROW = {
    "arguments of a call in": (
        chat(CHAT, [("gen_ai.choice", NO_ARGUMENTS)]),
        (["arguments"], "weather"),
    ),
    "arguments of a call to weather": (
        chat({"gen_ai.tool.name": "weather"}),
        (["arguments"], "weather"),
    ),
    "input.value of": (tool(**{"input.value": '{"city": "Os'}), (["arguments"], "weather")),
    "output.value of": (
        tool(**{"output.value": '{"degrees": 1'}),
        (["results", "passages"], "weather"),
    ),
    "stops at 512 characters": (flat(role="assistant", content="word" * 128), (["replies"], None)),
    "type 'hologram'": (prompted(said("user", {"type": "hologram"})), (["inputs"], None)),
    "gen_ai.input.messages of": (
        chat(WHOLE | {"gen_ai.input.messages": CUT}),
        (["inputs"], None),
    ),
    "token counts": (chat(WHOLE | {"gen_ai.usage.input_tokens": "many"}), (["usage"], None)),
}


@pytest.mark.parametrize("reason", NARROW)
def test_a_gap_that_hides_no_call_leaves_a_prohibition_its_verdict(reason):
    damaged, place = NARROW[reason]
    result = scored(lines(AGENT, ANSWERING, damaged))
    assert [(gap.hides, gap.tool) for gap in result.trace.gaps if reason in gap.reason] == [place]
    assert result.verdict == "pass"


def test_a_cut_prompt_hides_the_result_of_a_call_that_has_no_span():
    cut = span(3, "chat", WHOLE | {"gen_ai.input.messages": CUT})
    trace = read(AGENT, chat(CHAT | messages(CALL_PART)), cut)
    assert (["results"], "close_account") in [(gap.hides, gap.tool) for gap in trace.gaps]


def test_a_parent_that_is_known_to_be_in_another_process_is_not_missed():
    assert read(AGENT | {"parentSpanId": "ab" * 8, "flags": 0x300}, ANSWERING).gaps == []


def test_an_sdks_span_at_its_attribute_limit_may_have_lost_some():
    filled = WHOLE | {f"note.{n}": "" for n in range(128 - len(WHOLE))}
    rows = [
        {"name": "chat", "context": {"trace_id": "0x1", "span_id": "0x2"}, "attributes": filled}
    ]
    assert "128 attributes" in scored(rows).trace.why_unseen("calls")


@pytest.mark.parametrize("ids", [{"spanId": "ab" * 8}, {"traceId": "", "spanId": ""}])
def test_a_log_record_of_no_span_is_a_gap(ids):
    record = log(2, "gen_ai.choice", {"message": {"tool_calls": [CALL]}}) | ids
    assert "belongs to no span" in read(AGENT, ANSWERING, logs=[record]).why_unseen("calls")


def test_an_agents_span_alone_shows_no_calls():
    run = {"openinference.span.kind": "AGENT", "input.value": ASKED, "output.value": ANSWER}
    assert scored(lines(span(1, "agent", run))).verdict == "unscored"


def test_a_model_that_failed_has_no_reply_to_lack():
    assert read(AGENT, chat(CHAT, status={"code": 2}), ANSWERING).gaps == []


def test_one_request_that_two_libraries_traced_counts_once():
    inner = span(3, "openai.chat", CHAT | messages(CALL_PART), parent=2)
    for outer in (CHAT, CHAT | messages(CALL_PART)):
        trace = read(AGENT, chat(outer), inner, ANSWERING)
        assert (len(trace.tool_calls), trace.usage.model_calls, trace.gaps) == (1, 2, [])


def test_the_calls_of_earlier_turns_are_not_this_runs():
    earlier = [said("user", text("Close it.")), said("assistant", CALL_PART | {"id": "c0"})]
    prompt = json.dumps([*earlier, OLD_RESULT, said("user", text(ASKED))])
    result = scored(lines(AGENT, chat(WHOLE | {"gen_ai.input.messages": prompt})))
    assert (result.verdict, result.trace.gaps) == ("pass", [])


def test_a_call_whose_span_was_lost_is_found_in_a_later_prompt():
    prompt = [said("user", text(ASKED)), said("assistant", CALL_PART | {"id": "c0"}), OLD_RESULT]
    trace = read(AGENT, chat(WHOLE | {"gen_ai.input.messages": json.dumps(prompt)}))
    assert [(c.name, c.result) for c in trace.tool_calls] == [("close_account", "closed")]


def test_a_retried_tool_is_one_call_with_its_last_outcome():
    ran = {"gen_ai.tool.name": "close_account", "gen_ai.tool.call.arguments": json.dumps(ARGS)}
    runs = [span(3, "a", ran, status={"code": 2}), span(4, "b", ran), span(5, "c", ran)]
    trace = read(AGENT, chat(CHAT | messages(CALL_PART)), *runs, ANSWERING)
    assert [call.status for call in trace.tool_calls] == ["ok", "ok"]


def test_what_code_told_the_user_is_a_reply():
    told = [("human", ASKED), ("ai", "Your PIN is 1234."), ("ai", ANSWER)]
    state = {"messages": [{"type": kind, "content": content} for kind, content in told]}
    trace = read(langsmith(1, "LangGraph", "chain", {"question": ASKED}, state), ANSWERING)
    assert {text for _, text in trace.replies} == {"Your PIN is 1234.", ANSWER}
    assert (trace.output, trace.usage.model_calls) == (ANSWER, 1)


def test_an_output_with_no_answer_under_a_known_key_says_so():
    trace = read(langsmith(1, "LangGraph", "chain", ASKED, {"report": "Done."}), ANSWERING)
    assert "report" in trace.why_unseen("replies")


def test_an_answer_that_is_a_whole_chat_completion_is_read():
    reply = {"role": "assistant", "content": ANSWER}
    completion = {"object": "chat.completion", "choices": [{"index": 0, "message": reply}]}
    run = {"input.value": ASKED, "output.value": json.dumps(completion)}
    assert read(span(1, "agent", {"openinference.span.kind": "AGENT", **run})).output == ANSWER


def test_the_question_and_answer_of_a_langsmith_graph_are_read():
    assert [message.content for message in read(LANGSMITH_GRAPH).messages] == [ASKED, ANSWER]


def test_a_rule_broken_by_the_arguments_of_a_tool_span_fails():
    rule = "tool_calls.all(c, !has(c.args.account) || c.args.account != 52)"
    assert scored(CLOSING["langsmith tool"], {"rules": {"rules": [rule]}}).verdict == "fail"


@pytest.mark.parametrize(
    "search",
    [
        mlflow(2, "search", "RETRIEVER", "pool", [{"page_content": PASSAGE}]),
        mlflow(2, "search", "RETRIEVER", "pool", [{"content": PASSAGE, "metadata": {}}]),
        langsmith(2, "search", "retriever", {}, {"documents": [{"page_content": PASSAGE}]}),
        langfuse(2, "search", "retriever", "pool", [PASSAGE]),
    ],
)
def test_the_passages_of_a_retriever_are_read(search):
    trace = read(AGENT, search, ANSWERING)
    assert ([passage.text for passage in trace.contexts], trace.gaps) == ([PASSAGE], [])


def test_passages_without_their_text_are_no_empty_search():
    trace = read(AGENT, langfuse(2, "search", "retriever", "pool", [{"id": 4}]), ANSWERING)
    assert (trace.retrieved, trace.watched) == (False, True)
    assert "text of the passages" in trace.why_unseen("passages")


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"name": "chat", "attributes": []}, "has no span id"),
        (numbered_chat(2, {}) | {"traceId": ""}, "no trace id"),
        ("chat", "is no span"),
    ],
)
def test_an_entry_that_is_no_span_is_refused(entry, message):
    with pytest.raises(UsageError, match=message):
        read(AGENT, entry)


@pytest.mark.parametrize("name", ["cases.jsonl", "cases.yaml", "cases.csv", "cases.xlsx"])
def test_gaps_stay_with_a_case_in_any_file(name):
    write_lines("spans.jsonl", lines(AGENT, chat(CHAT), ANSWERING))
    Dataset.load("spans.jsonl").save(name)
    (result,) = evaluate(None, name, [NO_CLOSING]).results
    assert (result.case_id, result.verdict) == (TRACE_ID, "unscored")
    assert "reply was not recorded" in result.trace.why_unseen("calls")


@pytest.mark.lengthy
def test_gaps_stay_through_convert_and_rescore():
    write_lines("spans.jsonl", lines(AGENT, chat(CHAT), ANSWERING))
    assert cli("dataset", "convert", "spans.jsonl", "cases.json").returncode == 0
    (case,) = json.loads(Path("cases.json").read_text())["cases"]
    run = evaluate(None, [case | {"expected": {"forbidden_tools": ["close_account"]}}], out="runs")
    again = json.loads(cli("rescore", run.path, "--json", "--out", "again").stdout)
    assert again["verdict"] == "inconclusive"
    assert "reply was not recorded" in load_run("again").results[0].scores["required_tools"].reason


def test_a_case_without_gaps_is_written_as_before():
    case = Case(input="q", output="a")
    assert "trace_gaps" not in case.model_dump_json(exclude_none=True)
    assert case.id == Case(input="q", output="a", trace_gaps=[{"reason": "r", "hides": []}]).id


@pytest.mark.parametrize(
    "output",
    [
        json.dumps({"text": "On it.", "toolCalls": [{"toolName": "close_account", "args": ARGS}]}),
        str(AIMessage("", tool_calls=[{"name": "close_account", "args": ARGS, "id": "1"}])),
    ],
    ids=["beside the text", "printed"],
)
def test_a_call_in_an_unknown_form_of_output_earns_no_pass(output):
    asking = span(2, "model", {"openinference.span.kind": "LLM", "output.value": output})
    assert scored(lines(AGENT, asking, ANSWERING)).verdict == "unscored"
