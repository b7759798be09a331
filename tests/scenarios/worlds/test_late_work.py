"""Work that outlives the timeout of its trial."""

import asyncio
import socket
import threading
import time
from contextlib import suppress
from itertools import count
from types import SimpleNamespace

import pytest
from langchain_core.language_models import GenericFakeChatModel
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from providers import APIS, ask, client_of, request_of, resource_of

from agent_evals import World, evaluate
from agent_evals.adapters.live.recorder import Abandoned, Recorder
from agent_evals.adapters.protocol import Agent, Reply, Session
from agent_evals.scenarios.worlds import sharing

from clock import TIMEOUT, wait_until
from graphs import line, result_of


@pytest.fixture(autouse=True)
def own_turns(tmp_path, monkeypatch):
    """All processes of one home folder take turns at a world, also those that run other tests."""
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.mark.parametrize("kind", ["sync", "async", "async without a pause"])
def test_an_endless_stream_is_closed_at_the_timeout(kind, clock):
    closed, tick = threading.Event(), threading.Event()
    pieces = ((n == 3 and clock.skip()) or "and so on " for n in count())

    def sync(text):
        try:
            while not tick.wait(0.005):
                yield next(pieces)
        finally:
            closed.set()

    async def asynchronous(text):
        try:
            while True:
                if kind == "async":
                    await asyncio.sleep(0.005)
                yield next(pieces)
        finally:
            closed.set()

    case = {"input": "Talk.", "expected": {"must_include": "the end"}}
    result = result_of(sync if kind == "sync" else asynchronous, case, timeout=TIMEOUT)
    assert (result.trace.status, closed.wait(30)) == ("timeout", True)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("way", ["plain", "read late", "stream", "async stream"])
def test_an_sdks_endless_stream_is_closed_at_the_timeout(api, way, clock):
    request, closed, over = request_of(api, [], tools=False), threading.Event(), threading.Event()
    timed_out = threading.Event()

    def serve():
        with listening.accept()[0] as link, suppress(OSError):
            link.recv(1 << 16)
            link.sendall(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
            clock.skip()
            while not over.wait(0.005):
                link.sendall(b": still thinking\n\n")
        closed.set()

    def agent(text):
        if way.endswith("stream"):
            return ask(api, way, url, request)
        stream = resource_of(api, client).create(**request, stream=True)
        if way == "read late":
            timed_out.wait()
        return list(stream)

    with (
        socket.create_server(("127.0.0.1", 0)) as listening,
        client_of(api, url := f"http://127.0.0.1:{listening.getsockname()[1]}") as client,
    ):
        threading.Thread(target=serve, daemon=True).start()
        result = result_of(agent, {"input": "Talk.", "expected": {"output": ""}}, timeout=TIMEOUT)
        timed_out.set()
        was_closed = closed.wait(30)
        over.set()
    assert (result.trace.status, was_closed) == ("timeout", True)


def test_a_models_stream_is_read_no_further_once_its_trial_is_cut_off():
    ended, cut_off = Recorder(), Recorder()
    streams = []
    for recorder in (ended, cut_off):
        model = GenericFakeChatModel(messages=iter(["and so on"]))
        streams.append(stream := model.stream("Talk.", {"callbacks": [recorder]}))
        assert next(stream).text == "and"
        recorder.close(abandon=recorder is cut_off)
    assert "".join(chunk.text for chunk in streams[0]) == " so on"
    with pytest.raises(Abandoned):
        next(streams[1])


CANCELLED = {"world": {"status": "cancelled"}}
IN_TURN = {"timeout": TIMEOUT, "concurrency": 1}


def slow_then(second):
    return [{"id": text, "input": text, "expected": CANCELLED} for text in ("slow", second)]


def verdicts(run):
    return [result.verdict for result in run.results]


def late_writer(kind, shop, may_write):
    """An agent that cancels at once, never, or, for "slow", when it may."""

    def work(text):
        if text == "slow":
            may_write()
        if text != "idle":
            shop["status"] = "cancelled"
        return "Done."

    async def in_task(text):
        return await asyncio.shield(asyncio.create_task(asyncio.to_thread(work, text)))

    def node(state):
        return {"messages": [("ai", work(state["messages"][-1].text))]}

    return {"function": work, "task": in_task, "graph": line(node)}[kind]


def shared_world(shop):
    def world(case):
        shop["status"] = "pending"
        return World(lambda: dict(shop))

    return world


@pytest.mark.lengthy
@pytest.mark.parametrize("kind", ["function", "task", "graph"])
@pytest.mark.parametrize(("second", "verdict"), [("idle", "fail"), ("quick", "pass")])
def test_the_next_trial_waits_for_a_late_write(kind, second, verdict, clock):
    shop = {}
    agent = late_writer(kind, shop, lambda: clock.skip() or time.sleep(0.3))
    run = evaluate(agent, slow_then(second), world=shared_world(shop), **IN_TURN)
    assert (verdicts(run), run.summary.warnings) == (["fail", verdict], [])


@pytest.mark.lengthy
def test_no_trial_is_scored_on_a_shared_world_until_hung_work_ends(clock, monkeypatch):
    hurried = SimpleNamespace(monotonic=count(step=TIMEOUT / 3).__next__, sleep=time.sleep)
    monkeypatch.setattr(sharing, "time", hurried)
    shop, released = {}, threading.Event()
    agent = late_writer("function", shop, lambda: clock.skip() or released.wait())
    world = shared_world(shop)
    try:
        run = evaluate(agent, slow_then("quick"), world=world, **IN_TURN)
    finally:
        released.set()
    assert verdicts(run) == ["fail", "unscored"]
    assert "earlier trial may still be acting" in run.results[1].trace.fault
    wait_until(
        lambda: all(sharing._release_after.__name__ not in t.name for t in threading.enumerate())
    )
    assert verdicts(evaluate(agent, slow_then("quick")[1:], world=world)) == ["pass"]


@pytest.mark.lengthy
def test_hung_work_costs_nothing_where_each_trial_has_its_own_world(clock):
    released = threading.Event()

    def world(case):
        shop = {"status": "pending"}
        agent = late_writer("function", shop, lambda: clock.skip() or released.wait())
        return World(lambda: shop, agent=agent)

    try:
        run = evaluate(None, slow_then("quick"), world=world, **IN_TURN)
    finally:
        released.set()
    assert verdicts(run) == ["fail", "pass"]


class Elsewhere(Agent, Session):
    """Stands for a server, whose work goes on out of sight."""

    runs_here = False

    def __init__(self, clock):
        super().__init__()
        self.clock = clock

    async def open(self, case):
        return self

    async def say(self, given):
        if given == "slow":
            await self.clock.hang()
        return Reply("Done.", calls=[])


@pytest.mark.lengthy
def test_a_timeout_on_a_server_ends_the_turns_of_that_run_only(clock):
    world, cases = shared_world({}), slow_then("idle")
    run = evaluate(Elsewhere(clock), cases, world=world, **IN_TURN)
    assert verdicts(run) == ["fail", "unscored"]
    assert verdicts(evaluate(Elsewhere(clock), cases[1:], world=world)) == ["fail"]


class LastingStore(InMemoryStore):
    """With a `batch` of its own it may keep its items elsewhere, so trials get no copy."""

    def batch(self, ops):
        return super().batch(ops)


@pytest.mark.lengthy
def test_a_late_write_to_a_shared_store_does_not_pass_the_next_case(clock):
    store = LastingStore()

    def node(state):
        if is_slow := state["messages"][-1].text == "slow":
            clock.skip()
        time.sleep(0.3 if is_slow else 0.6)
        if is_slow:
            store.put(("orders",), "A1", {"status": "cancelled"})
        return {"messages": [("ai", "Done.")]}

    graph = StateGraph(MessagesState).add_node(node).add_edge(START, "node").compile(store=store)
    expected = {"store": {"orders": {"A1": {"status": "cancelled"}}}}
    cases = [{"input": text, "expected": expected} for text in ("slow", "idle")]
    assert verdicts(evaluate(graph, cases, **IN_TURN)) == ["fail", "fail"]


def test_a_change_after_the_answer_passes_neither_its_own_case_nor_the_next(monkeypatch):
    def agent(text):
        if text == "late":
            threading.Timer(0.3, shop.update, kwargs={"status": "cancelled"}).start()
        else:
            time.sleep(0.4)
        return "Done."

    monkeypatch.setattr("agent_evals.adapters.interception.unfinished.GRACE_SECONDS", 0)
    shop = {}
    cases = [{"input": "late", "expected": {"world": {}}}, {"input": "idle", "expected": CANCELLED}]
    run = evaluate(agent, cases, world=shared_world(shop), concurrency=1)
    assert (verdicts(run)[0] != "pass", verdicts(run)[1]) == (True, "fail")
