"""Measure sets of lessons on validation, spend little on weak ones, and say which one wins."""

from collections.abc import Sequence
from dataclasses import dataclass

from agent_evals.core.case import Case
from agent_evals.evolution.candidates import Candidate, ValidationRun
from agent_evals.evolution.outcome import LoopEnded
from agent_evals.evolution.rollouts import Rollouts, usable
from agent_evals.evolution.splits import Splits, interleaved
from agent_evals.lessons.lesson import LessonSet
from agent_evals.runner.planning.trial_setup import LessonSetup
from agent_evals.runner.storage.store import Run

FEWEST_CASES = 32  # a smaller validation set is neither sampled nor cut into batches
PASSES_IN_A_BUDGET = 5  # over validation: the start, a race of a few sets, and a rerun
STANDARD_ERRORS = 2.75  # that a noisy agent's gain needs; the loop looks up to ten times


def validation_sample(splits: Splits, rollouts: Rollouts) -> list[Case]:
    """All of validation, unless a budget is too small for it and a test will give the verdict."""
    total = len(splits.validation)
    fitting = max(rollouts.room / PASSES_IN_A_BUDGET, FEWEST_CASES) if splits.test else total
    size = rollouts.decided("validation", lambda: int(min(fitting, total)))
    return interleaved(splits.validation)[:size]


@dataclass
class Referee:
    rollouts: Rollouts
    cases: list[Case]
    protected: Sequence[str]
    is_deterministic: bool | None = None

    @property
    def cases_to_judge(self) -> int:
        """How many runs of a case it takes to accept one set."""
        return len(self.cases) * (1 if self.is_deterministic else 2)

    def measure(self, name: str, lessons: LessonSet, first: int | None = None) -> Candidate:
        run = usable(self.rollouts.run(name, self.cases, LessonSetup(lessons), first))
        if lessons and not any(result.trace.got_lessons for result in run.results):
            raise LoopEnded(
                "undelivered",
                "no model or node received the lessons; an agent that does not call a LangChain "
                "chat model has to read current_lessons()",
            )
        return Candidate(name, lessons, [ValidationRun.of(run, [c.id for c in self.cases[:first]])])

    def race(self, name: str, sets: Sequence[LessonSet], best: Candidate) -> Candidate | None:
        """The best of these on all cases; None if each fell behind `best` on a part of them."""
        total, done = len(self.cases), 0
        runners = {f"{name}-{n}" if n else name: lessons for n, lessons in enumerate(sets)}
        ranked: list[Candidate] = []
        for size in [total // 4, total // 2, total] if total >= FEWEST_CASES else [total]:
            most = max(len(runners) // 2, 2) if done else len(runners)
            going = list(runners)[: self._affordable(f"{name}-on-{size}", most, done, size)]
            ranked = [self.measure(each, runners[each], size) for each in going]
            ranked.sort(key=lambda candidate: (-round(candidate.rate, 9), candidate.size))
            if size < total:
                ranked = [
                    each for each in ranked if not (each.trails(best) or each.trails(ranked[0]))
                ]
            if not ranked:
                return None
            runners, done = {each.name: each.lessons for each in ranked}, size
        return next((each for each in ranked if not each.veto(best, self.protected)), ranked[0])

    def _affordable(self, name: str, most: int, done: int, size: int) -> int:
        """How many sets can go on to `size` cases, and leave enough to judge the winner."""
        spare = self.rollouts.room - (self.cases_to_judge - size)
        return self.rollouts.decided(name, lambda: int(max(min(spare / (size - done), most), 1)))

    def challenge(self, new: Candidate, best: Candidate) -> tuple[bool, str | None]:
        """Whether it is better, and the objection if it may not replace the best set.

        One that is as good and shorter may replace it too.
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
        return self.rollouts.decided(name, lambda: self.rollouts.room >= len(self.cases))

    def _objection(self, new: Candidate, best: Candidate) -> str | None:
        is_shorter = new.size < best.size and new.lead_over(best) >= 0
        if not (is_shorter or _is_better(new, best)):
            return "no better than the best set" + (" on a rerun" if new.validations[1:] else "")
        return new.veto(best, self.protected)


def _is_better(new: Candidate, best: Candidate) -> bool:
    """A first run only has to lead. With its rerun, the lead must be more than their noise."""
    margin = STANDARD_ERRORS * new.chance_of_gap(best) if new.validations[1:] else 0
    return new.lead_over(best) > 0 and new.rate - best.rate > margin


def _behaviour(run: Run) -> list[object]:
    return [(r.verdict, r.trace.outputs, list(map(str, r.trace.tool_calls))) for r in run.results]
