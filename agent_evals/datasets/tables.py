"""Read and write cases as a table with a header: CSV, TSV or a sheet of a workbook."""

import csv
import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from agent_evals.core.case import EVERYDAY_NAMES
from agent_evals.core.errors import UsageError
from agent_evals.datasets import importers
from agent_evals.datasets.cells import as_json, clean_text, read_cell, write_cell
from agent_evals.datasets.fields import (
    FIELDS_BY_NAME,
    INPUT_OR_RECORDING,
    Field,
    field_of,
    has_input_or_recording,
    known_field,
    suggest_field,
)
from agent_evals.datasets.keys import KeyMap, key_map_hint
from agent_evals.datasets.rows import CaseFile, Row, SavedRow
from agent_evals.files.disk import MAX_BYTES, parse_json

HEADER_WITHIN = 50  # rows that are not empty
JSON_MARK = " (json)"
ABOUT_MARK = "# dataset: "

Lines = list[tuple[int, list[str]]]  # the rows that are not empty, with their numbers

_ORDER = {field: place for place, field in enumerate(dict.fromkeys(FIELDS_BY_NAME.values()))}


def find_header(lines: Lines, keys: KeyMap) -> tuple[int, int]:
    """Find the row with the most known names. Return their number and the row's index."""
    best, place = 0, 0
    for index, (_, cells) in enumerate(lines[:HEADER_WITHIN]):
        names = [keys.name_of(cell.removesuffix(JSON_MARK)) for cell in cells if 0 < len(cell) < 99]
        known = _known_names(names)
        if not best and not known and importers.is_header(names):  # below a header, this is a case
            known = len(names)
        if known > best:
            best, place = known, index
    return best, place


def _known_names(names: list[str]) -> int:
    fields = {field for name in names if (field := known_field(name))}
    if fields & INPUT_OR_RECORDING or len(fields) > 2:
        return len(fields)
    if "user" in names and (fields or any(name.startswith("expected") for name in names)):
        return len(fields) + 1  # a simulated user takes the place of the input
    # "Questions" beside "Ground truth" counts as a header, so that the misspelt name is reported.
    # Otherwise the whole sheet would be skipped.
    expects = any(field[0] == "expected" for field in fields)
    guesses = (suggest_field(name) or "" for name in names)
    return len(fields) if expects and has_input_or_recording(guesses) else 0


def no_header(name: object, lines: Lines) -> UsageError:
    widest = max((cells for _, cells in lines[:HEADER_WITHIN]), key=_width, default=[])
    seen = f", and has {', '.join(repr(cell) for cell in widest if cell):.200}" if widest else ""
    return UsageError(
        f"{name}: no header row was found; it needs a column such as 'input', 'question' or "
        f"'messages'{seen}; {key_map_hint('COLUMN', 'input')}"
    )


def _width(cells: list[str]) -> int:
    return sum(map(bool, cells))


@dataclass(frozen=True)
class _Column:
    header: str
    name: str
    field: Field

    def read(self, text: str) -> Any:
        return read_cell(self.field, text) if self.header == self.name else parse_json(text)


def read_table(lines: Lines, name: str, keys: KeyMap) -> CaseFile:
    known, start = find_header(lines, keys)
    if not known:
        raise no_header(name, lines)
    if start and lines[start - 1][1][0].startswith("```") and lines[-1][1] == ["```"]:
        lines = lines[:-1]  # pasted from Markdown
    number, headers = lines[start]
    columns = _columns(headers, f"{name}, row {number}", keys)
    about = {}
    for _, cells in lines[:start]:
        if cells[0].startswith(ABOUT_MARK):
            with suppress(ValueError):  # then it is an ordinary title
                about = parse_json(cells[0].removeprefix(ABOUT_MARK))
    kind: type[dict[str, Any]] = SavedRow if _is_laid_out_as_saved(columns) else dict
    rows = (
        _row(cells, columns, f"{name}, row {number}", kind)
        for number, cells in lines[start + 1 :]
        if cells != headers or known < 2  # joined files repeat their header
    )
    return CaseFile(about, rows)


def _is_laid_out_as_saved(columns: dict[int, _Column]) -> bool:
    """Return whether the columns are named and ordered as `Dataset.save` writes them."""
    places = [_place_of(column.field) for column in columns.values()]
    return (
        next(iter(columns.values())).name == "id"
        and places == sorted(places)
        and all(c.field[0] == "metadata" or c.name == _header(c.field) for c in columns.values())
    )


def _columns(headers: list[str], place: str, keys: KeyMap) -> dict[int, _Column]:
    columns = {}
    for index, header in enumerate(headers):
        if header in headers[:index] and header:
            raise UsageError(f"{place}: there are two columns named {header!r}")
        name = header.removesuffix(JSON_MARK)
        try:
            if header:
                columns[index] = _Column(header, name, _field(keys.name_of(name), headers))
        except ValueError as error:
            raise UsageError(f"{place}, column {index + 1}: {error}") from None
    return columns


def _field(name: str, headers: list[str]) -> Field:
    """Return a column's field. Another tool's column stays text, for that tool's importer."""
    return ("metadata", name) if importers.is_column(name, headers) else field_of(name)


def _row(
    cells: list[str], columns: dict[int, _Column], place: str, kind: type[dict[str, Any]]
) -> Row:
    row = kind({column.name: None for column in columns.values()})
    for index, text in enumerate(cells):
        column = columns.get(index)
        if not text or (column is None and index == 0 and text.isdigit()):  # pandas' index
            continue
        try:
            if column is None:
                raise ValueError(
                    f"{text!r:.40} stands under no header; name the column, or put quotes around "
                    "a text that holds the separator"
                )
            if row[column.name] is not None:
                raise ValueError(f"{column.name!r} is filled in as well")
            row[column.name] = column.read(text)
        except ValueError as error:
            label = repr(column.header) if column else index + 1
            return place, UsageError(f"{place}, column {label}: {error}")
    return place, row


def _filled_rows(rows: Iterable[Iterable[str]]) -> Iterator[tuple[int, list[str]]]:
    for number, row in enumerate(rows, 1):
        if any(cells := [clean_text(cell) for cell in row]):
            yield number, cells


def read_separated(text: str, name: str, usual: str, keys: KeyMap) -> CaseFile:
    """Read CSV or TSV, with the separator that gives the header the most known names."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))

    def reader(separator: str, strict: bool) -> Any:
        source = io.StringIO(text, newline=None)
        return csv.reader(source, delimiter=separator, skipinitialspace=True, strict=strict)

    def known_names(separator: str) -> int:
        first_rows = islice(_filled_rows(reader(separator, False)), HEADER_WITHIN)
        return find_header(list(first_rows), keys)[0]

    rows, lines = reader(max((usual, ",", ";", "\t", "|"), key=known_names), True), []
    try:
        for line in _filled_rows(rows):
            lines.append(line)
    except csv.Error as error:
        raise UsageError(
            f"{name}, after row {lines[-1][0] if lines else 0}: {error}; a cell that starts with "
            "a quotation mark has to end with one, and those inside it are doubled"
        ) from None
    return read_table(lines, name, keys)


def to_table(about: dict[str, Any], rows: list[dict[str, Any]]) -> list[list[str]]:
    flat = [dict(_cells(row)) for row in rows]
    headers = sorted(dict.fromkeys(h for row in flat for h in row), key=_place) or ["input"]
    title = [[ABOUT_MARK + as_json(about)]] if about else []
    return [*title, headers, *([row.get(header, "") for header in headers] for row in flat)]


def _place(header: str) -> tuple[int, int]:
    return _place_of(field_of(header.removesuffix(JSON_MARK)))


def _place_of(field: Field) -> tuple[int, int]:
    return (999, 0) if field[0] == "metadata" else (_ORDER.get(field[:1], 0), _ORDER.get(field, 0))


def _header(field: Field) -> str:
    if len(field) == 1 or FIELDS_BY_NAME.get(field[-1]) == field:
        return field[-1]
    return ("_" if field[0] == "expected" and field[-1] not in EVERYDAY_NAMES else ".").join(field)


def _cells(row: dict[str, Any]) -> Iterator[tuple[str, str]]:
    values = {key: value for key, value in row.items() if key not in ("expected", "metadata")}
    for key, value in row.get("expected", {}).items():
        values[_header(("expected", key))] = value
    for key, value in row.get("metadata", {}).items():
        field = ("metadata", key)
        if write_cell(field, key) and write_cell(field, value) and not key.endswith(JSON_MARK):
            values[_header(field)] = value
        else:
            values.setdefault("metadata", {})[key] = value
    for name, value in values.items():
        text = write_cell(field_of(name), value)
        yield (name + JSON_MARK, as_json(value)) if text is None else (name, text)


def write_separated(table: list[list[str]], separator: str) -> bytes:
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(table)
    # Without the mark, Excel reads UTF-8 as a code page.
    return text.getvalue().encode("ascii" if text.getvalue().isascii() else "utf-8-sig")
