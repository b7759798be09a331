"""The builder on events alone, as a new source would give them, and the places of events."""

import operator
import time
from typing import Annotated, TypedDict

from langchain.agents import create_agent
from langgraph.graph import START, StateGraph
from langgraph.types import Send

from agent_evals.adapters.live.recorder import Recorder
from agent_evals.core.gaps import Gap
from agent_evals.core.trace import ToolCall
from agent_evals.traces.builder import build_trace
from agent_evals.traces.calls import ResultRules
from agent_evals.traces.content import ToolResult
from agent_evals.traces.events import Events, MessageEvent, ModelEvent, NodeEvent, ResultsEvent

from zoo.core import Ask, ScriptedModel
from zoo.parts import weather


def reply(at, text="", *tools):
    requests = [ToolCall(name=name, id="0", status="unknown") for name in tools]
    return ModelEvent(start=at, end=at, answered=True, text=text, requests=requests)


def result(at, text):
    return ResultsEvent(start=at, results=[ToolResult("0", None, text)], is_logged=True)


def test_a_source_gives_only_events_and_gets_outcomes_passages_and_the_answer():
    events = Events(
        messages=[MessageEvent(start=0, role="user", text="Pool hours?")],
        models=[reply(1, "", "search"), reply(3, "Again.", "search"), reply(5, "From 7.")],
        results=[result(2, "Error: busy"), result(4, '["Open from 7."]')],
    )
    events.add_gap(Gap(reason="a result was cut", hides=["results"], tool="search"), turn=0)
    trace = build_trace(events, ResultRules(context_tools=["search"]))
    assert [(call.status, call.step) for call in trace.tool_calls] == [("error", 0), ("ok", 1)]
    assert (trace.outputs, [p.text for p in trace.contexts]) == (["From 7."], ["Open from 7."])
    roles = "user assistant tool assistant tool assistant".split()
    assert [message.role for message in trace.messages] == roles
    assert trace.why_unseen("passages") == "a result was cut"


class Trip(TypedDict):
    notes: Annotated[list[str], operator.add]


def events_of_a_team(late_city):
    """Two forecasters work in parallel, and the one for `late_city` starts last."""
    script = {city: Ask("weather", {"city": city}) for city in ("Oslo", "Bergen")}
    model = ScriptedModel(script={"18C": "Mild.", **script})
    forecaster = create_agent(model, [weather], name="forecaster")

    def ask(city):
        time.sleep(0.1 * (city == late_city))
        return {"notes": [forecaster.invoke({"messages": [city]})["messages"][-1].text]}

    graph = StateGraph(Trip).add_node("ask", ask)
    graph.add_conditional_edges(START, lambda _: [Send("ask", "Oslo"), Send("ask", "Bergen")])
    recorder = Recorder()
    with recorder.watching():
        graph.compile(name="team").invoke({"notes": []})
    return recorder.events


def test_the_parents_of_an_event_name_the_graphs_that_made_it():
    events = events_of_a_team(None)
    for event in (*events.models, *events.tools):
        assert [e.name for e in event.ancestors() if e.is_graph] == ["forecaster", "team"]
        assert [e.name for e in event.ancestors() if isinstance(e, NodeEvent)][-1] == "ask"


def test_a_call_has_the_same_address_whichever_branch_is_first():
    def addresses(events):
        return {events.address(model): model.prompt[0].text for model in events.models}

    first, second = (addresses(events_of_a_team(city)) for city in ("Oslo", "Bergen"))
    assert first == second == {"ask/model": "Oslo", "ask.1/model": "Bergen"}
