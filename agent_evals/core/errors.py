"""The one exception for bad input, and the wording of its messages."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

ERROR_PATTERN = r"^\s*Error"  # by default, a tool result that matches this marks a failed call


class UsageError(ValueError):
    """Raised when a suite, case, agent or option cannot be used. The message names the cause."""


def first_of(names: Sequence[str], limit: int) -> list[str]:
    """Return the first names, followed by "..." if there are more."""
    return [*names[:limit], "..."] if len(names) > limit else list(names)


def closest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Return the known name that `word` most resembles, or None."""
    return next(iter(get_close_matches(word.lower(), list(known), n=1, cutoff=cutoff)), None)


def unknown(kind: str, word: object, known: Iterable[str]) -> str:
    """Return the message for an unknown name, with the likely fix or else the choices."""
    names = sorted(known)
    if guess := closest(str(word), names):
        return f"unknown {kind} {word!r}; did you mean {guess!r}?"
    choices = ", ".join(first_of(names, 40)) or "(none)"
    return f"unknown {kind} {word!r}; choose from: {choices}"


def refuse_newer(path: object, data: object, key: str, newest: int) -> None:
    """Raise UsageError if a stored file's format, `data[key]`, is newer than this version reads."""
    version = data.get(key) if isinstance(data, dict) else None
    if isinstance(version, int) and version > newest:
        raise UsageError(
            f"{path} has a newer format ({version}) than this version reads; upgrade agent-evals"
        )


def message_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:  # a user's exception may have any `__str__`
        return ""


def describe(error: BaseException) -> str:
    """Return an exception's type and message."""
    message = message_of(error)
    return f"{type(error).__name__}: {message}" if message else type(error).__name__
