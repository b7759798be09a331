"""Speed and scale, beside the peers: `make bench`. Each measurement has a process of its own.

`python benchmarks/speed.py ratios` gives only the main ratios, in about three minutes.

Capture adds the callbacks, the trace, patches that follow the agent into threads, tools and HTTP
clients, and a new thread, which lets a timeout leave a hung agent behind. Threads are not reused,
because one trial would find what another had left in a `threading.local`.
"""

import asyncio
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import long_traces
import speed_peers

QUIET = {
    "DEEPEVAL_TELEMETRY_OPT_OUT": "YES",
    "DEEPEVAL_DISABLE_DOTENV": "1",
    "DEEPEVAL_FILE_SYSTEM": "READ_ONLY",
    "RAGAS_DO_NOT_TRACK": "true",
    "LANGSMITH_TRACING": "false",
}
ROOT = Path(__file__).absolute().parents[1]


def row(number, calls=5):
    """One case in ten has a wrong argument."""
    made = [{"name": f"tool_{n % 5}", "args": {"id": number, "n": n}} for n in range(calls)]
    due = [*made[:-1], {**made[-1], "args": {"id": -1}}] if number % 10 == 0 else made
    said = {"input": f"Request {number}", "output": "Done."}
    return {"id": str(number), **said, "tool_calls": made, "expected": {"tool_calls": due}}


def cpu(work):
    started = time.process_time()
    work()
    return time.process_time() - started


def least_cpu(work, times):
    work()  # to warm up
    return min(cpu(work) for _ in range(times))


def take_turns(one, other, rounds):
    """Compare two functions that return CPU seconds. The machine's speed drifts, so they alternate.

    The first round only warms up.
    """
    pairs = [(one(), other()) for _ in range(rounds + 1)][1:]
    ones, others = zip(*pairs, strict=True)
    ratios = [a / b for a, b in pairs]
    return (
        f"{median(ratios):.2f} times ({min(ratios):.2f} to {max(ratios):.2f} in {rounds} rounds; "
        f"best against best {min(ones) / min(others):.2f}); "
        f"{median(ones):.3f} against {median(others):.3f} CPU s"
    )


@cache
def recorded_work(library):
    return getattr(speed_peers, library)([row(n) for n in range(1000)])


def recorded(library):
    return cpu(recorded_work(library))


def capture(model_url=None):
    """Through `evaluate`'s own path, less scoring and storing. With no URL, the model is a stub."""
    sys.path.insert(0, str(ROOT / "examples/support"))
    if model_url:
        os.environ |= {"SUPPORT_MODEL": "m", "OPENAI_API_KEY": "none", "OPENAI_BASE_URL": model_url}
    from agent import graph

    from agent_evals import capture
    from agent_evals.adapters import LangGraphAgent

    def twenty(run):
        return least_cpu(lambda: [run() for _ in range(20)], 1)

    text, agent = "Please refund order A1006, it is damaged.", LangGraphAgent(graph)
    captured = partial(twenty, lambda: capture(agent, text))
    bare = partial(twenty, lambda: graph.invoke({"messages": [("user", text)]}))
    return take_turns(captured, bare, 25)


def capture_with_a_client():
    """The same graph with `ChatOpenAI`. Its server is in this process, and so is not counted."""
    sys.path.append(str(ROOT / "tests/support"))
    from model_server import ModelServer, tool_request

    order = {"order_id": "A1006"}
    refund = order | {"amount": 32, "reason": "damaged"}
    replies = [tool_request("get_order", order), tool_request("refund_order", refund, "2"), "Done."]
    with ModelServer() as server:
        server.respond = lambda request: replies[len(request["messages"]) // 2 - 1]
        return measure(capture, server.url)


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


@cache
def cases_file(size):
    with (path := Path(f"cases-{size}.jsonl")).open("w") as file:
        file.writelines(json.dumps(row(n)) + "\n" for n in range(size))
    return path


def from_file(size):
    from agent_evals import evaluate

    evaluate(None, [row(0), row(1)], ["tool_correctness"])
    return cpu(partial(evaluate, None, cases_file(size), ["tool_correctness"]))


def in_runs_of(size):
    """10,000 cases in all, so that the machine's noise weighs the same for each size of run."""
    return sum(from_file(size) for _ in range(10_000 // size))


def from_file_with_memory(size):
    return from_file(size), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10


def loading():
    from agent_evals import Dataset

    return cpu(partial(Dataset.load, cases_file(100_000)))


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
    """Return the CPU seconds of a Python command."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([sys.executable, *arguments], stdout=subprocess.DEVNULL, check=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def new_process():
    return ProcessPoolExecutor(1, get_context("spawn"))


def measure(function, *arguments):
    with new_process() as process:
        return process.submit(function, *arguments).result()


def side_by_side(function, one, other, rounds):
    """Compare `function(one)` with `function(other)`, each in a process of its own."""
    with new_process() as first, new_process() as second:
        return take_turns(
            lambda: first.submit(function, one).result(),
            lambda: second.submit(function, other).result(),
            rounds,
        )


def ratios():
    print("capture against a bare invoke:", measure(capture), flush=True)
    print("the same with ChatOpenAI on loopback:", capture_with_a_client(), flush=True)
    found = side_by_side(recorded, "ours", "pydantic_evals", 40)
    print("1,000 recorded cases against pydantic_evals:", found, flush=True)
    found = side_by_side(in_runs_of, 10_000, 1000, 7)
    print("10,000 cases streamed from a file against ten runs of 1,000:", found, flush=True)


def everything():
    ratios()
    for peer in ("deepeval", "ragas", "agentevals"):
        found = side_by_side(recorded, "ours", peer, 3)
        print(f"1,000 recorded cases against {peer}: {found}", flush=True)
    for kind in ("sync", "async"):
        print(f"200 ms {kind} agent, 64 at once: {measure(throughput, kind):.0%} of the ideal")
    theirs = min(python("-c", "import deepeval") for _ in range(2))
    for arguments in (("-c", "import agent_evals"), ("-m", "agent_evals", "--help")):
        spent = min(python(*arguments) for _ in range(3))
        print(f"{arguments[-1]}: {spent:.2f} CPU s, {spent / theirs:.2f} of deepeval's import")
    short, (long, memory) = measure(from_file, 10_000), measure(from_file_with_memory, 100_000)
    print(f"100,000 cases from a file: {long:.1f} s, {long / short:.1f} times 10,000; {memory} MB")
    print(f"Dataset.load of 100,000 cases: {measure(loading):.1f} CPU seconds")
    for name, (spent, ratio) in measure(growth).items():
        print(f"{name}: {spent * 1000:.1f} ms on a long trace, {ratio:.1f} times a quarter of it")


if __name__ == "__main__":
    os.environ |= QUIET
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        ratios() if sys.argv[1:] == ["ratios"] else everything()
