"""LangChain's and LangGraph's ready-made agents, with the stock middleware."""

from dataclasses import dataclass
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.agents import middleware as stock
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langchain_core.tools import InjectedToolCallId, ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.prebuilt import InjectedState, create_react_agent
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from agent_evals import capture
from agent_evals.adapters import LangGraphAgent
from agent_evals.metrics import LoopFree

from helpers import needs, score
from zoo.core import Ask, ScriptedModel
from zoo.parts import add, flaky_stock, order_status, send_email, weather

OSLO = Ask("weather", {"city": "Oslo"})
MAIL = Ask("send_email", {"to": "ann"})


def agent(script, tools, *middleware, **options):
    return create_agent(ScriptedModel(script=script), tools, middleware=middleware, **options)


def outcomes(trace):
    return [(call.name, call.status) for call in trace.tool_calls]


@pytest.fixture(params=["sync", "async"])
def run(request):
    return lambda graph, case="go": capture(LangGraphAgent(graph, mode=request.param), case)


def test_a_trace_holds_each_step(run):
    both = [OSLO, Ask("add", {"a": 1, "b": 2})]
    trace = run(agent({"go": both, "18C": "Mild."}, [weather, add], system_prompt="Be brief."))

    assert [(c.name, c.result, c.step, c.node) for c in trace.tool_calls] == [
        ("weather", "Oslo: 18C", 0, "tools"),
        ("add", "sum=3", 0, "tools"),
    ]
    assert [(m.role, m.content) for m in trace.messages] == [
        ("system", "Be brief."),
        ("user", "go"),
        ("assistant", ""),
        ("tool", "Oslo: 18C"),
        ("tool", "sum=3"),
        ("assistant", "Mild."),
    ]
    assert [(v.node, v.step) for v in trace.visits] == [
        ("model", 0),
        ("tools", 1),
        ("tools", 1),
        ("model", 2),
    ]
    assert trace.tools["add"]["required"] == ["a", "b"]
    assert (trace.output, trace.usage.model_calls, trace.warnings) == ("Mild.", 2, [])
    assert trace.latency > 0


@pytest.mark.parametrize("build", [create_agent, create_react_agent])
def test_an_endless_agent_stops_at_the_limit_and_keeps_its_calls(run, build):
    graph = build(ScriptedModel(script={"": OSLO}), [weather])
    trace = run(graph, {"input": "go", "config": {"recursion_limit": 6}})

    assert (trace.status, trace.output) == ("step_limit", None)
    assert [call.name for call in trace.tool_calls] == ["weather"] * 3


@pytest.mark.lengthy
def test_the_step_limit_is_200_unless_the_graph_has_one():
    graph = agent({"": OSLO}, [weather])
    assert len(capture(graph, "go").nodes) == 200
    assert len(capture(graph.with_config(recursion_limit=4), "go").nodes) == 4


@pytest.mark.parametrize("ending", ["end", "error"])
def test_the_model_call_limit_is_a_step_limit(ending):
    limit = stock.ModelCallLimitMiddleware(run_limit=2, exit_behavior=ending)
    trace = capture(agent({"": OSLO}, [weather], limit), "go")
    assert (trace.status, outcomes(trace)) == ("step_limit", [("weather", "ok")] * 2)


@pytest.mark.parametrize(
    ("ending", "status"), [("continue", "ok"), ("end", "step_limit"), ("error", "step_limit")]
)
def test_a_call_over_the_tool_limit_did_not_run(ending, status):
    limit = stock.ToolCallLimitMiddleware(run_limit=1, exit_behavior=ending)
    script = {"go": OSLO, "18C": OSLO, "limit": "I give up."}
    trace = capture(agent(script, [weather], limit), "go")
    assert (trace.status, outcomes(trace)) == (status, [("weather", "ok"), ("weather", "not_run")])


@pytest.mark.parametrize(("failures", "status"), [(2, "ok"), (5, "error")])
def test_a_retried_tool_is_one_call(run, failures, status):
    retry = stock.ToolRetryMiddleware(max_retries=2, initial_delay=0, jitter=False)
    script = {"go": Ask("stock", {"item": "nut"}), "": "Done."}
    trace = run(agent(script, [flaky_stock(failures)], retry))
    assert (trace.status, outcomes(trace)) == ("ok", [("stock", status)])


def test_a_fallback_model_makes_the_calls(run):
    fallback = stock.ModelFallbackMiddleware(ScriptedModel(script={"go": OSLO, "18C": "Mild."}))
    trace = run(agent({}, [weather], fallback))
    assert (outcomes(trace), trace.output) == ([("weather", "ok")], "Mild.")
    assert trace.usage.model_calls == 2


@needs("langchain", "1.1")
def test_a_model_failure_that_middleware_turns_into_a_reply_is_an_error():
    retry = stock.ModelRetryMiddleware(max_retries=1, initial_delay=0, jitter=False)
    trace = capture(agent({}, [weather], retry), "go")
    assert (trace.status, trace.output) == ("error", None)
    assert "no scripted reply" in trace.error


def test_the_tool_selector_makes_no_call(run):
    picker = ScriptedModel(script={"": Ask("ToolSelectionResponse", {"tools": ["weather"]})})
    selector = stock.LLMToolSelectorMiddleware(model=picker)
    trace = run(agent({"go": OSLO, "18C": "Mild."}, [weather, add], selector))
    assert (outcomes(trace), trace.output) == ([("weather", "ok")], "Mild.")


def test_an_emulated_tool_did_not_run_and_the_trace_says_so():
    emulator = stock.LLMToolEmulator(model=ScriptedModel(script={"": "Oslo: 18C"}))
    trace = capture(agent({"go": OSLO, "18C": "Mild."}, [weather], emulator), "go")
    assert outcomes(trace) == [("weather", "not_run")]
    assert trace.replies == [(0, "Mild.")]


def test_a_tool_that_middleware_adds_is_a_call(run):
    todos = {"todos": [{"content": "pack", "status": "pending"}]}
    trace = run(agent({"go": Ask("write_todos", todos), "": "Ok."}, [], stock.TodoListMiddleware()))
    assert [(c.name, c.args, c.status, c.ran_with) for c in trace.tool_calls] == [
        ("write_todos", todos, "ok", None)
    ]


def test_a_redacted_conversation_reports_what_the_user_got():
    redact = stock.PIIMiddleware("email", apply_to_output=True)
    graph = agent({"": "Write to bob@example.com."}, [], redact)
    trace = capture(graph, {"turns": ["I am ann@example.com", "Again, ann@example.com"]})
    assert trace.replies == [(turn, "Write to [REDACTED_EMAIL].") for turn in (0, 1)]


@pytest.mark.parametrize(
    ("decision", "calls"),
    [
        ({"type": "approve"}, [("send_email", "ok", None)]),
        ({"type": "reject"}, [("send_email", "not_run", None)]),
        (
            {"type": "edit", "edited_action": {"name": "send_email", "args": {"to": "bo"}}},
            [("send_email", "ok", {"to": "bo"})],
        ),
        (
            {"type": "edit", "edited_action": {"name": "weather", "args": {"city": "Rome"}}},
            [("send_email", "not_run", None), ("weather", "ok", None)],
        ),
    ],
)
def test_a_reviewer_decides(run, decision, calls):
    review = stock.HumanInTheLoopMiddleware({"send_email": True})
    graph = agent({"go": MAIL, "": "Done."}, [send_email, weather], review)
    trace = run(graph, {"input": "go", "resume": [{"decisions": [decision]}]})

    assert [(c.name, c.status, c.ran_with) for c in trace.tool_calls] == calls
    assert (trace.status, trace.tool_calls[0].args) == ("ok", {"to": "ann"})


@tool
def pay(amount: int) -> str:
    """Pay, once a person agrees."""
    return "paid" if interrupt("sure?") else "declined"


def test_a_call_that_pauses_and_completes_is_one_call_and_no_loop(run):
    graph = agent({"go": Ask("pay", {"amount": 5}), "paid": "Paid."}, [pay])
    trace = run(graph, {"input": "go", "resume": [True]})

    assert (trace.status, trace.error, outcomes(trace)) == ("ok", None, [("pay", "ok")])
    assert trace.nodes == ["model", "tools", "model"]
    assert score(LoopFree(), **dict(trace)).passed


@pytest.mark.parametrize("saver", [None, InMemorySaver()])
def test_a_pause_with_no_answer_left_is_interrupted(run, saver):
    trace = run(agent({"go": Ask("pay", {"amount": 5})}, [pay], checkpointer=saver))
    assert (trace.status, outcomes(trace)) == ("interrupted", [("pay", "not_run")])


def test_parallel_pauses_each_take_an_answer(run):
    script = {"go": [Ask("pay", {"amount": 1}), Ask("pay", {"amount": 2})], "": "Done."}
    trace = run(agent(script, [pay]), {"input": "go", "resume": [True, False]})
    assert [call.result for call in trace.tool_calls] == ["paid", "declined"]


def test_an_unused_resume_answer_is_reported():
    trace = capture(agent({"go": "Hi."}, [pay]), {"input": "go", "resume": [True]})
    assert (trace.unused_answers, trace.warnings) == (1, [])


class Forecast(BaseModel):
    degrees: int


def test_a_structured_response_is_the_answer_and_no_call(run):
    script = {
        "go": OSLO,
        "18C": Ask("Forecast", {"degrees": "mild"}),
        "Error": Ask("Forecast", {"degrees": 18}),
    }
    trace = run(agent(script, [weather], response_format=ToolStrategy(Forecast)))
    assert (outcomes(trace), trace.output) == ([("weather", "ok")], '{"degrees":18}')
    assert list(trace.tools) == ["weather"]


def test_an_earlier_structured_response_does_not_answer_a_later_turn():
    script = {"first": Ask("Forecast", {"degrees": 18}), "second": "I cannot say."}
    graph = agent(
        script, [add], response_format=ToolStrategy(Forecast), checkpointer=InMemorySaver()
    )
    trace = capture(graph, {"turns": ["first", "second"]})
    assert trace.outputs == ['{"degrees":18}', "I cannot say."]


def test_a_request_that_model_middleware_turns_down_is_still_a_call():
    @stock.wrap_model_call
    def refuse(request, handler):
        response = handler(request)
        for asked in response.result[0].tool_calls:
            response.result.append(ToolMessage("No.", tool_call_id=asked["id"], status="error"))
        return response

    trace = capture(agent({"go": MAIL, "No.": "Sorry."}, [send_email], refuse), "go")
    assert outcomes(trace) == [("send_email", "not_run")]


def test_a_direct_tool_result_is_the_answer(run):
    @tool(return_direct=True)
    def ticket() -> str:
        """Open a ticket."""
        return "Ticket 12 is open."

    trace = run(agent({"go": Ask("ticket", {})}, [ticket]))
    assert (outcomes(trace), trace.replies) == ([("ticket", "ok")], [(0, "Ticket 12 is open.")])


def test_injected_arguments_are_left_out_and_a_command_gives_its_result(run):
    @dataclass
    class User:
        name: str

    @tool
    def greet(word: str, runtime: ToolRuntime[User]) -> str:
        """Greet the user."""
        return f"{word} {runtime.context.name}"

    @tool
    def remember(
        fact: str,
        state: Annotated[dict, InjectedState],
        call_id: Annotated[str, InjectedToolCallId],
    ) -> Command:
        """Keep a fact."""
        return Command(update={"messages": [ToolMessage(f"kept {fact}", tool_call_id=call_id)]})

    script = {"go": [Ask("greet", {"word": "Hi"}), Ask("remember", {"fact": "x"})], "": "Done."}
    graph = agent(script, [greet, remember], context_schema=User)
    trace = run(graph, {"input": "go", "context": {"name": "Ann"}})
    assert [(c.args, c.result, c.ran_with) for c in trace.tool_calls] == [
        ({"word": "Hi"}, "Hi Ann", None),
        ({"fact": "x"}, "kept x", None),
    ]


def test_each_way_for_a_call_to_fail(run):
    @tool
    def locked() -> str:
        """Always refuse."""
        raise ToolException("locked")

    locked.handle_tool_error = True
    asks = [Ask("locked", {}), Ask("add", {"a": "one", "b": 2}), Ask("teleport", {})]
    trace = run(agent({"go": asks, "": "Sorry."}, [locked, add]))
    assert outcomes(trace) == [("locked", "error"), ("add", "invalid"), ("teleport", "invalid")]


def test_a_crash_keeps_the_calls_so_far(run):
    script = {"go": OSLO, "18C": Ask("order_status", {"order_id": "B1"})}
    trace = run(agent(script, [weather, order_status]), {"turns": ["go", "never sent"]})

    assert (trace.status, trace.error) == ("error", "ValueError: no such order B1")
    assert outcomes(trace) == [("weather", "ok"), ("order_status", "error")]
    assert trace.outputs == [None]


def test_an_agent_inside_a_tool(run):
    expert = agent({"Oslo?": OSLO, "18C": "It is mild."}, [weather])

    @tool
    def ask_expert(question: str) -> str:
        """Ask the weather expert."""
        return expert.invoke({"messages": [question]})["messages"][-1].text

    script = {"go": Ask("ask_expert", {"question": "Oslo?"}), "mild": "Take a coat."}
    trace = run(agent(script, [ask_expert]))
    assert [(c.name, c.status, c.node) for c in trace.tool_calls] == [
        ("ask_expert", "ok", "tools"),
        ("weather", "ok", "tools/tools"),
    ]
    assert trace.replies == [(0, "Take a coat.")]


def test_async_only_parts_choose_ainvoke():
    @tool
    async def ping() -> str:
        """Ping."""
        return "pong"

    @stock.wrap_model_call
    async def watch(request, handler):
        return await handler(request)

    for graph in (agent({"go": Ask("ping", {}), "": "Up."}, [ping]), agent({"": "Up."}, [], watch)):
        trace = capture(graph, "go")
        assert (trace.error, trace.output) == (None, "Up.")
