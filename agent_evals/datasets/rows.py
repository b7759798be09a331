"""Convert between a file's rows, in our format or another tool's, and cases."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic import ValidationError

from agent_evals.core.case import EVERYDAY_NAMES, Case, Expected
from agent_evals.core.errors import UsageError, closest
from agent_evals.core.models import Strict, first_fault, validated
from agent_evals.core.scenario import Given, User
from agent_evals.core.values import compact, plain
from agent_evals.datasets import importers
from agent_evals.datasets.cells import as_data, is_blank
from agent_evals.datasets.fields import (
    FALLBACK_NAMES,
    Field,
    canonical,
    expectation_named,
    expectation_of,
    field_of,
    has_input_or_recording,
    split_of,
)
from agent_evals.datasets.importers import adk, promptfoo, ragas
from agent_evals.datasets.keys import KeyMap, key_map_hint, unknown_keys

Row = tuple[str, Any]  # its place, and its data or the UsageError that reading it gave


class SavedRow(dict[str, Any]):
    """A row that an earlier release may have saved, with metadata in unmarked columns."""


class DatasetInfo(Strict):
    key_kind = "dataset field"

    name: str = ""
    version: str | None = None
    description: str | None = None
    metadata: dict[str, Any] = {}


@dataclass(frozen=True)
class CaseFile:
    """The content of a file of cases, before its rows are validated."""

    about: Any
    rows: Iterable[Row]
    unknown: Sequence[str] = ()  # lists and mappings that stand beside the cases


_CASE_KEYS = Case.model_fields.keys() - {"turns", *EVERYDAY_NAMES}
_EXPECTED_KEYS = Expected.model_fields.keys()
_CALL_NOTES = {"description", "reasoning", "output", "type", "id"}  # other tools add them


def to_case(row: Any, place: str, keys: KeyMap | None = None) -> Case:
    if not isinstance(row, Mapping) or (not keys and _is_native(row)):
        return validated(Case, row, place)
    is_saved = isinstance(row, SavedRow)
    try:
        row = written = {str(key): value for key, value in row.items()}
        translate = partial(importers.translate, input_is_named=bool(keys and keys.has_input))
        row = keys.apply(row, translate) if keys else translate(row)
        fields = _as_case_fields(row)
        is_recording = not fields.keys().isdisjoint({"output", "messages", "tool_calls"})
        if not fields.get("run_error") and (
            run_error := _run_error_in(row, is_recording=is_recording)
        ):
            fields["run_error"] = run_error
        _check_stimulus(fields)
        is_declared = keys is not None and keys.others_are_metadata
        unknown = [] if is_declared else _unknown_keys(row, written, is_recording)
        if unknown and not is_saved:
            raise ValueError(unknown_keys(unknown))
    except ValidationError as error:
        raise UsageError(f"{place}: {first_fault(error)[1]}") from None
    except ValueError as error:
        raise UsageError(f"{place}: {error}") from None
    case = validated(Case, fields, place)
    if unknown:
        case._unmapped = tuple(unknown)
    # This comes after validation, so that the case's id is made from the row as it was written.
    if "reference_contexts" in map(canonical, row):
        case.expected.contexts = ragas.without_hops(case.expected.contexts)
    return case


def _unknown_keys(row: dict[str, Any], written: dict[str, Any], is_recording: bool) -> list[str]:
    """Return the keys that mean nothing to us or to the tool that wrote the row."""
    return [
        importers.path_of(name, written)
        for name, value in row.items()
        if field_of(name) == ("metadata", name)
        and not is_blank(value)
        and not _scenario_part(name, value)
        and not _is_outcome(name, value, is_recording=is_recording)
        and not importers.is_bookkeeping(name, written)
    ]


def _check_stimulus(fields: dict[str, Any]) -> None:
    if "metadata" in fields and not (has_input_or_recording(fields) or "user" in fields):
        raise ValueError(
            "a case needs `input`, `turns` or a recording, and this one has only "
            f"{', '.join(map(str, fields['metadata'])):.200}; {key_map_hint('KEY', 'input')}"
        )


def to_row(case: Case) -> dict[str, Any]:
    row: dict[str, Any] = plain(case.model_dump(exclude_defaults=True))
    if case.turns:
        row["turns"] = [_short_turn(turn) for turn in row["turns"]]
    return row


def _short_turn(turn: dict[str, Any]) -> Any:
    return turn["input"] if len(turn) == 1 and isinstance(turn["input"], str) else turn


def _is_native(row: Mapping[str, Any]) -> bool:
    expected = row.get("expected", {})
    return (
        row.keys() <= _CASE_KEYS
        and None not in row.values()
        and isinstance(expected, dict)
        and expected.keys() <= _EXPECTED_KEYS
        and not isinstance(expected.get("output"), Mapping)
        and isinstance(row.get("context", {}), dict)
        and not isinstance(row.get("input"), list)
        and row.get("split", "test") in ("train", "validation", "test")
    )


def _as_case_fields(row: Mapping[str, Any]) -> dict[str, Any]:
    case: dict[str, Any] = {}
    sources: dict[Field, str] = {}
    entries = [entry for key, value in row.items() for entry in _entries(str(key), value)]
    for name, field, value in sorted(
        entries, key=lambda entry: canonical(entry[0]) in FALLBACK_NAMES
    ):
        if field in sources and canonical(name) in FALLBACK_NAMES:
            field = ("metadata", name)
        home = case.setdefault(field[0], {}) if field[1:] else case
        if field in sources and home[field[-1]] != value:
            raise ValueError(f"{sources[field]!r} and {name!r} both give {'.'.join(field)}")
        home[field[-1]], sources[field] = value, name
    return case


def _entries(name: str, value: Any) -> Iterator[tuple[str, Field, Any]]:
    """Yield (name, field, value) for each field that one key fills. Null means absent."""
    field = field_of(name)
    if value is None:
        return
    if part := _scenario_part(name, value):
        yield name, *part
        if part[0][0] != "expected" or "." in name:
            return  # `expected_state` stays in the metadata too, where a user's metric may read it
    if isinstance(value, Expected):
        value = value.model_dump(exclude_unset=True)
    if field == ("expected",) and isinstance(value, Mapping):
        for key, item in value.items():
            if item is not None:
                yield from _reshaped(str(key), ("expected", expectation_of(str(key))), item)
    elif field == ("metadata",):
        if not isinstance(value, Mapping):
            raise ValueError(f"{name}: should be a mapping, got {value!r:.60}")
        yield from ((f"{name}.{key}", ("metadata", key), item) for key, item in value.items())
    else:
        yield from _reshaped(
            name, ("expected", "output") if field == ("expected",) else field, value
        )


def _reshaped(name: str, field: Field, value: Any) -> Iterator[tuple[str, Field, Any]]:
    """Yield the entry, with its field chosen by its value's type where a name is ambiguous."""
    is_list = isinstance(value, list)
    if field == ("context",) and is_list:  # deepeval's: the passages that should be found
        field = ("expected", "contexts") if value else ("metadata", name)
    elif field == ("context",) and isinstance(value, str):
        raise ValueError(
            f"{name!r} is text, which could mean several things: name it 'contexts' for what was "
            "retrieved or 'expected_contexts' for what should be, or make it a mapping"
        )
    elif (field[0], canonical(name)) == ("metadata", "status") and value == "interrupted":
        raise ValueError(
            f"is {name!r} what should happen? Name it 'expected_status', or else 'metadata.status'"
        )
    elif field in (("input",), ("turns",)) and is_list and _is_chat(value):
        field, value = ("messages",), [_message(item) for item in value]
    elif field == ("turns",) and is_list:
        _check_turns(value)
    elif field == ("expected", "tool_calls") and is_list:
        if any(isinstance(c, Mapping) and any(map(c.get, _CALL_NOTES - {"type"})) for c in value):
            yield name, ("metadata", name), value
        value = [_bare_call(call) for call in value]
    elif canonical(name) == "ground_truths" and is_list:
        value = "\n".join(map(str, value))
    elif field == ("expected", "output"):
        _check_reference(value)
    elif field == ("split",) and isinstance(value, str):
        value = split_of(value)
    yield name, field, value


def _check_turns(turns: list[Any]) -> None:
    """Refuse a turn with an unknown key, which would be sent whole as the graph's input."""
    for turn in turns:
        if isinstance(turn, Mapping) and "input" in turn:
            if stray := [key for key in turn if key not in ("input", "expected")]:
                raise ValueError(
                    f"{stray[0]!r} is not a field of a turn; a turn with expectations is written "
                    "{input: ..., expected: {...}}, and a graph's own input {input: {...}}"
                )
            if isinstance(expected := turn.get("expected"), Mapping):
                _check_reference(expected.get("output"))


def _check_reference(answer: Any) -> None:
    """Refuse checks inside an expected answer, which would be taken for part of the answer."""
    for key in map(str, answer) if isinstance(answer, Mapping) else ():
        if expectation_named(key) or promptfoo.is_search(key):
            raise ValueError(
                f"the expected output is the answer itself, so {key!r} in it would not be applied; "
                "write checks beside it, such as `must_include`, or write the answer as JSON text"
            )


def _is_chat(items: list[Any]) -> bool:
    """Return whether these are chat messages, which ragas and deepeval give as `turns`."""
    return bool(items) and all(
        isinstance(item, Mapping) and "content" in item and item.keys() & {"role", "type"}
        for item in items
    )


def _message(message: Mapping[str, Any]) -> dict[str, Any]:
    renamed = {"tools_called": "tool_calls", "toolsCalled": "tool_calls"}
    return {renamed.get(key, key): value for key, value in message.items() if value is not None}


def _bare_call(call: Any) -> Any:
    if not isinstance(call, Mapping):
        return call
    return {
        adk.CALL_KEYS.get(key, key): item
        for key, item in call.items()
        if key not in _CALL_NOTES and item is not None
    }


# Keys such as `user`, `given`, `error` and `status` may describe a scenario or how a run ended, but
# many files use them for something else. The functions below decide by the key's value.


def _resembles(key: Any, names: Iterable[str]) -> bool:
    letters = sorted(str(key).lower())
    return bool(closest(str(key), names, cutoff=0.8)) or any(sorted(n) == letters for n in names)


def _is_user(value: Mapping[Any, Any]) -> bool:
    if value.keys() == {"path"}:  # a person's record may have one too
        return ":" in str(value["path"])
    is_played = any(_resembles(key, ("goal", "replies")) for key in value)
    return is_played or (len(value) > 1 and all(_resembles(k, User.model_fields) for k in value))


def _is_given(value: Mapping[Any, Any]) -> bool:
    parts = (key for key, item in value.items() if isinstance(item, Mapping | list))
    return any(_resembles(key, Given.model_fields) for key in parts)


def _is_mocks(value: Mapping[Any, Any]) -> bool:
    mocks = (m for item in value.values() for m in (item if isinstance(item, list) else [item]))
    keys = (key for mock in mocks if isinstance(mock, Mapping) for key in mock)
    names = ("returns", "raises", "real", "return_value", "when", "times")
    return any(_resembles(key, names) for key in keys)


_SHAPES: dict[str, Callable[[Mapping[Any, Any]], bool]] = {
    "user": _is_user,
    "given": _is_given,
    "mocks": _is_mocks,
}
_EXPECTED: dict[str, type] = {
    "expected_state": Mapping,
    "expected_store": Mapping,
    "expected_world": Mapping,
    "expected_interrupts": list,
}


def _scenario_part(name: str, value: Any) -> tuple[Field, Any] | None:
    """Return the scenario field that a key fills, and its value, or None.

    A misspelt scenario counts too, so that validation refuses it.
    """
    key = canonical(name)
    if key not in _SHAPES and key not in _EXPECTED:
        return None
    with suppress(ValueError):  # text that only looks like data
        value = as_data(value)
    if key in _EXPECTED:
        fits = "." in name or isinstance(value, _EXPECTED[key])
        return (("expected", key.removeprefix("expected_")), value) if fits else None
    fits = isinstance(value, User | Given) or (isinstance(value, Mapping) and _SHAPES[key](value))
    return ((key,), value) if fits else None


_ERRORS = ("error", "exception", "error_message", "error_msg", "traceback")
_CRASH_STATUSES = {"error", "errored", "timeout", "timed_out", "crashed"}
_LABELS = {*"1 1.0 true yes pass good 0 0.0 false no fail bad".split()}
_NO_ERROR = re.compile(
    r"none|null|nil|nan|n/?a|false|no|no errors?|ok|success|-*|0|\d*\.\d+|\[\]|\{\}", re.IGNORECASE
)


def _run_error_in(row: Mapping[str, Any], *, is_recording: bool) -> str | None:
    """Return the error that ended the run, if the row reports one."""
    said = {canonical(key): value for key, value in row.items()}
    for name in _ERRORS:
        text = compact(said.get(name) or "").strip()
        if not _NO_ERROR.fullmatch(text):
            return f"the row's {name} is {text}" if text.lower() in ("true", "yes", "1") else text
    if is_recording and canonical(status := str(said.get("status"))) in _CRASH_STATUSES:
        return f"the row's status is {status}"
    return None


def _is_outcome(name: str, value: Any, *, is_recording: bool) -> bool:
    """Return whether a key says that the run crashed, or labels the recording good or bad."""
    if is_recording and canonical(name) == "label":
        return str(value).lower() in _LABELS
    if is_recording and canonical(name) == "status":
        return canonical(str(value)) in _CRASH_STATUSES or bool(_NO_ERROR.fullmatch(str(value)))
    return canonical(name) in _ERRORS
