"""Teams of four kinds, whose model server and tools keep a ledger of who did what.

A LangGraph server imports this file too, so it uses nothing of `agent_evals`.
"""

import json
import os
import re
from pathlib import Path

from langchain.agents import create_agent
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph

REQUEST = "Refund A1"


def task(description, to):
    return "task", {"description": description, "subagent_type": to}


# Each member's steps, as lists of parallel calls. `*` is what it was asked.
SCRIPTS = {
    "lead": [[task("tides", "researcher"), task("moons", "researcher")], [task("A1", "billing")]],
    "supervisor": [[("transfer_to_researcher", {})], [("transfer_to_billing", {})]],
    "triage": [[("search", {"query": "*"})], [("transfer_to_billing", {})]],
    "researcher": [[("search", {"query": "*"})]],
    "billing": [[("refund", {"order": "A1"})]],
    "clerk": [[("ask_billing", {"request": "A1"})]],
    "planner": [],
}


def note(ledger, **entry):
    with Path(ledger).open("a") as file:
        file.write(json.dumps(entry) + "\n")


def responder(ledger):
    """Return the model server's `respond`. Parallel runs of a member give their calls one id."""
    from model_server import completion, counting

    def respond(request):
        messages = request["messages"]
        name = re.search(r"You are (\w+)\.", json.dumps(messages[0]))[1]
        asked = next(m["content"] for m in reversed(messages) if m["role"] == "user")
        done = {m.get("tool_call_id") for m in messages}
        reply = completion(f"{name} has done {asked}")
        for step, calls in enumerate(SCRIPTS[name]):
            if f"{name}-{step}-0" not in done:
                requests = [
                    {
                        "id": f"{name}-{step}-{n}",
                        "type": "function",
                        "function": {"name": to, "arguments": json.dumps(args).replace("*", asked)},
                    }
                    for n, (to, args) in enumerate(calls)
                ]
                reply = completion(None, "tool_calls", tool_calls=requests)
                break
        given, made = 100 * len(messages) + len(name), 7 + len(asked)
        note(ledger, agent=name, tokens=given + made)
        return counting(
            reply, prompt_tokens=given, completion_tokens=made, total_tokens=given + made
        )

    return respond


class Library(BaseRetriever):
    def _get_relevant_documents(self, query):
        return [Document(f"All about {query}")]


class Teams:
    def __init__(self, url, ledger):
        self.ledger = ledger
        self.model = ChatOpenAI(model="test-model", base_url=url, api_key="none", stream_usage=True)

    def tools_of(self, name):
        @tool
        def search(query: str) -> str:
            """Search."""
            note(self.ledger, agent=name, call=["search", {"query": query}])
            return Library().invoke(query)[0].page_content

        @tool
        def refund(order: str) -> str:
            """Refund an order."""
            note(self.ledger, agent=name, call=["refund", {"order": order}])
            return "refunded"

        return [search, refund]

    def member(self, name, *more_tools, is_named=True):
        tools, prompt = [*self.tools_of(name), *more_tools], f"You are {name}."
        return create_agent(
            self.model, tools, system_prompt=prompt, name=name if is_named else None
        )

    def deep(self):
        from deepagents import create_deep_agent

        members = [
            {
                "name": n,
                "description": n,
                "system_prompt": f"You are {n}.",
                "tools": self.tools_of(n),
            }
            for n in ("researcher", "billing")
        ]
        return create_deep_agent(self.model, system_prompt="You are lead.", subagents=members)

    def supervised(self):
        from langgraph_supervisor import create_supervisor

        members = [self.member("researcher"), self.member("billing")]
        return create_supervisor(members, model=self.model, prompt="You are supervisor.").compile()

    def swarm(self):
        from langgraph_swarm import create_handoff_tool, create_swarm

        triage = self.member("triage", create_handoff_tool(agent_name="billing"))
        members = [triage, self.member("billing")]
        return create_swarm(members, default_active_agent="triage").compile()

    def by_hand(self):
        """A graph that only routes, around an unnamed subgraph and one that delegates."""
        billing = self.member("billing")

        @tool
        def ask_billing(request: str) -> str:
            """Ask billing."""
            return billing.invoke({"messages": [("user", request)]})["messages"][-1].text

        office = StateGraph(MessagesState)
        office.add_node("researcher", self.member("researcher", is_named=False))
        office.add_node("front_desk", self.member("clerk", ask_billing))
        office.add_edge(START, "researcher").add_edge("researcher", "front_desk")
        team = StateGraph(MessagesState).add_node("planner", self.member("planner"))
        team.add_node("second", office.compile(name="office"))
        return team.add_edge(START, "planner").add_edge("planner", "second").compile()


KINDS = ("deep", "supervised", "swarm", "by_hand")

if "TEAM_LEDGER" in os.environ:
    _served = Teams(os.environ["TEAM_MODEL"], os.environ["TEAM_LEDGER"])
    deep, supervised, swarm, by_hand = (getattr(_served, kind)() for kind in KINDS)
