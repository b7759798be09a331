"""The metrics that a suite can name, and what we know of each."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Entry:
    their_class: str
    family: Literal["answer", "retrieval", "conversation", "tools", "other"] = "other"
    reads: tuple[str, ...] = ()
    verdict_for_each: str | None = None  # a field of their test case
    lower_is_better: bool = False


_REFERENCE, _CALLS = ("output",), ("tool_calls",)

TABLE = {
    "ragas.faithfulness": Entry("Faithfulness", "answer"),
    "ragas.answer_relevancy": Entry("AnswerRelevancy", "answer"),
    "ragas.context_precision": Entry("ContextPrecision", "retrieval", _REFERENCE),
    "ragas.context_recall": Entry("ContextRecall", "retrieval", _REFERENCE),
    "ragas.noise_sensitivity": Entry(
        "NoiseSensitivity", "retrieval", _REFERENCE, lower_is_better=True
    ),
    "ragas.factual_correctness": Entry("FactualCorrectness", reads=_REFERENCE),
    "ragas.tool_call_accuracy": Entry("ToolCallAccuracy", "tools", _CALLS),
    "ragas.tool_call_f1": Entry("ToolCallF1", "tools", _CALLS),
    "deepeval.tool_correctness": Entry("ToolCorrectnessMetric", "tools", _CALLS),
    "deepeval.argument_correctness": Entry(
        "ArgumentCorrectnessMetric", verdict_for_each="tools_called"
    ),
    "deepeval.task_completion": Entry("TaskCompletionMetric"),
    "deepeval.plan_quality": Entry("PlanQualityMetric"),
    "deepeval.step_efficiency": Entry("StepEfficiencyMetric"),
    "deepeval.faithfulness": Entry("FaithfulnessMetric", "answer"),
    "deepeval.answer_relevancy": Entry("AnswerRelevancyMetric", "answer"),
    "deepeval.contextual_precision": Entry(
        "ContextualPrecisionMetric", "retrieval", _REFERENCE, "retrieval_context"
    ),
    "deepeval.contextual_recall": Entry("ContextualRecallMetric", "retrieval", _REFERENCE),
    "deepeval.g_eval": Entry("GEval"),
    "deepeval.knowledge_retention": Entry("KnowledgeRetentionMetric", "conversation"),
    "deepeval.role_adherence": Entry("RoleAdherenceMetric", "conversation"),
    "deepeval.conversation_completeness": Entry("ConversationCompletenessMetric", "conversation"),
}
