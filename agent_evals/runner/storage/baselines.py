"""A baseline file: a run's numbers without its texts, small enough to commit."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from agent_evals.analysis.tally import PASS_RATE, CaseTally, MetricInfo, Origin, Tally, Values
from agent_evals.core.errors import UsageError, refuse_newer
from agent_evals.core.models import validated
from agent_evals.files.disk import OutputKind, read_json, starts_with, write_output
from agent_evals.runtime.secrets import redacted

FORMAT = 1
_KIND = OutputKind("a baseline", starts_with(r'\s*\{\s*"baseline_format"'))


class _Origin(BaseModel):
    name: str = "the baseline"
    run: str | None = None  # relative to the file
    started_at: str | None = None


class _File(BaseModel):
    baseline_format: int
    origin: _Origin = _Origin()
    metrics: dict[str, MetricInfo]
    cases: dict[str, tuple[str, dict[str, Values]]]
    derived: dict[str, tuple[str, str]] = {}
    causes: list[str] | None = None


def save_baseline(tally: Tally, path: Path, inputs: Iterable[Path] = ()) -> None:
    """Write a baseline with one line for each metric and case, so that it diffs well."""

    def lines(items: dict[str, object]) -> str:
        return ",\n".join(f"  {json.dumps(key)}: {json.dumps(item)}" for key, item in items.items())

    kept = {"fingerprint", "direction", "bounds"}
    metrics = lines({name: info.model_dump(include=kept) for name, info in tally.metrics.items()})
    cases = lines({i: [case.identity, case.values] for i, case in sorted(tally.cases.items())})
    text = f'{{"baseline_format": {FORMAT},\n "origin": {_origin_json(tally.origin, path)},\n'
    text += f' "metrics": {{\n{metrics}\n }},\n'
    if derived := lines({i: case.source for i, case in sorted(tally.cases.items()) if case.source}):
        text += f' "derived": {{\n{derived}\n }},\n'
    if tally.causes:
        text += f' "causes": {json.dumps(tally.causes)},\n'
    text += f' "cases": {{\n{cases}\n }}}}\n'
    write_output(path, text.encode(), _KIND, inputs)


def _origin_json(origin: Origin | None, path: Path) -> str:
    written = _Origin(name=origin.name, started_at=origin.started_at) if origin else _Origin()
    if origin and origin.run:
        with suppress(ValueError):  # on Windows, no path leads to another drive
            written.run = Path(
                os.path.relpath(origin.run.resolve(), path.resolve().parent)
            ).as_posix()
    return json.dumps(redacted(written.model_dump()))


def read_baseline(path: Path, name: str | None = None) -> Tally:
    data = read_json(path)
    if not isinstance(data, dict) or not isinstance(data.get("baseline_format"), int):
        raise UsageError(f"{path} is not a baseline; `agent-evals baseline RUN` writes one")
    refuse_newer(path, data, "baseline_format", FORMAT)
    file = validated(_File, data, str(path))
    cases = {i: CaseTally(own, (), {PASS_RATE: [], **v}) for i, (own, v) in file.cases.items()}
    for case_id in file.derived.keys() & cases.keys():
        cases[case_id].source = file.derived[case_id]
    run = (path.parent / file.origin.run).resolve() if file.origin.run else None
    origin = Origin(name or file.origin.name, run, file.origin.started_at)
    planned = {case_id: len(case.values[PASS_RATE]) for case_id, case in cases.items()}
    return Tally(file.metrics, planned, cases, origin=origin, causes=file.causes)
