"""A real team behind FastAPI: its trace equals the ledger that its tools and model keep."""

from pathlib import Path

import pytest
import yaml

from agent_evals import evaluate
from agent_evals.cli.init import init

from helpers import cli
from model_server import ModelServer, fault

pytest.importorskip("fastapi")
pytest.importorskip("langgraph_supervisor")
pytestmark = pytest.mark.lengthy

from desk_service import Ledger, desk, running, team  # noqa: E402

AGENT = {"request": {"text": "$input", "session_id": "$thread"}, "output": "reply.text"}


@pytest.fixture(scope="module")
def served():
    ledger = Ledger()
    with ModelServer() as models, running(desk(team(models.url, ledger))) as url:
        yield url, ledger, models


@pytest.fixture
def service(served):
    url, ledger, models = served
    models.respond = ledger.model
    ledger.calls.clear()
    ledger.replies.clear()
    return url, ledger


@pytest.mark.parametrize("path", ["/chat", "/chat/", "/stream"])
def test_members_calls_and_tokens_equal_the_ledger(service, path):
    url, ledger = service
    agents = ["supervisor", "orders", "supervisor", "supervisor", "billing", "supervisor"]
    expected = {"must_include": ["B2 is refunded"], "agents": agents}
    case = {"turns": ["Find A1", "Refund B2"], "expected": expected}
    (result,) = evaluate(AGENT | {"url": url + path, "messages": "history"}, [case]).results
    trace = result.trace
    assert (result.verdict, trace.gaps, trace.warnings) == ("pass", [], [])
    work = [call for call in trace.tool_calls if not call.handoff]
    assert [(call.agent, call.name, call.args["order"]) for call in work] == ledger.calls
    assert [call.turn for call in work] == [0, 1]
    assert (trace.usage.model_calls, trace.usage.unreported_calls) == (len(ledger.replies), 0)
    assert trace.usage.total_tokens == sum(sent + got for _, sent, got in ledger.replies)
    for name in ("supervisor", "orders", "billing"):
        used = sum(run.usage.total_tokens or 0 for run in trace.members if run.name == name)
        assert used == sum(sent + got for member, sent, got in ledger.replies if member == name)


def test_a_case_can_say_who_should_act(service):
    cases = [
        {"input": "Refund A1", "expected": {"tool_calls": [{"name": "refund", "agent": member}]}}
        for member in ("billing", "supervisor")
    ]
    run = evaluate(AGENT | {"url": service[0] + "/chat", "messages": "history"}, cases)
    assert [result.verdict for result in run.results] == ["pass", "fail"]


def test_a_call_that_the_supervisor_drops_from_its_messages_is_no_pass(service, served):
    _, ledger, models = served
    case = {"input": "Refund A1", "expected": {"forbidden_tools": ["refund"]}}
    with running(desk(team(models.url, ledger, "last_message"))) as url:
        run = evaluate(AGENT | {"url": url + "/chat", "messages": "history"}, [case])
    assert (run.results[0].verdict, len(ledger.calls)) == ("unscored", 1)


@pytest.mark.parametrize(("path", "verdict"), [("/chat", "fail"), ("/stream", "unscored")])
def test_a_crash_is_a_500_or_a_stream_that_breaks_off(served, path, verdict):
    url, _, models = served
    models.respond = lambda request: fault(400)
    case = {"input": "Find A1", "expected": {"must_include": ["Leeds"]}}
    assert evaluate(AGENT | {"url": url + path}, [case]).results[0].verdict == verdict


def test_init_sends_nothing_unless_it_may_probe(service):
    url, ledger = service
    init(url=url)
    agent = yaml.safe_load(Path("suite.yaml").read_text())["agent"]
    assert (agent, ledger.replies) == ({"url": url + "/chat", "request": AGENT["request"]}, [])


@pytest.mark.parametrize(("path", "phrase", "code"), [("", "Leeds", 0), ("/stream", "York", 1)])
def test_init_takes_a_service_to_a_true_verdict(service, path, phrase, code):
    init(url=service[0] + path, ask="Find A1", expect=phrase, probe=True)
    agent = yaml.safe_load(Path("suite.yaml").read_text())["agent"]
    assert (agent["output"], agent["messages"]) == ("reply.text", "history")
    done = cli("run")
    assert (done.returncode, "warning" in done.stdout) == (code, False), done.stdout + done.stderr
