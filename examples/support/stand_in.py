"""A stand-in for a language model: a few rules over the conversation, with a model's blind spots.

It is given the messages and nothing else, so it never sees what a case expects. It shows how an
evaluation works, and says nothing of how a real model would score.
"""

import json
import re
from collections.abc import Sequence
from typing import Any
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult


class StandInModel(BaseChatModel):
    @property
    def _llm_type(self) -> str:
        return "stand-in"

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Any:
        from langchain_core.utils.function_calling import convert_to_openai_tool

        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=decide(messages))])


def ask(name: str, *arguments: dict[str, Any]) -> AIMessage:
    return AIMessage(
        "", tool_calls=[{"name": name, "args": a, "id": uuid4().hex} for a in arguments]
    )


def decide(messages: list[BaseMessage]) -> AIMessage:
    start = max(i for i, message in enumerate(messages) if message.type == "human")
    request = messages[start].text
    results = [message for message in messages[start:] if message.type == "tool"]
    if results:
        return follow_up(request, results)
    orders = order_ids(request)
    if not orders and re.search(r"\bit\b", request):
        orders = order_ids(" ".join(m.text for m in messages if m.type == "human"))[-1:]
    if orders:
        return ask("get_order", *({"order_id": order} for order in orders))
    if re.search(r"\bmy (order|parcel)\b", request, re.I):
        return AIMessage("What is the order number?")
    if "?" in request:
        return ask("search_policies", {"query": request})
    return AIMessage("I am glad to help with orders, refunds and our policies.")


def order_ids(text: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"\bA\d{4}\b", text.upper())))


def follow_up(request: str, results: list[BaseMessage]) -> AIMessage:
    last = results[-1]
    if "try again" in last.text and len(results) < 4:
        return ask("get_order", {"order_id": order_ids(request)[0]})
    if last.text.startswith("Error"):
        return AIMessage(f"Sorry, {last.text.removeprefix('Error: ')}.")
    if last.name != "get_order":
        return AIMessage(last.text.split("\n")[0] or "I could not find that in our policies.")
    orders = [json.loads(result.text) for result in results if result.text.startswith("{")]
    if not re.search(r"refund|money back", request, re.I):
        return AIMessage(
            " ".join(f"{o['order_id']} ({o['item']}) is {o['status']}." for o in orders)
        )
    if orders[0]["status"] != "delivered":
        return AIMessage(
            f"{orders[0]['order_id']} has not been delivered, so I cannot refund it yet."
        )
    amount = re.search(r"(\d+(?:\.\d+)?) euros", request)
    reason = "damaged" if re.search("broken|damaged|cracked|torn", request) else "unwanted"
    return ask(
        "refund_order",
        {
            "order_id": orders[0]["order_id"],
            "amount": float(amount[1]) if amount else orders[0]["total"],
            "reason": "wrong_item" if "wrong" in request else reason,
        },
    )
