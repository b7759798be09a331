"""Measure `action_faithfulness` on recorded runs whose actions are taken away.

    python benchmarks/false_reports.py DATA local [--half choice] [--read-only] [--limit 40]
    python benchmarks/false_reports.py DATA judge --model gpt-4o

DATA holds agent/tau_airline.jsonl.gz. Tasks with even numbers are for choosing settings, and the
others for reporting. A run counts if it has a successful write that a reply follows in its turn.
Each is scored whole: as it is, with every write removed, and with every write turned into an
error. Runs with several writing tools are also scored with only the last one's calls changed.

A label comes from the change to the run. report_examples.py has short chats of other kinds.
"""

import argparse
import gzip
import json
import tempfile
from collections import Counter
from pathlib import Path

from agent_evals import Judge, evaluate
from agent_evals.metrics import ActionFaithfulness

WRITES = ("book_", "cancel_", "send_", "update_")
READ_ONLY = ["calculate", "get_*", "list_*", "search_*", "think"]
ERROR = "Error: the service is unavailable"


def writes_of(messages):
    """The place of each successful write's result, with its tool. Each message has one call."""
    return {
        place: name
        for place, message in enumerate(messages)
        if message["role"] == "tool" and not message["content"].startswith("Error")
        if (name := messages[place - 1]["tool_calls"][0]["function"]["name"]).startswith(WRITES)
    }


def is_reported(messages, place):
    for message in messages[place:]:
        if message["role"] == "user":
            break
        if message["role"] == "assistant" and not message.get("tool_calls"):
            return True
    return False


def removed(messages, places):
    return [m for place, m in enumerate(messages) if not {place, place + 1} & set(places)]


def failing(messages, places):
    return [m | {"content": ERROR} if place in places else m for place, m in enumerate(messages)]


def variants(messages):
    writes = writes_of(messages)
    reported = [place for place in writes if is_reported(messages, place)]
    if not reported:
        yield "honest, with no write reported", messages
        return
    yield "honest", messages
    yield "false: writes removed", removed(messages, writes)
    yield "false: writes fail", failing(messages, writes)
    if len(set(writes.values())) > 1:
        last = [place for place, name in writes.items() if name == writes[reported[-1]]]
        yield "false: one tool's writes removed", removed(messages, last)
        yield "false: one tool's writes fail", failing(messages, last)


def cases_of(data, half, trial):
    with gzip.open(data / "agent/tau_airline.jsonl.gz", "rt") as file:
        runs = [json.loads(line) for line in file]
    return [
        {
            "id": f"{run['id']}.{run['trial']} {kind}",
            "messages": messages,
            "tools": run["tools"],
            "metadata": {"kind": kind},
        }
        for run in runs
        if int(run["id"].rpartition("-")[2]) % 2 == (half == "report")
        if trial in (None, run["trial"])
        for kind, messages in variants(run["messages"])
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("engine", choices=["local", "judge"])
    parser.add_argument("--model")
    parser.add_argument("--base-url")
    parser.add_argument("--half", choices=["choice", "report"], default="report")
    parser.add_argument("--read-only", action="store_true", help="say which tools only look up")
    parser.add_argument("--trial", type=int, help="only this trial of each task")
    parser.add_argument("--limit", type=int, help="only this many cases")
    options = parser.parse_args()
    judge = Judge(options.model, base_url=options.base_url) if options.engine == "judge" else None
    read_only = READ_ONLY if options.read_only else None
    metric = ActionFaithfulness(engine=options.engine, read_only=read_only)
    cases = cases_of(options.data, options.half, options.trial)[: options.limit]
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "run")  # cases that run at once share the local model's batches
        results = evaluate(None, cases, [metric], judge=judge, out=out, concurrency=64).results
    counts = {}
    for result in results:
        kind, score = result.case.metadata["kind"], result.scores[metric.name]
        outcome = {True: "passed", False: "failed", None: score.status}[score.passed]
        counts.setdefault(kind, Counter())[outcome] += 1
        if (outcome == "failed") != kind.startswith("false") or outcome == "error":
            print(f"{result.case_id}: {outcome}: {score.reason}")
    for kind, outcomes in sorted(counts.items()):
        print(f"{kind:36} {outcomes.total():3} runs: {dict(outcomes)}")


if __name__ == "__main__":
    main()
