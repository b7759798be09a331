"""Take snapshots of a world, compare two of them, and pick out the values that a case expects."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from decimal import Decimal
from itertools import repeat
from typing import Any

from pydantic_core import SchemaSerializer, from_json

from agent_evals.core.changes import Change, Found, Keys, key_text
from agent_evals.metrics.exact_numbers import exact_number
from agent_evals.metrics.final_state import named_values, needs_content, unmet_values
from agent_evals.metrics.matching import ABSENT, Comparer, identical

# The outer mappings and lists, with each row as JSON. Only rows that differ are ever parsed.
Snapshot = bytes | dict[str, Any] | list[Any]

_LEVELS = 3
_MANY = 50  # a mapping with more items than this is taken for a table of rows
_LONG_LIST = 20

_SERIALIZER = SchemaSerializer(
    {"type": "any"}, {"ser_json_bytes": "hex", "ser_json_inf_nan": "strings"}
)
_NUMBER_AS_TEXT = re.compile(rb'"-?\d[\d.E+-]*"(?!:)')


def _to_json(value: Any) -> bytes:
    """Serialize a value, writing a Decimal as a number where pydantic would write a text."""
    written = _SERIALIZER.to_json(value, fallback=_convert_database_type)
    if not _NUMBER_AS_TEXT.search(written):
        return written
    data = _with_numbers(_SERIALIZER.to_python(value))
    return _SERIALIZER.to_json(data, fallback=_convert_database_type)


def _with_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_numbers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_with_numbers, value))
    return exact_number(value) if isinstance(value, Decimal) and value.is_finite() else value


def _convert_database_type(value: Any) -> Any:
    """Convert the column types that pydantic does not know, such as PostgreSQL's ranges."""
    if isinstance(value, memoryview):
        return bytes(value)
    if type(value).__module__.startswith("psycopg"):
        return str(value)
    raise TypeError(f"a value of {type(value)} has no JSON form")


def snapshot(value: Any, levels: int = _LEVELS) -> Snapshot:
    """Copy a value for comparison. Raises if it has no JSON form, which would hide changes."""
    if levels and isinstance(value, Mapping):
        inner = (
            map(_to_json, value.values())
            if len(value) > _MANY
            else map(snapshot, value.values(), repeat(levels - 1))
        )
        by_key = dict(zip(map(key_text, value), inner, strict=True))
        if len(by_key) < len(value):
            raise ValueError('two keys of a mapping read alike, as 1 and "1" do')
        return by_key
    if levels and isinstance(value, list | tuple):
        return list(map(_to_json, value))
    return _to_json(value)


def _parse_top_level(state: Any) -> Any:
    """Parse the outermost mapping or list of a snapshot, if it is still JSON text."""
    is_closed = isinstance(state, bytes) and state.startswith((b"{", b"["))
    return snapshot(from_json(state), 1) if is_closed else state


def _value_of(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _value_of(item) for key, item in state.items()}
    if isinstance(state, list):
        return list(map(_value_of, state))
    return state if state is ABSENT else from_json(state)


def is_larger(state: Snapshot, limit: int) -> bool:
    """Return whether the snapshot holds more than `limit` bytes of JSON."""
    waiting = [state]
    while waiting and limit >= 0:
        item = waiting.pop()
        limit -= len(item)
        if not isinstance(item, bytes):
            waiting += item.values() if isinstance(item, dict) else item
    return limit < 0


def changes_between(
    before: Any, after: Any, whole: Collection[Keys] = (), keys: Keys = ()
) -> Iterator[Change]:
    """Yield the changes. A long list shows only its changed items, unless it is in `whole`."""
    before, after = _parse_top_level(before), _parse_top_level(after)
    if isinstance(before, dict) and isinstance(after, dict):
        differing = [key for key, item in after.items() if before.get(key) != item]
        for key in [*differing, *(key for key in before if key not in after)]:
            sides = before.get(key, ABSENT), after.get(key, ABSENT)
            yield from changes_between(*sides, whole, (*keys, key))
        return
    trimmed = moved = False
    if isinstance(before, list) and isinstance(after, list):
        is_wanted = any(keys[: len(start)] == start for start in whole)
        if trimmed := min(len(before), len(after)) > _LONG_LIST and not is_wanted:
            before, after, moved = _without_shared(before, after)
    old, new = _value_of(before), _value_of(after)
    if old is ABSENT:
        yield Change(**Change.at(keys), after=new, kind="added")
    elif new is ABSENT:
        yield Change(**Change.at(keys), before=old, kind="removed")
    elif moved or not identical(old, new):
        yield Change(**Change.at(keys), before=old, after=new, trimmed=trimmed, moved=moved)


def _without_shared(before: list[Any], after: list[Any]) -> tuple[list[Any], list[Any], bool]:
    """Return the items that only one of the lists has, and whether any other item moved."""
    both = min(len(before), len(after))
    places = [place for place in range(both) if before[place] != after[place]]
    old, new = (Counter([*(side[p] for p in places), *side[both:]]) for side in (before, after))
    gone, come = (list((one - other).elements()) for one, other in ((old, new), (new, old)))
    return gone, come, len(gone) < old.total()


def pick_values(expected: dict[str, Any], state: Snapshot) -> list[Found]:
    return [_value_at(keys, wanted, state) for keys, wanted in named_values(expected)]


def meets_expectation(expected: dict[str, Any], state: Snapshot, comparer: Comparer) -> bool:
    return not any(unmet_values(expected, pick_values(expected, state), comparer))


def _value_at(keys: Keys, wanted: Any, state: Any) -> Found:
    """Return the value at `keys`, or at the last of them that could be followed."""
    depth, state = 0, _parse_top_level(state)
    while depth < len(keys) and isinstance(state, dict):
        depth, state = depth + 1, _parse_top_level(state.get(keys[depth], ABSENT))
    place = Found.at(keys[:depth])
    if state is ABSENT:
        return Found(**place, absent=True)
    if isinstance(state, dict | list) and depth == len(keys) and not needs_content(wanted):
        return Found(**place, value={} if isinstance(state, dict) else [], emptied=bool(state))
    return Found(**place, value=_value_of(state))
