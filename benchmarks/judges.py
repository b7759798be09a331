"""Hold each judged metric that has labels against them, on a seeded sample of each set.

    python benchmarks/judges.py DATA --model gpt-4o [--base-url URL] [--limit 10] [--only tau]
    python benchmarks/judges.py DATA --replies benchmarks/judge_replies.jsonl [--half choice]

A server's replies are cached, so a run can be stopped and taken up again, or given a larger limit.
`--replies` replays a file of `{"request": HASH, "reply": ...}`. The requests that it lacks are
written to unanswered.jsonl, with no labels and in the order of their hashes, to be answered blind.

Thresholds are chosen on the half `choice`, for which each possible one is shown.
"""

import argparse
import hashlib
import json
import tempfile
from pathlib import Path
from random import Random

from langchain_core.messages import AIMessage
from scipy.stats import binomtest, bootstrap, mannwhitneyu
from text_engines import FAITHFULNESS, HALVES, document_of, half_of, observations

from agent_evals import Dataset, Judge, evaluate
from agent_evals.metrics import (
    ContextConsistency,
    ContextRelevance,
    Faithfulness,
    TaskCompletion,
    UserSatisfaction,
)

TAU = "agent/tau_airline.jsonl.gz"
SETS = {  # each with its metric, and how many records of a half are drawn
    "conversation/satisfaction_conture.jsonl": (UserSatisfaction(), 60),
    "conversation/consistency_citod.jsonl": (ContextConsistency(turns="last"), 40),
    **{f"{name}.jsonl": (Faithfulness(), 16) for name in FAITHFULNESS},
    "rag/relevance_selqa.jsonl": (ContextRelevance(), 20),
    "rag/relevance_nomiracl_zh.jsonl": (ContextRelevance(), 20),
    TAU: (TaskCompletion(), 24),
}


class Replay:
    """A chat model that gives the replies in a file, and notes the requests that have none."""

    def __init__(self, path):
        rows = map(json.loads, path.read_text("utf-8").splitlines())
        self.replies, self.unanswered = {row["request"]: row["reply"] for row in rows}, {}

    def invoke(self, messages):
        request = json.dumps(messages)
        key = hashlib.sha256(request.encode()).hexdigest()[:12]
        if key not in self.replies:
            self.unanswered[key] = messages
            raise LookupError(f"no reply to {key}")
        usage = {"input_tokens": len(request), "output_tokens": 0, "total_tokens": len(request)}
        return AIMessage(json.dumps(self.replies[key]), usage_metadata=usage)


def sample_of(data, name, half, size, longest):
    """Draw records of one half. A larger sample begins with the smaller one."""
    cases = Dataset.load(data / name).cases
    Random(0).shuffle(cases := list(cases))
    if name == TAU:  # one run of each task, halved as in false_reports.py
        tasks = {int(case.id.rpartition("-")[2]): case for case in cases}
        cases = [case for number, case in tasks.items() if number % 2 in HALVES[half]]
    else:
        cases = [case for case in cases if half_of(document_of(case)) in HALVES[half]]
    if longest:
        cases = [case for case in cases if _length(case) <= longest]
    return cases[:size]


def _length(case):
    said = [each.get("content") or "" for each in case.messages or () if each["role"] != "system"]
    return len("".join([*said, *(case.contexts or ()), case.output or ""]))


def share(hits, total):
    low, high = binomtest(hits, total).proportion_ci(method="wilson")
    return f"{hits} of {total} ({low:.0%} to {high:.0%})"


def auroc(good, bad):
    return mannwhitneyu(good, bad, method="asymptotic").statistic / len(good) / len(bad)


def report(rows, *, thresholds):
    good, bad = ([row for row in rows if row[0] == label] for label in (1, 0))
    for kind, own, wrong in (("good fail", good, False), ("bad pass", bad, True)):
        if own:
            print(f"  {kind}: {share(sum(row[2] is wrong for row in own), len(own))}")
    if min(len(good), len(bad)) < 2:
        return
    values = [[row[1] for row in own] for own in (good, bad)]
    spread = bootstrap(values, auroc, n_resamples=500, method="percentile", rng=0)
    print("  AUROC {:.2f} ({:.2f} to {:.2f})".format(auroc(*values), *spread.confidence_interval))
    for bar in sorted({row[1] for row in rows}) if thresholds else ():
        fails, passes = sum(v < bar for v in values[0]), sum(v >= bar for v in values[1])
        print(f"  from {bar:.2f}: {fails} good fail, {passes} bad pass")


def measure(cases, metric, judge):
    with tempfile.TemporaryDirectory() as folder:
        run = evaluate(None, cases, [metric], judge=judge, out=f"{folder}/run", concurrency=1)
    scores = [(result, result.scores[metric.name]) for result in run.results]
    unscored = [score.reason for _, score in scores if score.status != "scored"]
    print(f"  {len(cases)} records, {len(unscored)} unscored", *unscored[:3], sep="; ")
    return [row for each in scores if each[1].status == "scored" for row in observations(*each)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--model")
    source.add_argument("--replies", type=Path)
    parser.add_argument("--base-url")
    parser.add_argument("--half", choices=HALVES, default="report")
    parser.add_argument("--limit", type=int, help="this many records of each set")
    parser.add_argument("--longest", type=int, help="only records of at most so many characters")
    parser.add_argument(
        "--only", nargs="+", default=[""], help="sets whose name holds one of these"
    )
    options = parser.parse_args()
    replay = options.replies and Replay(options.replies)
    judge = Judge(replay or options.model, base_url=options.base_url, timeout=1800)
    for name, (metric, size) in SETS.items():
        if any(word in name for word in options.only):
            print(f"{metric.name} on {name}", flush=True)
            size = options.limit or size
            cases = sample_of(options.data, name, options.half, size, options.longest)
            if cases:
                report(measure(cases, metric, judge), thresholds=options.half == "choice")
    if replay and replay.unanswered:
        rows = ({"request": key, "messages": m} for key, m in sorted(replay.unanswered.items()))
        Path("unanswered.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))


if __name__ == "__main__":
    main()
