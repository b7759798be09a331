"""The causes of a run as its pages get them: their commands, and the step that they blame."""

import json
import re
import shlex
from contextlib import contextmanager
from pathlib import Path

import pytest
from case_runs import misrouted_run
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import MessagesState
from rich.console import Console

from agent_evals import UsageError, World, diagnose, evaluate, load_run
from agent_evals.reports.terminal import print_result
from agent_evals.runner.storage import results
from agent_evals.runner.storage.store import stored_baseline
from agent_evals.web.data import causes_view
from agent_evals.web.pages import run_page
from agent_evals.web.viewer import Site

from graphs import line, react, refund, speaker
from helpers import cli, write_lines

CASES = [
    {"id": "-a b", "input": "x", "expected": "y"},
    {"id": "c", "input": "z", "expected": "y"},
    {"id": "crashes", "input": "!", "expected": "y"},
    {"id": "passes", "input": "y", "expected": "y"},
]


def echo(text):
    return {"x": "x", "y": "y", "z": "z"}[text]


def commands(run):
    first = causes_view(run, None)["causes"][0]
    return {each["label"]: each["text"] for each in first["commands"]}


def ask(name, *args):
    return Site(Path.cwd()).reply({"name": name, "args": args})


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("typed", "learns"),
    [
        (
            "evals/night.yaml --variant b --repeats 2",
            "agent-evals evolve evals/night.yaml --variant b",
        ),
        ("--agent evals/agent.py:echo --dataset evals/cases.jsonl -m exact_match", "evolve(...)"),
    ],
    ids=["suite", "flags"],
)
def test_the_command_of_a_cause_reruns_its_cases_as_the_run_had_them(typed, learns):
    Path("evals").mkdir()
    Path("evals/agent.py").write_text(
        "def echo(text):\n    return text if text != '!' else 1 / 0\n"
    )
    write_lines("evals/cases.jsonl", CASES)
    suite = "agent: agent.py:echo\ndataset: cases.jsonl\nvariants: {a: , b: {timeout: 50}}"
    Path("evals/night.yaml").write_text(suite)
    cli("run", *typed.split(), "--out", "first")
    given = commands(first := load_run("first"))
    assert given["Prove it"] == "agent-evals diagnose first --rerun"
    assert given["Learn from it"] == learns
    cli(*shlex.split(given["Rerun these"])[1:], "--out", "again")
    again = load_run("again").header
    assert (list(again.planned), again.suite) == (["-a b", "c"], first.header.suite)


def test_a_run_from_python_gets_python_and_a_recording_is_not_offered_a_fork(monkeypatch):
    assert commands(evaluate(echo, CASES)) == {
        "Rerun these": "evaluate(..., ids=['-a b', 'c'])",
        "Prove it": "diagnose(run, rerun=True, agent=...)",
        "Learn from it": "evolve(...)",
    }
    monkeypatch.setattr("agent_evals.web.data.MOST_IDS", 1)
    recorded = evaluate(None, [case | {"output": "n"} for case in CASES])
    assert list(commands(recorded)) == ["Rerun the clearest 1"]


def test_the_table_the_open_case_and_the_cause_blame_one_node():
    class State(MessagesState):
        fee: str

    fees = {"a": "5 euros"}

    @tool
    def fee_of(plan: str) -> str:
        """Look up a fee."""
        return fees[plan]

    def look(state):
        return {"fee": fee_of.invoke({"plan": "a"})}

    def say(state):
        return {"messages": [AIMessage(f"It is {state['fee']}.")]}

    graph = line(look, say, state=State)
    cases = [{"id": "a", "input": "Fee?", "expected": {"must_include": ["5 euros"]}}]
    before = evaluate(graph, cases, out="before")
    fees["a"] = "7 euros"
    evaluate(graph, cases, out="alone")
    run = evaluate(graph, cases, out="after", baseline=before)

    def blamed(key):
        rows = ask("rows", key, 0, ask("run", key)["stamp"])["rows"]
        return rows[0]["node"], ask("case", key, "a")[0]["blamed"]

    assert (blamed("alone"), blamed("after")) == ((None, None), ("n0", "n0"))
    assert ask("causes", "after", "")["causes"][0]["notes"] == "tool in n0"
    page = run_page(run, stored_baseline(run.path))
    answers = json.loads(re.search('id="data">(.*)</script>', page)[1])["answers"]
    assert answers['["rows", "run"]'][0]["node"] == "n0"


def test_show_marks_a_faulty_tool_and_not_its_right_call():
    orders = {}

    @contextmanager
    def world(case):
        orders.update(A1="pending", A2="pending")
        yield World(read=lambda: {"orders": dict(orders)})

    @tool
    def cancel(order: str) -> str:
        """Cancel an order."""
        orders.update(A1="cancelled", A2="cancelled")
        return "done"

    call = {"name": "cancel", "args": {"order": "A1"}}
    expected = {"tool_calls": [call], "world": {"orders": {"A1": "cancelled"}}}
    case = {"input": "Cancel A1", "expected": expected}
    run = evaluate(react(speaker(call, "Cancelled."), [cancel]), [case], world=world)
    print_result(console := Console(record=True, width=200), run.results[0], "", False, run)
    (marked,) = [line for line in console.export_text().splitlines() if line.startswith(">>")]
    assert re.match(">> +its tool .*orders.A2", marked)


def test_the_causes_of_a_large_run_come_without_reading_all_its_passes(monkeypatch):
    ids = ['a"b', "é", *map(str, range(300))]
    rows = [{"id": i, "input": "q", "output": str(i.isdigit()), "expected": "True"} for i in ids]
    whole = evaluate(None, rows, out="out")
    monkeypatch.setattr(results, "KEPT_IN_MEMORY", 1)
    assert list(load_run("out").results) == list(whole.results)
    file = whole.path / "results.jsonl"
    start, _, end = file.read_bytes().rpartition(b'"trace":')
    file.write_bytes(start + b"damage" + end)
    assert ask("causes", "out", "")["causes"][0]["cases"] == ids[:2]
    with pytest.raises(UsageError, match="has a damaged line"):
        load_run("out").results[-1]


def test_show_names_the_member_that_chose_the_wrong_handoff():
    run = misrouted_run()
    print_result(console := Console(record=True, width=200), run.results[0], "", False, run)
    assert re.search("cause +boss routes to desk instead of billing", console.export_text())


def test_a_proof_that_was_tried_in_vain_is_not_offered_again():
    graph = react(speaker("No."), [refund])
    due = {"tool_calls": [{"name": "refund", "args": {"order": "A1"}}], "must_include": ["Yes"]}
    run = evaluate(graph, [{"input": "Refund A1", "expected": due}], read_only=["refund"])
    assert "Prove it" in commands(run)
    (cause,) = diagnose(run, rerun=True, agent=graph).causes
    assert (bool(cause.findings[0].unproved), "Prove it" in commands(run)) == (True, False)


def test_a_function_around_a_graph_is_not_warned_of_pauses_that_no_check_reads():
    graph = line(speaker("Yes."))
    run = evaluate(lambda text: graph.invoke({"messages": [text]}), [CASES[3]], out="wrapped")
    assert run.results[0].trace.why_unseen("pauses")
    assert ask("case", "wrapped", "passes")[0]["warnings"] == []
