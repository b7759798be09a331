"""Two versions of a front desk agent. One trims its history to save tokens, and so forgets.

The model is an offline stand-in that knows only what is in its prompt.
"""

import re
from typing import Any

from langchain_core.language_models import SimpleChatModel
from langchain_core.messages import BaseMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph


class StandInModel(SimpleChatModel):
    @property
    def _llm_type(self) -> str:
        return "stand-in"

    def _call(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> str:
        if "unlock" not in messages[-1].text:
            return "Noted."
        numbers = re.findall(r"\d+", " ".join(m.text for m in messages if m.type == "human"))
        return f"Locker {numbers[-1]} is open now." if numbers else "Which locker is yours?"


def build(kept: int) -> Any:
    def reply(state: MessagesState) -> dict[str, Any]:
        return {"messages": [StandInModel().invoke(state["messages"][-kept:])]}

    builder = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply")
    return builder.compile(checkpointer=InMemorySaver())


attentive = build(kept=100)
forgetful = build(kept=3)
