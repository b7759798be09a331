"""Convert any Python value to JSON data, text or a digest."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import MemberDescriptorType
from typing import Any

from pydantic_core import to_jsonable_python

# Testing for these types, and for `dict` before `Mapping`, is far quicker than for abstract ones.
SCALARS = frozenset({str, int, float, bool, type(None)})
MAPPING = (dict, Mapping)

_as_json = json.JSONEncoder(ensure_ascii=False).encode  # `json.dumps` would make one for each call
_as_sorted_json = json.JSONEncoder(sort_keys=True).encode


def opaque(value: object) -> str:
    """Return a text for an object with no JSON form, leaving out its memory address."""
    text = repr(value)
    return f"<{type(value).__qualname__}>" if " at 0x" in text else text


def plain(value: Any) -> Any:
    """Return a deep copy made of JSON types. It never raises for an odd value."""
    if type(value) in SCALARS:
        return value
    if isinstance(value, (list, tuple)):
        return [item if type(item) in SCALARS else plain(item) for item in value]
    if isinstance(value, MAPPING):
        return {str(k): v if type(v) in SCALARS else plain(v) for k, v in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(plain, value), key=repr)
    if hasattr(value, "__next__"):  # reading an iterator would take its items from the agent
        return opaque(value)
    try:
        return to_jsonable_python(value, fallback=opaque)
    except (ValueError, TypeError):
        return opaque(value)


def is_flat(value: Any) -> bool:
    """Return whether a value is a dictionary of scalars with no `$` in a key."""
    if type(value) is not dict:
        return False
    for key, item in value.items():
        if type(item) not in SCALARS or type(key) is not str or "$" in key:
            return False
    return True


def shallow_copy(state: Any) -> Any:
    """Copy a state and its top-level lists and dictionaries, which may change later."""
    if isinstance(state, dict):
        return {k: v.copy() if type(v) in (list, dict) else v for k, v in state.items()}
    return state.copy() if type(state) is list else state


def attributes_of(thing: object) -> dict[str, Any]:
    """Return an instance's attributes, with slots and pydantic's private ones. No property runs."""
    found: dict[str, Any] = {}
    for kind in type(thing).__mro__:
        for name, slot in vars(kind).items():
            if type(slot) is MemberDescriptorType and name != "__dict__":
                with suppress(AttributeError):  # it is not set
                    found[name] = slot.__get__(thing)
    with suppress(AttributeError):
        found |= object.__getattribute__(thing, "__dict__")
    for name in ("__pydantic_private__", "__pydantic_extra__"):
        found |= found.pop(name, None) or {}
    return found


def compact(value: Any) -> str:
    """Return text as it is, and anything else as compact JSON."""
    if isinstance(value, str):
        return value
    return json.dumps(plain(value), ensure_ascii=False, separators=(",", ":"))


def digest(value: Any) -> str:
    """Return a short, stable hash that ignores the order of keys."""
    return hashlib.sha256(_as_sorted_json(plain(value)).encode()).hexdigest()[:16]


def clip(text: str, limit: int = 80) -> str:
    """Return the text as one line of at most `limit` characters."""
    line = " ".join(text[: limit * 4].split())
    return line if len(line) <= limit and len(text) <= limit * 4 else line[: limit - 3] + "..."


def quote(value: Any, limit: int = 80) -> str:
    """Return a value as short JSON, so that `"4"` and `4` look different in a reason."""
    text = _as_json(plain(value))
    return text if len(text) <= limit else text[: limit - 3] + "..."


def signature(name: str, args: Any, limit: int = 120) -> str:
    """Format a call as people write it, such as `refund(id=7)`."""
    if isinstance(args, Mapping):
        inside = ", ".join(f"{key}={quote(value, limit)}" for key, value in args.items())
    else:
        inside = "..." if args is None else str(args)
    return f"{name}({clip(inside, limit)})"


def count(number: int, noun: str) -> str:
    """Format a number with its noun, as in `1 call` and `2 calls`."""
    return f"{number} {noun}{'' if number == 1 else 's'}"


def scalars_in(data: Any) -> Iterator[Any]:
    """Yield the values at any depth of JSON data that are no list or mapping."""
    if isinstance(data, Mapping | list):
        for item in data.values() if isinstance(data, Mapping) else data:
            yield from scalars_in(item)
    else:
        yield data


def leaves(data: Any) -> list[tuple[tuple[str | int, ...], Any]]:
    """Return the path and value of each scalar at any depth of JSON data, in order."""
    found = []
    waiting: list[tuple[tuple[str | int, ...], Any]] = [((), data)]
    while waiting:
        keys, item = waiting.pop()
        if isinstance(item, dict):
            waiting += [((*keys, key), inner) for key, inner in item.items()]
        elif isinstance(item, list):
            waiting += [((*keys, place), inner) for place, inner in enumerate(item)]
        else:
            found.append((keys, item))
    return found[::-1]


def mappings_in(data: Any) -> Iterator[dict[str, Any]]:
    """Yield the mappings at any depth of JSON data, the outer ones first."""
    if isinstance(data, dict):
        yield data
    for item in data.values() if isinstance(data, dict) else data if isinstance(data, list) else ():
        yield from mappings_in(item)
