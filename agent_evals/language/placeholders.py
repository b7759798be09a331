"""Replace personal values with placeholders, such as `[name]` and `[name_2]`."""

import json
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import Any

import regex

from agent_evals.language.mentions import WORD, Mention, can_be_name
from agent_evals.language.personal import KINDS, mask
from agent_evals.runtime.secrets import hidden

_OWN_KINDS = "name|address|date|number|value"
PLACEHOLDER = regex.compile(rf"\[(?:{_OWN_KINDS}|{'|'.join(KINDS)})(?:_\d+)?\]")
_NO_TOPIC = regex.compile(rf"\[(?:{_OWN_KINDS})(?:_\d+)?\]")
_SPACED_LETTER = r"[\p{Latin}\p{Cyrillic}\p{Greek}\p{Arabic}\p{Hebrew}\p{Devanagari}]"
_REPEATED = regex.compile(rf"({PLACEHOLDER.pattern})(?:(?:,? |-)\1)+")
_SURROGATE = regex.compile("[\ud800-\udfff]")
_NOT_DATA = ("$approx", "max_steps", "role")
_ORDER = ("certain", "likely", "possible", "unlikely")


def without_placeholders(text: str) -> str:
    """Return the text without the placeholders that would match the words "name" or "date"."""
    return _NO_TOPIC.sub(" ", text)


def whole_characters(text: str) -> str:
    """Return the text without half of an emoji, which no prompt or YAML file can hold."""
    return _SURROGATE.sub("", text)


class Placeholders:
    """Gives a value the same placeholder wherever it occurs, also in part or in another case.

    Args:
        found: The personal values.
        kept: Texts that are never replaced as a whole, such as the names of tools.
        is_plain: Says whether a lower-case word is an everyday one. Such a word of a name is
            replaced only as it was written, so that Mr Price does not take "price" with him.
    """

    def __init__(
        self, found: Iterable[Mention], kept: Collection[str], is_plain: Callable[[str], bool]
    ) -> None:
        self._kept, self._is_plain = kept, is_plain
        self._owners: dict[str, Mention] = {}  # by each form in which it may be written
        for mention in sorted(found, key=lambda m: (_ORDER.index(m.likelihood), -len(m.text))):
            if PLACEHOLDER.fullmatch(mention.text):
                continue
            parts = _parts_of(mention)
            known = (self._owners.get(_key(form)) for form in parts or [mention.text])
            first, *others = known
            is_same = first and first.kind == mention.kind and all(each is first for each in others)
            for form in (mention.text, *parts):
                self._owners.setdefault(_key(form), first if first and is_same else mention)
        self._forms = sorted(
            {form for each in {*self._owners.values()} for form in (each.text, *_parts_of(each))},
            key=lambda form: (-len(form), form),
        )
        self._given: dict[Mention, str] = {}
        self._counts = Counter[str]()

    def apply(self, data: Any) -> Any:
        """Return a copy of JSON data with placeholders, and with its secrets masked."""
        return mask(self._in_data(hidden(data)))

    def _in_data(self, data: Any) -> Any:
        if isinstance(data, dict):
            return {
                key if regex.fullmatch(r"[a-z_]+", key) else self._in_text(key): (
                    item if key in _NOT_DATA else self._in_data(item)
                )
                for key, item in data.items()
            }
        if isinstance(data, list):
            return list(map(self._in_data, data))
        if type(data) is int:
            return data if (text := self._in_text(str(data))) == str(data) else text
        if not isinstance(data, str) or data in self._kept:
            return data
        if data.lstrip().startswith(("{", "[")):
            with suppress(ValueError):  # JSON stays valid, and its escapes hide no name
                parsed = json.loads(data)
                replaced = self._in_data(parsed)
                return data if replaced == parsed else json.dumps(replaced, ensure_ascii=False)
        return self._in_text(data)

    def _in_text(self, text: str) -> str:
        text, key = whole_characters(text), _key(text)
        if not (present := [form for form in self._forms if _key(form) in key]):
            return text
        pattern = "|".join([PLACEHOLDER.pattern, *map(self._pattern, present)])
        return _REPEATED.sub(r"\1", regex.sub(pattern, self._placeholder, text))

    def _pattern(self, form: str) -> str:
        if regex.fullmatch(r"[\d ()+.-]{6,}", form):  # however its digits are grouped
            digits = r"[ ().-]{0,2}".join(regex.findall(r"\d", form))
            return rf"(?<!\d)[+(]?{digits}(?!\d)"
        before = r"\d" if form[0].isdigit() else _SPACED_LETTER
        after = r"\d" if form[-1].isdigit() else _SPACED_LETTER
        is_exact = self._is_plain(form.casefold()) or not can_be_name(form)
        text = regex.escape(form) if is_exact else f"(?i:{regex.escape(form)})"
        return rf"(?:(?<!{before})|(?<=\\[nt])){text}(?!{after})"

    def _placeholder(self, found: regex.Match[str]) -> str:
        if PLACEHOLDER.fullmatch(found[0]):
            return found[0]
        owner = self._owners.get(_key(found[0])) or Mention("value", found[0])
        if owner not in self._given:
            self._counts[owner.kind] += 1
            number = self._counts[owner.kind]
            self._given[owner] = f"[{owner.kind}{f'_{number}' if number > 1 else ''}]"
        return self._given[owner]


def _key(text: str) -> str:
    return regex.sub(r"[\s().+-]", "", text.casefold())


def _parts_of(mention: Mention) -> list[str]:
    """Return what identifies the person by itself: each word of a name, a street, a postcode."""
    if mention.kind in ("name", "value"):
        return [word for word in WORD.findall(mention.text) if word[1:] and can_be_name(word)]
    if mention.kind == "address":
        pieces = (piece.strip() for piece in regex.split(r",| in ", mention.text))
        streets = (regex.sub(r"^\d\S* | \d\S*$", "", piece) for piece in pieces)
        return [piece for piece in streets if piece[3:]]
    return []
