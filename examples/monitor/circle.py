"""The whole circle: traffic, an alert, a new golden case, a failing run.

Run it in an empty folder: python path/to/circle.py
"""

import subprocess
import sys
from pathlib import Path

from agent_evals.metrics import Faithfulness
from agent_evals.monitor import Monitor

RAG = Path(__file__).parents[1] / "rag"
TRAFFIC = [
    "When does the pool open?",
    "How much is a single ticket?",
    "Can you hire towels? Mail me at ann@mail.example",
]


def agent_evals(*arguments: str) -> int:
    print(f"\n$ agent-evals {' '.join(arguments)}", flush=True)
    return subprocess.run([sys.executable, "-m", "agent_evals", *arguments]).returncode


def main() -> None:
    sys.path.insert(0, str(RAG))
    from agent import graph

    metrics = [Faithfulness(engine="lexical")]
    with Monitor(
        metrics, sample_rate=1, alerts=lambda alert: print("ALERT", alert.message)
    ) as monitor:
        served = monitor.wrap(graph)
        for question in TRAFFIC:
            served.invoke({"question": question})
    agent_evals("monitor")
    agent_evals("monitor", "--add", "golden.jsonl")
    check = ["--dataset", "golden.jsonl", "-m", "faithfulness: {engine: lexical}"]
    agent_evals("run", "--agent", f"{RAG / 'agent.py'}:graph", *check)


if __name__ == "__main__":
    main()
