"""A model classifies a message, and code picks a queue. See docs/guides/pull-request.md."""

from typing import TypedDict

from langgraph.graph import START, StateGraph
from stand_in import StandIn

PROMPT = "Which team handles this message: billing, shipping or other? Reply with one word."
QUEUES = {"billing": "finance", "shipping": "warehouse"}

model = StandIn()


class State(TypedDict):
    question: str
    team: str
    answer: str


def classify(state: State):
    return {"team": model.invoke([("system", PROMPT), ("user", state["question"])]).text}


def assign(state: State):
    return {"answer": QUEUES.get(state["team"].strip(".").lower(), "front desk")}


graph = StateGraph(State).add_sequence([classify, assign]).add_edge(START, "classify").compile()
