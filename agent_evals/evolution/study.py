"""What an observer may look at in one round: train cases, which run only if it asks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from agent_evals.core.case import Case
from agent_evals.core.score import Result
from agent_evals.evolution.rollouts import OutOfBudget, Rollouts, is_unmeasured, usable
from agent_evals.lessons.lesson import Lesson, LessonSet
from agent_evals.runner.planning.trial_setup import LessonSetup

LARGEST_BATCH = 64
SMALLEST_BATCH = 16


@dataclass
class Study:
    number: int
    rollouts: Rollouts
    kept_back: int  # runs of a case, to validate what is proposed
    train: list[Case]  # those that no round has run come first
    studied: set[str]  # the ids of those that one has
    lessons: LessonSet
    proposed: Sequence[Lesson]  # in earlier rounds
    ran: list[str] = field(default_factory=list)
    pass_rate: float | None = None
    _results: list[Result] | None = None

    def results(self, cases: Sequence[Case] | None = None) -> list[Result]:
        """Of a batch from the start of `cases`, or of train. A round runs one batch."""
        if self._results is None:
            name = f"{self.number}-train"
            batch = (cases or self.train)[: self.rollouts.decided(name, self._batch_size)]
            run = usable(
                self.rollouts.run(name, batch, LessonSetup(self.lessons, keeps_demonstrations=True))
            )
            self.ran, self.pass_rate = [case.id for case in batch], run.summary.pass_rate
            self._results = [result for result in run.results if not is_unmeasured(result)]
        return self._results

    def seen(self) -> list[Result]:
        """Return the results that the observer has asked for, and run nothing."""
        return self._results or []

    def failures(self) -> list[Result]:
        return [result for result in self.results() if result.verdict == "fail"]

    def with_hints(self, hints: Mapping[str, str]) -> list[Result]:
        """Run these cases again, each with its hint, as far as the budget allows."""
        name, cases = f"{self.number}-hinted", [case for case in self.train if case.id in hints]
        size = self.rollouts.decided(name, lambda: int(min(max(self._spare // 2, 0), len(cases))))
        lesson_setup = LessonSetup(LessonSet(), keeps_demonstrations=True, hints=hints)
        return list(self.rollouts.run(name, cases[:size], lesson_setup).results) if size else []

    @property
    def _spare(self) -> float:
        return min(self.rollouts.room - self.kept_back, 4 * LARGEST_BATCH)

    def _batch_size(self) -> int:
        if self._spare < 1:
            raise OutOfBudget(
                f"max_rollouts ({self.rollouts.cap}) leaves no room for another round"
            )
        return int(max(min(self._spare, SMALLEST_BATCH), self._spare / 4))
