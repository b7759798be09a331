"""Read and write tape files. Each holds one suite's recordings of one case.

Each long value is stored once, so that a tape grows in line with its conversation.
A value that came earlier is written as `{"$same": "/0/request/settings"}`, with its path. In a
list, `{"$same": "/2/request/messages", "items": [0, 5]}` stands for a slice of an earlier list.
A text that repeats parts of earlier ones is `{"$text": ["New. ", ["/0/reply", 0, 640]]}`, where a
list stands for a slice of the text at that path.
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from agent_evals.core.errors import UsageError
from agent_evals.core.models import Strict, validated
from agent_evals.core.values import digest
from agent_evals.files.disk import (
    cannot_write,
    json_bytes,
    machine_lock,
    read_json,
    write_atomically,
)
from agent_evals.traces.events import Work

FORMAT = 2

_SHORTEST = 200  # characters of JSON; a reference to less would save little and read worse
_BLOCK = 64  # characters; repeated text is found in blocks, as rsync does


class TapeEntry(Strict):
    """One recorded call. A stream that failed has both chunks and an error."""

    kind: Literal["model", "tool", "user"]
    place: str = ""  # the turn, and the steps of the graphs that enclose the call
    request: Any
    code: str | None = None  # a digest of a tool's code; format 1 had none
    classes: dict[str, str] = {}  # digests of the classes of the objects that it holds
    reply: Any = None
    chunks: list[Any] | None = None
    cut_short: bool = False  # the agent stopped reading the stream
    cancelled: bool = False
    error: dict[str, Any] | None = None
    outage: bool = False  # the error was the provider's, and left the trial unscored
    stops_others: bool = False  # the error may have ended the work that ran beside this call
    pause: list[Any] | None = None  # what the tool asked a person, in a list of one
    handoff: Any = None  # the command that the tool raised for a parent graph
    work: Work | None = None  # of a tool that also routes or delegates
    state_writes: list[Any] = []
    store_writes: list[Any] = []
    inner: list[dict[str, Any]] = []  # the models, tools, retrievers and graphs that the tool ran
    mocks: str | None = None  # a digest of the mocks of the tools in `inner`
    runs: bool = False  # it runs on replay too: a delegating tool, or a wrapper of a model
    unrecordable: str | None = None


@dataclass
class Recording:
    """The recording of one trial."""

    entries: list[TapeEntry] = field(default_factory=list)
    clock: list[str] = field(default_factory=list)  # the dates and times in it that were current

    def as_data(self) -> list[Any]:
        return [entry.model_dump(exclude_defaults=True) for entry in self.entries]


Recordings = dict[int, Recording]


class _File(Strict):
    format: Literal[1, 2]
    suite: str | None = None
    case: str
    clock: dict[int, list[str]] = {}
    trials: dict[int, list[TapeEntry]]


@dataclass(frozen=True)
class TapeFile:
    """The first suite to record a case gets `CASE.json`, and any other `CASE.SUITE.json`."""

    folder: Path
    suite: str
    case_id: str

    @property
    def first_path(self) -> Path:
        return self.folder / f"{_file_name(self.case_id)}.json"

    def path(self, *, may_borrow: bool = False) -> Path:
        """Return the tape's path. With `may_borrow`, fall back to another suite's tape."""
        first = self.first_path
        own = first.with_suffix(f".{_file_name(self.suite)}.json")
        if own.exists():
            return own
        if may_borrow or not first.exists() or _read_raw(first).get("suite") in (None, self.suite):
            return first
        return own

    def copy_in(self, folder: Path) -> "TapeFile":
        """Return a copy to record on, made again when this tape changes. Raises UsageError."""
        source = self.path(may_borrow=True)
        content = _read_raw(source) if source.exists() else None
        copy = replace(self, folder=folder / digest([str(self.first_path), self.suite, content]))
        if content and not copy.path().exists():
            copy.edit(lambda recordings: recordings.update(recordings or read_tape(source)))
        return copy

    def edit(self, change: Callable[[Recordings], object]) -> None:
        """Change the file under a lock, as other processes may write to it. Raises UsageError."""
        try:
            with machine_lock(f"tape-{digest(str(self.first_path.resolve()))}"):
                recordings = read_tape(path := self.path())
                change(recordings)
                content = self._content(dict(sorted(recordings.items())))
                if not path.exists() or _read_raw(path) != content:
                    write_atomically(path, json_bytes(content, indent=1))
        except OSError as error:
            raise cannot_write(self.first_path, error) from None

    def _content(self, recordings: Recordings) -> dict[str, Any]:
        clock = {str(n): each.clock for n, each in recordings.items() if each.clock}
        trials = {str(n): pack(each.as_data()) for n, each in recordings.items()}
        return {
            "format": FORMAT,
            "suite": self.suite,
            "case": self.case_id,
            **({"clock": clock} if clock else {}),
            "trials": trials,
        }


def owner_of(path: Path) -> str | None:
    """Return the suite that a tape belongs to. Format 1 names none."""
    with suppress(UsageError):
        return _read_raw(path).get("suite")
    return None


def _file_name(text: str) -> str:
    """Return a portable file name that differs for ids that differ in case or punctuation."""
    name = re.sub(r"[^a-z0-9_-]+", "-", text.lower())[:60].strip("-")
    is_device = re.fullmatch(r"con|prn|aux|nul|(com|lpt)\d", name)
    return (name if name == text and not is_device else f"{name}-{digest(text)[:8]}").lstrip("-")


def _read_raw(path: Path) -> dict[str, Any]:
    data = read_json(path)
    if not isinstance(data, dict) or type(version := data.get("format")) is not int:
        raise UsageError(f"{path} is no tape, as its `format` is no whole number")
    if version > FORMAT:
        raise UsageError(
            f"{path} is a tape of format {version}, and this version reads up to {FORMAT}; "
            "upgrade agent-evals"
        )
    return data


def read_tape(path: Path) -> Recordings:
    """Return the recordings in a file by trial number, or none if the file does not exist."""
    if not path.exists():
        return {}
    data = _read_raw(path)
    read = unpack if data["format"] == FORMAT else _from_format_1
    try:
        data["trials"] = {number: read(entries) for number, entries in data["trials"].items()}
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise UsageError(
            f"{path} is damaged at {error}; restore it, or delete it and record again"
        ) from None
    tape = validated(_File, data, str(path))
    return {n: Recording(entries, tape.clock.get(n, [])) for n, entries in tape.trials.items()}


def _from_format_1(entries: list[Any]) -> list[Any]:
    """Upgrade entries of format 1, which kept only the searches that ran inside a tool."""
    from langchain_core.documents import Document

    from agent_evals.scenarios.tapes.serialization import serialize

    for entry in entries:
        entry["inner"] = [
            {
                "kind": "retriever",
                "given": search.get("query"),
                "result": serialize([Document(text) for text in search["documents"]]),
            }
            for search in entry.pop("searches", ())
        ]
    return entries


def pack(data: list[Any]) -> list[Any]:
    """Replace repeated values by references to where they first stand."""
    return _Packer().items(data, "")


def unpack(packed: list[Any]) -> list[Any]:
    """Undo `pack`. Raises LookupError, TypeError or ValueError for a broken reference."""
    return _Unpacker().items(packed, "")


def _escape(key: str) -> str:
    return key.replace("~", "~0").replace("/", "~1")


class _Packer:
    def __init__(self) -> None:
        self._paths: dict[str, str] = {}  # by a value's JSON
        self._latest: dict[str, tuple[str, list[str], int]] = {}  # the last list to hold an item
        self._blocks: dict[str, tuple[str, str, int]] = {}  # the last text to hold a block

    def value(self, value: Any, path: str) -> Any:
        if len(text := json.dumps(value)) < _SHORTEST and '"$' not in text:
            return value
        if len(text) >= _SHORTEST and self._paths.setdefault(text, path) != path:
            return {"$same": self._paths[text]}
        if isinstance(value, list):
            return self.items(value, path)
        if isinstance(value, dict):
            packed = {
                key: self.value(item, f"{path}/{_escape(key)}") for key, item in value.items()
            }
            return {"$dict": packed} if value.keys() & {"$same", "$text", "$dict"} else packed
        if isinstance(value, str) and len(text) >= _SHORTEST:
            pieces = self.pieces(value, path)
            return {"$text": pieces} if 2 * len(json.dumps(pieces)) < len(text) else value
        return value

    def pieces(self, text: str, path: str) -> list[Any]:
        pieces, done, at = list[Any](), 0, 0
        while at < len(text):
            length = 0
            if found := self._blocks.get(text[at : at + _BLOCK]):
                source, earlier, start = found
                while (block := earlier[start + length : start + length + _BLOCK]) and (
                    text.startswith(block, at + length)
                ):
                    length += len(block)
                if length > _BLOCK:
                    pieces += [text[done:at], [source, start, start + length]]
                    done = at + length
            at = max(at + 1, done)
        starts = reversed(range(0, len(text), _BLOCK))
        self._blocks |= {text[n : n + _BLOCK]: (path, text, n) for n in starts}
        return [piece for piece in (*pieces, text[done:]) if piece]

    def items(self, items: list[Any], path: str) -> list[Any]:
        texts, packed, at = [json.dumps(item) for item in items], list[Any](), 0
        while at < len(items):
            source, earlier, start = self._latest.get(texts[at], ("", [], 0))
            pairs = zip(earlier[start:], texts[at:], strict=False)
            longest = min(len(earlier) - start, len(texts) - at)
            length = next((n for n, (a, b) in enumerate(pairs) if a != b), longest)
            if sum(map(len, texts[at : at + length])) >= _SHORTEST:
                packed.append({"$same": source, "items": [start, start + length]})
            else:
                length = max(length, 1)
                packed += [self.value(items[n], f"{path}/{n}") for n in range(at, at + length)]
            at += length
        self._latest |= {text: (path, texts, n) for n, text in reversed(list(enumerate(texts)))}
        return packed


class _Unpacker:
    def __init__(self) -> None:
        self._values: dict[str, Any] = {}  # by path

    def value(self, value: Any, path: str) -> Any:
        if isinstance(value, list):
            value = self.items(value, path)
        elif isinstance(value, dict) and "$same" in value:
            value = self._values[value["$same"]]
        elif isinstance(value, dict) and "$text" in value:
            value = "".join(map(self.piece, value["$text"]))
        elif isinstance(value, dict):
            pairs = dict(value.get("$dict", value)).items()
            value = {key: self.value(item, f"{path}/{_escape(key)}") for key, item in pairs}
        self._values[path] = value
        return value

    def piece(self, piece: Any) -> Any:
        if isinstance(piece, str):
            return piece
        source, start, stop = piece
        return self._values[source][start:stop]

    def items(self, packed: list[Any], path: str) -> list[Any]:
        items: list[Any] = []
        for item in packed:
            if isinstance(item, dict) and item.keys() == {"$same", "items"}:
                source, (start, stop) = self._values[item["$same"]], item["items"]
                items += source[start:stop]
            else:
                items.append(self.value(item, f"{path}/{len(items)}"))
        return items
