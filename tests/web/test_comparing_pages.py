"""A case beside another run's, in Chromium: each fact stands under its own run."""

import runpy
from contextlib import contextmanager

import pytest
from langchain_core.tools import tool

from agent_evals import World, diagnose, evaluate

from browsing import NARROW, overflows
from graphs import REFUND, line, react, refund, speaker
from helpers import ROOT

pytestmark = pytest.mark.slow


def test_a_wrong_passage_stands_under_its_own_run(page, show, expect):
    rag = runpy.run_path(str(ROOT / "examples/rag/agent.py"))
    texts = rag["retriever"].texts
    texts[:] = ["A refund takes five days."]
    case = {"id": "a", "input": "When is my refund?", "expected": {"must_include": ["five days"]}}
    before = evaluate(rag["graph"], [case], out="monday")
    texts[:] = ["A refund is a voucher."]
    show(evaluate(rag["graph"], [case], baseline=before), case="a")
    first = page.locator(".aligned.first")
    expect(first.locator(".flag")).to_have_text("First difference")
    expect(first.locator(".passages")).to_contain_text(["five days", "voucher"])
    expect(first.locator(".at-fault")).to_have_text("search at fault")
    expect(page.locator(".passages")).to_have_count(2)
    assert page.title().startswith("a · ")


def test_a_faulty_tool_is_marked_with_its_wrong_change_and_its_call_is_not(page, show, expect):
    orders, also = {}, []

    @contextmanager
    def world(case):
        orders.update(A1="pending", A2="pending")
        yield World(read=lambda: {"orders": dict(orders)})

    @tool
    def cancel(order: str) -> str:
        """Cancel an order."""
        orders.update(dict.fromkeys([order, *also], "cancelled"))
        return "done"

    call = {"name": "cancel", "args": {"order": "A1"}}
    expected = {"tool_calls": [call], "world": {"orders": {"A1": "cancelled"}}}
    cases = [{"id": "a", "input": "Cancel A1", "expected": expected}]
    graph = react(speaker(call, "Cancelled."), [cancel])
    before = evaluate(graph, cases, world=world, out="monday")
    also.append("A2")
    show(evaluate(graph, cases, world=world, baseline=before), case="a")
    expect(page.locator(".suspect")).to_contain_text("it was called rightly")
    expect(page.locator(".aligned.same", has_text="orders.A1")).to_have_count(1)
    expect(page.locator(".aligned.first .wrong")).to_contain_text("orders.A2")
    expect(page.locator(".aligned.first .step").first).to_have_text("no such step")
    expect(page.locator(".at-fault")).to_have_text("tool at fault")
    expect(page.locator(".expected .wrong, .step.wrong code")).to_have_count(0)
    page.set_viewport_size(NARROW)
    assert not overflows(page)
    for target in page.locator(".pane :is(.tab, .links a), nav .tab").filter(visible=True).all():
        assert target.bounding_box()["height"] >= 44


def test_a_run_opens_on_its_causes_and_a_proved_one_stands_beside_its_fork(page, show, expect):
    graph = react(speaker(REFUND, "Done"), [refund])
    due = {"tool_calls": [{"name": "refund", "args": {"order": "<b>A3"}}]}
    cases = [{"id": name, "input": "Refund <b>A3", "expected": due} for name in "ab"]
    cases.append({"id": "c", "input": "Refund A1", "expected": {"must_include": ["Sorry"]}})
    run = evaluate(graph, cases, read_only=["refund"])
    diagnose(run, rerun=True, agent=graph)
    page.goto(show(run).removesuffix("&tab=cases"))
    first = page.locator(".reason").first
    expect(page.locator("main")).to_contain_text("2 causes of 3 failed cases")
    expect(page.locator(".reason")).to_have_count(2)
    expect(first.locator("h2")).to_contain_text("calls refund with")
    expect(first.locator(".aligned.first code")).to_contain_text(['"A1"', '"<b>A3"'])
    expect(first.locator(".aligned.first .badge")).to_have_text(["wrong decision", "changed here"])
    expect(first.locator("dt")).to_have_text(["Rerun these", "Learn from it"])
    first.get_by_role("link", name="2 cases").click()
    expect(page.locator(".case .id a")).to_have_text(["a", "b"])
    page.reload()
    expect(page.locator(".case .id a")).to_have_text(["a", "b"])
    page.get_by_role("link", name="Causes").click()
    expect(first).to_be_visible()


def test_an_earlier_crash_shows_its_error_and_reasons(page, show, expect):
    def crash(state):
        raise KeyError("no such order")

    cases = [{"id": "a", "input": "Hi", "expected": "Hello"}]
    before = evaluate(line(crash), cases, out="monday")
    show(evaluate(line(speaker("Hello")), cases, baseline=before), case="a")
    expect(page.locator(".cause", has_text="monday")).to_contain_text("no such order")
    expect(page.locator(".score")).to_contain_text("monday: ")
    expect(page.get_by_role("heading", name="Traceback (monday)")).to_be_visible()
