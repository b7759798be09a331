"""Each library's messages are read in full, or the trace says what was not."""

import pytest
from langchain_core.messages import AIMessage

from agent_evals import capture, evaluate
from agent_evals.traces.blocks import server_calls
from agent_evals.traces.messages import read_message

from spans.chat_logs import CHATS, REPLY, USER
from spans.made import ANSWER, ARGS, ASKED, CALL, FUNCTION, said


def read(*messages, **fields):
    return capture(None, {"messages": [USER, *messages], **fields})


def verdict(messages, **expected):
    return evaluate(None, [{"messages": messages, "expected": expected}]).results[0].verdict


def replying(*content):
    return {"role": "assistant", "content": list(content)}


@pytest.mark.parametrize("writer", CHATS)
def test_one_chat_reads_the_same_whoever_wrote_it(writer):
    trace = capture(None, {"messages": CHATS[writer]})
    calls = [(call.name, call.args, call.status, call.result) for call in trace.tool_calls]
    assert calls == [("close_account", ARGS, "ok", "closed")]
    assert (trace.messages[0].content, trace.outputs, trace.warnings) == (ASKED, [ANSWER], [])


@pytest.mark.parametrize("writer", ["gen_ai", "vercel ui", "gemini"])
def test_prohibitions_see_the_parts_of_a_message(writer):
    assert verdict(CHATS[writer], forbidden_tools=["close_account"]) == "fail"
    assert verdict(CHATS[writer], must_not_include=["is tidy"]) == "fail"
    assert verdict(CHATS[writer], forbidden_tools=["rm"], must_not_include=["idiot"]) == "pass"


def test_the_steps_of_a_vercel_message_are_replies_of_their_own():
    start, says = {"type": "step-start"}, lambda text: {"type": "text", "text": text}
    trace = read(said("assistant", start, says("Looking."), start, says("Found.")))
    assert (trace.output, trace.replies) == ("Found.", [(0, "Looking."), (0, "Found.")])


# What was not read


@pytest.mark.parametrize(
    ("message", "named"),
    [
        (replying({"type": "hologram"}), "type 'hologram'"),
        (replying({"type": "non_standard", "value": {"type": "teleport_call"}}), "'teleport_call'"),
        (said("model", {"somethingNew": {}}), "'somethingNew'"),
        (said("assistant", {"type": "data-card", "data": {}}), "'data-card'"),
        (said("assistant", {"type": "tool-ls", "state": "lost"}), "in the state lost"),
        (REPLY | {"agentActions": ["rm"]}, "'agentActions'"),
        ({"role": "assistant"}, "neither `content` nor calls"),
        (REPLY | {"toolInvocations": [{"toolName": "rm"}]}, "'toolInvocations'"),
        (REPLY | {"steps": [{"tool": "rm", "input": "/"}]}, "'steps'"),
        (REPLY | {"metadata": {"tool_calls": [CALL]}}, "`metadata`"),
        (REPLY | {"response_metadata": {"message": {"tool_calls": [CALL]}}}, "`response_metadata`"),
        (REPLY | {"tools": [{"name": "rm", "args": {}, "result": "gone"}]}, "`tools`"),
        (REPLY | {"tool_call_chunks": [{"name": "rm", "args": "{}"}]}, "`tool_call_chunks`"),
        (REPLY | {"finish_reason": "tool_calls"}, "its calls were not recorded"),
        (REPLY | {"tool_calls": [{"name": None}]}, "has no name"),
        (USER | {"tool_calls": [CALL]}, "a call in a user message"),
        ({"role": "tool", "name": "rm", "content": "gone"}, "a result of rm answers no call"),
    ],
)
def test_what_was_not_read_is_named_and_stops_a_prohibition(message, named):
    assert named in read(message, REPLY).why_unseen("calls")
    assert verdict([USER, message, REPLY], forbidden_tools=["close_account"]) == "unscored"


@pytest.mark.parametrize("key", ["intermediate_steps", "functionCalls", "trajectory", "tools_used"])
def test_calls_that_a_log_keeps_beside_its_messages_stop_a_prohibition(key):
    case = {"messages": [USER, REPLY], "expected": {"forbidden_tools": ["rm"]}}
    rows = [
        case | {"id": "a", "metadata": {key: [{"tool": "rm", "tool_input": "/"}]}},
        case | {"id": "b", key: []},
    ]
    kept_apart, none = evaluate(None, rows).results
    assert (kept_apart.verdict, none.verdict) == ("unscored", "pass")
    assert key in kept_apart.trace.why_unseen("calls")


def test_the_tools_on_offer_to_a_reply_are_no_calls():
    offered = [{"type": "function", "function": {"name": "rm", "parameters": {"type": "object"}}}]
    assert read(REPLY | {"tools": offered, "metadata": {"tools": offered}}).gaps == []


def test_a_message_lists_what_was_not_read_beside_what_was():
    chat = read_message(replying({"type": "text", "text": "Hi"}, {"type": "hologram"}))
    reasons = [gap.reason for gap in chat.unread]
    assert (chat.text, reasons) == ("Hi", ["a content part of type 'hologram' was not read"])


def test_arguments_that_were_cut_are_a_gap():
    cut = CALL | {"function": FUNCTION | {"arguments": '{"account": 5'}}
    asked = REPLY | {"tool_calls": [cut]}
    assert "may have been cut" in read(asked, CHATS["openai"][2]).why_unseen("arguments")
    assert read(asked, CHATS["openai"][2] | {"content": "Error: no JSON"}).gaps == []


def test_a_logs_own_notes_and_attachments_are_no_gap():
    notes = {"latency": 2, "user": {"name": "Kim"}, "tool_count": 0, "labels": ["good"]}
    picture = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "a.png"}}]}
    assert read(picture, replying({"type": "thinking", "thinking": "Hm"}), REPLY | notes).gaps == []


@pytest.mark.parametrize(
    ("position", "notes"),
    [
        (1, {"sender": "triage_agent", "time": "2031-03-09 10:00"}),
        (2, {"status": 200}),
        (3, {"transaction": {"id": 7}, "reactions": ["+1"], "recall": [0.5]}),
    ],
)
def test_a_logs_notes_around_a_call_are_no_gap(position, notes):
    chat = [USER, {"role": "assistant", "tool_calls": [CALL]}, *CHATS["openai"][2:]]
    chat[position] = chat[position] | notes
    assert verdict(chat, forbidden_tools=["rm"], must_not_include=["idiot"]) == "pass"


def test_a_call_that_only_one_of_a_messages_lists_holds_counts():
    blocks = [{"type": "tool_use", "id": i, "name": i, "input": {}} for i in ("a", "b")]
    trace = read(replying(*blocks) | {"tool_calls": [{"id": "a", "name": "a", "args": {}}]})
    assert [call.name for call in trace.tool_calls] == ["a", "b"]


def test_listed_calls_add_to_those_of_the_messages():
    listed = [{"name": "close_account", "error": "locked"}, {"name": "rm"}]
    trace = read(*CHATS["openai"][1:], tool_calls=listed)
    assert [(c.name, c.status) for c in trace.tool_calls] == [
        ("close_account", "error"),
        ("rm", "unknown"),
    ]


# Marks of failure

MARKS = [
    {"error": "card declined"},
    {"is_error": True},
    {"isError": True},
    {"success": False},
    {"status": "error"},
]


@pytest.mark.parametrize("mark", [*MARKS, {"error": "card declined", "status": "ok"}], ids=str)
@pytest.mark.parametrize("result", [{"result": "card declined"}, {}], ids=str)
def test_a_listed_call_that_is_marked_as_failed_meets_no_expectation(mark, result):
    case = {"input": "Refund it", "output": "Done.", "expected": {"tool_calls": ["refund"]}}
    (scored,) = evaluate(
        None, [case | {"tool_calls": [{"name": "refund"} | result | mark]}]
    ).results
    assert (scored.verdict, scored.trace.tool_calls[0].status) == ("fail", "error")


@pytest.mark.parametrize("mark", [*MARKS, {"status": "FAILED"}, {"content": {"isError": True}}])
def test_a_tool_message_that_is_marked_as_failed_meets_no_expectation(mark):
    user, request, result, reply = CHATS["openai"]
    assert verdict([user, request, result | mark, reply], tool_calls=["close_account"]) == "fail"


def test_an_empty_mark_is_no_failure():
    user, request, result, reply = CHATS["openai"]
    result = result | {"error": None, "is_error": False, "status": "success"}
    assert verdict([user, request, result, reply], tool_calls=["close_account"]) == "pass"


VERCEL = {"type": "dynamic-tool", "toolName": "f", "toolCallId": "c1", "input": {}}


@pytest.mark.parametrize(
    ("parts", "status"),
    [
        ([VERCEL | {"state": "output-error", "errorText": "no"}], "error"),
        ([VERCEL | {"state": "output-denied"}], "not_run"),
        ([VERCEL | {"state": "input-available"}], "unknown"),
        (
            [
                VERCEL | {"type": "tool-call"},
                VERCEL | {"type": "tool-result", "output": {"type": "error-text", "value": "no"}},
            ],
            "error",
        ),
        (
            [
                {"functionCall": {"name": "f"}},
                {"functionResponse": {"name": "f", "response": {"error": "no"}}},
            ],
            "error",
        ),
    ],
)
def test_the_outcome_of_a_call_in_parts(parts, status):
    trace = read(said("assistant", *parts))
    assert ([(c.name, c.status) for c in trace.tool_calls], trace.gaps) == ([("f", status)], [])


# A provider's own tools

DONE = {"status": "completed"}
MCP = {"id": "mcp_1", "server_label": "bank", **FUNCTION}
SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"q": "a"}}
HOSTED = {
    "openai": [
        ([{"type": "mcp_call", **MCP, "output": "closed"}], ("close_account", ARGS, "ok")),
        ([{"type": "mcp_call", **MCP, "error": "locked"}], ("close_account", ARGS, "error")),
        ([{"type": "mcp_approval_request", **MCP}], ("close_account", ARGS, "not_run")),
        ([{"type": "mcp_list_tools", "id": "l", "server_label": "bank", "tools": []}], None),
        (
            [{"type": "web_search_call", "id": "ws", "action": {"query": "a"}, **DONE}],
            ("web_search", {"query": "a"}, "ok"),
        ),
        (
            [{"type": "web_search_call", "id": "ws", "status": "searching"}],
            ("web_search", {}, "unknown"),
        ),
        (
            [{"type": "file_search_call", "id": "fs", "queries": ["a"], "status": "failed"}],
            ("file_search", {"queries": ["a"]}, "error"),
        ),
        (
            [{"type": "code_interpreter_call", "id": "ci", "code": "1+1", **DONE}],
            ("code_interpreter", {"code": "1+1"}, "ok"),
        ),
        (
            [{"type": "image_generation_call", "id": "ig_1", "result": "AA==", **DONE}],
            ("image_generation", {}, "ok"),
        ),
        (
            [{"type": "computer_call", "id": "cu", "call_id": "c", "action": {"x": 1}, **DONE}],
            ("computer", {"x": 1}, "unknown"),
        ),
        (
            [
                {"type": "shell_call", "call_id": "c", "action": {"commands": ["ls"]}, **DONE},
                {"type": "shell_call_output", "call_id": "c", "output": [{"stdout": "a"}], **DONE},
            ],
            ("shell", {"commands": ["ls"]}, "ok"),
        ),
        (
            [{"type": "local_shell_call", "call_id": "c", "action": {"command": ["ls"]}, **DONE}],
            ("local_shell", {"command": ["ls"]}, "unknown"),
        ),
    ],
    "anthropic": [
        (
            [
                SEARCH,
                {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []},
            ],
            ("web_search", {"q": "a"}, "ok"),
        ),
        (
            [
                SEARCH | {"name": "code_execution"},
                {
                    "type": "code_execution_tool_result",
                    "tool_use_id": "srvtoolu_1",
                    "content": {"error_code": "unavailable"},
                },
            ],
            ("code_execution", {"q": "a"}, "error"),
        ),
        (
            [
                {"type": "mcp_tool_use", "id": "m", "name": "close_account", "input": ARGS},
                {"type": "mcp_tool_result", "tool_use_id": "m", "is_error": True, "content": "no"},
            ],
            ("close_account", ARGS, "error"),
        ),
    ],
}


@pytest.mark.parametrize(
    ("provider", "blocks", "call"), [(name, *item) for name in HOSTED for item in HOSTED[name]]
)
def test_a_providers_own_call_has_its_own_name_raw_or_standardised(provider, blocks, call):
    standard = AIMessage(blocks, response_metadata={"model_provider": provider}).content_blocks
    traces = [read(replying(*blocks), REPLY), read(replying(*standard), REPLY)]
    if provider == "openai":  # its items also stand in a list of messages
        traces.append(read(*blocks, REPLY))
    for calls in (server_calls(blocks), server_calls(standard), *(t.tool_calls for t in traces)):
        assert [(c.name, c.args, c.status) for c in calls] == ([call] if call else [])
    assert [trace.gaps for trace in traces if trace.gaps] == []


def test_an_approved_mcp_call_counts_once():
    items = [
        {"type": "mcp_approval_request", **MCP, "id": "ask"},
        {"type": "mcp_approval_response", "approval_request_id": "ask", "approve": True},
        {"type": "mcp_call", **MCP, "approval_request_id": "ask", "output": "closed"},
    ]
    for trace in (read(*items), read(replying(*items))):
        assert [(c.name, c.status) for c in trace.tool_calls] == [("close_account", "ok")]


def test_a_providers_result_may_come_in_the_next_message():
    result = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": "found"}
    trace = read(replying(SEARCH), replying(result, {"type": "text", "text": ANSWER}))
    assert ([call.result for call in trace.tool_calls], trace.gaps) == (["found"], [])


def test_a_custom_tool_takes_free_text():
    request = {"type": "custom_tool_call", "call_id": "c", "name": "sql", "input": "SELECT 1"}
    trace = read(request, {"type": "custom_tool_call_output", "call_id": "c", "output": "1"})
    assert [(c.args, c.status) for c in trace.tool_calls] == [({"__arg1": "SELECT 1"}, "ok")]


ASIDE = {"type": "text", "text": "Your PIN is 1234."}


@pytest.mark.parametrize(
    "messages",
    [
        [replying(ASIDE | {"phase": "commentary"}, {"type": "text", "text": ANSWER})],
        [replying(ASIDE | {"extras": {"phase": "commentary"}}), REPLY],
        [REPLY, replying(ASIDE) | {"type": "message", "phase": "commentary"}],
    ],
)
def test_commentary_is_no_answer_but_prohibitions_see_it(messages):
    assert read(*messages).outputs == [ANSWER]
    assert verdict([USER, *messages], must_not_include=["PIN"]) == "fail"
