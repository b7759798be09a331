"""Run only the cases that did not pass in an earlier run."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from agent_evals.core.errors import UsageError
from agent_evals.runner.execution.writer import latest_of
from agent_evals.runner.planning.plan import Plan, only_cases
from agent_evals.runner.storage.store import EXPERIMENT, Run, find_folder, load_run


def only_failed(plans: Sequence[Plan], named: Path | None) -> list[Plan]:
    """Return the plans with the cases that did not pass in a run, by default the suite's latest.

    Variants all run the cases that any of them did not pass, so that they can still be compared.
    """
    runs = [_earlier_run(plan, named) for plan in plans]
    ids = {case_id for run in runs for case_id in _unpassed(run)}
    if not ids:
        raise UsageError(f"every case of {runs[0].path.name} passed; run without --failed")
    if any(ids.isdisjoint(plan.planned) for plan in plans):
        raise UsageError(f"none of the cases that did not pass in {runs[0].path.name} is chosen")
    return [
        replace(
            only_cases(plan, ids),
            source=replace(plan.source, filtered=True, rerun_of=run.path.name),
        )
        for plan, run in zip(plans, runs, strict=True)
    ]


def _earlier_run(plan: Plan, named: Path | None) -> Run:
    folder = find_folder(named) if named else latest_of(plan, "take the failed cases from")
    is_experiment = plan.source.variant and (folder / EXPERIMENT).exists()
    return load_run(folder / str(plan.source.variant) if is_experiment else folder)


def _unpassed(run: Run) -> list[str]:
    passes = Counter(result.case_id for result in run.results if result.verdict == "pass")
    return [case_id for case_id, due in run.header.planned.items() if passes[case_id] < due]
