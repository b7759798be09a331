"""Excel workbooks, with each cell as the text that it shows."""

import io
import re
import warnings
from datetime import datetime, time
from itertools import chain
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from openpyxl import Workbook, load_workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.utils import range_boundaries

from agent_evals.core.errors import UsageError, describe
from agent_evals.datasets.cells import tidy
from agent_evals.datasets.content import Content
from agent_evals.datasets.files import read_bytes, too_large, unpacked_limit
from agent_evals.datasets.tables import NO_HEADER, Lines, find_header, read_table

LONGEST_CELL = 32_767  # Excel's limit
MAX_COLUMNS = 1000

_MERGED = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_NO_RESULT = re.compile(
    rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>'
)


def read_workbook(path: Path) -> Content:
    """The cases of every visible sheet that has a header."""
    content = read_bytes(path)
    try:
        with ZipFile(io.BytesIO(content)) as archive, warnings.catch_warnings(action="ignore"):
            limit = unpacked_limit(len(content))
            if sum(member.file_size for member in archive.infolist()) > limit:
                raise too_large(path, limit)
            book: Any = load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            sheets = [
                _sheet(sheet, archive.read(sheet._worksheet_path), f"{path}[{sheet.title}]")
                for sheet in book.worksheets
                if sheet.sheet_state == "visible"
            ]
    except UsageError:
        raise
    except Exception as error:  # a damaged archive surfaces as nearly any exception
        raise UsageError(f"{path}: cannot be read as a workbook: {describe(error)}") from None
    tables = [table for table in sheets if table]
    if not tables:
        raise UsageError(f"{path}: {NO_HEADER}")
    return Content(tables[0].about, chain.from_iterable(table.rows for table in tables))


def _sheet(sheet: Any, xml: bytes, name: str) -> Content | None:
    sheet.reset_dimensions()  # the stated size is often wrong
    rows: dict[int, list[str]] = {}
    faults = [(found.decode(), "a formula with no result") for found in _NO_RESULT.findall(xml)]
    for number, row in enumerate(sheet.iter_rows(), 1):
        if len(row) > MAX_COLUMNS and any(cell.value is not None for cell in row[MAX_COLUMNS:]):
            raise UsageError(f"{name}, row {number}: more than {MAX_COLUMNS:,} columns")
        if any(cells := [tidy(_shown(cell)) for cell in row[:MAX_COLUMNS]]):
            rows[number] = cells
            faults += [
                (c.coordinate, c.value) for c in row if c.data_type == "e" and c.value != "#N/A"
            ]
    for merged in _MERGED.findall(xml):
        _fill_down(rows, merged.decode())
    lines: Lines = list(rows.items())
    if not find_header(lines)[0]:
        return None
    if faults:
        cell, fault = faults[0]
        raise UsageError(
            f"{name}, cell {cell}: holds {fault}; mend it and save it in a spreadsheet"
        )
    return read_table(lines, name)


def _fill_down(rows: dict[int, list[str]], merged: str) -> None:
    """A cell that spans several rows speaks for each."""
    column, first, _, last = (bound or 1 for bound in range_boundaries(merged))
    for value in rows.get(first, [])[column - 1 : column]:
        for number in range(first + 1, min(last, first + len(rows)) + 1):
            if cells := rows.get(number):
                cells += [""] * (column - len(cells))
                cells[column - 1] = value


def _shown(cell: Any) -> str:
    value = cell.value
    if value is None or isinstance(value, str):
        return (value or "").replace("_x000D_", "\r")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime):
        return str(value.date() if value.time() == time() else value).removesuffix(":00")
    if isinstance(value, time):
        return str(value).removesuffix(":00")
    if not isinstance(value, int | float):
        return str(value)
    # Formats such as 000, 0.00 and 0% are how a spreadsheet keeps 007, 3.50 and 15%.
    if found := re.fullmatch(r"(0+)(?:\.(0+))?(%?)", cell.number_format or ""):
        whole, decimals, percent = found.groups("")
        value *= 100 if percent else 1
        text = f"{value:0{len(whole) + len(decimals) + bool(decimals)}.{len(decimals)}f}"
        return (text if abs(float(text) - value) < 1e-9 else f"{value:.15g}") + percent
    return str(value) if isinstance(value, int) else f"{value:.15g}"


def write_workbook(table: list[list[str]], path: Path) -> bytes:
    for number, row in enumerate(table, 1):
        if (longest := max(map(len, row))) > LONGEST_CELL:
            raise UsageError(
                f"{path}: row {number} needs a cell of {longest:,} characters, and a workbook "
                f"takes {LONGEST_CELL:,}; choose another format"
            )
    book = Workbook(write_only=True)
    sheet = book.create_sheet("cases")

    def as_text(text: str) -> Any:
        cell = WriteOnlyCell(sheet, text)
        cell.data_type, cell.number_format = "s", "@"
        return cell if text else None

    for row in table:
        sheet.append([as_text(text) for text in row])
    book.save(output := io.BytesIO())
    return output.getvalue()
