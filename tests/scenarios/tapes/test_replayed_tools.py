"""A replayed tool does not run, and the trial still ends as it was recorded."""

import asyncio
import itertools
import json
import os
import shutil
import sqlite3
import subprocess
import threading
import time
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated

import httpx
import pytest
from langchain.agents import AgentState, create_agent
from langchain.tools import ToolRuntime
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.config import get_store
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolNode
from langgraph.runtime import get_runtime
from langgraph.store.base.batch import AsyncBatchedBaseStore
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt
from taping import DONE, TAPE, Scripted, both, calling, taped

from agent_evals import aevaluate, evaluate
from agent_evals.adapters import LangGraphAgent

from clock import TIMEOUT
from graphs import line, say
from helpers import ROOT
from model_server import ModelServer, completion
from staged import noting_refund, openai

REFUND_A1 = ("refund", {"order": "A1"})
MODES = pytest.mark.parametrize("mode", ["sync", "async"])


def delegating(helper, finish=str):
    @tool
    def delegate(job: str) -> str:
        """Have the clerk do a job."""
        return finish(helper.invoke({"messages": [job]})["messages"][-1].text)

    return create_agent(calling(("delegate", {"job": "Refund A1"})), [delegate])


@pytest.mark.lengthy
def test_a_tool_that_asks_a_model_does_not_run_and_its_calls_stay_in_the_trace():
    sent, ran, writer = [], [], Scripted(reply=lambda messages: "Dear Kim")
    refund = noting_refund(ran)

    @tool
    def send_mail(to: str) -> str:
        """Refund, draft a mail and send it."""
        sent.append((refund.invoke({"order": "A1"}), writer.invoke("Draft it.").text))
        return "sent"

    agent = create_agent(calling(("send_mail", {"to": "kim"})), [send_mail])
    trace = both(agent)
    assert taped(agent, "auto").trace.replayed == trace.replayed == 5
    assert (len(sent), ran, trace.usage.model_calls) == (1, ["A1"], 3)
    calls = [(call.name, call.parent, call.stand_in) for call in trace.tool_calls]
    assert calls == [("send_mail", None, "replay"), ("refund", "send_mail", "replay")]
    forbidding = {**DONE, "expected": {"forbidden_tools": ["refund"]}}
    assert taped(agent, "strict", forbidding).verdict == "fail"


@MODES
@pytest.mark.lengthy
def test_a_tool_that_only_delegates_is_entered(mode):
    ran = []
    helper = create_agent(calling(REFUND_A1), [noting_refund(ran)])
    trace = both(LangGraphAgent(delegating(helper, "The clerk says: {}".format), mode=mode))
    assert ([call.stand_in for call in trace.tool_calls], ran) == ([None, "replay"], ["A1"])


@MODES
@pytest.mark.parametrize("effect", ["own result", "file", "request", "process", "model"])
@pytest.mark.lengthy
def test_a_tool_that_does_more_than_delegate_does_not_run(server, mode, effect):
    ran, url, model = [], server.url, Scripted()
    finish = {
        "own result": lambda text: "sent",
        "file": lambda text: Path("outbox.txt").write_text(text) and text,
        "request": lambda text: httpx.post(f"{url}/mail", json={}) and text,
        "process": lambda text: subprocess.run(["true"]) and text,
        "model": lambda text: model.invoke(text) and text,
    }[effect]
    helper = create_agent(calling(REFUND_A1), [noting_refund(ran)])
    trace = both(LangGraphAgent(delegating(helper, finish), mode=mode))
    calls = [(call.node, call.stand_in) for call in trace.tool_calls]
    assert (ran, calls) == (["A1"], [("tools", "replay"), ("tools/tools", "replay")])


HOLDINGS = """
import json, logging, os, queue, sqlite3
from langchain_core.tools import tool

DB = sqlite3.connect(":memory:", check_same_thread=False)
DB.execute("create table sent (text)")
SENT, TOTALS, JOBS, COUNT = [], {{"n": 0}}, queue.Queue(), 0
STYLES, LOG, note = {{"short": "In short: "}}, logging.getLogger("shop"), SENT.append

class Ledger:
    total, limit = 0, 5

    def add(self):
        self.total += 1

LEDGER = Ledger()

def put(where, text):
    where.insert(0, text)

def count():
    global COUNT
    COUNT += 1

@tool
def delegate(job: str) -> str:
    "Have the clerk do a job."
    answer = helper.invoke({{"messages": [job]}})["messages"][-1].text
    {line}
    return answer

def state():
    return [DB.total_changes, len(SENT), TOTALS["n"], JOBS.qsize(), COUNT, LEDGER.total]
"""


def holding(line):
    exec(HOLDINGS.format(line=line), names := {"__name__": "__main__", "helper": HELPER})
    return create_agent(calling(("delegate", {"job": "Go"})), [names["delegate"]]), names


HELPER = line(lambda state: say("Noted."))


@pytest.mark.parametrize(
    "effect",
    [
        "DB.execute('insert into sent values (?)', [answer])",
        "SENT.append(answer)",
        "note(answer)",
        "put(SENT, answer)",
        "same = SENT; same += [answer]",
        "TOTALS['n'] += 1",
        "JOBS.put(answer)",
        "count()",
        "LEDGER.add()",
    ],
)
@pytest.mark.lengthy
def test_a_tool_that_changes_what_it_holds_is_not_entered(effect):
    agent, names = holding(effect)
    with closing(names["DB"]):
        assert both(agent).tool_calls[0].stand_in == "replay"
        assert sum(names["state"]()) == 1


@pytest.mark.parametrize(
    "harmless",
    [
        "answer = STYLES.get('short') + answer[: LEDGER.limit * 9]",
        "parts = {}; parts['answer'] = answer; answer = json.dumps(parts)",
        "LOG.debug('Asked %s for %s', job, os.getenv('SHOP'))",
    ],
)
def test_a_tool_that_only_reads_what_it_holds_is_entered(harmless):
    agent, names = holding(harmless)
    with closing(names["DB"]):
        assert both(agent).tool_calls[0].stand_in is None


def test_a_tool_that_was_entered_cannot_begin_to_change_what_it_holds():
    both(delegating(HELPER))
    trace = taped(delegating(HELPER, (sent := []).append), "strict").trace
    assert ("code has changed" in trace.fault, sent) == (True, [])


def test_a_tool_that_uses_a_connection_in_the_context_is_not_entered():
    @tool
    def delegate() -> str:
        """Delegate."""
        get_runtime().context["db"].execute("insert into sent values (1)")
        return HELPER.invoke({"messages": ["Go"]})["messages"][-1].text

    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as db:
        db.execute("create table sent (n)")
        agent = create_agent(calling(("delegate", {})), [delegate])
        both(LangGraphAgent(agent, context={"db": db}))
        assert db.total_changes == 1


@pytest.mark.lengthy
def test_a_tool_that_was_entered_cannot_begin_to_act(monkeypatch):
    def finish(text):
        return Path(path).write_text(text) if (path := os.getenv("OUTBOX")) else text

    both(agent := delegating(create_agent(Scripted(), []), finish))
    monkeypatch.setenv("OUTBOX", "outbox.txt")
    trace = taped(agent, "strict").trace
    assert ("acts on outbox.txt" in trace.fault, Path("outbox.txt").exists()) == (True, False)


@pytest.mark.lengthy
def test_a_change_inside_a_sub_agent_is_a_miss():
    def agent(prompt):
        tools = [noting_refund([])]
        return delegating(create_agent(calling(REFUND_A1), tools, system_prompt=prompt))

    both(agent("Be kind."))
    rude = taped(agent("Be rude."), "strict").trace
    assert ("Be rude." in rude.fault, rude.replay_miss) == (True, True)
    assert taped(agent("Be rude."), "auto").verdict == "pass"
    assert taped(agent("Be rude."), "strict").verdict == "pass"
    before = TAPE.read_bytes()
    assert (taped(agent("Be rude."), "auto").verdict, TAPE.read_bytes()) == ("pass", before)


def test_a_tool_that_passes_on_a_structured_answer_is_entered():
    class Findings(MessagesState):
        found: dict

    helper = line(lambda state: {"found": {"city": "Zürich"}, **say("Noted.")}, state=Findings)

    @tool
    def delegate() -> str:
        """Delegate."""
        return json.dumps(helper.invoke({"messages": ["Where?"]})["found"])

    assert both(create_agent(calling(("delegate", {})), [delegate])).tool_calls[0].stand_in is None


@pytest.mark.lengthy
def test_a_mock_inside_a_replayed_tool_counts_and_may_not_change():
    refund = noting_refund([])

    @tool
    def settle() -> str:
        """Settle."""
        return refund.invoke({"order": "A1"})

    agent = create_agent(calling(("settle", {})), [settle])
    trace = both(agent, mocks={"refund": {"returns": "fine"}})
    assert [call.stand_in for call in trace.tool_calls] == ["replay", "mock"]
    changed = taped(agent, "strict", mocks={"refund": {"returns": "declined"}})
    assert "the mocks of the tools that it calls have changed" in changed.trace.fault


@MODES
@pytest.mark.parametrize("finish", [str, lambda text: f"Sent {len(text)} letters."])
@pytest.mark.lengthy
def test_a_pause_inside_a_sub_agent_replays(mode, finish):
    def approve(state):
        return say("Done." if interrupt("Sure?") == "yes" else "Left.")

    agent = LangGraphAgent(delegating(line(approve), finish), mode=mode)
    trace = both(agent, {**DONE, "resume": ["yes"]})
    assert [pause.value for pause in trace.interrupts] == ["Sure?"]
    assert taped(agent, "strict", {**DONE, "resume": ["no"]}).verdict == "unscored"


def test_a_handoff_to_the_parent_graph_replays():
    @tool
    def transfer(call_id: Annotated[str, InjectedToolCallId]) -> Command:
        """Hand over."""
        return Command(goto="billing", graph=Command.PARENT)

    builder = StateGraph(MessagesState)
    builder.add_node("desk", create_agent(calling(("transfer", {})), [transfer]))
    builder.add_node("billing", lambda state: say("Done."))
    builder.add_edge(START, "desk")
    assert both(builder.compile()).nodes[-1] == "billing"


class WithFiles(AgentState):
    files: Annotated[dict, lambda old, new: old | new]


@MODES
@pytest.mark.parametrize("builder", ["create_agent", "tool_node", "deepagents"])
@pytest.mark.lengthy
def test_what_parallel_tools_wrote_to_the_state_is_replayed(builder, mode):
    @tool
    def write_file(file_path: str, content: str, config: RunnableConfig) -> str:
        """Write to the graph's state the way that the file tools of deepagents do."""
        config["configurable"]["__pregel_send"]([("files", {file_path: content})])
        return "Written."

    model = calling(*[("write_file", {"file_path": f"/{n}", "content": "x"}) for n in "ab"])
    if builder == "deepagents":
        graph = pytest.importorskip("deepagents").create_deep_agent(model)
    elif builder == "tool_node":
        ask = lambda state: {"messages": [model.invoke(state["messages"])]}  # noqa: E731
        graph = line(ask, ToolNode([write_file]), lambda state: say("Done."), state=WithFiles)
    else:
        graph = create_agent(model, [write_file], state_schema=WithFiles)
    case = {"input": "Only read.", "expected": {"state": {"files": {"/b": {"$absent": True}}}}}
    both(LangGraphAgent(graph, mode=mode), case, "fail")
    entries = json.loads(TAPE.read_bytes())["trials"]["0"]
    assert [len(e["state_writes"]) for e in entries if e["kind"] == "tool"] == [1, 1]


@dataclass
class Cart:
    items: list = field(default_factory=list)
    paid: bool = False

    @cached_property
    def size(self):
        return len(self.items)


class Shopping(MessagesState):
    cart: Cart
    notes: list


@MODES
@pytest.mark.parametrize(
    ("act", "live", "replayed"),
    [
        (lambda state, cart: state["notes"].append("tea"), "fail", "unscored"),
        (lambda state, cart: cart.items.append("tea"), "fail", "unscored"),
        (lambda state, cart: setattr(cart, "paid", "tea"), "fail", "unscored"),
        (lambda state, cart: [*state["notes"], cart.size], "pass", "pass"),
        (lambda state, cart: state.update(notes=["tea"]), "pass", "pass"),
    ],
    ids=["list", "nested", "attribute", "only reads", "changes its own copy"],
)
@pytest.mark.lengthy
def test_a_tool_that_changes_the_state_in_place_is_a_miss(mode, act, live, replayed):
    @tool
    def add(cart: Annotated[Cart, InjectedState("cart")], runtime: ToolRuntime) -> str:
        """Add."""
        act(runtime.state, cart)
        return "Added."

    def ask(state):
        reply = calling(("add", {})).invoke(state["messages"])
        return {"messages": [reply], "cart": Cart(), "notes": []}

    def tell(state):
        return say(f"{state['cart']} {state['notes']}")

    agent = LangGraphAgent(line(ask, ToolNode([add]), tell, state=Shopping), mode=mode)
    case = {"input": "Go.", "expected": {"must_not_include": ["tea"]}}
    results = [taped(agent, replay, case) for replay in ("record", "strict", "auto")]
    assert [result.verdict for result in results] == [live, replayed, live]
    assert ("state in place" in (results[1].trace.fault or "")) == (live == "fail")


class BatchedStore(AsyncBatchedBaseStore):
    """Like the asynchronous stores of SQLite and PostgreSQL."""

    def __init__(self):
        super().__init__()
        self.inner = InMemoryStore()

    async def abatch(self, ops):
        return self.inner.batch(ops)


@pytest.mark.parametrize("is_batched", [False, True])
@pytest.mark.lengthy
def test_what_a_tool_wrote_to_the_store_is_replayed(is_batched):
    ran = []

    @tool
    async def remember() -> str:
        """Remember."""
        ran.append(await get_store().aput(("users",), "kim", {"likes": "tea"}))
        await get_store().adelete(("users",), "lee")
        return "Noted."

    case = {
        "input": "I like tea.",
        "given": {"store": {"users": {"lee": {"likes": "milk"}}}},
        "expected": {"store": {"users": {"kim": {"likes": "tea"}, "lee": {"$absent": True}}}},
    }

    async def verdict(mode):
        store = BatchedStore() if is_batched else None
        agent = create_agent(calling(("remember", {})), [remember], store=store)
        return (await aevaluate(agent, [case], replay={"mode": mode})).results[0].verdict

    assert [asyncio.run(verdict(mode)) for mode in ("record", "strict")] == ["pass", "pass"]
    assert len(ran) == 1


@pytest.mark.parametrize("builder", ["create_agent", "tool_node"])
@pytest.mark.lengthy
def test_identical_parallel_calls_get_the_results_that_they_had(builder):
    numbers, together = itertools.count(1), threading.Barrier(3)

    @tool
    def throw_die() -> int:
        """Throw a die."""
        together.wait(30)
        time.sleep(0.03 * (3 - (number := next(numbers)) % 3))
        return number

    model = calling(*[("throw_die", {})] * 3)

    def ask(state):
        return {"messages": [model.invoke(state["messages"])]}

    graphs = {"create_agent": create_agent(model, [throw_die])}
    agent = graphs.get(builder) or line(ask, ToolNode([throw_die]), ask)
    for _ in range(3):
        both(agent)


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.lengthy
def test_a_failure_of_one_parallel_sub_agent_replays_with_the_work_beside_it(streaming):
    worked = []

    class Helper(Scripted):
        async def _agenerate(self, messages, *args, **kwargs):
            if messages[0].text == "bad":
                while len(worked) < 2:
                    await asyncio.sleep(0.01)
                raise ValueError("refused")
            worked.append(messages[-1].type)
            await asyncio.sleep(60 if messages[-1].type == "tool" else 0)
            return self._generate(messages)

    helper = create_agent(Helper(reply=calling(REFUND_A1).reply), [noting_refund([])])

    @tool
    async def task(topic: str) -> str:
        """Delegate."""
        if streaming:
            states = helper.astream({"messages": [topic]}, stream_mode="values")
            return [state async for state in states][-1]["messages"][-1].text
        return (await helper.ainvoke({"messages": [topic]}))["messages"][-1].text

    lead = calling(("task", {"topic": "good"}), ("task", {"topic": "bad"}))
    trace = both(create_agent(lead, [task]), verdict="fail")
    assert [call.name for call in trace.tool_calls] == ["task", "task", "refund"]
    assert trace.error == "ValueError: refused"


def test_a_crash_in_the_code_of_one_parallel_sub_agent_replays():
    asked = []

    class Slow(Scripted):
        async def _agenerate(self, messages, *args, **kwargs):
            asked.append(messages)
            await asyncio.sleep(60)

    async def work(state):
        if state["messages"][0].text == "good":
            return {"messages": [await Slow().ainvoke("Work.")]}
        while not asked:
            await asyncio.sleep(0.01)
        raise ValueError("refused")

    helper = line(work)

    @tool
    async def task(topic: str) -> str:
        """Delegate."""
        return (await helper.ainvoke({"messages": [topic]}))["messages"][-1].text

    agent = create_agent(calling(("task", {"topic": "good"}), ("task", {"topic": "bad"})), [task])
    for mode in ("record", "strict"):
        result = taped(agent, mode)
        assert (result.verdict, result.trace.error) == ("fail", "ValueError: refused")
    assert len(asked) == 1


def test_a_cancelled_call_that_is_now_awaited_is_a_miss(clock):
    @tool
    async def search() -> str:
        """Search."""
        await asyncio.sleep(60)

    def waiting(*, to_the_end):
        async def agent(text):
            task = asyncio.create_task(search.ainvoke({}))
            for _ in range(100):  # it uses no thread, so these turns of the loop get it under way
                await asyncio.sleep(0)
            if to_the_end:
                clock.skip()
                await task
            task.cancel()
            return "Done."

        return agent

    both(waiting(to_the_end=False))
    result = taped(waiting(to_the_end=True), "strict", timeout=TIMEOUT)
    assert "cancelled in the recording" in result.trace.fault


@pytest.mark.lengthy
def test_released_tapes_of_tools_that_delegate_or_ask_a_model(server, monkeypatch):
    """Format 1 kept no result of either. The one that asks a model is stopped there."""
    monkeypatch.setenv("CLERK_URL", server.url)
    shutil.copytree(ROOT / "tests/stored/tapes-1-delegating", ".", dirs_exist_ok=True)
    delegate, mail = evaluate("agent.py:graph", "cases.jsonl", replay={"mode": "strict"}).results
    assert (delegate.verdict, server.requests, Path("outbox.txt").exists()) == ("pass", [], False)
    assert "makes a call to ChatOpenAI itself; record again" in mail.trace.fault
    evaluate("agent.py:graph", "cases.jsonl", replay={"mode": "auto"})
    Path("outbox.txt").unlink()
    run = evaluate("agent.py:graph", "cases.jsonl", replay={"mode": "strict"})
    assert (run.summary.passed, server.requests, Path("outbox.txt").exists()) == (2, [], False)


def researching(request):
    """A lead that has two reports written at once, and then reads one of them."""
    first = next(m["content"] for m in request["messages"] if m["role"] == "user")
    step = sum(message["role"] == "assistant" for message in request["messages"])
    tasks = [("task", {"description": t, "subagent_type": "writer"}) for t in ("tea", "milk")]
    if first == "Research.":
        steps = [tasks, [("read_file", {"file_path": "/tea.md"})]]
    else:
        steps = [[("write_file", {"file_path": f"/{first}.md", "content": f"About {first}."})]]
    if step == len(steps):
        return f"Done. {request['messages'][-1]['content']}"
    calls = [
        {
            "id": f"call_{time.time_ns()}{n}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(args)},
        }
        for n, (name, args) in enumerate(steps[step])
    ]
    return completion(None, "tool_calls", tool_calls=calls)


@pytest.mark.lengthy
@MODES
@pytest.mark.parametrize("streaming", [False, True])
def test_a_deep_agent_with_files_and_parallel_sub_agents_replays_with_no_server(mode, streaming):
    deepagents = pytest.importorskip("deepagents")
    states = []

    def run(replay):
        graph = deepagents.create_deep_agent(
            openai(server, streaming=streaming),
            subagents=[{"name": "writer", "description": "Writes.", "system_prompt": "Write."}],
        )

        def note(state):
            states.append((state["files"], [message.text for message in state["messages"]]))

        agent = LangGraphAgent(line(graph, note, state=WithFiles), mode=mode)
        return evaluate(agent, cases, replay={"mode": replay}, concurrency=1).results

    wanted = {"files": {"/tea.md": {"encoding": "utf-8"}}}
    cases = [
        {
            "id": "c",
            "input": "Research.",
            "expected": {"state": wanted, "must_include": "About tea"},
        },
        {"id": "d", "input": "Research.", "expected": {"forbidden_tools": ["write_file"]}},
    ]
    with ModelServer() as server:
        server.respond = researching
        recorded = run("record")
        tape = TAPE.read_bytes()
        run("record")
    replayed = run("strict")
    assert [result.verdict for result in (*recorded, *replayed)] == ["pass", "fail"] * 2
    assert (states[4:], TAPE.read_bytes()) == (states[:2], tape)
    for then, now in zip(recorded, replayed, strict=True):
        assert (now.trace.usage, now.trace.warnings) == (then.trace.usage, [])
        assert sorted(map(str, now.trace.tool_calls)) == sorted(map(str, then.trace.tool_calls))
