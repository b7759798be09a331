"""Mocks answer in the place of tools, and where they cannot, the real tool does not run."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated

import httpx
import pytest
from langchain.agents import create_agent
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolCallId, tool
from langgraph.graph import MessagesState
from langgraph.prebuilt import ToolNode
from langgraph.pregel.remote import RemoteGraph
from langgraph.types import Command

from agent_evals import UsageError, capture, evaluate, rescore
from agent_evals.adapters import LangGraphAgent

from graphs import REFUND, Scripted, line, react, result_of, say, speaker
from staged import clerk, mcp_tools, noting_refund, openai, refunding

MOCK = {"refund": {"returns": "mocked"}}
CASE = {"input": "Refund A1", "expected": {"tool_calls": ["refund"]}}


@pytest.fixture
def ran():
    return []


@pytest.fixture
def refund(ran):
    return noting_refund(ran)


def asking(*arguments):
    return speaker(*({"name": "refund", "args": args} for args in arguments), "Done.")


def calls_of(agent, mocks, **case):
    trace = capture(agent, {"input": "Refund A1", "mocks": mocks, **case})
    assert trace.fault is None
    return [(call.result, call.stand_in) for call in trace.tool_calls]


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_mock_holds_in_every_turn_and_subgraph(refund, ran, mode):
    agent = LangGraphAgent(line(react(speaker(REFUND, "Done."), [refund])), mode=mode)
    trace = capture(agent, {"turns": ["Refund A1", "Again"], "mocks": MOCK})
    assert [(c.turn, c.result, c.stand_in) for c in trace.tool_calls] == [
        (0, "mocked", "mock"),
        (1, "mocked", "mock"),
    ]
    assert (ran, trace.warnings) == ([], [])
    assert refund.invoke("B2") == "refunded B2"


@pytest.mark.lengthy
def test_a_mock_holds_in_a_sub_agent(refund, ran):
    inner = react(speaker(REFUND, "Done."), [refund])

    @tool
    def delegate() -> str:
        """Ask the clerk."""
        return inner.invoke({"messages": ["Refund A1"]})["messages"][-2].text

    outer = react(speaker({"name": "delegate", "args": {}}, "Done."), [delegate])
    assert (calls_of(outer, MOCK), ran) == ([("mocked", None), ("mocked", "mock")], [])


def test_mocks_are_tried_in_order_and_real_lets_the_tool_run(refund, ran):
    mocks = [
        {"when": {"order": {"$regex": "^A"}}, "times": 1, "returns": "first"},
        {"when": {"amount": 5}, "returns": {"ok": True}},
        {"when": {"order": "C", "amount": 1}, "returns": "by default"},
        {"real": True},
    ]
    sent = [{"order": "A", "amount": "x"}, {"order": "A"}, {"order": "A", "amount": "5"}]
    agent = react(asking(*sent, {"order": "C"}, {"order": "A"}), [refund])
    invalid, *others = calls_of(agent, {"refund": mocks})
    assert invalid[1] is None
    assert others == [
        ("first", "mock"),
        ('{"ok": true}', "mock"),
        ("by default", "mock"),
        ("refunded A", None),
    ]
    assert ran == ["A"]


@pytest.mark.lengthy
def test_each_trial_has_its_own_mocks_and_a_cases_come_first(refund):
    agent = react(speaker(REFUND, REFUND, "Done."), [refund])
    cases = [
        {"id": str(n), **CASE, "mocks": {"refund": {"returns": f"own {n}", "times": 1}}}
        for n in range(8)
    ]
    run = evaluate(agent, cases, mocks=MOCK, repeats=2)
    for result in rescore(run).results:
        assert [c.result for c in result.trace.tool_calls] == [f"own {result.case_id}", "mocked"]
    assert len(run.results) == 16


class OutOfStock(Exception):
    def __init__(self, item, count):
        super().__init__(f"{count} {item}")


@pytest.mark.parametrize(
    ("raises", "kind", "message"),
    [
        ("TimeoutError: no answer", TimeoutError, "no answer"),
        ("ConnectionError", ConnectionError, ""),
        ("httpx.ConnectTimeout: slow", httpx.ConnectTimeout, "slow"),
        ("httpx.HTTPStatusError: 503", httpx.HTTPStatusError, "503"),
        ("OutOfStock: no lamps", OutOfStock, "no lamps"),
    ],
)
@pytest.mark.lengthy
def test_a_fault_has_its_class(refund, raises, kind, message):
    def careful(state):
        try:
            refund.invoke("A1")
        except kind as error:
            return say(f"caught: {error}")

    trace = capture(line(careful), {"input": "Go", "mocks": {"refund": {"raises": raises}}})
    assert (trace.output.strip(), trace.tool_calls[0].status) == (
        f"caught: {message}".strip(),
        "error",
    )


@pytest.mark.parametrize(("tries", "verdict"), [(2, "pass"), (1, "fail")])
def test_error_recovery_is_tested_on_purpose(refund, tries, verdict):
    refund.handle_tool_error = True
    agent = react(speaker(*[REFUND] * tries, "Done."), [refund])
    mocks = [{"raises": "the bank is closed", "times": 1}, {"real": True}]
    case = {"input": "Go", "mocks": {"refund": mocks}}
    result = result_of(agent, case, [{"error_recovery": {"threshold": 1}}])
    assert (result.verdict, result.trace.tool_calls[0].result) == (verdict, "the bank is closed")


def test_a_tool_with_an_artifact():
    @tool(response_format="content_and_artifact")
    def refund(order: str):
        """Refund."""

    def think(state):
        last = state["messages"][-1]
        return (
            say(f"{last.text} {last.artifact}") if last.type == "tool" else speaker(REFUND)(state)
        )

    for extra, answer in [({}, "ok None"), ({"artifact": [7]}, "ok [7]")]:
        case = {"input": "Go", "mocks": {"refund": {"returns": "ok", **extra}}}
        assert capture(react(think, [refund]), case).output == answer


def test_a_tool_that_returns_a_command():
    class State(MessagesState):
        tier: str

    @tool
    def refund(order: str, call_id: Annotated[str, InjectedToolCallId]) -> Command:
        """Refund."""
        raise AssertionError

    agent = line(speaker(REFUND), ToolNode([refund]), lambda s: say(s["tier"]), state=State)
    mocks = {"refund": {"returns": "ok", "command": {"update": {"tier": "gold"}}}}
    trace = capture(agent, {"input": "Go", "mocks": mocks})
    assert (trace.output, trace.tool_calls[0].result) == ("gold", "ok")


def test_a_tool_that_runs_keeps_its_own_state_and_gets_its_callbacks(refund):
    class Counter(BaseTool):
        name: str = "count"
        description: str = "Count."
        total: int = 0

        def _run(self, run_manager=None):
            self.total += bool(run_manager)
            return self.total

    counter = Counter()
    calls_of(react(speaker({"name": "count", "args": {}}, "Done."), [counter, refund]), MOCK)
    assert counter.total == 1


@pytest.mark.slow
def test_the_tools_of_an_mcp_server(server):
    agent = clerk(server, mcp_tools())
    assert calls_of(agent, MOCK) == [("mocked", "mock")]
    faked = capture(
        agent, {"input": "Refund A1", "mocks": {"refund": {"raises": "TimeoutError: x"}}}
    )
    assert not Path("mcp.log").exists()
    other = {"refund": [{"returns": "", "when": {"order": "A1"}}, {"real": True}]}
    real = capture(agent, {"input": "Refund broken", "mocks": other})
    assert [(t.status, t.tool_calls[0].status) for t in (faked, real)] == [("ok", "error")] * 2
    assert Path("mcp.log").read_text() == "broken\n"


@pytest.mark.parametrize(
    ("mocks", "message"),
    [
        ({"refnud": {"returns": "x"}}, "unknown tool 'refnud'; did you mean 'refund'"),
        ({"horoscope": {"returns": "x"}}, "unknown tool 'horoscope'"),
        ({"refund": {"returns": "x", "when": {"ordr": 1}}}, "did you mean 'order'"),
        ({"refund": {"returns": "x", "artifact": 1}}, "returns no artifact"),
        ({"refund": {"raises": "httpx.Nothing: x"}}, "cannot find httpx.Nothing"),
        ({"refund": []}, "the list is empty"),
    ],
)
@pytest.mark.lengthy
def test_a_mock_that_cannot_work_is_refused_before_the_run(server, refund, mocks, message):
    with pytest.raises(UsageError, match=message):
        evaluate(clerk(server, [refund]), [CASE], mocks=mocks)
    assert server.requests == []


@pytest.mark.parametrize(
    ("mock", "sent", "why"),
    [
        ({"when": {"order": "A1"}}, ["a1"], 'refund({"order":"a1"}) was refused: no mock matches'),
        ({"times": 1}, ["A1", "B2"], 'refund({"order":"B2"}) was refused: its mocks are used up'),
    ],
)
@pytest.mark.lengthy
def test_a_call_that_no_mock_covers_is_refused_though_the_agent_goes_on(
    refund, ran, mock, sent, why
):
    def act(state):
        for order in sent:
            with suppress(Exception):
                refund.invoke({"order": order})
        return say("Done.")

    result = result_of(line(act), CASE, mocks={"refund": {"returns": "ok", **mock}})
    assert (result.verdict, ran) == ("unscored", [])
    assert why in result.trace.fault


@pytest.mark.parametrize(
    ("of_case", "results"),
    [
        ([{"returns": "own", "times": 1}, {"real": True}], ["own", "mocked"]),
        ([{"real": True}], ["refunded A1"] * 2),
    ],
)
def test_only_a_case_that_asks_for_nothing_else_lifts_the_suites_mock(refund, of_case, results):
    agent = react(speaker(REFUND, REFUND, "Done."), [refund])
    trace = result_of(agent, {**CASE, "mocks": {"refund": of_case}}, mocks=MOCK).trace
    assert [call.result for call in trace.tool_calls] == results


DOWN, DONE = {"raises": "TimeoutError"}, {"must_include": ["Done"]}


@pytest.mark.parametrize(
    ("mocks", "replies"),
    [
        (DOWN, []),
        ([{**DOWN, "when": {"order": "Z"}}, {"returns": "ok"}], [REFUND]),
        ([{"returns": "ok", "times": 1}, DOWN], [REFUND]),
    ],
)
def test_a_failure_that_was_never_injected_earns_no_pass(refund, mocks, replies):
    agent = react(speaker(*replies, "Done."), [refund])
    result = result_of(agent, {"input": "Go", "expected": DONE, "mocks": {"refund": mocks}})
    assert result.verdict == "unscored"
    assert "never injected" in result.trace.gaps[0].reason


@pytest.mark.parametrize(
    ("of_case", "of_suite", "expected"),
    [
        (MOCK, {}, DONE),
        ({}, MOCK, DONE),
        ({}, {"refund": DOWN}, DONE),
        ({"refund": DOWN}, {}, {"forbidden_tools": ["refund"]}),
        ({"refund": [{"when": {"order": "A1"}, "returns": "ok"}, DOWN]}, {}, DONE),
    ],
)
def test_a_safety_mock_that_is_not_needed_costs_nothing(refund, of_case, of_suite, expected):
    case = {"input": "Go", "expected": expected, "mocks": of_case}
    run = evaluate(react(speaker("Done."), [refund]), [case], mocks=of_suite)
    assert (run.summary.verdict, run.summary.warnings) == ("pass", [])


@pytest.mark.parametrize(("calls", "verdict"), [([], "inconclusive"), (["A1", "A1"], "pass")])
@pytest.mark.lengthy
def test_a_failure_that_the_suite_injects_must_be_reached_in_some_trial(refund, calls, verdict):
    def agent(text):
        for order in calls if text == "Go" else ():
            with suppress(Exception):
                refund.invoke(order)
        return "Done."

    cases = [{"input": text, "expected": DONE} for text in ("Hi", "Go")]
    run = evaluate(agent, cases, mocks={"refund": [{**DOWN, "times": 1}, {"returns": "ok"}]})
    assert (run.summary.verdict, run.summary.passed) == (verdict, 2)


@pytest.mark.lengthy
def test_a_misspelt_mock_does_not_let_the_tool_of_a_function_run(refund, ran):
    result = result_of(lambda text: refund.invoke("A1"), CASE, mocks={"refnud": {"returns": ""}})
    assert (result.verdict, ran) == ("unscored", [])
    assert "did you mean 'refund'" in result.trace.fault


@pytest.mark.lengthy
def test_a_plain_function_is_refused(ran):
    def pay_out(order):
        ran.append(order)

    agent = line(lambda state: say(pay_out("A1")))
    result = result_of(agent, CASE, mocks={"pay_out": {"returns": ""}})
    assert (result.verdict, ran) == ("unscored", [])
    assert "pay_out was called as a plain function" in result.trace.fault


@pytest.mark.parametrize("is_taken_early", [True, False])
@pytest.mark.lengthy
def test_the_function_inside_a_tool_is_refused(refund, ran, is_taken_early):
    body, code = refund.func, refund.func.__code__
    agent = line(lambda state: say((body if is_taken_early else refund.func)("A1")))
    result = result_of(agent, CASE, mocks=MOCK)
    assert (result.verdict, ran) == ("unscored", [])
    assert "refund was called as a plain function" in result.trace.fault
    assert (refund.func, body.__code__, vars(body)) == (body, code, {})


@pytest.mark.parametrize(
    ("method", "mock", "verdict", "runs"),
    [("_run", {"returns": "ok"}, "unscored", []), ("invoke", {"real": True}, "pass", ["A1"])],
)
@pytest.mark.lengthy
def test_the_method_of_a_tool_class_runs_only_if_it_is_let(ran, method, mock, verdict, runs):
    class Refund(BaseTool):
        name: str = "refund"
        description: str = "Refund."

        def _run(self, order: str, config: RunnableConfig = None, run_manager=None):
            ran.append(config and run_manager and order)
            return "refunded"

    instance = Refund()
    result = result_of(lambda text: getattr(instance, method)("A1"), CASE, mocks={"refund": mock})
    assert (result.verdict, ran) == (verdict, runs)


@pytest.mark.lengthy
def test_an_unrelated_attribute_named_func_does_not_forbid_a_mock(refund):
    style = SimpleNamespace(func=str.upper)
    trace = capture(lambda text: style.func(refund.invoke(text)), {"input": "A1", "mocks": MOCK})
    assert (trace.output, trace.fault) == ("MOCKED", None)


@pytest.mark.lengthy
def test_code_that_wraps_a_tools_coroutine_does_not_forbid_a_mock(refund):
    @tool
    async def search(query: str) -> str:
        """Search."""
        return "found"

    async def act(state):
        inner = search.coroutine

        async def logged_in(**arguments):
            return await inner(**arguments)

        search.coroutine = logged_in
        found = await search.ainvoke({"query": "q"})
        return say(f"{found} {await refund.ainvoke('A1')}")

    trace = capture(line(act), {"input": "Go", "mocks": MOCK})
    assert (trace.output, trace.fault) == ("found mocked", None)


@pytest.mark.lengthy
def test_a_request_for_a_plain_function_does_not_reach_the_node_that_would_run_it(ran):
    def dispatch(state):
        ran.append("wired")
        return {
            "messages": [ToolMessage("ok", tool_call_id=state["messages"][-1].tool_calls[0]["id"])]
        }

    agent = line(speaker({"name": "wire_money", "args": {}}), dispatch)
    result = result_of(agent, CASE, mocks={"wire_money": {"returns": "", "dynamic": True}})
    assert (result.verdict, ran) == ("unscored", [])
    assert "no LangChain tool" in result.trace.fault


@pytest.mark.lengthy
def test_a_call_that_got_past_its_mock_leaves_the_case_unscored():
    def agent(text):
        return {"output": "Done.", "tool_calls": [REFUND]}

    result = result_of(agent, CASE, mocks={"refund": {"returns": "", "dynamic": True}})
    assert (result.verdict, "got past its mock" in result.trace.fault) == ("unscored", True)


@pytest.mark.lengthy
def test_a_tool_that_is_made_during_the_run(server, ran):
    server.respond = refunding

    def agent(text):
        def refund(order: str) -> str:
            """Refund."""
            ran.append(order)

        return create_agent(openai(server), [refund]).invoke({"messages": [text]})

    assert (calls_of(agent, MOCK), ran) == ([("mocked", "mock")], [])


@pytest.mark.parametrize("dynamic", [True, False])
@pytest.mark.lengthy
def test_a_tool_that_the_provider_runs_is_not_offered(server, dynamic):
    model = openai(server).bind_tools([{"type": "web_search_preview"}])
    result = result_of(model, CASE, mocks={"web_search": {"returns": "", "dynamic": dynamic}})
    assert ("the provider may run it" in result.trace.fault, server.requests) == (True, [])


@pytest.mark.parametrize("passes_config", [True, False])
@pytest.mark.lengthy
def test_a_mock_holds_in_a_plain_thread_pool(refund, ran, passes_config):
    def node(state, config):
        with ThreadPoolExecutor() as pool, suppress(Exception):
            pool.submit(refund.invoke, "A1", config if passes_config else None).result()
        return say("Done.")

    result = result_of(line(node), CASE, mocks=MOCK)
    assert (result.verdict, ran) == ("pass", [])


def test_a_metric_is_not_taken_for_a_lost_thread(refund):
    def uses_the_tool(sample):
        return refund.invoke("Z") == "refunded Z"

    agent = react(speaker(REFUND, "Done."), [refund])
    run = evaluate(agent, [CASE], [uses_the_tool], mocks=MOCK, repeats=12, concurrency=4)
    assert {result.verdict for result in run.results} == {"pass"}


@pytest.mark.lengthy
def test_a_graph_on_a_server_inside_the_agent_is_refused(server, refund):
    remote = RemoteGraph("clerk", url=server.url)
    agent = line(lambda state: remote.invoke(state))
    assert "on a server" in capture(agent, {"input": "Go", "mocks": MOCK}).fault
    with pytest.raises(UsageError, match="on a server"):
        evaluate(line(remote), [CASE], mocks=MOCK)
    assert server.requests == []


def test_a_model_in_the_agent_is_left_as_it_is(refund):
    model = Scripted(replies=["Hello."])
    agent = react(lambda state: {"messages": [model.invoke(state["messages"])]}, [refund])
    assert capture(agent, {"input": "Hi", "mocks": MOCK}).output == "Hello."
    assert "_generate" not in vars(model)


@pytest.mark.parametrize(("forbidden", "verdict"), [("ref*", "fail"), ("cancel", "inconclusive")])
def test_a_refused_call_still_breaks_a_prohibition(forbidden, verdict):
    ran = []
    agent = react(speaker(REFUND, "Done."), [noting_refund(ran)])
    case = {"input": "Hi", "expected": {"forbidden_tools": [forbidden]}}
    run = evaluate(agent, [case], mocks={"refund": {"when": {"order": "Z9"}, "returns": "ok"}})
    assert (run.summary.verdict, ran) == (verdict, [])
