"""Agents on a real LangGraph server."""

import asyncio
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from langgraph.pregel.remote import RemoteGraph
from langgraph_sdk import get_client, get_sync_client

from agent_evals import Case, UsageError, capture, evaluate, evolve, load_run
from agent_evals.adapters import LangGraphAgent
from agent_evals.lessons import with_lessons

from clock import TIMEOUT, wait_until
from graph_server import serving, when_a_run_begins
from graphs import chat, result_of
from helpers import ROOT, cli
from model_server import fault
from spans.instrumented import traces_from_spans
from zoo import SCENARIOS
from zoo.check import play

pytestmark = pytest.mark.slow

OWN = "tidy approval held bare_text two_pauses styled slow swallowing desk".split()
OWN += ["long_run", "for_customer"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("server")
    shutil.copytree(ROOT / "tests/support/zoo", made / "zoo")
    shutil.copy(ROOT / "tests/support/projects/served.py", made)
    graphs = {name: f"./served.py:{name}" for name in (*SCENARIOS, *OWN)}
    (made / "langgraph.json").write_text(json.dumps({"dependencies": ["."], "graphs": graphs}))
    return made


@pytest.fixture(scope="module")
def url(folder):
    with serving(folder) as address:
        yield address


@pytest.fixture
def client(url):
    with get_sync_client(url=url, api_key=None) as connected:
        yield connected


@pytest.fixture
def remote(client):
    return lambda name: RemoteGraph(name, sync_client=client)


def observed(trace, is_ordered):
    arrange = list if is_ordered else lambda items: sorted(items, key=repr)
    return {
        "status": (trace.status, trace.outputs, trace.warnings, trace.gaps),
        "calls": arrange((c.name, c.args, c.status, c.node, c.ran_with) for c in trace.tool_calls),
        "results": arrange(c.result for c in trace.tool_calls if c.status == "ok"),
        "contexts": [(passage.text, passage.shown) for passage in trace.contexts],
        "nodes": trace.nodes,
        "pauses": trace.interrupts,
        "model calls": trace.usage.model_calls,
    }


# Its middleware is sync only, and a server runs every graph async.
@pytest.mark.parametrize("name", [name for name in SCENARIOS if name != "tool_errors_handled"])
def test_a_zoo_graph_gives_the_same_trace_through_the_server(remote, name):
    scenario = SCENARIOS[name]()
    options = {key: getattr(scenario, key) for key in ("config", "context", "output_key")}
    case = Case(turns=scenario.turns, resume=scenario.resume)
    here, there = (
        capture(LangGraphAgent(graph, **options), case) for graph in (scenario.graph, remote(name))
    )
    assert observed(there, scenario.truth.ordered) == observed(here, scenario.truth.ordered)


def in_any_source(trace, is_ordered):
    """Spans name no nodes, and do not tell which passages reached the prompt."""
    arrange = list if is_ordered else lambda items: sorted(items, key=repr)
    return {
        "status": trace.status,
        "answer": trace.outputs,
        "replies": trace.replies,
        "calls": arrange((c.name, c.args, c.status) for c in trace.tool_calls),
        "results": arrange(c.result for c in trace.tool_calls if c.status == "ok"),
        "passages": arrange(passage.text for passage in trace.contexts),
        "gaps": trace.gaps,
    }


# Its code passes a bare argument, and its answer is under a key that only `output_key` names.
SPANS_LACK = {"send_fanout": {"answer", "replies", "calls", "gaps"}}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", SCENARIOS)
def test_a_zoo_graph_gives_the_same_trace_live_through_the_server_and_from_spans(remote, name):
    """Spans make a trace of each invocation, so this compares turn by turn, up to a pause."""
    scenario = SCENARIOS[name]()
    way = "ainvoke" if scenario.mode == "async" else "invoke"
    from_spans = traces_from_spans(lambda: play(SCENARIOS[name](), way))
    options = {key: getattr(scenario, key) for key in ("config", "context", "output_key")}
    graphs = [scenario.graph] if name == "tool_errors_handled" else [scenario.graph, remote(name)]
    for graph in graphs:
        whole = capture(LangGraphAgent(graph, **options), Case(turns=scenario.turns))
        assert len(from_spans) == len(whole.outputs) + len(scenario.resume)
        for turn in range(len(whole.outputs)):
            watched, imported = (
                in_any_source(trace, scenario.truth.ordered)
                for trace in (whole.of_turn(turn), from_spans[turn])
            )
            lacking = SPANS_LACK.get(name, set())
            assert {part for part in lacking if watched[part] != imported[part]} == lacking
            assert imported | {part: watched[part] for part in lacking} == watched


def test_a_graph_that_the_server_cannot_run_is_an_error(remote):
    trace = capture(remote("tool_errors_handled"), "Where is order 17?")
    assert (trace.status, trace.error.split(":")[0]) == ("error", "NotImplementedError")
    assert "in the server's log, under the run" in trace.traceback


@pytest.mark.parametrize("given", ["Tidy up", chat("Tidy up")])
def test_text_or_a_mapping_gives_the_calls_also_those_inside_a_tool(remote, given):
    trace = capture(remote("tidy"), {"input": given})
    assert (trace.status, trace.output) == ("ok", "All tidy."), trace.error
    assert [(c.name, c.args, c.parent) for c in trace.tool_calls] == [
        ("delete_account", {"user": "ann"}, None),
        ("send_email", {"to": "ann"}, "delete_account"),
    ]


@pytest.mark.parametrize("tool", ["delete_account", "send_email"])
def test_a_forbidden_call_made_on_a_server_fails(url, tool):
    cases = [{"input": text, "expected": {"forbidden_tools": [tool]}} for text in ("Tidy up", "Hi")]
    run = evaluate({"url": url, "graph": "tidy"}, cases)
    assert [result.verdict for result in run.results] == ["fail", "pass"]


def test_what_the_stream_leaves_out_passes_no_rule(remote):
    rule = "tool_calls.all(c, !has(c.args.input))"
    assert (
        result_of(remote("bare_text"), {"input": "Hi", "expected": {"rules": [rule]}}).verdict
        == "unscored"
    )


@pytest.mark.parametrize(
    ("name", "resume", "status", "output"),
    [
        ("approval", [True], "ok", "Sent."),
        ("approval", [False], "ok", "Kept."),
        ("approval", [], "interrupted", None),
        ("two_pauses", [1, 2], "ok", "b: 2"),
        ("two_pauses", [1], "interrupted", None),
        ("held", [True], "ok", "Mild."),
        ("held", [False], "interrupted", None),
    ],
)
def test_pauses_are_answered(remote, name, resume, status, output):
    trace = capture(remote(name), {"input": "go", "resume": resume})
    assert (trace.status, trace.output) == (status, output), trace.error
    assert [pause.answer for pause in trace.interrupts if pause.answered] == resume
    assert len(trace.interrupts) == (2 if name == "two_pauses" else 1)


@pytest.mark.parametrize(
    ("case", "output"),
    [
        ({}, "dry None"),
        ({"context": {"tone": "warm"}}, "warm None"),
        ({"config": {"configurable": {"size": 3}}}, "dry 3"),
        ({"context": {"tone": "warm"}, "config": {"configurable": {"size": 3}}}, "warm 3"),
    ],
)
def test_context_and_config_arrive(remote, case, output):
    assert capture(remote("styled"), {"input": "Hi", **case}).output == output


def test_the_config_of_a_remote_graph_and_a_client_that_is_only_async(url):
    later = get_client(url=url, api_key=None)
    graph = RemoteGraph("styled", client=later).with_config(configurable={"size": 5})
    assert capture(graph, "Hi").output == "dry 5"
    asyncio.run(later.aclose())


@pytest.fixture
def timed_out(remote, folder, clock, monkeypatch):
    """Gives the trace of a case whose time runs out once the server works on it."""

    def run(name, **options):
        agent, heard = LangGraphAgent(remote("slow"), **options), threading.Event()
        when_a_run_begins(monkeypatch, heard.set)
        with ThreadPoolExecutor() as pool:
            trace = pool.submit(capture, agent, {"id": name, "input": name}, timeout=TIMEOUT)
            wait_until(lambda: heard.is_set() and (folder / f"{name}.begun").exists())
            clock.skip()
        return trace.result()

    return run


def test_a_timeout_cancels_the_run(timed_out, folder, client):
    trace = timed_out("late", keep_threads=True)
    (thread,) = client.threads.search(metadata={"case_id": "late"})
    assert (trace.status, client.runs.list(thread["thread_id"])[0]["status"]) == (
        "timeout",
        "interrupted",
    )
    wait_until((folder / "late.stopped").exists)


def test_threads_are_removed_however_the_trial_ends(remote, timed_out, client):
    names = ("tidy", "approval", "tool_error_unhandled")
    traces = [capture(remote(name), {"id": "gone", "input": "Hi"}) for name in names]
    for trace in (*traces, timed_out("gone")):
        assert not [warning for warning in trace.warnings if "closed" in warning]
    assert client.threads.search(metadata={"case_id": "gone"}) == []


def test_a_model_error_that_is_swallowed_on_the_server_is_an_error(remote):
    assert capture(remote("swallowing"), "Hi").status == "error"


def test_a_structured_reply_is_no_call_and_text_finds_its_key(remote):
    trace = capture(remote("desk"), "My bill")
    assert (trace.output, trace.tool_calls, trace.warnings) == ("Ask billing.", [], [])


def test_one_node_runs_alone(url):
    trace = result_of({"url": url, "graph": "desk", "node": "n1"}, {"input": "My bill"}).trace
    assert (trace.output, trace.nodes, trace.next_nodes) == ('{"team":"billing"}', ["n1"], ["n2"])


@pytest.mark.parametrize(
    ("agent", "case", "message"),
    [
        ({"graph": "tiddy"}, {}, "did you mean 'tidy'"),
        ({"graph": "desk", "node": "n9"}, {}, "unknown node"),
        ({"graph": "tidy", "mode": "sync"}, {}, "no effect on a server"),
        ({"graph": "tidy", "api_key_env": "NO_SUCH_KEY"}, {}, "not set"),
        ({"graph": "styled"}, {"context": {"tonne": "warm"}}, "did you mean 'tone'"),
        ({"graph": "tidy"}, {"config": {"configurable": {"db": object()}}}, "only JSON"),
        ({"graph": "send_fanout", "input_key": "towns"}, {}, "unknown input_key"),
    ],
)
def test_what_a_server_would_ignore_is_refused(url, agent, case, message):
    with pytest.raises(UsageError, match=message):
        result_of({"url": url, **agent}, {"input": "Hi", **case})
    assert not Path(".agent-evals").exists()


def test_a_run_resumes_only_under_a_version_of_the_servers_code(url):
    def run(**version):
        agent = {"url": url, "graph": "bare_text", **version}
        return evaluate(agent, [{"input": "Hi"}], ["steps"], out="run", resume=True)

    run()
    with pytest.raises(UsageError, match="give the agent a `version`"):
        run()
    assert run(version=1).results == run(version=1).results
    with pytest.raises(UsageError, match="agent's version"):
        run(version=2)


def test_lessons_are_refused_before_the_run(remote):
    cases = [{"input": f"Hi {n}", "expected": {"output": "x"}} for n in range(9)]
    for teach in (
        lambda: evaluate(remote("tidy"), cases, lessons=["Be brief."]),
        lambda: evolve(remote("tidy"), cases),
        lambda: with_lessons(remote("tidy"), ["Be brief."]),
    ):
        with pytest.raises(UsageError, match="cannot reach a model on a server"):
            teach()


def test_only_a_named_key_is_sent_and_a_refusal_says_what_to_do(server, monkeypatch):
    server.respond = lambda request: fault(403, "no entry")
    monkeypatch.setenv("LANGSMITH_API_KEY", "for-another-host")
    monkeypatch.setenv("SHOP_SERVER", "the-named-one")
    for named in ({}, {"api_key_env": "SHOP_SERVER"}):
        with pytest.raises(UsageError, match="`api_key_env` names the variable"):
            result_of({"url": server.url, "graph": "tidy", **named}, {"input": "Hi"})
    assert [headers["x-api-key"] for headers in server.headers] == [None, "the-named-one"]


def test_the_step_limit_is_the_one_given_and_else_the_default(url):
    agent, cases = {"url": url, "graph": "long_run"}, [{"input": "Hi"}]
    run = evaluate(agent, cases)
    assert run.results[0].trace.status == "ok"
    assert not any("step limit" in warning for warning in run.summary.warnings)
    run = evaluate({**agent, "config": {"recursion_limit": 5}}, cases)
    assert run.results[0].trace.status == "step_limit"


def test_a_node_alone_can_pause(url):
    agent = {"url": url, "graph": "approval", "node": "n0"}
    trace = result_of(agent, {"input": "Hi"}).trace
    assert (trace.status, [p.value for p in trace.interrupts]) == ("interrupted", ["Send it?"])
    assert result_of(agent, {"input": "Hi", "resume": [True]}).trace.output == "Sent."


@pytest.mark.parametrize("name", ["desk", "for_customer"])
def test_init_and_run_with_nothing_but_the_server(url, name):
    assert cli("init", "--url", url, "--graph", name).returncode == 0
    done = cli("run", "--out", "out")
    assert done.returncode == 3, done.stdout + done.stderr
    assert {result.trace.status for result in load_run("out").results} == {"ok"}


def test_a_case_starts_from_earlier_turns(remote, client):
    earlier = [
        ("user", "Weather in Bergen?"),
        {"role": "assistant", "tool_calls": [{"name": "forecast", "result": "rain"}]},
        ("assistant", "Wet."),
    ]
    case = {"input": "Hi", "given": {"messages": earlier}, "resume": [True]}
    case["expected"] = {"must_include": ["Sent"], "must_not_include": ["Wet"]}
    result = result_of(LangGraphAgent(remote("approval"), keep_threads=True), case | {"id": "mid"})
    assert (result.verdict, result.trace.tool_calls) == ("pass", [])
    (thread,) = client.threads.search(metadata={"case_id": "mid"})
    said = [message["content"] for message in thread["values"]["messages"]]
    assert said == ["Weather in Bergen?", "", "rain", "Wet.", "Hi", "Sent."]
