"""Check a dataset for invalid, duplicate and stale cases, and for misplaced expectations."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import date, datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from agent_evals.core.case import Case, derived_from
from agent_evals.core.errors import UsageError
from agent_evals.core.values import count, digest
from agent_evals.datasets.cells import is_blank
from agent_evals.datasets.dataset import (
    numbered_trials,
    read_case,
    read_case_file,
)
from agent_evals.datasets.fields import expectation_named, known_field
from agent_evals.datasets.importers import ragas
from agent_evals.datasets.keys import KeyMap, unknown_keys
from agent_evals.language.normalize import folded

REVIEW_TAG = "needs-review"


class CheckReport(BaseModel):
    cases: int = 0
    errors: list[str] = []
    warnings: list[str] = []
    coverage: dict[str, dict[str, int]] = {}


def input_key(case: Case) -> str:
    """Return a hash of a case's input that ignores letter case and spacing."""
    inputs, *rest = case.stimulus()
    texts = [folded(i) if isinstance(i, str) else i for i in inputs]
    return digest([texts if texts or case.user else case.id, rest])


def _read_valid_cases(path: Path, keys: KeyMap) -> tuple[list[Case], CheckReport]:
    cases, found = [], CheckReport()
    for place, row in read_case_file(path, None, keys).rows:
        try:
            cases.append(read_case(place, row, keys))
        except UsageError as error:
            found.errors.append(str(error))
    try:
        keys.check_found(str(path))
    except UsageError as error:
        found.errors.append(str(error))
    if not cases and not found.errors:
        found.errors.append(f"{path}: there are no cases")
    return cases, found


def check_dataset(path: Path, keys: KeyMap) -> tuple[list[Case], CheckReport]:
    """Return the valid cases and a report of every problem. Loading stops at the first."""
    cases, found = _read_valid_cases(path, keys)
    by_id: dict[str, list[Case]] = defaultdict(list)
    by_input: dict[str, dict[tuple[str, str | None], Case]] = defaultdict(dict)
    for case in cases:
        by_id[case.id].append(case)
        by_input[input_key(case)].setdefault((case.id, case.split), case)
    for twins in by_id.values():
        try:
            list(numbered_trials(twins))
        except UsageError as error:
            found.errors.append(str(error))
        else:
            if len(twins) > 1 and not twins[1].recorded and twins[1].trial is None:
                found.warnings.append(f"{twins[1].origin}: is a duplicate of {twins[0].origin}")
    for first, *others in (group.values() for group in by_input.values()):
        _report_same_input(first, others, found)
    unchecked = [c for c in cases if not c.expectations() and c.expected.status == "ok"]
    waiting = [case for case in cases if REVIEW_TAG in case.tags]
    for group, state in ((unchecked, "with no expectation"), (waiting, f"tagged {REVIEW_TAG}")):
        if group:
            found.warnings.append(f"{count(len(group), 'case')} {state}, first {group[0].origin}")
    found.warnings += dict.fromkeys(text for case in cases for text in unchecked_expectations(case))
    found.cases, found.coverage = len(cases), _coverage(cases)
    return cases, found


def _report_same_input(first: Case, others: list[Case], found: CheckReport) -> None:
    seen = {first.split: first}
    for case in others:
        if case.split and (
            rival := next((c for s, c in seen.items() if s and s != case.split), None)
        ):
            found.errors.append(
                f"{case.origin}: its input is in two splits, {case.split} and {rival.split} "
                f"({rival.origin})"
            )
        elif not derived_from(case):  # a variation may differ from its source in case alone
            found.warnings.append(f"{case.origin}: duplicates the input of {first.origin}")
        seen.setdefault(case.split, case)


def _coverage(cases: list[Case]) -> dict[str, dict[str, int]]:
    coverage = {}
    for field in ("tags", "category", "difficulty", "split"):
        values = (getattr(case, field) or "(none)" for case in cases)
        counts = Counter(
            v for value in values for v in ([value] if isinstance(value, str) else value)
        )
        if counts.keys() - {"(none)"}:
            coverage[field] = dict(counts.most_common())
    return coverage


def stale_cases(
    cases: Iterable[Case], days: int, today: date
) -> tuple[list[tuple[Case, date]], list[Case]]:
    """Return the cases unchanged for more than `days`, oldest first, and those with no date."""
    old, undated = [], []
    for case in cases:
        written = case.last_updated or case.created_at
        if not written:
            undated.append(case)
            continue
        try:
            touched = datetime.fromisoformat(written).date()
        except ValueError:
            raise UsageError(f"{case.origin}: write the date {written!r} as YYYY-MM-DD") from None
        if (today - touched).days > days:
            old.append((case, touched))
    return sorted(old, key=lambda item: item[1]), undated


# What a translator keeps in `metadata` beside the expectation that it made of it.
_KEPT_BESIDE = ("output", "tool_calls")


def unchecked_expectations(
    case: Case, ignored: Collection[str] = (), *, has_own_metric: bool = False
) -> Iterator[str]:
    """Yield a message for each expectation in a case's metadata, where no metric reads it.

    Args:
        case: The case.
        ignored: The suite's `ignore_expected`.
        has_own_metric: Whether a metric runs that may take its reference from the metadata.
    """
    if unmapped := [name for name in case._unmapped if name in case.metadata]:
        yield unknown_keys(unmapped)
    # `dataset add` writes `origin`, which names the metrics that the source trial failed.
    written_by_user = {key: value for key, value in case.metadata.items() if key != "origin"}
    for path, field in _expectations_in(written_by_user, "metadata"):
        is_read = path.rpartition(".")[2] in str(case.expected.rules or "")
        is_stated = field in _KEPT_BESIDE and field in case.expectations()
        if not (is_read or is_stated or field in ignored or (has_own_metric and field == "output")):
            yield (
                f"{path!r} would not be checked; move it to `expected.{field}`, "
                f"or rename it or list {field!r} in `ignore_expected` if it needs no check"
            )
    for name in () if has_own_metric else ragas.FOR_ITS_METRICS:
        if not is_blank(case.metadata.get(name)):
            yield f"only a metric of ragas would check {name!r}; list one, or rename the key"


def expectations_in_input(case: Case, excused: Collection[str]) -> Iterator[str]:
    """Yield a message for each key of an input mapping that is named like an expectation.

    Args:
        case: The case.
        excused: The keys that the agent declares as its input, and the suite's `ignore_expected`.
    """
    for given in (case.input, *(turn.input for turn in case.turns or ())):
        for key, value in given.items() if isinstance(given, Mapping) else ():
            field = expectation_named(str(key))
            if key in excused or is_blank(value) or not (field or key == "expected"):
                continue
            if field not in excused and field not in case.expectations():
                place = f"expected.{field}" if field else "expected"
                other = f"list {field!r} in `ignore_expected`" if field else "rename it"
                yield (
                    f"'input.{key}' would go to the agent, and would not be checked; move it to "
                    f"`{place}`, or {other} if it is meant for the agent"
                )


def _expectations_in(data: Mapping[Any, Any], path: str) -> Iterator[tuple[str, str]]:
    for key, value in data.items():
        if is_blank(value):
            continue
        name = str(key)
        if path.endswith(".expected") and (known := known_field(f"expected_{name}")):
            yield f"{path}.{name}", known[-1]
        elif field := expectation_named(name):
            yield f"{path}.{name}", field
        elif isinstance(value, Mapping):
            yield from _expectations_in(value, f"{path}.{name}")
