"""An experiment: a folder with experiment.json, and a run for each variant."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from os import PathLike
from pathlib import Path

from pydantic import BaseModel

from agent_evals.analysis.variants import (
    ExperimentSummary,
    Variant,
    amounts_of,
    summarise_variants,
)
from agent_evals.core.errors import UsageError, refuse_newer
from agent_evals.core.models import validated
from agent_evals.files.disk import json_bytes, read_json, write_atomically
from agent_evals.runner.comparing import tally_of
from agent_evals.runner.execution.engine import OnResult
from agent_evals.runner.execution.rounds import OnStart, run_plans
from agent_evals.runner.execution.writer import new_folder
from agent_evals.runner.planning.plan import Plan
from agent_evals.runner.storage.store import EXPERIMENT, HEADER, RUNS, Run, load_run, stored_runs
from agent_evals.runtime.secrets import redacted

FORMAT = 1


class Manifest(BaseModel):
    """The content of experiment.json."""

    experiment_format: int = FORMAT
    name: str
    variants: list[str]


@dataclass(frozen=True)
class Experiment:
    """The runs of several variants on the same cases, as `experiment` returns them.

    Attributes:
        path: The folder that holds it, with a folder for each variant's run.
        name: The experiment's name.
        summary: How the variants compare, with `verdict`, `winner`, `table` and `comparisons`.
        runs: The `Run` of each variant, by the variant's name.
    """

    path: Path
    name: str
    summary: ExperimentSummary = field(repr=False)
    runs: dict[str, Run] = field(repr=False)


def read_manifest(folder: Path) -> Manifest:
    path = folder / EXPERIMENT
    data = read_json(path)
    refuse_newer(path, data, "experiment_format", FORMAT)
    return validated(Manifest, data, str(path))


def load_experiment(folder: Path) -> Experiment:
    manifest = read_manifest(folder)
    begun = [name for name in manifest.variants if (folder / name / HEADER).exists()]
    if not begun:
        raise UsageError(f"no variant of {folder} has begun to run")
    return _experiment(folder, manifest, {name: load_run(folder / name) for name in begun})


async def run_experiment(
    plans: Sequence[Plan],
    out: str | PathLike[str] | None,
    resume: bool,
    on_result: OnResult | None = None,
    on_start: OnStart | None = None,
) -> Experiment:
    name, variants = plans[0].source.name.rpartition("/")[0], [str(p.source.variant) for p in plans]
    manifest = Manifest(name=redacted(name), variants=variants)
    folder = Path(out) if out else _latest_experiment(manifest) if resume else new_folder(name)
    if (folder / HEADER).exists() or ((folder / EXPERIMENT).exists() and not resume):
        raise UsageError(f"{folder} already holds a run: resume it, or choose another folder")
    if (folder / EXPERIMENT).exists() and read_manifest(folder).variants != manifest.variants:
        raise UsageError(f"cannot resume {folder}: the list of variants changed since it began")
    write_atomically(folder / EXPERIMENT, json_bytes(manifest.model_dump(), indent=2))
    folders = [folder / variant for variant in variants]
    runs = await run_plans(plans, folders, resume, on_result, on_start)
    return _experiment(folder, manifest, dict(zip(variants, runs, strict=True)))


def _experiment(folder: Path, manifest: Manifest, runs: dict[str, Run]) -> Experiment:
    variants = {name: _figures_of(run) for name, run in runs.items()}
    unrun = [name for name in manifest.variants if name not in runs]
    return Experiment(folder.absolute(), manifest.name, summarise_variants(variants, unrun), runs)


def _latest_experiment(wanted: Manifest) -> Path:
    for run in stored_runs():
        with suppress(UsageError):  # the run is not part of an experiment
            if read_manifest(run.parent).name == wanted.name:
                return run.parent
    raise UsageError(f"there is no run of {wanted.name!r} under {RUNS} to resume; name its folder")


def _figures_of(run: Run) -> Variant:
    at_once = islice(run.results, run.header.suite["concurrency"])
    first_ids = {result.case_id for result in at_once}
    return Variant(run.summary, tally_of(run), amounts_of(run.results), first_ids)
