"""Bytes on disk to text and data, within stated limits."""

import gzip
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agent_evals.core.errors import UsageError

MAX_BYTES = 1 << 30
MAX_DEPTH = 100


def read_bytes(path: Path) -> bytes:
    """The file's content, unpacked if its name ends in .gz."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise UsageError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    if len(content) > MAX_BYTES:
        raise UsageError(f"{path}: holds more than {MAX_BYTES >> 20} MiB; split it")
    return content


def read_text(path: Path) -> str:
    content = read_bytes(path)
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UsageError(
            f"{path}:{line}: the text is not Unicode; save the file as UTF-8"
        ) from None


def _no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"the key {next(k for k in keys if keys.count(k) > 1)!r} is given twice")
    return mapping


_decoder = json.JSONDecoder(object_pairs_hook=_no_repeats)


def json_lines(path: Path) -> Iterator[tuple[str, Any]]:
    """Each line's value, with its place as `file:line`."""
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip():
            try:
                yield f"{path}:{number}", _decoder.decode(line)
            except json.JSONDecodeError as error:
                raise UsageError(
                    f"{path}:{number}: not valid JSON: {error.msg} (column {error.colno})"
                ) from None
            except (ValueError, RecursionError) as error:
                raise UsageError(f"{path}:{number}: {error}") from None
