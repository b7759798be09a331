"""Turn text into words and terms that can be compared."""

import re
import unicodedata
from functools import lru_cache

import regex

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTERS = rf"[[\p{{L}}\p{{M}}]--[{_UNSPACED}]]+"
_NUMBER = r"\d+(?:[.,:]\d+)*"
_WORD = regex.compile(rf"{_LETTERS}(?:'{_LETTERS})?|{_NUMBER}|[{_UNSPACED}]", regex.V1)
_ASCII_WORD = re.compile(rf"[A-Za-z]+(?:'[A-Za-z]+)?|{_NUMBER}")  # the same, but faster
_CHARACTER = regex.compile(rf"[{_UNSPACED}]")
_THOUSANDS = re.compile(r"\d{1,3}(?:,\d{3})+(?:\.\d+)?")
_SUFFIX = re.compile(r"(?<=...)(?:ations?|ions?|ments?|ingly|ings?|edly|ie[sd]|ed|es|ly|(?<!s)s)$")

NOT = "not"  # the term for every negation


_NEGATIONS = frozenset(
    "no not never none nobody nothing neither nor without cannot 不 没 沒".split()
)
_FILLERS = frozenset(
    """a about also am an and any are as at be been being but by can could did do does for from
        had has have he her here him his how however if in into is it its just may might of on or
        she should so some such than that the their them then there these they this those to too
        very was were what when where which while who whom whose why will with would
        s t st nd rd th""".split()
)
_UNITS = """two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
    sixteen seventeen eighteen nineteen"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_SPELLED = {word: str(value) for value, word in enumerate(_UNITS.split(), 2)} | {
    word: str(10 * value) for value, word in enumerate(_TENS.split(), 2)
}


def words(text: str) -> list[str]:
    """Words and numbers as written. In a script without spaces, each character is a word."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("’", "'")
    if text.isascii():
        return _ASCII_WORD.findall(text)
    # By default the GIL is given up at every match, and threads then spend their time on handover.
    found: list[str] = _WORD.findall(text, concurrent=False)
    return found


def terms(text: str) -> list[str]:
    """Content words, case-folded and stemmed, with numbers in one form."""
    return list(filter(None, map(term, words(text))))


@lru_cache(maxsize=1 << 16)
def term(word: str) -> str:
    """The form in which a word is compared, or "" if it carries no content."""
    if word[0].isdecimal():
        return _number(word)
    word = word.casefold()
    if word in _NEGATIONS or word.endswith("n't"):
        return NOT
    word = re.sub(r"'(?:s|re|ve|ll|d|m)$", "", word)
    if word in _FILLERS:
        return ""
    return _SPELLED.get(word) or _stem(word)


def is_number(item: str) -> bool:
    return item[0].isdecimal()


def _number(word: str) -> str:
    if _THOUSANDS.fullmatch(word):
        word = word.replace(",", "")
    word = word.replace(",", ".").removesuffix(":00")
    if word.count(".") == 1:
        word = word.rstrip("0").rstrip(".")
    return word.lstrip("0") if word.lstrip("0")[:1].isdecimal() else word


def _stem(word: str) -> str:
    stem = _SUFFIX.sub("", word)
    if len(stem) > 3 and (stem[-1] in "ey" or stem[-1] == stem[-2]):
        return stem[:-1]
    return stem
