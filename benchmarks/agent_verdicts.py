"""Hold our verdicts against the official ones of tau-bench and BFCL.

    python benchmarks/agent_verdicts.py DATA

DATA holds tau_airline.jsonl.gz, bfcl_calls.jsonl.gz and repetition.jsonl.gz. docs/benchmarks.md
gives their sources. Only the `reward` metric and the tallies here read `metadata`, the labels.

The runs are JSON Lines of recordings, with the official verdict in `metadata`. In four of the eight
wrong failures with the suite's `read_only`, a tool refused an unexpected change.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from agent_evals import Run, Sample, evaluate
from agent_evals.metrics import Includes, LoopFree, ToolCorrectness

AIRLINE_READ_ONLY = [
    "get_*",
    "list_*",
    "search_*",
    "calculate",
    "think",
    "transfer_to_human_agents",
]


def score(path: Path, metrics: list[Any] | None = None, **options: Any) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        return evaluate(None, path, metrics, out=folder, **options)


def print_agreement(name: str, run: Run) -> None:
    tally = Counter((r.verdict == "pass", r.case.metadata["label"] == 1) for r in run.results)
    agreed, total = tally[True, True] + tally[False, False], len(run.results)
    print(
        f"{name}: {agreed} of {total} verdicts agree ({agreed / total:.1%}); "
        f"{tally[True, False]} wrong passes, {tally[False, True]} wrong failures"
    )


def reward(sample: Sample) -> bool:
    return bool(sample.case.metadata["label"] == 1)


def main(data: Path) -> None:
    airline = data / "tau_airline.jsonl.gz"
    print_agreement("tau_airline, defaults", score(airline))
    print_agreement("tau_airline, with read_only", score(airline, read_only=AIRLINE_READ_ONLY))
    required = [ToolCorrectness(read_only=AIRLINE_READ_ONLY)]
    print_agreement("tau_airline, expected look-ups required", score(airline, required))
    calls = ToolCorrectness(ignore=AIRLINE_READ_ONLY, failed="ignore")
    print_agreement("tau_airline, tuned", score(airline, [calls, Includes(strings="loose")]))
    print_agreement(
        "bfcl_calls", score(data / "bfcl_calls.jsonl.gz", [ToolCorrectness(strings="loose")])
    )

    rewards = score(airline, [reward], ignore_expected=["tool_calls", "must_include"]).summary
    print(
        "tau_airline rewards:",
        ", ".join(f"pass^{k} {v:.3f}" for k, v in rewards.pass_hat_k.items()),
    )

    loops = score(data / "repetition.jsonl.gz", [LoopFree()]).results
    flagged = [result.case.metadata["label"] for result in loops if result.verdict == "fail"]
    labelled = sum(result.case.metadata["label"] for result in loops)
    print(
        f"repetition: loop_free fails {len(flagged)} of {len(loops)} runs; "
        f"{sum(flagged)} of those are among the {labelled} labelled as repeating"
    )


if __name__ == "__main__":
    if len(sys.argv) != 2 or not Path(sys.argv[1]).is_dir():
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
