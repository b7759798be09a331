"""Apply `keys` or `--key`, in which the user says which field a column or a key holds."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from agent_evals.core.errors import UsageError, unknown
from agent_evals.datasets.cells import as_data
from agent_evals.datasets.fields import FIELDS_BY_NAME, known_field

Fields = dict[str, Any]

OTHERS = "*"  # stands for every key that is not known
AS_METADATA = {OTHERS: "metadata"}  # for reading where no expectation is checked


def key_map_hint(key: str, field: str) -> str:
    """Return the end of an error message, which shows how to map this key to a field."""
    return (
        f"say what a key holds with `dataset convert --key {shlex.quote(f'{key}={field}')}`, "
        f"or with `Dataset.load(path, keys={{{key!r}: {field!r}}})`"
    )


def unknown_keys(keys: Sequence[str]) -> str:
    key, *more = keys
    name = key.removeprefix("item.")
    others = f" (nor {', '.join(map(repr, more)):.200})" if more else ""
    return (
        f"{key!r} is not a field of a case{others}, so nothing would check it. Rename it to a "
        f"field such as 'expected_output', or to 'metadata.{name}' if it needs no check. "
        f"Or {key_map_hint(key, 'metadata')}, or under `dataset_keys` in a suite; "
        f"the key {OTHERS!r} stands for all unknown ones"
    )


def untranslatable(what: str, key: str, hint: str = "") -> ValueError:
    return ValueError(
        f"{what} cannot be translated{hint}; to load the case without it, "
        f"{key_map_hint(key, 'metadata')}"
    )


class KeyMap:
    """The user's map of keys to fields, for one reading of a file. It notes the keys found."""

    def __init__(self, fields: Mapping[str, str]) -> None:
        fields = dict(fields)
        self.others_are_metadata = OTHERS in fields
        if fields.pop(OTHERS, "metadata") != "metadata":
            raise UsageError(f"the key {OTHERS!r} can only be given the field 'metadata'")
        self._names = {key: _name(key, field) for key, field in fields.items()}
        self._missing = dict.fromkeys(fields)
        self._seen: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._names)

    @property
    def has_input(self) -> bool:
        return "input" in self._names.values()

    def name_of(self, key: str) -> str:
        return self._names.get(key, key)

    def apply(self, row: Fields, translate: Callable[[Fields], Fields]) -> Fields:
        """Move the mapped values to their fields, and pass the rest of the row to `translate`."""
        self._seen.update(row)
        named: Fields = {}
        for key, name in self._names.items():
            rest, found = _take(row, key)
            if found:
                self._missing.pop(key, None)
            if name != "input":  # a translator may need the input, to fill in a template
                row = rest
            if values := [value for value in found if value is not None]:
                _put(named, name, values if values[1:] else values[0], key)
        row = dict(translate(row))
        for key, name in self._names.items():
            last = key.rpartition(".")[2]
            row.pop(key, None)
            if last in row and (row[last] is None or row[last] == named.get(name)):
                del row[last]  # it came out of a wrapper
        if "input" in named and (unsent := row.pop("input", None)) not in (None, named["input"]):
            row["metadata.inputs"] = unsent
        for name, value in named.items():
            _put(row, name, value, "a named key")
        return row

    def check_found(self, file: str) -> None:
        if missing := list(self._missing):
            raise UsageError(
                f"{file}: no case has the key {missing[0]!r}; at their top they have "
                f"{', '.join(sorted(self._seen)) or 'nothing':.200}"
            )


def _name(key: str, field: str) -> str:
    if field == "metadata" and key != "metadata":
        return f"metadata.{key}"
    if field.startswith("metadata."):
        return field
    if known := known_field(field):
        return ".".join(known)
    choices = {".".join(each) for each in FIELDS_BY_NAME.values()}
    raise UsageError(
        f"the key {key!r} is given an {unknown('field', field, choices)} "
        "(the file's key comes first, then the field of a case)"
    )


def _put(row: Fields, name: str, value: Any, source: str) -> None:
    if row.get(name) not in (None, value):
        raise ValueError(f"{source} gives {name}, and so does another key")
    row[name] = value


def _take(data: Any, path: str) -> tuple[Any, list[Any]]:
    """Return a copy with null at a dotted path, and the values that were there. Enters lists."""
    if isinstance(data, list):
        taken = [_take(item, path) for item in data]
        return [rest for rest, _ in taken], [value for _, found in taken for value in found]
    if not isinstance(data, Mapping):
        return data, []
    if path in data:
        return {**data, path: None}, [data[path]]
    first, _, deeper = path.partition(".")
    if first not in data:
        return data, []
    rest, found = _take(as_data(data[first]), deeper)
    return {**data, first: rest}, found
