"""Choose lesson sets to try, measure them on the validation cases, and pick the best.

Several values of `top_k` and both deliveries are tried. If a tool's results differ among the
demonstrations, `per: step` and `per: turn` are tried first. An example is dropped if it hurt at
least two cases, and more than it helped.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from agent_evals.core.case import Case
from agent_evals.core.metric import ROUNDING
from agent_evals.core.score import Result
from agent_evals.evolution.outcome import LoopEnded, RequestCost, TriedSet
from agent_evals.evolution.rollouts import Rollouts, is_unmeasured, succeeded, usable
from agent_evals.evolution.splits import Splits, interleaved
from agent_evals.lessons.lesson import DeliveryMode, Lesson, LessonSet
from agent_evals.lessons.selection import STEP_TOP_K, Per, Select
from agent_evals.lessons.steps import results_differ
from agent_evals.runner.planning.trial_setup import LessonSetup
from agent_evals.runner.storage.store import Run

FEWEST_CASES = 32  # a smaller validation set is neither sampled nor cut into batches
PASSES_IN_A_BUDGET = 5  # over validation: the start, a race of a few sets, and a rerun
STANDARD_ERRORS = 2.75  # that a noisy agent's gain needs; the loop looks up to ten times

MOST_FOR_A_REQUEST = 60
FIRST_TOP_KS = (4, 8)
LARGEST_TOP_K = 16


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
            top_k=top_k_of(lessons),
            delivery=lessons.delivery,
            per=lessons.per,
            cases=len(first.rates),
            validation=first.rate,
            cost=RequestCost.of(first.run).model_copy(update={"latency": None}),
        )

    def lead_over(self, other: "Candidate") -> float:
        """Return its worst rate less the other's mean, whose lost cases count as passes."""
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
                self.is_deterministic = _behaviour(new.validations[0].run) == _behaviour(
                    new.validations[1].run
                )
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


@dataclass
class LessonSetSearch:
    """Chooses which `top_k`, `delivery` and `per` to try. Those that the user set are fixed."""

    start: LessonSet
    top_k: int | None
    delivery: DeliveryMode | None
    most_in_whole: int
    per: Per | None = None
    tried: set[str] = field(default_factory=set)

    def after_change(self, changed: LessonSet, before: LessonSet) -> list[LessonSet]:
        """Return the sets to try. The first examples or demonstrations reopen the search."""
        is_too_many = changed.select is None and len(changed) > self.most_in_whole
        is_new = any(
            now and not then for now, then in zip(_holds(changed), _holds(before), strict=True)
        )
        if not (is_new or is_too_many):
            top_k = self.top_k or top_k_of(changed)
            return self._untried(
                [
                    self._arranged(
                        changed, top_k, self.delivery or changed.delivery, self.per or changed.per
                    )
                ]
            )
        if self.per == "step" or _holds(changed)[2]:
            # Runs of several steps are long and slow, so only the cheapest sets are tried at first.
            top_k, delivery = self.top_k or STEP_TOP_K, self._deliveries(changed)[0]
            pers: list[Per] = ["step", "turn"] if top_k < len(changed) else ["turn"]
            pers = [self.per] if self.per else pers
            sets = [self._arranged(changed, top_k, delivery, per) for per in pers]
        else:
            sets = self._grid(changed, "turn")
        rules = [lesson for lesson in changed if not lesson.example]
        if len(before) < len(rules) < len(changed) and len(rules) <= self.most_in_whole:
            sets.append(
                self._arranged(rules, self.top_k, self.delivery or "system", self.per or "turn")
            )
        return self._untried(sets)

    def near(self, best: LessonSet) -> list[LessonSet]:
        """Return the best set with twice and with half its `top_k`."""
        if self.top_k or not (now := top_k_of(best)):
            return []
        sizes = (k for k in (2 * now, now // 2) if 0 < k <= LARGEST_TOP_K and k < len(best))
        return self._untried([self._arranged(best, k, best.delivery, best.per) for k in sizes])

    def wider(self, lessons: LessonSet) -> list[LessonSet]:
        """Return the sets that `after_change` put off for runs of several steps."""
        return self._untried(self._grid(lessons, lessons.per)) if _holds(lessons)[2] else []

    def _grid(self, lessons: LessonSet, per: Per) -> list[LessonSet]:
        return [
            self._arranged(lessons, top_k, delivery, per)
            for delivery in self._deliveries(lessons)
            for top_k in self._top_ks(lessons, delivery)
            if top_k or per == "turn"
        ]

    def _deliveries(self, lessons: LessonSet) -> list[DeliveryMode]:
        if self.delivery:
            return [self.delivery]
        return ["turns", "system"] if _holds(lessons)[1] else [lessons.delivery]

    def _top_ks(self, lessons: LessonSet, delivery: DeliveryMode) -> list[int | None]:
        if self.top_k:
            return [self.top_k]
        most = self.most_in_whole if delivery == "system" else max(FIRST_TOP_KS)
        sizes: list[int | None] = [k for k in FIRST_TOP_KS if k < len(lessons)]
        return [*sizes, None] if len(lessons) <= most or not sizes else sizes

    def _arranged(
        self, lessons: Sequence[Lesson], top_k: int | None, delivery: DeliveryMode, per: Per
    ) -> LessonSet:
        """Return a set with these settings. Beside examples, every request gets the rules."""
        copies = [lesson.model_copy() for lesson in lessons]
        top_k = top_k or (STEP_TOP_K if per == "step" else None)
        if top_k is None:
            return LessonSet(copies, None, delivery)
        if any(lesson.example for lesson in copies):
            selected_before = {lesson.id for lesson in self.start} if self.start.select else set()
            rules = [each for each in copies if not each.example and each.id not in selected_before]
            for rule in rules[: max(self.most_in_whole - top_k, 0)]:
                rule.always = True
        select = self.start.select or Select(top_k=top_k)
        return LessonSet(copies, select.model_copy(update={"top_k": top_k, "per": per}), delivery)

    def _untried(self, sets: list[LessonSet]) -> list[LessonSet]:
        new = {key: each for each in sets if (key := each.identity()) not in self.tried}
        self.tried |= new.keys()
        return list(new.values())


def top_k_of(lessons: LessonSet) -> int | None:
    return lessons.select.top_k if lessons.select else None


def _holds(lessons: LessonSet) -> tuple[bool, bool, bool]:
    """Return whether there are examples to select from, demonstrations, and results to go by."""
    examples = sum(1 for lesson in lessons if lesson.example)
    shown = [lesson.demonstrations for lesson in lessons if lesson.demonstrations]
    return (
        examples > min(FIRST_TOP_KS),
        bool(shown),
        len(shown) > STEP_TOP_K and results_differ(shown),
    )
