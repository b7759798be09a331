"""Measure sets of lessons on the validation cases, and pick the best."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from agent_evals.core.case import Case
from agent_evals.core.metric import ROUNDING
from agent_evals.core.score import Result
from agent_evals.evolution.outcome import LoopEnded, RequestCost, TriedSet
from agent_evals.evolution.rollouts import Rollouts, is_unmeasured, succeeded, usable
from agent_evals.evolution.splits import Splits, interleaved
from agent_evals.lessons.lesson import Lesson, LessonSet
from agent_evals.runner.planning.plan import LessonSetup
from agent_evals.runner.storage.store import Run

FEWEST_CASES = 32  # a smaller validation set is neither sampled nor cut into batches
# The budget has to pay for this many runs of validation: the start, a few sets, and a rerun.
PASSES_IN_A_BUDGET = 5
# The gain that a noisy agent has to show. It is above 2 since the loop tests up to ten times.
STANDARD_ERRORS = 2.75


@dataclass(frozen=True)
class ValidationRun:
    """One validation run's pass rates and lessons, by case."""

    run: Run
    rates: dict[str, float]
    given: dict[str, set[str]]  # the ids of the lessons
    lost: set[str]  # the cases with a trial that was not measured

    @classmethod
    def of(cls, run: Run, case_ids: Sequence[str]) -> "ValidationRun":
        trials: dict[str, list[Result]] = defaultdict(list)
        for result in run.results:
            trials[result.case_id].append(result)
        return cls(
            run,
            {i: sum(map(succeeded, trials[i])) / run.header.planned[i] for i in case_ids},
            {i: {lesson for r in trials[i] for lesson in r.trace.lessons} for i in case_ids},
            {i for i in case_ids if any(map(is_unmeasured, trials[i]))},
        )

    @property
    def rate(self) -> float:
        return fmean(self.rates.values())


@dataclass
class Candidate:
    """A set of lessons and its validation runs."""

    name: str
    lessons: LessonSet
    validations: list[ValidationRun]

    @property
    def rate(self) -> float:
        return fmean(validation.rate for validation in self.validations)

    @property
    def passes(self) -> bool:
        return all(validation.run.summary.verdict == "pass" for validation in self.validations)

    @property
    def size(self) -> float:
        """The mean number of characters of lessons that a request gets."""
        always = sum(len(lesson.text) for lesson in self.lessons.always)
        others = [len(lesson.text) for lesson in self.lessons if not lesson.always]
        select = self.lessons.select
        return always + (min(select.top_k, len(others)) * fmean(others) if select and others else 0)

    def summary(self) -> TriedSet:
        lessons, first = self.lessons, self.validations[0]
        return TriedSet(
            top_k=lessons.top_k,
            delivery=lessons.delivery,
            per=lessons.per,
            cases=len(first.rates),
            validation=first.rate,
            cost=RequestCost.of(first.run).model_copy(update={"latency": None}),
        )

    def lead_over(self, other: "Candidate") -> float:
        """Return its lowest pass rate minus the other's mean, where unmeasured cases pass."""
        lost = fmean(
            len(validation.lost) / len(validation.rates) for validation in other.validations
        )
        return round(min(validation.rate for validation in self.validations) - other.rate - lost, 9)

    def changes_from(self, other: "Candidate") -> dict[str, float]:
        """Return the change in pass rate of each case that both measured."""
        mine, theirs = self.validations[0], other.validations[0]
        shared = (mine.rates.keys() & theirs.rates.keys()) - mine.lost - theirs.lost
        return {case: mine.rates[case] - theirs.rates[case] for case in shared}

    def trails(self, other: "Candidate") -> bool:
        """Return whether it is behind by more than one standard error of the paired cases."""
        changes = self.changes_from(other).values()
        return -sum(changes) > math.hypot(*changes) + ROUNDING

    def standard_error(self, other: "Candidate") -> float:
        """Return the standard error of the difference in rates, estimated from reruns."""
        reruns = [each.validations for each in (self, other) if each.validations[1:]]
        if not reruns:
            return 0
        squares = [(a.rates[case] - b.rates[case]) ** 2 for a, b, *_ in reruns for case in a.rates]
        runs = 1 / len(self.validations) + 1 / len(other.validations)
        return math.sqrt(fmean(squares) / 2 * runs / len(self.validations[0].rates))

    def credit(self, lessons: Sequence[Lesson], against: "Candidate") -> None:
        """Count for each lesson the cases that got it, and did better or worse than `against`."""
        by_id = {lesson.id: lesson for lesson in lessons}
        for lesson in lessons:
            lesson.helped = lesson.hurt = 0
        for case, change in self.changes_from(against).items():
            for key in self.validations[0].given[case] & by_id.keys():
                by_id[key].helped += change > 0
                by_id[key].hurt += change < 0

    def protected_regression(self, other: "Candidate", protected: Sequence[str]) -> str | None:
        """Return why a protected metric rules this set out, or None."""
        for name in protected:
            sign = 1 if self.validations[0].run.header.metrics[name].direction == "higher" else -1
            (old, was_scored), (new, scored) = other._mean(name), self._mean(name)
            if scored < was_scored or (was_scored and (new - old) * sign < -ROUNDING):
                return f"the protected metric {name} got worse, or was scored less often"
        return None

    def _mean(self, name: str) -> tuple[float, float]:
        found = [validation.run.summary.metrics[name] for validation in self.validations]
        return fmean(each.mean or 0 for each in found), fmean(each.scored for each in found)


def validation_sample(splits: Splits, rollouts: Rollouts) -> list[Case]:
    """Return the validation cases, or a sample if the budget is small and a test follows."""
    total = len(splits.validation)
    fitting = max(rollouts.room / PASSES_IN_A_BUDGET, FEWEST_CASES) if splits.test else total
    size = rollouts.stored_choice("validation", lambda: int(min(fitting, total)))
    return interleaved(splits.validation)[:size]


@dataclass
class Validator:
    """Compares lesson sets on the validation cases, and drops weak ones early."""

    rollouts: Rollouts
    cases: list[Case]
    protected: Sequence[str]
    is_deterministic: bool | None = None

    @property
    def cases_to_confirm(self) -> int:
        """The number of case runs that it takes to accept one set."""
        return len(self.cases) * (1 if self.is_deterministic else 2)

    def measure(self, name: str, lessons: LessonSet, first: int | None = None) -> Candidate:
        run = usable(self.rollouts.run(name, self.cases, LessonSetup(lessons), first))
        if lessons and not any(result.trace.got_lessons for result in run.results):
            raise LoopEnded(
                "undelivered",
                "no model or node received the lessons; an agent that uses neither a LangChain "
                "chat model nor `openai` or `anthropic` has to read current_lessons()",
            )
        return Candidate(name, lessons, [ValidationRun.of(run, [c.id for c in self.cases[:first]])])

    def best_of(
        self, name: str, sets: Sequence[LessonSet], best: Candidate
    ) -> tuple[Candidate | None, list[TriedSet]]:
        """Return the best set, and the figures of each that ran.

        It is None if all fell behind `best` on a subset of the cases. A tie goes to the shorter
        set, and then to `per: turn`, which keeps a turn's prompts cached.
        """
        tried: dict[str, TriedSet] = {}
        total, done = len(self.cases), 0
        remaining = {f"{name}-{n}" if n else name: lessons for n, lessons in enumerate(sets)}
        ranked: list[Candidate] = []
        for size in [total // 4, total // 2, total] if total >= FEWEST_CASES else [total]:
            most = max(len(remaining) // 2, 2) if done else len(remaining)
            going = list(remaining)[: self._affordable(f"{name}-on-{size}", most, done, size)]
            ranked = [self.measure(each, remaining[each], size) for each in going]
            tried |= {each.name: each.summary() for each in ranked}
            ranked.sort(key=lambda c: (-round(c.rate, 9), c.size, c.lessons.per == "step"))
            if size < total:
                ranked = [
                    each for each in ranked if not (each.trails(best) or each.trails(ranked[0]))
                ]
            if not ranked:
                return None, list(tried.values())
            remaining, done = {each.name: each.lessons for each in ranked}, size
        allowed = (each for each in ranked if not each.protected_regression(best, self.protected))
        return next(allowed, ranked[0]), list(tried.values())

    def _affordable(self, name: str, most: int, done: int, size: int) -> int:
        """Return how many sets can run on `size` cases and leave budget to confirm the winner."""
        spare = self.rollouts.room - (self.cases_to_confirm - size)
        return self.rollouts.stored_choice(
            name, lambda: int(max(min(spare / (size - done), most), 1))
        )

    def challenge(self, new: Candidate, best: Candidate) -> tuple[bool, str | None]:
        """Return whether `new` is better, and the reason if it may not replace `best`.

        A set that is as good and shorter may replace it too.
        """
        if not self._objection(new, best) and not self.is_deterministic:
            new.validations += self.measure(f"{new.name}-again", new.lessons).validations
            if self.is_deterministic is None:
                first, second = new.validations[:2]
                self.is_deterministic = _behaviour(first.run) == _behaviour(second.run)
            needs_rerun = not (
                self.is_deterministic or best.validations[1:] or self._objection(new, best)
            )
            if needs_rerun and self._has_room(f"{new.name}-best-again"):
                best.validations += self.measure(f"{new.name}-best-again", best.lessons).validations
        return _is_better(new, best), self._objection(new, best)

    def _has_room(self, name: str) -> bool:
        return self.rollouts.stored_choice(name, lambda: self.rollouts.room >= len(self.cases))

    def _objection(self, new: Candidate, best: Candidate) -> str | None:
        is_shorter = new.size < best.size and new.lead_over(best) >= 0
        if not (is_shorter or _is_better(new, best)):
            return "no better than the best set" + (" on a rerun" if new.validations[1:] else "")
        return new.protected_regression(best, self.protected)


def _is_better(new: Candidate, best: Candidate) -> bool:
    """Return whether `new` leads. After a rerun, the lead must exceed the noise."""
    margin = STANDARD_ERRORS * new.standard_error(best) if new.validations[1:] else 0
    return new.lead_over(best) > 0 and new.rate - best.rate > margin


def _behaviour(run: Run) -> list[object]:
    return [(r.verdict, r.trace.outputs, list(map(str, r.trace.tool_calls))) for r in run.results]
