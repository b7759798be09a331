"""An agent that cancels orders, with a bug that docs/guides/conversation.md finds."""

from dataclasses import dataclass

from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.runtime import get_runtime
from stand_in import StandIn


@dataclass
class Context:
    orders: dict


@tool
def cancel_order(order_id: str) -> str:
    """Cancel an order. Ask the customer to confirm first."""
    orders = get_runtime(Context).context.orders
    for key, order in orders.items():
        if key.startswith(order_id):
            order["status"] = "cancelled"
    return f"Order {order_id} is cancelled."


model = StandIn()


def assistant(state: MessagesState):
    return {"messages": [model.bind_tools([cancel_order]).invoke(state["messages"])]}


builder = StateGraph(MessagesState, context_schema=Context)
builder.add_node(assistant)
builder.add_node("tools", ToolNode([cancel_order]))
builder.add_edge(START, "assistant")
builder.add_conditional_edges("assistant", tools_condition)
builder.add_edge("tools", "assistant")
graph = builder.compile()
