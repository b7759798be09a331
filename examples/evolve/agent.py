"""An office help desk that sends each request to one of four teams.

Set HELPDESK_MODEL and OPENAI_API_KEY for a real model, and add `--judge MODEL` to have the observer
write general rules. Otherwise an offline stand-in picks the tool whose description, together with
the prompt's lines that name it, is most like the request. It knows nothing of the cases.
"""

import os
import re
from collections import Counter
from math import hypot
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import StructuredTool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode

TEAMS = {
    "it_desk": "Computer problems",
    "facilities": "Building problems",
    "payroll": "Salary questions",
    "travel": "Business trips",
}
TOOLS = [
    StructuredTool.from_function(lambda: "Sent.", name=n, description=d) for n, d in TEAMS.items()
]
FILLERS = {"the", "and", "for", "when", "asked", "call", "can", "not", "has", "was", "please"}


def words(text: str) -> Counter[str]:
    return Counter(w[:5] for w in re.findall(r"[a-z]{3,}", text.lower()) if w not in FILLERS)


class StandInModel(BaseChatModel):
    @property
    def _llm_type(self) -> str:
        return "stand-in"

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        lines, request = messages[0].text.splitlines(), words(messages[-1].text)

        def likeness(team: str) -> float:
            known = words(" ".join([TEAMS[team], *(line for line in lines if team in line)]))
            return sum(known[word] for word in request) / hypot(*known.values())

        reply = AIMessage(
            "", tool_calls=[{"name": max(TEAMS, key=likeness), "args": {}, "id": "1"}]
        )
        return ChatResult(generations=[ChatGeneration(message=reply)])


def chat_model() -> Any:
    if name := os.environ.get("HELPDESK_MODEL"):
        from langchain_openai import ChatOpenAI

        return ChatOpenAI(model=name).bind_tools(TOOLS, tool_choice="any")
    return StandInModel()


model = chat_model()


def route(state: MessagesState) -> dict[str, Any]:
    prompt = SystemMessage("Send the request to the right team.")
    return {"messages": [model.invoke([prompt, *state["messages"]])]}


builder = StateGraph(MessagesState).add_sequence([route, ("tools", ToolNode(TOOLS))])
graph = builder.add_edge(START, "route").compile()
