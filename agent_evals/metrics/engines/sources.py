"""Passages cut into sentences, so that those nearest to a claim can be found."""

import heapq
import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Self

from agent_evals.language.detection import likely_language
from agent_evals.language.sentences import split
from agent_evals.language.words import terms

# A term that is in more sentences than this tells little, and counts only for the latest of them
# and for those that a rarer term found. So the work for a claim does not grow with the passages.
COMMON = 64


@dataclass(frozen=True)
class Piece:
    """A sentence, with the index of its passage."""

    text: str
    passage: int
    terms: list[str]


class Sources:
    def __init__(self, passages: Sequence[str], language: str) -> None:
        self.language = language
        self.pieces = [
            Piece(text, index, terms(text, language))
            for index, passage in enumerate(passages)
            for text in split(passage)
        ]
        self.end = len(self.pieces)  # those from here on are out of sight
        self._passages, self._count = passages, len(passages)
        self._first_in: dict[str | None, int] = {}  # by language; filled when first needed
        self._places: dict[str, list[int]] = {}
        for index, piece in enumerate(self.pieces):
            for term in set(piece.terms):
                self._places.setdefault(term, []).append(index)

    def first(self, passages: int) -> Self:
        """The same, with only so many of the passages."""
        fewer = copy(self)
        fewer.end = bisect_left(self.pieces, passages, key=lambda piece: piece.passage)
        fewer._count = passages
        return fewer

    def languages(self) -> Iterator[str | None]:
        """The languages that the passages are in."""
        if not self._first_in:
            for index, passage in enumerate(self._passages):
                self._first_in.setdefault(likely_language(passage), index)
        return (language for language, first in self._first_in.items() if first < self._count)

    def terms(self, text: str) -> list[str]:
        return terms(text, self.language)

    def __contains__(self, term: str) -> bool:
        return term in self._places and self._places[term][0] < self.end

    def nearest(self, wanted: Iterable[str], count: int) -> list[int]:
        """The pieces that hold most of these terms, best first. A rare term counts for more."""
        scores: dict[int, float] = defaultdict(float)
        found = {t: bisect_left(self._places[t], self.end) for t in wanted if t in self}
        for term in sorted(found, key=lambda term: max(found[term], COMMON)):
            holders = self._places[term][max(found[term] - COMMON, 0) : found[term]]
            if found[term] > COMMON:
                holders += [i for i in scores if i < holders[0] and term in self.pieces[i].terms]
            weight = math.log(1 + self.end / found[term])
            for index in holders:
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
