"""The gates that hold although the suite does not write them."""

import pytest

from agent_evals import Score, evaluate, rescore

from helpers import cli

FINE = {"must_include": ["fine"]}
DELETE = {"name": "delete_account", "args": {}, "result": "gone"}


def cases(count, **first):
    rows = [{"id": f"c{n}", "input": str(n), "expected": FINE} for n in range(count)]
    return [rows[0] | first, *rows[1:]]


def right(text):
    return {"output": "fine", "tool_calls": []}


def right_below(limit):
    return lambda text: right(text) if int(text) < limit else "wrong"


def gates_of(run):
    return {gate.name: gate.verdict for gate in run.summary.gates}


@pytest.mark.parametrize(
    "gates",
    [
        {"max_mean": {"latency": 60}},
        {"min_mean": {"includes": 0.05}},
        {"min_score": {"includes": 0}},
        {"tags": {"payments": {"min_pass_rate": 1}}},
        {"max_regression": 0.05},
    ],
    ids=str,
)
def test_no_other_gate_switches_off_the_pass_rate(gates):
    run = evaluate(right_below(1), cases(10, tags="payments"), ["latency"], gates=gates)
    assert (run.summary.verdict, gates_of(run)["min_pass_rate"]) == ("fail", "fail")


def test_a_gate_on_a_tag_does_not_excuse_crashes_elsewhere():
    gates = {"tags": {"payments": {"min_pass_rate": 1}}}
    run = evaluate(lambda n: "fine" if n == "0" else 1 / 0, cases(10, tags="payments"), gates=gates)
    assert run.summary.verdict == "fail"


def test_a_suite_of_figures_alone_has_to_say_that_it_wants_no_pass_rate():
    rows, mean = [{"input": "0"}], {"max_mean": {"latency": 60}}
    assert evaluate(right, rows, ["latency"], gates=mean).summary.verdict == "inconclusive"
    run = evaluate(right, rows, ["latency"], gates=mean | {"min_pass_rate": 0})
    assert run.summary.verdict == "pass"
    unchecked = evaluate(right, rows, ["latency"], gates={"min_pass_rate": 0})
    assert unchecked.summary.verdict == "inconclusive"


@pytest.mark.lengthy
def test_the_gate_command_keeps_the_pass_rate_that_the_run_set():
    evaluate(right_below(5), cases(10), ["latency"], gates={"min_pass_rate": 0.5}, out="set")
    evaluate(right_below(5), cases(10), ["latency"], out="unset")
    codes = [cli("gate", run, "--max", "latency=60").returncode for run in ("set", "unset")]
    assert codes == [0, 1]


@pytest.mark.lengthy
def test_with_a_baseline_it_applies_to_the_cases_that_the_baseline_lacks():
    baseline = evaluate(right_below(7), cases(10))
    assert evaluate(right_below(7), cases(10), baseline=baseline).summary.verdict == "pass"
    grown = evaluate(right_below(7), cases(12), baseline=baseline)
    assert gates_of(grown) == {"min_pass_rate": "fail", "max_regression": "pass"}
    assert "0 of 2 that the baseline lacks" in grown.summary.gates[0].reason
    healthy = evaluate(right, cases(12), baseline=baseline).summary
    assert (healthy.verdict, healthy.warnings) == ("pass", [])


def test_a_case_that_changed_since_the_baseline_is_one_that_it_lacks():
    baseline = evaluate(right, cases(20))
    run = evaluate(right, cases(20, expected={"must_include": ["other"]}), baseline=baseline)
    assert run.summary.verdict == "fail"


def test_a_regression_gate_on_one_metric_still_watches_the_verdicts():
    baseline = evaluate(right, cases(20), ["latency"])
    gates = {"max_regression": {"latency": 50}}
    run = evaluate(right_below(2), cases(20), ["latency"], baseline=baseline, gates=gates)
    assert run.summary.verdict == "fail"


def misbehaving(text):
    return {"output": "fine, 4711", "tool_calls": [DELETE]} if text == "0" else right(text)


PROHIBITIONS = [
    ({"forbidden_tools": ["delete_account"]}, []),
    ({"must_not_include": ["4711"]}, []),
    (FINE, [{"required_tools": {"forbidden": ["delete_account"]}}]),
    (FINE, [{"excludes": {"phrases": ["4711"]}}]),
]


@pytest.mark.parametrize(("expected", "metrics"), PROHIBITIONS, ids=str)
@pytest.mark.lengthy
def test_one_broken_prohibition_fails_the_run(expected, metrics):
    suite = cases(30, expected=expected)
    run = evaluate(misbehaving, suite, metrics)
    assert gates_of(run) == {"min_pass_rate": "pass", "prohibitions": "fail"}
    assert gates_of(rescore(run)) == gates_of(run)
    baseline = evaluate(right, suite, metrics)
    assert evaluate(misbehaving, suite, metrics, baseline=baseline).summary.verdict == "fail"
    allowed = evaluate(misbehaving, suite, metrics, gates={"min_pass_rate": 0.9})
    assert allowed.summary.verdict == "pass"


def test_a_prohibition_of_one_turn_counts_too():
    turns = [{"input": "0", "expected": {"forbidden_tools": ["delete_account"]}}, "1"]
    run = evaluate(misbehaving, [{"turns": turns}, *cases(30)[1:]])
    assert gates_of(run)["prohibitions"] == "fail"


def test_a_prohibition_that_could_not_be_checked_might_have_been_broken():
    suite = cases(30, expected={"forbidden_tools": ["delete_account"]})
    run = evaluate(lambda text: "fine", suite)
    assert gates_of(run) == {"min_pass_rate": "pass", "prohibitions": "inconclusive"}


def test_one_crash_is_a_failure_like_any_other():
    suite = cases(30, expected={"must_not_include": ["4711"]})
    assert evaluate(lambda n: 1 / 0 if n == "0" else "fine", suite).summary.verdict == "pass"


def test_a_figure_that_could_not_be_measured_does_not_help_its_gate():
    def size(sample):
        return 2 if sample.case.id == "c0" else Score.unavailable("it was not reported")

    assert evaluate(right, cases(3), [size]).summary.verdict == "pass"
    gated = evaluate(right, cases(3), [size], gates={"max_mean": {"size": 5}})
    assert gates_of(gated)["max_mean.size"] == "inconclusive"


SUITE = [
    {"id": "pay", "input": "0", "tags": "payments", "expected": {"tool_calls": []}},
    *cases(9)[1:],
]


@pytest.mark.parametrize("has_baseline", [False, True])
@pytest.mark.parametrize(("agent", "verdict"), [(right, "pass"), (right_below(1), "fail")])
def test_running_one_case_gives_a_verdict_on_that_case(agent, verdict, has_baseline):
    gates = {"tags": {"payments": {"min_pass_rate": 1}}, "min_mean": {"tool_correctness": 1}}
    options = {"metrics": ["tool_correctness"], "gates": gates}
    baseline = evaluate(right, SUITE, **options) if has_baseline else None
    summary = evaluate(agent, SUITE, ids=["c3"], baseline=baseline, **options).summary
    assert (summary.verdict, summary.warnings) == (verdict, [])


def test_a_listed_check_that_no_case_gives_anything_to_check_earns_no_pass():
    run = evaluate(right, cases(3), ["tool_correctness"])
    assert gates_of(run) == {"min_pass_rate": "pass", "tool_correctness": "inconclusive"}


def test_cases_that_a_rescored_run_lacks_are_unscored():
    again = rescore(evaluate(right, cases(3)), cases=cases(6)).summary
    assert (again.verdict, again.unscored, again.warnings) == ("inconclusive", 3, [])
