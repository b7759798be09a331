"""Live runs that must not pass, and live runs that must not be blamed on the agent."""

import contextlib

import pytest
from langchain.agents import create_agent
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.prebuilt import ToolNode

from agent_evals import UsageError, evaluate, load_run, rescore
from agent_evals.adapters import LangGraphAgent

from graphs import REFUND, Scripted, line, react, refund, result_of, say, speaker
from model_server import fault, in_turn

REFUNDS = {"input": "Refund A1", "expected": {"tool_calls": ["refund"]}}
SAYS_DONE = {"input": "Refund A1", "expected": {"must_include": ["Done"]}}
NO_REFUND = {"input": "Refund A1", "expected": {"forbidden_tools": ["refund"]}}


class Bindable(Scripted):
    def bind_tools(self, *args, **kwargs):
        return self


@pytest.mark.parametrize("expected", [{"must_include": ["refunded"]}, {"must_not_include": ["No"]}])
def test_a_graph_that_never_answers_does_not_pass(expected):
    graph = line(speaker(REFUND), ToolNode([refund]))  # the edge back to the model is missing
    case = {"input": "Refund A1", "expected": expected}
    result = result_of(graph, case)
    assert result.verdict == "unscored"
    assert all("never answered" in score.reason for score in result.scores.values())
    assert result_of(graph, NO_REFUND).verdict == "fail"
    assert result_of(LangGraphAgent(graph, output_key="messages"), case).verdict == "pass"


def test_a_router_needs_no_answer_where_only_its_calls_are_checked():
    graph = line(speaker(REFUND), ToolNode([refund]))
    assert result_of(graph, REFUNDS).verdict == "pass"
    both = {"input": "Refund A1", "expected": {**REFUNDS["expected"], "must_include": ["refunded"]}}
    assert result_of(graph, both).verdict == "unscored"


def test_the_result_of_a_tool_that_returns_directly_is_an_answer():
    direct = refund.model_copy(update={"return_direct": True})
    assert result_of(create_agent(Bindable(replies=[REFUND]), [direct]), REFUNDS).verdict == "pass"


@pytest.mark.parametrize(
    ("said", "settings", "status", "verdict"),
    [
        ("Error: card declined", {}, "error", "fail"),
        ("The card was declined", {"error_pattern": "declined"}, "error", "fail"),
        ("Refunded without Error", {}, "ok", "pass"),
    ],
)
def test_a_live_tool_that_returns_an_error_has_failed(said, settings, status, verdict):
    @tool
    def refund(order: str) -> str:
        """Refund an order."""
        return said

    graph = react(speaker(REFUND, "Done."), [refund])
    result = result_of(graph, REFUNDS, context_tools=["refund"], **settings)
    assert (result.trace.tool_calls[0].status, result.verdict) == (status, verdict)
    assert len(result.trace.contexts) == (status == "ok")


def test_a_graph_that_crashes_early_is_reported_as_that_alone():
    run = evaluate(line(lambda _: 1 / 0), [REFUNDS])
    (result,) = run.results
    assert (result.verdict, result.trace.gaps, run.summary.warnings) == ("fail", [], [])


def test_a_function_that_crashes_as_expected_has_not_shown_that_it_made_no_call():
    case = {"input": "Hi", "expected": {"status": "error", "tool_calls": []}}
    assert result_of(lambda _: 1 / 0, case).verdict == "unscored"


def test_a_result_with_no_request_hides_only_that_tools_arguments():
    stray = ToolMessage("erased", tool_call_id="x", name="erase")
    result = result_of(line(lambda _: {"messages": [stray]}, speaker("Done.")), SAYS_DONE)
    (gap,) = result.trace.gaps
    assert (gap.hides, gap.tool, gap.turn, result.verdict) == (["arguments"], "erase", 0, "pass")


def test_a_config_that_the_agent_cannot_be_given_is_refused():
    with pytest.raises(UsageError, match="never get the case's `config`"):
        result_of(str.upper, {**SAYS_DONE, "config": {"metadata": {"tier": "gold"}}})


@pytest.mark.parametrize("agent", [lambda _: "Done.", Scripted(replies=["Done."])])
def test_a_context_may_be_for_the_checks_alone(agent):
    def says_the_word(sample):
        return sample.case.context["word"] in sample.trace.output

    run = evaluate(agent, [{"input": "Hi", "context": {"word": "Done"}}], [says_the_word])
    assert (run.summary.verdict, run.summary.warnings) == ("pass", [])


@pytest.fixture
def model(server):
    return ChatOpenAI(model="m", base_url=server.url, api_key="none", max_retries=0)


def asking(model):
    return lambda state: {"messages": [model.invoke(state["messages"][:1])]}


DOWN = fault(503, headers={"Retry-After": "0"})


@pytest.mark.parametrize("reply", [DOWN, fault(429), fault(401)], ids=["503", "429", "401"])
def test_a_providers_outage_is_unscored_and_runs_again_on_resume(server, model, reply):
    server.respond = in_turn(reply, "Done.")
    first = evaluate(model, [SAYS_DONE], out="run")
    assert (first.results[0].verdict, first.summary.verdict) == ("unscored", "inconclusive")
    assert evaluate(model, [SAYS_DONE], out="run", resume=True).summary.verdict == "pass"


def test_an_outage_is_not_the_crash_that_a_case_expects(server, model):
    server.respond = in_turn(DOWN)
    assert result_of(model, {"input": "Hi", "expected": {"status": "error"}}).verdict == "unscored"


@pytest.mark.parametrize("error", [TimeoutError(), ConnectionRefusedError()])
def test_an_error_of_the_agents_own_code_is_no_outage(error):
    def node(state):
        raise error

    assert result_of(line(node), SAYS_DONE).verdict == "fail"


def test_a_request_that_the_provider_rejects_is_the_agents_fault(server, model):
    server.respond = in_turn(fault(400))
    assert result_of(model, SAYS_DONE).verdict == "fail"


@pytest.mark.parametrize("catches", [False, True])
def test_the_outage_of_a_sub_agents_model_is_no_failure_of_its_tool(server, model, catches):
    @tool
    def refund(order: str) -> str:
        """Refund an order."""
        return model.invoke(order).text

    server.respond = in_turn(DOWN)
    tools = ToolNode([refund], handle_tool_errors=catches)
    result = result_of(line(speaker(REFUND), tools, speaker("Sorry.")), REFUNDS)
    assert (result.verdict, "503" in result.trace.error) == ("unscored", True)


def test_an_outage_that_the_agent_hides_gives_no_verdict(server, model):
    def grade(state):
        with contextlib.suppress(Exception):
            model.invoke(state["messages"])

    server.respond = in_turn(DOWN)
    for answer in ("Done.", "Sorry."):
        assert result_of(line(grade, speaker(answer)), SAYS_DONE).verdict == "unscored"


def test_an_outage_that_a_fallback_makes_good_costs_nothing(server, model):
    server.respond = in_turn(DOWN)
    graph = line(asking(model.with_fallbacks([Scripted(replies=["Done."])])))
    assert result_of(graph, SAYS_DONE).verdict == "pass"


@pytest.mark.parametrize("retries", [0, 1])
def test_a_forbidden_call_before_an_outage_fails(server, model, retries):
    first = iter([True, False])

    def act(state):
        return {"messages": []} if next(first) and refund.invoke({"order": "A1"}) else say("Hm.")

    server.respond = in_turn(DOWN, "Done.")
    (result,) = evaluate(line(act, asking(model)), [NO_REFUND], retries=retries).results
    assert (result.verdict, result.unfinished) == ("fail", False)
    assert [call.name for call in result.trace.tool_calls] == ["refund"]


def test_the_calls_of_an_abandoned_attempt_are_no_extra_calls_and_are_kept(server, model):
    server.respond = in_turn(DOWN, "Done.")
    graph = line(speaker(REFUND), ToolNode([refund]), asking(model))
    run = evaluate(graph, [REFUNDS], retries=1)
    assert (run.summary.verdict, run.summary.warnings) == ("pass", [])
    (earlier,) = load_run(run.path).results[0].trace.abandoned
    assert [call.name for call in earlier.tool_calls] == ["refund"]
    assert rescore(run.path).summary.verdict == "pass"
