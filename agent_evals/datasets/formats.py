"""The reader and the writer for each file ending."""

from pathlib import Path
from typing import Any

from agent_evals.core.errors import UsageError
from agent_evals.datasets import documents, tables
from agent_evals.datasets.content import Content
from agent_evals.datasets.keys import OTHERS, Keys, how_to_name
from agent_evals.files.disk import json_bytes, read_text
from agent_evals.files.yaml_text import dump_yaml

_FORMATS = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".yaml": "yaml",
    ".yml": "yaml",
    ".csv": "csv",
    ".tsv": "tsv",
    ".txt": "tsv",  # Excel's "Unicode Text"
    ".xlsx": "xlsx",
}
_SEPARATORS = {"csv": ",", "tsv": "\t"}


def format_of(path: Path) -> str:
    ending = Path(path.name.lower().removesuffix(".gz")).suffix
    if ending not in _FORMATS:
        raise UsageError(f"{path}: a file of cases ends in one of {', '.join(_FORMATS)}")
    return _FORMATS[ending]


def read(path: Path, encoding: str | None, keys: Keys) -> Content:
    kind = format_of(path)
    if kind == "xlsx":
        from agent_evals.datasets.workbooks import read_workbook

        return read_workbook(path, keys)
    text = read_text(path, encoding)
    if not text.strip():
        return Content({}, [])
    if kind in _SEPARATORS:
        return tables.read_separated(text, str(path), _SEPARATORS[kind], keys)
    readers = {"jsonl": documents.read_json_lines, "json": documents.read_json}
    content = readers.get(kind, documents.read_yaml)(text, str(path))
    if content.unknown and not keys.others_are_metadata:
        raise UsageError(
            f"{path}: {content.unknown[0]!r} stands outside the cases, where nothing checks it; "
            f"move it into the cases or under `metadata`, or {how_to_name(OTHERS, 'metadata')}"
        )
    return content


def write(path: Path, about: dict[str, Any], rows: list[dict[str, Any]]) -> bytes:
    kind = format_of(path)
    if kind == "xlsx":
        from agent_evals.datasets.workbooks import write_workbook

        return write_workbook(tables.to_table(about, rows), path)
    if kind in _SEPARATORS:
        return tables.write_separated(tables.to_table(about, rows), _SEPARATORS[kind])
    if kind == "jsonl":
        return documents.write_json_lines(about, rows)
    whole = {**about, "cases": rows}
    return json_bytes(whole, indent=2) if kind == "json" else dump_yaml(whole).encode()
