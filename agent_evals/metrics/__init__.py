"""The built-in metrics. The manual under docs/ defines each."""

from agent_evals.metrics.answers.checks import (
    ExactMatch,
    Excludes,
    Includes,
    JsonSchema,
    Length,
    Pii,
)
from agent_evals.metrics.answers.rules import Rules
from agent_evals.metrics.behaviour.loops import LoopFree, RedundantCalls
from agent_evals.metrics.behaviour.required_tools import RequiredTools
from agent_evals.metrics.behaviour.spending import Cost, Latency, Tokens
from agent_evals.metrics.behaviour.tool_arguments import ArgumentCorrectness
from agent_evals.metrics.behaviour.tools import ToolCorrectness, ToolEfficiency, ToolSelection
from agent_evals.metrics.behaviour.trajectory import (
    AgentPath,
    ErrorRecovery,
    Interrupts,
    NodePath,
    Steps,
)
from agent_evals.metrics.final_state import FinalState
from agent_evals.metrics.registry import register
from agent_evals.metrics.rubric import Rubric
from agent_evals.metrics.text.actions import ActionFaithfulness
from agent_evals.metrics.text.citations import Citations
from agent_evals.metrics.text.conversation import (
    ContextConsistency,
    ConversationalCoherence,
    KnowledgeRetention,
    RoleAdherence,
    UserSatisfaction,
)
from agent_evals.metrics.text.judged import Criteria, PlanQuality, Quality, TaskCompletion
from agent_evals.metrics.text.rag_answer import AnswerRelevancy, Faithfulness
from agent_evals.metrics.text.rag_retrieval import (
    ContextPrecision,
    ContextRecall,
    ContextRelevance,
    NoiseSensitivity,
)

__all__ = [
    "ActionFaithfulness",
    "AgentPath",
    "AnswerRelevancy",
    "ArgumentCorrectness",
    "Citations",
    "ContextConsistency",
    "ContextPrecision",
    "ContextRecall",
    "ContextRelevance",
    "ConversationalCoherence",
    "Cost",
    "Criteria",
    "ErrorRecovery",
    "ExactMatch",
    "Excludes",
    "Faithfulness",
    "FinalState",
    "Includes",
    "Interrupts",
    "JsonSchema",
    "KnowledgeRetention",
    "Latency",
    "Length",
    "LoopFree",
    "NodePath",
    "NoiseSensitivity",
    "Pii",
    "PlanQuality",
    "Quality",
    "RedundantCalls",
    "RequiredTools",
    "RoleAdherence",
    "Rubric",
    "Rules",
    "Steps",
    "TaskCompletion",
    "Tokens",
    "ToolCorrectness",
    "ToolEfficiency",
    "ToolSelection",
    "UserSatisfaction",
]
register(globals()[name] for name in __all__)
