"""Write a file that the user named, without replacing anything of theirs."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from agent_evals.core.errors import UsageError
from agent_evals.files.disk import cannot_write, read_bytes, write_atomically


@dataclass(frozen=True)
class Kind:
    """A kind of output. `is_one` tells whether an existing file is of this kind."""

    name: str
    is_one: Callable[[Path], object]


def starts_with(pattern: str) -> Callable[[Path], object]:
    """A test of a file's text against a regular expression, in which `.` matches any character."""
    return lambda path: re.match(pattern, read_bytes(path).decode("utf-8-sig", "replace"), re.S)


def refuse_inputs(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse a path that leads to one of the inputs, by any spelling or link."""
    if path.exists() and any(each.exists() and path.samefile(each) for each in inputs):
        raise UsageError(f"{path} is an input of this command; name another file to write")


def write_output(path: Path, content: bytes, kind: Kind, inputs: Iterable[Path] = ()) -> None:
    """Replace a file only if it is empty or of the same kind. A device or a pipe is written to."""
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
