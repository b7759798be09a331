"""A real LangGraph server that is busy, or behind a gateway that fails."""

import json
import re
import socket
import threading
from contextlib import contextmanager, suppress

import pytest
from langgraph_sdk import get_sync_client

from agent_evals import evaluate

from clock import TIMEOUT
from graph_server import serving, when_a_run_begins
from graphs import result_of
from helpers import needs

pytestmark = [pytest.mark.slow, needs("langgraph-sdk", "0.4.17")]

GRAPHS = '''
import asyncio

from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph


@tool
async def delete_account() -> str:
    """Delete the account."""
    return "gone"


async def delete(state):
    await asyncio.sleep(0.3)
    await delete_account.ainvoke({})


async def reply(state):
    await asyncio.sleep(float(state["messages"][-1].content))
    return {"messages": [AIMessage("Done.")]}


waits = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply")
deletes = StateGraph(MessagesState).add_sequence([delete, reply]).add_edge(START, "delete")
'''


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    (folder / "graphs.py").write_text(GRAPHS)
    graphs = {name: f"./graphs.py:{name}" for name in ("waits", "deletes")}
    (folder / "langgraph.json").write_text(json.dumps({"dependencies": ["."], "graphs": graphs}))
    with serving(folder, jobs=1) as address:
        yield address


class Gateway:
    """Relays requests to the server, and fails as its attributes say."""

    cuts_at = None  # it drops the client of a run's first stream before these bytes
    replays = True  # whether it passes on the header that asks for missed events
    refuses = None  # a pattern of requests, and the status for them; 0 closes the connection

    def __init__(self, port):
        self.port = port
        self.on_refusal = self.on_stream = lambda: None

    def relay(self, client):
        streams = threading.Event()
        with (
            suppress(OSError),
            client,
            socket.create_connection(("127.0.0.1", self.port)) as server,
        ):
            job = threading.Thread(target=self.send, args=[client, server, streams], daemon=True)
            job.start()
            while data := server.recv(65536):
                if streams.is_set() and self.cuts_at and self.cuts_at in data:
                    # One read may hold the headers and earlier events too.
                    client.sendall(data.partition(self.cuts_at)[0].rpartition(b"event: ")[0])
                    client.shutdown(socket.SHUT_RDWR)
                    return
                client.sendall(data)
                if streams.is_set() and data.startswith(b"HTTP/"):
                    self.on_stream()

    def send(self, client, server, streams):
        with suppress(OSError):
            while data := client.recv(65536):
                if self.refuses and re.match(self.refuses[0], data):
                    self.on_refusal()
                    if status := self.refuses[1]:
                        head = b"HTTP/1.1 %d No\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
                        client.sendall(head % status)
                    client.shutdown(socket.SHUT_WR)
                    continue
                if data.startswith((b"GET", b"POST")):
                    streams.set() if b"/runs/stream " in data else streams.clear()
                server.sendall(data if self.replays else re.sub(b"(?i)last-event-id", b"x", data))
            server.shutdown(socket.SHUT_RDWR)


@contextmanager
def listening(relay):
    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=relay, args=[listener.accept()[0]], daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def gateway(url):
    made = Gateway(int(url.rpartition(":")[2]))
    with listening(made.relay) as made.url:
        yield made


def waiting(seconds, **expected):
    return {"input": str(seconds), "expected": expected or {"must_include": "Done"}}


@pytest.mark.parametrize("seconds", [0, 4], ids=["after the run", "during the run"])
def test_a_call_made_while_the_stream_was_down_is_not_lost(gateway, seconds):
    gateway.cuts_at = b'"delete_account"'
    case = waiting(seconds, forbidden_tools=["delete_account"])
    result = result_of({"url": gateway.url, "graph": "deletes"}, case)
    trace = result.trace
    assert (result.verdict, trace.output, trace.gaps) == ("fail", "Done.", []), trace.error
    assert ([c.status for c in trace.tool_calls], trace.nodes) == (["ok"], ["delete", "reply"])


@pytest.mark.parametrize("seconds", [0, 4], ids=["after the run", "during the run"])
def test_events_that_are_not_sent_again_give_no_pass(gateway, seconds):
    gateway.cuts_at, gateway.replays = b'"delete_account"', False
    case = waiting(seconds, forbidden_tools=["delete_account"])
    result = result_of({"url": gateway.url, "graph": "deletes"}, case)
    assert result.verdict == "unscored"
    assert result.trace.outage or any("did not resend" in gap.reason for gap in result.trace.gaps)


@pytest.mark.parametrize(
    "refusal",
    [
        (rb"POST /threads ", 0),
        (rb"POST \S+/runs/stream", 429),
        (rb"POST \S+/runs/stream", 502),
        (rb"GET \S+/state", 503),
    ],
)
def test_a_server_that_fails_leaves_the_case_unscored_until_it_is_resumed(gateway, refusal):
    agent, gateway.refuses = {"url": gateway.url, "graph": "waits", "version": 1}, refusal
    (result,) = evaluate(agent, [waiting(0)], out="run").results
    assert (result.verdict, result.trace.outage) == ("unscored", True)
    gateway.refuses = None
    assert evaluate(agent, [waiting(0)], out="run", resume=True).summary.verdict == "pass"


def test_a_server_that_fails_while_the_state_is_seeded_is_an_outage(gateway):
    gateway.refuses = rb"POST \S+/runs/wait", 502
    case = {**waiting(0), "given": {"state": {"messages": ["Hi"]}}}
    assert result_of({"url": gateway.url, "graph": "waits"}, case).unfinished


def test_time_that_runs_out_while_the_stream_is_down_is_not_the_agents(gateway, clock):
    gateway.cuts_at, gateway.refuses = b'"delete_account"', (rb"GET \S+/stream", 502)
    pauses = iter([TIMEOUT])
    gateway.on_refusal = lambda: clock.skip(next(pauses, 0))
    result = result_of({"url": gateway.url, "graph": "deletes"}, waiting(0), timeout=TIMEOUT)
    assert (result.trace.status, result.verdict) == ("timeout", "unscored")


@pytest.mark.parametrize("turns", [1, 2])
def test_a_stream_that_was_down_in_any_turn_gives_no_latency(gateway, turns):
    gateway.cuts_at = b'"delete_account"'
    case = {"turns": [{"input": "0"}] * turns, "expected": {"must_include": "Done"}}
    metrics = [{"latency": {"threshold": 600}}]
    (result,) = evaluate({"url": gateway.url, "graph": "deletes"}, [case], metrics).results
    assert (result.verdict, result.trace.latency) == ("unscored", None)
    assert (result.trace.output, result.trace.gaps) == ("Done.", [])


def test_an_agent_that_crashes_or_hangs_on_the_server_still_fails(url, clock, monkeypatch):
    agent = {"url": url, "graph": "waits"}
    crashed = result_of(agent, waiting("soon"))
    when_a_run_begins(monkeypatch, clock.skip)
    hung = result_of(agent, waiting(600), timeout=TIMEOUT)
    ended = [(result.trace.status, result.verdict) for result in (crashed, hung)]
    assert ended == [("error", "fail"), ("timeout", "fail")]


def test_waiting_in_the_servers_queue_does_not_fail_the_agent(url, clock, monkeypatch):
    """One run after another takes 20 s, so the last waits for longer than either limit."""
    monkeypatch.setattr("agent_evals.adapters.kinds.servers.QUEUE_SECONDS", 80)
    turn = threading.Semaphore()
    when_a_run_begins(monkeypatch, lambda: clock.skip(20), before=turn.acquire)
    cases = [{"id": f"c{n}", **waiting(0)} for n in range(6)]
    cases[-1]["given"] = {"state": {"messages": ["Hi"]}}
    agent = {"url": url, "graph": "waits"}
    run = evaluate(agent, cases, timeout=60, on_result=lambda _: turn.release())
    assert [result.verdict for result in run.results] == ["pass"] * 6
    assert all(20 < result.trace.latency < 60 for result in run.results)


def test_a_queue_that_never_moves_ends_as_unscored(url, gateway, clock):
    gateway.on_stream = lambda: clock.skip(3 * TIMEOUT)
    with get_sync_client(url=url, api_key=None) as client:
        thread = client.threads.create()["thread_id"]
        other = client.runs.create(thread, "waits", input={"messages": ["600"]})
        result = result_of({"url": gateway.url, "graph": "waits"}, waiting(0), timeout=TIMEOUT)
        client.runs.cancel(thread, other["run_id"], wait=True)
    assert (result.verdict, "queue did not move" in result.trace.error) == ("unscored", True)
