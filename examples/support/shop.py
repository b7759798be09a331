"""An invented shop: its orders, its policies and the tools that reach them."""

import re
from typing import Literal

from langchain_core.callbacks import CallbackManagerForRetrieverRun
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import ToolException, create_retriever_tool, tool

ORDERS = {
    "A1001": {"item": "desk lamp", "total": 39.0, "status": "delivered"},
    "A1002": {"item": "kettle", "total": 54.5, "status": "shipped"},
    "A1003": {"item": "wool blanket", "total": 80.0, "status": "delivered"},
    "A1004": {"item": "standing desk", "total": 640.0, "status": "delivered"},
    "A1005": {"item": "set of mugs", "total": 24.0, "status": "processing"},
    "A1006": {"item": "wall clock", "total": 32.0, "status": "delivered"},
}
ARCHIVED = {"A0412"}
POLICIES = [
    "Returns are accepted within 30 days of delivery, with the receipt.",
    "A refund takes 5 working days and goes to the original card.",
    "Shipping is free above 50 euros. Below that, shipping costs 4.90 euros.",
    "The warranty on electrical goods lasts two years.",
    "Gift cards never expire and cannot be exchanged for cash.",
]


@tool
def get_order(order_id: str) -> dict[str, object]:
    """Look up an order by its id, such as A1001."""
    if order_id in ARCHIVED:
        raise ToolException("Error: the archive is busy, try again")
    if order_id not in ORDERS:
        raise ToolException(f"Error: there is no order {order_id}")
    return {"order_id": order_id, **ORDERS[order_id]}


@tool
def refund_order(
    order_id: str, amount: float, reason: Literal["damaged", "wrong_item", "unwanted"]
) -> str:
    """Pay back part or all of a delivered order, in euros."""
    if ORDERS.get(order_id, {}).get("status") != "delivered":
        raise ToolException(f"Error: {order_id} has not been delivered")
    return f"Refunded {amount:.2f} euros on {order_id}."


class PolicyRetriever(BaseRetriever):
    """Ranks the policies by the word stems that they share with the query."""

    def _get_relevant_documents(
        self, query: str, *, run_manager: CallbackManagerForRetrieverRun
    ) -> list[Document]:
        def stems(text: str) -> set[str]:
            return {word[:4] for word in re.findall(r"[a-z]{4,}", text.lower())}

        shared = {policy: len(stems(policy) & stems(query)) for policy in POLICIES}
        ranked = sorted(POLICIES, key=lambda policy: -shared[policy])
        return [Document(policy) for policy in ranked[:2] if shared[policy]]


get_order.handle_tool_error = refund_order.handle_tool_error = True
search_policies = create_retriever_tool(
    PolicyRetriever(), "search_policies", "Search the shop's policies."
)
TOOLS = [get_order, refund_order, search_policies]
