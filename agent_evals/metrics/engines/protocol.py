"""The interface of the engines that need no judge, and the ratings that they return."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Statement:
    """A sentence to check against the first `passages` passages. It is a part of `answer`."""

    text: str
    answer: str
    question: str
    passages: int


@dataclass(frozen=True)
class Rating:
    """An engine's finding on one text.

    Attributes:
        score: From 0 to 1.
        holds: The engine's yes or no.
        sources: The texts that decide it, by index.
        why: Why it does not hold.
        contradicted: Whether a passage says otherwise, as opposed to saying nothing.
        has_new_number: Whether it has a number that no passage has.
        may_be_lower: Why the engine cannot rule out that the true score is 0, if it cannot.
        may_be_higher: Why the engine cannot rule out that the true score is 1, if it cannot.
    """

    score: float
    holds: bool
    sources: tuple[int, ...] = ()
    why: str = ""
    contradicted: bool = False
    may_be_lower: str = ""
    may_be_higher: str = ""
    has_new_number: bool = False

    @property
    def doubt(self) -> str:
        """Return why `holds` may be wrong, or "" if the engine stands by it."""
        return self.may_be_lower if self.holds else self.may_be_higher


@dataclass(frozen=True)
class Doubt:
    """Something that an engine could not read, and what the value could be because of it."""

    reason: str
    could_be: float


def doubts_of(
    ratings: Sequence[Rating], combine: Callable[[list[float]], float]
) -> Iterator[Doubt]:
    """Yield the lowest and the highest value that `combine` could make of doubtful ratings."""
    if reason := next((each.may_be_lower for each in ratings if each.may_be_lower), None):
        yield Doubt(reason, combine([0 if each.may_be_lower else each.score for each in ratings]))
    if doubtful := [each for each in ratings if each.may_be_higher]:
        reason = min(doubtful, key=lambda each: each.score).may_be_higher
        yield Doubt(reason, combine([1 if each.may_be_higher else each.score for each in ratings]))


class OfflineEngine(Protocol):
    """An engine that needs no judge. Its methods block, and are safe to call from any thread."""

    support_threshold: float  # the default bar for each statement
    relevance_threshold: float

    def support(self, statements: Sequence[Statement], passages: Sequence[str]) -> list[Rating]:
        """Rate how well each statement's passages support it."""

    def relevance(self, question: str, texts: Sequence[str]) -> list[Rating]:
        """Rate how relevant each text is to the question."""

    def answer_relevance(self, question: str, answer: str) -> Rating:
        """Rate how relevant an answer is to its question."""
