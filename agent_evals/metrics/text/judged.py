"""Grades that only a judge can give."""

from statistics import fmean
from typing import Any

from agent_evals.adapters.dialogue import transcript
from agent_evals.core.metric import Sample
from agent_evals.core.score import Evidence, Score
from agent_evals.judge.questions import OUT_OF_TEN, TEXT, Question, record
from agent_evals.metrics.base import joined
from agent_evals.metrics.text.base import TextMetric, ask

BAR = 0.7
GRADE = record(reason=TEXT, score=OUT_OF_TEN)


class _Graded(TextMetric):
    _rates_conversation = True
    version = 2
    _reads_results = True

    async def _ask(self, sample: Sample, slots: dict[str, Any], **material: Any) -> dict[str, Any]:
        given = {key: value for key, value in material.items() if value}
        whole = {"conversation": transcript(sample.trace, with_work=True), **given}
        return await ask(sample, Question(self.kind(), "graded", whole, slots))

    async def _overall(self, sample: Sample, **material: Any) -> Score:
        grade = (await self._ask(sample, {"overall": GRADE}, **material))["overall"]
        value, reason = grade["score"] / 10, f"{grade['score']} of 10: {grade['reason']}"
        evidence = (
            [Evidence(text=reason, turn=len(sample.trace.outputs) - 1)] if value < BAR else []
        )
        return Score(value=value, passed=self._passes(value, BAR), reason=reason, evidence=evidence)


class Quality(_Graded):
    """A judge's mean grade for the answer's accuracy, relevance, completeness and clarity.

    The value is from 0 to 1. The judge is shown `expected.output` if the case has one.

    Attributes:
        engine: Only "judge" can measure it, so the run needs a judge.
        threshold: The lowest value that passes. By default, 0.7. Accuracy alone must also reach the
            threshold or 0.7, whichever is lower.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    reads = ("output",)

    async def _measure(self, sample: Sample) -> Score:
        if sample.trace.output is None:
            return Score.error("there is no answer to grade")
        slots = dict.fromkeys(("accuracy", "relevance", "completeness", "clarity"), GRADE)
        said = await self._ask(sample, slots, reference=sample.case.expected.output)
        value = fmean(said[name]["score"] for name in slots) / 10
        texts = {name: f"{name} {said[name]['score']}: {said[name]['reason']}" for name in slots}
        weak = [name for name in slots if said[name]["score"] < BAR * 10]
        # A clear and complete answer that is wrong still averages 7.5.
        accuracy = said["accuracy"]["score"] / 10
        is_wrong = self.threshold is not None and not self.meets(accuracy, min(self.threshold, BAR))
        return Score(
            value=value,
            passed=False if is_wrong else self._passes(min(value, accuracy), BAR),
            reason=joined(texts[name] for name in weak or slots),
            evidence=[
                Evidence(text=texts[name], turn=len(sample.trace.outputs) - 1) for name in weak
            ],
            details={name: said[name] for name in slots},
        )


class TaskCompletion(_Graded):
    """How far the agent achieved the user's goal, going by its tool results, from 0 to 1.

    Attributes:
        task: The goal, in words. By default, the judge infers it from the conversation.
        engine: Only "judge" can measure it, so the run needs a judge.
        threshold: The lowest value that passes. By default, 0.7.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    task: str | None = None

    async def _measure(self, sample: Sample) -> Score:
        return await self._overall(sample, task=self.task, reference=sample.case.expected.output)


class PlanQuality(_Graded):
    """How good the plan is that the agent's notes and tool calls show, from 0 to 1.

    A case with no notes and no calls is skipped.

    Attributes:
        engine: Only "judge" can measure it, so the run needs a judge.
        threshold: The lowest value that passes. By default, 0.7.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    async def _measure(self, sample: Sample) -> Score:
        trace = sample.trace
        if not trace.tool_calls and not any(message.internal for message in trace.messages):
            return Score.skipped("there is no plan: the agent made no note and no tool call")
        return await self._overall(sample, tools_on_offer=list(trace.tools))
