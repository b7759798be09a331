"""Keep payment card numbers off a tape, and give the agent valid ones when it is replayed."""

import json
import re
from collections.abc import Iterator
from itertools import count
from typing import Any

from agent_evals.language.pii import find_pii
from agent_evals.scenarios.tapes.serialization import map_leaves, texts_in

_SEPARATORS = " .\u00a0\u202f-"
# `number` means that it was an integer, and `#2` tells apart cards that show the same digits.
CARD_MASK = rf"\[card (?:number )?\d\d[x{_SEPARATORS}]+[\d{_SEPARATORS}]+(?:#\d+)?\]"
_DIGITS = re.compile(r"\d[\d -]{11,}\d")
# Three groups or more, so that a decimal number is not taken for a card.
_GROUPED = re.compile(rf"\d{{4}}([{_SEPARATORS}])\d{{4,6}}(?:\1\d{{3,5}})+")


def card_pattern(mask: str) -> str:
    """Return a regular expression for the numbers that a mask can stand for."""
    return _shown(mask).replace("x", r"\d")


def _shown(mask: str) -> str:
    return re.sub(r"^\[card (number )?|(#\d+)?\]$", "", mask)


def _key(text: str) -> str:
    return re.sub(r"[^\dx#]", "", text)


def _with_layout(digits: str, layout: str) -> str:
    each = iter(digits)
    return "".join(mark if mark in _SEPARATORS else next(each) for mark in layout)


def _cards_in(data: Any) -> Iterator[str]:
    """Yield anything that may be a card number. Masking an order number too does no harm."""
    for written in texts_in(data):
        text = _GROUPED.sub(lambda found: re.sub(r"[^\d-]", " ", found[0]), written)
        for run in _DIGITS.finditer(text):
            around = text[max(run.start() - 2, 0) : run.end() + 2]
            yield from (re.sub(r"\D", "", f.text) for f in find_pii(around) if f.kind == "card")


class Cards:
    """Masks and restores the card numbers of one trial, starting with those in its case."""

    def __init__(self, case: Any) -> None:
        self._numbers: dict[str, str] = {}
        self._add(case)

    def _add(self, data: Any) -> None:
        for digits in _cards_in(data):
            if digits not in self._numbers.values():
                shown = digits[:2] + "x" * (len(digits) - 6) + digits[-4:]
                keys = (f"{shown}#{n}" if n > 1 else shown for n in count(1))
                self._numbers[next(key for key in keys if key not in self._numbers)] = digits

    def learn(self, mask: str, number: str) -> None:
        """Note the number that a request has where the tape has a mask."""
        self._numbers[_key(mask)] = _key(number)

    def redact(self, data: Any) -> Any:
        """Return JSON data with a mask in place of each card number."""
        self._add(data)
        if not (keys := {digits: key for key, digits in self._numbers.items()}):
            return data
        numbers = "|".join(f"[{_SEPARATORS}]?".join(each) for each in keys)
        cards = re.compile(rf"(?<!\d)(?:{numbers})(?!\d)")

        def mask(number: str, kind: str = "card") -> str:
            shown, mark, twin = keys[_key(number)].partition("#")
            return f"[{kind} {_with_layout(shown, number)}{mark}{twin}]"

        def hidden(leaf: Any) -> Any:
            if isinstance(leaf, str):
                return cards.sub(lambda found: mask(found[0]), leaf)
            return mask(str(leaf), "card number") if str(leaf) in keys else leaf

        return map_leaves(data, hidden)

    def restore(self, data: Any) -> Any:
        """Replace each mask by its number, or if that is not known, by a valid stand-in."""

        def restored(leaf: Any) -> Any:
            if not isinstance(leaf, str):
                return leaf
            text = re.sub(CARD_MASK, lambda found: self._number(found[0]), leaf)
            return int(text) if leaf.startswith("[card number ") and text.isdigit() else text

        return map_leaves(data, restored) if "[card " in json.dumps(data) else data

    def _number(self, mask: str) -> str:
        from stdnum import luhn

        if (key := _key(mask)) not in self._numbers:
            shown, _, twin = key.partition("#")
            middles = (f"{twin}{n}".zfill(shown.count("x")) for n in range(10))
            numbers = (re.sub("x+", middle, shown) for middle in middles)
            self._numbers[key] = next(filter(luhn.is_valid, numbers))
        return _with_layout(self._numbers[key], _shown(mask))
