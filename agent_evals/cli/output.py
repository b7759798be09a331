"""Print a command's output, even if the agent has replaced the standard streams."""

import json
import os
import sys
from typing import Any, TextIO

from rich.console import Console

from agent_evals.reports.text import print_line

EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 3}
BAD_USAGE = 2
INTERRUPTED = 130

_stream_copies: dict[int, TextIO] = {}  # by file descriptor


def keep_streams() -> None:
    """Write to copies of the standard streams, which an agent may replace or close."""
    for number, stream in ((1, sys.stdout), (2, sys.stderr)):
        _stream_copies[number] = os.fdopen(
            os.dup(number), "w", 1, encoding=stream.encoding, errors="backslashreplace"
        )


def console(*, stderr: bool = False) -> Console:
    """Return a console. Outside a terminal it is wide, so that logs can be searched."""
    stream = _stream_copies.get(2, sys.stderr) if stderr else _stream_copies.get(1, sys.stdout)
    width = None if stream.isatty() or "COLUMNS" in os.environ else 160
    return Console(file=stream, width=width, markup=False, highlight=False, emoji=False)


def reserve_stdout() -> TextIO:
    """Return the real stdout, for JSON. All else, such as an agent's prints, goes to stderr."""
    sys.stdout.flush()
    ours = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    _stream_copies.pop(1, None)
    return ours


def print_json(data: Any, stream: TextIO | None = None) -> None:
    print(json.dumps(data, indent=2), file=stream, flush=True)


def say(text: str, style: str = "") -> None:
    print_line(console(), text, style)


def warn(text: str) -> None:
    say(f"warning: {text}", "yellow")
