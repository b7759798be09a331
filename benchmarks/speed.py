"""Speed and scale, beside the peers: `make bench`. Each measurement has a process of its own."""

import asyncio
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import speed_peers

QUIET = {
    "DEEPEVAL_TELEMETRY_OPT_OUT": "YES",
    "DEEPEVAL_DISABLE_DOTENV": "1",
    "DEEPEVAL_FILE_SYSTEM": "READ_ONLY",
    "RAGAS_DO_NOT_TRACK": "true",
    "LANGSMITH_TRACING": "false",
}
PEERS = ["pydantic_evals", "deepeval", "ragas", "agentevals"]


def row(number, calls=5):
    """One case in ten has a wrong argument."""
    made = [{"name": f"tool_{n % 5}", "args": {"id": number, "n": n}} for n in range(calls)]
    due = [*made[:-1], {**made[-1], "args": {"id": -1}}] if number % 10 == 0 else made
    said = {"input": f"Request {number}", "output": "Done."}
    return {"id": str(number), **said, "tool_calls": made, "expected": {"tool_calls": due}}


def least_cpu(work, times=3):
    spent = []
    for _ in range(times + 1):  # the first warms up
        started = time.process_time()
        work()
        spent.append(time.process_time() - started)
    return min(spent[1:])


def recorded(library):
    return least_cpu(getattr(speed_peers, library)([row(n) for n in range(1000)]))


def capture():
    """Through `evaluate`'s own path, less scoring and storing."""
    sys.path.insert(0, str(Path(__file__).parents[1] / "examples/support"))
    from agent import graph

    from agent_evals import capture
    from agent_evals.adapters import LangGraphAgent

    text, agent = "Please refund order A1006, it is damaged.", LangGraphAgent(graph)
    ways = (lambda: graph.invoke({"messages": [("user", text)]}), lambda: capture(agent, text))
    rounds = [
        [least_cpu(lambda way=way: [way() for _ in range(20)], 1) for way in ways]
        for _ in range(10)
    ]
    return min(watched for _, watched in rounds) / min(bare for bare, _ in rounds)


def throughput(kind):
    from agent_evals import evaluate

    async def later(text):
        await asyncio.sleep(0.2)
        return text

    agent = later if kind == "async" else lambda text: time.sleep(0.2) or text
    cases = [{"input": str(n), "expected": str(n)} for n in range(1000)]
    evaluate(agent, cases[:2])
    started = time.perf_counter()
    evaluate(agent, cases, concurrency=64)
    return 1000 * 0.2 / 64 / (time.perf_counter() - started)


def from_file(size):
    from agent_evals import evaluate

    with Path("cases.jsonl").open("w") as file:
        file.writelines(json.dumps(row(n)) + "\n" for n in range(int(size)))
    evaluate(None, [row(0), row(1)], ["tool_correctness"])
    started = time.process_time()
    evaluate(None, "cases.jsonl", ["tool_correctness"])
    return time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10


def growth():
    """Each metric's time on a long trace, over its time on a tenth of it."""
    from agent_evals import Case, Sample, capture
    from agent_evals.core.threads import run_sync
    from agent_evals.metrics.registry import build
    from agent_evals.metrics.scoring import score_trace

    def with_calls(size):
        case = row(0, size)
        case["tool_calls"] = [
            {**c, "result": "Error" * (n % 9 == 0)} for n, c in enumerate(case["tool_calls"])
        ]
        return case

    def with_turns(size):
        turns = [
            (("user", f"My item{n} is {n}."), ("assistant", f"Fact {n} holds."))
            for n in range(size // 4)
        ]
        phrases = {"must_include": "x", "must_not_include": "y"}
        return {
            "messages": [m for turn in turns for m in turn],
            "contexts": "Fact 1 holds.",
            "expected": phrases,
        }

    def seconds(name, given):
        sample = Sample(case := Case(**given), capture(None, case))
        return least_cpu(lambda: run_sync(score_trace(sample, [build(name, {})])), 2)

    of_calls = "tool_selection argument_correctness tool_correctness tool_efficiency steps"
    of_calls += " redundant_calls loop_free error_recovery"
    of_turns = "includes excludes pii faithfulness answer_relevancy knowledge_retention"
    return {
        name: (long := seconds(name, make(2000)), long / seconds(name, make(200)))
        for names, make in ((of_calls, with_calls), (of_turns, with_turns))
        for name in names.split()
    }


def python(*arguments):
    """The last line that it printed, and its CPU seconds."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=folder,
            env=os.environ | QUIET,
            capture_output=True,
            text=True,
        )
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout.rstrip().rpartition("\n")[2], sum(
        resource.getrusage(resource.RUSAGE_CHILDREN)[:2]
    ) - before


def measure(*arguments):
    return json.loads(python(Path(__file__).absolute(), *arguments)[0])


def main():
    ours = measure("recorded", "ours")
    print(f"1,000 recorded cases: {ours:.3f} CPU seconds")
    for peer in PEERS:
        theirs = measure("recorded", peer)
        print(f"  {peer}: {theirs:.3f}; ours is {ours / theirs:.2f} times that", flush=True)
    print(f"capture: {measure('capture'):.2f} times a bare invoke")
    for kind in ("sync", "async"):
        print(f"200 ms {kind} agent, 64 at once: {measure('throughput', kind):.0%} of the ideal")
    theirs = min(python("-c", "import deepeval")[1] for _ in range(2))
    for arguments in (("-c", "import agent_evals"), ("-m", "agent_evals", "--help")):
        spent = min(python(*arguments)[1] for _ in range(3))
        print(f"{arguments[-1]}: {spent:.2f} CPU s, {spent / theirs:.2f} of deepeval's import")
    (short, _), (long, memory) = measure("from_file", "10000"), measure("from_file", "100000")
    print(f"100,000 cases from a file: {long:.1f} s, {long / short:.1f} times 10,000; {memory} MB")
    for name, (spent, ratio) in measure("growth").items():
        print(f"{name}: {spent * 1000:.1f} ms on a long trace, {ratio:.0f} times a tenth of it")


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
    else:
        main()
