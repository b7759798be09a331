"""`Dataset`, a list of cases, and the choice of reader and writer for each file extension."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError, unknown
from agent_evals.core.models import as_list, validated
from agent_evals.core.values import digest, plain
from agent_evals.datasets import json_yaml, tables
from agent_evals.datasets.keys import OTHERS, KeyMap, key_map_hint
from agent_evals.datasets.rows import CaseFile, DatasetInfo, to_case, to_row
from agent_evals.files.disk import (
    OutputKind,
    as_stored,
    cannot_write,
    json_bytes,
    read_text,
    write_output,
)
from agent_evals.files.yaml_text import dump_yaml
from agent_evals.runtime.garbage_collection import gc_paused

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


def file_stamp(path: Path) -> tuple[int, ...] | None:
    """Return a value that changes whenever the file does, or None if there is no file."""
    found = path.stat() if path.exists() else None
    return found and (found.st_ino, found.st_size, found.st_mtime_ns)


def read_case_file(path: Path, encoding: str | None, keys: KeyMap) -> CaseFile:
    kind = format_of(path)
    if kind == "xlsx":
        from agent_evals.datasets.workbooks import read_workbook

        return read_workbook(path, keys)
    text = read_text(path, encoding)
    if not text.strip():
        return CaseFile({}, [])
    if kind in _SEPARATORS:
        return tables.read_separated(text, str(path), _SEPARATORS[kind], keys)
    readers = {"jsonl": json_yaml.read_json_lines, "json": json_yaml.read_json}
    content = readers.get(kind, json_yaml.read_yaml)(text, str(path))
    if content.unknown and not keys.others_are_metadata:
        raise UsageError(
            f"{path}: {content.unknown[0]!r} stands outside the cases, where nothing checks it; "
            f"move it into the cases or under `metadata`, or {key_map_hint(OTHERS, 'metadata')}"
        )
    return content


def encode_case_file(path: Path, about: dict[str, Any], rows: list[dict[str, Any]]) -> bytes:
    kind = format_of(path)
    if kind == "xlsx":
        from agent_evals.datasets.workbooks import write_workbook

        return write_workbook(tables.to_table(about, rows), path)
    if kind in _SEPARATORS:
        return tables.write_separated(tables.to_table(about, rows), _SEPARATORS[kind])
    if kind == "jsonl":
        return json_yaml.write_json_lines(about, rows)
    whole = {**about, "cases": rows}
    return json_bytes(whole, indent=2) if kind == "json" else dump_yaml(whole).encode()


Names = str | Iterable[str]


class Dataset:
    """A list of cases, with a name, a version and metadata. It can be iterated over.

    Args:
        cases: `Case` objects, or mappings of their fields.
        name: The dataset's name, which is also the default name of its runs.
        version: A version label of your own.
        description: What the cases are for.
        metadata: Any data of your own.

    Raises:
        UsageError: A mapping is not a valid case.
    """

    def __init__(
        self,
        cases: Iterable[Case | Mapping[str, Any]] = (),
        *,
        name: str = "",
        version: str | None = None,
        description: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        self.name, self.version, self.description = name, version, description
        self.metadata = dict(metadata or {})
        with gc_paused():
            self.cases = [
                case if isinstance(case, Case) else to_case(case, f"case {number}")
                for number, case in enumerate(cases, 1)
            ]
        self._file_name = ""  # a name that was taken from the file's name is not saved
        self._file: Path | None = None  # the file that it was loaded from

    @classmethod
    def load(
        cls,
        path: str | PathLike[str],
        *,
        encoding: str | None = None,
        keys: Mapping[str, str] | None = None,
    ) -> "Dataset":
        """Read a dataset from a JSON Lines, JSON, YAML, CSV, TSV or xlsx file.

        A table's separator, title and empty rows need no setting, and spaces around a cell are
        dropped. A `contexts` or `resume` cell may hold a single item. Chat messages in `user_input`
        or `turns` are a recording.

        Args:
            path: The file. Its extension gives the format.
            encoding: The text encoding, such as "cp1251", if it is not UTF-8.
            keys: The case field that each column or key holds, as in `{"inputs.ticket": "input"}`.
                `{"*": "metadata"}` keeps every unknown one as metadata.

        Raises:
            UsageError: The file cannot be read, or a case in it is not valid.
        """
        path, named = Path(path), KeyMap(keys or {})
        content = read_case_file(path, encoding, named)
        about = validated(DatasetInfo, content.about, str(path))
        dataset = cls((read_case(place, row, named) for place, row in content.rows), **dict(about))
        named.check_found(str(path))
        if not dataset.name:
            dataset.name = dataset._file_name = stem(path)
        dataset._file = path.resolve()
        return dataset

    def save(self, path: str | PathLike[str]) -> None:
        """Write the dataset to a file, after checking that it would read back the same.

        Args:
            path: The file. Its extension gives the format.

        Raises:
            UsageError: The format cannot hold these cases, the file cannot be written, or it
                exists and holds something other than cases.
        """
        path = Path(path)
        name = "" if self.name in (self._file_name, stem(path)) else self.name
        given = {"version": self.version, "description": self.description}
        about = validated(DatasetInfo, {"name": name, **given, "metadata": self.metadata})
        rows = [to_row(case) for case in self.cases]
        try:  # both steps use temporary files
            content = encode_case_file(path, plain(about.model_dump(exclude_defaults=True)), rows)
            _check_round_trip(path, content, rows)
        except OSError as error:
            raise cannot_write(path, error) from None
        kind = OutputKind(
            "a file of cases", lambda old: old.resolve() == self._file or _has_cases(old)
        )
        write_output(path, content, kind)

    def filter(
        self,
        *,
        ids: Names = (),
        tags: Names = (),
        category: Names = (),
        difficulty: Names = (),
        split: Names = (),
    ) -> "Dataset":
        """Return a dataset of the cases that match every filter. Each takes one value or several.

        Args:
            ids: Keep cases with one of these ids.
            tags: Keep cases with at least one of these tags.
            category: Keep cases in one of these categories.
            difficulty: Keep cases with one of these difficulties.
            split: Keep cases in one of these splits.

        Raises:
            UsageError: No case has one of the values, which is taken for a typo.
        """
        chosen = copy(self)
        asked = {"ids": ids, "tags": tags, "category": category, "difficulty": difficulty}
        chosen.cases = list(selected(self.cases, {**asked, "split": split}))
        chosen.metadata = dict(self.metadata)
        return chosen

    def __len__(self) -> int:
        return len(self.cases)

    def __iter__(self) -> Iterator[Case]:
        return iter(self.cases)


def read_case(place: str, row: Any, keys: KeyMap) -> Case:
    if isinstance(row, UsageError):
        raise row
    return to_case(row, place, keys).read_from(place)


def stem(path: Path) -> str:
    return path.name.split(".")[0]


def _has_cases(path: Path) -> bool:
    try:
        Dataset.load(path)
    except UsageError:
        return False
    return True


def _check_round_trip(path: Path, content: bytes, rows: list[dict[str, Any]]) -> None:
    refusal = f"{path} was not written, as it would not read back the same; try .jsonl"
    with TemporaryDirectory() as folder:
        (trial := Path(folder, path.name)).write_bytes(as_stored(path, content))
        try:
            back = [to_row(case) for case in Dataset.load(trial)]
        except UsageError as error:
            raise UsageError(f"{refusal} ({str(error).replace(folder, '')})") from None
    for row, other in zip(rows, [*back, *[{}] * len(rows)], strict=False):
        if row != other and digest(row) != digest(other):
            raise UsageError(f"{refusal} (case {row['id']!r})")


def selected(cases: Iterable[Case], filters: Mapping[str, Names]) -> Iterator[Case]:
    """Yield the cases that match the filters. Then refuse any filter value that no case had."""
    wanted = {
        "id" if field == "ids" else field: values
        for field, given in filters.items()
        if (values := set(as_list(given)))
    }
    present: dict[str, set[str]] = {field: set() for field in wanted}
    for case in cases:
        fits = True
        for field, values in wanted.items():
            own = as_list(getattr(case, field)) or []
            present[field].update(own)
            fits = fits and not values.isdisjoint(own)
        if fits:
            yield case
    for field, values in wanted.items():
        if field == "split" and not present[field]:
            raise UsageError("no case has a `split` to filter by; give the cases that field")
        if stray := sorted(values - present[field]):
            raise UsageError(unknown(field.removesuffix("s"), stray[0], present[field]))


def numbered_trials(cases: Iterable[Case]) -> Iterator[tuple[Case, int]]:
    """Yield each case with its trial number.

    Rows that have no id and differ only in their recording are trials of one case.
    """
    taken: dict[tuple[str, int], str] = {}
    rows: Counter[str] = Counter()
    for case in cases:
        trial = case.trial or 0
        if (case.id, trial) in taken and case.trial is None and case.id == case.content_id():
            rows[case.id] += 1
            trial = rows[case.id]
        if first := taken.get((case.id, trial)):
            raise UsageError(
                f"{case.origin}: the id is already taken ({first}); "
                "change it, or number the runs of one case with `trial`"
            )
        taken[case.id, trial] = case.origin
        yield case, trial
