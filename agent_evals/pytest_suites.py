"""One test for each case of a suite, and one stored run of them all."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from agent_evals.core.errors import UsageError
from agent_evals.core.score import Result
from agent_evals.core.values import plain
from agent_evals.judge.judge import RunningJudge
from agent_evals.reports.text import shell_command, visible
from agent_evals.runner.execution.engine import evaluate_trial
from agent_evals.runner.execution.writer import RunWriter
from agent_evals.runner.planning.plan import Plan, Trial
from agent_evals.runner.suite import Suite
from agent_evals.runtime.threads import run_sync
from agent_evals.testing import explained


class SuiteCollector(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        try:
            for plan in Suite.load(self.path).plans():
                yield from self._tests(plan)
        except UsageError as error:
            raise self.CollectError(visible(str(error))) from None

    def _tests(self, plan: Plan) -> Iterator[pytest.Item]:
        plan.refuse_auto("under pytest, where each case runs alone")
        judge = plan.scorer.judge._for_run() if plan.scorer.judge else None
        user = plan.user_model.start(judge) if plan.user_model else None
        for budget in {model._session.budget for model in (judge, user) if model}:
            budget.divide(getattr(self.config, "workerinput", {}).get("workercount", 1))
        by_case = defaultdict(list)
        for trial in plan.trials:
            by_case[trial.case.id].append(trial)
        for case_id, trials in by_case.items():
            name = f"{case_id}[{plan.source.variant}]" if plan.source.variant else case_id
            yield CaseTest.from_parent(
                self, name=visible(name), plan=plan, trials=trials, judge=judge
            )


class CaseTest(pytest.Item):
    def __init__(
        self, *, plan: Plan, trials: list[Trial], judge: RunningJudge | None, **more: Any
    ) -> None:
        super().__init__(**more)
        self.plan, self.trials, self.judge = plan, trials, judge
        self.extra_keyword_matches.update(trials[0].case.tags)

    def runtest(self) -> None:
        with self.plan.isolation():
            results = run_sync(self._evaluate())
        lines = [json.dumps(plain(result.model_dump())) for result in results]
        self.agent_evals_results = [self.plan.source.variant, lines]
        if unpassed := [result for result in results if result.verdict != "pass"]:
            tally = (
                f"{len(unpassed)} of {len(results)} trials did not pass\n" if results[1:] else ""
            )
            pytest.fail(tally + explained(unpassed[0]), pytrace=False)

    async def _evaluate(self) -> list[Result]:
        turns = asyncio.Semaphore(self.plan.settings.concurrency)

        async def one(trial: Trial) -> Result:
            async with turns:
                return await evaluate_trial(self.plan, trial, self.judge)

        return await asyncio.gather(*map(one, self.trials))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


class Runs:
    """The stored runs of one pytest session, one for each suite and variant."""

    def __init__(self) -> None:
        self.writers: dict[tuple[str, str | None], RunWriter] = {}
        self.lines: list[str] = []

    def add(self, suite: str, variant: str | None, results: list[str]) -> None:
        if (suite, variant) not in self.writers:
            plan = next(p for p in Suite.load(Path(suite)).plans() if p.source.variant == variant)
            with plan.isolation():
                self.writers[suite, variant] = RunWriter(plan, None, resume=False)
        for line in results:
            self.writers[suite, variant].add(Result.model_validate(json.loads(line)))

    def finish(self) -> bool:
        """Finish the stored runs, and return whether their gates passed. A partial run has none."""
        passed = True
        for writer in self.writers.values():
            run = writer.finish()
            summary = run.summary
            gates = [f"{gate.verdict.upper()} {gate.name}: {gate.reason}" for gate in summary.gates]
            if summary.missing:
                gates = [f"{summary.missing} trials were not run, so the gates are not applied"]
            passed &= bool(summary.missing) or summary.verdict == "pass"
            warnings = [f"warning: {warning}" for warning in summary.warnings]
            saved = f"Run saved in {shell_command(run.path)}"
            self.lines += map(visible, [*warnings, *gates, saved])
        return passed
