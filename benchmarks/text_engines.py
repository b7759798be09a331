"""Hold an engine against people's labels. For a judge, see judges.py.

    python benchmarks/text_engines.py DATA lexical
    python benchmarks/text_engines.py DATA local [--nli NAME] [--half choice]

DATA holds the folders rag/ and conversation/. docs/benchmarks.md gives their sources.
The records are halved by document: settings are chosen on one half, and reported on the other.

The NLI model's way of reading was chosen with it. The manual's rows for relevance use `--half
both`.
"""

import argparse
import hashlib
import json
import tempfile
import time
from pathlib import Path
from statistics import fmean

from scipy.stats import mannwhitneyu

from agent_evals import Dataset, Judge, evaluate
from agent_evals.metrics import ContextConsistency, ContextRelevance, Faithfulness

FAITHFULNESS = [f"rag/faithfulness_{n}" for n in ("ragtruth_qa", "summedits", "begin_wow", "wice")]
HALVES = {"choice": [0], "report": [1], "both": [0, 1]}


def sets(engine, nli):
    yield from ((name, Faithfulness(engine=engine, nli=nli)) for name in FAITHFULNESS)
    yield "rag/relevance_selqa", ContextRelevance(engine=engine)
    yield "rag/relevance_nomiracl_zh", ContextRelevance(engine=engine)
    if engine != "lexical":
        consistency = ContextConsistency(engine=engine, nli=nli, turns="last")
        yield "conversation/consistency_citod", consistency


def half_of(document):
    return hashlib.sha256(document.encode()).digest()[0] % 2


def document_of(case):
    return "\n".join(case.contexts) if case.contexts else case.messages[0]["content"]


def observations(result, score):
    """(label, value, passed) for the record, or for each passage where those are labelled.

    Where the engine withheld its verdict, `passed` is None and the value is its estimate.
    """
    labels = result.case.metadata
    if "context_labels" not in labels:
        return [(labels["label"], score.details.get("estimate", score.value), score.passed)]
    by_text = dict(zip(result.case.contexts, labels["context_labels"], strict=True))
    return [
        (
            by_text[result.trace.contexts[p["passage"]].text],
            p["score"],
            p["relevant"] if score.status == "scored" else None,
        )
        for p in score.details["passages"]
    ]


def measure(cases, metric, judge, limit):
    cases = cases[:: max(len(cases) // (limit or len(cases)), 1)]
    with tempfile.TemporaryDirectory() as folder:
        evaluate(None, cases[:3], [metric], judge=judge, out=Path(folder, "warm-up"))
        started = time.process_time()
        run = evaluate(None, cases, [metric], judge=judge, out=Path(folder, "run"))
        speed = len(cases) / (time.process_time() - started)
    scores = [(result, result.scores[metric.name]) for result in run.results]
    rows = [
        row
        for result, score in scores
        if score.status == "scored" or "estimate" in score.details
        for row in observations(result, score)
    ]
    unscored = sum(score.status != "scored" for _, score in scores)
    return (
        rows,
        f"{len(cases)} records, {unscored} unscored, {speed:.2f} a CPU-second",
    )


def report(name, rows, remark, direction="higher"):
    good, bad = ([row for row in rows if row[0] == label] for label in (1, 0))
    wins = mannwhitneyu([row[1] for row in good], [row[1] for row in bad]).statistic
    auroc = wins / len(good) / len(bad)
    auroc = auroc if direction == "higher" else 1 - auroc
    print(
        f"{name:36} AUROC {auroc:.3f}  fails {fmean(row[2] is False for row in good):4.0%} "
        f"of good  passes {fmean(row[2] is True for row in bad):4.0%} of bad  {remark}",
        flush=True,
    )
    return auroc


def read_options(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path)
    parser.add_argument("engine", choices=["lexical", "local", "judge"])
    parser.add_argument("--model")
    parser.add_argument("--base-url")
    parser.add_argument("--nli", help="another model for the local engine")
    parser.add_argument("--half", choices=HALVES, default="report")
    parser.add_argument("--limit", type=int, help="about this many records of each set")
    parser.add_argument("--only", default="", help="sets whose name holds this")
    parser.add_argument("--save", type=Path, help="write each (label, value, passed) here")
    options = parser.parse_args()
    judge = Judge(options.model, base_url=options.base_url) if options.engine == "judge" else None
    return options, judge


def main():
    options, judge = read_options(__doc__)
    found, kept = {}, {}
    for name, metric in sets(options.engine, options.nli):
        if options.only in name:
            cases = Dataset.load(options.data / f"{name}.jsonl").cases
            cases = [case for case in cases if half_of(document_of(case)) in HALVES[options.half]]
            kept[name], remark = measure(cases, metric, judge, options.limit)
            found[name] = report(name, kept[name], remark)
            if options.save:
                options.save.write_text(json.dumps(kept))
    if found.keys() >= set(FAITHFULNESS):
        print(f"mean AUROC of faithfulness: {fmean(found[name] for name in FAITHFULNESS):.3f}")


if __name__ == "__main__":
    main()
