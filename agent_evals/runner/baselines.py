"""A baseline file: a run's numbers without its texts, small enough to commit."""

import json
from pathlib import Path

from pydantic import BaseModel

from agent_evals.analysis.tally import PASS_RATE, CaseTally, MetricInfo, Tally, Values
from agent_evals.core.errors import UsageError
from agent_evals.core.models import validated
from agent_evals.datasets.files import read_json, write_atomically

FORMAT = 1


class _File(BaseModel):
    baseline_format: int
    metrics: dict[str, MetricInfo]
    cases: dict[str, tuple[str, dict[str, Values]]]


def save_baseline(tally: Tally, path: Path) -> None:
    """One line for each metric and case, so that a new baseline diffs well."""

    def lines(items: dict[str, object]) -> str:
        return ",\n".join(f"  {json.dumps(key)}: {json.dumps(item)}" for key, item in items.items())

    kept = {"fingerprint", "direction", "bounds"}
    metrics = lines({name: info.model_dump(include=kept) for name, info in tally.metrics.items()})
    cases = lines({i: [case.identity, case.values] for i, case in sorted(tally.cases.items())})
    text = f'{{"baseline_format": {FORMAT},\n "metrics": {{\n{metrics}\n }},\n'
    text += f' "cases": {{\n{cases}\n }}}}\n'
    write_atomically(path, text.encode())


def read_baseline(path: Path) -> Tally:
    data = read_json(path)
    if not isinstance(data, dict) or not isinstance(data.get("baseline_format"), int):
        raise UsageError(f"{path} is not a baseline; `agent-evals baseline RUN` writes one")
    if data["baseline_format"] > FORMAT:
        raise UsageError(f"{path} has a newer format than this version reads; upgrade agent-evals")
    file = validated(_File, data, str(path))
    cases = {i: CaseTally(own, (), {PASS_RATE: [], **v}) for i, (own, v) in file.cases.items()}
    return Tally(file.metrics, {i: len(case.values[PASS_RATE]) for i, case in cases.items()}, cases)
