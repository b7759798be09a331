"""Find cases whose inputs are nearly the same."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable

from agent_evals.core.case import Case
from agent_evals.core.values import compact

MIN_SIMILARITY = 0.8  # the share of their three-letter pieces that two texts have in common


def input_text(case: Case) -> str:
    """Return all of a case's inputs, and its simulated user's goal, as one text."""
    goal = [case.user.goal or ""] if case.user else []
    return " ".join(map(compact, [*case.stimulus()[0], *goal]))


def _trigrams(text: str) -> frozenset[str]:
    letters = "".join(filter(str.isalnum, text.casefold()))
    return frozenset(letters[at : at + 3] for at in range(max(len(letters) - 2, 1)))


class NearDuplicates:
    """An index that finds nearly equal texts, in any script.

    Two such texts must share one of their rarest trigrams, so only those are indexed.
    """

    def __init__(self, texts: Iterable[str]) -> None:
        pieces = list(map(_trigrams, texts))
        self._frequency = Counter(piece for each in pieces for piece in each)
        self._all: list[frozenset[str]] = []
        self._holders: dict[str, list[int]] = defaultdict(list)
        for each in pieces:
            self._add(each)

    def _rarest(self, pieces: frozenset[str]) -> list[str]:
        ordered = sorted(pieces, key=lambda piece: (self._frequency[piece], piece))
        return ordered[: len(pieces) - math.floor(MIN_SIMILARITY * len(pieces)) + 1]

    def _add(self, pieces: frozenset[str]) -> None:
        for piece in self._rarest(pieces):
            self._holders[piece].append(len(self._all))
        self._all.append(pieces)

    def add(self, text: str) -> None:
        self._add(_trigrams(text))

    def first_like(self, text: str) -> int | None:
        """Return the index of a text that is nearly the same, if there is one."""
        own = _trigrams(text)
        for piece in self._rarest(own):
            for place in self._holders.get(piece, ()):
                shared = len(own & self._all[place])
                if shared >= MIN_SIMILARITY * (len(own) + len(self._all[place]) - shared):
                    return place
        return None
