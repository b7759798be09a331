"""Run plans to their end and show progress. `repeats: auto` adds trials in rounds."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from os import PathLike
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from agent_evals.analysis.auto_repeats import cases_to_repeat, undecided_among, undecided_in_gates
from agent_evals.core.score import Result
from agent_evals.runner.comparing import tally_of
from agent_evals.runner.execution.code_digests import tracking_code
from agent_evals.runner.execution.engine import OnResult, execute
from agent_evals.runner.execution.writer import RunWriter
from agent_evals.runner.planning.plan import Plan
from agent_evals.runner.storage.store import Run, stored_baseline

OnStart = Callable[[RunWriter], object]


async def run_plans(
    plans: Sequence[Plan],
    folders: Sequence[str | PathLike[str] | None],
    resume: bool,
    on_result: OnResult | None = None,
    on_start: OnStart | None = None,
) -> list[Run]:
    """Run each plan into its folder. Several plans are the variants of one experiment."""
    plans = [plan.with_one_budget() for plan in plans]

    async def run(place: int, plan: Plan, folder: str | PathLike[str] | None) -> Run:
        with plan.isolation():
            writer = RunWriter(plan, folder, resume or plan.is_continuation, codes[place])
            if on_start:
                on_start(writer)
            return await execute(plan, writer, on_result)

    with tracking_code(plans) as codes:  # before any run, as variants may share an agent
        runs = [await run(place, plan, folders[place]) for place, plan in enumerate(plans)]
        while plans[0].settings.repeats == "auto" and any(due := _more_trials(runs)):
            for place, case_ids in enumerate(due):
                if case_ids:
                    header = runs[place].header
                    planned = header.planned | {i: header.planned[i] + 1 for i in case_ids}
                    plan = replace(plans[place], planned=planned, is_continuation=True)
                    runs[place] = await run(place, plan, runs[place].path)
    return runs


def _more_trials(runs: Sequence[Run]) -> list[list[str]]:
    """Return, for each run, the ids of the cases that get one more trial."""
    stopped = (r.unfinished and not r.trace.outage for run in runs for r in run.results)
    if any(run.summary.missing for run in runs) or any(stopped):
        return []  # a model's spending limit stopped the run
    tallies, due = [tally_of(run) for run in runs], []
    for run, tally, undecided in zip(runs, tallies, undecided_among(tallies), strict=True):
        baseline = stored_baseline(run.path)
        undecided = undecided | undecided_in_gates(run.header.gates(), tally, baseline)
        others = [each for each in (baseline, *tallies) if each and each is not tally]
        due.append(cases_to_repeat(tally, undecided, others))
    return due


class ProgressBar:
    """Shows how far a run is, if the console is a terminal."""

    def __init__(self, console: Console) -> None:
        self.writer: RunWriter | None = None  # the writer of the current run
        self._verdicts = Counter[str]()
        self._bar = Progress(
            BarColumn(),
            MofNCompleteColumn(),
            TextColumn("{task.description}", markup=False),
            TimeRemainingColumn(),
            console=console,
            transient=True,
            disable=not console.is_terminal,
        )
        self._task = self._bar.add_task("")

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def start(self, writer: RunWriter) -> None:
        self.writer = writer
        self._verdicts.clear()
        total = sum(writer.header.planned.values())
        self._bar.reset(self._task, total=total, completed=writer.tally.done)

    def advance(self, result: Result) -> None:
        self._verdicts[result.verdict] += 1
        counts = f"{self._verdicts['pass']} passed, {self._verdicts['fail']} failed"
        variant = self.writer and self.writer.header.variant
        description = f"{variant}: {counts}" if variant else counts
        self._bar.update(self._task, advance=1, description=description)
