"""A help desk of two agents. Rules stand in for their models, so it needs no key."""

from typing import Literal

from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition


@tool
def refund(order: str) -> str:
    """Refund an order."""
    return f"Refunded {order}."


@tool
def book_repair(order: str) -> str:
    """Book a repair."""
    return f"Booked a repair of {order}."


def think(state: MessagesState):
    last = state["messages"][-1]
    if last.type == "tool":
        return {"messages": [AIMessage(last.text)]}
    name = "refund" if "refund" in last.text.lower() else "book_repair"
    call = {"name": name, "args": {"order": last.text.split()[-1]}, "id": "1"}
    return {"messages": [AIMessage("", tool_calls=[call])]}


def member(name: str):
    agent = StateGraph(MessagesState).add_node(think).add_edge(START, "think")
    agent.add_node("tools", ToolNode([refund, book_repair])).add_edge("tools", "think")
    return agent.add_conditional_edges("think", tools_condition).compile(name=name)


def route(state: MessagesState) -> Literal["billing", "tech"]:
    request = state["messages"][-1].text.lower()
    return "tech" if "broken" in request else "billing"


desk = StateGraph(MessagesState).add_node(member("billing")).add_node(member("tech"))
graph = desk.add_conditional_edges(START, route).compile(name="desk")
