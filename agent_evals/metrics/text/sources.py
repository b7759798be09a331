"""Passages cut into sentences, so that those nearest to a claim can be found."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from agent_evals.metrics.text.sentences import split
from agent_evals.metrics.text.words import terms


@dataclass(frozen=True)
class Piece:
    text: str
    passage: int
    terms: list[str]


class Sources:
    def __init__(self, passages: Sequence[str]) -> None:
        self.pieces = [
            Piece(text, index, terms(text))
            for index, passage in enumerate(passages)
            for text in split(passage)
        ]
        self.places: dict[str, list[int]] = {}
        for index, piece in enumerate(self.pieces):
            for term in set(piece.terms):
                self.places.setdefault(term, []).append(index)

    def nearest(self, wanted: Iterable[str], count: int) -> list[int]:
        """The pieces that hold most of these terms, best first. A rare term counts for more."""
        scores: dict[int, float] = defaultdict(float)
        for term in dict.fromkeys(wanted):
            if places := self.places.get(term):
                weight = math.log(1 + len(self.pieces) / len(places))
                for index in places:
                    scores[index] += weight
        return heapq.nlargest(count, scores, key=scores.__getitem__)

    def cover(self, wanted: Iterable[str], count: int) -> list[int]:
        """Up to `count` pieces, each the best for the terms that those before it lack."""
        chosen: list[int] = []
        left = list(wanted)
        while len(chosen) < count and (best := self.nearest(left, 1)):
            chosen += best
            found = set(self.pieces[best[0]].terms)
            left = [term for term in left if term not in found]
        return chosen
