"""Read and write Excel workbooks. Each cell is read as the text that it shows."""

import io
import re
import warnings
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from openpyxl import Workbook, load_workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.utils import range_boundaries

from agent_evals.core.errors import UsageError, describe
from agent_evals.datasets.cells import clean_text
from agent_evals.datasets.fields import known_field
from agent_evals.datasets.keys import KeyMap
from agent_evals.datasets.number_formats import format_date, format_number, format_text
from agent_evals.datasets.rows import CaseFile
from agent_evals.datasets.tables import Lines, find_header, no_header, read_table
from agent_evals.files.disk import read_bytes, too_large, unpacked_limit

LONGEST_CELL = 32_767  # Excel's limit
MAX_COLUMNS = 1000

# These are read as dates and numbers, so how they look does not matter.
_BY_VALUE = {("created_at",), ("last_updated",), ("trial",), ("expected", "max_steps")}
# Each computer shows these dates in its own way, so they are read as ISO dates.
_REGIONAL = re.compile(r"mm-dd-yy\Z|m/d/yy h:mm\Z|\[\$-(F[48]00|x-sys)", re.IGNORECASE)
# So are those in the built-in formats of East Asia, which openpyxl takes for plain numbers.
_ASIAN_DATES = {*range(27, 37), *range(50, 59)}
_MERGED = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_NO_RESULT = re.compile(
    rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>'
)


def read_workbook(path: Path, keys: KeyMap) -> CaseFile:
    """Read the cases of every visible sheet that has a header."""
    content = read_bytes(path)
    try:
        with ZipFile(io.BytesIO(content)) as archive, warnings.catch_warnings(action="ignore"):
            limit = unpacked_limit(len(content))
            if sum(member.file_size for member in archive.infolist()) > limit:
                raise too_large(path, limit)
            book: Any = load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            styles = enumerate(book._cell_styles)
            book._date_formats = {
                *book._date_formats,
                *(number for number, style in styles if style.numFmtId in _ASIAN_DATES),
            }
            sheets = [
                _sheet(sheet, archive.read(sheet._worksheet_path), f"{path}[{sheet.title}]", keys)
                for sheet in book.worksheets
                if sheet.sheet_state == "visible"
            ]
    except UsageError:
        raise
    except Exception as error:  # a damaged archive surfaces as nearly any exception
        raise UsageError(f"{path}: cannot be read as a workbook: {describe(error)}") from None
    tables = [table for _, table in sheets if table]
    if not tables:
        raise no_header(path, [line for lines, _ in sheets for line in lines])
    return CaseFile(tables[0].about, chain.from_iterable(table.rows for table in tables))


def _sheet(sheet: Any, xml: bytes, name: str, keys: KeyMap) -> tuple[Lines, CaseFile | None]:
    sheet.reset_dimensions()  # the stated size is often wrong
    rows: dict[int, list[str]] = {}
    formatted: list[Any] = []
    faults = [(found.decode(), "a formula with no result") for found in _NO_RESULT.findall(xml)]
    for number, row in enumerate(sheet.iter_rows(), 1):
        if len(row) > MAX_COLUMNS and any(cell.value is not None for cell in row[MAX_COLUMNS:]):
            raise UsageError(f"{name}, row {number}: more than {MAX_COLUMNS:,} columns")
        if any(cells := [clean_text(_unformatted(cell.value)) for cell in row[:MAX_COLUMNS]]):
            rows[number] = cells
            formatted += filter(_has_format, row)
            faults += [
                (c.coordinate, c.value) for c in row if c.data_type == "e" and c.value != "#N/A"
            ]
    lines: Lines = list(rows.items())
    known, start = find_header(lines, keys)
    if not known:
        return lines, None
    if faults:
        cell, fault = faults[0]
        raise UsageError(
            f"{name}, cell {cell}: holds {fault}; mend it and save it in a spreadsheet"
        )
    fields = {n: known_field(keys.name_of(text)) for n, text in enumerate(lines[start][1], 1)}
    for cell in formatted:
        if cell.row > lines[start][0] and fields.get(cell.column) not in _BY_VALUE:
            try:
                rows[cell.row][cell.column - 1] = _shown(cell, sheet.parent.epoch)
            except ValueError as error:
                raise UsageError(f"{name}, cell {cell.coordinate}: {error}") from None
    for merged in _MERGED.findall(xml):
        _fill_down(rows, merged.decode())
    return lines, read_table(lines, name, keys)


def _unformatted(value: Any) -> str:
    """Return a value as text. A number keeps all its digits, however narrow its column is."""
    if value is None or isinstance(value, str):
        return (value or "").replace("_x000D_", "\r")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime):
        return str(value.date() if value.time() == time() else value).removesuffix(":00")
    if isinstance(value, time):
        return str(value).removesuffix(":00")
    return f"{Decimal(f'{value:.15g}'):f}" if isinstance(value, float) else str(value)


def _has_format(cell: Any) -> bool:
    if cell.value is None or isinstance(cell.value, bool):
        return False
    code = cell.number_format or "General"
    if isinstance(cell.value, str):
        return "@" in code and code != "@"
    return code.lower() not in ("general", "@") and not _REGIONAL.match(code)


def _shown(cell: Any, epoch: datetime) -> str:
    """Return the text that a cell shows. Raises ValueError for a format that cannot be followed."""
    value, code = cell.value, cell.number_format
    try:
        if isinstance(value, date | time | timedelta):
            text = format_date(value, code, epoch)
        elif isinstance(value, str):
            text = format_text(value, code)
        else:
            text = format_number(value, code)
    except (ArithmeticError, ValueError):
        raise ValueError(
            f"its number format {code!r} cannot be applied to {_unformatted(value):.40}; "
            "choose another format, or type the value as text"
        ) from None
    # A format that hides a value does not take an expectation away.
    return clean_text(_unformatted(text)) or clean_text(_unformatted(value))


def _fill_down(rows: dict[int, list[str]], merged: str) -> None:
    """Copy a merged cell's value into each row that it spans."""
    column, first, _, last = (bound or 1 for bound in range_boundaries(merged))
    for value in rows.get(first, [])[column - 1 : column]:
        for number in range(first + 1, min(last, first + len(rows)) + 1):
            if cells := rows.get(number):
                cells += [""] * (column - len(cells))
                cells[column - 1] = value


def write_workbook(table: list[list[str]], path: Path) -> bytes:
    for number, row in enumerate(table, 1):
        if (longest := max(map(len, row))) > LONGEST_CELL:
            raise UsageError(
                f"{path}: row {number} needs a cell of {longest:,} characters, and a workbook "
                f"takes {LONGEST_CELL:,}; choose another format"
            )
    book = Workbook(write_only=True)
    sheet: Any = book.create_sheet("cases")

    def as_text(text: str) -> Any:
        cell = WriteOnlyCell(sheet, text)
        cell.data_type, cell.number_format = "s", "@"
        return cell if text else None

    try:
        for row in table:
            sheet.append([as_text(text) for text in row])
        book.save(output := io.BytesIO())
    except OSError:
        with suppress(Exception):  # left open, its temporary file would fail again at exit
            sheet._writer.close()
        raise
    return output.getvalue()
