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

import long_traces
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


def loading():
    from agent_evals import Dataset

    with Path("cases.jsonl").open("w") as file:
        file.writelines(json.dumps(row(n)) + "\n" for n in range(100_000))
    started = time.process_time()
    Dataset.load("cases.jsonl")
    return time.process_time() - started


def growth():
    """Each metric's time on a long trace, and that over its time on a quarter of the trace."""
    from agent_evals import Case, Sample, capture
    from agent_evals.metrics.registry import build, split_spec
    from agent_evals.metrics.scoring import score_trace
    from agent_evals.runtime.garbage_collection import gc_paused
    from agent_evals.runtime.threads import run_sync

    def seconds(metric, given):
        sample = Sample(case := Case(**given), capture(None, case))
        chosen = [build(*split_spec(metric))]
        with gc_paused():  # a collection takes as long as the whole heap is large
            return least_cpu(lambda: run_sync(score_trace(sample, chosen)), 5)

    return {
        f"{metric} on {make.__name__}": (
            long := seconds(metric, make(size)),
            long / seconds(metric, make(size // 4)),
        )
        for make, size, metrics in long_traces.WORK
        for metric in metrics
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
    print(f"Dataset.load of 100,000 cases: {measure('loading'):.1f} CPU seconds")
    for name, (spent, ratio) in measure("growth").items():
        print(f"{name}: {spent * 1000:.1f} ms on a long trace, {ratio:.1f} times a quarter of it")


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
    else:
        main()
