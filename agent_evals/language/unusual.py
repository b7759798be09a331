"""Find the phrases of a text that may be personal data, such as names and addresses.

A word is kept only on evidence that it is not personal. Adjacent words may be one name, so they
need more evidence, and are hidden together. Patterns of names and streets only ever hide more.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import accumulate, dropwhile

import regex

from agent_evals.language import lexicon
from agent_evals.language.detection import ENGLISH
from agent_evals.language.lexicon import is_frequent, is_name, role_of
from agent_evals.language.words import words

_TOKEN = regex.compile(r"\d+\p{Latin}*|[\p{L}\p{M}]+(?:['’]\p{L}+)?")
_STARTS_SENTENCE = regex.compile(r"(?:^|[.!?¿¡:\n\"“(\[*•]|- )[\s'‘]*$")
_INSIDE_A_NAME = regex.compile(r" ?|-")
_INSIDE_AN_ADDRESS = regex.compile(r"[.,]? ?#?|[/-]")
_TOWN = regex.compile(r", (\w+(?: \w+)?)(?= ?[,.;!?\n]|$)")

_INTRODUCING = ("article", "count")  # a count is one of the vocabulary's quantities
# These read the words' roles, with a comma for any punctuation between two words.
_ANY = "(?:word|verb|filler|street)"
_AFTER_TITLE = rf"title[ ,]\K{_ANY}(?: word)?"  # mr best
_STREETS = (
    rf"(?:number|count)(?: {_ANY}){{0,3}} street(?: (?:word|verb)(?! ))?",  # 12 high street
    rf"(?<!(?:article|word) )(?:word )?{_ANY} street(?!(?: article)? word)",  # new road
    rf"(?:rue|(?<=number )street)(?: grammar){{0,2}}(?: {_ANY}){{1,2}}",  # rue du four
    rf"number article word(?! {_ANY})",  # 3 the maltings
)
_LABEL = r"(?<!article )(?:word|filler|street) number(?! word| filler)"  # flat 3


@dataclass(frozen=True)
class Vocabulary:
    """What is known about the words of a text, besides the dictionary."""

    language: str
    is_tasks: Callable[[str], bool]  # the agent's own prompts or tools have it
    is_shared: Callable[[str], bool]  # several people use it
    is_topic: Callable[[str], bool]  # and they expect the same, as with a product
    labels: Collection[str]  # whole expected answers, in lower case
    quantities: Collection[str] = ()  # the numbers that are known to count something
    is_users: bool = False  # a user wrote the text, and may have given a name no capital
    is_general: bool = False  # the text is a question about the world, or the answer to one

    def knows(self, word: str) -> bool:
        return self.is_tasks(word) or self.is_shared(word)


@dataclass(eq=False)
class _Word:
    text: str
    lower: str
    start: int
    gap: str  # the text between it and the word before
    is_named: bool  # it has a capital, and does not start a sentence
    role: str
    hidden_as: str = ""

    @property
    def is_apart(self) -> bool:
        return self.gap not in (" ", "-")

    @property
    def is_caseless(self) -> bool:
        return self.lower == self.text.upper()


def unusual_phrases(text: str, vocabulary: Vocabulary) -> Iterator[tuple[str, str]]:
    """Yield the kind and the text of each run of words that may be personal."""
    every = list(_words(text, vocabulary))
    for before, phrase in _phrases(every):
        _hide_unknown(phrase, before, vocabulary)
    marked = [("name", found) for found in _matching(_AFTER_TITLE, every)]
    marked += [("address", found) for street in _STREETS for found in _matching(street, every)]
    for label, number in _matching(_LABEL, every):
        if not (vocabulary.knows(label.lower) or lexicon.is_inflected(label.lower)):
            marked.append(("address", [label, number]))
    for kind, found in marked:
        for word in found:
            word.hidden_as = kind
    for run in _runs(every, text):
        kinds = {word.hidden_as or (word.role == "number" and "address") for word in run}
        kind = next(each for each in ("address", "name", "value") if each in kinds)
        yield kind, text[run[0].start : run[-1].start + len(run[-1].text)]


def _matching(pattern: str, every: list[_Word]) -> Iterator[list[_Word]]:
    roles = "".join(("," if word.is_apart else " ") + word.role for word in every)
    counted = list(accumulate(sign in " ," for sign in roles))
    for found in regex.finditer(pattern, roles):
        yield every[counted[found.start()] - 1 : counted[found.end() - 1]]


def _phrases(every: list[_Word]) -> Iterator[tuple[list[_Word], list[_Word]]]:
    """Yield each run of words that could be one name, after what leads up to it.

    That is the last word of grammar or number, and the words since.
    """
    before: list[_Word] = []
    phrase: list[_Word] = []
    for word in every:
        is_part = word.role in ("word", "street", "rue")
        if phrase and (word.is_apart or not is_part or word.is_named != phrase[-1].is_named):
            yield before, phrase
            before, phrase = before + phrase, []
        if word.is_apart or word.role in (*_INTRODUCING, "grammar", "number"):
            before = []
        (phrase if is_part else before).append(word)
        if word.role in ("verb", "filler"):
            yield [], [word]
    yield before, phrase


def _hide_unknown(phrase: list[_Word], before: list[_Word], vocabulary: Vocabulary) -> None:
    """Hide the words that lack evidence, with those that may be the rest of the same name."""
    lead = before[-1].role if before else ""
    unknown = {word for word in phrase if not _is_impersonal(word, lead, vocabulary)}
    names = unknown | {word for word in phrase if is_name(word.lower, vocabulary.language)}
    if len(names) > 1 and not all(vocabulary.is_tasks(word.lower) for word in names):
        unknown = names  # two names are a person's, however many cases share them
    else:
        unknown = {word for word in unknown if not vocabulary.is_topic(word.text)}
    others = [word for word in phrase if not vocabulary.is_tasks(word.lower)]
    rare = [word for word in others if not vocabulary.is_shared(word.lower)]
    if unknown:
        is_one_name = len(phrase) <= 3 and lead != "article" and not phrase[0].is_caseless
        beside = dropwhile(lambda word: is_frequent(word.lower), others if is_one_name else rare)
        for word in (*unknown, *beside):
            word.hidden_as = "value" if not phrase[1:] and word.text.islower() else "name"
    elif vocabulary.is_users and others[1:] and others == phrase and _is_bare([*before, *phrase]):
        # Any two words can be a name or a street, so here the dictionary is no evidence.
        for word in [] if any(is_frequent(word.lower) for word in phrase) else rare:
            word.hidden_as = "value"


def _is_bare(said: list[_Word]) -> bool:
    """Return whether a name could stand there, unlike in "my gift card" or "Mention gift cards"."""
    starts_sentence = said[0].text.istitle() and not said[0].is_named
    return said[0].role == "grammar" or not (starts_sentence or said[0].role in _INTRODUCING)


def _is_impersonal(word: _Word, lead: str, vocabulary: Vocabulary) -> bool:
    """Return whether the word is known not to be personal. `lead` is the previous word's role."""
    language, lower = vocabulary.language, word.lower
    if vocabulary.is_tasks(lower) or (vocabulary.is_general and lexicon.is_famous(lower)):
        return True
    if word.is_caseless:  # so no dictionary marks the names
        return vocabulary.is_shared(lower)
    is_listed, is_a_name = lexicon.is_word(lower, language), is_name(lower, language)
    is_a_name &= not (is_listed and lower in vocabulary.labels)  # the colour, and not Mr Brown
    if word.text.removesuffix("s").isupper() and not is_a_name and (is_listed or len(lower) <= 4):
        return True  # an abbreviation
    if word.is_named or (is_listed and not is_a_name):
        return not word.is_named
    # Several cases may share a name, so they count only where it is seen to be used as a word.
    if language == ENGLISH:
        is_used_as_word = is_listed and not (vocabulary.is_users and lexicon.is_persons_name(lower))
    else:  # its dictionary is small or missing
        is_used_as_word = not is_a_name and (word.text.islower() or not lexicon.lemmas(language))
    return (is_used_as_word or lead in (*_INTRODUCING, "number")) and vocabulary.is_shared(lower)


def _runs(every: list[_Word], text: str) -> list[list[_Word]]:
    """Join the hidden words with each other, and with the numbers, initials and towns beside."""
    runs: list[list[_Word]] = [[]]
    for word in every:
        is_address = any(w.role == "number" or w.hidden_as == "address" for w in runs[-1])
        if is_address and any(w.hidden_as for w in runs[-1]) and _may_be_a_town(word, text):
            word.hidden_as = "address"
        belongs = word.hidden_as or word.is_named or word.role in ("number", "letter")
        separator = _INSIDE_AN_ADDRESS if is_address or word.role == "number" else _INSIDE_A_NAME
        if not (belongs and separator.fullmatch(word.gap)):
            runs.append([])
        runs[-1] += [word] if belongs else []
    return [run for run in runs if any(word.hidden_as for word in run)]


def _may_be_a_town(word: _Word, text: str) -> bool:
    """Return whether it is one of a word or two that a comma sets apart, none of them frequent."""
    line = _TOWN.match(text, max(text.rfind(",", 0, word.start), 0))
    said = line[1].lower().split() if line and word.start < line.end() else []
    return bool(said) and word.role != "grammar" and not any(map(is_frequent, said))


def _words(text: str, vocabulary: Vocabulary) -> Iterator[_Word]:
    if text.isupper() and len(text.split()) > 4 and len(text.lower()) == len(text):
        text = text.lower()  # its capitals mark nothing
    end = 0
    for found in _TOKEN.finditer(text):
        start, whole = found.start(), regex.sub(r"['’](?:s|m|d|ll|re|ve)$", "", found[0])
        lead = text[max(start - 8, 0) : start]
        parts = words(whole) if whole.lower() == whole.upper() else []
        for word in parts if "".join(parts) == whole else [whole]:
            lower, gap = word.lower().replace("’", "'"), text[end:start]
            is_named = word[0].isupper() and word != "I" and not _STARTS_SENTENCE.search(lead)
            role = "count" if word in vocabulary.quantities else role_of(lower, vocabulary.language)
            if is_named and (role in ("verb", "filler") or lower in ("will", "may")):
                role = "word"
            elif lower == "is" and lead.lower().endswith("my name "):
                role = "title"
            yield _Word(word, lower, start, gap, is_named, role)
            start = end = start + len(word)
