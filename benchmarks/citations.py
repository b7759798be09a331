"""Hold `citations` against people's labels in WiCE, and time it on a long report.

    python benchmarks/citations.py DATA lexical
    python benchmarks/citations.py DATA local --limit 100 [--only claims|report|faithfulness]

Each claim cites its page, which a search returned among four others. People labelled whether the
page supports it. The three faults are also planted in the claims that they labelled as supported.

A claim gets no verdict if it has half of the support that would pass, and no wrong fact. The report
has 206 claims from both halves, which cite 50 merged pages. It was timed on half of a core. With
`local`, the time is the model's arithmetic: `faithfulness` reads 506 pairs of about 125 tokens,
matrix products take 87% of the time, and at most 15% of the tokens are padding.
"""

import json
import tempfile
import time
from collections import Counter
from random import Random

from text_engines import HALVES, half_of, read_options, report

from agent_evals import evaluate
from agent_evals.metrics import Citations, Faithfulness


def url(row):
    return f"https://example.org/{row['id']}"


def case_of(text, rows):
    pages = [{"url": url(row), "content": "\n".join(row["contexts"])} for row in rows]
    search = {"name": "search", "result": json.dumps(pages)}
    contexts = [page["content"] for page in pages]
    return {
        "input": "Write a report.",
        "output": text,
        "tool_calls": [search],
        "contexts": contexts,
    }


def scores_of(cases, metric, judge):
    cases = [case | {"id": str(number)} for number, case in enumerate(cases)]
    with tempfile.TemporaryDirectory() as folder:
        run = evaluate(None, cases, [metric], judge=judge, out=f"{folder}/run")
        results = sorted(run.results, key=lambda result: result.index)
        return [result.scores[metric.name] for result in results]


def claims(rows, metric, judge, rng):
    def citing(row, fault=None):
        others = rng.sample([each for each in rows if each["contexts"] != row["contexts"]], 5)
        named = {"unsupported": others[0], "not_retrieved": others[4]}.get(fault, row)
        mark = "[2]" if fault == "dangling" else "[1]"
        text = f"{row['output'].removesuffix('.')} {mark}.\n\n## Sources\n\n[1] {url(named)}"
        return case_of(text, rng.sample([row, *others[:4]], 5))

    scores = scores_of(map(citing, rows), metric, judge)
    found = [
        (row["metadata"]["label"], score.details["citations"][0]["support"], score.passed)
        for row, score in zip(rows, scores, strict=True)
        if score.details
    ]
    report("as people labelled them", found, f"{len(rows)} claims")
    good = [row for row in rows if row["metadata"]["label"]]
    for fault in ("unsupported", "not_retrieved", "dangling"):
        scores = scores_of([citing(row, fault) for row in good], metric, judge)
        named = Counter(s.evidence[0].fault if s.passed is False else s.passed for s in scores)
        print(f"planted {fault} in {len(good)}: {dict(named)}")


def long_report(rows, metrics, judge):
    """Time a report of 5,000 words, whose 50 passages each hold the pages of several claims."""
    lines, cited = [], []
    while sum(len(line.split()) for line in lines) < 5000:
        cited.append(rows[len(lines)])
        lines.append(f"{cited[-1]['output'].removesuffix('.')} [{len(lines) % 50 + 1}].")
    pages = [
        {"id": n, "contexts": [text for row in cited[n::50] for text in row["contexts"]]}
        for n in range(50)
    ]
    listed = [f"[{n}] {url(page)}" for n, page in enumerate(pages, 1)]
    case = case_of("\n".join([*lines, "\n## Sources\n", *listed]), pages)
    print(f"{len(lines)} claims, {len(' '.join(case['contexts']).split())} words of passages")
    for metric in metrics:
        metric.bind(judge)  # loads its model
        started = time.process_time()
        (score,) = scores_of([case], metric, judge)
        print(f"{metric.name}: {time.process_time() - started:.1f} CPU seconds, {score.status}")
        if found := score.details.get("citations"):
            outcomes = Counter(
                (row["metadata"]["label"], "in doubt" if c["in_doubt"] else c["fault"] or "right")
                for row, c in zip(cited, found, strict=True)
            )
            print(f"by people's label: {sorted(outcomes.items())}", flush=True)


def main():
    options, judge = read_options(__doc__)
    path = options.data / "rag/faithfulness_wice.jsonl"
    rows = [json.loads(line) for line in path.read_text("utf-8").splitlines()]
    rng, given = Random(0), {"engine": options.engine, "nli": options.nli}
    if options.only in "claims":
        half = [r for r in rows if half_of("\n".join(r["contexts"])) in HALVES[options.half]]
        sample = rng.sample(half, min(options.limit or len(half), len(half)))
        claims(sample, Citations(**given), judge, rng)
    if options.only in "report":
        long_report(rows, [Citations(**given)], judge)
    if options.only in "faithfulness":
        long_report(rows, [Faithfulness(**given)], judge)


if __name__ == "__main__":
    main()
