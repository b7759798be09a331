"""A list of cases."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError, unknown
from agent_evals.core.models import as_list, validated
from agent_evals.datasets.files import json_lines

Names = str | Iterable[str]


class Dataset:
    def __init__(self, cases: Iterable[Case | Mapping[str, Any]] = (), *, name: str = "") -> None:
        self.name = name
        self.cases = [validated(Case, case, f"case {n}") for n, case in enumerate(cases, 1)]

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Dataset":
        path = Path(path)
        cases = (validated(Case, row, place).read_from(place) for place, row in json_lines(path))
        return cls(cases, name=path.name.split(".")[0])

    def filter(self, *, ids: Names = (), tags: Names = (), split: Names = ()) -> "Dataset":
        """The cases that have one of the given values in each of the given fields."""
        cases = self.cases
        for field, given in {"id": ids, "tags": tags, "split": split}.items():
            wanted = set(as_list(given))
            if wanted:
                present = {value for case in self.cases for value in _values(case, field)}
                if stray := sorted(wanted - present):
                    raise UsageError(unknown(field.removesuffix("s"), stray[0], present))
                cases = [case for case in cases if wanted.intersection(_values(case, field))]
        return Dataset(cases, name=self.name)

    def __len__(self) -> int:
        return len(self.cases)

    def __iter__(self) -> Iterator[Case]:
        return iter(self.cases)


def _values(case: Case, field: str) -> list[str]:
    return as_list(getattr(case, field)) or []


def trial_numbers(cases: Iterable[Case]) -> list[int]:
    """Each row's trial. Rows that are the same but for a recording, and have no id, are trials."""
    numbers = []
    taken: dict[tuple[str, int], Case] = {}
    rows: Counter[str] = Counter()
    for case in cases:
        trial = case.trial or 0
        if (case.id, trial) in taken and case.trial is None and case.id == case.content_id():
            trial = rows[case.id]
        if first := taken.get((case.id, trial)):
            raise UsageError(
                f"{case.origin}: the id is already taken ({first.origin}); "
                "change it, or number the runs of one case with `trial`"
            )
        taken[case.id, trial] = case
        rows[case.id] += 1
        numbers.append(trial)
    return numbers
