"""The built-in metrics. The manual under docs/ defines each."""

from agent_evals.metrics.checks import ExactMatch, Excludes, Includes, Length, RequiredTools
from agent_evals.metrics.json_answer import JsonSchema
from agent_evals.metrics.loops import LoopFree, RedundantCalls
from agent_evals.metrics.pii import Pii
from agent_evals.metrics.rubric import Rubric
from agent_evals.metrics.rules import Rules
from agent_evals.metrics.tool_arguments import ArgumentCorrectness
from agent_evals.metrics.tools import ToolCorrectness, ToolEfficiency, ToolSelection
from agent_evals.metrics.trajectory import ErrorRecovery, Latency, NodePath, Steps, Tokens

__all__ = [
    "ArgumentCorrectness",
    "ErrorRecovery",
    "ExactMatch",
    "Excludes",
    "Includes",
    "JsonSchema",
    "Latency",
    "Length",
    "LoopFree",
    "NodePath",
    "Pii",
    "RedundantCalls",
    "RequiredTools",
    "Rubric",
    "Rules",
    "Steps",
    "Tokens",
    "ToolCorrectness",
    "ToolEfficiency",
    "ToolSelection",
]
