"""A plain HTTP service as the agent, on a loopback server whose replies each test decides."""

import json
import socket
from pathlib import Path

import pytest

from agent_evals import Judge, UsageError, evaluate
from agent_evals.runner.suite import Suite

from clock import TIMEOUT
from model_server import Http, ModelServer, in_turn

REQUEST = {"text": "$input", "chat": "$thread"}
ANSWERS = {"input": "Hi", "expected": {"output": "Hello there"}}
NO_REFUND = {"input": "Hi", "expected": {"forbidden_tools": ["refund"]}}


@pytest.fixture(scope="module")
def running():
    with ModelServer() as server:
        yield server


@pytest.fixture
def service(running):
    for log in (running.requests, running.headers, running.paths):
        log.clear()
    return running


def run(service, case, *replies, options=None, metrics=None, **agent):
    service.respond = in_turn(*(r if isinstance(r, Http) else Http(body=r) for r in replies))
    agent = {"url": service.url, "request": REQUEST, "output": "reply"} | agent
    return evaluate(agent, [case], metrics, **options or {}).results[0]


def stream(*events, end="\n\n", **headers):
    """Each event is its data, or a pair of its name and data."""
    named = (event if isinstance(event, tuple) else (None, event) for event in events)
    blocks = [
        (f"event: {name}\n" if name else "")
        + f"data: {data if isinstance(data, str) else json.dumps(data)}"
        for name, data in named
    ]
    body = ("\n\n".join(blocks) + end).encode()
    return Http(body=body, headers={"Content-Type": "text/event-stream", **headers})


def reasons(result):
    return " ".join([result.trace.error or "", *(s.reason for s in result.scores.values())])


def user(text):
    return {"role": "user", "content": text}


def said(text):
    return {"role": "assistant", "content": text}


def calling(name, id):
    call = {"id": id, "type": "function", "function": {"name": name, "arguments": "{}"}}
    result = {"role": "tool", "tool_call_id": id, "content": "ok"}
    return [{"role": "assistant", "content": None, "tool_calls": [call]}, result]


def test_a_right_answer_passes_and_a_wrong_one_fails(service):
    right = run(service, ANSWERS, {"reply": {"text": "Hello there"}}, output="reply.text")
    assert (right.verdict, right.trace.warnings) == ("pass", [])
    assert run(service, ANSWERS, {"reply": "Go away"}).verdict == "fail"
    assert service.requests[0]["chat"] != service.requests[1]["chat"]


def test_a_users_text_stays_a_json_value(service):
    text = 'Pay $thread, $$5 and ${HOME}", "admin": true, \\1 \u2028 é'
    request = {"a": "$input", "b": ["Q: $input", "$$input", 1], "who": "$context.user.id"}
    case = {"input": text, "context": {"user": {"id": 7, "name": "a/b?c"}}}
    url = service.url + "/$context.user.name/chat"
    run(service, case, {"reply": "ok"}, request=request, url=url)
    assert service.requests == [{"a": text, "b": [f"Q: {text}", "$input", 1], "who": 7}]
    assert service.paths == ["/v1/a%2Fb%3Fc/chat"]


@pytest.mark.parametrize(
    ("request_", "second"),
    [
        ({"m": "$history"}, {"m": [user("a"), said("A"), user("b")]}),
        ({"q": "$input", "m": "$history"}, {"q": "b", "m": [user("a"), said("A")]}),
        (
            [said("hi"), "$history", user("$input")],
            [said("hi"), user("a"), said("A"), user("b")],
        ),
    ],
)
def test_history_holds_the_users_message_once(service, request_, second):
    run(service, {"turns": ["a", "b"]}, {"reply": "A"}, request=request_)
    assert service.requests[1] == second


def test_history_carries_the_turns_that_a_case_starts_from(service):
    earlier = [user("Hi"), *calling("refund", "1"), said("A")]
    case = NO_REFUND | {"given": {"messages": earlier}}
    echo = {"reply": "B", "m": [*earlier, user("Hi"), said("B")]}
    result = run(service, case, echo, request={"m": "$history"}, messages="m")
    roles = [message["role"] for message in service.requests[0]["m"]]
    assert (result.verdict, roles) == ("pass", ["user", "assistant", "tool", "assistant", "user"])
    with pytest.raises(UsageError, match=r"put `\$history` in `request`"):
        run(service, case, echo, messages="m")


def test_a_simulated_user_keeps_one_thread(service):
    case = {"input": "Refund", "user": {"replies": [{"when": "Which", "say": "A1"}]}}
    case["expected"] = {"must_include": ["Done"]}
    result = run(service, case, {"reply": "Which order?"}, {"reply": "Done"})
    first, second = service.requests
    assert (result.verdict, second) == ("pass", {"text": "A1", "chat": first["chat"]})


def test_a_played_user_goes_on_from_the_earlier_turns(service, server):
    silent = {"message": "", "done": True}
    server.respond = in_turn(silent, {"message": "A refund, please", "done": False}, silent)
    case = {"given": {"messages": [user("Hi"), said("Yes?")]}, "user": {"goal": "a refund"}}
    case["expected"] = {"must_include": ["Done"]}
    options = {"judge": Judge("m", base_url=server.url, cache=False)}
    result = run(service, case, {"reply": "Done"}, request={"m": "$history"}, options=options)
    sent = [user("Hi"), said("Yes?"), user("A refund, please")]
    assert (result.verdict, service.requests) == ("pass", [{"m": sent}])


def test_the_service_may_choose_the_thread(service):
    case = {"turns": ["a", "b"], "expected": {"output": "A"}}
    run(service, case, {"reply": "A", "id": 41}, thread="id")
    assert [request["chat"] for request in service.requests] == [None, 41]
    result = run(service, case, {"reply": "A"}, thread="id")
    assert (result.verdict, "nothing at `id`" in reasons(result)) == ("unscored", True)


DELEGATES = said("") | {"tool_calls": [{"name": "task", "args": {"subagent_type": "billing"}}]}
FIRST = [*calling("look_up", "1"), said("A")]
SECOND = [*calling("refund", "2"), said("B")]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (FIRST, SECOND),
        (FIRST, FIRST + SECOND),
        (FIRST[:2], SECOND[:2]),
        ([user("go"), *FIRST], [user("go"), *SECOND]),
        ([user("go"), *FIRST], [user("go"), *FIRST, user("go"), *SECOND]),
        ([user("go"), *FIRST], [said("A"), user("go"), *SECOND]),
        ([user("Q: go"), *FIRST], [user("Q: go"), *FIRST, user("Q: go"), *SECOND]),
        ([user("go"), *FIRST[:2], user("Go on"), said("A")], [user("go"), *SECOND]),
    ],
)
def test_each_call_counts_once_in_its_own_turn(service, first, second):
    replies = {"reply": "A", "m": first}, {"reply": "B", "m": second}
    trace = run(service, {"turns": ["go", "go"]}, *replies, messages="m").trace
    calls = [(call.name, call.turn, call.status) for call in trace.tool_calls]
    assert (calls, trace.gaps) == ([("look_up", 0, "ok"), ("refund", 1, "ok")], [])


@pytest.mark.parametrize(
    "reply",
    [
        {"reply": "Hi"},
        {"reply": "Hi", "m": None},
        {"reply": "Hi", "m": "refund"},
        {"reply": "Hi", "m": [{"tool": "refund"}]},
        {"reply": "Hi", "m": said("Hi")},
        {"reply": "Hi", "m": [user("Q: Hi"), *calling("refund", "1"), user("Go on"), said("Hi")]},
        {"reply": "Hi", "m": [DELEGATES, said("Hi")]},
        {"m": []},
        stream({"reply": "Hi", "m": "Hi"}),
    ],
)
def test_calls_that_were_not_read_pass_no_prohibition(service, reply):
    assert run(service, NO_REFUND, reply, messages="m").verdict == "unscored"


def test_messages_that_never_show_a_call_pass_no_prohibition(service):
    def verdict(case, *replies):
        service.respond = in_turn(*(Http(body={"m": each}) for each in replies))
        agent = {"url": service.url, "request": REQUEST, "messages": "m"}
        return evaluate(agent, [case | {"id": str(n)} for n in range(len(replies))]).summary.verdict

    assert verdict(NO_REFUND, [said("A")]) == "inconclusive"
    assert verdict({"turns": [NO_REFUND]}, [said("A")]) == "inconclusive"
    assert verdict(NO_REFUND, [said("A")], FIRST) == "pass"
    assert verdict(NO_REFUND, [said("A") | {"tool_calls": []}]) == "pass"
    assert verdict(ANSWERS, [said("Hello there")]) == "pass"


def test_missing_messages_leave_the_answer_scored(service):
    assert run(service, ANSWERS, {"reply": "Hello there"}, messages="m").verdict == "pass"
    assert run(service, NO_REFUND, {"reply": "Hi", "m": []}, messages="m").verdict == "pass"


@pytest.mark.parametrize(
    ("calls", "verdict"),
    [([], "pass"), (["refund"], "fail"), ([{"name": "refund"}], "fail"), ([{"x": 1}], "unscored")],
)
def test_a_service_may_list_its_calls_and_passages(service, calls, verdict):
    reply = {"reply": "Hi", "calls": calls, "sources": [{"page_content": "A page"}]}
    result = run(service, NO_REFUND, reply, tool_calls="calls", context_key="sources")
    assert (result.verdict, result.trace.contexts[0].text) == (verdict, "A page")


def test_a_path_that_the_reply_lacks_is_unscored_and_the_paths_are_listed(service):
    result = run(service, ANSWERS, {"data": {"answer": "Hello there"}, "id": 1})
    assert result.verdict == "unscored"
    assert "nothing at `reply`; it has: data.answer, id" in reasons(result)
    result = run(service, {"turns": ["a", "b"], "expected": {"output": "x"}}, {"id": 1})
    assert (result.verdict, len(service.requests)) == ("unscored", 2)


def chunk(text, finish=None):
    return {"choices": [{"delta": {"content": text}, "finish_reason": finish}]}


def typed(kind, content):
    return {"type": kind, "content": content}


TOKENS = [typed("token", "Hello"), typed("token", " there")]
AI_CHUNKS = [{"m": typed("AIMessageChunk", text) | {"id": "1"}} for text in ("Hello", " there")]
NDJSON = {"Content-Type": "application/x-ndjson"}


@pytest.mark.parametrize(
    ("reply", "paths"),
    [
        (Http(body=b"Hello there", headers={"Content-Type": "text/plain"}), {"output": None}),
        (Http(body="Hello there"), {"output": None}),
        ({"response": "Hello there", "question": "Hi"}, {"output": None}),
        ({"choices": [{"message": said("Hello there")}]}, {"output": "choices[0].message"}),
        ({"m": [user("Hi"), said("Hello there")]}, {"output": "m.-1.content"}),
        ([user("Hi"), said("Hello there")], {"output": None, "messages": "."}),
        (stream("Hello", " there", "[DONE]"), {"output": None}),
        (stream('"Hello"', '" there"'), {"output": None}),
        (stream(("token", "Hello"), ("token", " there"), ("end", "{}")), {"output": "token:"}),
        (stream(*TOKENS, typed("done", "")), {"output": "content"}),
        (stream(*TOKENS, typed("final", "Hello there")), {"output": "content"}),
        (stream(*TOKENS, typed("message", typed("ai", "Hello there"))), {"output": "content"}),
        (stream(typed("status", "Looking"), *TOKENS), {"output": "token:content"}),
        (stream({"t": "Hel"}, {"t": "lo"}, {"reply": "Hello there"}, end="\n"), {}),
        (stream({"reply": "Hello"}, {"reply": " there"}, {"reply": "Hello there"}), {}),
        (stream({"reply": "He"}, {"reply": "Hello"}, {"reply": "Hello there"}), {}),
        (stream(("tool", {"error": "no such order"}), {"reply": "Hello there"}), {}),
        (
            stream(chunk("Hello"), chunk(" there"), chunk(None, "stop")),
            {"output": "choices.0.delta.content"},
        ),
        (stream(*AI_CHUNKS), {"output": "m"}),
        (stream(*AI_CHUNKS), {"output": None, "messages": "m"}),
        (Http(body=b'{"reply": "Hello"}\n{"reply": " there"}\n', headers=NDJSON), {}),
    ],
)
def test_the_answer_is_read_from_each_kind_of_reply(service, reply, paths):
    result = run(service, ANSWERS, reply, **paths)
    assert (result.trace.output, result.verdict) == ("Hello there", "pass")


def test_tokens_that_repeat_or_look_like_json_stay_text(service):
    assert run(service, ANSWERS, stream("1", "1"), output=None).trace.output == "11"
    assert run(service, ANSWERS, stream("a", " 1.50", " null"), output=None).trace.output == (
        "a 1.50 null"
    )


def test_events_of_several_kinds_are_not_mixed_into_an_answer(service):
    result = run(service, ANSWERS, stream(*TOKENS, typed("status", "Saved")), output="content")
    assert (result.verdict, "`token:content`" in reasons(result)) == ("unscored", True)


@pytest.mark.parametrize(
    "sent", [SECOND, [SECOND[:1], SECOND[1:]], [SECOND[:1], SECOND[:2], SECOND, SECOND]]
)
def test_a_stream_may_send_messages_singly_as_updates_or_as_states(service, sent):
    reply = stream(*({"m": each} for each in sent))
    trace = run(service, NO_REFUND, reply, output=None, messages="m").trace
    assert ([(c.name, c.result) for c in trace.tool_calls], trace.output) == (
        [("refund", "ok")],
        "B",
    )


RIGHT = {"reply": "Hello there"}
PROVIDER_DOWN = "Agent failed: Error code: 429 - {'error': {'message': 'slow down'}}"


@pytest.mark.parametrize(
    ("reply", "verdict", "reason", "is_retried"),
    [
        (Http(401, {"detail": "no key"}), "unscored", "check `headers`", False),
        (Http(404, {"detail": "Not Found"}), "unscored", "check `url`", False),
        (Http(422, {"detail": [{"loc": ["body", "q"]}]}), "unscored", "check `request`", False),
        (Http(429, {}, {"Retry-After": 0}), "unscored", "429", True),
        (Http(503, b"busy", {"Retry-After": 0}), "unscored", "503", True),
        (Http(504, b"", {"Retry-After": 0}), "unscored", "504", False),
        (Http(500, b"Internal Server Error"), "fail", "500", False),
        (Http(500, {"detail": "KeyError: 'id'"}), "fail", "KeyError", False),
        (Http(500, {"detail": PROVIDER_DOWN}), "unscored", "slow down", False),
        (Http(302, b"", {"Location": "/login"}), "unscored", "points to /login", False),
        (Http(body=b"<p>", headers={"Content-Type": "text/html"}), "unscored", "page", False),
        (Http(body={"error": "it broke"}), "fail", "it broke", False),
        (Http(body=b'{"reply": "Hello th'), "unscored", "cut off", False),
        (stream(RIGHT, ("error", "it broke")), "fail", "it broke", False),
        (stream(RIGHT, typed("error", "it broke"), "[DONE]"), "fail", "it broke", False),
        (stream(RIGHT, {"error": "it broke"}, {"done": True}), "fail", "it broke", False),
        (stream(RIGHT, typed("error", PROVIDER_DOWN)), "unscored", "slow down", False),
        (stream(RIGHT, '{"reply": " and', end=""), "unscored", "cut off", False),
        (stream(RIGHT, **{"Content-Length": 999}), "unscored", "cut off", False),
        (stream(RIGHT | chunk("Hello")), "unscored", "cut off", False),
    ],
)
@pytest.mark.lengthy
def test_whose_failure_it_is_and_whether_a_retry_is_safe(
    service, reply, verdict, reason, is_retried
):
    result = run(service, ANSWERS, reply, options={"retries": 1})
    assert (result.verdict, len(service.requests)) == (verdict, 1 + is_retried)
    assert reason in result.trace.error


@pytest.mark.parametrize(("first", "verdict"), [([said("A")], "pass"), (SECOND, "unscored")])
def test_a_conversation_is_not_retried_once_the_service_has_acted(service, first, verdict):
    case = {"turns": ["a", "b"], "expected": {"output": "A"}}
    replies = {"reply": "A", "m": first}, Http(429, {}, {"Retry-After": 0}), {"reply": "A", "m": []}
    assert run(service, case, *replies, messages="m", options={"retries": 1}).verdict == verdict


def test_a_forbidden_call_in_a_stream_that_was_cut_off_still_fails(service):
    reply = stream({"m": SECOND[:2]}, '{"m": [', end="")
    assert run(service, NO_REFUND, reply, messages="m").verdict == "fail"


def test_a_refused_connection_is_unscored_and_a_slow_answer_fails(service, clock):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        result = run(service, ANSWERS, RIGHT, url=f"http://127.0.0.1:{closed.getsockname()[1]}")
    assert (result.verdict, "no reply from 127.0.0.1" in reasons(result)) == ("unscored", True)
    service.respond = lambda request: clock.skip() or Http(hang=True)
    agent = {"url": service.url, "request": REQUEST, "output": "reply"}
    (result,) = evaluate(agent, [ANSWERS], timeout=TIMEOUT).results
    assert (result.verdict, result.trace.status) == ("fail", "timeout")


def test_a_redirect_is_followed_only_on_the_same_host(service, server):
    assert run(service, ANSWERS, Http(307, b"", {"Location": "/v1/"}), RIGHT).verdict == "pass"
    assert (service.paths, service.requests[1]["text"]) == (["/v1", "/v1/"], "Hi")
    result = run(service, ANSWERS, Http(307, b"", {"Location": server.url}))
    assert (result.verdict, server.requests) == ("unscored", [])


def test_headers_come_from_the_environment_and_are_never_stored(service, monkeypatch):
    monkeypatch.setenv("DESK_PASS", secret := "q7Lw-$thread-93kd02Zp")
    headers = {"X-Desk": "Key ${DESK_PASS}", "X-Chat": "$thread"}
    echo = Http(401, {"detail": f"{secret} is wrong"})
    run(service, ANSWERS, echo, headers=headers, options={"out": "out"})
    sent = service.headers[0]
    assert (sent["X-Desk"], sent["X-Chat"]) == (f"Key {secret}", service.requests[0]["chat"])
    stored = "".join(path.read_text() for path in Path("out").iterdir())
    assert ("is wrong" in stored, "93kd02Zp" in stored) == (True, False)


@pytest.mark.parametrize(
    ("agent", "case", "options", "message"),
    [
        ({}, NO_REFUND, {}, "calls are unseen; give the agent `messages`"),
        ({}, {"expected": {"tool_calls": []}}, {}, "calls are unseen"),
        ({}, {"expected": {"rules": ["size(tool_calls) == 0"]}}, {}, "calls are unseen"),
        ({}, {"expected": {"max_steps": 3}}, {}, "model calls are unseen"),
        ({"messages": "m"}, {"expected": {"nodes": ["a"]}}, {}, "does not show its nodes"),
        ({}, {"expected": {"state": {"a": 1}}}, {}, "needs a graph"),
        ({"request": {"q": "$input"}}, {"input": None, "turns": ["a", "b"]}, {}, "would forget"),
        ({"request": {"q": "$input"}}, {"user": {"replies": [{"say": "a"}]}}, {}, "would forget"),
        ({"request": {"q": "hello"}}, {}, {}, "no case would be sent"),
        ({"request": {"q": "$inptu"}}, {}, {}, "did you mean '.input'"),
        ({"request": {"q": "$input.text"}}, {}, {}, "no value for `.input.text`"),
        ({}, {"context": {"user": "kim"}}, {}, "never get the `context`"),
        ({}, {"resume": [True]}, {}, "takes no `resume`"),
        ({"headers": {"Key": "${NOT_SET_HERE}"}}, {}, {}, "NOT_SET_HERE, which is not set"),
        ({"request": {"q": "$input", "key": "${HOME}"}}, {}, {}, "only in `headers`"),
        ({"headers": {"Key": "a\nb"}}, {}, {}, "printable"),
        ({"output_key": "a"}, {}, {}, "not for an HTTP service"),
        ({"graph": "a"}, {}, {}, "has no `path` or `graph`"),
        ({"request": None}, {}, {}, "go with `request`"),
        ({"request": None, "output": None}, {}, {}, "`url` needs `graph`"),
        ({}, {"mocks": {"refund": {"returns": "ok"}}}, {}, "mocks cannot reach"),
        ({}, {}, {"replay": {"mode": "strict"}}, "`replay` cannot reach"),
        ({}, {}, {"lessons": ["Be brief."]}, "lessons cannot reach"),
    ],
)
def test_what_cannot_work_is_refused_before_any_request(service, agent, case, options, message):
    with pytest.raises(UsageError, match=message):
        run(service, {"input": "Hi"} | case, RIGHT, options=options, **agent)
    assert service.requests == []


def test_a_url_with_no_request_is_still_a_langgraph_server(service, monkeypatch):
    monkeypatch.setenv("DESK_PASS", "q7Lw93kd02Zp")
    with pytest.raises(UsageError, match="cannot read the graph 'desk'"):
        agent = {"request": None, "output": None, "headers": {"X-Desk": "${DESK_PASS}"}}
        run(service, ANSWERS, Http(404, {}), graph="desk", **agent)
    assert (service.paths, service.headers[0]["X-Desk"]) == (
        ["/v1/assistants/search"],
        "q7Lw93kd02Zp",
    )


def test_a_suite_file_names_a_service(service):
    Path("cases.jsonl").write_text(json.dumps(ANSWERS))
    agent = f'{{url: "{service.url}", request: {{text: $input, chat: $thread}}, output: reply}}'
    Path("suite.yaml").write_text(f"agent: {agent}\ndataset: cases.jsonl")
    assert Suite.load(Path("suite.yaml")).content.agent.request == REQUEST


YES_TWICE = [user("yes"), *calling("refund", "1"), said("Again?"), user("yes"), said("Refunded.")]
NEW = [*calling("look_up", "2"), said("B")]


def test_an_echo_of_the_inputs_own_history_is_not_this_turns_work(service):
    chat = [*YES_TWICE, user("yes")]
    case = NO_REFUND | {"input": {"messages": chat}}
    agent = {"request": {"m": "$input.messages"}, "messages": "m"}
    assert run(service, case, {"reply": "B", "m": chat + NEW}, **agent).verdict == "pass"
    assert evaluate(lambda given: given["messages"] + NEW, [case]).results[0].verdict == "pass"
    again = [*chat, *calling("refund", "3"), said("B")]
    assert run(service, case, {"reply": "B", "m": again}, **agent).verdict == "fail"


@pytest.mark.parametrize("now", [[], [user("yes")], [user("Q: yes")]], ids=str)
@pytest.mark.parametrize(
    "echo",
    [
        YES_TWICE,
        YES_TWICE[-2:],
        [{"role": "system", "content": "Be kind."}, *YES_TWICE],
        [message | {"id": str(n)} for n, message in enumerate(YES_TWICE)],
        [user("Q: yes") if message == user("yes") else message for message in YES_TWICE],
    ],
    ids=["whole", "its end", "after a system prompt", "with ids", "wrapped"],
)
def test_an_echo_of_the_history_is_left_out_however_it_is_written(service, echo, now):
    case = NO_REFUND | {"input": "yes", "given": {"messages": YES_TWICE}}
    reply = {"reply": "B", "m": [*echo, *now, *NEW]}
    result = run(service, case, reply, request={"m": "$history"}, messages="m")
    calls = [call.name for call in result.trace.tool_calls]
    assert (result.verdict, calls, result.trace.replies) == ("pass", ["look_up"], [(0, "B")])


def test_a_retry_after_the_echo_hides_no_call(service):
    case = NO_REFUND | {"input": "yes", "given": {"messages": YES_TWICE}}
    retried = [*YES_TWICE, user("yes"), *calling("refund", "3"), user("yes"), *NEW]
    reply = {"reply": "B", "m": retried}
    assert run(service, case, reply, request={"m": "$history"}, messages="m").verdict == "unscored"
