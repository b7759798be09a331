"""Format text, numbers and shell commands so that they are safe to print."""

import re
import shlex
import sys
from pathlib import Path, PurePath

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from agent_evals.core.values import clip

_CONTROLS = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)

_STYLES = {"pass": "green", "ok": "green", "fail": "red"}


def visible(text: str) -> str:
    """Return the text with control characters and changes of reading direction escaped."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def print_safely(text: str) -> None:
    """Print the text with control characters escaped, whatever the console's encoding."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    print(visible(text).encode(encoding, "backslashreplace").decode(encoding))


def literal(text: str, style: str = "", limit: int | None = None) -> Text:
    """Return the text for `rich` with no markup applied, cut to `limit` characters."""
    return Text(visible(clip(text, limit) if limit else text), style=style)


def print_line(console: Console, text: str, style: str = "") -> None:
    """Print the text with no markup applied and no line breaks added, so it can be copied."""
    console.print(literal(text, style), soft_wrap=True)


def figure_table(name: str, *headings: str) -> Table:
    """Return a table with a column of names, and then columns of figures."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column(name, overflow="fold")
    for heading in headings:
        table.add_column(heading, justify="right", no_wrap=True)
    return table


def badge(verdict: str) -> Text:
    """Return the verdict as a coloured word, which also reads without colour."""
    return Text(verdict.upper().replace("_", " "), style=f"bold {_STYLES.get(verdict, 'yellow')}")


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3f}"


def span(low: float | None, high: float | None) -> str:
    return "-" if low is None else f"{number(low)} to {number(high)}"


def change(value: float | None) -> str:
    return ("+" if value and value > 0 else "") + number(value)


def shell_command(*words: str | PurePath) -> str:
    """Return the words as one line, each quoted for this system's shell if needed."""
    texts = [_short(word) if isinstance(word, PurePath) else word for word in words]
    return " ".join(map(_quote_for_windows if sys.platform == "win32" else shlex.quote, texts))


def cli_command(*words: str | PurePath) -> str:
    """Return the `agent-evals` command with these arguments, ready to paste."""
    return shell_command("agent-evals", *words)


def show_command(run: Path, case_id: str, *flags: str) -> str:
    """Return the command that shows a case's steps."""
    return cli_command("show", run, *flags, *(["--"] if case_id.startswith("-") else []), case_id)


def _short(path: PurePath) -> str:
    """Return a short form with forward slashes, which every shell on Windows accepts."""
    here = Path.cwd()
    text = (path.relative_to(here) if path.is_relative_to(here) else path).as_posix()
    return f"./{text}" if text.startswith("-") else text


def _quote_for_windows(word: str) -> str:
    """Quote a word for both cmd and PowerShell, or else for PowerShell alone."""
    if re.fullmatch(r"[\w./:-]+", word):
        return word
    if re.search(r'[$`"“”„]|%.*%|\\\Z', word):
        return "'" + re.sub("['‘’‚‛]", r"\g<0>\g<0>", word) + "'"
    return f'"{word}"'
