"""Metrics that only a judge can score: grades, and criteria written in plain words."""

from statistics import fmean
from typing import Any, ClassVar, Self

from pydantic import Field, model_validator

from agent_evals.core.attachments import without_inline
from agent_evals.core.case import Answer
from agent_evals.core.errors import unknown
from agent_evals.core.gaps import ANSWER_ONLY, Basis
from agent_evals.core.metric import Sample
from agent_evals.core.models import Strict, Strings
from agent_evals.core.score import Evidence, Score
from agent_evals.core.values import compact, count, quote
from agent_evals.judge.questions import OUT_OF_TEN, TEXT, Question, one_of, record
from agent_evals.language.sentences import split
from agent_evals.metrics.base import join_reasons
from agent_evals.metrics.engines.protocol import Rating, doubts_of
from agent_evals.metrics.text.base import TextMetric, ask, asking_about_files
from agent_evals.metrics.text.support import numbered
from agent_evals.traces.dialogue import instructions_of, transcript, world_changes

BAR = 0.7
CANNOT_TELL = -1
GRADE = record(reason=TEXT, score=OUT_OF_TEN)
_GRADE_IF_POSSIBLE = record(
    reason=TEXT, score={"type": "integer", "enum": [CANNOT_TELL, *range(11)]}
)

MOST_EXAMPLES = 10

_CREDIT = {"met": 1.0, "partly": 0.5, "not_met": 0.0}
_SHORTFALLS = {"partly": "is partly met", "not_met": "is not met"}


class _JudgedWork(TextMetric):
    """A metric whose judge is shown what the agent was told, and all that it said and did."""

    rates_whole_conversation = True
    version = 4

    def basis(self, sample: Sample, score: Score) -> list[Basis]:
        """If only the answer was seen, the judge is told so, and says what it cannot tell."""
        calls = [] if sample.trace.answer_only else [Basis(["calls", "arguments", "results"])]
        return super().basis(sample, score) + calls

    def _unread_files(self, sample: Sample) -> str:
        return self._unread_in_conversation(sample.trace, with_results=True)

    async def _verdicts(self, sample: Sample, question: Question) -> dict[str, Any]:
        """Ask the question, telling the judge what it is not shown."""
        notes = {
            "calls_unseen": sample.trace.answer_only,
            "world_changes": "world_changes" in question.material,
        }
        question = question.with_prompts(*filter(notes.get, notes))
        has_unread = self._unread_files(sample)
        return await ask(sample, asking_about_files(question) if has_unread else question)

    def _doubt(self, sample: Sample, given: dict[str, Any]) -> str:
        """Return why one of the judge's verdicts cannot be used, or "" if it can."""
        if given.get("verdict") == "cannot_tell" or given.get("score") == CANNOT_TELL:
            return ANSWER_ONLY
        return self._unread_files(sample) if given.get("needs_file") else ""


def _material_of(sample: Sample, *, with_passages: bool = True) -> dict[str, Any]:
    """Return what a person would need to grade the work, starting with what cases share."""
    trace = sample.trace
    instructions = instructions_of(trace)
    shown = "\n".join([instructions, *(call.result or "" for call in trace.tool_calls)])
    passages = (without_inline(passage.text) for passage in trace.contexts if with_passages)
    parts = {
        "agent_instructions": instructions,
        "retrieved": [
            text
            for text in dict.fromkeys(passages)
            if text not in shown and compact([text])[2:-2] not in shown
        ],
        "conversation": transcript(trace, with_work=True),
        "world_changes": world_changes(trace),
    }
    return {key: part for key, part in parts.items() if part or key == "conversation"}


def _as_for_retrieval(reference: str) -> dict[str, Any]:
    """Return the reference in numbered sentences, as the retrieval metrics show it."""
    layout = {"reference_as_written": reference} if "\n" in reference.strip() else {}
    return {"reference": numbered(split(reference)), **layout}


class _Graded(_JudgedWork):
    _grades: ClassVar[tuple[str, ...]] = ("overall",)
    _may_join: ClassVar[str | None] = None

    async def _graded(self, sample: Sample, **material: Any) -> Score:
        given = {key: value for key, value in material.items() if value}
        # Without a reference, only the file can show whether what is said about it is right.
        if "reference" in material.keys() - given and (unread := self._unread_files(sample)):
            return self._unmeasured(unread)
        if sample.trace.contexts and "reference" in given:
            given |= _as_for_retrieval(given["reference"])
        whole = _material_of(sample, with_passages="reference" not in given) | given
        slots = dict.fromkeys(
            self._grades, _GRADE_IF_POSSIBLE if sample.trace.answer_only else GRADE
        )
        question = Question(self.kind(), "graded", whole, slots, may_join=self._may_join)
        said = await self._verdicts(sample, question)
        doubt = next(filter(None, (self._doubt(sample, grade) for grade in said.values())), None)
        return (
            self._unmeasured(doubt)
            if doubt
            else self._score_grades(said, len(sample.trace.outputs) - 1)
        )

    def _score_grades(self, said: dict[str, Any], turn: int) -> Score:
        grade = said["overall"]
        value, reason = grade["score"] / 10, f"{grade['score']} of 10: {grade['reason']}"
        evidence = [Evidence(text=reason, turn=turn)] if value < BAR else []
        return Score(value=value, passed=self._passes(value, BAR), reason=reason, evidence=evidence)


class Quality(_Graded):
    """A judge's mean grade for the answer's accuracy, relevance, completeness and clarity.

    The value is from 0 to 1. The judge is shown `expected.output` if the case has one.

    Attributes:
        target: What to read in place of the answer, such as `{"file": "/report.md"}`.
        engine: Only "judge" can measure it, so the run needs a judge.
        threshold: The lowest value that passes. By default, 0.7. Accuracy alone must also reach the
            threshold or 0.7, whichever is lower.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    reads = ("output",)
    _grades = ("accuracy", "relevance", "completeness", "clarity")
    _may_join = "retrieval"  # `expected.output` adds it to RAG metrics, at no further request

    async def _measure(self, sample: Sample) -> Score:
        if sample.trace.output is None:
            return Score.error("there is no answer to grade")
        return await self._graded(sample, reference=sample.case.expected.output)

    def _score_grades(self, said: dict[str, Any], turn: int) -> Score:
        slots = self._grades
        value = fmean(said[name]["score"] for name in slots) / 10
        texts = {name: f"{name} {said[name]['score']}: {said[name]['reason']}" for name in slots}
        weak = [name for name in slots if said[name]["score"] < BAR * 10]
        # A clear and complete answer that is wrong still averages 7.5.
        accuracy = said["accuracy"]["score"] / 10
        is_wrong = self.threshold is not None and not self.meets(accuracy, min(self.threshold, BAR))
        return Score(
            value=value,
            passed=False if is_wrong else self._passes(min(value, accuracy), BAR),
            reason=join_reasons(texts[name] for name in weak or slots),
            evidence=[Evidence(text=texts[name], turn=turn) for name in weak],
            details={name: said[name] for name in slots},
        )


class TaskCompletion(_Graded):
    """How far the agent achieved the user's goal within its rules, from 0 to 1.

    The judge goes by the calls, their results and the world's changes.

    Attributes:
        target: What to read in place of the answer, such as `{"file": "/report.md"}`.
        task: The goal, in words. By default, the judge infers it from the conversation.
        policy: The rules that the agent must keep to. By default, its system prompt. Give it if
            that is not seen, or is what you are changing.
        engine: Only "judge" can measure it, so the run needs a judge.
        threshold: The lowest value that passes. By default, 0.7.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    task: str | None = None
    policy: str | None = None

    async def _measure(self, sample: Sample) -> Score:
        reference = sample.case.expected.output
        return await self._graded(
            sample, agent_instructions=self.policy, task=self.task, reference=reference
        )


class PlanQuality(_Graded):
    """How good the plan is that the agent's notes and tool calls show, from 0 to 1.

    A case with no notes and no calls is skipped.

    Attributes:
        target: What to read in place of the answer, such as `{"file": "/report.md"}`.
        engine: Only "judge" can measure it, so the run needs a judge.
        threshold: The lowest value that passes. By default, 0.7.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    async def _measure(self, sample: Sample) -> Score:
        trace = sample.trace
        if trace.answer_only:
            return self._unmeasured(ANSWER_ONLY)
        if not trace.tool_calls and not any(message.internal for message in trace.messages):
            return Score.skipped("there is no plan: the agent made no note and no tool call")
        return await self._graded(sample, tools_on_offer=list(trace.tools))


class Example(Strict):
    """An answer with the verdict that it should get."""

    key_kind = "example field"
    synonyms = {"level": "verdict", "score": "verdict"}

    input: Answer | None = None
    output: Answer
    verdict: str  # met, partly or not_met; or the number of a level
    reason: str | None = None
    criterion: str | None = None  # needed only if there are several


class Criteria(_JudgedWork):
    """How far the agent meets requirements written in plain words, as a judge sees it.

    Each criterion is met (1), partly met (0.5) or not met (0), and the value is their mean.

    Attributes:
        target: What to read in place of the answer, such as `{"file": "/report.md"}`.
        criteria: Requirements for every case. By default, each case's `expected.behavior` and
            `expected.key_points`.
        levels: A scale of your own, from numbers to what each means. The lowest number earns 0 and
            the highest 1.
        examples: Up to 10 answers with the verdicts that they should get.
        engine: Only "judge" can measure it, so the run needs a judge.
        threshold: The lowest value that passes. By default, 1.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    reads = ("behavior", "key_points")

    criteria: Strings = []
    levels: dict[float, str] = {}
    examples: list[Example] = Field([], max_length=MOST_EXAMPLES)

    @model_validator(mode="after")
    def _can_be_used(self) -> Self:
        if len(self.levels) == 1:
            raise ValueError("levels: a scale needs at least two")
        if self.examples and not self.criteria:
            raise ValueError("`examples` need the `criteria` that they were judged by")
        for example in self.examples:
            if example.verdict.removesuffix(".0") not in self._scale():
                raise ValueError(f"examples: {unknown('verdict', example.verdict, self._scale())}")
            if example.criterion is None and len(self.criteria) > 1:
                raise ValueError("examples: there are several criteria, so name each one's")
            if example.criterion not in (None, *self.criteria):
                raise ValueError(
                    f"examples: {unknown('criterion', example.criterion, self.criteria)}"
                )
        return self

    def expectations(self) -> tuple[str, ...]:
        return () if self.criteria else self.reads

    def basis(self, sample: Sample, score: Score) -> list[Basis]:
        if self.criteria or sample.case.expected.behavior:
            return super().basis(sample, score)
        return [Basis(["answer", "replies"])]  # key points are about what was said

    def _prompts(self) -> tuple[str, ...]:
        task = "criteria_levels" if self.levels else "criteria"
        return (task, "criteria_examples") if self.examples else (task,)

    def _scale(self) -> dict[str, float]:
        """Return the credit for each verdict, the best first."""
        if not self.levels:
            return _CREDIT
        best, *_, worst = numbers = sorted(self.levels, reverse=True)
        return {f"{number:g}": (number - worst) / (best - worst) for number in numbers}

    async def _measure(self, sample: Sample) -> Score:
        expected, scale = sample.case.expected, self._scale()
        points = [f"The answer makes this point: {point}" for point in expected.key_points or ()]
        wanted = numbered(self.criteria or [*filter(None, [expected.behavior]), *points])
        if not wanted:
            return Score.skipped("the case has no expected.behavior or expected.key_points")
        said = await self._verdicts(sample, self._question(sample, wanted))
        verdicts = {text: said[number] for number, text in wanted.items()}
        evidence, ratings = [], []
        for number, text in wanted.items():
            earned, doubt = scale.get(said[number]["verdict"], 0), self._doubt(sample, said[number])
            if doubt:
                doubt = f"{quote(text)} cannot be judged: {doubt}"
            elif earned < 1:
                shortfall = f"{quote(text)} {self._shortfall(said[number])}"
                evidence.append(Evidence(text=shortfall, expected=text))
            ratings.append(Rating(earned, earned == 1, may_be_lower=doubt, may_be_higher=doubt))
        value = fmean(rating.score for rating in ratings)
        score = Score(
            value=value,
            passed=self._passes(value, 1),
            reason=join_reasons(e.text for e in evidence)
            or f"met {count(len(wanted), 'requirement')}",
            evidence=evidence,
            details={"criteria": [{"text": text, **given} for text, given in verdicts.items()]},
        )
        return self._withhold_if_in_doubt(score, 1, doubts_of(ratings, fmean))

    def _question(self, sample: Sample, wanted: dict[str, str]) -> Question:
        guides: dict[str, Any] = {}
        if self.levels:
            guides["levels"] = {f"{number:g}": text for number, text in sorted(self.levels.items())}
        if self.examples:
            guides["examples"] = [each.model_dump(exclude_none=True) for each in self.examples]
        verdicts = [*self._scale(), *["cannot_tell"] * sample.trace.answer_only]
        return Question(
            self.kind(),
            self.name if guides else "graded",  # its own request, so guides sway no other metric
            {**_material_of(sample), "criteria": wanted, **guides},
            dict.fromkeys(wanted, record(reason=TEXT, verdict=one_of(*verdicts))),
            prompts=self._prompts(),
        )

    def _shortfall(self, given: dict[str, str]) -> str:
        verdict = given["verdict"]
        level = f"is at level {verdict} of {next(iter(self._scale()))}"
        return f"{_SHORTFALLS.get(verdict, level)}: {given['reason']}"
