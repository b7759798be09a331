"""Helpers that the importers share."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from agent_evals.datasets.cells import as_data
from agent_evals.datasets.fields import canonical, known_field
from agent_evals.datasets.keys import Fields


def mapping(value: Any, name: str) -> Fields:
    """Return the value as a mapping, parsing a cell's text. Null gives an empty one."""
    value = as_data(value)
    if value is None or isinstance(value, Mapping):
        return {str(key): item for key, item in (value or {}).items()}
    raise ValueError(f"{name}: should be a mapping, got {value!r:.60}")


def listed(value: Any, name: str) -> list[Any]:
    value = as_data(value)
    if value is None or isinstance(value, list):
        return value or []
    raise ValueError(f"{name}: should be a list, got {value!r:.60}")


def without(row: Fields, *names: str) -> Fields:
    return {key: value for key, value in row.items() if key not in names}


def merged(row: Fields, more: Fields) -> Fields:
    """Merge two rows. Raises ValueError if they give one key different values."""
    for key in row.keys() & more.keys():
        if None not in (row[key], more[key]) and row[key] != more[key]:
            raise ValueError(f"{key!r} is given twice, with different values")
    return row | {key: value for key, value in more.items() if value is not None or key not in row}


def has_keys(row: Fields, *names: str) -> bool:
    """Return whether the row has all these keys, in any spelling."""
    return set(map(canonical, row)).issuperset(names)


def respelled(row: Fields, *names: str) -> Fields:
    """Return the row with any other spelling of these keys replaced by the given one."""
    new = {key: name for key in row if (name := canonical(key)) in names and name not in row}
    return {new.get(key, key): value for key, value in row.items()}


def has_field(row: Fields, *field: str) -> bool:
    return any(known_field(key) == field for key in row)


def all_of(requirements: Iterable[str]) -> str | None:
    """Join several requirements into one `behavior`."""
    texts = list(requirements)
    if len(texts) < 2:
        return texts[0] if texts else None
    return "\n- ".join(["All of these hold:", *texts])


def literal(value: Any) -> str:
    """Return JSON data as a literal, which CEL and YAML both read."""
    return json.dumps(value, ensure_ascii=False)


def chat_input(messages: list[Any]) -> Any:
    """Return a lone user message as text, and a longer chat as a `messages` input."""
    if len(messages) == 1:
        only = messages[0]
        if isinstance(only, list) and len(only) == 2:
            only = {"role": only[0], "content": only[1]}
        if isinstance(only, Mapping) and only.get("role", only.get("type")) in ("user", "human"):
            fields = only.get("data", only)
            if isinstance(fields, Mapping) and isinstance(fields.get("content"), str):
                return fields["content"]
    return {"messages": messages}
