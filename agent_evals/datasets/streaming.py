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
from agent_evals.datasets.dataset import Dataset, Names, format_of, read_case, selected, stem
from agent_evals.datasets.keys import KeyMap
from agent_evals.datasets.rows import DatasetInfo
from agent_evals.files.disk import ALWAYS_UNPACKED, MAX_RATIO, json_fault, parse_json, too_large
from agent_evals.traces.otel.spans import holds_spans

STREAMED_FROM = 4 << 20  # bytes of text
LONGEST_LINE = 64 << 20


class _LongLine(UsageError):
    """The file cannot be streamed. It may still be within the limit for one that is read whole."""


def open_cases(
    path: Path, filters: Mapping[str, Names], keys: Mapping[str, str] | None = None
) -> "Dataset | CaseStream":
    """Stream a large JSON Lines file in UTF-8, and load any other file whole."""
    if format_of(path) == "jsonl":
        # Loading says what is wrong.
        with suppress(OSError, EOFError, zlib.error, UnicodeDecodeError, _LongLine):
            size = sum(len(line) for line in _lines(path))
            first = _first_row(path) if size >= STREAMED_FROM else None
            if isinstance(first, dict) and not holds_spans(first):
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


def _first_row(path: Path) -> Any:
    with suppress(ValueError):
        return parse_json(next((line for line in _lines(path) if line.strip()), ""))
    return None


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
        self._has_header, self._stamp = list(first) == ["dataset"], self._stamp_now()
        about = validated(DatasetInfo, first["dataset"] if self._has_header else {}, str(path))
        self.name = about.name or stem(path)

    def _stamp_now(self) -> tuple[int, int]:
        found = self._where.stat()
        return found.st_size, found.st_mtime_ns

    def __iter__(self) -> Iterator[Case]:
        return selected(self._all(), self._filters)

    def _all(self) -> Iterator[Case]:
        rows = ((n, line) for n, line in enumerate(_lines(self._where), 1) if not line.isspace())
        keys = KeyMap(self._keys)
        if self._has_header:
            next(rows)
        for count, (number, line) in enumerate(rows):
            if count % 100 == 0 and self._stamp_now() != self._stamp:
                raise UsageError(f"{self._path} changed while it was being read")
            try:
                row = parse_json(line)
            except ValueError as error:
                raise json_fault(error, self._path, number) from None
            yield read_case(f"{self._path}:{number}", row, keys)
        keys.check_found(str(self._path))
