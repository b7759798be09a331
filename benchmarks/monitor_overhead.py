"""What a monitor costs the caller: on an unsampled request, with a judge that hangs, and on disk.

python benchmarks/monitor_overhead.py

Each time is a median. The stored chat has 300 characters in each message.
"""

import gc
import random
import resource
import socket
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from agent_evals import Judge
from agent_evals.monitor import Monitor

sys.path.insert(0, str(Path(__file__).parents[1] / "examples/rag"))
from agent import graph


def seconds(runnable):
    started = time.perf_counter()
    runnable.invoke({"question": "When does the pool open?"})
    return time.perf_counter() - started


def store_sizes(store):
    """Print the store's size as one conversation grows, with 300 characters in each message."""
    drawn = random.Random(0)

    def text():
        return " ".join("".join(drawn.choices("abcdefgh", k=5)) for _ in range(50)) + "."

    builder = StateGraph(MessagesState).add_node("say", lambda _: {"messages": [("ai", text())]})
    chat = builder.add_edge(START, "say").compile(checkpointer=InMemorySaver())
    for turns, more in ((50, 50), (100, 50), (200, 100)):
        with Monitor(["steps"], store=store, sample_rate=1) as monitor:
            watched = monitor.wrap(chat)
            for _ in range(more):
                watched.invoke({"messages": [text()]}, {"configurable": {"thread_id": "1"}})
        print(f"{turns} turns of one chat: {store.stat().st_size >> 10} kB")


def main(folder):
    with Monitor(["steps"], store=folder / "a.sqlite", sample_rate=0) as monitor:
        watched = monitor.wrap(graph)
        drawn = random.Random(0).choices([graph, watched], k=10_000)
        timed = [(runnable, seconds(runnable)) for runnable in drawn]
    bare, wrapped = (median(s for r, s in timed if r is which) for which in (graph, watched))
    print(f"unsampled: {wrapped / bare - 1:+.1%} on a request of {bare * 1000:.2f} ms")

    with socket.create_server(("127.0.0.1", 0)) as silent:
        judge = Judge("m", base_url=f"http://127.0.0.1:{silent.getsockname()[1]}/v1", cache=False)
        options = {"judge": judge, "sample_rate": 1, "drain_timeout": 0}
        with Monitor(["faithfulness"], store=folder / "b.sqlite", **options) as monitor:
            watched = monitor.wrap(graph)
            for batch in range(1, 7):
                latency = median(seconds(watched) for _ in range(2000))
                gc.collect()
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
                dropped = monitor.stats["dropped"]
                print(
                    f"hung judge, {batch * 2000} requests: {latency * 1000:.2f} ms, "
                    f"{peak} MB, {dropped} dropped"
                )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
        store_sizes(Path(scratch, "c.sqlite"))
