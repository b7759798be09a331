"""Running, verdicts, storing, resuming and rescoring, from Python."""

import asyncio
import json
import threading
from pathlib import Path

import pytest
from langchain_openai import ChatOpenAI

from agent_evals import Case, Score, UsageError, aevaluate, evaluate, load_run, metric, rescore
from agent_evals.metrics import ExactMatch
from agent_evals.runner.storage.store import RUNS, find_run

from clock import TIMEOUT
from model_server import fault, in_turn


def cases(number, **more):
    return [
        {"id": f"c{n}", "input": f"q{n}", "expected": {"output": f"Q{n}"}, **more}
        for n in range(number)
    ]


class Counting:
    def __init__(self):
        self.asked = []

    def __call__(self, text):
        self.asked.append(text)
        return text.upper()


def test_a_run_is_stored_and_opens_whole():
    run = evaluate(str.upper, cases(3), out="out")
    loaded = load_run("out")
    assert (loaded.summary, loaded.results) == (run.summary, run.results)
    header = json.loads(Path("out/run.json").read_text())
    assert (header["format"], header["summary"]["verdict"]) == (3, "pass")
    assert header["metrics"]["exact_match"]["fingerprint"] == ExactMatch().fingerprint()


def test_a_newer_format_is_refused():
    path = evaluate(str.upper, cases(1)).path / "run.json"
    path.write_text(json.dumps({"format": 99}))
    with pytest.raises(UsageError, match="upgrade agent-evals"):
        load_run(path)


def test_the_sync_call_works_twice_and_inside_a_loop():
    async def inside():
        return evaluate(str.upper, cases(1)), await aevaluate(str.upper, cases(1))

    runs = [evaluate(str.upper, cases(1)), *asyncio.run(inside())]
    assert [run.summary.verdict for run in runs] == ["pass"] * 3


@pytest.mark.parametrize("is_async", [False, True])
def test_concurrency_is_reached_and_not_passed(is_async):
    running, peak, together = [], [], threading.Barrier(3, timeout=20)

    def agent(text):
        running.append(text)
        together.wait()
        peak.append(len(running))
        together.wait()
        running.remove(text)
        return text.upper()

    async def later(text):
        return await asyncio.to_thread(agent, text)

    assert evaluate(later if is_async else agent, cases(9), concurrency=3).summary.passed == 9
    assert max(peak) == 3


def test_a_hung_agent_times_out_and_the_rest_run(clock):
    release = threading.Event()

    def agent(text):
        if text == "q0":
            clock.skip()
            release.wait()
        return text.upper()

    run = evaluate(agent, cases(3), timeout=TIMEOUT, concurrency=1)
    release.set()
    assert [result.trace.status for result in run.results] == ["timeout", "ok", "ok"]
    assert [result.verdict for result in run.results] == ["fail", "pass", "pass"]


@pytest.mark.parametrize(("status", "requests"), [(429, 2), (503, 2), (401, 1)])
def test_only_a_passing_provider_error_is_retried(server, status, requests):
    server.respond = in_turn(fault(status, headers={"Retry-After": "0"}), "Q0")
    model = ChatOpenAI(model="m", base_url=server.url, api_key="none", max_retries=0)
    run = evaluate(model, cases(1), retries=2)
    assert (len(server.requests), run.summary.passed) == (requests, requests - 1)


@pytest.mark.parametrize(
    "outcome", [lambda: 1 / 0, lambda: float("nan"), lambda: None, lambda: "yes", exit]
)
def test_one_metric_that_breaks_keeps_the_case_from_passing(outcome):
    run = evaluate(str.upper, cases(2), ["exact_match", metric(name="m")(lambda _: outcome())])
    assert [result.verdict for result in run.results] == ["unscored"] * 2
    assert (run.summary.verdict, run.summary.metrics["m"].mean) == ("inconclusive", None)
    assert run.summary.metrics["m"].errors == 2


def test_each_kind_of_metric_function():
    @metric
    async def short(sample):
        return len(sample.trace.output) < 3

    @metric(threshold=1, direction="lower")
    def size(sample):
        return len(sample.trace.output)

    def noted(sample):
        return Score(value=0.5, reason="half", evidence="here")

    (result,) = evaluate(str.upper, [{"input": "hi"}], [short, size, noted]).results
    assert {name: (s.value, s.passed) for name, s in result.scores.items()} == {
        "short": (1, True),
        "size": (2, False),
        "noted": (0.5, None),
    }


@pytest.mark.parametrize(
    ("outcomes", "verdict"),
    [("p" * 9 + "e", "pass"), ("p" * 8 + "fe", "inconclusive"), ("p" * 7 + "ffe", "fail")],
)
def test_the_gate_takes_the_unmeasured_at_its_worst_and_best(outcomes, verdict):
    def judged(sample):
        return {"p": True, "f": False}[sample.trace.output]

    rows = [{"id": n, "output": outcome} for n, outcome in enumerate(outcomes)]
    assert evaluate(None, rows, [judged]).summary.verdict == verdict


def test_a_run_that_checks_nothing_is_inconclusive():
    run = evaluate(str.upper, [{"input": "q"}], ["steps"], gates={"min_pass_rate": 0})
    assert run.summary.verdict == "inconclusive"


def test_turns_are_checked_on_their_own():
    turns = [
        {"input": "a", "expected": {"output": "A"}},
        {"input": "b", "expected": {"output": "A"}},
    ]
    found = evaluate(str.upper, [{"turns": turns}]).results[0].scores["exact_match"]
    assert (found.passed, found.evidence[0].turn) == (False, 1)


def test_expectations_are_checked_unless_they_are_ignored():
    def agent(text):
        return {"output": text.upper(), "tool_calls": []}

    case = {"input": "a", "expected": {"must_include": "z", "output": "A"}}
    run = evaluate(agent, [case], ["loop_free"])
    assert run.summary.verdict == "fail"
    assert list(run.summary.metrics) == ["loop_free", "exact_match", "includes"]
    relaxed = evaluate(agent, [case], ["loop_free"], ignore_expected=["must_include"])
    assert relaxed.summary.verdict == "pass"


def test_filters():
    rows = [{**row, "tags": ["ab"[n % 2]]} for n, row in enumerate(cases(4, split="test"))]
    run = evaluate(str.upper, rows, tags="a", ids=["c0", "c1"], split="test")
    assert [result.case_id for result in run.results] == ["c0"]


def test_an_id_comes_from_the_content_and_not_from_the_recording():
    assert Case(input="a").id == Case(input="a", output="x").id != Case(input="b").id


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([], {}, "no cases"),
        (cases(1) * 2, {}, "already taken"),
        ([{"input": "q", "expected": {"must_inclde": "a"}}], {}, "did you mean 'must_include'"),
        (cases(1), {"metrics": ["exact_mach"]}, "did you mean 'exact_match'"),
        (cases(1), {"metrics": [{"exact_match": {"threshold": 2}}]}, "above the greatest"),
        (cases(1), {"metrics": ["steps", "steps"]}, "two metrics are named"),
        (cases(1), {"gates": {"min_pas_rate": 1}}, "did you mean 'min_pass_rate'"),
        (cases(1), {"tags": ["none"]}, "unknown tag"),
        (cases(1), {"concurrency": 0}, "concurrency"),
    ],
)
def test_bad_input_is_refused_before_the_agent_runs(rows, options, message):
    agent = Counting()
    with pytest.raises(UsageError, match=message):
        evaluate(agent, rows, **options)
    assert agent.asked == []


def test_a_killed_run_resumes_from_its_last_whole_line():
    results = evaluate(Counting(), cases(10), out="out", concurrency=1).path / "results.jsonl"
    lines = results.read_bytes().splitlines(keepends=True)
    results.write_bytes(b"".join(lines[:8]) + lines[8][:40])
    assert load_run("out").summary.verdict == "inconclusive"

    agent = Counting()
    run = evaluate(agent, cases(10), out="out", resume=True)
    assert (sorted(agent.asked), run.summary.passed) == (["q8", "q9"], 10)
    assert len(results.read_bytes().splitlines()) == 10


def test_a_run_is_not_overwritten_or_resumed_with_other_cases():
    evaluate(str.upper, cases(2), out="out")
    with pytest.raises(UsageError, match="already holds a run"):
        evaluate(str.upper, cases(2), out="out")
    with pytest.raises(UsageError, match="cases changed"):
        evaluate(str.upper, cases(3), out="out", resume=True)


def test_rescoring_takes_new_metrics_and_expectations_and_calls_no_agent():
    agent, rows = Counting(), [{"id": "a", "input": "hi", "expected": {"output": "hi"}}]
    run = evaluate(agent, rows)
    assert rescore(run).summary.verdict == "fail"
    assert rescore(run, [ExactMatch(strings="casefold")]).summary.verdict == "pass"
    assert rescore(run, cases=[{**rows[0], "expected": {"output": "HI"}}]).summary.verdict == "pass"
    assert agent.asked == ["hi"]
    with pytest.raises(UsageError, match="its input changed"):
        rescore(run, cases=[{**rows[0], "input": "ho"}])


def test_no_secret_is_stored(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "sk-from-environment")

    def leaky(text, config):
        raise ValueError(f"sk-from-environment {config} postgres://me:hunter2@db/x")

    case = {"input": "q", "config": {"configurable": {"api_key": "sk-from-the-case"}}}
    stored = "".join(path.read_text() for path in evaluate(leaky, [case]).path.glob("*.json*"))
    assert "[redacted]" in stored
    assert "sk-from" not in stored
    assert "hunter2" not in stored


def test_text_that_is_not_valid_unicode_is_stored():
    run = evaluate(lambda _: "half \ud83d", cases(1))
    assert load_run(run.path).results[0].trace.output.startswith("half ")


@pytest.mark.parametrize("name", ["café", "half \ud83d"])
def test_a_header_is_indented_and_keeps_any_text(name):
    run = evaluate(str.upper, cases(1), name=name)
    assert (run.path / "run.json").read_text("utf-8").startswith('{\n  "')
    assert load_run(run.path).header.suite["name"] == name


def test_latest_is_the_run_that_began_last_whatever_its_name():
    case = {"input": "a", "expected": "a"}
    for out in (RUNS / "monday", None, RUNS / "1st-try"):
        run = evaluate(lambda text: text, [case], out=out)
        assert find_run("latest").path == run.path
