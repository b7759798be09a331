"""An agent that counts the items in an order. See docs/guides/compare-models.md."""

from dataclasses import dataclass

from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import Runtime
from stand_in import load_model

PROMPT = "Reply with only the number of items that the customer orders, in digits."


@dataclass
class Context:
    model: str = "large"


def count(state: MessagesState, runtime: Runtime[Context]):
    model = load_model(runtime.context.model)
    return {"messages": [model.invoke([("system", PROMPT), *state["messages"]])]}


builder = StateGraph(MessagesState, context_schema=Context)
graph = builder.add_node(count).add_edge(START, "count").compile()
