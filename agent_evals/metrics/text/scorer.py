"""What an engine that needs no judge can be asked."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Rating:
    """`score` is from 0 to 1, `holds` is the engine's yes or no, `source` is the best text."""

    score: float
    holds: bool
    source: int | None = None
    why: str = ""


class Scorer(Protocol):
    """Methods block, and are safe to call from several threads."""

    support_threshold: float  # the default bar for `grade`
    relevance_threshold: float

    def support(
        self, claims: Sequence[str], passages: Sequence[str], question: str
    ) -> list[Rating]:
        """For each claim, how well the passages support it."""

    def grade(self, ratings: Sequence[Rating]) -> float:
        """One value for a whole answer, from the support of its claims."""

    def relevance(self, question: str, texts: Sequence[str]) -> list[Rating]:
        """For each text, how much it bears on the question."""
