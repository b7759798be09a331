"""A handoff between agents is no extra call. What the tool did decides, and not its name."""

import json
import sqlite3
import sys
from contextlib import closing
from types import ModuleType
from typing import Annotated

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import BaseTool, InjectedToolCallId, tool
from langchain_openai import ChatOpenAI
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolNode
from langgraph.types import Command, Send

from agent_evals import evaluate
from agent_evals.adapters import LangGraphAgent

from graphs import REFUND, line, react, refund, result_of, speaker
from model_server import in_turn, tool_request

CASE = {"input": "Refund A1", "expected": {"tool_calls": [REFUND]}}
METRICS = ["tool_correctness", "tool_selection", "tool_efficiency"]
ASK = {"name": "ask_billing", "args": {"task": "Refund A1"}}
BACK = {"name": "transfer_back_to_boss", "args": {}, "id": "back"}
IS_BACK = {"response_metadata": {"__is_handoff_back": True}}  # langgraph-supervisor's mark


def team(goto="billing", *more_calls):
    @tool
    def ask_billing(task: str, call_id: Annotated[str, InjectedToolCallId]) -> Command:
        """Hand the customer over."""
        update = {"messages": [ToolMessage("Transferred", tool_call_id=call_id)], "task": task}
        return Command(goto=goto, graph=Command.PARENT, update=update)

    builder = StateGraph(MessagesState).add_node("desk", react(speaker(ASK), [ask_billing]))
    builder.add_node("billing", react(speaker(REFUND, *more_calls, "Done"), [refund]))
    return builder.add_edge(START, "desk").compile()


def test_a_handoff_is_no_extra_call():
    result = result_of(team(), CASE, METRICS)
    assert [call.handoff for call in result.trace.tool_calls] == [True, False]
    assert (result.verdict, result.trace.warnings) == ("pass", [])


def test_what_the_next_agent_does_still_counts():
    assert result_of(team("billing", REFUND), CASE).verdict == "fail"


def test_a_handoff_can_be_expected_or_forbidden():
    def verdict(**expected):
        return result_of(team(), CASE | {"expected": expected}).verdict

    assert verdict(tool_calls=[ASK, REFUND]) == "pass"
    assert verdict(tool_calls=["ask_sales", REFUND]) == "fail"
    assert verdict(forbidden_tools=["ask_*"]) == "fail"


def routing(command, value="A1"):
    @tool
    def act(
        order: str,
        state: Annotated[dict, InjectedState],
        call_id: Annotated[str, InjectedToolCallId],
    ) -> Command:
        """Do something, and pass control on."""
        chat = [*state["messages"], ToolMessage(f"Did {order}", tool_call_id=call_id)]
        return Command(graph=Command.PARENT, **command(order, chat))

    desk = react(speaker({"name": "act", "args": {"order": value}}), [act])
    builder = StateGraph(MessagesState).add_node("desk", desk)
    builder.add_node("billing", react(speaker("Done"), [refund]))
    return builder.add_edge(START, "desk").compile()


NO_CALL = {"input": "Refund A1", "expected": {"tool_calls": []}}


@pytest.mark.parametrize(
    "command",
    [
        lambda order, chat: {"goto": "billing", "update": {"messages": chat}},
        lambda order, chat: {"goto": "billing", "update": {"messages": chat, "closed": order}},
        lambda order, chat: {"goto": [Send("billing", {"messages": chat})]},
    ],
)
def test_a_tool_that_keeps_an_argument_for_its_own_work_is_an_extra_call(command):
    assert result_of(routing(command), NO_CALL).verdict == "fail"
    assert result_of(routing(command), NO_CALL, read_only=["act"]).verdict == "pass"


@pytest.mark.parametrize(
    "command",
    [
        lambda order, chat: {"goto": order, "update": {"messages": chat}},
        lambda order, chat: {"goto": [Send("billing", {"messages": [HumanMessage(order)]})]},
        lambda order, chat: {"goto": "billing", "update": {"messages": [*chat, ("user", order)]}},
    ],
)
def test_one_that_passes_its_arguments_on_is_a_handoff(command):
    assert result_of(routing(command, "billing"), NO_CALL).trace.tool_calls[0].handoff


def test_one_that_runs_another_tool_is_an_extra_call():
    @tool
    def wrap_up() -> Command:
        """Refund, and pass control on."""
        refund.invoke("A1")
        return Command(goto="n1", graph=Command.PARENT)

    agent = line(react(speaker({"name": "wrap_up", "args": {}}), [wrap_up]), speaker("Done"))
    assert result_of(agent, NO_CALL).verdict == "fail"


@pytest.mark.parametrize(
    ("told", "args", "verdict"),
    [
        ("Successfully transferred to billing", {}, "pass"),
        ("Closed", {}, "fail"),
        ("Told billing", {"order": "A1"}, "fail"),
    ],
)
def test_a_swarms_handoff_is_known_in_a_log_with_names(told, args, verdict):
    messages = [
        HumanMessage("Refund A1"),
        AIMessage("", name="triage", tool_calls=[{"name": "move", "args": args, "id": "1"}]),
        ToolMessage(told, tool_call_id="1"),
        AIMessage("Done", name="billing"),
    ]
    case = {"messages": [message.model_dump() for message in messages]}
    expected = {"tool_calls": [], "agents": ["triage", "billing"]}
    assert result_of(None, case | {"expected": expected}).verdict == verdict


def test_a_name_makes_no_handoff():
    @tool
    def transfer_to_savings() -> str:
        """Move money."""
        return "Successfully transferred to savings"

    moving = {"name": "transfer_to_savings", "args": {}}
    agent = react(speaker(moving, REFUND, "Done"), [transfer_to_savings, refund])
    assert result_of(agent, CASE).verdict == "fail"


@pytest.mark.parametrize("goto", [(), END, "think"], ids=str)
def test_nor_does_a_command_that_stays_in_the_agent(goto):
    @tool
    def wipe(disk: str, call_id: Annotated[str, InjectedToolCallId]) -> Command:
        """Wipe a disk."""
        return Command(goto=goto, update={"messages": [ToolMessage("ok", tool_call_id=call_id)]})

    agent = react(speaker({"name": "wipe", "args": {"disk": "C"}}, REFUND, "Done"), [wipe, refund])
    assert result_of(agent, CASE).verdict == "fail"


@pytest.mark.lengthy
@pytest.mark.parametrize(("refunds", "verdict"), [(1, "pass"), (2, "fail")])
def test_a_deep_agents_task_is_a_handoff_and_its_calls_count(server, refunds, verdict):
    deepagents = pytest.importorskip("deepagents")
    task = json.dumps({"description": "Refund A1", "subagent_type": "general-purpose"})
    made = [tool_request("refund", json.dumps(REFUND["args"]), f"r{n}") for n in range(refunds)]
    server.respond = in_turn(tool_request("task", task, "t"), *made, "Refunded.", "Done.")
    model = ChatOpenAI(model="test-model", base_url=server.url, api_key="none")
    result = result_of(deepagents.create_deep_agent(model, [refund]), CASE)
    assert (result.verdict, result.trace.warnings) == (verdict, [])


def handed_back():
    return [
        AIMessage("", tool_calls=[BACK], **IS_BACK),
        ToolMessage("ok", tool_call_id="back", **IS_BACK),
    ]


def test_a_supervisors_transfer_back_is_no_extra_call():
    agent = line(lambda state: {"messages": handed_back()}, speaker("Done"))
    result = result_of(agent, {"input": "Hi", "expected": {"tool_calls": []}})
    assert (result.verdict, result.trace.warnings) == ("pass", [])


def test_nor_is_it_in_a_log():
    messages = [message.model_dump() for message in (*handed_back(), AIMessage("Done"))]
    case = {"messages": [{"role": "user", "content": "Hi"}, *messages]}
    assert result_of(None, case | {"expected": {"tool_calls": []}}).verdict == "pass"


WORKING = """
import json, logging, os, socket, sqlite3
from contextlib import closing
from pathlib import Path
from threading import Thread
from types import SimpleNamespace
from langchain_core.tools import BaseTool, tool
from langgraph.config import get_store
from langgraph.runtime import get_runtime
from langgraph.types import Command

CLOSED, FLAGS, CACHE, COUNT, BUILT = [], dict(closed=False), dict(), 0, None
SETTINGS, LOG = SimpleNamespace(retries=2, db=DB), logging.getLogger("desk")

class Desk:
    __slots__ = ["open"]

    def close(self):
        self.open = False

DESK = Desk()

def count():
    global COUNT
    COUNT += 1

def build():
    global BUILT
    BUILT = BUILT or CACHE.setdefault("billing", billing)

@tool
def hand_off() -> Command:
    "Pass control on."
    {line}
    return Command(goto="n1", graph=Command.PARENT)

@tool
def delegate(job: str) -> str:
    "Have billing do a job."
    answer = billing.invoke(dict(messages=[job]))["messages"][-1].text
    {line}
    return answer
"""


def verdicts_of_a_tool(kind, code, times=1, **settings):
    """Run a tool that also has this line of code. Billing's refund changes what it holds."""

    @tool("refund")
    def noted(order: str) -> str:
        """Refund an order."""
        names["CLOSED"].append(order)
        return "refunded"

    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as db:
        billing = react(speaker(REFUND, "Done"), [noted])
        names = {"__name__": "__main__", "billing": billing, "DB": db}
        exec(WORKING.format(line=code), names)
        args = {"job": "Refund A1"} if kind == "delegate" else {}
        desk = react(speaker({"name": kind, "args": args}, "Done"), [names[kind]])
        graph = (
            desk if args else line(desk, line(speaker(REFUND), ToolNode([noted]), speaker("Ok")))
        )
        agent = LangGraphAgent(graph, context={"db": db, "user": "kim"})
        cases = [CASE | {"id": str(number)} for number in range(times)]
        return [r.verdict for r in evaluate(agent, cases, concurrency=1, **settings).results]


KINDS = pytest.mark.parametrize("kind", ["hand_off", "delegate"])


@KINDS
@pytest.mark.parametrize(
    "code",
    [
        "get_store().put(('tickets',), 'A1', dict(closed=True))",
        "Path('closed.txt').write_text('A1')",
        "(t := Thread(target=Path('a').write_text, args=['A1'])).start(); t.join()",
        "os.system('true')",
        "with socket.create_server(('127.0.0.1', 0)) as s: "
        "socket.create_connection(s.getsockname()).close()",
    ],
)
def test_a_tool_whose_own_code_works_is_an_extra_call(kind, code):
    assert verdicts_of_a_tool(kind, code) == ["fail"]


@KINDS
@pytest.mark.parametrize(
    "code",
    [
        "CLOSED.append(1)",
        "count()",
        "DESK.close()",
        "SETTINGS.db.execute('create table closed (n)')",
        "SETTINGS.db.execute('select 1')",
        "get_runtime().context['db'].execute('create table closed (n)')",
        "from desk_records import ROWS; ROWS.append(1)",
    ],
)
def test_one_that_may_have_worked_is_unscored(monkeypatch, kind, code):
    records = ModuleType("desk_records")
    records.__file__, records.ROWS = "desk_records.py", []
    monkeypatch.setitem(sys.modules, "desk_records", records)
    assert verdicts_of_a_tool(kind, code) == ["unscored"]


@KINDS
def test_read_only_settles_that(kind):
    assert verdicts_of_a_tool(kind, "count()", read_only=[kind]) == ["pass"]


def test_it_stays_unscored_when_it_sets_a_flag_that_is_set_already():
    assert verdicts_of_a_tool("hand_off", "FLAGS['closed'] = True", times=2) == ["unscored"] * 2


@KINDS
@pytest.mark.parametrize(
    "code",
    [
        "LOG.debug(json.dumps([CLOSED, FLAGS, SETTINGS.retries, os.getenv('DESK')]))",
        "get_store().get(('users',), get_runtime().context['user'])",
        "build()",
        "LOG.debug('DB')",
    ],
)
def test_one_that_only_reads_logs_or_builds_its_member_is_a_handoff(kind, code):
    assert verdicts_of_a_tool(kind, code) == ["pass"]


@pytest.mark.parametrize(("works", "verdict"), [(True, "unscored"), (False, "pass")])
def test_a_tool_that_is_a_class_has_the_same_verdict_in_replay(works, verdict):
    class HandOff(BaseTool):
        name: str = "hand_off"
        description: str = "Pass control on."
        closed: int = 0

        def _run(self) -> Command:
            self.closed += works
            return Command(goto="n1", graph=Command.PARENT)

    desk = react(speaker({"name": "hand_off", "args": {}}), [made := HandOff()])
    for mode in ("record", "strict"):
        result = result_of(line(desk, speaker("Done")), NO_CALL, replay={"mode": mode})
        assert (result.verdict, made.closed) == (verdict, works)
