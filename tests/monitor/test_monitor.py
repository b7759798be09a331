"""The monitor, its stores and its alerts."""

import asyncio
import json
import subprocess
import sys
import threading
import time
from pathlib import Path
from queue import Queue
from uuid import uuid4

import pytest
from langchain.agents import create_agent

from agent_evals import UsageError, capture, load_run, metric
from agent_evals.eval_dd import ObserverAgent
from agent_evals.monitor import Monitor
from agent_evals.monitor.alerts import IDLE_AFTER
from agent_evals.monitor.history import export, trends
from agent_evals.monitor.recording import RunRecorder
from agent_evals.monitor.store import MonitorStore
from agent_evals.web.production import Production

from graphs import line
from helpers import ROOT, cli
from judging import approving, judge_at
from model_server import Http, in_turn
from postgres_server import postgres
from zoo.core import Ask, ScriptedModel
from zoo.parts import weather

GRAPH = create_agent(
    ScriptedModel(script={"go": Ask("weather", {"city": "Oslo"}), "18C": "Mild."}), [weather]
)
ASK, EVENT = {"messages": [("user", "go")]}, {"input": "q", "output": "1"}
given = metric(name="given", threshold=0.5)(lambda sample: float(sample.trace.output))


@pytest.fixture(autouse=True)
def early_in_the_day(monkeypatch):
    """Budgets and counts are by the day, so no test may cross midnight."""
    now, since_midnight = time.time, time.time() % 86_400
    monkeypatch.setattr(time, "time", lambda: now() - since_midnight + 1)


@pytest.fixture(autouse=True)
def patient_with_webhooks(monkeypatch):
    monkeypatch.setattr("agent_evals.monitor.alerts.WEBHOOK_SECONDS", 60)


def stored(place="m.sqlite"):
    store = MonitorStore(place)
    try:
        return export(store, 0, 1e12, Path(uuid4().hex)).results
    finally:
        store.close()


def watching(metrics=(given,), **options):
    return Monitor(metrics, **{"store": "m.sqlite", "sample_rate": 1, **options})


async def drain(chunks):
    return [chunk async for chunk in chunks]


@pytest.mark.parametrize(
    "run",
    [
        lambda graph: graph.invoke(ASK)["messages"],
        lambda graph: list(graph.stream(ASK)),
        lambda graph: list(graph.stream(ASK, stream_mode="messages")),
        lambda graph: asyncio.run(graph.ainvoke(ASK))["messages"],
        lambda graph: asyncio.run(drain(graph.astream(ASK))),
    ],
)
def test_a_wrapped_graph_is_unchanged_and_watched(run):
    with watching(["loop_free"]) as monitor:
        assert len(run(monitor.wrap(GRAPH))) == len(run(GRAPH))
    (result,) = stored()
    assert (result.case.input, result.trace.output, result.verdict) == ("go", "Mild.", "pass")
    assert [(str(call), call.status) for call in result.trace.tool_calls] == [
        ('weather(city="Oslo")', "ok")
    ]


def test_the_agents_own_error_passes_through_and_an_evaluation_is_not_disturbed():
    alerts = []
    with watching(alerts=alerts.append) as monitor:
        with pytest.raises(LookupError):
            monitor.wrap(GRAPH).invoke({"messages": ["unknown"]})
        assert len(capture(monitor.wrap(GRAPH), "go").tool_calls) == 1
    assert ([r.trace.status for r in stored()], [a.kind for a in alerts]) == (
        ["error"],
        ["run_error"],
    )


@pytest.mark.lengthy
def test_feedback_is_kept_unsampled_and_masked():
    with watching(sample_rate=0) as monitor:
        monitor.feedback(
            monitor.record({"input": "I am bo@x.example", "output": "1"}),
            comment="Call +44 20 7946 0958",
        )
        monitor.wrap(GRAPH).invoke(ASK, {"run_id": (named := uuid4())})
        assert monitor.last_id == str(named)
        monitor.feedback(named)
        monitor.feedback("long ago")
    assert [(r.case.input, r.verdict) for r in stored()] == [
        ("I am [email]", "fail"),
        ("go", "fail"),
        ("", "fail"),
    ]
    assert stored()[0].scores["user_feedback"].reason == "Call [phone]"
    assert b"bo@x" not in Path("m.sqlite").read_bytes()
    cli("monitor", "m.sqlite", "--export", "week")
    assert "Added 2 cases" in cli("dataset", "add", "golden.jsonl", "--from", "week").stdout
    assert ObserverAgent().process_events(verbose=False, runs=["week"])["events_processed"] == 3


@pytest.mark.lengthy
def test_a_full_queue_drops_and_counts():
    release = threading.Event()
    with watching([lambda _: release.wait()], queue_size=5, workers=1) as monitor:
        assert len({monitor.record(EVENT) for _ in range(50)}) == 50
        release.set()
    stats = monitor.stats
    assert (stats["scored"] in (5, 6), stats["scored"] + stats["dropped"]) == (True, 50)
    (day,) = json.loads(cli("monitor", "m.sqlite", "--json").stdout)["days"].values()
    assert day["counts"]["dropped"] == stats["dropped"]


@pytest.mark.parametrize(
    ("options", "event"),
    [
        ({"store": "."}, EVENT),
        ({"alerts": lambda _: 1 / 0}, {**EVENT, "output": "0"}),
        ({}, {"inptu": 1}),
    ],
)
def test_no_fault_reaches_the_caller(options, event, caplog):
    with watching(**options) as monitor:
        monitor.record(event)
    assert monitor.stats["errors"] >= 1
    assert "in the monitor" in caplog.text


def test_each_alert_goes_out_once_even_across_restarts(server):
    alerts, failing = [], [{"name": "pay", "result": "Error: <!channel>"}] * 3
    for _ in range(2):
        with watching(alerts=[alerts.append, server.url], window=3, workers=1) as monitor:
            for output in "111000":
                monitor.record({**EVENT, "output": output})
            monitor.record({**EVENT, "tool_calls": failing})
    assert [alert.kind for alert in alerts] == ["low_score", "falling_mean", "tool_error", "loop"]
    assert [request["kind"] for request in server.requests] == [alert.kind for alert in alerts]
    assert "<" not in server.requests[2]["text"]


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def place(request):
    if request.param == "sqlite":
        yield "m.sqlite"
        return
    with postgres() as url:
        yield url


def process(place, events, budget, then=""):
    program = f"""
import os, time
from agent_evals.monitor import Monitor
time.time = lambda: {time.time()}
with Monitor(["steps"], store={place!r}, sample_rate=1, daily_budget={budget}) as monitor:
    for _ in range({events}):
        monitor.record({EVENT})
    {then}
print(monitor.stats["scored"], monitor.stats["errors"])
"""
    return subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True)


@pytest.mark.lengthy
def test_four_processes_share_one_budget_exactly(place):
    said = [each.communicate()[0].split() for each in [process(place, 30, 50) for _ in range(4)]]
    assert [sum(map(int, column)) for column in zip(*said, strict=True)] == [50, 0]
    assert len(stored(place)) == 50
    page = Production(place)  # its queries work on both kinds of store
    period = page.last_days("2")
    assert (page.trends(period)["changes"], page.conversations(period)["read"]) == ([], 50)


def test_after_a_kill_the_store_has_all_that_was_committed(place):
    then = "while monitor.stats['scored'] < 20: time.sleep(0.001)\n    os.kill(os.getpid(), 9)"
    with process(place, 500, 500, then) as killed:
        assert killed.wait() == -9
    assert len(stored(place)) >= 20


@pytest.mark.slow
def test_the_example_walks_the_circle():
    done = subprocess.run(
        [sys.executable, ROOT / "examples/monitor/circle.py"], capture_output=True, text=True
    )
    assert ("ALERT faithfulness" in done.stdout, "[email]" in Path("golden.jsonl").read_text()) == (
        True,
        True,
    )
    (folder,) = Path(".agent-evals/runs").glob("2*")
    assert (load_run(folder).summary.failed, len(stored(".agent-evals/monitor.sqlite"))) == (1, 3)


@pytest.mark.parametrize("rate", [0, 1])
def test_an_event_keeps_its_input_though_the_caller_adds_to_the_list(rate):
    history, events = [], []
    with watching(["loop_free"], sample_rate=rate) as monitor:
        served = monitor.wrap(GRAPH)
        for text in ("go", "go on"):
            history.append(("user", text))
            served.invoke({"messages": history})
            history.append(("assistant", "later"))
            events.append(monitor.last_id)
        for event in events:
            monitor.feedback(event)
    assert {r.case_id: r.case.input for r in stored()} == dict(
        zip(events, ["go", "go on"], strict=True)
    )


def test_a_failure_stands_after_its_metric_changed():
    with watching(["pii", "loop_free"]) as monitor:
        monitor.record({"input": "q", "output": "Ask bo@x.example"})
    with watching([{"pii": {"allow": ["help@x.example"]}}, "loop_free"]) as monitor:
        monitor.record(EVENT | {"tool_calls": []})
    assert [result.verdict for result in stored()] == ["fail", "pass"]


def test_personal_data_in_calls_and_in_the_judges_words_is_not_stored(server):
    card = "4111 1111 1111 1111"
    server.respond = approving(quality={"accuracy": {"reason": f"it says {card}"}})
    args = {"phone": "4155552671", "user_ssn": 536221234}
    made = {"name": "crm", "args": args, "result": {"notes": f"Card:\n{card}"}}
    with watching(["quality"], judge=judge_at(server)) as monitor:
        monitor.record({**EVENT, "tool_calls": [made]})
    written = str([path.read_bytes() for path in Path().rglob("*") if path.is_file()])
    assert monitor.stats["scored"] == 1
    assert [text for text in (card, "4155552671", "536221234") if text in written] == []


def test_a_webhook_is_tried_again(server):
    server.respond = in_turn(Http(503), Http())
    with watching(alerts=server.url) as monitor:
        monitor.record({"input": "q", "output": "0"})
    assert (len(server.requests), monitor.stats["errors"]) == (2, 0)


def alerts_for(metrics, events, **options):
    """The closed monitor, and its alerts by kind and subject."""
    alerts = []
    with watching(metrics, alerts=alerts.append, **options) as monitor:
        for event in events:
            monitor.record(event)
    found = {(alert.kind, alert.subject): alert.message for alert in alerts}
    assert len(found) == len(alerts)
    return monitor, found


def today():
    store = MonitorStore("m.sqlite")
    (day,) = trends(store, 0, 4e9)["days"].values()
    store.close()
    return day


@metric
def broken(sample):
    raise KeyError("region")


def test_a_judge_that_is_down_is_counted_and_alerted_once(server):
    server.respond = lambda request: Http(503)
    monitor, alerts = alerts_for(["quality"], [EVENT] * 3, judge=judge_at(server, retries=0))
    assert list(alerts) == [("unmeasured", "quality")]
    assert "the judge" in alerts["unmeasured", "quality"]
    assert (monitor.stats["errors"], today()["unmeasured"]) == (3, {"quality": 3})


def test_a_metric_that_raises_is_alerted_and_shown_in_the_trends():
    _, alerts = alerts_for([broken, "pii"], [EVENT] * 3)
    assert list(alerts) == [("unmeasured", "broken")]
    shown = cli("monitor", "m.sqlite", env={"COLUMNS": "200"}).stdout
    assert ("3 unmeasured" in shown, "KeyError: 'region'" in shown) == (True, True)


@pytest.mark.lengthy
def test_a_metric_that_never_applies_is_alerted():
    _, alerts = alerts_for(["cost", "pii"], [EVENT] * 50)
    assert list(alerts) == [("unmeasured", "cost")]


def test_dropped_samples_are_alerted_and_counted_while_scoring_hangs():
    release, alerts = threading.Event(), Queue()
    with watching(
        [lambda _: release.wait()], queue_size=1, workers=1, alerts=alerts.put
    ) as monitor:
        for _ in range(5):
            monitor.record(EVENT)
        alert, counts = alerts.get(timeout=30), today()["counts"]
        release.set()
    assert (alert.kind, alert.subject, alerts.empty()) == ("dropped", "queue", True)
    assert counts["dropped"] >= 1


def test_samples_that_are_left_at_exit_are_alerted(monkeypatch):
    monkeypatch.setattr("agent_evals.monitor.work_queue.LAST_SECONDS", 60)
    release = threading.Event()
    hung = [lambda _: release.wait()]
    _, alerts = alerts_for(hung, [EVENT] * 3, drain_timeout=0, workers=1)
    assert alerts == {("dropped", "exit"): "3 samples had no score yet at exit"}
    assert today()["counts"]["dropped"] == 3
    release.set()


def test_a_spent_budget_is_alerted():
    _, alerts = alerts_for([given], [EVENT] * 4, daily_budget=1)
    assert (list(alerts), today()["counts"]["over_budget"]) == ([("dropped", "daily_budget")], 3)


def test_a_store_that_is_down_is_alerted_without_it():
    _, alerts = alerts_for([given], [EVENT] * 5, store=".")
    assert list(alerts) == [("monitor_fault", "OperationalError")]


def test_feedback_that_comes_while_the_trace_is_made_does_not_make_it_again(monkeypatch):
    recorded, made = RunRecorder.recorded, []

    def slowly(run):
        made.append(run)
        time.sleep(0.2)
        return recorded(run)

    monkeypatch.setattr(RunRecorder, "recorded", slowly)
    with Monitor(["loop_free"], store="m.sqlite", sample_rate=1) as monitor:
        monitor.wrap(GRAPH).invoke(ASK)
        monitor.feedback(monitor.last_id)
    asked = [message.content for message in stored()[0].trace.messages if message.role == "user"]
    assert (asked, len(made)) == (["go"], 1)


def test_an_event_that_cannot_be_read_is_alerted_and_its_feedback_kept():
    alerts = []
    with watching(alerts=alerts.append) as monitor:
        monitor.feedback(monitor.record({"input": "No answer was recorded"}))
    assert [alert.kind for alert in alerts] == ["monitor_fault"]
    assert [result.verdict for result in stored()] == ["fail"]


def test_an_alert_that_cannot_be_sent_shows_in_the_trends(monkeypatch):
    monkeypatch.setattr("agent_evals.monitor.work_queue.LAST_SECONDS", 0)  # as with a slow store
    with watching(alerts=lambda _: 1 / 0) as monitor:
        monitor.record({**EVENT, "output": "0"})
    assert today()["counts"]["errors"] == monitor.stats["errors"] == 1


@pytest.mark.parametrize(("field", "more"), [("run_error", {}), ("error", {"output": "Sorry"})])
def test_a_recorded_run_that_died_raises_a_run_error_and_blames_no_metric(field, more):
    monitor, alerts = alerts_for(["pii"], [{"input": "Hi", field: "the database is down", **more}])
    assert alerts == {("run_error", ""): "the agent failed: the database is down"}
    assert (monitor.stats["errors"], stored()[0].trace.error) == (0, "the database is down")


@pytest.mark.parametrize(
    "invoke", [lambda g, *x: g.invoke(*x), lambda g, *x: asyncio.run(g.ainvoke(*x))]
)
def test_feedback_on_an_unsampled_run_keeps_its_error(invoke):
    with watching(sample_rate=0) as monitor:
        with pytest.raises(LookupError):
            invoke(monitor.wrap(GRAPH), {"messages": ["unknown"]}, {"run_id": (event := uuid4())})
        monitor.feedback(event, comment="It broke")
    (result,) = stored()
    assert (result.trace.status, result.trace.error[:11]) == ("error", "LookupError")


def test_an_unsampled_run_does_not_pass_for_one_that_called_no_tool():
    with watching(sample_rate=0) as monitor:
        monitor.wrap(GRAPH).invoke(ASK)
        monitor.feedback(monitor.last_id, positive=True)
    assert "not sampled" in stored()[0].trace.why_unseen("calls")


def test_an_export_summarises_every_metric():
    dimensions = {
        "private": {"metric": "pii", "weight": 0.5},
        "brief": {"metric": {"length": {"max": 40}}, "weight": 0.5},
    }
    alerts_for(["pii", {"rubric": {"dimensions": dimensions}}], [EVENT] * 3)
    assert cli("monitor", "m.sqlite", "--export", "period").returncode == 0
    summary = json.loads(Path("period/run.json").read_text())["summary"]
    assert {name: m["mean"] for name, m in summary["metrics"].items()} == {"pii": 1, "rubric": 1}
    assert summary["passed"] == 3


def test_an_export_keeps_the_scores_of_an_earlier_event_that_got_feedback():
    with watching() as monitor:
        monitor.feedback(monitor.record(EVENT))
    store = MonitorStore("m.sqlite")
    store.query("UPDATE ae_events SET at = 1")
    (result,) = export(store, 2, 1e12, Path("period")).results
    store.close()
    assert {name: s.value for name, s in result.scores.items()} == {"given": 1, "user_feedback": 0}


@pytest.mark.parametrize(
    ("tokens", "limit", "kinds"),
    [(20_000, None, ["falling_mean"]), (1_100, None, []), (1_100, 0.0026, ["low_score"])],
)
def test_a_cost_that_grows_or_passes_its_limit_is_alerted(tokens, limit, kinds):
    def event(tokens):
        usage = {"prompt_tokens": tokens, "completion_tokens": 0}
        reply = {"role": "assistant", "content": "Hello", "model": "shop-model", "usage": usage}
        return {"messages": [{"role": "user", "content": "Hi"}, reply]}

    cost = {"cost": {"prices": {"shop-model": {"input": 2.5, "output": 10}}, "threshold": limit}}
    _, alerts = alerts_for([cost], [event(1_000)] * 3 + [event(tokens)] * 3, window=3, workers=1)
    assert list(alerts) == [(kind, "cost") for kind in kinds]


def test_long_events_are_read_back_whole(place):
    texts = [" ".join(f"Sentence {n}." for n in range(size)) for size in (500, 600)]
    with watching(store=place, mask=False) as monitor:
        for text in texts:
            monitor.record(EVENT | {"input": text})
    assert sorted(result.case.input for result in stored(place)) == texts


def test_an_agent_that_the_team_lacks_is_refused():
    def wrap(name):
        with watching([{"steps": {"agent": name, "threshold": 3}}]) as monitor:
            return monitor.wrap(line(GRAPH))

    assert wrap("n0").invoke(ASK)["messages"][-1].text == "Mild."
    with pytest.raises(UsageError, match=r"unknown agent 'sales'; the agents are: .*n0"):
        wrap("sales")


@pytest.mark.parametrize(("name", "alerted"), [("sales", True), ("billing", False)])
def test_an_agent_that_no_recorded_event_has_is_alerted(name, alerted):
    said = [{"role": "assistant", "name": each, "content": "Hi"} for each in ("desk", "billing")]
    alerts, check = [], {"required_tools": {"agent": name, "forbidden": ["refund"]}}
    with watching([check], alerts=alerts.append) as monitor:
        for _ in range(IDLE_AFTER):
            monitor.record({"messages": [{"role": "user", "content": "Hi"}, *said]})
    assert ["no agent was called 'sales'" in alert.message for alert in alerts] == [True] * alerted
