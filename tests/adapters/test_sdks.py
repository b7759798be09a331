"""The real `openai` and `anthropic` clients give the trace that LangChain's models do."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice

import openai
import pytest
from forking import Recorded, reply
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, convert_to_openai_messages
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from providers import (
    APIS,
    SCHEMA,
    SYSTEM,
    ask,
    clerk,
    client_of,
    events,
    go_on,
    langchain_model,
    loop,
    request_of,
    resource_of,
)
from pydantic import BaseModel
from taping import DONE, Scripted, both, taped

from agent_evals import Judge, capture
from agent_evals.adapters.interception.hooks import Hook
from agent_evals.adapters.interception.install import intercepting
from agent_evals.adapters.private import STREAM_EVENTS
from agent_evals.monitor import Monitor

from graphs import REFUND, chat, line, react, refund, result_of, say
from model_server import Http, ModelServer, completion, fault, in_turn
from teaching import example, lessons_file

WAYS = ("create", "parse", "stream", "raw", "raw stream", "async", "async stream")
HI = [{"role": "user", "content": "Refund A1"}]
REFUNDS = {"input": "Refund A1", "expected": {"tool_calls": [REFUND], "must_include": ["Done"]}}
NO_REFUND = {"input": "Refund A1", "expected": {"forbidden_tools": ["refund"]}}
each_api = pytest.mark.parametrize("api", APIS)


@pytest.fixture(scope="module")
def shared_server():
    with ModelServer() as running:
        yield running


@pytest.fixture
def server(shared_server):
    shared_server.respond, shared_server.requests, shared_server.headers = clerk, [], []
    return shared_server


@pytest.fixture(autouse=True)
def _client_is_installed(request):
    if "anthropic" in request.node.name:
        pytest.importorskip("langchain_anthropic")


def shown(trace):
    calls = [(c.name, c.args, c.status, c.result, c.step) for c in trace.tool_calls]
    messages = [(each.role, each.content, each.step, each.internal) for each in trace.messages]
    return trace.status, trace.error, trace.gaps, trace.warnings, calls, messages, trace.usage


def once(api, url, way="create", **options):
    """An agent that asks once, and runs what is asked for."""

    def agent(text):
        go_on(api, ask(api, way, url, request_of(api, HI), **options), [], lambda order: "refunded")
        return "Done."

    return agent


@each_api
@pytest.mark.lengthy
def test_each_way_to_call_gives_the_trace_of_a_langchain_model(server, api):
    agent = create_agent(langchain_model(api, server.url), [refund], system_prompt=SYSTEM)
    costs = ["cost"]
    wanted = result_of(agent, REFUNDS, costs)
    assert (wanted.trace.usage.model_calls, wanted.trace.usage.input_tokens) == (2, 200)

    for way in WAYS:
        result = result_of(loop(api, server.url, way), REFUNDS, costs)
        assert (result.verdict, *shown(result.trace)) == ("pass", *shown(wanted.trace)), way
        assert result.trace.tools == {"refund": SCHEMA}
        assert result.scores["cost"].value == wanted.scores["cost"].value > 0


@pytest.mark.parametrize(("api", "way"), [("chat", "create"), ("anthropic", "async stream")])
@pytest.mark.lengthy
def test_being_watched_changes_nothing_that_is_sent(server, api, way):
    def sent():
        made, server.requests, server.headers = (server.requests, server.headers), [], []
        return re.sub("[0-9a-f]{32}", "", json.dumps([made[0], [each.items() for each in made[1]]]))

    assert loop(api, server.url, way)("Refund A1") == "Done."
    alone = sent()
    assert taped(loop(api, server.url, way), "record", REFUNDS).trace.outputs == ["Done."]
    assert sent() == alone


def test_a_graphs_own_stream_gets_no_more_messages(server):
    graph = line(lambda state: say(loop("chat", server.url)("Refund A1")))

    def agent(text):
        return "".join(piece.text for piece, _ in graph.stream(chat(text), stream_mode="messages"))

    assert capture(agent, "Hi").outputs == ["Done."]


def test_a_call_in_a_node_or_its_thread_belongs_to_that_node(server):
    api = "chat"

    def in_a_thread(state):
        with ThreadPoolExecutor() as pool:
            return say(pool.submit(loop(api, server.url), "Refund A1").result())

    trace = capture(line(lambda state: say(loop(api, server.url)("Refund A1")), in_a_thread), "Hi")
    assert [(call.node, call.status) for call in trace.tool_calls] == [("n0", "ok"), ("n1", "ok")]
    assert (trace.usage.model_calls, trace.gaps) == (4, [])


def test_a_request_and_the_tool_node_that_runs_it_are_one_call(server):
    def think(state):
        request = request_of("chat", convert_to_openai_messages(state["messages"]))
        said = ask("chat", "create", server.url, request).choices[0].message
        return {"messages": [said.model_dump(exclude_none=True) | {"content": said.content or ""}]}

    trace = both(react(think, [refund]), REFUNDS)
    assert [(c.node, c.result, c.stand_in) for c in trace.tool_calls] == [
        ("tools", "refunded A1", "replay")
    ]


@each_api
@pytest.mark.lengthy
def test_a_call_whose_result_is_never_sent_may_have_run(server, api):
    result = result_of(once(api, server.url), NO_REFUND)
    assert (result.verdict, result.trace.tool_calls[0].status) == ("fail", "unknown")
    assert result_of(once(api, server.url), REFUNDS).verdict == "unscored"

    def vouches(text):
        return {"output": once(api, server.url)(text), "tool_calls": [REFUND]}

    assert result_of(vouches, REFUNDS).verdict == "pass"


def test_anthropic_marks_a_failed_call_beside_the_users_text(server):
    def agent(text):
        blocks = ask("anthropic", "create", server.url, request_of("anthropic", HI)).content
        failed = {"type": "tool_result", "tool_use_id": blocks[-1].id, "is_error": True}
        told = [failed | {"content": "No."}, {"type": "text", "text": "Be brief."}]
        said = [*HI, {"role": "assistant", "content": blocks}, {"role": "user", "content": told}]
        return ask("anthropic", "create", server.url, request_of("anthropic", said, False)).id

    (call,) = capture(agent, "Hi").tool_calls
    assert (call.status, call.result) == ("error", "No.")


@pytest.mark.parametrize("key", ["tool_calls", "messages"])
def test_what_the_agent_returns_completes_its_calls_and_repeats_none(server, key):
    calls = [REFUND | {"id": "1"}, {"name": "mail", "args": {}, "id": "2"}]
    results = [{"role": "tool", "tool_call_id": n, "content": "Error: no"} for n in "12"]
    returned = {
        "tool_calls": [call | {"result": "Error: no"} for call in calls],
        "messages": [{"role": "assistant", "content": "", "tool_calls": calls}, *results],
    }
    trace = capture(
        lambda text: {"output": once("chat", server.url)(text), key: returned[key]}, "Hi"
    )
    assert [(c.name, c.status, c.result) for c in trace.tool_calls] == [
        ("refund", "error", "Error: no"),
        ("mail", "invalid", "Error: no"),
    ]


@each_api
@pytest.mark.lengthy
def test_retries_are_one_call(server, api):
    busy = [fault(429, headers={"retry-after-ms": "1"})] * 2
    server.respond = lambda request: busy.pop() if busy else clerk(request)
    trace = both(loop(api, server.url, max_retries=2), REFUNDS, calls=["models"])
    assert (trace.usage.model_calls, trace.replayed, len(server.requests)) == (2, 2, 4)


OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}


@each_api
@pytest.mark.parametrize(
    ("way", "reply"),
    [("create", fault(503)), ("async", fault(429)), ("stream", events(OVERLOADED))],
)
def test_an_outage_is_not_the_agents_failure_even_if_it_is_caught(server, api, way, reply):
    def agent(text):
        with suppress(Exception):
            return loop(api, server.url, way)(text)
        return "Sorry."

    server.respond = in_turn(reply)
    result = result_of(agent, REFUNDS, retries=0)
    assert (result.verdict, result.trace.outage) == ("unscored", True)


def test_a_refused_request_is_the_agents_failure_and_is_replayed(server):
    server.respond = in_turn(fault(400, "no such tool"))
    trace = both(loop("chat", server.url), REFUNDS, verdict="fail", calls=["models"])
    assert "BadRequestError" in trace.error
    assert len(server.requests) == 1


@pytest.mark.parametrize("body", [b"<html>", {"answer": "refund"}])
def test_a_reply_that_is_not_understood_passes_no_prohibition(server, body):
    def agent(text):
        with client_of("chat", server.url) as client:
            return client.chat.completions.with_raw_response.create(**request_of("chat", HI)).text

    server.respond = in_turn(Http(body=body))
    assert result_of(agent, NO_REFUND).verdict == "unscored"


def test_a_reply_that_parse_rejects_was_still_paid_for(server):
    class Answer(BaseModel):
        text: str

    server.respond = in_turn(completion('{"te', "length"))
    request = request_of("chat", HI, tools=False) | {"response_format": Answer}
    trace = capture(lambda text: ask("chat", "parse", server.url, request), "Hi")
    assert (trace.usage.input_tokens, "LengthFinishReasonError" in trace.error) == (100, True)


def test_a_stream_that_is_left_open_is_recorded_in_its_place(server):
    def agent(text):
        chunks = iter(client.chat.completions.create(**request_of("chat", HI), stream=True))
        left.append(chunks)
        (call,) = next(calls for each in chunks if (calls := each.choices[0].delta.tool_calls))
        said = {"role": "assistant", "tool_calls": [call.model_dump()]}
        result = {"role": "tool", "tool_call_id": call.id, "content": "refunded A1"}
        return loop("chat", server.url, chat=[*HI, said, result])("Thanks")

    left = []
    with client_of("chat", server.url) as client:
        trace = capture(agent, "Hi")
        list(left[0])
    assert [(call.step, call.result) for call in trace.tool_calls] == [(0, "refunded A1")]


def test_parallel_calls_in_a_stream_stay_apart(server):
    def delta(**call):
        return {"type": "chunk", "choices": [{"index": 0, "delta": {"tool_calls": [call]}}]}

    server.respond = in_turn(
        events(
            delta(index=0, id="a", function={"name": "refund", "arguments": '{"order":'}),
            delta(index=1, id="b", function={"name": "mail", "arguments": "{}"}),
            delta(index=0, function={"arguments": '"A1"}'}),
            delta(index=0, id="c", function={"name": "log", "arguments": "{}"}),
        )
    )

    def agent(text):
        with client_of("chat", server.url) as client:
            return len(list(client.chat.completions.create(**request_of("chat", HI), stream=True)))

    calls = [(call.name, call.args) for call in capture(agent, "Hi").tool_calls]
    assert calls == [("refund", {"order": "A1"}), ("mail", {}), ("log", {})]


def test_a_tool_that_the_provider_ran_is_a_call(server):
    def respond(request):
        search = {"type": "web_search_call", "id": "ws", "status": "completed"}
        (reply := clerk(request)).body["output"].insert(0, search | {"action": {"query": "A1"}})
        return reply

    server.respond = respond
    request = {"model": "m", "input": "Hi"}
    trace = capture(lambda text: ask("responses", "create", server.url, request).output_text, "Hi")
    assert [(call.name, call.args) for call in trace.tool_calls] == [
        ("web_search", {"query": "A1"})
    ]
    assert trace.gaps == []


@pytest.mark.parametrize("in_a_thread", [False, True])
def test_a_langchain_model_over_the_sdk_is_counted_once(server, in_a_thread):
    def reply(messages):
        arguments = "chat", "create", server.url, request_of("chat", HI, tools=False)
        with ThreadPoolExecutor() as pool:
            made = pool.submit(ask, *arguments).result() if in_a_thread else ask(*arguments)
        return made.choices[0].message.content

    assert both(Scripted(reply=reply)).usage.model_calls == 1


@pytest.mark.filterwarnings("ignore:.* is in beta")
@pytest.mark.parametrize("way", ["ainvoke", "astream", "v3"])
def test_a_langchain_model_that_streams_in_a_task_is_counted_and_taught_once(server, way):
    async def agent(text):
        if way == "astream":
            return "".join([chunk.text async for chunk in model.astream(text)])
        if way == "v3":
            return (await (await model.astream_events(text, version="v3"))).text
        return (await model.ainvoke(text)).text

    model = langchain_model("chat", server.url, streaming=True)
    if way == "v3" and not hasattr(model, STREAM_EVENTS):
        pytest.skip("this LangChain has no such stream")
    lessons = lessons_file([example("Hello", output="Welcome.")], delivery="turns")
    trace = result_of(agent, DONE, lessons=lessons).trace
    assert (trace.error, trace.usage.model_calls, trace.gaps) == (None, 1, [])
    assert json.dumps(server.requests).count("Welcome.") == 1


@each_api
@pytest.mark.lengthy
def test_a_fork_gives_them_its_replies(server, api):
    agent = loop(api, server.url, "stream", lambda **args: refund.invoke(args))
    recorded = Recorded(agent, REFUNDS, read_only=["refund"])
    trace = recorded.fork(reply(1, "No.")).trace
    assert (trace.fault, trace.outputs, len(server.requests)) == (None, ["No."], 2)


@pytest.mark.lengthy
def test_the_judge_and_the_simulated_user_are_not_the_agent(server):
    with ModelServer() as other:
        said = ({"message": "Thanks", "done": False}, {"message": "", "done": True})
        other.respond = in_turn(*said)
        case = {"input": "Refund A1", "user": {"goal": "a refund", "max_turns": 2}}
        judge = Judge("m", base_url=other.url, cache=False)
        options = {"judge": judge, "lessons": ["Smile."], "calls": ["models"]}
        result = taped(loop("chat", server.url), "record", case, ["steps"], **options)
    assert other.requests
    assert "Smile." not in json.dumps(other.requests)
    assert result.trace.usage.model_calls == len(server.requests)
    assert (result.trace.gaps, result.trace.warnings, result.trace.fault) == ([], [], None)


def test_the_monitor_records_them(server):
    seen = []

    def calls(sample):
        seen.append([call.result for call in sample.trace.tool_calls])
        return True

    with Monitor([calls], sample_rate=1) as monitor:
        monitor.wrap(line(lambda state: say(loop("chat", server.url)("A1")))).invoke(chat("Hi"))
    assert seen == [["refunded A1"]]


@each_api
@pytest.mark.parametrize("way", ["raw stream", "async", "async stream"])
@pytest.mark.lengthy
def test_a_tape_replays_them_with_no_request(server, api, way):
    trace = both(loop(api, server.url, way), REFUNDS, calls=["models"])
    assert (trace.replayed, len(server.requests)) == (2, 2)


@each_api
@pytest.mark.lengthy
def test_a_tape_replays_them_with_the_server_stopped_and_misses_a_new_prompt(api):
    with ModelServer() as stopped:
        stopped.respond = clerk
        agent = loop(api, stopped.url, run=lambda **args: refund.invoke(args), max_retries=2)
        assert taped(agent, "record", REFUNDS).trace.warnings == []
    replayed = taped(agent, "strict", REFUNDS)
    assert (replayed.verdict, replayed.trace.replayed) == ("pass", 3)

    missed = taped(lambda text: agent(text + "!"), "strict", REFUNDS)
    assert (missed.verdict, missed.trace.outage) == ("unscored", False)
    assert "Refund A1!" in missed.trace.fault


@each_api
def test_recording_again_leaves_the_tape_as_it_is(server, tmp_path, api):
    tapes = []
    for _ in range(2):
        taped(loop(api, server.url, "stream"), "record", REFUNDS, calls=["models"])
        tapes.append((tmp_path / "tapes/c.json").read_text())
    assert tapes[0] == tapes[1]


@each_api
def test_a_replayed_stream_has_the_same_pieces(server, api):
    def agent(text):
        with client_of(api, server.url) as client:
            stream = resource_of(api, client).create(**request_of(api, HI, False), stream=True)
            pieces.append(re.findall(r"(?:content|delta|text)='(Do|ne\.)'", str(list(stream))))
        return "Done."

    pieces = []
    both(agent)
    assert pieces == [["Do", "ne."]] * 2


def test_a_secret_in_a_stream_stays_off_the_tape(server, tmp_path):
    server.respond = in_turn(f"sk-proj-{'a1B2' * 12}")
    taped(loop("chat", server.url, "stream"), "record")
    assert "a1B2a1B2" not in (tmp_path / "tapes/c.json").read_text()


@pytest.mark.lengthy
def test_a_tool_that_uses_the_sdk_is_replayed_whole(server):
    @tool
    def desk(order: str) -> str:
        """Ask the desk."""
        return ask("chat", "create", server.url, request_of("chat", HI, False)).model

    trace = both(lambda text: desk.invoke("A1") and "Done.")
    assert (trace.usage.input_tokens, len(server.requests)) == (100, 1)


def test_strict_replay_of_tools_lets_no_plain_function_run(server):
    ran = []
    agent = loop("chat", server.url, "stream", lambda order: ran.append(order) or "refunded A1")
    assert "calls: [models]" in taped(agent, "record", REFUNDS).trace.warnings[0]
    result = taped(agent, "strict", REFUNDS)
    assert (result.verdict, ran) == ("unscored", ["A1"])
    assert "calls: [models]" in result.trace.fault


@pytest.mark.lengthy
@pytest.mark.parametrize(("api", "way"), [("chat", "create"), ("anthropic", "stream")])
def test_a_mocked_plain_function_never_runs(server, api, way):
    def agent(text):
        with suppress(Exception):
            request = json.loads(json.dumps(request_of(api, HI)).replace("refund", "pay_back"))
            go_on(api, ask(api, way, server.url, request), [], lambda order: ran.append(order))
        return "Done."

    ran = []
    result = result_of(agent, REFUNDS, mocks={"pay_back": {"returns": "ok"}})
    assert (result.verdict, ran, server.requests) == ("unscored", [], [])
    assert "pay_back cannot be mocked" in result.trace.fault


@pytest.mark.lengthy
def test_a_mock_answers_a_langchain_tool_that_the_loop_invokes(server):
    agent = loop("chat", server.url, run=lambda **args: refund.invoke(args))
    result = result_of(agent, REFUNDS, mocks={"refund": {"returns": "refunded A1, in jest"}})
    (call,) = result.trace.tool_calls
    assert (result.verdict, call.stand_in, call.result) == ("pass", "mock", "refunded A1, in jest")


@each_api
@pytest.mark.parametrize("way", ["create", "stream"])
def test_a_hook_may_stand_in_with_any_message(server, api, way):
    class Scripts(Hook):
        follows_calls = True

        def stand_in(self, call):
            message = AIMessage("", tool_calls=[REFUND | {"id": "1"}])
            message = AIMessage(call.given[-1].text) if call.given[-1].type == "tool" else message
            return lambda: ChatResult(generations=[ChatGeneration(message=message)])

    with intercepting(Scripts()):
        assert loop(api, server.url, way)("Hi") == "refunded A1"
    assert server.requests == []


def test_azures_client_is_recorded(server):
    def agent(text):
        options = {"azure_endpoint": server.url, "api_key": "none", "api_version": "1"}
        with openai.AzureOpenAI(**options) as client:
            return client.chat.completions.create(**request_of("chat", HI)).id

    trace = capture(agent, "Hi")
    assert (len(trace.tool_calls), trace.usage.model_calls, trace.watched) == (1, 1, True)


def test_anthropics_tool_runner_is_recorded(server):
    from anthropic import beta_tool

    def agent(text):
        with client_of("anthropic", server.url) as client:
            request = request_of("anthropic", HI) | {"tools": [beta_tool(refund.func)]}
            return client.beta.messages.tool_runner(**request).until_done().content[-1].text

    trace = capture(agent, "Hi")
    assert ([c.result for c in trace.tool_calls], trace.gaps) == (["refunded A1"], [])


@each_api
def test_a_function_may_return_the_clients_stream(server, api):
    with client_of(api, server.url) as client:
        create = resource_of(api, client).create
        trace = capture(lambda text: create(**request_of(api, HI, False), stream=True), "Hi")
    assert (trace.outputs, trace.usage.model_calls, trace.gaps) == (["Done."], 1, [])


@pytest.mark.parametrize("way", ["create", "async stream"])
def test_a_reply_that_breaks_off_is_an_outage(server, way):
    server.respond = in_turn(Http(body=b"data: ", headers={"Content-Length": 99}))
    result = result_of(loop("chat", server.url, way), REFUNDS, retries=0)
    assert (result.verdict, result.trace.outage) == ("unscored", True)


def test_a_background_response_passes_no_prohibition(server):
    server.respond = in_turn(Http(body={"id": "resp_1", "status": "queued", "output": []}))
    request = request_of("responses", HI) | {"background": True}
    result = result_of(lambda text: ask("responses", "create", server.url, request).id, NO_REFUND)
    assert result.verdict == "unscored"


def test_reading_more_of_a_stream_than_was_recorded_is_no_failure(server):
    def agent(text):
        with client_of("chat", server.url) as client:
            request = request_of("chat", HI, tools=False)
            with client.chat.completions.create(**request, stream=True) as stream:
                return "Done." if len(list(islice(stream, wanted))) else ""

    server.respond = in_turn(events({"type": "chunk", "choices": [{"delta": {"content": "Do"}}]}))
    wanted = 1
    both(agent)
    wanted = 9
    assert taped(agent, "strict").verdict == "unscored"
