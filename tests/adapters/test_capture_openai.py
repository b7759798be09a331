"""The real OpenAI client, against a server on loopback."""

import json

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

from agent_evals import capture
from agent_evals.adapters import LangGraphAgent

from model_server import Http, completion, fault, in_turn, tool_request
from zoo.parts import weather


class Forecast(BaseModel):
    degrees: int


def model(server, **options):
    return ChatOpenAI(model="m", base_url=server.url, api_key="none", max_retries=0, **options)


def calls(trace):
    return [(call.name, call.args, call.status) for call in trace.tool_calls]


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_calls_and_tokens(server, mode):
    server.respond = in_turn(tool_request("weather", {"city": "Oslo"}), "Mild.")
    trace = capture(LangGraphAgent(create_agent(model(server), [weather]), mode=mode), "go")

    assert (calls(trace), trace.output) == ([("weather", {"city": "Oslo"}, "ok")], "Mild.")
    assert (trace.usage.input_tokens, trace.usage.output_tokens) == (200, 40)
    assert list(trace.usage.models) == ["test-model"]


def test_the_server_gets_the_same_requests_watched_or_not(server):
    graph = create_agent(model(server), [weather])
    for run in (lambda: graph.invoke({"messages": ["go"]}), lambda: capture(graph, "go")):
        server.respond = in_turn(tool_request("weather", {"city": "Oslo"}), "Mild.")
        run()
    assert server.requests[:2] == server.requests[2:]


def test_broken_json_is_an_invalid_call(server):
    server.respond = in_turn(tool_request("weather", '{"city": "Os'), "Sorry.")
    trace = capture(create_agent(model(server), [weather]), "go")
    assert calls(trace) == [("weather", '{"city": "Os', "invalid")]


def test_a_provider_fault_keeps_the_calls_so_far(server):
    server.respond = in_turn(tool_request("weather", {"city": "Oslo"}), fault(500, "overloaded"))
    trace = capture(create_agent(model(server), [weather]), "go")
    assert (trace.status, calls(trace)) == ("error", [("weather", {"city": "Oslo"}, "ok")])
    assert "overloaded" in trace.error


def test_a_structured_response_from_the_provider(server):
    server.respond = in_turn({"degrees": 18})
    graph = create_agent(model(server), [], response_format=ProviderStrategy(Forecast))
    assert capture(graph, "go").output == '{"degrees":18}'


@pytest.mark.parametrize("schema", [Forecast, Forecast.model_json_schema()])
def test_structured_output_by_function_calling_is_no_call(server, schema):
    server.respond = in_turn(tool_request("Forecast", {"degrees": 18}))
    trace = capture(model(server).with_structured_output(schema, method="function_calling"), "go")
    assert (calls(trace), trace.output) == ([], '{"degrees":18}')


def test_a_tool_offered_beside_a_structured_output_is_a_call(server):
    server.respond = in_turn(tool_request("weather", {"city": "Oslo"}))
    both = model(server).with_structured_output(
        Forecast, tools=[weather], strict=True, include_raw=True
    )
    assert calls(capture(both, "go")) == [("weather", {"city": "Oslo"}, "not_run")]


def test_a_bare_model_gets_the_conversation(server):
    server.respond = in_turn("One.", completion(None, refusal="I will not."))
    trace = capture(model(server), {"turns": ["a", "b"]})
    assert [m["content"] for m in server.requests[1]["messages"]] == ["a", "One.", "b"]
    assert trace.outputs == ["One.", "I will not."]


def test_a_streaming_model(server):
    def events(*deltas):
        head = {"id": "c", "object": "chat.completion.chunk", "created": 0, "model": "m"}
        usage = {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}
        chunks = [{"choices": [{"index": 0, "delta": {"role": "assistant", **d}}]} for d in deltas]
        chunks.append({"choices": [], "usage": usage})
        text = "".join(f"data: {json.dumps(head | chunk)}\n\n" for chunk in chunks)
        return Http(
            body=f"{text}data: [DONE]\n\n".encode(), headers={"Content-Type": "text/event-stream"}
        )

    def piece(**function):
        call_id = "c1" if "name" in function else None
        return {"tool_calls": [{"index": 0, "id": call_id, "function": function}]}

    server.respond = in_turn(
        events(piece(name="weather", arguments='{"ci'), piece(arguments='ty": "Oslo"}')),
        events({"content": "Mi"}, {"content": "ld."}),
    )
    trace = capture(create_agent(model(server, streaming=True, stream_usage=True), [weather]), "go")

    assert all(request["stream"] for request in server.requests)
    assert (calls(trace), trace.output) == ([("weather", {"city": "Oslo"}, "ok")], "Mild.")
    assert trace.usage.total_tokens == 20


@pytest.mark.lengthy
def test_the_responses_api_with_a_tool_that_the_provider_runs(server):
    def response(*output):
        usage = {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10}
        head = {"id": f"resp_{len(output)}", "object": "response", "created_at": 0, "model": "m"}
        return Http(body={**head, "status": "completed", "output": output, "usage": usage})

    action = {"type": "search", "query": "Oslo"}
    text = {"type": "output_text", "text": "Mild.", "annotations": []}
    server.respond = in_turn(
        response(
            {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": action},
            {
                "type": "function_call",
                "call_id": "c",
                "name": "weather",
                "arguments": '{"city":"O"}',
            },
        ),
        response({"type": "message", "id": "msg_1", "role": "assistant", "content": [text]}),
    )
    graph = create_agent(model(server, use_responses_api=True), [weather, {"type": "web_search"}])
    trace = capture(graph, "go")

    assert calls(trace) == [("web_search", action, "ok"), ("weather", {"city": "O"}, "ok")]
    assert (trace.output, trace.usage.total_tokens) == ("Mild.", 20)
