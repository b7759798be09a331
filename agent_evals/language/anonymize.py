"""Find names, addresses, dates and numbers in text, and replace them with placeholders.

A word is kept only if `unusual` shows that it is not personal, so this errs towards finding too
much. `pii` finds only what it can validate.
"""

import json
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from typing import Any, Literal

import regex

from agent_evals.language.pii import KINDS, find_pii, mask_pii
from agent_evals.language.unusual import Vocabulary, unusual_phrases
from agent_evals.language.words import NOT, term, words
from agent_evals.runtime.secrets import redacted

# How likely a mention is to be personal. A "possible" mention is a single word or a short number.
Likelihood = Literal["certain", "likely", "possible"]


@dataclass(frozen=True)
class Mention:
    kind: str
    text: str
    likelihood: Likelihood = "certain"


WORD = regex.compile(r"[\p{L}\p{M}]+")

_MONTHS = """january february march april may june july august september october november december
    jan feb mar apr jun jul aug sep sept oct nov dec""".split()
# An e-mail address that is spelled out, or a user name after an @.
_HANDLE = regex.compile(
    r"\b\w+(?:(?:\.| dot )\w+)* [(\[]?at[)\]]? [\w-]+(?: [(\[]?dot[)\]]? \w+)+|(?<!\w)@\w{3,}",
    regex.I,
)
_MONTH = rf"(?:(?i:{'|'.join(_MONTHS)})\b\.?)"
_ORDINAL = r"\d\d?(?:st|nd|rd|th|er|\.)?"
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_DAY_AND_MONTH = rf"(?:{_ORDINAL}(?: of)? {_MONTH}|{_MONTH} {_ORDINAL})"
_DATE = regex.compile(
    rf"(?<![\d/]|\d[.-])(?:{_YEAR}[-/.年]\d\d?[-/.月]\d\d?日?"
    rf"|\d\d?[-/.]\d\d?[-/.]{_YEAR}|\d\d?/\d\d?/\d\d"
    rf"|(?:{_DAY_AND_MONTH}|{_ORDINAL}(?: de)? \p{{L}}{{3,10}}(?: de)?|{_MONTH}),? {_YEAR}"
    r"|(?<=(?i:born|birth(?:day|date)?|dob)(?: is| on| in|:)? )"
    rf"(?:{_DAY_AND_MONTH}|\d\d?[-/.]\d\d?(?:[-/.]\d\d)?|\d{{4}}))(?!\d)"
)
_AMOUNT = regex.compile(
    r"[$€£¥]\s?\d[\d,]*(?:\.\d+)?|(?<![\w.-])\d{1,7}(?:,\d{3})*"
    r"(?:\.\d\d?(?![.\d])|(?= ?(?:[%€元]|(?i:dollars|euros?|usd|eur)\b)))"
)
_CODE = regex.compile(
    r"(?<![A-Za-z\d])(?:(?=[A-Za-z\d]{6})[A-Za-z]*\d+[A-Za-z]+\d[A-Za-z\d]*"
    r"|(?=[A-Z\d]{6})(?:[A-Z]+\d+|\d{5,})[A-Z]+|[a-z]+(?:[_.][a-z]+)*[_.][a-z]*\d{2,}"
    r"|(?i:[A-Z]{1,2}\d[A-Z\d]? \d[ABD-HJLNP-UW-Z]{2})(?<!\d(?:st|nd|rd|th|gb|tb))"  # postcodes
    r"|[A-Z]\d[A-Z] \d[A-Z]\d)(?![A-Za-z\d])"
)
_DIGITS = regex.compile(r"\d{2,}(?:[ ./-]\d{2,}|-\d)+(?<=[\d ./-]{7})|\d{4,}|(?<=[A-Z]-?|#)\d{3}")

_PERSON = r"(?:user|customer|client|patient|guest|member|passenger|employee|holder|owner|recipient)"
_FIELDS = {
    "name": rf"^name$|{_PERSON}$"
    rf"|(?:first|last|full|given|family|middle|sur|nick|contact|{_PERSON})_?name$",
    "address": r"(?:address(?:_?line)?_?\d?|street(?:_?name)?|city|town|zip(?:_?code)?"
    r"|post(?:al)?_?code|(?:house|street|flat|apartment)_?(?:no|num|number))$",
    "date": r"birth|(?:^|_)dob$|^born$",
    "number": r"(?:account|acct|card|passport|licen[cs]e|policy|phone|iban|ssn|last_?(?:4|four)"
    rf"|{_PERSON})(?:_?(?:id|no|num|number))?$",
}
_LABELLED = regex.compile(
    r"""(?P<field>[A-Za-z_]+\d?)["']? ?[:=] ?["']?"""
    r"""(?P<value>[^\n"',;:=(){}\[\]]{2,60})(?![^\n"',;.)}\]]|'t\b)"""
)


def in_field(field: str, value: str) -> Mention | None:
    """Return the value as a mention if the name of its field says that it is personal."""
    field = regex.sub(r"(?<=[a-z])(?=[A-Z])|[ -]", "_", field).lower()
    for kind, pattern in _FIELDS.items():
        if value[1:].strip() and regex.search(pattern, field) and _can_be(kind, value):
            return Mention(kind, value.strip())
    return None


def _can_be(kind: str, value: str) -> bool:
    """Return whether a value fits its field: `account: savings` is no account number."""
    parts = value.split()
    if kind == "name":
        is_prose = any(word.islower() and not _can_be_name(word) for word in parts)
        return len(parts) <= 5 and not is_prose and not any(map(str.isdigit, value))
    return len(parts) <= 12 if kind == "address" else any(map(str.isdigit, value))


def mentions(text: str, vocabulary: Vocabulary | None = None) -> Iterator[Mention]:
    """Find mentions by their form or field, and then, with a vocabulary, among the other words."""
    for finding in find_pii(text):
        yield Mention(finding.kind, text[finding.start : finding.end])
        text = _blanked(text, finding.start, finding.end)
    for found in _LABELLED.finditer(text):
        if mention := in_field(found["field"], found["value"].partition(". ")[0].rstrip(".")):
            yield mention
    for kind, pattern in _FORMS:
        for found in pattern.finditer(text):
            text = _blanked(text, *found.span())
            is_recent_or_future = kind == "date" and int(found["year"] or 0) >= date.today().year
            if kind and not is_recent_or_future:
                yield Mention(kind, found[0], "possible" if len(found[0]) <= 4 else "likely")
    for kind, phrase in unusual_phrases(text, vocabulary) if vocabulary else ():
        yield Mention(kind, phrase, "likely" if words(phrase)[1:] else "possible")


def _blanked(text: str, start: int, end: int) -> str:
    return text[:start] + "\0" * (end - start) + text[end:]


def _can_be_name(word: str) -> bool:
    return bool(term(word)) and term(word) != NOT


_OWN_KINDS = "name|address|date|number|value"
PLACEHOLDER = regex.compile(rf"\[(?:{_OWN_KINDS}|{'|'.join(KINDS)})(?:_\d+)?\]")
_NO_TOPIC = regex.compile(rf"\[(?:{_OWN_KINDS})(?:_\d+)?\]")
_FORMS = (  # a match with the kind "" is not personal, and is kept
    ("", PLACEHOLDER),
    ("value", _HANDLE),
    ("date", _DATE),
    ("", _AMOUNT),
    ("number", _CODE),
    ("number", _DIGITS),
)
_SPACED_LETTER = r"[\p{Latin}\p{Cyrillic}\p{Greek}\p{Arabic}\p{Hebrew}\p{Devanagari}]"
_REPEATED = regex.compile(rf"({PLACEHOLDER.pattern})(?:(?:,? |-)\1)+")
_SURROGATE = regex.compile("[\ud800-\udfff]")
_NOT_DATA = ("$approx", "max_steps", "role")
_ORDER = ("certain", "likely", "possible")


def without_placeholders(text: str) -> str:
    """Return the text without the placeholders that would match the words "name" or "date"."""
    return _NO_TOPIC.sub(" ", text)


def whole_characters(text: str) -> str:
    """Remove lone surrogates, such as half an emoji, which no prompt or YAML file can hold."""
    return _SURROGATE.sub("", text)


class Placeholders:
    """Gives a value the same placeholder wherever it occurs, also in part or in another case.

    Args:
        found: The personal values.
        kept: Texts that are never replaced as a whole, such as the names of tools.
        is_plain: Says whether a lower-case word is an everyday one. Such a word of a name is
            replaced only with a capital, so that Mr Price does not take "price" with him.
    """

    def __init__(
        self, found: Iterable[Mention], kept: Collection[str], is_plain: Callable[[str], bool]
    ) -> None:
        self._kept, self._is_plain = kept, is_plain
        self._owners: dict[str, Mention] = {}  # by each form in which it may be written
        forms: set[str] = set()
        for mention in sorted(found, key=lambda m: (_ORDER.index(m.likelihood), -len(m.text))):
            if PLACEHOLDER.fullmatch(mention.text):
                continue
            parts = _parts_of(mention)
            known = (self._owners.get(_key(form)) for form in parts or [mention.text])
            first, *others = known
            is_same = first and first.kind == mention.kind and all(each is first for each in others)
            # Two houses of one street are two addresses.
            is_same = is_same and first and _numbers_in(mention) <= _numbers_in(first)
            forms.update(
                [mention.text, *(p.title() if p.islower() and is_plain(p) else p for p in parts)]
            )
            for form in (mention.text, *parts):
                self._owners.setdefault(_key(form), first if first and is_same else mention)
        self._forms = sorted(forms, key=lambda form: (-len(form), form))
        self._given: dict[Mention, str] = {}
        self._counts = Counter[str]()

    def apply(self, data: Any) -> Any:
        """Return a copy of JSON data with placeholders, and with its secrets masked."""
        return mask_pii(self._in_data(redacted(data)))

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
        is_plain = self._is_plain(form.casefold())
        is_exact = (is_plain and not form.islower()) or not _can_be_name(form)
        text = regex.escape(form) if is_exact else f"(?i:{regex.escape(form)})"
        # "the bill" is not the bill of "tell bill"
        if is_plain and form.islower() and form.isalpha():
            text = rf"(?<!\b(?:the|an?|my|your) ){text}"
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


def _numbers_in(mention: Mention) -> set[str]:
    return set(regex.findall(r"\d+", mention.text)) if mention.kind == "address" else set()


def _parts_of(mention: Mention) -> list[str]:
    """Return what identifies the person by itself: each word of a name, a street, a postcode."""
    if mention.kind == "name":
        return [word for word in WORD.findall(mention.text) if word[1:] and _can_be_name(word)]
    if mention.kind == "address":
        pieces = (piece.strip() for piece in regex.split(r",| in ", mention.text))
        streets = (regex.sub(r"^\d\S* | \d\S*$", "", piece) for piece in pieces)
        return [piece for piece in streets if piece[3:]]
    return []
