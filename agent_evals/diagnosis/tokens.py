"""Compare texts and tool results by their tokens: their ids, numbers and content words."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from agent_evals.core.changes import Keys
from agent_evals.core.values import leaves
from agent_evals.language.words import NOT, terms

Tokens = frozenset[str]

_CHUNK = re.compile(r"\w+(?:(?:[-:./@+]|,(?=\d{3}\b))\w+)*")
_QUANTITY = re.compile(r"(\d[\d,]*(?:\.\d+)?)[a-z]{0,3}")
_COMPARABLE = re.compile(r"[\d,]{1,6}(?:\.\d{1,3})?[a-z]{0,3}|\d{4}-\d\d-\d\d")
_DIGIT = re.compile(r"\d")


def tokens(value: Any) -> Tokens:
    """Return the ids, numbers and content words of a value, each in one form."""
    if isinstance(value, dict | list):
        value = " ".join([str(leaf) for _, leaf in leaves(value) if leaf is not None])
    return frozenset() if value is None else _tokens_of_text(str(value))


@lru_cache(maxsize=256)
def _tokens_of_text(text: str) -> Tokens:
    return frozenset().union(*map(_tokens_of_chunk, set(_CHUNK.findall(text.casefold()))))


@lru_cache(maxsize=50_000)
def _tokens_of_chunk(chunk: str) -> tuple[str, ...]:
    if not (chunk.isascii() and _DIGIT.search(chunk)):
        is_spelled = chunk.isalpha()  # `has_tokens` looks for a number by its digits
        return tuple(chunk if is_spelled and has_digit(term) else term for term in terms(chunk))
    if quantity := _QUANTITY.fullmatch(chunk):
        number = quantity[1].replace(",", "")
        return (number.rstrip("0").rstrip(".") if "." in number else number,)
    return (chunk,)


def has_tokens(text: str | None, wanted: Tokens) -> bool:
    """Return whether a text has all the wanted tokens. It is False if none is wanted."""
    if not (text and wanted):
        return False
    folded = text.casefold().replace(",", "")
    # An id or a number stands in the text as it is, so most texts need not be taken apart.
    for token in wanted:
        if token not in folded and token.isascii() and has_digit(token):
            return False
    return wanted <= tokens(parsed(text))


def value_text(value: object) -> str:
    """Return a value as text, in which `7.0` and `7` are the same."""
    return str(value).removesuffix(".0")


def has_digit(text: str) -> bool:
    return _DIGIT.search(text) is not None


def parsed(text: str | None) -> Any:
    """Return a tool's result as data if it is a JSON object or list, or else as it is."""
    try:
        return json.loads(text) if text and text[0] in "{[" else text
    except (ValueError, RecursionError):
        return text


def field_of(keys: Keys) -> str:
    """Return a field's dotted name, without list indexes and keys that are ids."""
    return ".".join(key for key in keys if isinstance(key, str) and not has_digit(key))


@dataclass(frozen=True, slots=True)
class Delta:
    """What one field of a result lost and gained. In plain text, a field is a word or a label."""

    field: str
    old: list[Any]
    new: list[Any]

    @property
    def may_steer(self) -> bool:
        """Whether it could change what a model decides, even if no value of it is passed on.

        An id or a time of day cannot: it matters only where it is copied. Nor can a new field.
        """
        if not self.old:
            return NOT in tokens(self.new)
        before, after = (set(_CHUNK.findall(str(side).casefold())) for side in (self.old, self.new))
        return any(
            not has_digit(c) or _COMPARABLE.fullmatch(c) for c in before - after or after - before
        )


def deltas(old: Any, new: Any) -> list[Delta]:
    """Return how two values differ, field by field. The order of a list does not count."""
    before, after = _fields(old), _fields(new)
    found = []
    for field in before | after:
        was, now = before.get(field, {}), after.get(field, {})
        if was.keys() != now.keys():
            found.append(
                Delta(field, [v for v in was if v not in now], [v for v in now if v not in was])
            )
    return found


def _fields(value: Any) -> dict[str, dict[Any, None]]:
    fields: dict[str, dict[Any, None]] = defaultdict(dict)
    if isinstance(value, dict | list):
        for keys, leaf in leaves(value):
            fields[field_of(keys)][leaf] = None
        return fields
    label = ""
    for chunk in _CHUNK.findall(value or ""):
        if has_digit(chunk):
            fields[f"{label} #"][chunk] = None
        else:
            fields[label := chunk.casefold()][label] = None
    return fields
