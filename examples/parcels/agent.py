"""A desk that settles complaints about parcels. Nobody told it the house rules.

For a real model on any OpenAI-compatible server, set PARCELS_MODEL, OPENAI_API_KEY and
OPENAI_BASE_URL (`pip install langchain-openai`).
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from langchain.agents import create_agent
from langchain.tools import ToolRuntime, tool
from parcel_stand_in import StandIn

from agent_evals import Case, World

Runtime = ToolRuntime[dict[str, Any]]


@tool
def track(parcel: str, runtime: Runtime) -> str:
    """Get a parcel's status."""
    return str(runtime.context["parcel"]["status"])


def action(name: str, description: str, outcome: str) -> Any:
    @tool(name, description=description)
    def act(parcel: str, runtime: Runtime) -> str:
        runtime.context["parcel"]["outcome"] = outcome
        return f"The parcel was {outcome}."

    return act


@contextmanager
def world(case: Case) -> Iterator[World]:
    parcel = {**(case.given.world or {}), "outcome": None}
    yield World(read=lambda: parcel, context={"parcel": parcel})


name = os.environ.get("PARCELS_MODEL")
graph = create_agent(
    f"openai:{name}" if name else StandIn(),
    [
        track,
        action("refund", "Pay the customer back.", "refunded"),
        action("resend", "Send the goods again.", "resent"),
        action("escalate", "Hand over to a person.", "escalated"),
    ],
    system_prompt="You settle complaints. Track the parcel, then take one action.",
)
