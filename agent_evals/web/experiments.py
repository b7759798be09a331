"""Build the JSON of an experiment's page: the verdict, each variant's figures, and its cases."""

from collections.abc import Mapping, Sequence

from agent_evals.analysis.tally import PASS_RATE
from agent_evals.analysis.trials import AMOUNTS
from agent_evals.analysis.variants import ExperimentSummary, Figure
from agent_evals.reports.experiments import table_of, variant_verdicts, warnings_of
from agent_evals.reports.trials import JsonObject
from agent_evals.runner.experiments import Experiment
from agent_evals.runner.storage.results import by_case
from agent_evals.runner.storage.store import Run
from agent_evals.runtime.secrets import redacted

GRID_ROWS = 1000


def experiment_view(experiment: Experiment, key: str) -> JsonObject:
    summary = experiment.summary
    return {
        "name": experiment.name,
        "verdict": summary.verdict,
        "conclusions": summary.conclusions,
        "ship": summary.ship,
        "verdicts": list(variant_verdicts(experiment)),
        "warnings": warnings_of(experiment),
        "table": table_of(experiment),
        "points": [_point(summary, name, run) for name, run in experiment.runs.items()],
        "grid": _grid(list(experiment.runs.values())),
        "variants": [(name, f"{key}/{name}") for name in experiment.runs],
        "is_finished": all(
            name in experiment.runs and experiment.runs[name].header.summary
            for name in summary.verdicts
        ),
    }


def _point(summary: ExperimentSummary, name: str, run: Run) -> JsonObject:
    """Return a variant's pass rate, and what a trial of it costs."""
    point: JsonObject = {
        "name": name,
        "verdict": "unfinished" if run.summary.missing else summary.verdicts[name],
        PASS_RATE: summary.table[PASS_RATE][name].model_dump(include={"mean", "low", "high"}),
    }
    for amount in AMOUNTS:
        figure = summary.table.get(amount, {}).get(name, Figure())
        listed = run.summary.metrics.get(amount)  # if the suite has it as a metric
        is_partial = bool(listed.errors) if listed else figure.note == "partly measured"
        point[amount] = {"mean": figure.mean, "is_partial": is_partial}
    return point


def _grid(runs: Sequence[Run]) -> JsonObject:
    """Return a row for each case and a cell for each variant. Widest disagreements first."""
    columns = [_cells(run) for run in runs]
    ids = dict.fromkeys(case_id for column in columns for case_id in column)
    rows = [(i, [column.get(i, _cell(0, 0, 0, 0)) for column in columns]) for i in ids]
    rows.sort(key=lambda row: (-_spread(row[1]), all(c["verdict"] == "pass" for c in row[1])))
    return {
        "rows": [{"id": redacted(i), "cells": cells} for i, cells in rows[:GRID_ROWS]],
        "cases": len(rows),
        "disagreements": sum(_spread(cells) > 0 for _, cells in rows),
    }


def _cells(run: Run) -> Mapping[str, JsonObject]:
    found = [by_case(run.results, verdict) for verdict in ("pass", "fail", "unscored")]
    return {
        case_id: _cell(due, *(len(trials.get(case_id, ())) for trials in found))
        for case_id, due in run.header.planned.items()
    }


def _cell(due: int, passed: int, failed: int, unscored: int) -> JsonObject:
    verdict = "fail" if failed else "pass" if passed >= due else "unscored"
    return {
        "verdict": verdict if passed + failed + unscored else "not run",
        "passed": passed,
        "failed": failed,
        "due": due,
    }


def _spread(cells: Sequence[JsonObject]) -> float:
    """Return how far the variants' pass rates on a case lie apart. Unscored trials do not count."""
    rates = [c["passed"] / scored for c in cells if (scored := c["passed"] + c["failed"])]
    return float(max(rates, default=0) - min(rates, default=0))
