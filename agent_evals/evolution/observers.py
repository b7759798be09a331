"""The interface of observers, which study a round's train cases and propose lessons."""

import inspect
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from agent_evals.analysis.trials import failure_reasons
from agent_evals.core.case import Case
from agent_evals.core.score import Result
from agent_evals.evolution.rollouts import OutOfBudget, Rollouts, is_unmeasured, usable
from agent_evals.evolution.splits import kind_of
from agent_evals.language.words import terms
from agent_evals.lessons.lesson import Lesson, LessonSet, load_lessons
from agent_evals.runner.planning.trial_setup import LessonSetup
from agent_evals.runtime.threads import call, run_sync
from agent_evals.traces.dialogue import question_of

LARGEST_BATCH = 64
SMALLEST_BATCH = 16


@dataclass
class TrainingRound:
    """What an observer may read in one round. Train cases run only if it asks for results."""

    number: int
    rollouts: Rollouts
    reserved_cases: int  # case runs that must be left to validate the proposal
    train: list[Case]  # those that no round has run come first
    studied: set[str]  # the ids of the train cases that earlier rounds ran
    lessons: LessonSet
    proposed: Sequence[Lesson]  # in earlier rounds
    ran: list[str] = field(default_factory=list)
    pass_rate: float | None = None
    _results: list[Result] | None = None

    def results(self, cases: Sequence[Case] | None = None) -> list[Result]:
        """Run a batch from the start of `cases`, or of train, once a round. Return its results."""
        if self._results is None:
            name = f"{self.number}-train"
            batch = (cases or self.train)[: self.rollouts.stored_choice(name, self._batch_size)]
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
        size = self.rollouts.stored_choice(
            name, lambda: int(min(max(self._spare // 2, 0), len(cases)))
        )
        lesson_setup = LessonSetup(LessonSet(), keeps_demonstrations=True, hints=hints)
        return list(self.rollouts.run(name, cases[:size], lesson_setup).results) if size else []

    @property
    def _spare(self) -> float:
        return min(self.rollouts.room - self.reserved_cases, 4 * LARGEST_BATCH)

    def _batch_size(self) -> int:
        if self._spare < 1:
            raise OutOfBudget(
                f"max_rollouts ({self.rollouts.cap}) leaves no room for another round"
            )
        return int(max(min(self._spare, SMALLEST_BATCH), self._spare / 4))


class Proposal(BaseModel):
    add: list[Lesson] = []
    retire: list[str] = []


Observer = Callable[[TrainingRound], Proposal]


def group_failures(failures: Sequence[Result]) -> list[list[Result]]:
    """Group failures by cause, with the largest group and its most typical failure first."""
    groups: dict[Any, list[Result]] = defaultdict(list)
    for result in failures:
        groups[tuple(source for source, _ in failure_reasons(result)), kind_of(result.case)].append(
            result
        )
    words = {id(result): set(terms(question_of(result.trace))) for result in failures}
    spread = Counter(word for found in words.values() for word in found)
    rarity = {word: math.log(1 + len(failures) / times) for word, times in spread.items()}

    def unit(result: Result) -> dict[str, float]:
        length = math.hypot(*(rarity[word] for word in words[id(result)]))
        return {word: rarity[word] / length for word in sorted(words[id(result)])}

    def by_typicality(group: list[Result]) -> list[Result]:
        centre: dict[str, float] = defaultdict(float)
        for result in group:
            for word, weight in unit(result).items():
                centre[word] += weight
        return sorted(
            group, key=lambda r: -round(sum(w * centre[t] for t, w in unit(r).items()), 9)
        )

    return [by_typicality(group) for group in sorted(groups.values(), key=len, reverse=True)]


def from_function(function: Callable[..., Any]) -> Observer:
    def observe(training: TrainingRound) -> Proposal:
        if not (failures := training.failures()):
            return Proposal()
        made = function(failures, [lesson.model_copy() for lesson in training.lessons])
        made = run_sync(call(lambda: made)) if inspect.isawaitable(made) else made
        return Proposal(add=load_lessons([made] if isinstance(made, str | Lesson) else made or []))

    return observe
