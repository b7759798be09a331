"""Requirements in plain words, which a judge holds a conversation against."""

from statistics import fmean
from typing import Any, Self

from pydantic import Field, model_validator

from agent_evals.core.case import Answer
from agent_evals.core.errors import unknown
from agent_evals.core.gaps import Basis
from agent_evals.core.metric import Sample
from agent_evals.core.models import Strict, Strings
from agent_evals.core.score import Evidence, Score
from agent_evals.core.values import count, quote
from agent_evals.judge.questions import TEXT, Question, one_of, record
from agent_evals.metrics.base import joined
from agent_evals.metrics.engines.protocol import Rating, doubts_of
from agent_evals.metrics.engines.support import numbered
from agent_evals.metrics.text.judged import JudgedWork
from agent_evals.traces.dialogue import transcript

MOST_EXAMPLES = 10

_EARNED = {"met": 1.0, "partly": 0.5, "not_met": 0.0}
_SHORTFALLS = {"partly": "is partly met", "not_met": "is not met"}


class Example(Strict):
    """An answer with the verdict that it should get."""

    key_kind = "example field"
    synonyms = {"level": "verdict", "score": "verdict"}

    input: Answer | None = None
    output: Answer
    verdict: str  # met, partly or not_met; or the number of a level
    reason: str | None = None
    criterion: str | None = None  # needed only if there are several


class Criteria(JudgedWork):
    """How far the agent meets requirements written in plain words, as a judge sees it.

    Each criterion is met (1), partly met (0.5) or not met (0), and the value is their mean.

    Attributes:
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
        """What each verdict earns, the best first."""
        if not self.levels:
            return _EARNED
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
            reason=joined(e.text for e in evidence) or f"met {count(len(wanted), 'requirement')}",
            evidence=evidence,
            details={"criteria": [{"text": text, **given} for text, given in verdicts.items()]},
        )
        return self._unless_in_doubt(score, 1, doubts_of(ratings, fmean))

    def _question(self, sample: Sample, wanted: dict[str, str]) -> Question:
        guides: dict[str, Any] = {}
        if self.levels:
            guides["levels"] = {f"{number:g}": text for number, text in sorted(self.levels.items())}
        if self.examples:
            guides["examples"] = [each.model_dump(exclude_none=True) for each in self.examples]
        conversation = transcript(sample.trace, with_work=True)
        verdicts = [*self._scale(), *["cannot_tell"] * sample.trace.answer_only]
        return Question(
            self.kind(),
            self.name if guides else "graded",  # no other metric should be swayed by them
            {"conversation": conversation, "criteria": wanted, **guides},
            dict.fromkeys(wanted, record(reason=TEXT, verdict=one_of(*verdicts))),
            told=self._prompts(),
        )

    def _shortfall(self, given: dict[str, str]) -> str:
        verdict = given["verdict"]
        level = f"is at level {verdict} of {next(iter(self._scale()))}"
        return f"{_SHORTFALLS.get(verdict, level)}: {given['reason']}"
