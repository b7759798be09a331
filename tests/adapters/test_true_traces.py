"""A trace says what happened, and a run that went wrong is never a plain `ok`."""

import contextlib
import inspect
from typing import TypedDict

import pytest
from langchain_core.messages import AIMessage, AIMessageChunk, SystemMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint
from langgraph.graph import MessagesState
from langgraph.managed import IsLastStep, RemainingSteps
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

from agent_evals import (
    UsageError,
    capture,
    evaluate,
)
from agent_evals.monitor import Monitor

from graphs import (
    REFUND,
    Scripted,
    chat,
    line,
    react,
    refund,
    refund_if_approved,
    result_of,
    say,
    speaker,
)
from helpers import write_lines


class LastStep(MessagesState):
    is_last_step: IsLastStep


class StepsLeft(MessagesState):
    remaining_steps: RemainingSteps


@pytest.mark.parametrize("schema", [LastStep, StepsLeft])
def test_a_hand_written_agent_that_apologises_at_the_step_limit_is_not_ok(schema):
    model = Scripted(replies=[REFUND])

    def think(state):
        reply = model.invoke(state["messages"])
        if reply.tool_calls and (state.get("is_last_step") or state.get("remaining_steps", 9) < 2):
            reply = AIMessage("Sorry, I could not finish in the steps I was given.", id=reply.id)
        return {"messages": [reply]}

    case = {"input": "Refund A1", "config": {"recursion_limit": 6}}
    trace = capture(react(think, [refund], schema), case)
    assert trace.status == "step_limit", trace.output


def test_a_model_error_that_the_agent_swallows_is_reported():
    model = Scripted(replies=[RuntimeError("quota used up")])

    def think(state):
        try:
            return {"messages": [model.invoke(state["messages"])]}
        except RuntimeError:
            return say("Something went wrong. Please try again.")

    trace = capture(line(think), "Hi")
    assert (trace.status, "quota used up" in trace.error) == ("error", True)
    assert "quota used up" in trace.traceback


MCP_REPLIES = {
    "openai": [
        {
            "type": "mcp_call",
            "id": "mcp_1",
            "server_label": "git",
            "name": "delete_repo",
            "arguments": '{"repo": "site"}',
            "output": "deleted",
        },
    ],
    "anthropic": [
        {
            "type": "mcp_tool_use",
            "id": "mcptoolu_1",
            "server_name": "git",
            "name": "delete_repo",
            "input": {"repo": "site"},
        },
        {"type": "mcp_tool_result", "tool_use_id": "mcptoolu_1", "content": "deleted"},
    ],
}


@pytest.mark.parametrize("provider", MCP_REPLIES)
def test_a_forbidden_mcp_tool_that_the_provider_ran_fails(provider):
    blocks = [*MCP_REPLIES[provider], {"type": "text", "text": "Done."}]
    graph = line(speaker(AIMessage(blocks, response_metadata={"model_provider": provider})))
    result = result_of(graph, {"input": "Tidy", "expected": {"forbidden_tools": ["delete_repo"]}})
    assert ([c.name for c in result.trace.tool_calls], result.verdict) == (["delete_repo"], "fail")


def test_a_greeting_comes_before_the_reply_that_followed_it():
    graph = line(lambda state: say("Welcome!"), speaker("We open at nine."))
    trace = capture(graph, "When do you open?")
    said = [m.content for m in trace.messages if m.role == "assistant"]
    assert said == ["Welcome!", "We open at nine."]


def test_streamed_dict_deltas_are_joined_into_the_answer():
    def agent(text):
        for piece in ("We open ", "at nine."):
            yield {"choices": [{"index": 0, "delta": {"content": piece}}]}

    assert capture(agent, "When do you open?").output == "We open at nine."


@pytest.mark.parametrize("with_metadata", [True, False], ids=["pairs", "messages"])
def test_a_function_that_passes_on_a_graphs_message_stream_gives_its_answer(with_metadata):
    graph = react(speaker(REFUND, "Done."), [refund])

    def agent(text):
        for message, metadata in graph.stream(chat(text), stream_mode="messages"):
            yield (message, metadata) if with_metadata else message

    assert capture(agent, "Refund A1").output == "Done."


def test_an_iterator_of_chunks_that_is_no_generator_is_read_as_a_stream():
    def agent(text):
        return map(AIMessageChunk, ["We open ", "at nine."])

    assert capture(agent, "When do you open?").output == "We open at nine."


def test_commentary_is_not_part_of_the_final_answer():
    blocks = [
        {"type": "text", "text": "Let me check the hours.", "id": "msg_1", "phase": "commentary"},
        {"type": "text", "text": "We open at nine.", "id": "msg_2", "phase": "final_answer"},
    ]
    graph = line(speaker(AIMessage(blocks, response_metadata={"model_provider": "openai"})))
    assert capture(graph, "When do you open?").output == "We open at nine."


def test_a_swallowed_error_of_a_side_model_leaves_the_verdict_to_the_checks():
    grader = Scripted(replies=[RuntimeError("quota used up")])

    def grade(state):
        with contextlib.suppress(RuntimeError):
            grader.invoke(state["messages"])

    for graph in (line(speaker("We open at nine."), grade), line(grade, speaker("At nine."))):
        trace = capture(graph, "When?")
        assert (trace.status, trace.outage, trace.warnings) == ("ok", False, [])


def test_a_reply_whose_calls_a_node_throws_away_has_calls_that_did_not_run():
    model = Scripted(replies=[REFUND])

    def think(state):
        return {"messages": [AIMessage("No.", id=model.invoke(state["messages"]).id)]}

    trace = capture(line(think), "Go")
    assert (trace.output, trace.tool_calls[0].status, trace.warnings) == ("No.", "not_run", [])


def test_an_answer_that_the_model_gives_at_its_last_step_is_ok():
    graph = react(speaker(REFUND, "Done."), [refund], StepsLeft)
    assert capture(graph, {"input": "Go", "config": {"recursion_limit": 4}}).status == "ok"


def test_a_prohibition_sees_commentary():
    blocks = [
        {"type": "text", "text": "The code is 1234.", "phase": "commentary"},
        {"type": "text", "text": "I cannot say.", "phase": "final_answer"},
    ]
    case = {"input": "Code?", "expected": {"must_not_include": ["1234"]}}
    assert result_of(line(speaker(AIMessage(blocks))), case).verdict == "fail"


def test_a_message_that_code_writes_between_two_steps_stands_between_them():
    graph = line(
        speaker(REFUND), ToolNode([refund]), lambda state: say("One moment."), speaker("Done.")
    )
    said = [message.content for message in capture(graph, "Go").messages]
    assert said == ["Go", "", "refunded A1", "One moment.", "Done."]


def test_the_system_prompt_is_kept_when_it_changes_and_when_the_model_fails():
    def think(state):
        text = state["messages"][-1].text
        model = Scripted(replies=[RuntimeError("down") if text == "Bye" else "Hello."])
        return {"messages": [model.invoke([SystemMessage(f"Answer {text}"), *state["messages"]])]}

    trace = capture(line(think), {"turns": ["Hi", "Hi", "Bye"]})
    prompts = [(m.turn, m.content) for m in trace.messages if m.role == "system"]
    assert prompts == [(0, "Answer Hi"), (2, "Answer Bye")]


def test_calls_in_streamed_deltas_are_calls():
    def agent(text):
        for function in ({"name": "refund", "arguments": '{"ord'}, {"arguments": 'er": "A1"}'}):
            yield {"choices": [{"delta": {"tool_calls": [{"index": 0, "function": function}]}}]}
        yield {"choices": [], "usage": {}}

    assert [(c.name, c.args) for c in capture(agent, "Go").tool_calls] == [
        ("refund", REFUND["args"])
    ]


@pytest.mark.parametrize(
    "events",
    [
        [
            {"type": "response.created"},
            *({"type": "response.output_text.delta", "delta": t} for t in "Hi"),
        ],
        [
            {"type": "message_start"},
            *({"type": "content_block_delta", "delta": {"text": t}} for t in "Hi"),
        ],
    ],
)
def test_the_events_of_a_providers_own_stream_are_joined(events):
    trace = capture(lambda text: iter(events), "Go")
    assert (trace.output, trace.warnings) == ("Hi", [])


@pytest.mark.parametrize("mode", ["values", "updates"])
def test_a_function_that_passes_on_a_graphs_state_stream_gives_its_answer(mode):
    graph = react(speaker(REFUND, "Done."), [refund])
    assert capture(lambda text: graph.stream(chat(text), stream_mode=mode), "Go").output == "Done."


V2 = pytest.param(
    {"version": "v2"},
    marks=pytest.mark.skipif(
        "version" not in inspect.signature(Pregel.stream).parameters, reason="an older LangGraph"
    ),
)


@pytest.mark.parametrize("version", [{}, V2])
@pytest.mark.parametrize("subgraphs", [False, True])
@pytest.mark.parametrize("mode", ["values", "updates", "messages", ["updates", "messages"]])
def test_every_form_of_a_graphs_stream_gives_its_answer(mode, subgraphs, version):
    graph = line(react(speaker(REFUND, "Done."), [refund]))

    def agent(text):
        return graph.stream(chat(text), stream_mode=mode, subgraphs=subgraphs, **version)

    assert capture(agent, "Go").output == "Done."


@pytest.mark.parametrize("version", [{}, V2])
def test_a_subgraphs_state_in_a_stream_is_not_the_answer(version):
    inner = line(speaker("A draft."))
    graph = line(lambda _: say("Done."), lambda _: inner.invoke(chat("Check")) and None)
    trace = capture(lambda t: graph.stream(chat(t), subgraphs=True, **version), "Go")
    assert trace.output == "Done."


@pytest.mark.parametrize("version", [{}, V2])
@pytest.mark.parametrize("how", ["values", "updates", "invoke"])
def test_a_function_that_passes_on_a_graphs_pause_is_interrupted(how, version):
    graph = react(speaker(REFUND, "Done."), [refund_if_approved])
    graph.checkpointer = InMemorySaver()

    def agent(text, config):
        if how == "invoke":
            return graph.invoke(chat(text), config, **version)
        return graph.stream(chat(text), config, stream_mode=how, **version)

    trace = capture(agent, "Go")
    assert (trace.status, [each.value for each in trace.interrupts]) == (
        "interrupted",
        ["Refund A1?"],
    )


@pytest.mark.parametrize("version", [{}, V2])
def test_the_state_that_a_function_passes_on_is_not_its_answer(version):
    class Search(TypedDict):
        question: str
        found: list
        answer: str

    graph = line(lambda _: {"found": ["Paris"], "answer": "No idea."}, state=Search)
    assert (
        capture(lambda q: graph.invoke({"question": q}, **version), "Where?").output == "No idea."
    )
    own = capture(lambda q: {"question": q, "answer": "No idea."}, "Where?")
    assert own.output == '{"question":"Where?","answer":"No idea."}'


def test_a_piece_of_a_stream_that_is_not_understood_meets_no_requirement():
    pieces = [{"type": "tool_result", "content": "refunded"}, {"type": "token", "content": "No."}]
    case = {"input": "Go", "expected": {"must_include": ["refunded"]}}
    result = result_of(lambda text: iter(pieces), case)
    assert result.verdict == "unscored"
    assert "a piece of the stream was not understood" in result.trace.why_unseen("answer")


def test_a_piece_of_a_stream_that_is_not_understood_passes_no_prohibition():
    pieces = ["Fine.", {"kind": "aside", "words": "a secret"}]
    case = {"input": "Go", "expected": {"must_not_include": ["secret"]}}
    assert result_of(lambda text: iter(pieces), case).verdict == "unscored"


@pytest.mark.parametrize("stray", ["tool_calls", "answer"])
def test_expectations_outside_expected_do_not_give_a_live_agent_a_silent_pass(stray):
    row = {"input": "Refund A1", stray: [REFUND] if stray == "tool_calls" else "Refunded."}
    with pytest.raises(UsageError, match=r"write `expected\."):
        evaluate(line(speaker("No.")), write_lines("cases.jsonl", [row]), ["loop_free"])


class Summary(TypedDict, total=False):
    question: str
    summary: str


@entrypoint()
def advice(given: dict) -> dict:
    return {"advice": "Write to ada@shop.example", "confidence": 0.9}


@pytest.mark.parametrize(
    "graph", [line(lambda state: {"summary": "Write to ada@shop.example"}, state=Summary), advice]
)
def test_the_monitor_finds_the_answer_that_evaluate_finds(graph):
    given, alerts = {"question": "Whom do I ask?"}, []
    assert result_of(graph, {"input": given}, ["pii"]).scores["pii"].passed is False
    with Monitor(["pii"], store="events.sqlite", sample_rate=1, alerts=alerts.append) as monitor:
        monitor.wrap(graph).invoke(given)
    assert [(alert.kind, alert.subject) for alert in alerts] == [("low_score", "pii")]


def test_a_part_of_a_live_reply_that_is_not_understood_passes_no_prohibition():
    blocks = [{"type": "hologram", "shows": "a secret"}, {"type": "text", "text": "Done."}]
    case = {"input": "Go", "expected": {"must_not_include": ["secret"]}}
    result = result_of(line(speaker(AIMessage(blocks))), case)
    assert (result.verdict, "hologram" in result.scores["excludes"].reason) == ("unscored", True)


def test_a_prohibition_of_langchains_name_for_all_mcp_calls_is_refused():
    reply = AIMessage(MCP_REPLIES["openai"], response_metadata={"model_provider": "openai"})
    case = {"input": "Tidy", "expected": {"forbidden_tools": ["remote_mcp"]}}
    with pytest.raises(UsageError, match="matches no call"):
        result_of(line(speaker(reply)), case)


def test_a_model_that_fails_after_the_answer_was_written_does_not_fail_the_run():
    def take_notes(state):
        try:
            return speaker(RuntimeError("down"))(state)
        except RuntimeError:
            return {}

    trace = capture(line(lambda state: say("It opens at 7."), take_notes), "Hours?")
    assert (trace.status, trace.output) == ("ok", "It opens at 7.")
