"""Evaluate LangGraph agents and RAG pipelines.

Start with `evaluate`, which runs an agent on cases and returns a `Run` with the verdict.

The public API is what this module and its `adapters`, `metrics`, `lessons`, `monitor`, `review`
and `eval_dd` list in `__all__`. Names load on first use, so the import itself is quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agent_evals.analysis.comparison import Comparison
    from agent_evals.analysis.summary import Summary
    from agent_evals.auditing.api import audit
    from agent_evals.auditing.findings import Audit
    from agent_evals.core.case import Case, Expected, ExpectedCall
    from agent_evals.core.errors import UsageError
    from agent_evals.core.metric import Metric, Sample
    from agent_evals.core.score import Evidence, Result, Score
    from agent_evals.core.trace import Message, Passage, ToolCall, Trace
    from agent_evals.datasets.dataset import Dataset
    from agent_evals.diagnosis.api import diagnose
    from agent_evals.diagnosis.findings import Cause, Diagnosis
    from agent_evals.evolution.api import evolve
    from agent_evals.evolution.outcome import Outcome
    from agent_evals.judge.judge import Judge
    from agent_evals.metrics.function_metric import metric
    from agent_evals.runner.api import aevaluate, capture, evaluate, experiment, rescore
    from agent_evals.runner.comparing import compare
    from agent_evals.runner.experiments import Experiment
    from agent_evals.runner.storage.store import Run, load_run
    from agent_evals.scenarios.worlds.sqlite import sqlite_copy
    from agent_evals.scenarios.worlds.world import World
    from agent_evals.testing import assert_passes

__version__ = "0.1.0"

__all__ = [
    "Audit",
    "Case",
    "Cause",
    "Comparison",
    "Dataset",
    "Diagnosis",
    "Evidence",
    "Expected",
    "ExpectedCall",
    "Experiment",
    "Judge",
    "Message",
    "Metric",
    "Outcome",
    "Passage",
    "Result",
    "Run",
    "Sample",
    "Score",
    "Summary",
    "ToolCall",
    "Trace",
    "UsageError",
    "World",
    "aevaluate",
    "assert_passes",
    "audit",
    "capture",
    "compare",
    "diagnose",
    "evaluate",
    "evolve",
    "experiment",
    "load_run",
    "metric",
    "rescore",
    "sqlite_copy",
]

_HOMES = {
    "Audit": "auditing.findings",
    "Case": "core.case",
    "Cause": "diagnosis.findings",
    "Comparison": "analysis.comparison",
    "Dataset": "datasets.dataset",
    "Diagnosis": "diagnosis.findings",
    "Evidence": "core.score",
    "Expected": "core.case",
    "ExpectedCall": "core.case",
    "Experiment": "runner.experiments",
    "Judge": "judge.judge",
    "Message": "core.trace",
    "Metric": "core.metric",
    "Outcome": "evolution.outcome",
    "Passage": "core.trace",
    "Result": "core.score",
    "Run": "runner.storage.store",
    "Sample": "core.metric",
    "Score": "core.score",
    "Summary": "analysis.summary",
    "ToolCall": "core.trace",
    "Trace": "core.trace",
    "UsageError": "core.errors",
    "World": "scenarios.worlds.world",
    "aevaluate": "runner.api",
    "assert_passes": "testing",
    "audit": "auditing.api",
    "capture": "runner.api",
    "compare": "runner.comparing",
    "diagnose": "diagnosis.api",
    "evaluate": "runner.api",
    "evolve": "evolution.api",
    "experiment": "runner.api",
    "load_run": "runner.storage.store",
    "metric": "metrics.function_metric",
    "rescore": "runner.api",
    "sqlite_copy": "scenarios.worlds.sqlite",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
