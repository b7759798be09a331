"""Simulated users with the rest of the product: caps, resuming, pytest, Ray, the loop, datasets."""

import json
from pathlib import Path

import pytest
import yaml

from agent_evals import Case, Dataset, UsageError, evaluate, evolve, load_run, rescore
from agent_evals.datasets.append import with_scripted_user
from agent_evals.datasets.checks import input_key
from agent_evals.evolution.examples import worked_example
from agent_evals.evolution.reflection import describe_trial

from graph_server import serving
from graphs import Scripted, result_of, write_project
from helpers import ROOT, cli, run_pytest, write_lines
from judging import approving, judge_at
from model_server import fault
from shop_talk import CASE, RULES, SHOP, USER, customer, spoken

CASES = [CASE | {"id": f"c{n}", "user": USER | {"persona": "x" * n}} for n in range(1, 4)]
WITH_TESTS = {"PYTHONPATH": f"{ROOT}:{ROOT / 'tests/support'}"}


def write_suite(server, cases=CASES, limits=None, **settings):
    model = {"model": "test-model", "base_url": server.url, "cache": False, **(limits or {})}
    suite = {"agent": "shop_talk:SHOP", "dataset": "cases.jsonl", "user_model": model}
    Path("suite.yaml").write_text(yaml.safe_dump(suite | settings))
    write_lines("cases.jsonl", cases)
    server.respond = customer


@pytest.mark.parametrize("part", ["user_model", "judge"])
@pytest.mark.lengthy
def test_its_cap_holds_over_a_run_and_its_resuming(server, part):
    server.respond = customer

    def run(cap):
        model = {part: judge_at(server, max_requests=cap, cache=False)}
        return evaluate(SHOP, CASES, concurrency=1, out="out", resume=True, **model).summary

    for _ in range(2):
        summary = run(6)
        assert (summary.passed, summary.missing, len(server.requests)) == (1, 1, 6)
        assert summary.verdict != "pass"
        assert sum("reached max_requests (6)" in each for each in summary.warnings) == 1
    summary = run(14)
    assert (summary.passed, summary.user.requests, len(server.requests)) == (3, 14, 14)


def test_a_judge_that_plays_the_user_has_one_cap_for_both(server):
    server.respond = lambda r: (customer if "customer" in str(r) else approving())(r)

    def run(cap):
        judge = judge_at(server, max_requests=cap, cache=False)
        return evaluate(SHOP, [CASE], ["quality"], judge=judge, out="out", resume=True).summary

    assert (run(4).passed, len(server.requests)) == (0, 4)
    summary = run(5)  # the conversation is whole, and is not held again
    assert (summary.passed, summary.user.requests, summary.judge.requests) == (1, 4, 1)


@pytest.mark.lengthy
def test_a_wrong_key_stops_the_run_which_resumes_and_never_stores_the_key(server):
    key = "hunter-two-two-two"
    server.respond = lambda request: fault(401, f"bad key {key}")
    options = {"user_model": judge_at(server, api_key=key), "out": "out", "concurrency": 1}
    with pytest.raises(UsageError, match="the user's model cannot be used; check the key"):
        evaluate(SHOP, CASES, **options)
    assert len(server.requests) == 1
    assert not any(key in path.read_text() for path in Path("out").glob("*.json*"))
    server.respond = customer
    assert evaluate(SHOP, CASES, resume=True, **options).summary.passed == 3


def test_another_model_cannot_resume_a_run_and_rescoring_needs_none(server):
    server.respond = customer
    evaluate(SHOP, [CASE], user_model=judge_at(server), out="out")
    with pytest.raises(UsageError, match="scenario changed"):
        evaluate(SHOP, [CASE], user_model=judge_at(server, model="other"), out="out", resume=True)
    assert (rescore("out").summary.verdict, len(server.requests)) == ("pass", 4)


def test_what_an_attempt_that_is_run_again_cost_is_kept(server):
    failures = [type("RateLimitError", (Exception,), {"status_code": 429})("slow down")]

    def agent(text):
        return Scripted(replies=[failures.pop() if failures else "So?"]).invoke(text).text

    server.respond = customer
    trace = result_of(agent, CASE, user_model=judge_at(server, cache=False), retries=1).trace
    assert trace.user_usage.requests == len(server.requests) == 5


def test_a_user_or_a_user_model_that_is_not_needed_costs_nothing(server):
    run = evaluate(SHOP, [{"user": {"replies": RULES}}], user_model=judge_at(server))
    assert (run.results[0].trace.ended, run.summary.warnings, server.requests) == ("user", [], [])
    run = evaluate(None, [CASE | {"output": "Hello"}])  # a recording has had its user
    assert (run.results[0].trace.outputs, run.summary.warnings) == (["Hello"], [])


@pytest.mark.lengthy
def test_a_dry_run_counts_its_requests_and_sends_none(server):
    write_suite(server, judge="gpt-4o", metrics=["quality"])
    estimate = json.loads(cli("run", "--dry-run", "--json", env=WITH_TESTS).stdout)
    assert (estimate["user"]["requests"], estimate["judge"]["requests"]) == (12, 3)
    assert server.requests == []


def test_rules_read_the_users_last_message_as_the_input():
    case = {"user": {"replies": RULES}, "expected": {"rules": ["input.startsWith('Yes')"]}}
    assert result_of(SHOP, case).verdict == "pass"


def test_cases_ask_the_same_if_their_users_do():
    keys = [input_key(Case(**case)) for case in (CASE, CASE | {"id": "twin"}, CASES[0])]
    assert keys[0] == keys[1] != keys[2]


def test_no_lesson_is_made_from_a_users_goal_or_facts():
    facts = {"name": 'Kim "Kit" Larsen', "orders": [{"id": "A1001"}], "zip": 90210}
    said = f"Hello.\n{facts['name'].upper()}, of 90210: A1001. {USER['goal']}"
    expected = {"tool_calls": [{"name": "refund", "args": {"order": "A1001"}}]}
    result = result_of(SHOP, {"input": said, "expected": expected})
    result.case.user = Case(user=USER | {"facts": facts}).user
    shown = json.dumps(describe_trial(result)).lower()
    assert "refund" in shown
    assert not any(word in shown for word in ("larsen", "a1001", "90210", "lamp"))
    assert worked_example(result.case) is None


def test_the_loop_learns_from_conversations_within_the_models_cap(server):
    server.respond = customer
    wanted = [case | {"expected": {"must_include": ["welcome"]}} for case in CASES]

    def agent(text):
        return Scripted(replies=["So?"]).invoke(text).text

    model = judge_at(server, max_requests=15, cache=False)
    outcome = evolve(agent, wanted, observer=lambda *_: "Say welcome.", user_model=model)
    assert len(server.requests) == 15
    assert "the user's model reached max_requests (15)" in outcome.model_dump_json()
    assert "Say welcome" not in str(server.requests)


def test_the_loop_without_a_judge_takes_cases_that_have_only_a_user():
    case = {"user": {"replies": RULES}, "expected": {"must_include": ["welcome"]}}
    outcome = evolve(SHOP, [case], max_rounds=1)
    assert (outcome.verdict, outcome.lessons) == ("fail", [])


@pytest.mark.lengthy
def test_a_conversation_is_frozen_into_a_script_that_runs_without_a_model(server):
    server.respond = customer
    failing = CASE | {"id": "failing", "expected": {"forbidden_tools": ["refund"]}}
    write_lines("cases.jsonl", [CASE | {"input": "Money back!"}, failing])
    run = evaluate(SHOP, "cases.jsonl", user_model=judge_at(server), out="out")
    assert "Added 1 case" in cli("dataset", "add", "cases.jsonl", "--from", "out").stdout
    cli("dataset", "add", "cases.jsonl", "--from", "out", "--id", "c")
    new = Dataset.load("cases.jsonl").cases[2:]
    assert [case.user for case in new] == [None, None]
    again = evaluate(SHOP, new[::-1])
    for before, after in zip(run.results, again.results, strict=True):
        assert spoken(after.trace) == [(text, False) for text, _ in spoken(before.trace)]
        assert after.verdict == before.verdict


def test_a_frozen_conversation_lets_the_agent_speak_first_again():
    def agent(text, history):
        return f"Hi {len(history)}"

    user = {"replies": [{"when": "0", "say": "Ho"}, {"when": "never", "say": "No"}]}
    result = result_of(agent, {"input": "", "user": user})
    again = result_of(agent, dict(with_scripted_user(result.case, result.trace)))
    assert again.trace.outputs == result.trace.outputs == ["Hi 0", "Hi 1"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_requests": 9}, "`max_requests` of the user's model cannot hold"),
        ({"max_cost": 1}, "`max_cost` of the user's model cannot hold"),
        ({"model": Scripted(replies=[]), "base_url": None}, "give its name"),
    ],
)
def test_what_cannot_hold_on_ray_is_refused(server, options, message):
    with pytest.raises(UsageError, match=message):
        evaluate("shop_talk:SHOP", [CASE], judge=judge_at(server, **options), executor="ray")


@pytest.mark.slow
def test_on_ray_with_each_kind_of_user(server):
    Path("users.py").write_text("def user(case, said):\n    return None if said else 'Yes'\n")
    users = {"replies": RULES, "path": "users.py:user"}
    others = [CASE | {"id": key, "user": {key: value}} for key, value in users.items()]
    write_suite(server, CASES + others, executor="ray", workers=2, repeats=2)
    done = cli("run", "--out", "out", env=WITH_TESTS)
    assert done.returncode == 0, done.stdout + done.stderr
    assert load_run("out").summary.user.requests == len(set(map(str, server.requests))) == 24


@pytest.mark.slow
def test_shards_merge(server):
    write_suite(server, repeats=2)
    for shard in "12":
        cli("run", "--shard", f"{shard}/2", "--out", shard, env=WITH_TESTS)
    assert cli("merge", "1", "2", "--out", "out").returncode == 0
    assert load_run("out").summary.user.requests == len(server.requests) == 24


@pytest.mark.slow
def test_under_pytest_the_workers_share_its_cap(server, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", WITH_TESTS["PYTHONPATH"])
    write_suite(server)
    assert "3 passed" in run_pytest("suite.yaml").stdout
    server.requests.clear()
    write_suite(server, limits={"max_requests": 6})
    assert "3 failed" in run_pytest("suite.yaml", "-n", "2").stdout
    assert len(server.requests) <= 6


@pytest.mark.slow
def test_an_agent_on_a_server_speaks_first_and_keeps_the_thread(server):
    write_project(
        "builder = StateGraph(MessagesState)\n"
        "builder.add_node('n', lambda s: {'messages': [AIMessage(str(len(s['messages'])))]})\n"
        "graph = builder.add_edge(START, 'n').compile()"
    )
    server.respond = customer
    with serving(Path.cwd()) as url:
        agent = {"url": url, "graph": "app"}
        trace = result_of(agent, CASE | {"input": ""}, user_model=judge_at(server)).trace
    assert (trace.outputs, trace.ended) == (["0", "2", "4"], "user")
