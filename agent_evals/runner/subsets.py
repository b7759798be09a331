"""Run part of a suite: the cases that did not pass, or one shard. Merge shards again."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from agent_evals.core.errors import UsageError
from agent_evals.files.disk import json_bytes, write_atomically
from agent_evals.runner.execution.code_digests import VERSION, differences, read_sources
from agent_evals.runner.execution.writer import latest_of
from agent_evals.runner.planning.plan import Plan, only_cases
from agent_evals.runner.storage.folder import FolderWriter
from agent_evals.runner.storage.store import (
    EXPERIMENT,
    HEADER,
    SOURCES,
    Run,
    find_folder,
    load_run,
    stored_baseline,
)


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


# The warning of a shard of format 1 or 2.
_OLD_SHARD_WARNING = "this is one shard: merge them all, and take the verdict of the whole"


def sharded(plan: Plan, shard: str) -> Plan:
    """Return one shard of a plan: `2/4` is every fourth case by id, from the second."""
    plan.refuse_auto("in a shard, which cannot tell what the whole leaves in doubt")
    found = re.fullmatch(r"(\d+)/(\d+)", shard)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise UsageError(f"a shard is written i/n, with i from 1 to n, got {shard!r}")
    number, count = int(found[1]), int(found[2])
    if count > len(plan.planned):
        raise UsageError(f"{len(plan.planned)} cases cannot fill {count} shards")
    part = only_cases(plan, sorted(plan.planned)[number - 1 :: count])
    return replace(part, shard=(number, count))


def merge(folders: Sequence[Path], out: Path) -> Run:
    """Join all shards of a run into `out`, and apply the gates to the whole."""
    runs = [load_run(folder) for folder in folders]
    _check(runs)
    if (out / HEADER).exists():
        raise UsageError(f"{out} already holds a run: choose another folder")
    planned = {case_id: due for run in runs for case_id, due in run.header.planned.items()}
    said = dict.fromkeys(text for run in runs for text in run.header.warnings)
    warnings = [text for text in said if text != _OLD_SHARD_WARNING]
    header = runs[0].header.model_copy(
        update={"shard": None, "planned": planned, "warnings": warnings, "summary": None}
    )
    writer = FolderWriter(header, out, stored_baseline(runs[0].path))
    try:
        sources = {name: found for run in runs for name, found in read_sources(run.path).items()}
        write_atomically(out / SOURCES, json_bytes(sources))
        for run in runs:
            for result in run.results:
                writer.add(result)
    finally:
        whole = writer.finish()
    return whole


def _check(runs: list[Run]) -> None:
    first, seen = runs[0], dict[int, Path]()
    for run in runs:
        shard, theirs = run.header.shard, first.header
        if not shard or not theirs.shard:
            raise UsageError(f"{run.path} is not a shard")
        differing = [k for k, v in theirs.identity.items() if run.header.identity.get(k) != v]
        if shard[1] != theirs.shard[1]:
            differing.append("number of shards")
        differing += differences(read_sources(first.path), read_sources(run.path))[:5]
        if (run.header.code or {}).get(VERSION) != (theirs.code or {}).get(VERSION):
            differing.append(VERSION)
        if run.header.format != theirs.format:
            differing.append("format")
        if run.header.commit != theirs.commit:
            differing.append("commit")
        if stored_baseline(run.path) != stored_baseline(first.path):
            differing.append("baseline")
        if differing:
            raise UsageError(
                f"{run.path} and {first.path} differ in their {' and '.join(differing)}"
            )
        if seen.setdefault(shard[0], run.path) is not run.path:
            raise UsageError(f"{run.path} and {seen[shard[0]]} overlap: both are shard {shard[0]}")
        if run.summary.missing:
            raise UsageError(f"{run.path} is unfinished; resume it first")
    count = first.header.shard[1] if first.header.shard else 0
    if missing := [f"{n}/{count}" for n in range(1, count + 1) if n not in seen]:
        raise UsageError(f"shards are missing: {', '.join(missing)}")
