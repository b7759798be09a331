"""The interface of observers, which study a round's train cases and propose lessons."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from agent_evals.core.case import Case
from agent_evals.core.score import Result
from agent_evals.diagnosis.api import run_info_of
from agent_evals.diagnosis.findings import Cause
from agent_evals.diagnosis.symptoms import RunInfo
from agent_evals.evolution.causes import UNTEACHABLE, Failure, causes_in, teachable
from agent_evals.evolution.outcome import DemonstrationCounts
from agent_evals.evolution.rollouts import OutOfBudget, Rollouts, is_unmeasured, usable
from agent_evals.lessons.lesson import Lesson, LessonSet, load_lessons
from agent_evals.runner.planning.plan import LessonSetup
from agent_evals.runtime.threads import call, run_sync

LARGEST_BATCH = 64
SMALLEST_BATCH = 16


@dataclass
class TrainingRound:
    """What an observer may read in one round. Train cases run only if it asks for results."""

    number: int
    rollouts: Rollouts
    reserved_cases: int  # case runs that must be left to validate the proposal
    train: list[Case]  # cases that no round has run come first
    studied: set[str]  # the ids of the train cases that earlier rounds ran
    lessons: LessonSet
    proposed: Sequence[Lesson]  # in earlier rounds
    ran: list[str] = field(default_factory=list)
    pass_rate: float | None = None
    run_info: RunInfo = field(default_factory=RunInfo)  # of the batch, for diagnosis
    counts: DemonstrationCounts = field(default_factory=DemonstrationCounts)
    right_runs: list[Result] = field(default_factory=list)  # trials and forks that passed
    unteachable: list[Result] = field(default_factory=list)  # forks failed by a tool or retrieval
    other_runs: list[Result] = field(default_factory=list)  # trials that an observer ran by itself
    _results: list[Result] | None = None
    _causes: list[Cause] | None = None

    def results(self, cases: Sequence[Case] | None = None) -> list[Result]:
        """Run a batch from the start of `cases`, or of train, once a round. Return its results."""
        if self._results is None:
            name = f"{self.number}-train"
            batch = (cases or self.train)[: self.rollouts.stored_choice(name, self._batch_size)]
            run = usable(
                self.rollouts.run(name, batch, LessonSetup(self.lessons, keeps_demonstrations=True))
            )
            self.ran, self.pass_rate = [case.id for case in batch], run.summary.pass_rate
            self.run_info = run_info_of(run.header)
            self._results = [result for result in run.results if not is_unmeasured(result)]
        return self._results

    def seen(self) -> list[Result]:
        """Return the results that the observer has asked for, and the right runs. Run nothing."""
        return [*(self._results or ()), *self.right_runs, *self.other_runs]

    def causes(self) -> list[Cause]:
        """Return the causes of the batch's failures, the largest first."""
        if self._causes is None:
            results = self.results()
            self._causes = causes_in(results, self.run_info)
        return self._causes

    def teachable(self) -> list[list[Failure]]:
        """Return the failures of each cause that a lesson could remove."""
        return teachable(self.causes(), self.results())

    def failures(self) -> list[Result]:
        """Return the failed trials that a lesson could fix, with the largest cause first."""
        causes = (cause for cause in self.causes() if cause.kind not in UNTEACHABLE)
        places = {i: place for place, cause in enumerate(causes) for i in cause.cases}
        failed = (r for r in self.results() if r.verdict == "fail" and r.case_id in places)
        return sorted(failed, key=lambda result: places[result.case_id])

    def forks_allowed(self) -> int:
        """Return how many forks this round may run: one a case, or half of what is spare."""
        replay = self.rollouts.plan.settings.replay
        spare = 0 if replay and replay.mode == "strict" else max(self._spare, 0)
        most = int(max(spare / 2, min(spare, len(self.ran))))
        return self.rollouts.stored_choice(f"{self.number}-forks", lambda: most)

    @property
    def _spare(self) -> float:
        return min(self.rollouts.room - self.reserved_cases, 4 * LARGEST_BATCH)

    def _batch_size(self) -> int:
        if self._spare < 1:
            raise OutOfBudget(
                f"max_rollouts ({self.rollouts.cap}) leaves no room for another round"
            )
        return int(max(min(math.ceil(self._spare / 2), SMALLEST_BATCH), self._spare / 4))


class Proposal(BaseModel):
    """The lessons to add, and the ids of those to remove."""

    add: list[Lesson] = []
    retire: list[str] = []


Observer = Callable[[TrainingRound], Proposal]


def from_function(function: Callable[..., Any]) -> Observer:
    def observe(training: TrainingRound) -> Proposal:
        if not (failures := training.failures()):
            return Proposal()
        made = function(failures, [lesson.model_copy() for lesson in training.lessons])
        made = run_sync(call(lambda: made)) if inspect.isawaitable(made) else made
        return Proposal(add=load_lessons([made] if isinstance(made, str | Lesson) else made or []))

    return observe
