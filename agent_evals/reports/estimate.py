"""Report what a dry run expects the judge and the simulated user to take."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

from agent_evals.core.usage import JudgeUsage
from agent_evals.core.values import count
from agent_evals.reports.terminal import usage_text
from agent_evals.runner.planning.estimate import ASSUMED, estimate, estimate_user, unestimated
from agent_evals.runner.planning.plan import Plan
from agent_evals.runtime.threads import run_sync


@dataclass(frozen=True)
class Estimate:
    """What `run --dry-run` reports. With `repeats: auto`, the figures are upper limits."""

    plan: Plan
    trials: int
    judge: JudgeUsage
    user: JudgeUsage | None

    @classmethod
    def of(cls, plan: Plan) -> Self:
        trials = sum(1 for _ in plan.trials)
        return cls(plan, trials, run_sync(estimate(plan)), run_sync(estimate_user(plan)))

    def as_data(self) -> dict[str, Any]:
        return {
            "trials": self.trials,
            "judge": self.judge.model_dump(),
            **({"user": self.user.model_dump()} if self.user else {}),
            "left_out": unestimated(self.plan),
        }

    def lines(self) -> Iterator[tuple[str, str]]:
        """Yield each line of the estimate with its style."""
        plan = self.plan
        at_most = "At most " if plan.settings.repeats == "auto" else ""
        yield f"{at_most}{count(self.trials, 'trial')} would run.", ""
        if plan.scorer.judge:
            yield f"The judge would take about {usage_text(self.judge)}.", ""
        if self.user:
            yield f"The user's model would take about {usage_text(self.user)}.", ""
        if others := unestimated(plan):
            yield f"That leaves out what these may ask: {', '.join(others)}.", ""
        if plan.agent and (self.judge.requests or self.user):
            yield f"The agent was not run, so this assumes {ASSUMED}.", "dim"
