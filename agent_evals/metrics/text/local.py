"""The engine that runs an NLI model and a reranker on this machine."""

from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from scipy.special import expit, softmax

from agent_evals.metrics.text import cross_encoders
from agent_evals.metrics.text.cross_encoders import Model, Pair
from agent_evals.metrics.text.lexical import Lexical
from agent_evals.metrics.text.scorer import Rating
from agent_evals.metrics.text.sources import Sources
from agent_evals.metrics.text.words import terms

NLI = "cross-encoder/nli-deberta-v3-small"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"


class Local:
    support_threshold = 0.52
    relevance_threshold = 0.3
    contradiction_threshold = 0.5

    def __init__(self, nli: str = NLI, reranker: str = RERANKER) -> None:
        self.nli, self.reranker = nli, reranker

    def load(self, kind: Literal["nli", "reranker"]) -> Model:
        """Load a model now, or raise `UsageError` with the cause."""
        return cross_encoders.load(self.nli if kind == "nli" else self.reranker)

    def support(
        self, claims: Sequence[str], passages: Sequence[str], question: str
    ) -> list[Rating]:
        sources, ratings = Sources(passages), []
        for claim, words in zip(claims, Lexical().support(claims, passages, question), strict=True):
            nearest = sorted(sources.nearest(terms(claim), 3))
            premise = " ".join(sources.pieces[i].text for i in nearest)
            entailed = self._chances([(premise, claim)], "entailment")[0] if nearest else 0.0
            score = (entailed + words.score) / 2
            holds = score >= self.support_threshold
            why = "" if holds else words.why or "the passages do not imply it"
            ratings.append(Rating(score, holds, words.source, why))
        return ratings

    def grade(self, ratings: Sequence[Rating]) -> float:
        scores = [rating.score for rating in ratings]
        return (min(scores) + fmean(scores)) / 2 if scores else 0.0

    def relevance(self, question: str, texts: Sequence[str]) -> list[Rating]:
        rows = self.load("reranker").logits([(question, text) for text in texts])
        scores = [float(expit(row[0])) for row in rows]
        return [Rating(score, score >= self.relevance_threshold) for score in scores]

    def contradiction(self, statements: Sequence[str], earlier: Sequence[str]) -> list[Rating]:
        """For each statement, how strongly it contradicts an earlier text."""
        sources, ratings = Sources(earlier), []
        for statement in statements:
            pieces = [sources.pieces[i] for i in sources.nearest(terms(statement), 4)]
            chances = self._chances([(piece.text, statement) for piece in pieces], "contradiction")
            score = max(chances, default=0.0)
            source = pieces[chances.index(score)].passage if pieces else None
            ratings.append(Rating(score, score >= self.contradiction_threshold, source))
        return ratings

    def _chances(self, pairs: Sequence[Pair], label: str) -> list[float]:
        model = self.load("nli")
        return [float(softmax(row)[model.labels.index(label)]) for row in model.logits(pairs)]
