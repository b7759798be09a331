"""The engine that runs an NLI model and a reranker on this machine."""

import re
from collections.abc import Sequence
from itertools import islice
from typing import Literal

from scipy.special import expit, softmax

from agent_evals.core.errors import UsageError
from agent_evals.metrics.text import cross_encoders
from agent_evals.metrics.text.cross_encoders import Model, Pair
from agent_evals.metrics.text.framing import unframed
from agent_evals.metrics.text.lexical import Lexical
from agent_evals.metrics.text.scorer import Rating
from agent_evals.metrics.text.sources import Sources
from agent_evals.metrics.text.words import terms

NLI = "cross-encoder/nli-deberta-v3-small"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
WINDOW = 1200  # characters; with the other text, this stays within a model's 512 tokens

_NOT_LATIN = re.compile(r"[^\W\x00-\u024f]")


class Local(Lexical):
    support_threshold = 0.5
    relevance_threshold = 0.3
    contradiction_threshold = 0.5

    def __init__(self, nli: str | None = None, reranker: str | None = None) -> None:
        self.nli, self.reranker = nli or NLI, reranker or RERANKER

    def load(self, kind: Literal["nli", "reranker"]) -> Model:
        """Load a model now, or raise `UsageError` with the cause."""
        name = self.nli if kind == "nli" else self.reranker
        model = cross_encoders.load(name)
        if kind == "nli" and not {"entailment", "contradiction"} <= set(model.labels):
            raise UsageError(f"{name!r} is no NLI model: its labels are {model.labels}")
        if kind == "reranker" and len(model.labels) != 1:
            raise UsageError(f"{name!r} is no reranker: it has {len(model.labels)} outputs")
        return model

    def support(
        self, claims: Sequence[str], passages: Sequence[str], question: str
    ) -> list[Rating]:
        """The mean of entailment and word overlap, which go wrong in different places.

        Shared words count only as far as the model sees no contradiction: a swap keeps them all.
        """
        sources, asked = Sources(passages), set(terms(question))
        bare = [unframed(claim) for claim in claims]
        groups = [[(premise, claim) for premise in _premises(claim, sources)] for claim in bare]
        ratings = []
        for claim, chances in zip(bare, self._chances(groups), strict=True):
            words = self.rate(claim, sources, asked)
            implied = max((chance["entailment"] for chance in chances), default=0.0)
            denied = min((chance["contradiction"] for chance in chances), default=0.0)
            score = (implied + words.score * (1 - denied)) / 2
            holds = score >= self.support_threshold
            fault = "a passage contradicts it" if denied > 0.5 else "the passages do not imply it"
            why = "" if holds else words.why or fault
            ratings.append(Rating(score, holds, words.source, why))
        return ratings

    def relevance(self, question: str, texts: Sequence[str]) -> list[Rating]:
        if self.reranker == RERANKER and 2 * len(_NOT_LATIN.findall(question)) > len(question):
            # On Chinese it called every passage relevant.
            raise ValueError(
                "the default reranker reads only English; name a multilingual `reranker`"
            )
        groups = [[(question, part) for part in _parts(text, question)] for text in texts]
        rows = iter(self.load("reranker").logits([pair for group in groups for pair in group]))
        scores = [float(expit(max(row[0] for row in islice(rows, len(g))))) for g in groups]
        return [Rating(score, score >= self.relevance_threshold) for score in scores]

    def contradiction(self, reply: str, earlier: Sequence[str], history: str) -> Rating:
        """How far a reply contradicts the earlier replies, and the conversation as a whole."""
        sources = Sources(earlier)
        near = [sources.pieces[index] for index in sources.nearest(terms(reply), 4)]
        groups = [[(piece.text, reply) for piece in near], [(history[-WINDOW:], reply)]]
        each, (whole,) = ([c["contradiction"] for c in group] for group in self._chances(groups))
        score = (max(each, default=whole) + whole) / 2
        source = near[each.index(max(each))].passage if near else None
        return Rating(score, score > self.contradiction_threshold, source)

    def _chances(self, groups: Sequence[Sequence[Pair]]) -> list[list[dict[str, float]]]:
        model = self.load("nli")
        rows = model.logits([pair for group in groups for pair in group])
        chances = (dict(zip(model.labels, softmax(row).tolist(), strict=True)) for row in rows)
        return [list(islice(chances, len(group))) for group in groups]


def _windows(text: str) -> list[str]:
    """Overlapping stretches, so that no part of a long text goes unread."""
    step = WINDOW if text.isascii() else WINDOW // 3
    return [text[at : at + step] for at in range(0, max(len(text) - step // 4, 1), step * 3 // 4)]


def _parts(text: str, question: str) -> list[str]:
    """Of a long text the closest sentence is read alone too, since other topics can drown it."""
    windows = _windows(text)
    return windows + _premises(question, Sources([text]))[:1] if windows[1:] else windows


def _premises(claim: str, sources: Sources) -> list[str]:
    """The closest sentence, and the few that together cover most of the claim's words."""
    said = terms(claim)
    choices = [sources.nearest(said, 1), sorted(sources.cover(said, 3))]
    joined = (" ".join(sources.pieces[index].text for index in choice) for choice in choices)
    return [
        max(_windows(text), key=lambda w: len(set(said) & set(terms(w)))) for text in joined if text
    ]
