"""`repeats: auto` spends trials where the doubt is."""

import random
from collections import Counter
from itertools import cycle
from pathlib import Path
from statistics import fmean

import pytest

from agent_evals import UsageError, evaluate, experiment, load_run, rescore
from agent_evals.analysis.auto_repeats import cases_to_repeat
from agent_evals.analysis.gates import Gates
from agent_evals.analysis.summary import summarise
from agent_evals.analysis.tally import Tally
from agent_evals.runner.subsets import sharded
from agent_evals.runner.suite import Suite

from helpers import write_lines
from judging import criterion, judge_at
from patterned import CASES, Agent
from simulated_repeats import add_trials, simulate

AGAINST = {"max_regression": 0.05}


def auto(agent, before=None, **options):
    baseline = before and evaluate(before, CASES, repeats=8)
    return evaluate(
        agent, CASES, repeats="auto", baseline=baseline, **{"gates": AGAINST, **options}
    )


@pytest.mark.parametrize(
    ("broken", "verdict", "passes"),
    [(0, "pass", 1), (3, "inconclusive", 2), (5, "fail", 2), (15, "fail", 1)],
)
@pytest.mark.lengthy
def test_a_deterministic_agent_costs_at_most_two_passes(broken, verdict, passes):
    agent = Agent(dict.fromkeys(range(broken), "0"))
    run = auto(agent, Agent())
    assert (run.summary.verdict, set(agent.asked.values())) == (verdict, {passes})


@pytest.mark.lengthy
def test_only_cases_that_vary_go_on_and_they_gain_no_weight():
    agent = Agent(enumerate(["0100", "0010", "0001", "0001"]))
    run = auto(agent, Agent(dict.fromkeys(range(4), "1110")))
    assert Counter(agent.asked.values()) == {8: 4, 2: 26}
    assert run.summary.pass_rate == run.summary.metrics["exact_match"].mean == pytest.approx(0.9)
    assert (run.summary.passed, run.summary.total, run.summary.missing) == (60, 84, 0)
    for again in (load_run(run.path), rescore(run)):
        assert (again.summary.pass_rate, again.summary.gates) == (0.9, run.summary.gates)
    stricter = rescore(run, gates={"min_pass_rate": 0.89, "min_mean": {"exact_match": 0.91}})
    assert [gate.verdict for gate in stricter.summary.gates[:2]] == ["pass", "fail"]


@pytest.mark.lengthy
def test_a_case_is_not_rerun_for_having_failed():
    agent = Agent(dict.fromkeys(range(5), "01"))
    auto(agent, Agent(), max_repeats=4)
    assert len(set(agent.asked.values())) == 1


@pytest.mark.lengthy
def test_a_run_that_is_stopped_between_rounds_does_not_pass_and_resumes():
    def stop(result):
        if sum(agent.asked.values()) == 30:
            raise KeyboardInterrupt

    agent = Agent(dict.fromkeys(range(4), "1000"))
    options = {"out": "out", "concurrency": 1, "gates": {"min_pass_rate": 0.95}}
    with pytest.raises(KeyboardInterrupt):
        auto(agent, on_result=stop, **options)
    stopped = load_run("out").summary
    assert (stopped.passed, stopped.missing, stopped.verdict) == (30, 0, "inconclusive")
    run = auto(agent, resume=True, **options)
    assert (run.summary.verdict, len(run.results)) == ("fail", sum(agent.asked.values()))


@pytest.mark.lengthy
def test_variants_are_repeated_until_their_difference_is_settled():
    steady, noisy = Agent(), Agent({n: "0011"[n % 4 :] + "0011"[: n % 4] for n in range(12)})
    variants = {"noisy": {"agent": noisy}, "steady": {"agent": steady}}
    found = experiment(None, CASES, variants, repeats="auto", gates={"min_pass_rate": 0.1})
    assert (found.summary.winner, max(steady.asked.values())) == ("steady", 2)
    assert 1 < max(noisy.asked.values()) < 8


@pytest.mark.lengthy
def test_the_judges_cap_holds_over_all_rounds(server):
    verdicts = cycle(["met", "not_met"])
    server.respond = lambda request: criterion(next(verdicts), "so")
    judge = judge_at(server, max_requests=45, cache=False)
    cases = [{"input": case["input"]} for case in CASES]
    metrics = [{"criteria": {"criteria": "Polite"}}]
    run = evaluate(
        Agent(), cases, metrics, judge=judge, repeats="auto", gates={"min_pass_rate": 0.5}
    )
    assert (len(server.requests), run.summary.judge.requests, run.summary.total) == (45, 45, 60)
    assert run.summary.verdict == "inconclusive"


def test_what_cannot_work_is_refused():
    with pytest.raises(UsageError, match="goes with `repeats: auto`"):
        evaluate(Agent(), CASES, max_repeats=3)
    with pytest.raises(UsageError, match="a number from 1, or `auto`"):
        evaluate(Agent(), CASES, repeats="often")
    with pytest.raises(UsageError, match="needs an agent"):
        evaluate(None, [{"input": "q", "output": "a"}], ["steps"], repeats="auto")
    Path("agent.py").write_text("def answer(text): return text")
    write_lines("cases.jsonl", CASES)
    Path("s.yaml").write_text(
        "{agent: 'agent.py:answer', dataset: cases.jsonl, repeats: auto, max_repeats: 3}"
    )
    with pytest.raises(UsageError, match="in a shard"):
        sharded(Suite.load(Path("s.yaml")).plan(), "1/2")
    assert set(Suite.load(Path("s.yaml"), repeats="2").plan().planned.values()) == {2}


@pytest.mark.slow
def test_false_alarms_power_and_cost_in_simulation():
    same, trials = simulate("all noisy", 0, 600)
    assert (same["fail"] <= 0.02, same["inconclusive"] <= 0.05, trials <= 3) == (True, True, True)
    worse, trials = simulate("all noisy", 0.15, 600)
    assert (worse["fail"] >= 0.9, trials <= 3) == (True, True)


@pytest.mark.slow
def test_the_pass_rate_is_not_biased_by_where_the_trials_went():
    """The doubt never ends here, so that when a run stops plays no part."""
    luck, odds, rates = random.Random(0), {str(n): 0.7 if n < 25 else 0.98 for n in range(50)}, []
    for _ in range(400):
        baseline, run, due = Tally({}, {}), Tally({}, {}, max_repeats=8), list(odds)
        add_trials(baseline, due * 8, odds, luck)
        while due:
            add_trials(run, due, odds, luck)
            due = cases_to_repeat(run, ["pass_rate"], [baseline])
        rates.append(summarise(run, Gates()).pass_rate)
    assert fmean(rates) == pytest.approx(0.84, abs=0.005)


@pytest.mark.lengthy
def test_a_doubt_between_two_later_variants_is_settled_too():
    lucky = Agent({n: "0111" if n < 2 else "1000" for n in range(16)})
    agents = {"old": Agent(dict.fromkeys(range(28), "0")), "lucky": lucky, "good": Agent()}
    variants = {name: {"agent": agent} for name, agent in agents.items()}
    found = experiment(None, CASES, variants, repeats="auto", gates={"min_pass_rate": 0.01})
    assert found.summary.winner == "good"


@pytest.mark.lengthy
def test_a_drop_that_fixed_repeats_would_fail_is_not_let_through():
    agent = Agent(dict.fromkeys(range(4), "0") | {5: "01111111"})
    run = auto(agent, Agent(), gates=AGAINST | {"allow_inconclusive": True})
    assert run.summary.verdict == "inconclusive"
