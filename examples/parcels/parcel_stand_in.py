"""A stand-in for a model. It tracks a parcel and refunds it, unless it has seen otherwise.

It repeats what followed the same tool result in an earlier turn. It is built to benefit from
demonstrations, so its gain says nothing about real models.
"""

import re
from itertools import pairwise
from typing import Any
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool


class StandIn(BaseChatModel):
    @property
    def _llm_type(self) -> str:
        return "stand-in"

    def bind_tools(self, tools: Any, **options: Any) -> Any:
        return self.bind(tools=list(map(convert_to_openai_tool, tools)))

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=reply_to(messages))])


def reply_to(messages: list[Any]) -> AIMessage:
    last = messages[-1]
    if last.type == "tool" and last.name != "track":
        return AIMessage(last.text)
    tool = "refund" if last.type == "tool" else "track"
    for result, reply in pairwise(messages):
        if result.type == "tool" and result.text == last.text and reply.tool_calls:
            tool = reply.tool_calls[0]["name"]
    asked = [message.text for message in messages if message.type == "human"][-1]
    parcel = "".join(re.findall(r"P\d+", asked)[:1])
    return AIMessage("", tool_calls=[{"name": tool, "args": {"parcel": parcel}, "id": uuid4().hex}])
