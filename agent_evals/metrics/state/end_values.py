"""Hold an expectation against the little that a trace keeps of a state, a store or a world."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

from agent_evals.core.changes import Change, Found, Keys
from agent_evals.core.matchers import OTHERS, matcher
from agent_evals.metrics.comparing.matching import ABSENT, Comparer, WrongArgument

UNKNOWN: Any = object()

_DECIMAL = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?")
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d")


class ColumnComparer(Comparer):
    """Also takes "9.90" for the decimal 9.9, and two spellings of a timestamp for the same."""

    def _leaf_fits(self, operator: str | None, operand: Any, got: Any, node: Any) -> bool:
        if operator is None and isinstance(operand, str):
            if isinstance(got, float) and _DECIMAL.fullmatch(operand):
                return float(operand) == got
            if isinstance(got, str) and _TIMESTAMP.match(operand) and _TIMESTAMP.match(got):
                with suppress(ValueError):
                    return datetime.fromisoformat(operand) == datetime.fromisoformat(got)
        return super()._leaf_fits(operator, operand, got, node)


def named_values(expected: Any, keys: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    """Each place that an expectation names, with what it expects there."""
    if not isinstance(expected, dict) or matcher(expected)[0]:
        yield keys, expected
    elif inner := [key for key in expected if key != OTHERS]:
        for key in inner:
            yield from named_values(expected[key], (*keys, key))
    elif keys:
        yield keys, {}


def needs_content(expected: Any) -> bool:
    return expected != {} and matcher(expected)[0] not in ("$any", "$absent")


def found_after(changes: Sequence[Change]) -> list[Found]:
    return [
        Found(**Found.at(c.steps), value=c.after, absent=c.kind == "removed", emptied=c.trimmed)
        for c in changes
    ]


def unmet(
    expected: dict[str, Any], kept: Sequence[Found], comparer: Comparer
) -> Iterator[WrongArgument]:
    """`got` is UNKNOWN where the trace did not keep the value."""
    by_keys = {found.steps: found for found in kept}
    for keys, wanted in named_values(expected):
        starts = (by_keys.get(keys[:length]) for length in range(len(keys) + 1))
        suffices = (f for f in starts if f and not (f.emptied and _looks_inside(f, keys, wanted)))
        if (found := next(suffices, None)) is None:
            yield WrongArgument(keys, wanted, UNKNOWN)
            continue
        for key in reversed(keys[len(found.steps) :]):
            wanted = {key: wanted}
        for difference in comparer.differences(wanted, ABSENT if found.absent else found.value):
            yield replace(difference, path=(*found.steps, *difference.path))


def _looks_inside(found: Found, keys: Keys, wanted: Any) -> bool:
    return found.steps != keys or needs_content(wanted)
