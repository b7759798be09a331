"""Split text into words, and stem them into terms that can be compared."""

import re
import threading
import unicodedata
from collections.abc import Callable
from functools import cache, lru_cache

import regex
import Stemmer
from icu4py.breakers import WordBreaker

from agent_evals.language.detection import ENGLISH, NAMES
from agent_evals.language.stopwords import UNSPACED_NEGATIONS, fillers, negations

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTERS = rf"[[\p{{L}}\p{{M}}]--[{_UNSPACED}]]+"
_NUMBER = r"\d+(?:[.,:]\d+)*"
_WORD_OR_RUN = regex.compile(
    rf"({_LETTERS}(?:'{_LETTERS})?|{_NUMBER})|([[{_UNSPACED}]&&[\p{{L}}\p{{M}}]]+)", regex.V1
)
_ASCII_WORD = re.compile(rf"[A-Za-z]+(?:'[A-Za-z]+)?|{_NUMBER}")  # the same, but faster
_NEGATION_IN_RUN = re.compile(f"({'|'.join(UNSPACED_NEGATIONS)})(?<!未(?=[来來]))")  # 未来: future
_THOUSANDS = re.compile(r"\d{1,3}(?:,\d{3})+(?:\.\d+)?")
_DECIMAL_COMMA = frozenset("da de es fr id it nl no pt ru sv tr vi".split())
# Snowball has no Japanese or Korean, whose endings are written in these letters.
_JAPANESE_ENDING = re.compile("[ぁ-ゖ]{1,3}")
_KOREAN_STEM = re.compile("[가-힣]{2}")

NOT = "not"  # the term for every negation

_UNITS = """two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
    sixteen seventeen eighteen nineteen"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_SPELLED = {word: str(value) for value, word in enumerate(_UNITS.split(), 2)} | {
    word: str(10 * value) for value, word in enumerate(_TENS.split(), 2)
}

_stemming = threading.Lock()  # a stemmer cannot be shared between threads


def words(text: str) -> list[str]:
    """Return the words and numbers as written. ICU finds them in scripts that have no spaces."""
    if not text.isascii():
        # NFKC would take apart a vowel of Thai and Lao, which ICU's dictionaries have whole.
        text = unicodedata.normalize("NFKC", text).replace("’", "'")
        text = text.replace("\u0e4d\u0e32", "\u0e33").replace("\u0ecd\u0eb2", "\u0eb3")
    if text.isascii():
        return _ASCII_WORD.findall(text)
    found: list[str] = []
    # By default the GIL is given up at every match, and threads then spend their time on handover.
    for word, run in _WORD_OR_RUN.findall(text, concurrent=False):
        found += [word] if word else _words_in_run(run)
    return found


def _words_in_run(run: str) -> list[str]:
    return [
        word
        for part in filter(None, _NEGATION_IN_RUN.split(run))
        for word in ([part] if part in UNSPACED_NEGATIONS else WordBreaker(part, "und"))
    ]


def terms(text: str, language: str = ENGLISH) -> list[str]:
    """Return the content words, casefolded and stemmed, with numbers in one form."""
    if language in ("fr", "it"):  # l'eau is two words
        text = re.sub("['’]", " ", text)
    return list(filter(None, map(_terms_of(language), words(text))))


def term(word: str, language: str = ENGLISH) -> str:
    """Return a word's stem, or "" for a stop word."""
    return _terms_of(language)(word)


@cache
def _terms_of(language: str) -> Callable[[str], str]:
    name = NAMES[language].lower()
    stemmer = Stemmer.Stemmer(name if name in Stemmer.algorithms() else "english")
    negating, empty = negations(language), fillers(language)

    @lru_cache(maxsize=1 << 16)
    def term_of(word: str) -> str:
        if word[0].isdecimal():
            return _number(word, language)
        if len(word) > 2 and word[:-1].isupper():  # Snowball leaves the plural of PDFs
            word = word.removesuffix("s")
        word = word.casefold()
        if word in negating or word.endswith("n't"):
            return NOT
        word = re.sub(r"'(?:s|re|ve|ll|d|m)$", "", word)
        if word in empty or _JAPANESE_ENDING.fullmatch(word):
            return ""
        if korean := _KOREAN_STEM.match(word):
            return korean[0]
        with _stemming:
            return _SPELLED.get(word) or str(stemmer.stemWord(word))

    return term_of


def is_number(item: str) -> bool:
    return item[0].isdecimal()


def _has_thousands_comma(number: str, language: str) -> bool:
    """Much of Latin America writes 1,500 as English does. 1,500.50 is clear in any language."""
    is_clear = language == "es" or "." in number or number.count(",") > 1
    return is_clear and number[0] != "0" and bool(_THOUSANDS.fullmatch(number))


def _number(word: str, language: str) -> str:
    word = "".join(str(unicodedata.decimal(sign, sign)) for sign in word)
    if language in _DECIMAL_COMMA and not _has_thousands_comma(word, language):
        word = word.translate(str.maketrans(".,", ",."))
    if _THOUSANDS.fullmatch(word):
        word = word.replace(",", "")
    word = word.replace(",", ".").removesuffix(":00")
    if word.count(".") == 1:
        word = word.rstrip("0").rstrip(".")
    return word.lstrip("0") if word.lstrip("0")[:1].isdecimal() else word
