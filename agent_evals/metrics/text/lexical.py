"""The engine that needs no model: shared words, with checks of numbers, names and negation."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

from agent_evals.metrics.text.framing import unframed
from agent_evals.metrics.text.mismatches import mismatches
from agent_evals.metrics.text.scorer import Rating
from agent_evals.metrics.text.sources import Sources
from agent_evals.metrics.text.words import terms


class Lexical:
    support_threshold = 0.6
    relevance_threshold = 0.38

    def support(
        self, claims: Sequence[str], passages: Sequence[str], question: str
    ) -> list[Rating]:
        sources, asked = Sources(passages), set(terms(question))
        return [self.rate(unframed(claim), sources, asked) for claim in claims]

    def grade(self, ratings: Sequence[Rating]) -> float:
        """The weakest claim weighs as much as all of them together."""
        scores = [rating.score for rating in ratings]
        return (min(scores) + fmean(scores)) / 2 if scores else 0.0

    def relevance(self, question: str, texts: Sequence[str]) -> list[Rating]:
        asked = _units(question)
        scores = [len(asked & _units(text)) / max(len(asked), 1) for text in texts]
        return [Rating(score, score >= self.relevance_threshold) for score in scores]

    def rate(self, claim: str, sources: Sources, asked: set[str]) -> Rating:
        said = terms(claim)
        near = [sources.pieces[index] for index in sources.nearest(said, 3)]
        if not near:
            return Rating(0.0, False, None, "none of its words is in a passage")
        score = sum(term in sources.places for term in said) / len(said)
        found = mismatches(claim, near, sources, asked)
        for mismatch in found:
            score *= mismatch.keeps
        holds = score >= self.support_threshold
        why = found[0].why if found else "too few of its words are in the passages"
        return Rating(score, holds, near[0].passage, "" if holds else why)


def _units(text: str) -> set[str]:
    """Terms. One character of a script without spaces says too little, so those go in pairs."""
    row = terms(text)
    single = [len(term) == 1 and not term.isascii() for term in row]
    pairs = {row[i] + row[j] for i, j in pairwise(range(len(row))) if single[i] and single[j]}
    return pairs | {term for term, alone in zip(row, single, strict=True) if not (alone and pairs)}
