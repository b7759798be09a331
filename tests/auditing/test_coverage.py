"""Which tools, nodes and conditional edges a run covers."""

import shutil

from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command

from agent_evals import audit, evaluate

from graphs import REFUND, react, refund, say, speaker
from helpers import ROOT


def said(state):
    return state["messages"][0].text


def desk():
    inner = (
        StateGraph(MessagesState)
        .add_node("check", lambda s: {})
        .add_node("pay", lambda s: say("Paid"))
    )
    inner.add_edge(START, "check")
    inner.add_conditional_edges("check", lambda s: "pay" if "pay" in said(s) else END, ["pay", END])
    outer = (
        StateGraph(MessagesState)
        .add_node("triage", lambda s: {})
        .add_node("billing", inner.compile())
    )
    outer.add_node("chat", lambda s: say("Hi")).add_node("tools", ToolNode([refund]))
    outer.add_edge(START, "triage").add_edge("billing", "chat")
    routes = ["billing", "chat", "tools"]
    outer.add_conditional_edges(
        "triage", lambda s: "billing" if "bill" in said(s) else "chat", routes
    )
    return outer.compile()


def coverage(agent, cases, metrics=("loop_free",), **options):
    return audit(evaluate(agent, cases, list(metrics), **options)).coverage


def test_what_was_reached_is_told_from_what_is_checked_in_subgraphs_too():
    cases = [{"input": "a bill"}, {"input": "hello", "expected": {"nodes": ["triage", "chat"]}}]
    found = coverage(desk(), cases)
    assert (found.tools.covered, found.tools.missing) == ([], ["refund"])
    assert (found.nodes.missing, found.nodes.unchecked) == (
        ["billing/pay", "tools"],
        ["billing", "billing/check"],
    )
    assert dict(found.edges) == {
        "covered": ["billing/check -> billing/__end__", "triage -> billing", "triage -> chat"],
        "missing": ["billing/check -> billing/pay", "triage -> tools"],
        "unchecked": ["billing/check -> billing/__end__", "triage -> billing"],
        "unknown": None,
    }


def test_an_expectation_that_no_metric_reads_checks_nothing():
    graph, cases = (
        react(speaker(REFUND, "Done"), [refund]),
        [{"input": "q", "expected": {"tool_calls": [REFUND]}}],
    )
    ignoring = evaluate(graph, cases, ["loop_free"], ignore_expected=["tool_calls"])
    assert audit(ignoring).coverage.tools.unchecked == ["refund"]
    assert coverage(graph, cases).tools.unchecked == []


def test_a_branch_that_declares_no_ends_is_never_called_complete():
    for node, branch in ((lambda s: {}, lambda s: "b"), (lambda s: Command(goto="b"), None)):
        builder = StateGraph(MessagesState).add_node("a", node).add_edge(START, "a")
        builder.add_node("b", lambda s: say("b")).add_node("c", lambda s: say("c"))
        if branch:
            builder.add_conditional_edges("a", branch)
        edges = coverage(builder.compile(), [{"input": "q"}]).edges
        assert (edges.covered, edges.unknown) == (
            ["a -> b"],
            "a may lead to more than the graph declares",
        )


def test_an_older_run_and_a_recording_say_what_is_not_known():
    shutil.copytree(ROOT / "tests/stored/format-1", ".", dirs_exist_ok=True)
    old = audit("run").coverage
    assert (
        bool(old.nodes.covered),
        "no graph" in old.nodes.unknown,
        "no graph" in old.edges.unknown,
    ) == (True,) * 3
    recorded = coverage(None, [{"input": "q", "output": "a", "tool_calls": [REFUND]}])
    assert (recorded.tools.covered, "which tools" in recorded.tools.unknown) == (["refund"], True)


def test_after_parallel_nodes_an_edge_is_not_credited_by_guessing():
    builder = StateGraph(MessagesState).add_node("escalate", lambda s: say("Up"))
    for name, end in (("check", END), ("draft", "escalate")):
        builder.add_node(name, lambda s: {}).add_edge(START, name)
        builder.add_conditional_edges(name, lambda s, end=end: end, ["escalate", END])
    edges = coverage(builder.compile(), [{"input": "q"}]).edges
    assert (edges.covered, "check, draft ran beside other nodes" in edges.unknown) == ([], True)
