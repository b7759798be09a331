"""A stand-in model that asks which order is meant, asks for confirmation, and calls the tool."""

import re

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult


def reply_to(messages):
    last = messages[-1]
    ids = re.findall(r"A\d+", " ".join(message.text for message in messages))
    if last.type == "tool":
        return AIMessage(last.text)
    if not ids:
        return AIMessage("Which order do you mean?")
    if last.text.startswith("Yes"):
        call = {"name": "cancel_order", "args": {"order_id": ids[-1]}, "id": "1"}
        return AIMessage("", tool_calls=[call])
    if last.text.startswith("No"):
        return AIMessage("I have changed nothing.")
    return AIMessage(f"Shall I cancel {ids[-1]}?")


class StandIn(BaseChatModel):
    @property
    def _llm_type(self):
        return "stand-in"

    def bind_tools(self, tools):
        return self

    def _generate(self, messages, *args, **kwargs):
        return ChatResult(generations=[ChatGeneration(message=reply_to(messages))])
