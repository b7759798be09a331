"""Find the sentences of the passages that are closest to a claim, and fit them into a model."""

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

LONGEST = 1200  # characters; with the other text, this stays within a model's 512 tokens
SURROUNDINGS = 900


@dataclass(frozen=True)
class Sentence:
    """A sentence, with the index of its passage."""

    text: str
    passage: int
    terms: list[str]


class PassageIndex:
    """The sentences of some passages, indexed by their terms."""

    def __init__(self, passages: Sequence[str], language: str) -> None:
        self.language = language
        self.sentences = [
            Sentence(text, index, terms(text, language))
            for index, passage in enumerate(passages)
            for text in split(passage)
        ]
        self.end = len(self.sentences)  # a view made by `first` ignores those from here on
        self._passages, self._count = passages, len(passages)
        self._first_in: dict[str | None, int] = {}  # by language; filled when first needed
        self._places: dict[str, list[int]] = {}
        for index, sentence in enumerate(self.sentences):
            for term in set(sentence.terms):
                self._places.setdefault(term, []).append(index)

    def first(self, passages: int) -> Self:
        """Return a view of only the first so many passages."""
        fewer = copy(self)
        fewer.end = bisect_left(self.sentences, passages, key=lambda sentence: sentence.passage)
        fewer._count = passages
        return fewer

    def languages(self) -> Iterator[str | None]:
        """Yield the languages of the passages."""
        if not self._first_in:
            for index, passage in enumerate(self._passages):
                self._first_in.setdefault(likely_language(passage), index)
        return (language for language, first in self._first_in.items() if first < self._count)

    def terms(self, text: str) -> list[str]:
        return terms(text, self.language)

    def __contains__(self, term: str) -> bool:
        return term in self._places and self._places[term][0] < self.end

    def nearest(self, wanted: Iterable[str], count: int) -> list[int]:
        """Return the sentences with most of these terms, best first.

        A rare term counts for more.
        """
        scores: dict[int, float] = defaultdict(float)
        found = {t: bisect_left(self._places[t], self.end) for t in wanted if t in self}
        for term in sorted(found, key=lambda term: max(found[term], COMMON)):
            holders = self._places[term][max(found[term] - COMMON, 0) : found[term]]
            if found[term] > COMMON:
                holders += [i for i in scores if i < holders[0] and term in self.sentences[i].terms]
            weight = math.log(1 + self.end / found[term])
            for index in holders:
                scores[index] += weight
        return heapq.nlargest(count, scores, key=scores.__getitem__)

    def cover(self, wanted: Iterable[str], count: int) -> list[int]:
        """Return up to `count` sentences, each the best match for the terms not yet covered."""
        chosen: list[int] = []
        left = list(wanted)
        while len(chosen) < count and (best := self.nearest(left, 1)):
            chosen += best
            found = set(self.sentences[best[0]].terms)
            left = [term for term in left if term not in found]
        return chosen


def windows(text: str) -> list[str]:
    """Split a text into overlapping windows that each fit a model."""
    size = _window_size(text)
    return [text[at : at + size] for at in range(0, max(len(text) - size // 4, 1), size * 3 // 4)]


def _window_size(text: str) -> int:
    """Return the window size in characters. It is smaller for scripts that take more tokens."""
    return LONGEST * len(text) // max(len(text.encode(errors="replace")), 1) or LONGEST


def premises(claim: str, sources: PassageIndex) -> Iterator[str]:
    """Yield wider and wider evidence for a claim, without repeats.

    First the closest sentence, then the few that together cover most of its words, and then those
    with the sentences around them, which say who "she" or "the firm" is.
    """
    said, given = sources.terms(claim), set()
    near, covering = sources.nearest(said, 6), sources.cover(said, 3)
    for choice in (near[:1], covering, _surroundings(covering, near, sources)):
        text = " ".join(sources.sentences[index].text for index in sorted(choice))
        if text and text not in given:
            given.add(text)
            yield max(windows(text), key=lambda part: len(set(said) & set(sources.terms(part))))


def _surroundings(covering: list[int], near: list[int], sources: PassageIndex) -> list[int]:
    sentences = sources.sentences

    def neighbours(step: int) -> list[int]:
        beside = ((index, index + step) for index in covering)
        return [
            b
            for a, b in beside
            if 0 <= b < sources.end and sentences[a].passage == sentences[b].passage
        ]

    opening = range(min(sources.end, 3))
    chosen, size = list[int](), 0
    for index in dict.fromkeys(
        [*covering, *near[:3], *neighbours(-1), *near[3:], *neighbours(1), *opening]
    ):
        if not chosen or size + len(sentences[index].text) <= SURROUNDINGS:
            chosen.append(index)
            size += len(sentences[index].text) + 1
    return chosen
