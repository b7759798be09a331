"""The ragas and deepeval metrics that a suite can name."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class KnownMetric:
    their_class: str
    family: Literal["answer", "retrieval", "conversation", "tools", "other"] = "other"
    reads: tuple[str, ...] = ()
    verdict_for_each: str | None = None  # a field of their test case
    lower_is_better: bool = False
    looks_back: bool = False  # it checks a reply against the turns before it


_REFERENCE, _CALLS = ("output",), ("tool_calls",)

BRIDGED_METRICS = {
    "ragas.faithfulness": KnownMetric("Faithfulness", "answer"),
    "ragas.answer_relevancy": KnownMetric("AnswerRelevancy", "answer"),
    "ragas.context_precision": KnownMetric("ContextPrecision", "retrieval", _REFERENCE),
    "ragas.context_recall": KnownMetric("ContextRecall", "retrieval", _REFERENCE),
    "ragas.noise_sensitivity": KnownMetric(
        "NoiseSensitivity", "retrieval", _REFERENCE, lower_is_better=True
    ),
    "ragas.factual_correctness": KnownMetric("FactualCorrectness", reads=_REFERENCE),
    "ragas.tool_call_accuracy": KnownMetric("ToolCallAccuracy", "tools", _CALLS),
    "ragas.tool_call_f1": KnownMetric("ToolCallF1", "tools", _CALLS),
    "deepeval.tool_correctness": KnownMetric("ToolCorrectnessMetric", "tools", _CALLS),
    "deepeval.argument_correctness": KnownMetric(
        "ArgumentCorrectnessMetric", verdict_for_each="tools_called"
    ),
    "deepeval.task_completion": KnownMetric("TaskCompletionMetric"),
    "deepeval.plan_quality": KnownMetric("PlanQualityMetric"),
    "deepeval.step_efficiency": KnownMetric("StepEfficiencyMetric"),
    "deepeval.faithfulness": KnownMetric("FaithfulnessMetric", "answer"),
    "deepeval.answer_relevancy": KnownMetric("AnswerRelevancyMetric", "answer"),
    "deepeval.contextual_precision": KnownMetric(
        "ContextualPrecisionMetric", "retrieval", _REFERENCE, "retrieval_context"
    ),
    "deepeval.contextual_recall": KnownMetric("ContextualRecallMetric", "retrieval", _REFERENCE),
    "deepeval.g_eval": KnownMetric("GEval"),
    "deepeval.knowledge_retention": KnownMetric(
        "KnowledgeRetentionMetric", "conversation", looks_back=True
    ),
    "deepeval.role_adherence": KnownMetric("RoleAdherenceMetric", "conversation"),
    "deepeval.conversation_completeness": KnownMetric(
        "ConversationCompletenessMetric", "conversation"
    ),
}
