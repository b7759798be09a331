"""How the CPU time of a trial grows with the members of a team, and with its depth.

Each member calls one tool and replies. A wide team runs its members one after another, and in a
deep one each delegates to the next. The graph alone is timed too, as its own cost is in the total.

Each time is the least of 5.
"""

import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from agent_evals import evaluate

SIZES, REPEATS, MOST = (4, 40), 5, 12
METRICS = ["loop_free", "redundant_calls", "steps", "tokens", "latency"]


class Model(BaseChatModel):
    member: str

    @property
    def _llm_type(self):
        return "scripted"

    def _generate(self, messages, *args, **kwargs):
        call = {"name": "work", "args": {"job": self.member}, "id": uuid4().hex}
        reply = (
            AIMessage(f"{self.member} is done")
            if messages[1:]
            else AIMessage("", tool_calls=[call])
        )
        reply.usage_metadata = {"input_tokens": 9, "output_tokens": 1, "total_tokens": 10}
        return ChatResult(generations=[ChatGeneration(message=reply)])


def ask(graph, job="Go"):
    return graph.invoke({"messages": [job]})["messages"][-1].text


def member(name, helper=None):
    @tool
    def work(job: str) -> str:
        """Do the job, or have it done."""
        return ask(helper, job) if helper else job

    model, graph = Model(member=name), StateGraph(MessagesState)
    graph.add_node("think", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode([work])).add_edge(START, "think").add_edge("tools", "think")
    return graph.add_conditional_edges("think", tools_condition).compile(name=name)


def wide(names):
    members = [member(name) for name in names]
    graph = StateGraph(MessagesState).add_edge(START, "lead")
    graph.add_node("lead", lambda state: {"messages": [AIMessage([ask(m) for m in members][-1])]})
    return graph.compile()


def deep(names):
    graph = None
    for name in reversed(names):
        graph = member(name, graph)
    return member("lead", graph)


def least_seconds(work):
    times = []
    for _ in range(REPEATS):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def measure(shape, size, folder):
    names = [f"member_{number}" for number in range(size)]
    graph, calls = shape(names), [{"name": "work", "agent": name} for name in names]
    calls += [{"name": "work", "agent": "lead"}] if shape is deep else []
    case = {"input": "Go", "expected": {"agents": names, "tool_calls": calls}}
    clock = []  # the time between two results leaves out what starting a run costs
    run = evaluate(
        graph,
        [case],
        METRICS,
        repeats=REPEATS + 1,
        concurrency=1,
        out=folder / uuid4().hex,
        on_result=lambda _: clock.append(time.process_time()),
    )
    assert run.summary.verdict == "pass", run.results[0].scores
    return min(end - start for start, end in pairwise(clock)), least_seconds(lambda: ask(graph))


def main(folder):
    worst = 0
    for shape in (wide, deep):
        small, large = (measure(shape, size, folder) for size in SIZES)
        for label, few, many in zip(("evaluated", "alone"), small, large, strict=True):
            figures = f"{few:.3f} s for {SIZES[0]}, {many:.3f} s for {SIZES[1]}"
            print(f"{shape.__name__}, {label}: {figures}, {many / few:.1f} times")
        worst = max(worst, large[0] / small[0])
    return worst > MOST


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as made:
        sys.exit(main(Path(made)))
