"""What the translators share."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from agent_evals.datasets.cells import as_data
from agent_evals.datasets.fields import canonical, known_field
from agent_evals.datasets.keys import Fields


def mapping(value: Any, name: str) -> Fields:
    """Null is an empty mapping, and a table's cell holds one as text."""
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
    """Neither side's value is lost."""
    for key in row.keys() & more.keys():
        if None not in (row[key], more[key]) and row[key] != more[key]:
            raise ValueError(f"{key!r} is given twice, with different values")
    return row | {key: value for key, value in more.items() if value is not None or key not in row}


def has_keys(row: Fields, *names: str) -> bool:
    """In any spelling, as a spreadsheet's user may have retyped the header."""
    return set(map(canonical, row)).issuperset(names)


def respelled(row: Fields, *names: str) -> Fields:
    """With the keys that stand for these names spelt as the names."""
    new = {key: name for key in row if (name := canonical(key)) in names and name not in row}
    return {new.get(key, key): value for key, value in row.items()}


def has_field(row: Fields, *field: str) -> bool:
    return any(known_field(key) == field for key in row)


def all_of(requirements: Iterable[str]) -> str | None:
    """Several requirements as one `behavior`."""
    texts = list(requirements)
    if len(texts) < 2:
        return texts[0] if texts else None
    return "\n- ".join(["All of these hold:", *texts])


def literal(value: Any) -> str:
    """A text, or a list of texts, as a rule writes it."""
    return json.dumps(value, ensure_ascii=False)


def chat_input(messages: list[Any]) -> Any:
    """One user message is its text. A longer chat is sent whole, as a graph's own input."""
    if len(messages) == 1:
        only = messages[0]
        if isinstance(only, list) and len(only) == 2:
            only = {"role": only[0], "content": only[1]}
        if isinstance(only, Mapping) and only.get("role", only.get("type")) in ("user", "human"):
            fields = only.get("data", only)
            if isinstance(fields, Mapping) and isinstance(fields.get("content"), str):
                return fields["content"]
    return {"messages": messages}
