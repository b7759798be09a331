"""Users' text as text: no markup, no escape codes, no change of reading direction."""

import re
import sys

from rich.text import Text

from agent_evals.core.values import clip

_CONTROLS = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)

_STYLES = {"pass": "green", "ok": "green", "fail": "red"}


def visible(text: str) -> str:
    """Spell out the characters that a terminal would obey."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def say_plainly(text: str) -> None:
    """Print from a library, whatever the console's encoding."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    print(visible(text).encode(encoding, "backslashreplace").decode(encoding))


def literal(text: str, style: str = "", limit: int | None = None) -> Text:
    return Text(visible(clip(text, limit) if limit else text), style=style)


def badge(verdict: str) -> Text:
    """The verdict as a word, so that it reads without colour too."""
    return Text(verdict.upper().replace("_", " "), style=f"bold {_STYLES.get(verdict, 'yellow')}")


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3f}"


def span(low: float | None, high: float | None) -> str:
    return "-" if low is None else f"{number(low)} to {number(high)}"


def change(value: float | None) -> str:
    return ("+" if value and value > 0 else "") + number(value)
