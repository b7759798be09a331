"""How a set of lessons did on validation, and when it replaces the best set."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from agent_evals.core.metric import ROUNDING
from agent_evals.evolution.rollouts import is_unmeasured
from agent_evals.lessons.lesson import Lesson
from agent_evals.runner.store import Run


@dataclass
class Standing:
    lessons: list[Lesson]
    runs: list[Run]

    @property
    def rate(self) -> float:
        return fmean(run.summary.pass_rate for run in self.runs)

    @property
    def passes(self) -> bool:
        return all(run.summary.verdict == "pass" for run in self.runs)

    @property
    def size(self) -> int:
        return sum(len(lesson.text) for lesson in self.lessons)

    def lead_over(self, other: "Standing") -> float:
        """Its worst run against the other's mean, with the other's outages at their best."""
        lost = fmean(fmean(map(is_unmeasured, run.results)) for run in other.runs)
        return round(min(run.summary.pass_rate for run in self.runs) - other.rate - lost, 9)

    def veto(self, other: "Standing", protected: Sequence[str]) -> str | None:
        for name in protected:
            sign = 1 if self.runs[0].header.metrics[name].direction == "higher" else -1
            (old, was_scored), (new, scored) = other._mean(name), self._mean(name)
            if scored < was_scored or (was_scored and (new - old) * sign < -ROUNDING):
                return f"the protected metric {name} got worse, or was scored less often"
        return None

    def _mean(self, name: str) -> tuple[float, float]:
        found = [run.summary.metrics[name] for run in self.runs]
        return fmean(each.mean or 0 for each in found), fmean(each.scored for each in found)


def same_behaviour(one: Run, other: Run) -> bool:
    def seen(run: Run) -> list[object]:
        return [
            (r.verdict, r.trace.outputs, list(map(str, r.trace.tool_calls))) for r in run.results
        ]

    return seen(one) == seen(other)
