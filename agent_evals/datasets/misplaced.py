"""Find expectations that stand where nothing would check them: in metadata, or in the input."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from agent_evals.core.case import Case
from agent_evals.datasets.cells import is_blank
from agent_evals.datasets.fields import expectation_named, known_field
from agent_evals.datasets.importers import ragas
from agent_evals.datasets.keys import unknown_keys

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
