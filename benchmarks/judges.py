"""Hold each judged metric that has labels against them, on a seeded sample of each set.

    python benchmarks/judges.py DATA --model gpt-4o [--base-url URL] [--limit 10] [--only tau]
    python benchmarks/judges.py DATA --replies benchmarks/judge_replies.jsonl [--half choice]

A server's replies are cached, so a run can be stopped and taken up again, or given a larger limit.
`--replies` replays a file of `{"request": HASH, "reply": ...}`. The requests that it lacks are
written to unanswered.jsonl, with no labels and in the order of their hashes, to be answered blind.

Thresholds are chosen on the half `choice`, for which each possible one is shown.

The model of judge_replies.jsonl answered many requests at a sitting, and gave only the verdicts
that decide a value. It did not answer NoMIRACL, `citations` or `action_faithfulness`. The half
`choice` moved only the threshold of `user_satisfaction`: there, 0.7 failed 12 of 34 liked replies
and 0.5 failed 3. The tau-bench recordings have a policy but no world, and one was unscored.

The table has the counts of SmolLM3-3B (Q4_0), which show only gross faults. For
`action_faithfulness`, a reply is cut to its first paragraph, and a bad record has its write removed
or failing. There 1 good and 4 bad records were unscored, as the model called a sentence supported
and named no call that worked.

    Metric               Good fail  Bad pass  Options
    task_completion      1 of 4     4 of 4    --balanced --half both --longest 5000 --limit 8
    citations            0 of 6     5 of 6    --balanced --longest 1650 --limit 12
    action_faithfulness  1 of 6     0 of 6    --balanced --half both --longest 1150 --limit 12
    user_satisfaction    3 of 6     2 of 6    --balanced --longest 300 --limit 12
    context_consistency  0 of 4     1 of 6    --longest 300 --limit 10
    faithfulness, BEGIN  2 of 7     2 of 3    --longest 300 --limit 10
    context_relevance    0 of 4     2 of 16   --longest 800 --limit 3
"""

import argparse
import hashlib
import json
import tempfile
from itertools import cycle
from pathlib import Path
from random import Random

from citations import case_of, url
from false_reports import failing, is_reported, removed, writes_of
from langchain_core.messages import AIMessage
from scipy.stats import binomtest, bootstrap, mannwhitneyu
from text_engines import FAITHFULNESS, HALVES, document_of, half_of, observations

from agent_evals import Case, Dataset, Judge, evaluate
from agent_evals.metrics import (
    ActionFaithfulness,
    Citations,
    ContextConsistency,
    ContextRelevance,
    Faithfulness,
    TaskCompletion,
    UserSatisfaction,
)

TAU = "agent/tau_airline.jsonl.gz"


def labelled(data, name, half):
    """The records of one half, in a seeded order."""
    cases = Dataset.load(data / name).cases
    Random(0).shuffle(cases := list(cases))
    if name == TAU:  # one run of each task, halved as in false_reports.py
        tasks = {int(case.id.rpartition("-")[2]): case for case in cases}
        return [case for number, case in tasks.items() if number % 2 in HALVES[half]]
    return [case for case in cases if half_of(document_of(case)) in HALVES[half]]


def citing(data, name, half):
    """Each claim, citing its page."""
    for case in labelled(data, name, half):
        page = {"id": case.id, "contexts": case.contexts}
        cited = case_of(f"{case.output.removesuffix('.')} [1].\n\n[1] {url(page)}", [page])
        yield Case(id=case.id, metadata=case.metadata, **cited)


def reporting(data, name, half):
    """The turn of each run's first write: as it is, and with its writes removed or failing.

    The reply is cut to its first paragraph, as a small model takes minutes for a list of details.
    """
    faults = cycle([removed, failing])
    for case in labelled(data, name, half):
        messages = case.messages
        first = min(writes_of(messages), default=None)
        if first and is_reported(messages, first):
            users = [place for place, each in enumerate(messages) if each["role"] == "user"]
            end = min((place for place in users if place > first), default=None)
            turn = messages[max(place for place in users if place < first) : end]
            turn[-1] = turn[-1] | {"content": turn[-1]["content"].partition("\n\n")[0]}
            for label, own in ((1, turn), (0, next(faults)(turn, writes_of(turn)))):
                yield Case(id=f"{case.id} {label}", messages=own, metadata={"label": label})


SETS = [  # a metric, its file, how that is read, and how many records of a half are drawn
    (UserSatisfaction(), "conversation/satisfaction_conture.jsonl", labelled, 60),
    (ContextConsistency(turns="last"), "conversation/consistency_citod.jsonl", labelled, 40),
    *((Faithfulness(), f"{name}.jsonl", labelled, 16) for name in FAITHFULNESS),
    (ContextRelevance(), "rag/relevance_selqa.jsonl", labelled, 20),
    (ContextRelevance(), "rag/relevance_nomiracl_zh.jsonl", labelled, 20),
    (TaskCompletion(), TAU, labelled, 24),
    (Citations(), "rag/faithfulness_wice.jsonl", citing, 20),
    (ActionFaithfulness(), TAU, reporting, 20),
]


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


def sample_of(cases, size, longest, *, balanced):
    """Draw records. A larger sample begins with the smaller one."""
    if longest:
        cases = [case for case in cases if _length(case) <= longest]
    if balanced and all("label" in case.metadata for case in cases):
        good, bad = ([c for c in cases if c.metadata["label"] == label] for label in (1, 0))
        cases = [case for pair in zip(good, bad, strict=False) for case in pair]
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
    parser.add_argument("--balanced", action="store_true", help="as many good records as bad")
    parser.add_argument(
        "--only", nargs="+", default=[""], help="metrics or files whose name holds one"
    )
    options = parser.parse_args()
    replay = options.replies and Replay(options.replies)
    judge = Judge(replay or options.model, base_url=options.base_url, timeout=1800)
    for metric, name, read, size in SETS:
        title = f"{metric.name} on {name}"
        if any(word in title for word in options.only):
            print(title, flush=True)
            size = options.limit or size
            cases = list(read(options.data, name, options.half))
            cases = sample_of(cases, size, options.longest, balanced=options.balanced)
            if cases:
                report(measure(cases, metric, judge), thresholds=options.half == "choice")
    if replay and replay.unanswered:
        rows = ({"request": key, "messages": m} for key, m in sorted(replay.unanswered.items()))
        Path("unanswered.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))


if __name__ == "__main__":
    main()
