"""RAG metrics of the retrieval. They read every passage, shown or not."""

import asyncio
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal

from agent_evals.core.attachments import without_inline
from agent_evals.core.gaps import Basis, Parts
from agent_evals.core.metric import Sample
from agent_evals.core.score import Evidence, Score
from agent_evals.core.values import count, quote
from agent_evals.judge.questions import YES_NO, Question, one_of
from agent_evals.language.sentences import split
from agent_evals.metrics.base import join_reasons
from agent_evals.metrics.engines.claims import abstains, mentions
from agent_evals.metrics.engines.protocol import Doubt, Rating, doubts_of
from agent_evals.metrics.text.base import ask, unbounded_doubts
from agent_evals.metrics.text.rag_answer import (
    ABSTAINED,
    DEGREES,
    NO_RETRIEVAL,
    RagMetric,
    claim_evidence,
    score_when_absent,
    turn_contexts,
)
from agent_evals.metrics.text.support import (
    Answer,
    Claim,
    ask_all,
    numbered,
    passage_batches,
    support,
)
from agent_evals.runtime.threads import call
from agent_evals.traces.dialogue import files_in, question_material, question_of

Passages = dict[int, str]  # by their index in the trace


class _RetrievalMetric(RagMetric):
    version = 3
    needs_answer = False
    rests_on: ClassVar[Parts] = ("passages", "inputs")

    def basis(self, sample: Sample, score: Score) -> list[Basis]:
        expected = sample.case.expected.contexts
        if expected is None or "contexts" not in self.reads:
            return super().basis(sample, score)
        found_a_stray = not expected and score.passed is False
        return [] if found_a_stray else [Basis(["passages"])]

    async def _measure(self, sample: Sample) -> Score:
        trace = sample.trace
        passages = {i: p.text for i, p in enumerate(trace.contexts) if p.text.strip()}
        if sample.case.expected.contexts == [] and "contexts" in self.reads:
            reason = f"no passage was expected, and it retrieved {len(passages)}"
            return self._exact_score(
                float(not passages), 1, reason, _passage_evidence(passages, "was not expected")
            )
        if not trace.retrieved and not trace.contexts:
            return score_when_absent(self, sample.case, NO_RETRIEVAL)
        return await self._rate(sample, passages)

    @abstractmethod
    async def _rate(self, sample: Sample, passages: Passages) -> Score: ...

    def _exact_score(
        self, value: float, bar: float, reason: str, evidence: list[Evidence]
    ) -> Score:
        passed = self._passes(value, bar, exact=True)
        details = {"engine": "exact"}
        return Score(value=value, passed=passed, reason=reason, evidence=evidence, details=details)

    async def _rate_usefulness(
        self, sample: Sample, passages: Sequence[str], reference: str
    ) -> list[Rating]:
        """Rate whether each passage helps to arrive at the reference."""
        if self.engine == "judge":
            material = {"reference": numbered(split(reference))}
            said = await _ask_per_passage(sample, "context_precision", passages, material, YES_NO)
            return self._with_files([Rating(any(each), any(each)) for each in said], passages)
        wanted = [question_of(sample.trace) + "\n" + part for part in split(reference)]
        by_part = [await self._relevance(sample, part, passages) for part in wanted]
        return [max(each, key=lambda rating: rating.score) for each in zip(*by_part, strict=True)]

    async def _relevance(self, sample: Sample, asked: str, passages: Sequence[str]) -> list[Rating]:
        texts = list(map(without_inline, passages))
        ratings = await call(self._offline_engine(sample).relevance, without_inline(asked), texts)
        return self._with_files(ratings, passages)

    def _with_files(self, ratings: Sequence[Rating], passages: Sequence[str]) -> list[Rating]:
        """Mark a rating as doubtful if its passage has a file that the engine cannot read."""
        return [
            replace(rating, may_be_higher=self._unread_in([passage]) or rating.may_be_higher)
            for rating, passage in zip(ratings, passages, strict=True)
        ]


async def _ask_per_passage(
    sample: Sample, prompt: str, passages: Sequence[str], material: Mapping[str, Any], shape: Any
) -> list[list[Any]]:
    """Return the judge's verdicts on each passage, which are several if it was split."""
    about = question_material(sample.trace)
    questions = [
        Question(
            prompt, "retrieval", {**about, "passages": part, **material}, dict.fromkeys(part, shape)
        )
        for part in passage_batches(passages)
    ]
    replies = await ask_all(sample, questions) if passages else []
    return [[reply[n] for reply in replies if n in reply] for n in numbered(passages)]


def _passage_evidence(passages: Passages, fault: str) -> list[Evidence]:
    return [
        Evidence.model_validate(
            {"text": f"passage {i + 1} {quote(text, 60)} {fault}", "passage": i}
        )
        for i, text in passages.items()
    ]


def _average_precision(useful: Sequence[bool]) -> float:
    ranks = [rank for rank, is_useful in enumerate(useful, 1) if is_useful]
    return sum(hits / rank for hits, rank in enumerate(ranks, 1)) / max(len(ranks), 1)


def _precision_doubts(ratings: Sequence[Rating]) -> Iterator[Doubt]:
    """Yield the values that precision could take, given the doubtful passages.

    Precision is highest if the doubtful passages are useful only up to some rank, and lowest if
    they are useful only after some rank.
    """
    reasons = [rating.doubt for rating in ratings]
    doubtful = [place for place, reason in enumerate(reasons) if reason]
    for cutoff in [*doubtful, len(ratings)] if doubtful else ():
        for early in (True, False):
            useful = [
                (place < cutoff) == early if reasons[place] else rating.holds
                for place, rating in enumerate(ratings)
            ]
            yield Doubt(reasons[doubtful[0]], _average_precision(useful))


def _has_expected_text(passage: str, expected: str) -> bool:
    """Return whether a passage contains the expected text, or is at least half of it."""
    return mentions(passage, expected) or (
        len(passage) * 2 >= len(expected) and mentions(expected, passage)
    )


class ContextPrecision(_RetrievalMetric):
    """Whether the useful passages were retrieved ahead of the others (average precision).

    With `expected.contexts`, those are the useful ones, and no engine is needed. Otherwise a
    passage is useful if it helps to reach `expected.output`, or else the agent's answer.

    Attributes:
        target: What to read in place of the answer, such as `{"file": "/report.md"}`.
        engine: "judge" (a language model), "local" (small models on this machine) or "lexical"
            (word matching). By default the judge if there is one, or else "lexical", whose
            estimates then give no verdict without a `threshold`.
        reranker: The relevance model of the "local" engine.
        threshold: The lowest value that passes. By default, 0.5.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    reads = ("contexts", "output")
    models = ("reranker",)

    reranker: str | None = None

    @classmethod
    def _takes_target(cls) -> bool:
        return True

    def basis(self, sample: Sample, score: Score) -> list[Basis]:
        expected = sample.case.expected
        goes_by_answer = expected.contexts is None and not expected.output
        return super().basis(sample, score) + ([Basis(["answer"])] if goes_by_answer else [])

    async def _rate(self, sample: Sample, passages: Passages) -> Score:
        expected, texts = sample.case.expected, list(passages.values())
        reference = expected.output or sample.trace.output or ""
        if expected.contexts:
            useful = [
                any(_has_expected_text(text, due) for due in expected.contexts) for text in texts
            ]
        elif abstains(reference):
            return Score.skipped("there is no expected.contexts, reference or answer to go by")
        else:
            ratings = await self._rate_usefulness(sample, texts, reference)
            useful = [rating.holds for rating in ratings]
        ranks = [rank for rank, is_useful in enumerate(useful, 1) if is_useful]
        value = _average_precision(useful)
        ahead = list(zip(passages.items(), useful, strict=True))[: ranks[-1] if ranks else None]
        evidence = _passage_evidence(
            dict(item for item, is_useful in ahead if not is_useful), "is not useful"
        )
        reason = f"{len(ranks)} of {count(len(texts), 'passage')} useful"
        reason += f", at rank {', '.join(map(str, ranks[:10]))}" if ranks else ""
        if not texts:
            reason = "no passage was retrieved"
        if expected.contexts or not texts:
            return self._exact_score(value, 0.5, reason, evidence)
        passed, details = self._passes(value, 0.5), {"useful": useful}
        score = Score(value=value, passed=passed, reason=reason, evidence=evidence, details=details)
        return self._withhold_if_in_doubt(score, 0.5, _precision_doubts(ratings))


class ContextRecall(_RetrievalMetric):
    """The share of the passages in `expected.contexts` that were retrieved.

    That needs no engine. Without `expected.contexts`, an engine measures how much of
    `expected.output` the retrieved passages support.

    Attributes:
        engine: "judge" (a language model), "local" (small models on this machine) or "lexical"
            (word matching). By default the judge if there is one, or else "lexical", whose
            estimates then give no verdict without a `threshold`.
        nli: The entailment model of the "local" engine.
        threshold: The lowest value that passes. By default 1, but "local" and "lexical" have their
            own when they measure support.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    reads = ("contexts", "output")
    models = ("nli",)
    rests_on = ("passages",)

    nli: str | None = None

    def basis(self, sample: Sample, score: Score) -> list[Basis]:
        found_all = sample.case.expected.contexts and score.value == 1
        return [] if found_all else super().basis(sample, score)

    async def _rate(self, sample: Sample, passages: Passages) -> Score:
        expected, texts = sample.case.expected, list(passages.values())
        if expected.contexts:
            evidence = [
                Evidence(text=f"{quote(due)} was not retrieved", expected=due)
                for due in expected.contexts
                if not any(_has_expected_text(text, due) for text in texts)
            ]
            reason = (
                join_reasons(e.text for e in evidence) or "every expected passage was retrieved"
            )
            return self._exact_score(
                1 - len(evidence) / len(expected.contexts), 1, reason, evidence
            )
        about = question_material(sample.trace)
        reference = Answer(expected.output or "", about, len(texts), is_reference=True)
        (claims,) = await support(self, sample, [reference], texts)
        if not claims:
            return Score.skipped(
                "the case has no expected.contexts, or reference that claims anything"
            )
        evidence = [
            claim_evidence(claim, f"{quote(claim.text, 120)}: {claim.rating.why}")
            for claim in claims
            if not claim.rating.holds
        ]
        return self._score_by_support(
            sample,
            [claim.rating for claim in claims],
            exact=not texts,
            reason=join_reasons(e.text for e in evidence)
            or "the passages support the whole reference",
            evidence=evidence,
        )


class ContextRelevance(_RetrievalMetric):
    """How relevant the best retrieved passage is to the question.

    Attributes:
        engine: "judge" (a language model), "local" (small models on this machine) or "lexical"
            (word matching). By default the judge if there is one, or else "lexical", whose
            estimates then give no verdict without a `threshold`.
        reranker: The relevance model of the "local" engine.
        threshold: The lowest value that passes. By default 0.5 with a judge, or the engine's own.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    models = ("reranker",)

    reranker: str | None = None

    async def _rate(self, sample: Sample, passages: Passages) -> Score:
        question, texts = question_of(sample.trace), list(passages.values())
        if not question.strip():
            return Score.skipped("the case has no question")
        if self.engine == "judge":
            said = await _ask_per_passage(sample, self.kind(), texts, {}, one_of(*DEGREES))
            degrees, bar = [max(map(DEGREES.__getitem__, verdicts)) for verdicts in said], 0.5
            ratings = self._with_files([Rating(each, each >= bar) for each in degrees], texts)
        else:
            ratings = await self._relevance(sample, question, texts)
            bar = self._offline_engine(sample).relevance_threshold
        scores = [rating.score for rating in ratings]
        value, rated = max(scores, default=0.0), dict(zip(passages, scores, strict=True))
        off_topic = {index: text for index, text in passages.items() if rated[index] < bar}
        score = Score(
            value=value,
            passed=self._passes(value, bar, exact=not texts),
            reason=f"{len(texts) - len(off_topic)} of {count(len(texts), 'passage')} relevant",
            evidence=_passage_evidence(off_topic, "does not bear on the question"),
            details={
                "passages": [
                    {"passage": i, "score": s, "relevant": s >= bar} for i, s in rated.items()
                ]
            },
        )
        unread = self._unread(files_in(sample.trace, role="user")) if texts else ""
        doubts = [*unbounded_doubts(unread), *doubts_of(ratings, max)]
        return self._withhold_if_in_doubt(score, bar, doubts)


class NoiseSensitivity(_RetrievalMetric):
    """The share of the answer's sentences that are wrong and come from a retrieved passage.

    A sentence is wrong if `expected.output` does not support it. Lower is better.

    Attributes:
        target: What to read in place of the answer, such as `{"file": "/report.md"}`.
        mode: Whether to count sentences that come from "relevant" or "irrelevant" passages.
        engine: "judge" (a language model, the default) or "local" (small models on this machine).
        nli: The entailment model of the "local" engine.
        reranker: The relevance model of the "local" engine.
        threshold: The highest value that passes. By default, 0.2.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    direction = "lower"
    reads = ("output",)
    needs_answer = True
    engines = ("judge", "local")
    models = ("nli", "reranker")

    nli: str | None = None
    reranker: str | None = None
    mode: Literal["relevant", "irrelevant"] = "relevant"

    def _prompts(self) -> tuple[str, ...]:
        return "noise_sensitivity", "faithfulness", "context_precision"

    async def _rate(self, sample: Sample, passages: Passages) -> Score:
        trace, reference = sample.trace, sample.case.expected.output
        if not reference:
            return Score.skipped("the case has no expected.output")
        answer, texts, turn = trace.output or "", list(passages.values()), len(trace.outputs) - 1
        if abstains(answer):
            return score_when_absent(self, sample.case, ABSTAINED)
        (claims,), useful, right = await asyncio.gather(
            support(self, sample, [Answer(answer, turn_contexts(trace)[-1], len(texts))], texts),
            self._rate_usefulness(sample, texts, reference),
            self._rate_against_reference(sample, answer, reference),
        )
        if not claims:
            return score_when_absent(self, sample.case, ABSTAINED)

        def is_misled(claim: Claim) -> bool:
            kinds = {useful[source].holds for source in claim.rating.sources} or {True}
            is_of_kind = (self.mode == "relevant") in kinds
            return not right[claim.place].holds and claim.rating.holds and is_of_kind

        def doubt_on(claim: Claim) -> str:
            """Return why it is not certain whether the sentence counts."""
            if right[claim.place].holds and not right[claim.place].doubt:
                return ""
            if not claim.rating.holds:
                return claim.rating.doubt
            ratings = [right[claim.place], claim.rating, *(useful[s] for s in claim.rating.sources)]
            return next((rating.doubt for rating in ratings if rating.doubt), "")

        evidence = [
            claim_evidence(
                c, f"{quote(c.text, 120)} is from a passage, not the reference", turn=turn
            )
            for c in filter(is_misled, claims)
        ]
        value = len(evidence) / len(claims)
        reason = (
            join_reasons(e.text for e in evidence) or f"no {self.mode} passage misled the answer"
        )
        score = Score(
            value=value, passed=self._passes(value, 0.2), reason=reason, evidence=evidence
        )
        whys = list(filter(None, map(doubt_on, claims)))
        sure = sum(is_misled(claim) and not doubt_on(claim) for claim in claims)
        doubts = [Doubt(whys[0], n / len(claims)) for n in (sure, sure + len(whys)) if whys]
        return self._withhold_if_in_doubt(score, 0.2, doubts)

    async def _rate_against_reference(
        self, sample: Sample, answer: str, reference: str
    ) -> dict[int, Rating]:
        """Rate whether the reference supports each sentence of the answer, by its position."""
        about = question_material(sample.trace)
        if self.engine != "judge":
            (claims,) = await support(self, sample, [Answer(answer, about, 1)], [reference])
            return defaultdict(lambda: Rating(0, False), {c.place: c.rating for c in claims})
        sentences = numbered(split(answer))
        material = {**about, "reference": reference, "answer": sentences}
        slots = dict.fromkeys(sentences, YES_NO)
        said = await ask(sample, Question(self.kind(), "reference", material, slots))
        return {int(number) - 1: Rating(said[number], said[number]) for number in sentences}
