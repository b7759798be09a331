"""Run the loop's cases within its budget. Each run is stored by name, so the loop can resume."""

import shutil
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from agent_evals.analysis.gates import overall, regression_gate
from agent_evals.analysis.tally import Tally
from agent_evals.core.case import Case
from agent_evals.core.score import Result, score_errors
from agent_evals.evolution.outcome import LoopEnded, Progress
from agent_evals.files.disk import json_bytes, read_json, write_atomically
from agent_evals.lessons.lesson import LessonSet
from agent_evals.runner.comparing import tally_of
from agent_evals.runner.execution.code_digests import Code
from agent_evals.runner.execution.engine import execute
from agent_evals.runner.execution.writer import RunWriter, identity_of
from agent_evals.runner.planning.plan import LessonSetup, Plan, only_cases
from agent_evals.runner.planning.rerunning import plan_forks
from agent_evals.runner.storage.store import FORMAT, HEADER, Run, load_run
from agent_evals.runtime.threads import run_sync
from agent_evals.scenarios.forks.fork import Fork

Data = TypeVar("Data")

COUNTER = "rollouts.count"  # a file that grows by one byte each time the agent starts


class OutOfBudget(LoopEnded):
    """`max_rollouts`, or the cap of a model, leaves no room for the next run."""

    def __init__(self, reason: str) -> None:
        super().__init__("budget", reason)


def is_unmeasured(result: Result) -> bool:
    """Return whether the trial was lost to an outage, its scenario or a metric's error."""
    has_error = result.verdict == "unscored" and score_errors(result)
    return bool(result.trace.outage or result.trace.fault or has_error)


def succeeded(result: Result) -> bool:
    """Return whether the trial passed without copying an example's id into its calls."""
    return result.verdict == "pass" and not result.trace.copied


def usable(run: Run) -> Run:
    """Return the run, or end the loop if most of its trials were not measured."""
    lost = [result for result in run.results if is_unmeasured(result)]
    if 2 * len(lost) > len(run.results):
        why = lost[0].trace.fault or lost[0].trace.error or score_errors(lost[0])[0]
        raise LoopEnded(
            "error", f"{len(lost)} of {len(run.results)} trials were not measured: {why}"
        )
    return run


class Rollouts:
    """Runs and counts the rollouts of one loop. A rollout is one run of the agent on a case."""

    FILES = ("runs", "validation.json", "*-proposal.json")  # patterns of what a loop writes

    def __init__(
        self,
        plan: Plan,
        folder: Path,
        cap: int | None,
        code: Code,
        on_progress: Callable[[Progress], object] | None = None,
    ) -> None:
        self.plan, self.folder, self.cap = replace(plan, baseline=None), folder, cap
        self._baseline, self._code = plan.baseline, code
        self.reserved = 0  # kept back for the final test
        self.times_finished = 0
        self.is_retest = False  # if so, only the test runs again, even though the code has changed
        self._counter = folder / COUNTER
        self._counter.touch()
        self._on_progress = on_progress
        self._end = cap  # the most that `used` can be when the loop ends
        self._timed, self._seconds = 0, 0.0  # the rollouts of this process, and their time

    @property
    def used(self) -> int:
        return self._counter.stat().st_size

    @property
    def left(self) -> float:
        return float("inf") if self.cap is None else self.cap - self.used - self.reserved

    @property
    def room(self) -> float:
        """The number of cases that can still be run."""
        return self.left / self.plan.settings.most_repeats

    def cost(self, cases: Sequence[Case]) -> int:
        return len(cases) * self.plan.settings.most_repeats

    def forget(self, name: str) -> None:
        shutil.rmtree(self.folder / "runs" / name, ignore_errors=True)

    def stored_choice(self, name: str, decide: Callable[[], Data]) -> Data:
        """Make a choice that depends on the budget, and store it for resuming."""
        path = self.folder / f"{name}.json"
        if not path.exists():
            write_atomically(path, json_bytes(decide()))
        choice: Data = read_json(path)
        return choice

    def begin_test(self, rollouts: int) -> None:
        """Free what was kept back for the test, which takes this many rollouts."""
        self.reserved, self._end = 0, self.used + rollouts

    def test(self, when: str, cases: Sequence[Case], lesson_setup: LessonSetup) -> Run:
        """Run the test split "before" or "after" learning. A retest gets a new folder."""
        again = f"-{self.times_finished + 1}" if self.times_finished else ""
        return self.run(f"test-{when}{again}", cases, lesson_setup)

    def fork(
        self, name: str, forks: Sequence[Fork], hints: Mapping[str, str], handoffs: Collection[str]
    ) -> Run:
        """Run forks without lessons. `hints` maps a case's id to a text to add to its prompts."""
        out = self.folder / "runs" / name
        lesson_setup = LessonSetup(LessonSet(), keeps_demonstrations=True, hints=hints)
        plan = replace(plan_forks(self.plan, forks, handoffs), lesson_setup=lesson_setup)
        done = len(load_run(out).results) if (out / HEADER).exists() else 0
        return self._execute(plan, out, len(forks) - done)

    def run(
        self, name: str, cases: Sequence[Case], lesson_setup: LessonSetup, first: int | None = None
    ) -> Run:
        """Run the cases, or only the `first` of them. A later call runs the rest."""
        out, plan = self.folder / "runs" / name, only_cases(self.plan, (c.id for c in cases))
        now = only_cases(plan, (case.id for case in cases[:first]))
        plan = replace(plan, trials=now.trials, lesson_setup=lesson_setup)
        earlier = load_run(out) if (out / HEADER).exists() else None
        done = [r for r in earlier.results if r.case_id in now.planned] if earlier else []
        due = sum(now.planned.values()) - len(done)
        if earlier and not due and self.is_retest and not name.startswith("test-"):
            identity = identity_of(plan)
            if earlier.header.format < FORMAT:  # the other digests differ between releases
                identity = {"lessons": identity["lessons"]}
            earlier.header.check_identity(identity, out)
            run = earlier
        else:
            run = self._execute(plan, out, due)
        return self._with_regression_gate(self._baseline, run) if self._baseline else run

    def _execute(self, plan: Plan, out: Path, due: int) -> Run:
        if due > max(self.left, 0):
            raise OutOfBudget(f"max_rollouts ({self.cap}) leaves no room for {due} more")
        with self._counter.open("ab", buffering=0) as counter:
            plan = replace(plan, on_attempt=lambda: counter.write(b"."))
            writer = RunWriter(plan, out, resume=True, code=self._code)
            run = run_sync(execute(plan, writer, self._reporter(due)), supervises=True)
        if plan.scorer.judge and (stopped := plan.scorer.judge._for_run()._session.budget.stopped):
            raise OutOfBudget(f"the judge {stopped}")
        if plan.user_model and (stopped := plan.user_model.start()._session.budget.stopped):
            raise OutOfBudget(f"the user's model {stopped}")
        return run

    def _reporter(self, due: int) -> Callable[[Result], None]:
        """Return a function that reports progress after each trial of a run of `due` trials."""
        last, done = time.monotonic(), self.used
        end = done + due + self.reserved if self._end is None else self._end

        def report(_: Result) -> None:
            nonlocal last, done
            now, done = time.monotonic(), done + 1
            self._timed, self._seconds, last = self._timed + 1, self._seconds + now - last, now
            left = max(end - done, 0)
            if self._on_progress:
                self._on_progress(Progress(done, self.cap, left * self._seconds / self._timed))

        return report

    def _with_regression_gate(self, baseline: Tally, run: Run) -> Run:
        """Return the run with the regression gate added to its other gates."""
        if 2 * len(baseline.cases.keys() & self.plan.planned) > len(baseline.cases):
            # The suite as a whole has enough pairs, so a split is held only to its own cases.
            own = {i: case for i, case in baseline.cases.items() if i in run.header.planned}
            baseline = replace(baseline, cases=own, planned={i: baseline.planned[i] for i in own})
        gate = regression_gate(self.plan.settings.gates, tally_of(run), baseline)
        gates = [*(each for each in run.summary.gates if each.name != gate.name), gate]
        changes = {"gates": gates, "verdict": overall(gates)}
        return replace(run, summary=run.summary.model_copy(update=changes))
