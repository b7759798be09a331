"""`repeats: auto` on made-up verdicts, through the rules that a real run uses."""

import random
from collections import Counter
from statistics import fmean

from agent_evals.analysis.auto_repeats import cases_to_repeat, undecided_in_gates
from agent_evals.analysis.gates import Gates
from agent_evals.analysis.summary import summarise
from agent_evals.analysis.tally import PASS_RATE, CaseTally, Tally

GATES = Gates(max_regression=0.05)

# Each gives a case's chance of passing. None is under 0.15, so that every case can lose that much.
AGENTS = {
    "all noisy": lambda luck: luck.uniform(0.2, 1),
    "coin flips": lambda luck: luck.uniform(0.4, 0.7),
    "mostly passing": lambda luck: luck.uniform(0.7, 1),
    "half steady": lambda luck: luck.choice([1, luck.uniform(0.3, 0.9)]),
}


def add_trials(tally, case_ids, odds, luck):
    for case_id in case_ids:
        case = tally.cases.setdefault(case_id, CaseTally(values={PASS_RATE: []}))
        case.values[PASS_RATE].append(float(luck.random() < odds[case_id]))
        tally.planned[case_id] = len(case.values[PASS_RATE])
        tally.done += 1


def one_run(odds, drop, luck):
    baseline, run = Tally({}, {}), Tally({}, {}, max_repeats=8)
    add_trials(baseline, list(odds) * 8, odds, luck)
    due, now = list(odds), {case_id: chance - drop for case_id, chance in odds.items()}
    while due:
        add_trials(run, due, now, luck)
        due = cases_to_repeat(run, undecided_in_gates(GATES, run, baseline), [baseline])
    return summarise(run, GATES, baseline=baseline)


def simulate(agent, drop, runs):
    """The share of each verdict, and the mean number of trials for a case."""
    luck, summaries = random.Random(f"{agent} {drop}"), []
    for _ in range(runs):
        summaries.append(one_run({str(n): AGENTS[agent](luck) for n in range(50)}, drop, luck))
    verdicts = Counter(summary.verdict for summary in summaries)
    shares = {verdict: verdicts[verdict] / runs for verdict in ("pass", "fail", "inconclusive")}
    return shares, fmean(summary.total / 50 for summary in summaries)


if __name__ == "__main__":
    for agent in AGENTS:
        for drop in (0, 0.15):
            shares, trials = simulate(agent, drop, 2000)
            print(agent, drop, *(f"{k} {v:.1%}" for k, v in shares.items()), f"{trials:.2f} trials")
