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
# Words of grammar and time that the stop words lack.
_IN_NO_NAME = frozenset(
    """after again ago already because before each every last later me more my next now only our per
    please since still today tomorrow tonight until us we yesterday you your""".split()
)


@dataclass(frozen=True)
class Vocabulary:
    """What is known about words, besides the dictionary."""

    language: str
    is_tasks: Callable[[str], bool]  # the agent's own prompts or tools have it
    is_shared: Callable[[str], bool]  # several cases have it
    labels: Collection[str]  # whole expected answers, in lower case
    quantities: Collection[str] = ()  # the numbers that the case's calls take as arguments
    is_calculation: bool = False  # the case's answer is a number
    is_caseless: bool = False  # a user wrote the text all in one case, so nothing marks a name

    def knows(self, word: str) -> bool:
        return self.is_tasks(word) or self.is_shared(word)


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
    text: str


def unusual_phrases(text: str, vocabulary: Vocabulary) -> list[str]:
    """Return each run of unusual words, with the numbers and rare words that belong to it."""
    tokens = list(_tokens(text, vocabulary))
    kinds = [token.kind for token in tokens]
    gaps = [text[a.end : b.start] for a, b in pairwise(tokens)]
    for n, token in enumerate(tokens):
        is_apart = not text[: token.start][-1:].strip(" \n\"'(#,")  # unlike A1 and 10:30
        if token.kind == _Kind.NUMBER and is_apart and token.text not in vocabulary.quantities:
            for place in _street_at(n, tokens, gaps, vocabulary):
                kinds[place] = _Kind.UNUSUAL
    for n, gap in enumerate(gaps if vocabulary.is_caseless else ()):
        if gap == " " and all(_may_be_in_a_name(t.text, vocabulary) for t in tokens[n : n + 2]):
            kinds[n : n + 2] = [_Kind.UNUSUAL] * 2  # as in "penny baker"
    runs: list[list[_Token]] = []
    for token, kind, gap in zip(tokens, kinds, ["", *gaps], strict=False):
        token = token._replace(kind=kind)
        if not (runs and _goes_on(runs[-1], gap, token)):
            runs.append([])
        runs[-1].append(token)
    unusual = (run for run in runs if any(token.kind == _Kind.UNUSUAL for token in run))
    return [text[run[0].start : run[-1].end] for run in unusual]


def _may_be_in_a_name(word: str, vocabulary: Vocabulary) -> bool:
    """Return whether nothing shows a word to be the task's. An English name has no past tense."""
    word, language = word.lower(), vocabulary.language
    if word[0].isdecimal() or not _has_content(word, language) or vocabulary.knows(word):
        return False
    return language != ENGLISH or _dictionary(language).get(word, word) in (word, word[:-1])


def _has_content(word: str, language: str) -> bool:
    return bool(word[1:]) and word not in _IN_NO_NAME and term(word, language) not in ("", NOT)


def _street_at(n: int, tokens: list[_Token], gaps: list[str], vocabulary: Vocabulary) -> list[int]:
    """Return the places of the words that the number at `n` may be a house number of.

    Any words can name a street, so they stay only where the number is seen to be something else.
    """

    def are_known(places: list[int]) -> bool:
        return all(vocabulary.knows(tokens[place].text) for place in places)

    def is_inflected(place: int) -> bool:
        word = tokens[place].text.lower()
        return _dictionary(vocabulary.language).get(word, word).lower() != word

    if n and len(tokens[n - 1].text) == 1 and gaps[n - 1] == ". ":  # as in "д. 5"
        return [] if tokens[n - 1].kind == _Kind.NUMBER else [n - 1]
    before, after = (_words_beside(n, step, tokens, gaps, vocabulary.language) for step in (-1, 1))
    if vocabulary.language != ENGLISH:
        is_count = bool(after) and is_inflected(after[0])
        before = [] if are_known(before) and (is_count or not before[1:]) else before
        after = [] if (is_count and are_known(after[:1])) or not after[1:] else after
    elif after:
        plurals = [at for at in after if is_inflected(at) and tokens[at].text.endswith("s")]
        is_count = (
            not after[1:]
            or (plurals[:1] == after[:1] and (are_known(after[:1]) or is_inflected(after[1])))
            or (are_known(after) and (bool(plurals) or tokens[n].text == "1"))
        )
        before, after = [], [] if is_count else after
    else:  # as in "flat 3"
        is_label = before and tokens[before[0]].kind == _Kind.RARE
        before = before[:1] if is_label and not vocabulary.is_calculation else []
    return [] if are_known([n, *before, *after]) else [*before, *after]


def _words_beside(
    n: int, step: int, tokens: list[_Token], gaps: list[str], language: str
) -> list[int]:
    """Return the places of up to three words on one side, all with a capital or all with none.

    Outside English it is two, with any stop words between them, as in "avenida de la paz".
    """
    found: list[int] = []
    between: list[int] = []
    place, left = n + step, 3 if language == ENGLISH else 2
    while left and 0 <= place < len(tokens) and gaps[min(place, place - step)] in (" ", "-"):
        word = tokens[place].text
        if word[0].isdecimal() or word.lower() == word.upper():
            break
        if _has_content(word, language):
            is_name = step > 0 and word.istitle()  # "2 rue Voltaire"
            if found and word.islower() != tokens[found[0]].text.islower() and not is_name:
                break
            found, between, left = [*found, *between, place], [], left - 1
        elif language == ENGLISH or not found or between[1:]:
            break
        else:
            between.append(place)
        place += step
    return found


def _goes_on(run: list[_Token], gap: str, following: _Token) -> bool:
    pair = {run[-1].kind, following.kind}
    has_number = any(token.kind == _Kind.NUMBER for token in (*run, following))
    if _Kind.RARE in pair:  # with no capitals to go by, as in "ada moss" and "raj patel"
        is_lower = run[-1].text.islower() and following.text.islower()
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
            yield _Token(start, start := start + len(word), kind, word)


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
    if not is_named and (lower in _IN_NO_NAME or _lacks_an_apostrophe(lower)):
        return _Kind.EVERYDAY
    dictionaries = list(map(_dictionary, languages))
    forms = {lower, regex.sub(r"^\w\w?'", "", lower)}  # l'eau
    forms |= {term(lower)} if lower.endswith(("ing", "ed")) else set()  # it lacks some of these
    lemmas = [lemma for each in dictionaries for form in forms if (lemma := each.get(form))]
    is_a_name = any(each.get(lower.title(), "")[:1].isupper() for each in dictionaries)
    is_a_name &= not (lemmas and lower in vocabulary.labels)  # the colour, and not Mr Brown
    is_abbreviation = word.removesuffix("s").isupper() and word[1].isupper()
    if is_abbreviation and not is_a_name and (lemmas or len(word) <= 4):
        return _Kind.CAPITAL
    if is_named or (is_a_name and not lemmas):
        return _Kind.UNUSUAL
    if vocabulary.is_shared(word) and (lemmas or vocabulary.language != ENGLISH):
        return _Kind.EVERYDAY
    if is_a_name or not lemmas:
        return _Kind.UNUSUAL
    return _Kind.RARE if lower in lemmas and word[2:] else _Kind.EVERYDAY


def _lacks_an_apostrophe(word: str) -> bool:
    return word in ("im", "ive") or (word[3:] != "" and word[-2:] == "nt" and not term(word[:-2]))


@cache
def _dictionary(language: str) -> Mapping[str, str]:
    """Return the lemma of each word form, in the case in which it is written. It may be empty."""
    from simplemma.strategies import DefaultDictionaryFactory

    with suppress(ValueError):
        return DefaultDictionaryFactory().get_dictionary(
            {"no": "nb", "hr": "hbs"}.get(language, language)
        )
    return {}
