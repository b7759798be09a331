"""The built-in metrics. docs/metrics.md defines each."""

from agent_evals.metrics.checks import ExactMatch, Includes
from agent_evals.metrics.loops import LoopFree, RedundantCalls
from agent_evals.metrics.tool_arguments import ArgumentCorrectness
from agent_evals.metrics.tools import ToolCorrectness, ToolEfficiency, ToolSelection
from agent_evals.metrics.trajectory import ErrorRecovery, Latency, NodePath, Steps, Tokens

__all__ = [
    "ArgumentCorrectness",
    "ErrorRecovery",
    "ExactMatch",
    "Includes",
    "Latency",
    "LoopFree",
    "NodePath",
    "RedundantCalls",
    "Steps",
    "Tokens",
    "ToolCorrectness",
    "ToolEfficiency",
    "ToolSelection",
]
