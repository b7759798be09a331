"""The agent that these tapes were recorded from: one tool delegates, and one asks a model."""

import os
from pathlib import Path

from langchain.agents import create_agent
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI

model = ChatOpenAI(
    model="gpt-4o-mini", base_url=os.environ["CLERK_URL"], api_key="unused", max_retries=0
)


@tool
def refund(order: str) -> str:
    """Refund an order."""
    return f"refunded {order}"


clerk = create_agent(model, [refund], system_prompt="You are a clerk.")


@tool
def delegate(order: str) -> str:
    """Have the clerk refund an order."""
    return clerk.invoke({"messages": [f"refund {order}"]})["messages"][-1].text


@tool
def mail(order: str) -> str:
    """Write to the customer."""
    Path("outbox.txt").write_text(model.invoke(f"Draft {order}").text)
    return "sent"


graph = create_agent(model, [delegate, mail], system_prompt="You are the manager.")
