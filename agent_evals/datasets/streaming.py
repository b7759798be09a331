"""Stream a large JSON Lines file, reading it again on each pass to keep it out of memory."""

import gzip
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError
from agent_evals.core.models import validated
from agent_evals.datasets.dataset import (
    Dataset,
    Names,
    file_stamp,
    format_of,
    read_case,
    selected,
    stem,
)
from agent_evals.datasets.json_yaml import first_row, is_dataset_line, json_rows, log_format_of
from agent_evals.datasets.keys import KeyMap
from agent_evals.datasets.rows import DatasetInfo
from agent_evals.files.disk import ALWAYS_UNPACKED, MAX_RATIO, too_large

STREAMED_FROM = 4 << 20  # bytes of text
LONGEST_LINE = 64 << 20


class _LongLine(UsageError):
    """The file cannot be streamed. It may still be within the limit for one that is read whole."""


def open_cases(
    path: Path, filters: Mapping[str, Names], keys: Mapping[str, str] | None = None
) -> "Dataset | CaseStream":
    """Stream a large JSON Lines file in UTF-8, and load any other file whole."""
    if format_of(path) == "jsonl":
        # After any of these errors the file is loaded whole, which reports the cause.
        with suppress(OSError, EOFError, zlib.error, UnicodeDecodeError, _LongLine):
            size = sum(len(line) for line in _lines(path))
            first = first_row(_lines(path)) if size >= STREAMED_FROM else None
            if isinstance(first, dict) and not log_format_of(first):
                return CaseStream(path, filters, first, keys or {})
    return Dataset.load(path, keys=keys).filter(**filters)


def _lines(path: Path) -> Iterator[str]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    limit, size = max(ALWAYS_UNPACKED, MAX_RATIO * path.stat().st_size), 0
    with opener(path, "rt", encoding="utf-8-sig") as file:
        while line := file.readline(LONGEST_LINE + 1):
            if (size := size + len(line)) > limit:
                raise too_large(path, limit)
            if len(line) > LONGEST_LINE:
                raise _LongLine(f"{path}: a line is over the limit of {LONGEST_LINE >> 20} MiB")
            yield line


class CaseStream:
    def __init__(
        self,
        path: Path,
        filters: Mapping[str, Names],
        first: dict[str, Any],
        keys: Mapping[str, str],
    ) -> None:
        self._keys = keys
        self._path, self._where, self._filters = path, path.absolute(), filters
        self._has_header, self._stamp = is_dataset_line(first), file_stamp(path)
        about = validated(DatasetInfo, first["dataset"] if self._has_header else {}, str(path))
        self.name = about.name or stem(path)

    def __iter__(self) -> Iterator[Case]:
        return selected(self._all(), self._filters)

    def _all(self) -> Iterator[Case]:
        keys, rows = KeyMap(self._keys), json_rows(_lines(self._where), self._path)
        if self._has_header:
            next(rows)
        for count, (place, row) in enumerate(rows):
            if count % 100 == 0 and file_stamp(self._where) != self._stamp:
                raise UsageError(f"{self._path} changed while it was being read")
            yield read_case(place, row, keys)
        keys.check_found(str(self._path))
