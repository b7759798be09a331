"""What a monitor costs the caller: on an unsampled request, and with a judge that hangs.

python benchmarks/monitor_overhead.py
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

from agent_evals import Judge
from agent_evals.monitor import Monitor

sys.path.insert(0, str(Path(__file__).parents[1] / "examples/rag"))
from agent import graph


def seconds(runnable):
    started = time.perf_counter()
    runnable.invoke({"question": "When does the pool open?"})
    return time.perf_counter() - started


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
