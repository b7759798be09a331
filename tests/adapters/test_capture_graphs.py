"""Hand-built graphs: state shapes, orchestration, memory and isolation."""

import operator
import threading
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph, add_messages
from langgraph.types import CachePolicy, Command, Send
from pydantic import BaseModel

from agent_evals import capture, evaluate
from agent_evals.adapters import LangGraphAgent
from agent_evals.core.errors import UsageError
from agent_evals.metrics import LoopFree, NodePath, Steps

from clock import TIMEOUT
from helpers import score
from zoo.core import Ask, ScriptedModel
from zoo.parts import add, send_email, tool_loop, weather

OSLO = Ask("weather", {"city": "Oslo"})
FORECAST = {"go": OSLO, "18C": "Mild."}


def line(state, *nodes, **schemas):
    """Nodes that run one after another."""
    return StateGraph(state, **schemas).add_sequence(nodes).add_edge(START, nodes[0].__name__)


def calls(trace):
    return [(call.name, call.args, call.status) for call in trace.tool_calls]


class Question(TypedDict):
    question: str


class Answer(TypedDict):
    answer: str


class Quiz(Question, Answer):
    pass


class PydanticChat(BaseModel):
    messages: Annotated[list, add_messages]


@dataclass
class DataclassChat:
    log: Annotated[list, add_messages]


@pytest.mark.parametrize(("state", "key"), [(PydanticChat, "messages"), (DataclassChat, "log")])
def test_state_that_is_an_object(state, key):
    def reply(now):
        return {key: [AIMessage(f"{len(getattr(now, key))} so far")]}

    trace = capture(line(state, reply).compile(), {"turns": ["a", "b"]})
    assert trace.outputs == ["1 so far", "3 so far"]


def test_separate_input_and_output_schemas():
    def shout(state):
        return {"answer": weather.invoke({"city": state["question"]})}

    graph = line(Quiz, shout, input_schema=Question, output_schema=Answer).compile()
    trace = capture(graph, "Oslo")
    assert (trace.output, calls(trace)) == ("Oslo: 18C", [("weather", {"city": "Oslo"}, "ok")])


def test_history_is_carried_when_the_output_holds_no_messages():
    class State(MessagesState):
        answer: str

    def recite(state):
        return {"answer": "+".join(message.text for message in state["messages"])}

    graph = line(State, recite, output_schema=Answer).compile()
    assert capture(graph, {"turns": ["a", "b"]}).outputs == ["a", "a+a+b"]


@pytest.mark.parametrize("output_key", [None, "answer"])
def test_an_answer_left_in_the_state_does_not_answer_the_next_turn(output_key):
    def reply(state):
        return {} if state["question"] == "hard" else {"answer": "Yes."}

    graph = line(Quiz, reply).compile(checkpointer=InMemorySaver())
    trace = capture(LangGraphAgent(graph, output_key=output_key), {"turns": ["a", "hard", "b"]})
    assert trace.outputs == ["Yes.", None, "Yes."]


def test_a_graph_that_adds_no_message_has_no_answer():
    def idle(state):
        return {}

    history = [("user", "a"), ("assistant", "Old."), ("user", "b")]
    trace = capture(line(MessagesState, idle).compile(), {"input": {"messages": history}})
    assert trace.output is None
    assert trace.warnings == []


def test_plan_and_execute():
    class Plan(BaseModel):
        steps: list[str]

    class State(TypedDict):
        input: str
        plan: list[str]
        past: Annotated[list, operator.add]
        response: str

    planner = ScriptedModel(script={"": Ask("Plan", {"steps": ["look", "sum", "mail"]})})
    jobs = {
        "look": OSLO,
        "sum": Ask("add", {"a": 1, "b": 2}),
        "mail": Ask("send_email", {"to": "a"}),
    }
    model = ScriptedModel(script={"=": "Did it.", **jobs, "": "Did it."})
    worker = create_agent(model, [weather, add, send_email])

    def plan(state):
        return {"plan": planner.with_structured_output(Plan).invoke(state["input"]).steps}

    def execute(state):
        return {"past": [worker.invoke({"messages": state["plan"][:1]})["messages"][-1].text]}

    def replan(state):
        return {"plan": state["plan"][1:]} if state["plan"][1:] else {"response": "All done."}

    builder = line(State, plan, execute, replan)
    builder.add_conditional_edges("replan", lambda s: END if s.get("response") else "execute")
    trace = capture(builder.compile(), "go")

    assert calls(trace) == [(ask.name, ask.args, "ok") for ask in jobs.values()]
    assert trace.replies == [(0, "All done.")]
    assert score(LoopFree(), **dict(trace)).passed
    assert score(NodePath(), {"nodes": ["plan", *["execute", "replan"] * 3]}, **dict(trace)).passed


def test_fan_out_is_one_step():
    class State(Quiz):
        found: Annotated[list, operator.add]

    def look(city):
        return {"found": [weather.invoke(city)]}

    def gather(state):
        return {"answer": " ".join(state["found"])}

    builder = StateGraph(State).add_sequence([look, gather])
    builder.add_conditional_edges(START, lambda s: [Send("look", {"city": c}) for c in "ABC"])
    trace = capture(builder.compile(), "go")

    assert sorted((c.args["city"], c.step) for c in trace.tool_calls) == [(c, 0) for c in "ABC"]
    assert score(Steps(), **dict(trace)).value == 1
    assert score(LoopFree(), **dict(trace)).passed


def test_agents_that_hand_over_to_each_other():
    @tool
    def to_forecaster(runtime: ToolRuntime) -> Command:
        """Hand over."""
        done = ToolMessage("handed over", tool_call_id=runtime.tool_call_id)
        update = {"messages": [*runtime.state["messages"], done]}
        return Command(goto="forecaster", graph=Command.PARENT, update=update)

    desk = create_agent(ScriptedModel(script={"go": Ask("to_forecaster", {})}), [to_forecaster])
    forecaster = create_agent(ScriptedModel(script={"handed": OSLO, "18C": "Mild."}), [weather])
    builder = StateGraph(MessagesState).add_node("desk", desk).add_node("forecaster", forecaster)
    trace = capture(builder.add_edge(START, "desk").compile(), "go")

    assert [(c.name, c.status, c.node) for c in trace.tool_calls] == [
        ("to_forecaster", "ok", "desk/tools"),
        ("weather", "ok", "forecaster/tools"),
    ]
    assert (trace.output, trace.warnings) == ("Mild.", [])


def test_a_supervisors_made_up_handback_is_no_call():
    worker = create_agent(ScriptedModel(script=FORECAST), [weather])

    def delegate(state):
        back = AIMessage("", tool_calls=[{"name": "hand_back", "args": {}, "id": "back"}])
        reply = worker.invoke(state)["messages"][-1]
        return {"messages": [reply, back, ToolMessage("back", tool_call_id="back")]}

    def conclude(state):
        return {"messages": [ScriptedModel(script={"": "Done."}).invoke(state["messages"])]}

    trace = capture(line(MessagesState, delegate, conclude).compile(), "go")
    assert (calls(trace), trace.warnings) == ([("weather", {"city": "Oslo"}, "ok")], [])


def test_nodes_that_pass_work_to_and_fro_are_a_loop():
    def write(state):
        return {"messages": [ScriptedModel(script={"": "Draft."}).invoke(state["messages"])]}

    def review(state):
        return {"messages": [("user", "Again.")]}

    builder = line(MessagesState, write, review)
    builder.add_conditional_edges("review", lambda s: END if len(s["messages"]) > 10 else "write")
    result = score(LoopFree(), **dict(capture(builder.compile(), "go")))
    assert (result.passed, set(result.details["nodes"])) == (False, {"write", "review"})


def test_the_functional_api():
    model = ScriptedModel(script=FORECAST).bind_tools([weather])

    @task
    def think(messages):
        return model.invoke(messages)

    @task
    def act(request):
        return weather.invoke(request)

    @entrypoint()
    def agent(messages: list):
        while (reply := think(messages).result()).tool_calls:
            messages = [*messages, reply, *(act(asked).result() for asked in reply.tool_calls)]
        return reply

    trace = capture(agent, "go")
    assert (calls(trace), trace.output) == ([("weather", {"city": "Oslo"}, "ok")], "Mild.")
    assert trace.nodes == ["agent", "agent/think", "agent/act", "agent/think"]


@pytest.mark.parametrize("nested", [False, True])
def test_a_node_cache_does_not_hide_one_trials_calls_from_the_next(nested):
    def mail(state):
        return {"answer": send_email.invoke({"to": state["question"]})}

    builder = StateGraph(Quiz).add_node(mail, cache_policy=CachePolicy()).add_edge(START, "mail")
    graph = builder.compile(cache=InMemoryCache())
    if nested:
        graph = StateGraph(Quiz).add_node("inner", graph).add_edge(START, "inner").compile()
    for _ in range(2):
        assert calls(capture(graph, "ann")) == [("send_email", {"to": "ann"}, "ok")]


def test_trimmed_history_loses_no_call():
    def trim(state):
        return {"messages": [RemoveMessage(id=m.id) for m in state["messages"][:-1]]}

    builder = StateGraph(MessagesState).add_node("agent", tool_loop(FORECAST, [weather]).compile())
    builder.add_node(trim).add_edge(START, "agent").add_edge("agent", "trim")
    trace = capture(builder.compile(checkpointer=InMemorySaver()), {"turns": ["go", "go"]})
    assert ([c.turn for c in trace.tool_calls], trace.outputs) == ([0, 1], ["Mild.", "Mild."])


def count_messages(state):
    return {"messages": [AIMessage(str(len(state["messages"])))]}


def test_cases_and_repeats_never_share_a_thread():
    cases = [{"id": name, "turns": ["a", "b"], "expected": {"output": "3"}} for name in "xy"]
    with SqliteSaver.from_conn_string("threads.db") as saver:
        graph = line(MessagesState, count_messages).compile(checkpointer=saver)
        agent = LangGraphAgent(graph, config={"configurable": {"thread_id": "mine"}})
        run = evaluate(agent, cases, repeats=2)
    assert [result.trace.outputs for result in run.results] == [["1", "3"]] * 4


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.lengthy
def test_twenty_cases_at_once_each_hold_their_own_call(mode):
    together = threading.Barrier(20, timeout=20)

    @tool
    def echo(n: int) -> str:
        """Echo, once every case has come this far."""
        together.wait()
        return "echoed"

    script = {f"<{n}>": Ask("echo", {"n": n}, id="same") for n in range(20)} | {"": "Done."}
    agent = LangGraphAgent(tool_loop(script, [echo]).compile(), mode=mode)
    run = evaluate(agent, [{"input": f"<{n}>"} for n in range(20)], ["steps"], concurrency=20)
    assert {r.case.input: calls(r.trace) for r in run.results} == {
        f"<{n}>": [("echo", {"n": n}, "ok")] for n in range(20)
    }


@pytest.mark.parametrize(
    ("resume", "status", "ran"),
    [([True], "ok", "ok"), ([False], "interrupted", "not_run"), ([], "interrupted", "not_run")],
)
def test_a_breakpoint(resume, status, ran):
    graph = tool_loop(FORECAST, [weather]).compile(interrupt_before=["act"])
    trace = capture(graph, {"input": "go", "resume": resume})
    assert (trace.status, [call.status for call in trace.tool_calls]) == (status, [ran])


def test_a_breakpoint_in_a_wrapped_graph_is_not_taken_for_the_end():
    graph = tool_loop(FORECAST, [weather]).compile(interrupt_before=["act"]).with_retry()
    assert capture(graph, "go").status == "interrupted"
    assert capture(graph, {"input": "go", "resume": [True]}).output == "Mild."


def test_an_async_node_chooses_ainvoke():
    async def reply(state):
        return {"answer": await weather.ainvoke({"city": state["question"]})}

    assert capture(line(Quiz, reply).compile(), "Oslo").output == "Oslo: 18C"


def test_a_timeout_keeps_the_calls_so_far(clock):
    async def stall(state):
        await weather.ainvoke({"city": "Oslo"})
        await clock.hang()

    trace = capture(line(Quiz, stall).compile(), "go", timeout=TIMEOUT)
    assert (trace.status, calls(trace)) == ("timeout", [("weather", {"city": "Oslo"}, "ok")])


def test_options_that_do_not_fit_the_graph_are_refused():
    class Trip(TypedDict):
        origin: str
        goal: str

    def stay(state):
        return {}

    builder = line(Trip, stay)
    graph = builder.compile()
    with pytest.raises(UsageError, match="not compiled"):
        LangGraphAgent(builder)
    with pytest.raises(UsageError, match="did you mean 'goal'"):
        LangGraphAgent(graph, output_key="gaol")
    with pytest.raises(UsageError, match="did you mean 'origin'"):
        LangGraphAgent(graph, input_key="orign")
    with pytest.raises(UsageError, match="set `input_key` to one of: origin, goal"):
        capture(graph, "Oslo")
    assert capture(LangGraphAgent(graph, input_key="goal", output_key="goal"), "x").output == "x"
