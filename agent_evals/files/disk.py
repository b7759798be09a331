"""Read and write files: size limits, text encodings, JSON, atomic writes and locks."""

import errno
import gzip
import io
import json
import os
import re
import shutil
import stat
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import gettempdir
from typing import Any
from uuid import uuid4

import jiter
from filelock import FileLock, Timeout
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_chain, wait_fixed

from agent_evals.core.errors import UsageError

MAX_BYTES = 1 << 30
MAX_DEPTH = 100
MAX_RATIO = 200  # of unpacked to packed size; real text stays under 50
ALWAYS_UNPACKED = 1 << 26
# Windows replaces no file that is open, and a reader or a virus scanner may hold one for a moment.
REPLACE_WAITS = (0.01, 0.03, 0.1, 0.3, 0.6, 1.0)  # seconds
DISK_FULL = "the disk was full; make room, and resume the run"

_GARBLED = re.compile(r"[À-ÿ][^\x00-\x7f]{3}|Ã[^\x00-\x7f]|â€")  # no Western text reads so


def unpacked_limit(packed: int) -> int:
    """Return the most bytes that a compressed file of this size may expand to."""
    return min(MAX_BYTES, max(ALWAYS_UNPACKED, MAX_RATIO * packed))


def too_large(path: Path, limit: int) -> UsageError:
    return UsageError(f"{path}: its content is over the limit of {limit >> 20:,} MiB")


def read_bytes(path: Path) -> bytes:
    """Return a file's content, decompressed if its name ends in .gz. Raises UsageError."""
    packed, content = path.suffix.lower() == ".gz", io.BytesIO()
    try:
        size = path.stat().st_size
        limit = unpacked_limit(size) if packed else MAX_BYTES
        if size > limit:
            raise too_large(path, limit)
        with gzip.open(path) if packed else path.open("rb") as file:
            # In pieces, since one large `read` reserves all that it is asked for.
            while piece := file.read(1 << 20):
                content.write(piece)
                if content.tell() > limit:
                    raise too_large(path, limit)
    except (OSError, EOFError, zlib.error) as error:
        raise UsageError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    return content.getvalue()


def read_text(path: Path, encoding: str | None = None) -> str:
    """Read UTF-8, UTF-16 or Windows-1252, or the encoding that is named. Raises UsageError.

    Other code pages are refused: they would decode as Windows-1252, into text that nobody wrote.
    """
    from bs4 import UnicodeDammit

    tried = [encoding.lower()] if encoding else ["utf-8", "windows-1252"]
    read = UnicodeDammit(read_bytes(path) or b"\n", user_encodings=tried)
    text, used = read.unicode_markup or "", read.original_encoding or "utf-8"
    garbled = "\0" in text[:100] or (
        used == "windows-1252" and not encoding and _GARBLED.search(text)
    )
    if garbled or read.contains_replacement_characters or not used.startswith(("utf", *tried)):
        raise UsageError(
            f"{path}: the text is not in {encoding or 'UTF-8, UTF-16 or Windows-1252'}; save it "
            "as UTF-8, or name its encoding to `agent-evals dataset convert --encoding`"
        )
    return text.removeprefix("\ufeff")


def as_stored(path: Path, content: bytes) -> bytes:
    """Return the bytes to write, compressed if the file's name ends in .gz."""
    return gzip.compress(content, mtime=0) if path.suffix.lower() == ".gz" else content


def is_disk_full(error: BaseException | None, depth: int = 0) -> bool:
    """Return whether this error, or one that caused it, came from a full disk."""
    if error is None or depth > 20:
        return False
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return True
    grouped = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    return getattr(error, "sqlite_errorname", None) == "SQLITE_FULL" or any(
        is_disk_full(cause, depth + 1) for cause in (*grouped, error.__cause__ or error.__context__)
    )


def cannot_write(path: Path, error: OSError) -> UsageError:
    is_refused = isinstance(error, PermissionError)
    hint = "; is it read-only, or open in another program?" if is_refused else ""
    return UsageError(f"cannot write {path}: {error.strerror or error}{hint}")


def write_atomically(path: Path, content: bytes | Iterable[bytes]) -> None:
    """Write a file so that a reader sees either all the old content or all the new."""
    target = path.resolve()
    draft = target.with_name(f".{uuid4().hex[:12]}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            file.writelines([as_stored(path, content)] if isinstance(content, bytes) else content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        Retrying(
            retry=retry_if_exception_type(PermissionError),
            wait=wait_chain(*map(wait_fixed, REPLACE_WAITS)),
            stop=stop_after_attempt(len(REPLACE_WAITS) + 1),
            reraise=True,
        )(draft.replace, target)
    except OSError as error:
        raise cannot_write(path, error) from None
    finally:
        with suppress(OSError):
            draft.chmod(stat.S_IWRITE)  # Windows deletes no read-only file
        with suppress(OSError):
            draft.unlink()


def append_line(path: Path, line: bytes, *, sync: bool = False) -> int:
    """Append a line and return its offset. Raises OSError.

    If the last line was cut short, the new one starts on a line of its own.
    """
    with path.open("a+b") as file:
        file.seek(max(file.tell() - 1, 0))
        if file.read(1) not in (b"", b"\n"):
            file.write(b"\n")
        offset = file.tell()
        file.write(line)
        if sync:
            file.flush()
            os.fsync(file.fileno())
    return offset


def machine_lock(name: str) -> FileLock:
    """Return a lock that all processes on this machine share by its name. It is not yet held."""
    return FileLock(Path(gettempdir(), f"agent-evals-{name}.lock"), thread_local=False)


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[None]:
    """Keep other processes from writing a file or a folder, however they spell its path.

    A folder's lock is `.lock` inside it. A file's is `.NAME.lock` beside it. It is not re-entrant.
    """
    target = path.resolve()
    name = target / ".lock" if target.is_dir() else target.with_name(f".{target.name}.lock")
    lock = FileLock(name, timeout=-1 if wait else 0, thread_local=False)
    try:
        name.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise UsageError(f"another process is writing to {path}") from None
    except OSError as error:
        raise cannot_write(path, error) from None
    try:
        yield
    finally:
        lock.release()


def refuse_existing(folder: Path, patterns: Iterable[str]) -> None:
    """Raise UsageError if the folder holds files that a command would replace."""
    if taken := [path for pattern in patterns for path in folder.glob(pattern)]:
        raise UsageError(f"{taken[0]} already exists, and would be replaced; choose another folder")


def _no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key {key!r} is given twice")
        mapping[key] = value
    return mapping


_decoder = json.JSONDecoder(object_pairs_hook=_no_repeats)
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"


def parse_json(text: str) -> Any:
    """Parse JSON, refusing repeated keys and deep nesting.

    Raises ValueError, which is a JSONDecodeError if the fault has a position.
    """
    try:
        data = jiter.from_json(text.encode(), catch_duplicate_keys=True)
    except ValueError:
        data = _parse_slowly(text)
    if text.count("[") + text.count("{") > MAX_DEPTH:
        check_depth(data)
    return data


def _parse_slowly(text: str) -> Any:
    """Use Python's parser, which locates an error and accepts a lone surrogate."""
    try:
        return _decoder.decode(text)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None


def check_depth(data: Any) -> None:
    level = [data]
    for _ in range(MAX_DEPTH):
        level = [
            item
            for outer in level
            if isinstance(outer, dict | list)
            for item in (outer.values() if isinstance(outer, dict) else outer)
            if isinstance(item, dict | list)
        ]
        if not level:
            return
    raise ValueError(_TOO_DEEP)


def json_fault(error: ValueError, name: object, line: int | None = None) -> UsageError:
    """Turn a JSON error into a message with its place. Give `line` for JSON Lines."""
    if isinstance(error, json.JSONDecodeError):
        where = f"{name}:{line or error.lineno}"
        return UsageError(f"{where}: not valid JSON: {error.msg} (column {error.colno})")
    return UsageError(f"{name}:{line}: {error}" if line else f"{name}: {error}")


def read_json(path: Path) -> Any:
    text = read_text(path)
    try:
        return parse_json(text)
    except ValueError as error:
        raise json_fault(error, path) from None


def json_bytes(data: Any, indent: int | None = None) -> bytes:
    """Encode as UTF-8 JSON with a final newline. A lone surrogate is escaped."""
    text = json.dumps(data, ensure_ascii=False, indent=indent)
    return text.encode(errors="backslashreplace") + b"\n"


@dataclass(frozen=True)
class OutputKind:
    """A kind of output. `is_one` tells whether an existing file is of this kind."""

    name: str
    is_one: Callable[[Path], object]


def starts_with(pattern: str) -> Callable[[Path], object]:
    """Return a check that a file's text starts with the pattern (`.` matches line breaks)."""
    return lambda path: re.match(pattern, read_bytes(path).decode("utf-8-sig", "replace"), re.S)


def refuse_inputs(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse a path that leads to one of the inputs, by any spelling or link."""
    if path.exists() and any(each.exists() and path.samefile(each) for each in inputs):
        raise UsageError(f"{path} is an input of this command; name another file to write")


def write_output(path: Path, content: bytes, kind: OutputKind, inputs: Iterable[Path] = ()) -> None:
    """Write a file that the user named. Replace one only if it is empty or of the same kind."""
    refuse_inputs(path, inputs)
    if path.exists() and not path.is_file():
        try:
            path.write_bytes(content)
        except OSError as error:
            raise cannot_write(path, error) from None
    elif path.exists() and path.stat().st_size and not kind.is_one(path):
        raise UsageError(f"{path} exists and is not {kind.name}; name another file, or delete it")
    else:
        write_atomically(path, content)
