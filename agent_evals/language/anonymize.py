"""Find names, addresses, dates and numbers in text, and replace them with placeholders.

There is no list of names. A mention is found by its form, or by the words or field before it.
This errs towards finding too much. `pii` finds only what it can validate, as a metric must.
"""

import json
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import cache
from typing import Any, Literal

import regex

from agent_evals.language.detection import ENGLISH, NAMES
from agent_evals.language.pii import KINDS, find_pii, mask_pii
from agent_evals.language.stopwords import fillers, is_courtesy, negations
from agent_evals.runtime.secrets import redacted

# How much the form alone says. A "possible" mention is a single capitalised word or a short
# number, and an "unlikely" one is capitalised only as the first word of its sentence.
Likelihood = Literal["certain", "likely", "possible", "unlikely"]


@dataclass(frozen=True)
class Mention:
    kind: str
    text: str
    likelihood: Likelihood = "certain"


WORD = regex.compile(r"[\p{L}\p{M}]+")

_MONTHS = """january february march april may june july august september october november december
    jan feb mar apr jun jul aug sep sept oct nov dec""".split()
_DAYS = "monday tuesday wednesday thursday friday saturday sunday".split()
_DETERMINERS = "a an the my our your his her their this that these those me us it i you all"
_NOT_NAMES = frozenset(
    [
        *_MONTHS[12:],
        *_DAYS,
        *_DETERMINERS.split(),
        *fillers(ENGLISH),
        *negations(ENGLISH),
        *"""am we m ll ve re yes please dear mr mrs ms miss dr regards january february march july
        september october november december""".split(),
    ]
)

_LETTERS = r"[\p{L}\p{M}]+(?:(?:-|['’](?=\p{Lu}))[\p{L}\p{M}]+)*"
_CAPITAL = rf"(?=\p{{Lu}}){_LETTERS}(?![\p{{L}}\d]|['’]t\b)"
_PARTICLE = r"(?:van|von|de[nrl]?|d[aiu]|dos|l[ae]|bin|ibn|al|el)"
_CAPITALS = regex.compile(
    rf"(?<![\p{{Latin}}\p{{Cyrillic}}\d_]){_CAPITAL}(?:(?: {_PARTICLE}| \p{{Lu}}\.)* {_CAPITAL})*"
)
_STARTS_SENTENCE = regex.compile(r"(?:^|[.!?:\n\"“(\[*•-])[\s'‘]*$")
_FOLLOWS_VERB = regex.compile(
    rf" (?:(?:{_DETERMINERS.replace(' ', '|')}|to|for|please)\b|\S*\d)", regex.I
)
_INTRODUCTION = regex.compile(
    r"\b(?:(?P<sure>(?<!(?:file|product|table|column|its|the) )(?:my )?(?:sur)?name(?: is|['’]s)"
    r"|my name|m(?:rs?|s)\.?|dr\.?|hei(?:ß|ss)e|mein name ist|m['’]appelle|me llamo|mi chiamo"
    r"|mi nombre es|meu nome é|mijn naam is|jag heter|nazywam się|меня зовут|اسمي|मेरा नाम|שמי)"
    r"|i['’]?m|i am|this is|it['’]s|named|call me|under|hi|hello|dear|regards|sincerely|thanks"
    r"|ich bin|je suis|soy"
    r"|my (?:wife|husband|partner|son|daughter|mother|father|friend|colleague)(?: is)?)"
    rf",?\s+(?=(?P<name>{_LETTERS}(?: {_LETTERS}){{0,3}}))",
    regex.I,
)
_UNSPACED_NAME = regex.compile(
    r"(?:我叫|我是|我姓|名字[是叫]|姓名[是:： ]*|收件人[是:： ]*|名前は|私は)"
    r"([\p{Han}\p{Katakana}]{1,4})(?=[^\p{Han}\p{Katakana}]|$)|(?:我叫|名字[是叫])(\p{Han}{2,3})"
    r"|(\p{Han}{1,4})(?:先生|女士|小姐|さん|様|と申します)"
    r"|(?:저는|이름은) (\p{Hangul}{2,4})(?:입니다|이에요|예요)"
)

_STREET_AFTER_NAME = (
    r"(?i:street|st|road|rd|avenue|ave|lane|ln|drive|way|boulevard|blvd|court|ct|place|square"
    r"|terrace|close|crescent|highway|parkway)\b"
)
_STREET_BEFORE_NAME = r"(?i:rue|calle|avenida|rua|chemin|piazza|ulica|улица|проспект|ul\.|ул\.)"
_STREET_SUFFIX = r"(?i:stra(?:ß|ss)e|str\.|weg|gasse|platz|allee|straat|laan|gatan|vägen|vej)"
_HOUSE = r"\d{1,5}[A-Za-z]?(?:[/-]\d{1,4})?\b"
_NAMING = rf"(?!(?i:{'|'.join(sorted(_NOT_NAMES))})\b){_LETTERS}"
_FLAT = r"(?i:apt|apartment|flat|suite|unit|д|кв)\.? ?#?\d\w*"
_STREET_AND_HOUSE = "|".join(
    [
        rf"{_HOUSE},? (?:(?:{_NAMING}|\d+(?:st|nd|rd|th)) ){{1,3}}{_STREET_AFTER_NAME}",
        rf"(?:{_HOUSE},? )?\b{_STREET_BEFORE_NAME}(?: {_LETTERS}){{1,4}}(?:,? {_HOUSE})?",
        rf"\b(?i:via|viale|corso)(?: {_CAPITAL})+,? {_HOUSE}",
        rf"{_HOUSE} {_CAPITAL}(?: {_CAPITAL})+",
        rf"(?:{_CAPITAL} )?\p{{L}}*{_STREET_SUFFIX} {_HOUSE}",
        rf"(?:{_CAPITAL} )+(?:Cad|Caddesi|Sok|Sokak)\.? No[:.]? ?{_HOUSE}",
        rf"\b(?i:p\.? ?o\.? box|postfach) {_HOUSE}",
    ]
)
_LIVES_AT = (
    r"(?<=(?i:\b(?:live|living|lives|reside|moved) (?:at|on|to)|address(?: is|:)) )"
    rf"(?:{_HOUSE} {_NAMING}(?: {_NAMING}){{0,3}}|{_NAMING}(?: {_NAMING}){{0,2}} {_HOUSE})"
)
_TOWN = rf"(?:,| in) (?:\d{{4,6}} )?(?:(?={_NAMING}){_CAPITAL} ?)+(?<! )|, {_NAMING}(?=[.,]|$)"
_ADDRESS = regex.compile(
    rf"(?:(?:{_FLAT},? )?(?<![\w#$€£.:])(?:{_STREET_AND_HOUSE})|{_LIVES_AT})"
    rf"(?:,? {_FLAT})*(?:{_TOWN})*"
    r"|\b(?i:[A-Z]{1,2}\d[A-Z\d]? \d[ABD-HJLNP-UW-Z]{2})(?<!\d(?:st|nd|rd|th|gb|tb))\b"  # British
    r"|\b[A-Z]\d[A-Z] \d[A-Z]\d\b"  # a Canadian postcode
    r"|(?:(?![住在到是寄址])\p{Han}){2,20}"
    r"(?:[路街道巷弄町区]\d+[号號丁番-]|(?<=[市区町]\p{Han}*)\d+[丁-])(?:\d+[-号室楼栋单元层目番]*)*"
)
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
    r"|(?=[A-Z\d]{6})(?:[A-Z]+\d+|\d{5,})[A-Z]+|[a-z]+(?:[_.][a-z]+)*[_.][a-z]*\d{2,})(?![A-Za-z\d])"
)
_DIGITS = regex.compile(r"\d{2,}(?:[ ./-]\d{2,})+(?<=[\d ./-]{7})|\d{4,}|(?<=[A-Z]-?|#)\d{3}")

_PERSON = r"(?:user|customer|client|patient|guest|member|passenger|employee|holder|owner|recipient)"
_FIELDS = {
    "name": rf"^name$|{_PERSON}$"
    rf"|(?:first|last|full|given|family|middle|sur|nick|contact|{_PERSON})_?name$",
    "address": r"(?:address(?:_?line)?_?\d?|street|city|town|zip(?:_?code)?|post(?:al)?_?code)$",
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
    words = value.split()
    if kind == "name":
        is_prose = any(word.islower() and not can_be_name(word) for word in words)
        return len(words) <= 5 and not is_prose and not any(map(str.isdigit, value))
    return len(words) <= 12 if kind == "address" else any(map(str.isdigit, value))


def mentions(text: str, is_ordinary: Callable[[str], bool]) -> Iterator[Mention]:
    """Find every mention. `is_ordinary` says whether a word is known to be in everyday use."""
    for finding in find_pii(text):
        yield Mention(finding.kind, text[finding.start : finding.end])
        text = _blanked(text, finding.start, finding.end)
    for found in _LABELLED.finditer(text):
        if mention := in_field(found["field"], found["value"].partition(". ")[0].rstrip(".")):
            yield mention
    for kind, pattern in _FORMS:
        for found in pattern.finditer(text):
            text = _blanked(text, *found.span())
            if mention := _of_form(kind, found):
                yield mention
    yield from _introduced(text, is_ordinary)
    yield from _capitalised(text, is_ordinary)


_FORMS = (
    ("value", _HANDLE),
    ("date", _DATE),
    ("amount", _AMOUNT),
    ("address", _ADDRESS),
    ("number", _CODE),
    ("number", _DIGITS),
)


def _of_form(kind: str, found: regex.Match[str]) -> Mention | None:
    is_to_come = kind == "date" and int(found["year"] or 0) >= date.today().year
    if kind == "amount" or is_to_come:
        return None
    return Mention(kind, found[0], "possible" if len(found[0]) <= 4 else "likely")


def _blanked(text: str, start: int, end: int) -> str:
    return text[:start] + "0" + "\0" * (end - start - 1) + text[end:]


def can_be_name(word: str) -> bool:
    return word.casefold() not in _NOT_NAMES and not is_courtesy(word)


@cache
def _function_words() -> frozenset[str]:
    """Return the stop words and negations of all languages. Some are also names."""
    return frozenset(word for code in NAMES for word in (*fillers(code), *negations(code)))


def _introduced(text: str, is_ordinary: Callable[[str], bool]) -> Iterator[Mention]:
    """Find the names after words such as "my name is", which need no capital letter."""
    for found in _UNSPACED_NAME.finditer(text):
        yield Mention("name", next(filter(None, found.groups())))
    for found in _INTRODUCTION.finditer(text):
        name, words = list[str](), found["name"].split()
        for word in words:
            if word[0].lower() == word[0].upper():  # a script with no capitals
                fits = len(name) < 2 and word not in _function_words()
            elif words[0].istitle():
                fits = word[0].isupper() and (can_be_name(word) or (len(word) > 2 and not name))
            else:  # "I am locked out" and "I am waiting" name nobody
                is_plain = is_ordinary(word) or regex.search(r"\w{3}(?:ed|ing|ly)$", word)
                fits = can_be_name(word) and (bool(found["sure"]) or not is_plain)
            if not fits:
                break
            name.append(word)
        # Without a capital or a sure sign, only the end of a clause sets a name apart.
        is_clause = len(name) == len(words) or words[len(name)] in ("and", "from", "here", "i")
        if name and (found["sure"] or name[0][0].isupper() or is_clause or name[1:]):
            yield Mention("name", " ".join(name))


def _capitalised(text: str, is_ordinary: Callable[[str], bool]) -> Iterator[Mention]:
    for found in _CAPITALS.finditer(text):
        words = found[0].split()
        is_first = bool(_STARTS_SENTENCE.search(text[max(found.start() - 8, 0) : found.start()]))
        if is_first and (words[0].casefold() in _function_words() or is_ordinary(words[0])):
            words, is_first = words[1:], False
        if not (name := [word for word in words if can_be_name(word) and word[1:]]):
            continue
        if name[1:] and " ".join(name) in found[0]:  # with its last word, as in Nguyễn Văn An
            name += [word for word in words[-1:] if word not in name and word[1:]]
        if name[1:]:
            yield Mention("name", " ".join(name), "likely")
        elif name[0].isupper() and len(name[0]) <= 4:
            continue  # an abbreviation
        elif not is_first or name[0] != words[0]:
            yield Mention("name", name[0], "possible")
        elif not (
            _FOLLOWS_VERB.match(text, found.start() + len(name[0]))
            or regex.search(r"\w{4}(ed|ing)$", name[0])
        ):
            yield Mention("name", name[0], "unlikely")


def everyday_words(text: str) -> set[str]:
    """Return the words that are written in lower case, or that open a sentence as a verb does."""
    lower = regex.findall(r"(?<![\w@.-])\p{Ll}+(?![\w@]|[.-]\w)", text)
    opening = (
        found[1].lower()
        for found in regex.finditer(r"(?:^|[.!?\n] *)(\p{Lu}\p{Ll}+)", text)
        if _FOLLOWS_VERB.match(text, found.end())
    )
    return {*lower, *opening}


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
    """Remove lone surrogates, such as half an emoji, which no prompt or YAML file can hold."""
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
