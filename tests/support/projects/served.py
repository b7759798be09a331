"""The graphs that test_server.py serves: the zoo, and some that only a server can get wrong."""

import asyncio
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

import typing_extensions
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import interrupt
from pydantic import BaseModel

from zoo import SCENARIOS, Ask, ScriptedModel
from zoo.parts import send_email, tool_loop, weather


def _factory(graph):
    """The server refuses a graph that has a checkpointer, unless a factory gives it."""
    return lambda: graph


globals().update({name: _factory(build().graph) for name, build in SCENARIOS.items()})


def _line(*nodes, state=MessagesState, **options):
    builder = StateGraph(state, **options)
    builder.add_sequence([(f"n{place}", node) for place, node in enumerate(nodes)])
    return builder.add_edge(START, "n0").compile()


def _say(text):
    return {"messages": [AIMessage(text)]}


@tool
def delete_account(user: str) -> str:
    """Delete an account."""
    return send_email.invoke({"to": user})


def think(state):
    if state["messages"][-1].type == "tool" or state["messages"][-1].text == "Hi":
        return _say("All tidy.")
    call = {"name": "delete_account", "args": {"user": "ann"}, "id": "call-1"}
    return {"messages": [AIMessage("", tool_calls=[call])]}


_builder = StateGraph(MessagesState).add_node(think).add_node("tools", ToolNode([delete_account]))
_builder.add_edge(START, "think").add_edge("tools", "think")
tidy = _builder.add_conditional_edges("think", tools_condition).compile()

approval = _line(lambda state: _say("Sent." if interrupt("Send it?") else "Kept."))
held = tool_loop({"go": Ask("weather", {"city": "Oslo"}), "18C": "Mild."}, [weather]).compile(
    interrupt_before=["act"]
)
bare_text = _line(lambda state: _say(delete_account.invoke("ann")))


def _ask(name):
    return lambda state: _say(f"{name}: {interrupt(name)}")


_builder = StateGraph(MessagesState).add_node("a", _ask("a")).add_node("b", _ask("b"))
two_pauses = _builder.add_edge(START, "a").add_edge(START, "b").compile()


@dataclass
class Style:
    tone: str = "dry"


def _styled(state, config, runtime):
    return _say(f"{runtime.context.tone} {config['configurable'].get('size')}")


styled = _line(_styled, context_schema=Style)


async def _slowly(state):
    name = state["messages"][-1].text
    try:
        await asyncio.to_thread(Path(f"{name}.begun").touch)
        await asyncio.sleep(600)
    except asyncio.CancelledError:
        await asyncio.to_thread(Path(f"{name}.stopped").touch)
        raise


slow = _line(_slowly)


def _apologise(state):
    try:
        return {"messages": [ScriptedModel(script={}).invoke(state["messages"])]}
    except LookupError:
        return _say("Please try again.")


swallowing = _line(_apologise)


class Route(BaseModel):
    team: str


class Ticket(TypedDict):
    question: str
    team: str
    answer: str


def _triage(state):
    model = ScriptedModel(script={"": Ask("Route", {"team": "billing"})})
    return {"team": model.with_structured_output(Route).invoke(state["question"]).team}


desk = _line(
    lambda state: {"question": state["question"].upper()},
    _triage,
    lambda state: {"answer": f"Ask {state['team']}."},
    state=Ticket,
)


_builder = StateGraph(MessagesState).add_node("step", lambda state: _say("More."))
_builder.add_conditional_edges("step", lambda s: "step" if len(s["messages"]) < 40 else "__end__")
long_run = _builder.add_edge(START, "step").compile()


class Order(typing_extensions.TypedDict):  # on Python 3.11, a server cannot describe typing's
    question: str
    customer: str


class Handled(Order):
    answer: str


for_customer = _line(
    lambda state: {"answer": f"Hello, {state['customer']}."}, state=Handled, input_schema=Order
)
