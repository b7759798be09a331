"""Grades that only a judge can give."""

from statistics import fmean
from typing import Any

from agent_evals.adapters.dialogue import transcript
from agent_evals.core.metric import Sample
from agent_evals.core.models import Strings
from agent_evals.core.score import Evidence, Score
from agent_evals.core.values import count, quote
from agent_evals.judge.questions import OUT_OF_TEN, TEXT, Question, one_of, record
from agent_evals.metrics.base import joined
from agent_evals.metrics.text.base import TextMetric, ask
from agent_evals.metrics.text.support import numbered

BAR = 0.7
GRADE = record(reason=TEXT, score=OUT_OF_TEN)
_EARNED = {"met": 1.0, "partly": 0.5, "not_met": 0.0}
_SHORT = {"partly": "is partly met", "not_met": "is not met"}


class _Graded(TextMetric):
    async def _ask(self, sample: Sample, slots: dict[str, Any], **material: Any) -> dict[str, Any]:
        given = {key: value for key, value in material.items() if value}
        whole = {"conversation": transcript(sample.trace, with_work=True), **given}
        return await ask(sample, Question(self.kind(), "graded", whole, slots))

    async def _overall(self, sample: Sample, **material: Any) -> Score:
        grade = (await self._ask(sample, {"overall": GRADE}, **material))["overall"]
        value, reason = grade["score"] / 10, f"{grade['score']} of 10: {grade['reason']}"
        evidence = [Evidence(text=reason, turn=len(sample.trace.outputs) - 1)] * (value < BAR)
        return Score(value=value, passed=self._passes(value, BAR), reason=reason, evidence=evidence)


class Quality(_Graded):
    """Accuracy, relevance, completeness and clarity, against `expected.output` if there is one."""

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


class Criteria(_Graded):
    """The share met of `criteria`, or else of `expected.behavior` and `expected.key_points`."""

    reads = ("behavior", "key_points")

    criteria: Strings = []  # for every case

    def expectations(self) -> tuple[str, ...]:
        return () if self.criteria else self.reads

    async def _measure(self, sample: Sample) -> Score:
        expected = sample.case.expected
        points = [f"The answer makes this point: {point}" for point in expected.key_points or ()]
        wanted = numbered(self.criteria or [*filter(None, [expected.behavior]), *points])
        if not wanted:
            return Score.skipped("the case has no expected.behavior or expected.key_points")
        slots = dict.fromkeys(wanted, record(reason=TEXT, verdict=one_of(*_EARNED)))
        said = await self._ask(sample, slots, criteria=wanted)
        value = fmean(_EARNED[said[number]["verdict"]] for number in wanted)
        evidence = [
            Evidence(
                text=f"{quote(text)} {_SHORT[said[n]['verdict']]}: {said[n]['reason']}",
                expected=text,
            )
            for n, text in wanted.items()
            if said[n]["verdict"] != "met"
        ]
        reason = joined(e.text for e in evidence) or f"met {count(len(wanted), 'requirement')}"
        return Score(value=value, passed=self._passes(value, 1), reason=reason, evidence=evidence)


class TaskCompletion(_Graded):
    """How far the agent achieved what the user wanted, going by its tool results."""

    task: str | None = None

    async def _measure(self, sample: Sample) -> Score:
        return await self._overall(sample, task=self.task, reference=sample.case.expected.output)


class PlanQuality(_Graded):
    """How good the plan is that the agent's notes and tool calls show."""

    async def _measure(self, sample: Sample) -> Score:
        trace = sample.trace
        if not trace.tool_calls and not any(message.internal for message in trace.messages):
            return Score.skipped("there is no plan: the agent made no note and no tool call")
        return await self._overall(sample, tools_on_offer=list(trace.tools))
