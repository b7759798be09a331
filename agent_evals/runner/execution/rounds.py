"""Run plans to their end. With `repeats: auto`, that takes rounds of one more trial."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from os import PathLike

from agent_evals.analysis.sequential import cases_to_repeat, undecided_among, undecided_in_gates
from agent_evals.runner.comparing import tally_of
from agent_evals.runner.execution.engine import OnResult, execute
from agent_evals.runner.planning.plan import Plan
from agent_evals.runner.storage.own_code import running
from agent_evals.runner.storage.store import Run, stored_baseline
from agent_evals.runner.storage.writer import RunWriter

OnStart = Callable[[RunWriter], object]


async def run_plans(
    plans: Sequence[Plan],
    folders: Sequence[str | PathLike[str] | None],
    resume: bool,
    on_result: OnResult | None = None,
    on_start: OnStart | None = None,
) -> list[Run]:
    """Several plans are variants, each of which is compared with the first."""

    plans = [plan.with_one_budget() for plan in plans]

    async def run(place: int, plan: Plan, folder: str | PathLike[str] | None) -> Run:
        with plan.surroundings():
            writer = RunWriter(plan, folder, resume or plan.goes_on, codes[place])
            if on_start:
                on_start(writer)
            return await execute(plan, writer, on_result)

    with running(plans) as codes:  # all at once, as variants may share an agent
        runs = [await run(place, plan, folders[place]) for place, plan in enumerate(plans)]
        while plans[0].settings.repeats == "auto" and any(due := _more_trials(runs)):
            for place, case_ids in enumerate(due):
                if case_ids:
                    header = runs[place].header
                    planned = header.planned | {i: header.planned[i] + 1 for i in case_ids}
                    plan = replace(
                        plans[place], planned=planned, warnings=header.warnings, goes_on=True
                    )
                    runs[place] = await run(place, plan, runs[place].path)
    return runs


def _more_trials(runs: Sequence[Run]) -> list[list[str]]:
    """For each run, the cases that get one more trial."""
    stopped = (r.unfinished and not r.trace.outage for run in runs for r in run.results)
    if any(run.summary.missing for run in runs) or any(stopped):
        return []  # a model's cap stopped it
    tallies, due = [tally_of(run) for run in runs], []
    for run, tally, undecided in zip(runs, tallies, undecided_among(tallies), strict=True):
        baseline = stored_baseline(run.path)
        undecided = undecided | undecided_in_gates(run.header.gates(), tally, baseline)
        others = [each for each in (baseline, *tallies) if each and each is not tally]
        due.append(cases_to_repeat(tally, undecided, others))
    return due
