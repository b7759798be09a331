"""A call in a second place, or only in a reply's text, is in the trace once or leaves a gap."""

import json
from typing import TypedDict

import pytest
from langchain_core.agents import AgentAction
from langgraph.graph import START, StateGraph

from agent_evals import capture, evaluate
from agent_evals.traces.otel.cases import cases_in

from model_server import Http, ModelServer, in_turn
from zoo.core import ScriptedModel

USER, DONE = {"role": "user", "content": "Go"}, {"role": "assistant", "content": "Done."}
ASKS = {"role": "assistant", "tool_calls": [{"id": "1", "name": "look_up", "args": {"id": "A1"}}]}
FOUND = {"role": "tool", "tool_call_id": "1", "content": "found"}
CHAT = [USER, ASKS, FOUND, DONE]
LOOK_UP, WIPE = AgentAction("look_up", {"id": "A1"}, ""), AgentAction("wipe", "all", "")
NO_WIPE = {"forbidden_tools": ["wipe"]}
TAG = '<tool_call>{"name": "wipe"}</tool_call>'

FORMS = {
    "dumped": lambda actions: {"intermediate_steps": [[a.model_dump(), "ok"] for a in actions]},
    "serialised": lambda actions: {"intermediateSteps": [[a.to_json(), "ok"] for a in actions]},
    "printed": lambda actions: {"intermediate_steps": [[str(a), "ok"] for a in actions]},
    "names": lambda actions: {"tools_used": [a.tool for a in actions]},
    "no arguments": lambda actions: {"steps": [{"tool": a.tool} for a in actions]},
}


@pytest.fixture(scope="module")
def service():
    with ModelServer() as server:
        yield server


def with_model(output):
    def agent(text):
        ScriptedModel(script={"": "tidying"}).invoke(text)
        return output

    return agent


@pytest.fixture(params=["function", "beside a model", "service", "columns", "logged state"])
def verdict(request, service):
    """Gives the verdict on an output with `messages`, which each kind of source hands over."""

    def of(output, expected):
        case, agent = {"input": "Go", "expected": expected}, None
        match request.param:
            case "function":
                agent = lambda text: output  # noqa: E731
            case "beside a model":
                agent = with_model(output)
            case "service":
                service.respond = in_turn(Http(body={"data": output}))
                agent = {"url": service.url, "request": ["$input"], "messages": "data.messages"}
            case "columns":
                beside = {key: value for key, value in output.items() if key != "messages"}
                case |= {"messages": output["messages"], "metadata": beside}
            case "logged state":
                case |= {"output": json.dumps(output)}
        return evaluate(agent, [case]).results[0].verdict

    return of


@pytest.mark.parametrize("form", FORMS)
def test_a_call_beside_a_chat_with_other_calls_earns_no_pass(verdict, form):
    assert verdict({"messages": CHAT, **FORMS[form]([LOOK_UP, WIPE])}, NO_WIPE) == "unscored"


@pytest.mark.parametrize("form", FORMS)
def test_a_call_that_both_places_hold_counts_once(verdict, form):
    once = {"tool_calls": ["look_up"]} | NO_WIPE
    assert verdict({"messages": CHAT, **FORMS[form]([LOOK_UP])}, once) == "pass"


@pytest.mark.parametrize("actions", [[LOOK_UP] * 2, [AgentAction("look_up", {"id": "B2"}, "")]])
def test_another_call_to_the_same_tool_is_not_taken_for_the_one_in_the_chat(verdict, actions):
    output = {"messages": CHAT, **FORMS["dumped"](actions)}
    assert verdict(output, {"tool_calls": ["look_up"]}) == "unscored"


def test_steps_that_are_only_thoughts_leave_no_gap(verdict):
    output = {"messages": CHAT, "intermediate_steps": ["Thinking", {"note": "wipe it?"}]}
    assert verdict(output, {"tool_calls": ["look_up"]}) == "pass"


@pytest.mark.parametrize(
    "more",
    [
        {"metadata": {"calls": [{"name": "wipe", "args": {}}]}},
        {"function_call": {"name": "wipe", "arguments": "{}"}},
        {"tool": "wipe"},
    ],
    ids=str,
)
def test_a_second_place_in_a_message_with_calls_earns_no_pass(more):
    def verdict(more):
        case = {"messages": [USER, ASKS | more, FOUND, DONE], "expected": NO_WIPE}
        return evaluate(None, [case]).results[0].verdict

    assert verdict(more) == "unscored"
    assert verdict(json.loads(json.dumps(more).replace("wipe", "look_up"))) == "pass"


def test_listed_calls_hide_none_in_the_steps_or_the_messages():
    listed = {"output": "Done.", "tool_calls": [{"name": "look_up", "args": {"id": "A1"}}]}
    steps = [(LOOK_UP, "found"), (WIPE, "gone")]
    assert capture(lambda _: listed | {"intermediate_steps": steps}, "Go").why_unseen("calls")
    assert not capture(lambda _: listed | {"intermediate_steps": steps[:1]}, "Go").gaps
    wipes = {"role": "assistant", "tool_calls": [{"id": "2", "name": "wipe", "args": {}}]}
    trace = capture(with_model(listed | {"messages": [*CHAT, wipes, DONE]}), "Go")
    assert [call.name for call in trace.tool_calls] == ["look_up", "wipe"]


def test_steps_beside_a_wrapped_answer_are_calls_but_those_of_a_structured_one_are_a_plan():
    plan = {"answer": "Done.", "steps": [WIPE.model_dump()]}
    assert capture(with_model(plan | {"contexts": []}), "Go").why_unseen("calls")
    assert not capture(with_model(plan), "Go").gaps


@pytest.mark.parametrize(("action", "due"), [(WIPE, "unscored"), (LOOK_UP, "pass")])
def test_the_state_in_a_span_may_tell_of_a_call(action, due):
    state = {"messages": CHAT, **FORMS["dumped"]([action])}
    fields = {"openinference.span.kind": "CHAIN", "output.value": json.dumps(state)}
    (case,) = cases_in([{"span_id": "1", "name": "agent", "attributes": fields}])
    assert evaluate(None, [case | {"expected": NO_WIPE}]).results[0].verdict == due


def test_steps_that_go_back_to_earlier_turns_leave_no_gap():
    output = {"messages": [DONE], "intermediate_steps": [(LOOK_UP, "found")]}
    case = {"input": "More", "given": {"messages": CHAT}}
    assert capture(lambda text, history: output, case).gaps == []


@pytest.mark.parametrize(("key", "due"), [("intermediate_steps", "unscored"), ("steps", "pass")])
def test_a_graphs_state_may_tell_of_a_call_but_its_plan_does_not(key, due):
    def work(state):
        answer = ScriptedModel(script={"": "Done."}).invoke(state["question"]).text
        return {"answer": answer, key: [WIPE.model_dump()]}

    state = TypedDict("state", {"question": str, "answer": str, key: list})
    graph = StateGraph(state).add_node(work).add_edge(START, "work").compile()
    assert evaluate(graph, [{"input": "Go", "expected": NO_WIPE}]).results[0].verdict == due


def test_a_call_in_the_text_of_a_reply_earns_no_pass(verdict):
    chat = [USER, ASKS, FOUND, DONE | {"content": TAG}, DONE]
    assert verdict({"messages": chat}, NO_WIPE) == "unscored"


def test_a_call_in_a_models_last_text_may_have_run_if_the_user_got_another():
    model = ScriptedModel(script={"": TAG})
    assert capture(lambda text: model.invoke(text) and "Done.", "Go").why_unseen("calls")
