"""The engine that needs no model: shared words, with checks of numbers, names and negation."""

from collections.abc import Sequence
from statistics import fmean

from agent_evals.metrics.text.scorer import Rating
from agent_evals.metrics.text.sources import Sources
from agent_evals.metrics.text.words import terms

__all__ = ["Lexical", "terms"]


class Lexical:
    support_threshold = 0.6
    relevance_threshold = 0.38

    def support(
        self, claims: Sequence[str], passages: Sequence[str], question: str
    ) -> list[Rating]:
        sources = Sources(passages)
        return [self._rate(claim, sources) for claim in claims]

    def grade(self, ratings: Sequence[Rating]) -> float:
        scores = [rating.score for rating in ratings]
        return (min(scores) + fmean(scores)) / 2 if scores else 0.0

    def relevance(self, question: str, texts: Sequence[str]) -> list[Rating]:
        asked = set(terms(question))
        scores = [len(asked.intersection(terms(text))) / max(len(asked), 1) for text in texts]
        return [Rating(score, score >= self.relevance_threshold) for score in scores]

    def _rate(self, claim: str, sources: Sources) -> Rating:
        said = terms(claim)
        nearest = sources.nearest(said, 1)
        if not nearest:
            return Rating(0.0, False, None, "none of its words is in a passage")
        missing = [term for term in said if term not in sources.places]
        score, why = 1 - len(missing) / len(said), "too few of its words are in the passages"
        for term in missing:
            if term[0].isdecimal():
                score, why = score / 2, f"the number {term} is in no passage"
        holds = score >= self.support_threshold
        return Rating(score, holds, sources.pieces[nearest[0]].passage, "" if holds else why)
