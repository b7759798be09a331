"""Find the phrases of a text that are not made of everyday words, such as names and addresses."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import regex

from agent_evals.language.detection import ENGLISH
from agent_evals.language.words import NOT, term, words

_TOKEN = regex.compile(r"\d+[A-Za-z]?(?![\d\p{Latin}])|\d+\p{Latin}+|[\p{L}\p{M}]+(?:['’]\p{L}+)?")
_STARTS_SENTENCE = regex.compile(r"(?:^|[.!?¿¡:\n\"“(\[*•]|- )[\s'‘]*$")
_INSIDE_A_NAME = regex.compile(r" ?|-")
_INSIDE_AN_ADDRESS = regex.compile(r"[.,]? ?#?|[/-]")


@dataclass(frozen=True)
class Vocabulary:
    """What is known about words, besides the dictionary."""

    language: str
    is_tasks: Callable[[str], bool]  # the agent's own prompts or tools have it
    is_shared: Callable[[str], bool]  # several cases have it
    labels: Collection[str]  # whole expected answers, in lower case


class _Kind(IntEnum):
    EVERYDAY = 0
    RARE = 1  # a dictionary's headword that other cases do not use, which may be part of a name
    CAPITAL = 2  # harmless alone, such as an initial or an abbreviation
    UNUSUAL = 3
    NUMBER = 4


class _Token(NamedTuple):
    start: int
    end: int
    kind: _Kind
    is_lower: bool


def unusual_phrases(text: str, vocabulary: Vocabulary) -> list[str]:
    """Return each run of unusual words, with the numbers and rare words that belong to it."""
    tokens = list(_tokens(text, vocabulary))
    kinds = [token.kind for token in tokens]
    gaps = [text[a.end : b.start] for a, b in pairwise(tokens)]
    for n in range(len(tokens) - 2):  # a house number, as in "7 yew lane" or "calle mayor 5"
        number, *street = kinds[n : n + 3]
        if vocabulary.language != ENGLISH and number != _Kind.NUMBER:
            *street, number = kinds[n : n + 3]
        if number == _Kind.NUMBER and gaps[n : n + 2] == [" ", " "] and street == [_Kind.RARE] * 2:
            kinds[n : n + 3] = [_Kind.UNUSUAL if k != number else k for k in kinds[n : n + 3]]
    runs: list[list[_Token]] = []
    for token, kind, gap in zip(tokens, kinds, ["", *gaps], strict=False):
        token = token._replace(kind=kind)
        if not (runs and _goes_on(runs[-1], gap, token)):
            runs.append([])
        runs[-1].append(token)
    unusual = (run for run in runs if any(token.kind == _Kind.UNUSUAL for token in run))
    return [text[run[0].start : run[-1].end] for run in unusual]


def _goes_on(run: list[_Token], gap: str, following: _Token) -> bool:
    pair = {run[-1].kind, following.kind}
    has_number = any(token.kind == _Kind.NUMBER for token in (*run, following))
    if _Kind.RARE in pair:  # with no capitals to go by, as in "ada moss" and "raj patel"
        is_lower = run[-1].is_lower and following.is_lower
        return _Kind.UNUSUAL in pair and is_lower and gap == " " and not has_number
    separator = _INSIDE_AN_ADDRESS if has_number else _INSIDE_A_NAME
    return _Kind.EVERYDAY not in pair and bool(separator.fullmatch(gap))


def _tokens(text: str, vocabulary: Vocabulary) -> Iterator[_Token]:
    if text.isupper() and len(text.split()) > 4 and len(text.lower()) == len(text):
        text = text.lower()  # its capitals mark nothing
    for found in _TOKEN.finditer(text):
        start, whole = found.start(), regex.sub(r"['’](?:s|m|d|ll|re|ve)$", "", found[0])
        is_first = bool(_STARTS_SENTENCE.search(text[max(start - 8, 0) : start]))
        parts = words(whole) if whole.lower() == whole.upper() else []
        for word in parts if "".join(parts) == whole else [whole]:
            kind = _kind_of(word, is_first, vocabulary)
            yield _Token(start, start := start + len(word), kind, word.islower())


def _kind_of(word: str, is_first: bool, vocabulary: Vocabulary) -> _Kind:
    if word[0].isdecimal():
        return _Kind.NUMBER if regex.fullmatch(r"\d+\D?", word) else _Kind.CAPITAL
    languages, lower = {ENGLISH, vocabulary.language}, word.lower().replace("’", "'")
    is_named = word[0].isupper() and not is_first and word != "I"
    if lower == word.upper():  # a script with no capitals, so no dictionary marks its names
        is_known = any(term(word, each) in ("", NOT) for each in languages)
        is_known = is_known or vocabulary.is_tasks(word) or vocabulary.is_shared(word)
        return _Kind.EVERYDAY if is_known else _Kind.UNUSUAL
    if not word[1:] or any(term(lower, each) in ("", NOT) for each in languages):
        return _Kind.CAPITAL if is_named else _Kind.EVERYDAY
    if vocabulary.is_tasks(word):
        return _Kind.CAPITAL if is_named else _Kind.EVERYDAY
    dictionaries = list(map(_dictionary, languages))
    forms = {lower, regex.sub(r"^\w\w?'", "", lower)}  # l'eau
    forms |= {term(lower)} if lower.endswith(("ing", "ed")) else set()  # it lacks some of these
    lemmas = [lemma for each in dictionaries for form in forms if (lemma := each.get(form))]
    is_a_name = any(each.get(lower.title(), "")[:1].isupper() for each in dictionaries)
    is_a_name &= not (lemmas and lower in vocabulary.labels)  # the colour, and not Mr Brown
    if word.isupper() and not is_a_name and (lemmas or len(word) <= 4):
        return _Kind.CAPITAL
    if is_named or (is_a_name and not lemmas):
        return _Kind.UNUSUAL
    if vocabulary.is_shared(word) and (lemmas or vocabulary.language != ENGLISH):
        return _Kind.EVERYDAY
    if is_a_name or not lemmas:
        return _Kind.UNUSUAL
    return _Kind.RARE if lower in lemmas and word[2:] else _Kind.EVERYDAY


@cache
def _dictionary(language: str) -> Mapping[str, str]:
    """Return the lemma of each word form, in the case in which it is written. It may be empty."""
    from simplemma.strategies import DefaultDictionaryFactory

    with suppress(ValueError):
        return DefaultDictionaryFactory().get_dictionary(
            {"no": "nb", "hr": "hbs"}.get(language, language)
        )
    return {}
