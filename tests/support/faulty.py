"""A suite whose agent logs each call, and which tests can hold up or kill."""

from contextlib import contextmanager
from pathlib import Path

from helpers import write_lines

AGENT = """
import os, signal, time
from pathlib import Path

from langgraph.graph import START, MessagesState, StateGraph
from langchain_core.tools import tool

from agent_evals.lessons import current_lessons

HERE = Path(__file__).parent


@tool
def double(number: int) -> int:
    "Twice the number."
    return 2 * number


def answer(state):
    number = int(state["messages"][-1].content)
    with open(HERE / "calls.log", "a") as log:
        log.write(f"{number} {os.getpid()}\\n")
    if (fatal := HERE / f"die-on-{number}").exists():
        if fatal.read_text() == "once":
            fatal.unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    while (HERE / f"hold-{number}").exists():
        time.sleep(0.01)
    time.sleep(0.02)
    wrong = number % 7 == 3 and not current_lessons()
    return {"messages": [("assistant", str(double.invoke({"number": number + wrong})))]}


graph = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer").compile()
"""


def write_suite(size, settings=""):
    Path("agent.py").write_text(AGENT)
    Path("suite.yaml").write_text(f"agent: agent.py:graph\ndataset: cases.jsonl\n{settings}")
    due = [{"name": "double", "args": {"number": n}} for n in range(size)]
    rows = [
        {"id": f"c{n}", "input": str(n), "expected": {"output": str(2 * n), "tool_calls": [call]}}
        for n, call in enumerate(due)
    ]
    write_lines("cases.jsonl", rows)


@contextmanager
def holding(numbers):
    """Keep these cases from ending, once they have begun."""
    files = [Path(f"hold-{number}") for number in numbers]
    for file in files:
        file.touch()
    try:
        yield
    finally:
        for file in files:
            file.unlink()


def calls():
    """(number, process) for each time that the agent began a case."""
    log = Path("calls.log")
    return [tuple(line.split()) for line in log.read_text().splitlines()] if log.exists() else []


def essence(run):
    """All of a run but its timings."""
    results = [result.model_dump(exclude={"trace": {"latency"}}) for result in run.results]
    return results, run.summary
