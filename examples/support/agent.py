"""A support agent. Nothing in it knows that it is being evaluated.

Set SUPPORT_MODEL, OPENAI_API_KEY and, for another provider, OPENAI_BASE_URL to use any
OpenAI-compatible model (`pip install langchain-openai`). Otherwise an offline stand-in answers.
"""

import os
import sys
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import SystemMessage, ToolMessage
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt
from shop import TOOLS
from stand_in import StandInModel

APPROVAL_ABOVE = 200
PROMPT = """You are the support agent of a shop for household goods. Look an order up before you
speak of it or refund it, and ask for its number if you lack it. Refund only delivered orders, and
only when the customer asks for it. Answer questions on policy from search_policies. Be brief."""


def chat_model() -> BaseChatModel:
    if name := os.environ.get("SUPPORT_MODEL"):
        from langchain_openai import ChatOpenAI

        return ChatOpenAI(model=name)
    print("The model is an offline stand-in. Set SUPPORT_MODEL for a real one.\n", file=sys.stderr)
    return StandInModel()


model = chat_model().bind_tools(TOOLS)


def assistant(state: MessagesState) -> dict[str, Any]:
    return {"messages": [model.invoke([SystemMessage(PROMPT), *state["messages"]])]}


def requests(state: MessagesState) -> list[dict[str, Any]]:
    return getattr(state["messages"][-1], "tool_calls", [])


def route(state: MessagesState) -> str:
    if any(float(call["args"].get("amount", 0)) > APPROVAL_ABOVE for call in requests(state)):
        return "approval"
    return "tools" if requests(state) else END


def approval(state: MessagesState) -> Command[str]:
    """A manager decides on large refunds."""
    if interrupt({"approve": requests(state)}) == "approve":
        return Command(goto="tools")
    refusals = [
        ToolMessage("Error: a manager declined the refund", tool_call_id=call["id"], status="error")
        for call in requests(state)
    ]
    return Command(goto="assistant", update={"messages": refusals})


builder = StateGraph(MessagesState)
builder.add_node("assistant", assistant)
builder.add_node("approval", approval)
builder.add_node("tools", ToolNode(TOOLS))
builder.add_edge(START, "assistant")
builder.add_conditional_edges("assistant", route, ["approval", "tools", END])
builder.add_edge("tools", "assistant")
graph = builder.compile()
