"""Real teams, live, on a server and as spans, against the ledger of their tools and model."""

import json
import shutil
from collections import Counter
from pathlib import Path
from threading import Event

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.pregel.remote import RemoteGraph
from langgraph.types import Command, Send
from langgraph_sdk import get_sync_client
from taping import Scripted
from teams import KINDS, REQUEST, Teams, responder

from agent_evals import Case, capture, evaluate
from agent_evals.adapters import export_otlp
from agent_evals.adapters.inspection import roster_of

from graph_server import serving
from graphs import chat, line, react, speaker
from helpers import ROOT
from model_server import Http, ModelServer, in_turn
from spans.instrumented import traces_from_spans

pytestmark = pytest.mark.lengthy

LIBRARIES = {"deep": "deepagents", "supervised": "langgraph_supervisor", "swarm": "langgraph_swarm"}
DONE = f"has done {REQUEST}"
# Each run of a member: its name, its parent, how it got the task, its sender, its task and result.
TREES = {
    "deep": [
        ("researcher", None, "delegation", None, "moons", "researcher has done moons"),
        ("researcher", None, "delegation", None, "tides", "researcher has done tides"),
        ("billing", None, "delegation", None, "A1", "billing has done A1"),
    ],
    "supervised": [
        ("supervisor", None, "route", None, REQUEST, None),
        ("researcher", None, "handoff", "supervisor", REQUEST, f"researcher {DONE}"),
        ("supervisor", None, "route", None, REQUEST, None),
        ("billing", None, "handoff", "supervisor", REQUEST, f"billing {DONE}"),
        ("supervisor", None, "route", None, REQUEST, f"supervisor {DONE}"),
    ],
    "swarm": [
        ("triage", None, "route", None, REQUEST, None),
        ("billing", None, "handoff", "triage", REQUEST, f"billing {DONE}"),
    ],
    "by_hand": [
        ("planner", None, "route", None, REQUEST, f"planner {DONE}"),
        ("office", None, "route", None, REQUEST, f"clerk {DONE}"),
        ("researcher", "office", "route", None, REQUEST, f"researcher {DONE}"),
        ("clerk", "office", "route", None, REQUEST, f"clerk {DONE}"),
        ("billing", "clerk", "delegation", None, "A1", "billing has done A1"),
    ],
}
each_kind = pytest.mark.parametrize("kind", KINDS)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    with ModelServer() as server:
        server.ledger = tmp_path_factory.mktemp("teams") / "ledger.jsonl"
        server.respond = responder(server.ledger)
        yield server


@pytest.fixture
def ledger(model):
    model.ledger.write_text("")
    return lambda: [json.loads(row) for row in model.ledger.read_text().splitlines()]


@pytest.fixture
def graph(model, kind):
    pytest.importorskip(LIBRARIES.get(kind, "langchain"))
    return getattr(Teams(model.url, model.ledger), kind)()


@pytest.fixture(scope="module")
def url(model):
    folder = model.ledger.parent
    shutil.copy(ROOT / "tests/support/teams.py", folder)
    graphs = {kind: f"./teams.py:{kind}" for kind in KINDS}
    (folder / "langgraph.json").write_text(json.dumps({"dependencies": ["."], "graphs": graphs}))
    with serving(folder, TEAM_MODEL=model.url, TEAM_LEDGER=str(model.ledger)) as address:
        yield address


def check(trace, kind, entries):
    assert (trace.status, trace.gaps, trace.warnings) == ("ok", [], [])
    members = trace.members
    name_of = {None: None} | {member.id: member.name for member in members}
    tree = [
        (m.name, name_of[m.parent], m.via, name_of[m.sender], m.asked, m.returned)
        for m in members[1:]
    ]
    assert (sorted(tree[:2]) + tree[2:] if kind == "deep" else tree) == TREES[kind]
    assert [bool(m.parallel) for m in members[1:3]] == [kind == "deep"] * 2
    assert not any(m.parallel for m in members[3:])

    work = [(c.agent, [c.name, c.args]) for c in trace.tool_calls if not c.handoff]
    noted = [(entry["agent"], entry["call"]) for entry in entries if "call" in entry]
    assert sorted(work, key=repr) == sorted(noted, key=repr)
    for call in trace.tool_calls:
        if call.name == "search":  # it stays with the run that was asked for it
            passage = next(p for p in trace.contexts if p.text == call.result)
            assert members[call.member].asked == call.args["query"]
            assert (passage.agent, passage.member) == (call.agent, call.member)
    for message in trace.messages:
        if message.role == "assistant" and " has done " in message.content:
            assert message.content.split()[0] == (message.agent or "lead")

    tokens, replies = Counter(), Counter()
    for entry in (entry for entry in entries if "tokens" in entry):
        tokens[entry["agent"]] += entry["tokens"]
        replies[entry["agent"]] += 1
    assert tokens.total() == trace.usage.total_tokens
    for member in members:
        tokens[member.name or "lead"] -= member.usage.total_tokens or 0
        replies[member.name or "lead"] -= member.steps
        parent = members[member.parent or 0]
        assert parent.start <= member.start < member.end <= parent.end
    assert not any([*tokens.values(), *replies.values()])


@each_kind
def test_a_live_team_matches_its_ledger(graph, kind, ledger):
    worked = [name for name, *_ in TREES[kind] if name != "office"]
    calls = [{"name": "refund", "agent": "billing"}]
    case = {"input": REQUEST, "expected": {"agents": worked, "tool_calls": calls}}
    prices = {"test-model": {"input": 2, "output": 10}}
    metrics = ["steps", "loop_free", "latency", {"cost": {"prices": prices}}]
    run = evaluate(graph, [case], metrics, read_only=["search"])
    (result,), totals = run.results, run.summary.members.values()
    check(result.trace, kind, ledger())
    assert (run.summary.verdict, run.summary.warnings) == ("pass", [])
    assert {name for name, *_ in TREES[kind]} <= roster_of(graph).keys()

    assert sum(each.steps for each in totals) == result.scores["steps"].value
    assert sum(each.usage.total_tokens or 0 for each in totals) == run.summary.usage.total_tokens
    assert sum(each.cost for each in totals) == pytest.approx(result.scores["cost"].value)
    if kind != "deep":  # whose parallel members overlap
        seconds = sum(each.seconds for each in totals)
        assert seconds == pytest.approx(result.scores["latency"].value, abs=1e-4)


@each_kind
def test_its_spans_match_the_ledger(graph, kind, ledger):
    pytest.importorskip("openinference.instrumentation.langchain")
    (trace,) = traces_from_spans(lambda: graph.invoke({"messages": [("user", REQUEST)]}))
    check(trace, kind, ledger())


def test_in_spans_a_member_that_ends_first_does_not_answer_its_twins_call():
    pytest.importorskip("openinference.instrumentation.langchain")
    asked, has_ended = {"tides": Event(), "moons": Event()}, Event()

    @tool
    def search(query: str) -> str:
        """Search."""
        asked[query].set()
        assert (has_ended if query == "moons" else asked["moons"]).wait(60)
        return f"All about {query}"

    def branch(query):
        assert query == "tides" or asked["tides"].wait(60)
        asking = AIMessage("", tool_calls=[{"name": "search", "args": {"query": query}, "id": "1"}])
        model = Scripted(reply=lambda said: "Done" if said[1:] else asking)
        member = react(lambda state: {"messages": [model.invoke(state["messages"])]}, [search])
        member.invoke(chat(query))
        has_ended.set()

    builder = StateGraph(MessagesState).add_node("branch", branch)
    builder.add_conditional_edges(START, lambda _: [Send("branch", q) for q in ("tides", "moons")])
    (trace,) = traces_from_spans(lambda: builder.compile().invoke(chat("Go")))
    found = {call.args["query"]: call.result for call in trace.tool_calls}
    assert found == {"tides": "All about tides", "moons": "All about moons"}


@each_kind
def test_its_export_reads_back_with_its_members(graph, kind, ledger, server):
    proto = pytest.importorskip("opentelemetry.proto.collector.trace.v1.trace_service_pb2")
    from google.protobuf.json_format import MessageToJson

    server.respond = in_turn(Http(body=b""))
    export_otlp(evaluate(graph, [{"input": REQUEST}], ["loop_free"]), f"{server.url}/traces")
    sent = proto.ExportTraceServiceRequest.FromString(server.requests[0])
    Path("sent.json").write_text(MessageToJson(sent))
    trace = evaluate(None, "sent.json", ["loop_free"]).results[0].trace
    if kind == "supervised":  # in a recording, the text that code wrote to hand back is a step
        trace.members[0].steps -= 1
    check(trace, kind, ledger())
    ids = {call.id for call in trace.tool_calls}
    assert all(each.call_id in ids for each in trace.members if each.via == "delegation")


@pytest.mark.parametrize("is_passed_on", [True, False])
def test_spans_tell_a_handoff_from_work_that_also_routes(is_passed_on):
    pytest.importorskip("openinference.instrumentation.langchain")

    @tool
    def close(order: str) -> Command:
        """Close an order, or have it closed."""
        return Command(goto=Send("n1", chat(order if is_passed_on else "Hi")), graph=Command.PARENT)

    graph = line(react(speaker({"name": "close", "args": {"order": "A1"}}), [close]), speaker("Ok"))
    (of_spans,) = traces_from_spans(lambda: graph.invoke(chat("Go")))
    for trace in (capture(graph, "Go"), of_spans):
        assert [call.handoff for call in trace.tool_calls] == [is_passed_on]


@pytest.mark.slow
@each_kind
def test_on_a_server_it_matches_the_ledger(url, kind, ledger):
    with get_sync_client(url=url, api_key=None) as client:
        trace = capture(RemoteGraph(kind, sync_client=client), Case(input=REQUEST))
    check(trace, kind, ledger())
