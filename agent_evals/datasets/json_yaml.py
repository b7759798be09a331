"""Read and write cases as JSON Lines, JSON and YAML."""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import yaml

from agent_evals.core.errors import UsageError, describe
from agent_evals.core.models import Location
from agent_evals.datasets import importers
from agent_evals.datasets.cells import NAME_LISTS, PHRASE_LISTS, is_blank
from agent_evals.datasets.fields import is_expectation, known_field
from agent_evals.datasets.rows import CaseFile, DatasetInfo, Row
from agent_evals.files.disk import json_bytes, json_fault, parse_json
from agent_evals.files.yaml_text import parse_yaml
from agent_evals.traces.otel.cases import cases_in
from agent_evals.traces.otel.spans import holds_spans


class _LogFormat(NamedTuple):
    """A kind of log. Logs are read whole, and take no added cases."""

    detect: Callable[[Any], bool]  # gets the document, or the first row of JSON Lines
    read: Callable[[Any], list[dict[str, Any]]]  # gets it, or all rows; returns cases with ids
    if_unreadable: str  # the error for a log on which `read` raises
    if_empty: str  # the error for a log in which it finds no case


_LOG_FORMATS = {
    "OpenTelemetry spans": _LogFormat(
        holds_spans,
        cases_in,
        if_unreadable="its spans cannot be read",
        if_empty="no span follows a known convention for agents and models",
    )
}
_LIST_KEYS = tuple(
    "cases test_cases goldens samples examples tests eval_cases evalCases data".split()
)
_TEXT_FIELDS = {
    *NAME_LISTS,
    *PHRASE_LISTS,
    *"id input turns expected output behavior contexts category difficulty notes".split(),
    *"created_at created_by last_updated".split(),
}


def log_format_of(data: Any) -> str | None:
    """Return the name of the log format of a document or a file's first row, or None for cases."""
    return next((name for name, log in _LOG_FORMATS.items() if log.detect(data)), None)


def json_rows(lines: Iterable[str], name: object) -> Iterator[Row]:
    """Yield the place and the data of each line that is not blank."""
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                yield f"{name}:{number}", parse_json(line.rstrip())
            except ValueError as error:
                yield f"{name}:{number}", json_fault(error, name, number)


def first_row(lines: Iterable[str]) -> Any:
    """Return the first row's data, a UsageError if it is not JSON, or None if there is none."""
    return next((data for _, data in json_rows(lines, "")), None)


def is_dataset_line(row: Any) -> bool:
    """Return whether a file's first row is `{"dataset": {...}}`, which describes the file."""
    return isinstance(row, dict) and list(row) == ["dataset"]


def read_json_lines(text: str, name: str) -> CaseFile:
    lines = io.StringIO(text, newline=None).readlines()
    first, rows = first_row(lines), json_rows(lines, name)
    if is_dataset_line(first):
        return CaseFile(first["dataset"], islice(rows, 1, None))
    if log_format := log_format_of(first):
        parts = [part for _, part in rows]
        if fault := next((part for part in parts if isinstance(part, UsageError)), None):
            raise fault
        return _read_log(log_format, parts, name)
    if isinstance(first, list | UsageError):
        with suppress(ValueError):  # one JSON document, whatever the file's name says
            return _read_document(parse_json(text), name, _by_number(name))
    return CaseFile({}, rows)


def read_json(text: str, name: str) -> CaseFile:
    try:
        data = parse_json(text)
    except ValueError as error:
        has_more = getattr(error, "msg", "") == "Extra data"
        if has_more and text.partition("\n")[0].strip().endswith("}"):
            return read_json_lines(text, name)  # as pandas and Hugging Face write a .json
        raise json_fault(error, name) from None
    return _read_document(data, name, _by_number(name))


def _by_number(name: str) -> Callable[[Location], str]:
    return lambda location: f"{name}, case {int(location[-1]) + 1}"


def read_yaml(text: str, name: str) -> CaseFile:
    document = parse_yaml(text, name, _keep_typed_text)
    return _read_document(document.data or [], name, lambda location: document.place(*location))


def _read_document(data: Any, name: str, place: Callable[[Location], str]) -> CaseFile:
    """Read a list of cases, a mapping that holds such a list, or a single case."""
    if log_format := log_format_of(data):
        return _read_log(log_format, data, name)
    is_foreign = importers.is_whole_file(data)
    try:
        data = importers.whole_file(data, name)
    except ValueError as error:
        raise UsageError(f"{name}: {error}") from None
    about, key, unknown = {}, None, []
    if isinstance(data, Mapping):
        key = next((key for key in _LIST_KEYS if isinstance(data.get(key), list)), None)
        is_case = key is None or any(known_field(str(k)) == ("input",) for k in data)
        unknown = [] if is_case or is_foreign else _unknown_beside(data, key)
        if is_case:
            data, key = [data], None
        else:
            about, data = _dataset_info(data, key, name), data[key]
    if not isinstance(data, list):
        raise UsageError(f"{name}: should hold a list of cases, or a mapping with `cases`")
    start = (key,) if key else ()
    rows = ((place((*start, index)), row) for index, row in enumerate(data))
    return CaseFile(about, rows, unknown)


def _unknown_beside(data: Mapping[str, Any], list_key: str | None) -> list[str]:
    """Return the keys beside the cases that hold a list or a mapping, which may be checks."""
    return [
        str(key)
        for key, value in data.items()
        if key not in (list_key, *DatasetInfo.model_fields, "tags")
        and isinstance(value, list | Mapping)
        and not is_blank(value)
    ]


def _read_log(log_format: str, data: Any, name: str) -> CaseFile:
    log = _LOG_FORMATS[log_format]
    try:
        rows = log.read(data)
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise UsageError(f"{name}: {log.if_unreadable}: {describe(error)}") from None
    if not rows:
        raise UsageError(f"{name}: {log.if_empty}")
    return CaseFile({}, [(f"{name}, trace {row['id']}", row) for row in rows])


def _dataset_info(data: Mapping[str, Any], list_key: str | None, name: str) -> dict[str, Any]:
    given = {k: v for k, v in data.items() if k not in (list_key, "$schema") and v is not None}
    about = {key: value for key, value in given.items() if key in DatasetInfo.model_fields}
    others = {key: value for key, value in given.items() if key not in about}
    for key in others:
        if is_expectation(str(key)):
            raise UsageError(f"{name}: {key!r} stands outside the cases, where nothing checks it")
    metadata = about.get("metadata", {})
    return about | {"metadata": others | metadata} if isinstance(metadata, dict) else about


def _keep_typed_text(node: yaml.Node, is_text: bool = False) -> None:
    """Tag scalars as text where a case holds text, so that `3.50` and `True` stay as typed."""
    if isinstance(node, yaml.ScalarNode):
        if is_text and not node.tag.endswith(":null"):
            node.tag = "tag:yaml.org,2002:str"
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _keep_typed_text(item, is_text)
    else:
        for key, value in node.value:
            name = str(key.value)
            kind = (known_field(name) or ("",))[-1]
            if name in ("<<", "item", "outputs", *_LIST_KEYS) or kind in ("expected", "turns"):
                _keep_typed_text(value, kind in _TEXT_FIELDS)
            elif kind in _TEXT_FIELDS or name in ("name", "version"):
                is_list = isinstance(value, yaml.SequenceNode) and kind != "output"
                for item in value.value if is_list else [value]:
                    if isinstance(item, yaml.ScalarNode):
                        _keep_typed_text(item, True)


def write_json_lines(about: dict[str, Any], rows: list[dict[str, Any]]) -> bytes:
    return b"".join(map(json_bytes, [{"dataset": about}, *rows] if about else rows))
