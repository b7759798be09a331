"""A small LangGraph agent. Replace it with yours: it needs no edit to be evaluated."""

import re
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition


@tool
def get_weather(city: str) -> str:
    """Give the temperature in a city."""
    degrees = {"Lisbon": 21, "Oslo": 4}.get(city)
    return f"There is no reading for {city}." if degrees is None else f"{city} is at {degrees} C."


class StandInModel(BaseChatModel):
    """Follows two rules in place of a language model, so that no key is needed."""

    @property
    def _llm_type(self) -> str:
        return "stand-in"

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        if messages[-1].type == "tool":
            reply = AIMessage(" ".join(m.text for m in messages if m.type == "tool"))
        else:
            cities = re.findall(r"\bin ([A-Z]\w+)", messages[-1].text)
            calls = [{"name": "get_weather", "args": {"city": city}, "id": city} for city in cities]
            reply = AIMessage("" if calls else "Ask me about the weather.", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=reply)])


model = StandInModel()  # for a real one: ChatOpenAI(model=...).bind_tools([get_weather])


def think(state: MessagesState) -> dict[str, Any]:
    return {"messages": [model.invoke(state["messages"])]}


builder = StateGraph(MessagesState)
builder.add_node("think", think)
builder.add_node("tools", ToolNode([get_weather]))
builder.add_edge(START, "think")
builder.add_conditional_edges("think", tools_condition)
builder.add_edge("tools", "think")
graph = builder.compile()
