"""What the loop did, and what came of it."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from agent_evals.analysis.comparison import Comparison
from agent_evals.analysis.gates import Verdict
from agent_evals.analysis.summary import Summary
from agent_evals.lessons.lesson import Lesson

Stop = Literal["passed", "stalled", "budget", "max_rounds", "lesson_cap", "undelivered", "error"]


class Round(BaseModel):
    """Pass rates of the working set. Round 0 is the start."""

    number: int
    lessons: int
    train: float | None = None  # before this round's lessons were added
    validation: float | None = None
    won: bool = False
    note: str


class Dropped(BaseModel):
    lesson: Lesson
    why: str


class Outcome(BaseModel):
    """`before`, `after` and `comparison` are of test, or of validation if not `confirmed`."""

    stop: Stop
    reason: str
    verdict: Verdict
    confirmed: bool
    lessons: list[Lesson]
    before: Summary | None
    after: Summary | None
    comparison: Comparison | None
    rounds: list[Round]
    dropped: list[Dropped]
    rollouts: int
    path: Path
