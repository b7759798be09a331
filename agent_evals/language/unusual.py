"""Find the phrases of a text that are not made of everyday words, such as names and addresses."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from itertools import pairwise

import regex

from agent_evals.language.detection import ENGLISH
from agent_evals.language.lexicon import is_frequent, is_grammar, is_name, lemmas
from agent_evals.language.words import NOT, term, words

_TOKEN = regex.compile(r"\d+[A-Za-z]?(?![\d\p{Latin}])|\d+\p{Latin}+|[\p{L}\p{M}]+(?:['’]\p{L}+)?")
_STARTS_SENTENCE = regex.compile(r"(?:^|[.!?¿¡:\n\"“(\[*•]|- )[\s'‘]*$")
_INSIDE_A_NAME = regex.compile(r" ?|-")
_INSIDE_AN_ADDRESS = regex.compile(r"[.,]? ?#?|[/-]")
_LINE_OF_AN_ADDRESS = regex.compile(r", (\w+(?: \w+)?)(?= ?[,.;!?\n]|$)")


@dataclass(frozen=True)
class Vocabulary:
    """What is known about words, besides the dictionary."""

    language: str
    is_tasks: Callable[[str], bool]  # the agent's own prompts or tools have it
    is_shared: Callable[[str], bool]  # several people use it
    labels: Collection[str]  # whole expected answers, in lower case
    quantities: Collection[str] = ()  # the numbers that the case's calls take as arguments
    is_calculation: bool = False  # the case's answer is a number
    is_caseless: bool = False  # a user wrote the text all in one case, so nothing marks a name

    def knows(self, word: str) -> bool:
        return self.is_tasks(word) or self.is_shared(word)


class _Kind(Enum):
    EVERYDAY = auto()
    CAPITAL = auto()  # harmless alone, such as an initial or an abbreviation
    UNUSUAL = auto()
    NUMBER = auto()


@dataclass
class _Token:
    start: int
    end: int
    kind: _Kind
    text: str
    gap: str  # the text between it and the token before


def unusual_phrases(text: str, vocabulary: Vocabulary) -> list[str]:
    """Return each run of unusual words, with the numbers and other words that belong to it."""
    tokens = list(_tokens(text, vocabulary))
    personal = [
        each for pair in pairwise(tokens) if _is_full_name(pair, vocabulary) for each in pair
    ]
    personal += [each for n in range(len(tokens)) for each in _street_at(n, tokens, vocabulary)]
    for token in personal:
        token.kind = _Kind.UNUSUAL
    runs: list[list[_Token]] = [[]]
    for token in tokens:
        kinds = {each.kind for each in runs[-1]}
        if {_Kind.NUMBER, _Kind.UNUSUAL} <= kinds and _may_be_a_town(token, text, vocabulary):
            token.kind = _Kind.UNUSUAL
        separator = _INSIDE_AN_ADDRESS if _Kind.NUMBER in (*kinds, token.kind) else _INSIDE_A_NAME
        if _Kind.EVERYDAY in (*kinds, token.kind) or not separator.fullmatch(token.gap):
            runs.append([])
        runs[-1].append(token)
    unusual = (run for run in runs if any(token.kind == _Kind.UNUSUAL for token in run))
    return [text[run[0].start : run[-1].end] for run in unusual]


def _is_full_name(pair: tuple[_Token, _Token], vocabulary: Vocabulary) -> bool:
    """Return whether two words may be one name. Two names are, however many cases share them."""
    language, said = vocabulary.language, [token.text.lower() for token in pair]
    if pair[1].gap != " " or any(not w[0].islower() or is_grammar(w, language) for w in said):
        return False
    everyday = [token.text.lower() for token in pair if token.kind != _Kind.UNUSUAL]
    if all(is_name(word, language) for word in everyday):
        return not all(map(vocabulary.is_tasks, said))
    is_open = vocabulary.is_caseless or (not everyday[1:] and all(t.text.islower() for t in pair))
    return is_open and not any(  # an English name may be a plural, but it has no past tense
        vocabulary.knows(word)
        or is_frequent(word)
        or (language == ENGLISH and _is_inflected(word, language) and not word.endswith("s"))
        for word in everyday
    )


def _is_inflected(word: str, language: str) -> bool:
    return lemmas(language).get(word.lower(), word).lower() != word.lower()


def _street_at(n: int, tokens: list[_Token], vocabulary: Vocabulary) -> list[_Token]:
    """Return the words that the token at `n` may be the house number of.

    Any words can name a street, so they stay only where the number is seen to be something else.
    """

    def are_known(some: list[_Token]) -> bool:
        return all(vocabulary.knows(token.text) for token in some)

    number, language = tokens[n], vocabulary.language
    is_apart = not number.gap[-1:].strip(" \n\"'(#,") and (number.gap or not n)  # unlike A1, 10:30
    if number.kind != _Kind.NUMBER or not is_apart or number.text in vocabulary.quantities:
        return []
    if n and len(tokens[n - 1].text) == 1 and number.gap == ". ":  # as in "д. 5"
        return [] if tokens[n - 1].kind == _Kind.NUMBER else [tokens[n - 1]]
    before, after = (_words_beside(n, step, tokens, language) for step in (-1, 1))
    plural = [_is_inflected(token.text, language) for token in after]
    frequent = [is_frequent(token.text) for token in after]
    is_count = not after[1:] or all(frequent) or (plural[0] and are_known(after[:1]))
    if language == ENGLISH:  # only a label comes before its number, as in "flat 3"
        is_label = before and not after and not _is_inflected(before[0].text, language)
        before = before[:1] if is_label and not vocabulary.is_calculation else []
        is_count = is_count or (plural[0] and frequent[1] and not is_name(after[0].text[:-1]))
        is_count = is_count or (are_known(after) and (any(plural) or number.text == "1"))
    before = [] if are_known(before) and (any(plural[:1]) or not before[1:]) else before
    return before if is_count else [*before, *after]


def _words_beside(n: int, step: int, tokens: list[_Token], language: str) -> list[_Token]:
    """Return three words after it or two before, all with a capital or all with none.

    Outside English there may be stop words between them, as in "avenida de la paz".
    """
    found: list[_Token] = []
    between: list[_Token] = []
    place, left = n + step, 3 if step > 0 else 2
    while left and 0 <= place < len(tokens) and tokens[max(place, place - step)].gap in (" ", "-"):
        token, word = tokens[place], tokens[place].text
        if token.kind == _Kind.NUMBER or word.lower() == word.upper():
            break
        if not is_grammar(word.lower(), language):
            is_named = step > 0 and word.istitle()  # "2 rue Voltaire"
            if found and word.islower() != found[0].text.islower() and not is_named:
                break
            found, between, left = [*found, *between, token], [], left - 1
        elif language == ENGLISH or not found or between[1:]:
            break
        else:
            between.append(token)
        place += step
    return found


def _may_be_a_town(token: _Token, text: str, vocabulary: Vocabulary) -> bool:
    """Return whether it is one of a word or two that a comma sets apart, none of them frequent."""
    line = _LINE_OF_AN_ADDRESS.match(text, max(text.rfind(",", 0, token.start), 0))
    said = line[1].lower().split() if line and token.end <= line.end() else []
    return bool(said) and not any(
        is_frequent(w) or is_grammar(w, vocabulary.language) for w in said
    )


def _tokens(text: str, vocabulary: Vocabulary) -> Iterator[_Token]:
    if text.isupper() and len(text.split()) > 4 and len(text.lower()) == len(text):
        text = text.lower()  # its capitals mark nothing
    end = 0
    for found in _TOKEN.finditer(text):
        start, whole = found.start(), regex.sub(r"['’](?:s|m|d|ll|re|ve)$", "", found[0])
        is_first = bool(_STARTS_SENTENCE.search(text[max(start - 8, 0) : start]))
        parts = words(whole) if whole.lower() == whole.upper() else []
        for word in parts if "".join(parts) == whole else [whole]:
            gap, end = text[end:start], start + len(word)
            yield _Token(start, end, _kind_of(word, is_first, vocabulary), word, gap)
            start = end


def _kind_of(word: str, is_first: bool, vocabulary: Vocabulary) -> _Kind:
    if word[0].isdecimal():
        return _Kind.NUMBER if regex.fullmatch(r"\d+\D?", word) else _Kind.CAPITAL
    languages, lower = {ENGLISH, vocabulary.language}, word.lower().replace("’", "'")
    is_named = word[0].isupper() and not is_first and word != "I"
    is_safe = vocabulary.is_tasks(word) or any(term(lower, each) in ("", NOT) for each in languages)
    if lower == word.upper():  # a script with no capitals, so no dictionary marks its names
        return _Kind.EVERYDAY if is_safe or vocabulary.is_shared(word) else _Kind.UNUSUAL
    if is_safe or not word[1:] or (is_grammar(lower, ENGLISH) and not is_named):
        return _Kind.CAPITAL if is_named else _Kind.EVERYDAY
    forms = {lower, regex.sub(r"^\w\w?'", "", lower)}  # l'eau
    forms |= {term(lower)} if lower.endswith(("ing", "ed")) else set()  # it lacks some of these
    is_word = is_frequent(lower) or any(f in lemmas(each) for each in languages for f in forms)
    is_a_name = is_name(lower, vocabulary.language)
    is_a_name &= not (is_word and lower in vocabulary.labels)  # the colour, and not Mr Brown
    is_abbreviation = word.removesuffix("s").isupper() and word[1].isupper()
    if is_abbreviation and not is_a_name and (is_word or len(word) <= 4):
        return _Kind.CAPITAL
    if is_word:
        is_everyday = not is_a_name or vocabulary.is_shared(word)
    else:  # outside English the dictionary is small or missing, so what people share adds to it
        may_be_one = not is_a_name and (word.islower() or not lemmas(vocabulary.language))
        is_everyday = may_be_one and vocabulary.language != ENGLISH and vocabulary.is_shared(word)
    return _Kind.EVERYDAY if is_everyday and not is_named else _Kind.UNUSUAL
