"""Keep payment card numbers off a tape, and give the agent valid ones when it is replayed."""

import json
import re
from collections.abc import Iterator
from itertools import count
from typing import Any

from agent_evals.language.pii import find_pii
from agent_evals.scenarios.tapes.serialization import map_leaves, texts_in

_MARKS = " .\u00a0\u202f-"
_SEPARATOR = rf"(?:%20|[+_/\u2013{_MARKS}])"
# `number` marks a JSON number, and `#2` tells apart cards that show the same digits.
CARD_MASK = rf"\[card (?:number )?\d\dx(?:[x\d]|{_SEPARATOR})+(?:#\d+)?\]"
_DIGITS = re.compile(r"\d[\d -]{11,}\d")
# Three groups or more, so that a decimal number is not taken for a card.
_GROUPED = re.compile(rf"\d{{4}}([{_MARKS}])\d{{4,6}}(?:\1\d{{3,5}})+")
# After a word, in a URL or as a float. Ids and timestamps are written so too, so a number must
# also have a card network's prefix and length.
_EMBEDDED = re.compile(
    r"(?:(?<![A-Za-z0-9%])(?<!\d[-.])[A-Za-z]*|%[0-9A-Fa-f]{2})"
    rf"(\d{{4}}({_SEPARATOR}?)(?:\d{{4}}\2\d{{4}}\2\d{{4}}|\d{{6}}\2\d{{5}}))"
    r"(?![A-Za-z0-9]|-\w|\.\d*[1-9])"
)
_ISSUED = re.compile(r"3[47]\d{13}|(?=\d{16}$)(?:2[2-7]|35|4|5[1-5]|6[0245])\d+")


def card_pattern(mask: str) -> str:
    """Return a regular expression for the numbers that a mask can stand for."""
    return re.escape(_shown(mask)).replace("x", r"\d")


def _shown(mask: str) -> str:
    return re.sub(r"^\[card (number )?|(#\d+)?\]$", "", mask)


def _key(text: str) -> str:
    return re.sub(r"%20|[^\dx#]", "", text)


def _with_layout(digits: str, layout: str) -> str:
    each = iter(digits)
    return re.sub(r"(%20)|[\dx]", lambda found: found[1] or next(each), layout)


def _cards_in(data: Any) -> Iterator[str]:
    """Yield anything that may be a card number. Masking an order number too does no harm."""
    from stdnum import luhn

    for written in texts_in(data):
        text = _GROUPED.sub(lambda found: re.sub(r"[^\d-]", " ", found[0]), written)
        for run in _DIGITS.finditer(text):
            around = text[max(run.start() - 2, 0) : run.end() + 2]
            yield from (re.sub(r"\D", "", f.text) for f in find_pii(around) if f.kind == "card")
        numbers = (_key(found[1]) for found in _EMBEDDED.finditer(written))
        yield from (each for each in numbers if _ISSUED.fullmatch(each) and luhn.is_valid(each))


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
        numbers = "|".join(f"{_SEPARATOR}?".join(each) for each in keys)
        cards = re.compile(rf"(?:(?<!\d)|(?<=%\w\d))(?:{numbers})(?!\d)")

        def mask(number: str, kind: str = "card") -> str:
            shown, mark, twin = keys[_key(number)].partition("#")
            return f"[{kind} {_with_layout(shown, number)}{mark}{twin}]"

        def hidden(leaf: Any) -> Any:
            if isinstance(leaf, str):
                return cards.sub(lambda found: mask(found[0]), leaf)
            whole, point, rest = str(leaf).partition(".")
            return mask(whole, "card number") + point + rest if whole in keys else leaf

        return map_leaves(data, hidden)

    def restore(self, data: Any) -> Any:
        """Replace each mask by its number, or if that is not known, by a valid stand-in."""

        def restored(leaf: Any) -> Any:
            if not isinstance(leaf, str):
                return leaf
            text = re.sub(CARD_MASK, lambda found: self._number(found[0]), leaf)
            is_number = leaf.startswith("[card number ") and re.fullmatch(r"\d+(\.\d+)?", text)
            return json.loads(text) if is_number else text

        return map_leaves(data, restored) if "[card " in json.dumps(data) else data

    def _number(self, mask: str) -> str:
        from stdnum import luhn

        if (key := _key(mask)) not in self._numbers:
            shown, _, twin = key.partition("#")
            middles = (f"{twin}{n}".zfill(shown.count("x")) for n in range(10))
            numbers = (re.sub("x+", middle, shown) for middle in middles)
            self._numbers[key] = next(filter(luhn.is_valid, numbers))
        return _with_layout(self._numbers[key], _shown(mask))
