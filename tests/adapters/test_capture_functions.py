"""Functions and runnables as agents, and agents that work out of LangChain's sight."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder
from langchain_core.runnables import RunnableLambda
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import interrupt

from agent_evals import capture, evaluate
from agent_evals.core.errors import UsageError

from zoo.core import Ask, ScriptedModel
from zoo.parts import send_email, weather

OSLO = Ask("weather", {"city": "Oslo"})
FORECASTER = create_agent(ScriptedModel(script={"go": OSLO, "18C": "Mild."}), [weather])
ERASE = {"name": "erase", "args": {"id": 1}, "id": "e1"}


def outcomes(trace):
    return [(call.name, call.status) for call in trace.tool_calls]


def chat_graph(*nodes):
    builder = StateGraph(MessagesState).add_sequence([(f"n{i}", n) for i, n in enumerate(nodes)])
    return builder.add_edge(START, "n0").compile()


def speak(state):
    return {"messages": [ScriptedModel(script={"": "Done."}).invoke(state["messages"])]}


async def answer_later(text):
    return text.upper()


def stream(text):
    yield from text.upper()


async def stream_later(text):
    for letter in text.upper():
        yield letter


@pytest.mark.parametrize(
    "agent",
    [
        str.upper,
        answer_later,
        stream,
        stream_later,
        RunnableLambda(answer_later),
        lambda text: AIMessage(text.upper()),
        lambda text: {"output": text.upper()},
        lambda text: {"messages": [("user", text), ("assistant", text.upper())]},
    ],
)
def test_each_way_to_return_an_answer(agent):
    assert capture(agent, "hi").output == "HI"


def test_structured_data_is_compact_json():
    assert (
        capture(lambda _: {"answer": "a", "sure": True}, "q").output == '{"answer":"a","sure":true}'
    )


def test_a_function_gets_the_extras_that_it_names():
    def agent(text, history, context):
        return f"{context['user']} {text} {len(history)}"

    trace = capture(agent, {"turns": ["a", "b"], "context": {"user": "Ann"}})
    assert trace.outputs == ["Ann a 0", "Ann b 2"]


def test_a_prompt_with_messages_gets_the_conversation():
    prompt = ChatPromptTemplate([MessagesPlaceholder("messages")])
    chain = prompt | RunnableLambda(lambda value: str(len(value.messages)))
    assert capture(chain, {"turns": ["a", "b"]}).outputs == ["1", "3"]


@pytest.mark.parametrize(
    ("agent", "message"),
    [(42, "of type int"), (dict, "a class"), (lambda text, user: "", "takes the input")],
)
def test_what_cannot_be_an_agent_is_refused(agent, message):
    with pytest.raises(UsageError, match=message):
        capture(agent, "q")


def test_a_function_reports_its_contexts_and_calls():
    reported = [{**ERASE, "result": "Error: locked"}, {"name": "log", "result": "ok"}]
    trace = capture(lambda _: {"output": "a", "contexts": "Gate 4.", "tool_calls": reported}, "q")
    assert [passage.text for passage in trace.contexts] == ["Gate 4."]
    assert outcomes(trace) == [("erase", "error"), ("log", "ok")]


def test_a_malformed_report_is_an_error():
    trace = capture(lambda _: {"output": "a", "tool_calls": [{"tool": "erase"}]}, "q")
    assert trace.status == "error"
    assert "a tool call needs a `name`" in trace.error


def test_a_graph_inside_a_function_is_watched():
    trace = capture(lambda text: FORECASTER.invoke({"messages": [text]}), "go")
    assert (outcomes(trace), trace.output) == ([("weather", "ok")], "Mild.")


def test_reported_calls_add_to_the_watched_ones_without_doubling_them():
    def agent(text):
        FORECASTER.invoke({"messages": [text]})
        return {"output": "a", "tool_calls": [{"name": "weather", "args": OSLO.args}, ERASE]}

    assert outcomes(capture(agent, "go")) == [("weather", "ok"), ("erase", "unknown")]


def in_own_thread(text):
    with ThreadPoolExecutor() as pool:
        return pool.submit(FORECASTER.invoke, {"messages": [text]}).result()["messages"][-1].text


def test_a_graph_that_a_function_runs_in_its_own_thread_is_recorded():
    trace = capture(in_own_thread, "go")
    assert outcomes(trace) == [("weather", "ok")]
    assert not any("calls" in gap.hides for gap in trace.gaps)


@pytest.mark.parametrize(
    "agent",
    [
        str.upper,
        lambda _: AIMessage("a"),
        chat_graph(lambda _: {"messages": [AIMessage("a")]}),
        None,
    ],
)
def test_checking_the_calls_of_an_agent_whose_work_is_hidden_gives_no_verdict(agent):
    case = {"input": "go"} if agent else {"input": "go", "output": "a"}
    cases = [case | {"expected": expected} for expected in ({"tool_calls": []}, {})]
    checked, unchecked = evaluate(agent, cases).results

    assert "only the answer was seen" in checked.scores["tool_correctness"].reason
    assert checked.verdict == "unscored"
    assert unchecked.trace.warnings == []


@pytest.mark.parametrize(
    "agent",
    [
        lambda _: {"output": "a", "tool_calls": []},
        lambda text: {"messages": [("user", text), ("assistant", "a")]},
        ScriptedModel(script={"": "a"}),
        chat_graph(lambda _: {"messages": [AIMessage("a")]}, ToolNode([weather])),
    ],
)
def test_an_agent_that_shows_it_made_no_call_passes(agent):
    (result,) = evaluate(agent, [{"input": "go", "expected": {"tool_calls": []}}]).results
    assert (result.verdict, result.trace.warnings) == ("pass", [])


def own_client(state):
    """Stands for a node that runs a whole tool loop with a provider's own SDK."""
    erased = ToolMessage("erased", tool_call_id="e1")
    return {"messages": [AIMessage("", tool_calls=[ERASE]), erased, AIMessage("Gone.")]}


@pytest.mark.parametrize(
    ("nodes", "status"),
    [
        ([own_client], "ok"),
        ([speak, own_client], "unknown"),
        ([own_client, lambda _: interrupt("sure?")], "ok"),
    ],
)
def test_calls_of_an_unseen_model_are_read_from_the_state(nodes, status):
    trace = capture(chat_graph(*nodes), "go")
    assert [(c.name, c.status, c.result) for c in trace.tool_calls] == [("erase", status, "erased")]


def test_an_unseen_models_request_counts_even_if_no_tool_ran():
    mail = {"name": "send_email", "args": {"to": "a"}, "id": "m1"}
    graph = chat_graph(
        lambda _: {"messages": [AIMessage("", tool_calls=[mail, ERASE])]}, ToolNode([send_email])
    )
    assert outcomes(capture(graph, "go")) == [("send_email", "ok"), ("erase", "invalid")]


def test_history_that_a_node_hands_on_holds_no_call():
    history = [("user", "go"), *own_client({})["messages"][:2]]
    trace = capture(chat_graph(lambda state: state, speak), {"input": {"messages": history}})
    assert (trace.tool_calls, trace.warnings, trace.output) == ([], [], "Done.")


@pytest.mark.parametrize(("result", "status"), [("18C", "unknown"), ("Error: offline", "error")])
def test_a_plain_function_as_a_tool_is_judged_by_its_result(result, status):
    def think(state):
        model = ScriptedModel(script={"": OSLO}).bind_tools([weather])
        return {"messages": [model.invoke(state["messages"])]}

    def act(state):
        (asked,) = state["messages"][-1].tool_calls
        return {"messages": [{"role": "tool", "content": result, "tool_call_id": asked["id"]}]}

    trace = capture(chat_graph(think, act, speak), "go")
    assert outcomes(trace) == [("weather", status)]
    assert (trace.warnings, trace.gaps) == ([], [])


@pytest.mark.parametrize(("name", "verdict"), [("erase", "fail"), (None, "unscored")])
def test_a_result_with_no_request_still_counts_as_a_call(name, verdict):
    stray = ToolMessage("erased", tool_call_id="x", name=name)
    case = {"input": "go", "expected": {"forbidden_tools": ["erase"]}}
    (result,) = evaluate(chat_graph(lambda _: {"messages": [stray]}, speak), [case]).results
    assert (result.verdict, len(result.trace.tool_calls)) == (verdict, 1)
    assert "its request was not seen" in result.trace.why_unseen("arguments")
