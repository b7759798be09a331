"""OpenTelemetry, in and out."""

import json
import os
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain_core.tools import create_retriever_tool

from agent_evals import Dataset, UsageError, capture, evaluate
from agent_evals.adapters import export_otlp

from helpers import write_lines
from model_server import Http, in_turn
from spans.instrumented import traces_from_spans
from spans.runs import RUNS, as_case
from zoo.core import Ask, ScriptedModel
from zoo.parts import REFUNDS, Shelf, add, weather

ASKS = [
    Ask("weather", {"city": "Oslo"}),
    Ask("add", {"a": "x", "b": 1}),
    Ask("policies", {"query": "refund"}),
]
TOOLS = [
    weather,
    add,
    create_retriever_tool(Shelf(results={"refund": [REFUNDS]}), "policies", "Search."),
]
GRAPH = create_agent(ScriptedModel(script={"18C": "Mild.", "go": ASKS}), TOOLS)


def gist(trace):
    calls = [(call.name, call.args, call.failed) for call in trace.tool_calls]
    return trace.status, trace.outputs, calls, [passage.text for passage in trace.contexts]


def loaded(path):
    return [capture(None, case) for case in Dataset.load(path)]


def span(span_id, attributes, parent="a", **more):
    listed = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
    made = {"traceId": "t", "spanId": span_id, "parentSpanId": parent, "attributes": listed, **more}
    times = {"startTimeUnixNano": str(ord(span_id)), "endTimeUnixNano": str(ord(span_id))}
    return {"resourceSpans": [{"scopeSpans": [{"spans": [made | times]}]}]}


def parts(role, *items):
    return json.dumps([{"role": role, "parts": items}])


def test_the_gen_ai_convention_in_a_collectors_file():
    asks = [
        {"type": "tool_call", "id": name, "name": name, "arguments": {"n": 1}}
        for name in ("f", "g")
    ]
    question = parts("user", {"type": "text", "content": "q"})
    lines = [
        span(
            "a",
            {"gen_ai.operation.name": "invoke_agent"},
            None,
            status={"code": 2, "message": "died"},
        ),
        span(
            "b",
            {
                "gen_ai.input.messages": question,
                "gen_ai.output.messages": parts("assistant", *asks),
            },
        ),
        span(
            "c",
            {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "f"},
            status={"code": 2},
        ),
    ]
    (trace,) = loaded(write_lines("spans.jsonl", lines))
    assert [(c.name, c.args, c.status) for c in trace.tool_calls] == [
        ("f", {"n": 1}, "error"),
        ("g", {"n": 1}, "unknown"),
    ]
    assert (trace.messages[0].content, trace.status, trace.error) == ("q", "error", "died")


def test_spans_of_no_agent_are_refused():
    with pytest.raises(UsageError, match="no span follows"):
        loaded(write_lines("spans.json", [span("a", {"http.method": "GET"})]))


@pytest.mark.parametrize(
    ("name", "calls"),
    [
        (
            "openai_agents_openinference_live_spans",
            "ask_math_specialist multiply_numbers divide_numbers divide_numbers",
        ),
        ("tempo_export_with_batches", "helm_list_releases"),
        ("OPENAI_trace", "get_current_time write_file"),
    ],
)
def test_public_traces(name, calls):
    if "AGENT_EVALS_DATA" not in os.environ:
        pytest.skip("set AGENT_EVALS_DATA to the folder of public data")
    (trace,) = loaded(Path(os.environ["AGENT_EVALS_DATA"], f"agent/traces/{name}.json"))
    assert [(call.name, call.status) for call in trace.tool_calls] == [
        (c, "ok") for c in calls.split()
    ]
    assert trace.output
    assert all("parent" in gap.reason for gap in trace.gaps), trace.warnings
    assert trace.usage.total_tokens


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_real_openinference_instrumentation_gives_what_capture_does():
    (trace,) = traces_from_spans(lambda: GRAPH.invoke({"messages": [("user", "go")]}))
    assert (gist(trace), trace.messages[0].content) == (gist(capture(GRAPH, "go")), "go")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_an_export_reaches_an_otlp_receiver_and_reads_back(server):
    from google.protobuf.json_format import MessageToJson
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    server.respond = in_turn(Http(body=b""), Http(404))
    run = evaluate(GRAPH, [{"input": "go", "expected": {"must_include": "Hot"}}])
    export_otlp(run, f"{server.url}/traces", headers={"api-key": "k"})
    sent = MessageToJson(ExportTraceServiceRequest.FromString(server.requests[0]))
    Path("sent.json").write_text(sent)
    assert gist(loaded("sent.json")[0]) == gist(run.results[0].trace)
    assert loaded("sent.json")[0].gaps == []
    assert ("EVALUATOR" in sent, "fail: no reply says" in sent, server.headers[0]["api-key"]) == (
        True,
        True,
        "k",
    )
    spans = json.loads(sent)["resourceSpans"][0]["scopeSpans"][0]["spans"]
    assert {s["name"]: s["status"]["code"] for s in spans}["includes"] == "STATUS_CODE_ERROR"
    assert loaded("sent.json")[0].status == "ok"
    with pytest.raises(UsageError, match="did not take"):
        export_otlp(run, f"{server.url}/traces")


def exported(server, run):
    from google.protobuf.json_format import MessageToJson
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    server.respond = in_turn(Http(body=b""))
    export_otlp(run, f"{server.url}/traces")
    sent = ExportTraceServiceRequest.FromString(server.requests[-1])
    Path("sent.json").write_text(MessageToJson(sent))
    return loaded("sent.json")[0]


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_an_export_reads_back_with_its_tokens_and_what_the_user_was_told(server, name):
    graph, case = as_case(server, name)
    run = evaluate(graph, [case], ["loop_free"])
    back, trace = exported(server, run), run.results[0].trace
    assert trace.usage.total_tokens
    assert (back.usage, back.replies, back.gaps) == (trace.usage, trace.replies, [])
    assert gist(back) == gist(trace)


@pytest.mark.slow
def test_an_export_keeps_the_tokens_of_each_model_apart(server):
    def reply(model, tokens):
        usage = tokens and {"input_tokens": tokens, "output_tokens": 1}
        return {"role": "assistant", "content": model, "model": model, "usage": usage}

    replies = [reply("a", 10), reply("b", 20), reply("a", 30), reply("c", None)]
    run = evaluate(None, [{"messages": [("user", "q"), *replies]}], ["loop_free"])
    assert exported(server, run).usage == run.results[0].trace.usage


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "watched"), [(str.upper, False), (lambda _: {"output": "a", "tool_calls": []}, True)]
)
def test_an_export_is_as_whole_as_the_trace_was(server, agent, watched):
    assert exported(server, evaluate(agent, [{"input": "q"}], ["pii"])).watched is watched


@pytest.mark.parametrize(
    "kind", [{"gen_ai.operation.name": "invoke_agent"}, {"openinference.span.kind": "CHAIN"}]
)
def test_an_agent_that_died_under_a_web_servers_span_is_an_error(kind):
    lines = [
        span("a", {"http.method": "POST"}, None),
        span("b", kind, status={"code": 2, "message": "died"}),
    ]
    (trace,) = loaded(write_lines("spans.jsonl", lines))
    assert (trace.status, trace.error) == ("error", "died")


def test_an_export_keeps_the_place_of_each_gap(server):
    cut = {"id": "1", "name": "ponder", "args": '{"idea": "clo'}
    messages = [
        {"role": "user", "content": [{"type": "hologram"}]},
        {"role": "assistant", "content": "", "tool_calls": [cut]},
        {"role": "tool", "tool_call_id": "1", "content": "ok"},
        {"role": "assistant", "content": "Done."},
    ]
    run = evaluate(None, [{"messages": messages}], ["steps"])

    def places(trace):
        return {(*gap.hides, gap.turn, gap.tool) for gap in trace.gaps}

    assert places(run.results[0].trace) == {("inputs", 0, None), ("arguments", 0, "ponder")}
    assert places(exported(server, run)) == places(run.results[0].trace)
