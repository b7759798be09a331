"""Gates, baselines and comparison."""

import json
import random
import subprocess
from pathlib import Path

import pytest
from scipy import stats

from agent_evals import Score, UsageError, compare, evaluate, load_run, metric
from agent_evals.analysis.gates import Gates, regression_gate
from agent_evals.analysis.statistics import holm, paired_test
from agent_evals.analysis.tally import CaseTally, MetricInfo, Tally
from agent_evals.metrics.base import Share

from helpers import ROOT, cli, write_lines


class Given(Share):
    """The recorded answer is the score."""

    def score(self, sample):
        said = sample.trace.output
        return Score.skipped("no") if said == "skip" else float(said)


def run(values, metrics=None, **options):
    rows = [
        {"id": n, "trial": trial, "input": f"q{n}", "output": str(value), "tags": "ab"[n % 2]}
        for n, trials in enumerate(values)
        for trial, value in enumerate(trials if isinstance(trials, list) else [trials])
    ]
    return evaluate(None, rows, metrics or [Given()], **options)


def regression(before, after, metrics=None, **gates):
    gates = {"max_regression": 0.05, **gates}
    return run(after, metrics, gates=gates, baseline=run(before, metrics)).summary


@pytest.mark.parametrize(
    ("values", "gates", "verdict"),
    [
        ([0.7, 0.1], {"min_mean": {"given": 0.4}}, "pass"),
        ([0.8, "skip"], {"min_mean": {"given": 0.8}}, "pass"),
        ([1, "error"], {"min_mean": {"given": 0.5}}, "pass"),
        ([1, "error"], {"min_mean": {"given": 0.8}}, "inconclusive"),
        ([0, "error"], {"min_mean": {"given": 0.8}}, "fail"),
        (["skip"], {"min_mean": {"given": 0}}, "inconclusive"),
        ([0.2, 0.4], {"max_mean": {"given": 0.3}}, "pass"),
        ([0.2, "error"], {"max_mean": {"given": 0.3}}, "inconclusive"),
        ([1, 1, 0.4], {"min_score": {"given": 0.5}}, "fail"),
        ([1, "error"], {"min_score": {"given": 0.5}}, "inconclusive"),
        ([1, 0], {"tags": {"a": {"min_pass_rate": 1}}}, "pass"),
        ([1, 0], {"tags": {"b": {"min_mean": {"given": 0.5}}}}, "fail"),
        ([1, 1], {"tags": {"c": {"min_pass_rate": 0}}}, "inconclusive"),
    ],
)
def test_levels(values, gates, verdict):
    assert run(values, gates=gates).summary.gates[0].verdict == verdict


def test_scores_lost_to_a_crash_are_unmeasured():
    def agent(text):
        return {"output": "A is 1.", "contexts": ["A is 1."]} if text == "a" else 1 / 0

    gates = {"min_mean": {"faithfulness": 0.9}}
    chosen = {"faithfulness": {"engine": "lexical"}}
    summary = evaluate(agent, [{"input": "a"}, {"input": "b"}], chosen, gates=gates).summary
    assert (summary.gates[0].verdict, summary.metrics["faithfulness"].errors) == ("inconclusive", 1)


def test_a_gate_on_an_unknown_metric_is_refused():
    with pytest.raises(UsageError, match="did you mean 'given'"):
        run([1], gates={"min_mean": {"givn": 1}})


def test_with_no_baseline_the_gate_is_not_applied():
    summary = run([1], gates={"max_regression": 0.05}).summary
    assert (summary.verdict, summary.gates[-1].verdict) == ("pass", "not_applied")


@pytest.mark.parametrize(
    ("before", "after", "gates", "verdict", "words"),
    [
        ([1] * 20, [1] * 19 + [0], {}, "pass", "1 to 0.95"),
        ([1] * 20, [1] * 15 + [0] * 5, {}, "fail", "p = 0.031"),
        ([1] * 20, [1] * 18 + [0] * 2, {}, "inconclusive", "repeats"),
        ([1] * 20, [1] * 18 + [0] * 2, {"significance": False}, "fail", "worse"),
        ([1] * 20, [1] * 18 + [0] * 2, {"allow_inconclusive": True}, "pass", "repeats"),
        (
            [1] * 20,
            [1] * 18 + ["error"] * 2,
            {"allow_inconclusive": True},
            "inconclusive",
            "18 of 20",
        ),
        ([1] * 20, [1] * 18 + ["skip"] * 2, {}, "inconclusive", "18 of 20 scored"),
        ([1, 1, 0, 0], [1, 1, "error", "error"], {}, "inconclusive", "2 of 4 scored"),
        ([[1] * 30] * 2, [[0] * 30] * 2, {}, "inconclusive", "noise"),
        ([1], [0], {}, "inconclusive", "noise"),
    ],
)
def test_regression(before, after, gates, verdict, words):
    summary = regression(before, after, **gates)
    assert (summary.verdict, words in summary.gates[0].reason) == (verdict, True)
    let_through = "lets that through" in summary.gates[0].reason
    assert let_through == (verdict == "pass" and "allow_inconclusive" in gates)


@pytest.mark.lengthy
def test_regression_respects_the_direction():
    steps = [
        metric(name="steps", direction="lower", threshold=999)(lambda s: float(s.trace.output))
    ]
    assert regression([10] * 9, [5] * 9, steps).verdict == "pass"
    assert regression([100] * 9, [104] * 9, steps).verdict == "pass"
    assert regression([10] * 9, [12] * 9, steps).verdict == "fail"


def test_changed_cases_and_metrics_are_reported_and_not_compared():
    rows = [{"id": n, "input": q, "output": "1"} for n, q in ((0, "q0"), (1, "other"), (9, "new"))]
    summary = evaluate(None, rows, [Given()], baseline=run([1, 1, 1])).summary
    assert "not compared: 1 added, 1 removed, 1 changed" in summary.gates[-1].reason
    loosened = run([1], [Given(threshold=0)], baseline=run([1])).summary
    assert (loosened.verdict, "fingerprint" in loosened.gates[-1].reason) == ("inconclusive", True)


@pytest.mark.parametrize(
    ("cases", "drop", "least", "most"), [(50, 0, 0, 0.05), (200, 0.15, 0.9, 1)]
)
@pytest.mark.lengthy
def test_false_alarms_and_power_in_simulation(cases, drop, least, most):
    chance = random.Random(1)

    def tally(rate):
        found = {}
        for n in range(cases):
            passed, graded = [float(chance.random() < rate)], [chance.gauss(rate, 0.2)]
            found[str(n)] = CaseTally(
                values={"pass_rate": passed, "same": passed, "graded": graded}
            )
        infos = dict.fromkeys(["same", "graded"], MetricInfo(fingerprint="x"))
        return Tally(infos, dict.fromkeys(found, 1), found)

    verdicts = [regression_gate(Gates(), tally(0.8 - drop), tally(0.8)).verdict for _ in range(400)]
    assert least <= verdicts.count("fail") / 400 <= most


def test_the_statistics_agree_with_scipys_own_tests():
    before, after = [0.5, 0.6, 0.9, 0.4, 0.7], [0.7, 0.65, 0.85, 0.6, 0.9]
    ours, theirs = paired_test(before, after), stats.ttest_rel(after, before)
    assert (2 * ours.p_value, ours.low, ours.high) == pytest.approx(
        (theirs.pvalue, *theirs.confidence_interval())
    )
    exact = paired_test([1] * 7 + [0, 1], [0] * 7 + [1, 1])
    assert 2 * exact.p_value == pytest.approx(stats.binomtest(1, 8).pvalue)
    adjusted = holm({"a": 0.01, "twin": 0.01, "b": 0.04}, {"a": 1, "twin": 1, "b": 2})
    assert adjusted == {"a": 0.02, "twin": 0.02, "b": 0.04}


@pytest.mark.parametrize(
    ("a", "b", "winner", "words"),
    [
        ([0] * 8 + [1], [1] * 9, "b", "b is better"),
        ([0, 0, 1, 1], [1, 1, 1, 0], None, "cases would settle it"),
        ([0.5, 1], [0.5, 1], None, "no difference"),
        ([0], [1], None, "one case"),
        ([1, 1, 0, 0], [1, 1, "error", "error"], None, "no difference (2 of 4 scored)"),
        ([0] * 8 + [1] * 8, [1] * 8 + ["error"] * 8, None, "unmeasured"),
    ],
)
def test_compare(a, b, winner, words):
    found = compare(run(a), run(b))
    assert (found.winner, words in found.metrics["given"].reason) == (winner, True)


@pytest.mark.slow
def test_the_commands():
    run([1] * 10 + [0], out="a")
    run([0] * 9 + [1, 1], out="b")
    assert cli("baseline", "a").returncode == 0
    assert "q0" not in Path("baseline.json").read_text()
    assert cli("gate", "b", "--min", "given=0.1").returncode == 1  # the default pass rate holds
    flags = ["--min", "given=0.1", "--min-pass-rate", "0.1"]
    assert cli("gate", "b", *flags).returncode == 0
    flags += ["--max-regression", "0.05", "--baseline", "baseline.json"]
    assert cli("gate", "b", *flags).returncode == 1
    assert cli("gate", "b", "--min", "given").returncode == 2
    found = json.loads(cli("compare", "baseline.json", "b", "--json").stdout)
    assert (found["winner"], found["fixed"], len(found["broken"])) == ("a", ["10"], 9)
    assert "a is better" in cli("compare", "a", "b").stdout


def test_an_unfinished_run_is_still_held_against_its_baseline():
    path = run([1] * 4, baseline=run([1] * 4), gates={"max_regression": 0}).path / "results.jsonl"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:3]))
    assert "3 of 4 scored" in load_run(path).summary.gates[0].reason


def graded(right, total=40, prefix="case", question="Question"):
    return [
        {
            "id": f"{prefix}-{n}",
            "input": f"{question} {n}",
            "output": str(n < right),
            "expected": "True",
        }
        for n in range(total)
    ]


@pytest.mark.parametrize("drop", [0.05, {"exact_match": 0.05}], ids=str)
@pytest.mark.parametrize("change", [{"prefix": "renamed"}, {"question": "Reworded"}], ids=str)
@pytest.mark.lengthy
def test_few_pairs_do_not_speak_for_the_baseline(change, drop):
    baseline, gates = (
        evaluate(None, graded(40)),
        {"max_regression": drop, "allow_inconclusive": True},
    )

    def gate(kept, right=40):
        cases = graded(right)[:kept] + graded(0, **change)[kept:]
        return evaluate(None, cases, baseline=baseline, gates=gates).summary.gates[-1]

    assert "only 1 of the baseline's 40 cases" in gate(1).reason
    assert [gate(kept).verdict for kept in (1, 20, 21)] == ["inconclusive", "inconclusive", "pass"]
    assert gate(10, right=0).verdict == "fail"


def test_a_shard_answers_for_its_own_part_of_the_baseline():
    evaluate(None, write_lines("cases.jsonl", graded(40)), out="good")
    Path("suite.yaml").write_text("dataset: cases.jsonl\nbaseline: good\n")
    assert cli("run", "--shard", "1/4").returncode == 0


@pytest.mark.parametrize(
    "gates",
    [
        {"max_regression": 5},
        {"max_regression": 1},
        {"max_regression": {"pass_rate": 5}},
        {"max_regression": {"given": 5}},
        {"max_mean": {"given": 5}},
        {"tags": {"a": {"min_score": {"given": 80}}}},
    ],
    ids=str,
)
def test_a_share_given_as_a_percentage_is_refused(gates):
    with pytest.raises(UsageError, match=r"%, write 0\.\d"):
        run([1], gates=gates)


def test_an_amount_may_be_allowed_to_multiply():
    steps = [metric(name="n", direction="lower", threshold=999)(lambda s: float(s.trace.output))]
    assert regression([10] * 9, [29] * 9, steps, max_regression={"n": 2}).verdict == "pass"


def test_a_run_that_was_stored_with_such_a_share_still_opens():
    folder = run([1]).path
    header = json.loads((folder / "run.json").read_text())
    header["suite"]["gates"]["max_regression"], header["summary"] = 5, None
    (folder / "run.json").write_text(json.dumps(header))
    assert load_run(folder).summary.passed == 1


def test_rescore_holds_a_run_against_the_baseline_of_the_suite():
    evaluate(None, graded(40), out="good")
    evaluate(None, write_lines("cases.jsonl", graded(24)), out="worse")
    Path("suite.yaml").write_text(
        "dataset: cases.jsonl\nbaseline: good\ngates: {min_pass_rate: 0.5}"
    )
    done = cli("rescore", "worse", "--suite", "suite.yaml")
    assert (done.returncode, "FAIL max_regression" in done.stdout) == (1, True)


@pytest.mark.parametrize(
    ("answer", "prefix", "code"), [("True", "case", 0), ("False", "case", 1), ("True", "old", 3)]
)
@pytest.mark.slow
def test_evolve_holds_each_split_against_the_baseline_of_the_suite(answer, prefix, code):
    evaluate(None, graded(40, prefix=prefix), out="good")
    write_lines("cases.jsonl", graded(40))
    Path("agent.py").write_text(f"def agent(text):\n    return {answer!r}\n")
    suite = "agent: agent.py:agent\ndataset: cases.jsonl\nbaseline: good\ngates: {min_pass_rate: 0}"
    Path("suite.yaml").write_text(suite)
    done = cli("evolve", "--max-rounds", "0")
    assert (done.returncode, "max_regression: pass_rate" in done.stdout) == (code, True)


@pytest.mark.slow
def test_the_workflow_example():
    assert subprocess.run(["actionlint", ROOT / "examples/github-actions.yml"]).returncode == 0
