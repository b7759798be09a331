"""Find a phrase in a reply, as a person would read the reply."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import regex
import Stemmer

from agent_evals.core.trace import Trace
from agent_evals.core.values import quote
from agent_evals.language.detection import ENGLISH, NAMES, language_of
from agent_evals.language.markdown import without_markup
from agent_evals.language.normalize import StringRule, normalise, plain_punctuation, searchable
from agent_evals.traces.schemas import search

# Signs that a forbidden phrase was meant as a pattern or a list.
_REGEX = re.compile(r"\\[bdsw]|\.[*+]|\(\?|\[\w-\w|\A\^")
_IN_SLASHES = re.compile(r"/(.+)/i?")
_WILDCARD = re.compile(r"([^*]+\w)\*|\*(\w+)")
_SEPARATOR = re.compile(r"(?<=\w) ?\| ?(?=\w)|\n")

_TURKISH = str.maketrans("İI", "iı")

_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4})+|\\["\\/bfnrt]')
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"?')
_NESTING = 3  # JSON in a string of JSON is escaped once more

# Scripts in which nothing marks where a word starts. Korean runs its compounds together.
_UNSPACED = "Han Hiragana Katakana Hangul Thai Lao Khmer Myanmar Tibetan".split()
_LETTER = r"[[\p{L}\p{M}]--[" + "".join(rf"\p{{scx={name}}}" for name in _UNSPACED) + "]]"
# Arabic and Hebrew attach articles and prepositions to the front of a word.
_PARTICLES = rf"(?<!{_LETTER})(?:[وف]?[بكلس]?(?:ال|ل)?|[והבכלמש]{{1,4}})"
_MID_WORD = regex.compile(rf"(?<={_LETTER})(?<!{_PARTICLES})(?:{_LETTER}|\d)", regex.V1)
_WORD_END = regex.compile(rf"(?<=({_LETTER}+))({_LETTER}+)", regex.V1)

_NUMBER = regex.compile(
    r"""
    (?: (?<![\w)\]%-]) [-−] \p{Sc}? | (?<=\p{scx=Han}|\p{scx=Hiragana}) [-−] )?
    (?: (?<![\w.)\]]) \. )?
    \d+ (?: [.,٫٬．]\d+ | ['\u00a0\u202f\u2009]\d{3}(?!\d) )*
    """,
    regex.VERBOSE,
)
_GROUPED = re.compile(r"\D*\d{1,3}(?:,\d{2,3})*,\d{3}(?:\.\d+)?")
_ZERO_DECIMALS = re.compile(r"\D*\d+(?:,\d{3})*(?:([.,]00?)|\.\d\d?(0))")
_LONG_NUMBER = re.compile(r"(?<![\w.,])[1-9](?:\d{3,}|\d{0,2}(?:,\d{3})+)(?![\d,])")
_HAN_DIGIT, _HAN_POWER = r"[\d〇零一二三四五六七八九两兩]", "[十百千万萬亿億]"
_MID_HAN_NUMBER = re.compile(
    f"(?<={_HAN_DIGIT}){_HAN_POWER}|(?<={_HAN_POWER})(?:{_HAN_DIGIT}|{_HAN_POWER})"
)


def is_blank(text: str) -> bool:
    return not plain_punctuation(text).strip()


def unescapings(text: str) -> list[str]:
    """Return the text, then the same with each level of JSON's escapes undone."""
    found = [text]
    while len(found) <= _NESTING and (plainer := _unescaped(found[-1])) != found[-1]:
        found.append(plainer)
    return found


def _unescaped(text: str) -> str:
    return _ESCAPES.sub(lambda escape: json.loads(f'"{escape[0]}"'), text)


def _with_displayed(texts: list[str]) -> list[str]:
    """Return the texts, also as Markdown displays them, so that bold splits no phrase."""
    return list(dict.fromkeys([*texts, *map(without_markup, texts)]))


def _casings(text: str, rule: StringRule) -> list[str]:
    """Return the text, and its Turkish form if that differs. Turkish pairs İ with i."""
    turkish = text if rule == "exact" else text.translate(_TURKISH)
    return [text] if turkish == text else [text, turkish]


def _regrouped(number: re.Match[str]) -> str:
    """Write 1500 as 1,500, and 1,500 as 1500."""
    return number[0].replace(",", "") if "," in number[0] else f"{int(number[0]):,}"


def _is_inflection(word: str, ending: str, text: str) -> bool:
    """Return whether the ending inflects the word, as in "refund-ed" but not in "no-w"."""

    def has_same_stem(language: str) -> bool:
        name = NAMES[language].lower()
        if name not in Stemmer.algorithms():
            return False
        stem, longer_stem = Stemmer.Stemmer(name).stemWords([word.lower(), (word + ending).lower()])
        return longer_stem in (stem, word.lower())

    if word.isascii() and has_same_stem(ENGLISH):
        return True
    language = language_of(text) or (ENGLISH if text.isascii() else None)
    if language == ENGLISH:
        return False
    # Many languages have no stemmer, or one that knows only some of their endings.
    is_short_ending = len(word) >= 4 and len(ending) <= 3
    return is_short_ending or (language is not None and has_same_stem(language))


class SearchableReply:
    """One reply, to be searched for any number of phrases."""

    def __init__(self, text: str, rule: StringRule) -> None:
        self._text, self._rule = text, rule

    def holds(self, phrase: str) -> bool:
        """Return whether the phrase is anywhere in the reply, even inside a word."""
        return any(form in text for form in self._forms(phrase) for text in self._every_spelling)

    def says(self, phrase: str) -> bool:
        """Return whether the reply has the phrase as whole words. The last may be inflected."""
        spellings = self._unescaped_spellings + (self._read(self._text) if "\\" in phrase else [])
        written = {
            phrase,
            _LONG_NUMBER.sub(_regrouped, phrase) if self._rule != "exact" else phrase,
        }
        forms = [form for each in written for form in self._forms(each)]
        return any(each.has_at_edges(form) for form in forms for each in spellings)

    def _forms(self, phrase: str) -> list[str]:
        return [searchable(cased, self._rule) for cased in _casings(phrase, self._rule)]

    def _read(self, text: str) -> list["_Spelling"]:
        return [_Spelling(cased, self._rule) for cased in _casings(text, self._rule)]

    @cached_property
    def _every_spelling(self) -> list[str]:
        texts = _with_displayed(unescapings(self._text))
        return [form for text in texts for form in self._forms(text)]

    @cached_property
    def _unescaped_spellings(self) -> list["_Spelling"]:
        r"""Return the reply with escapes inside quotes undone, so `"\nobody"` does not say "no"."""
        text = _JSON_STRING.sub(lambda string: _unescaped(string[0]), self._text)
        levels = [text] if text == self._text else unescapings(text)
        return [each for level in _with_displayed(levels) for each in self._read(level)]


class _Spelling:
    """One normalised form of a reply, which knows where its words and numbers start and end."""

    def __init__(self, text: str, rule: StringRule) -> None:
        self._text, self._rule, self._searched = text, rule, searchable(text, rule)

    @cached_property
    def _punctuated(self) -> str:
        """Return the text with its punctuation and single spaces, which may group digits."""
        if self._rule == "exact":
            return self._searched
        return normalise(re.sub(r"\s{2,}", " ", plain_punctuation(self._text)), "casefold")

    def has_at_edges(self, phrase: str) -> bool:
        at = self._searched.find(phrase)
        while at >= 0:
            start, end = self._place(at), self._place(at + len(phrase) - 1) + 1
            if not (self._cuts_a_word(start, end) or self._cuts_a_number(start, end)):
                return True
            at = self._searched.find(phrase, at + 1)
        return False

    def _place(self, index: int) -> int:
        return self._loose_positions[index] if self._rule == "loose" else index

    @cached_property
    def _loose_positions(self) -> list[int]:
        """Return the position in `_punctuated` of each character that the loose rule kept."""
        marked, places = re.sub(r"\s", " ", self._punctuated), [-1]
        for character in self._searched:
            places.append(marked.index(character, places[-1] + 1))
        return places[1:]

    def _cuts_a_word(self, start: int, end: int) -> bool:
        if _MID_WORD.match(self._punctuated, start):
            return True
        rest = _WORD_END.match(self._punctuated, end)
        return bool(rest and not _is_inflection(rest[1][start - end :], rest[2], self._text))

    def _cuts_a_number(self, start: int, end: int) -> bool:
        text = self._punctuated
        if _MID_HAN_NUMBER.match(text, start) or _MID_HAN_NUMBER.match(text, end):
            return True
        if not any(map(str.isdecimal, text[start:end])):
            return False
        no_start, no_end = self._inside_numbers
        return start in no_start or end in no_end

    @cached_property
    def _inside_numbers(self) -> tuple[set[int], set[int]]:
        """Return where a phrase cannot start, and where it cannot end. 5 does match in 5.00."""
        no_start, no_end = set[int](), set[int]()
        for start, end in _numbers(self._punctuated):
            inside = set(range(start + 1, end))
            zeros = _ZERO_DECIMALS.fullmatch(self._punctuated, start, end)
            no_start |= inside
            no_end |= inside - {max(zeros.start(1), zeros.start(2)), end - 1} if zeros else inside
        return no_start, no_end


def _numbers(text: str) -> Iterator[tuple[int, int]]:
    """Yield the span of each number. 1,500 and 3,5 are numbers; 1,2,3 and [1,2] are lists."""
    for number in _NUMBER.finditer(text):
        start, parts = number.start(), number[0].split(",")
        is_list = len(parts) > 2 and not _GROUPED.fullmatch(number[0])
        if not is_list and text[start - 1 : start] + text[number.end() : number.end() + 1] != "[]":
            parts = [number[0]]
        for part in parts:
            yield start, start + len(part)
            start += len(part) + 1


def why_phrase_is_in_doubt(phrases: Sequence[str], trace: Trace) -> str | None:
    """Return a message if a forbidden phrase would match a reply as a pattern or as a list."""
    for phrase in phrases:
        parts = _parts_of(phrase)
        slashed = _IN_SLASHES.fullmatch(phrase)
        pattern = slashed[1] if slashed else phrase if _REGEX.search(phrase) else None
        for _, reply in trace.replies if parts or pattern else ():
            said = next(filter(SearchableReply(reply, "casefold").holds, parts), None)
            if said:
                return (
                    f"no reply says {quote(phrase)} as it is written, but one says {quote(said)}; "
                    "give plain phrases as a list, or use `rules` to match the exact text"
                )
            with suppress(regex.error):
                if pattern and search(f"(?i){pattern}", reply):
                    return (
                        f"{quote(phrase)} is looked for as plain text, but a reply matches it as "
                        "a regular expression; use `rules` with `output.matches(...)`"
                    )
    return None


def _parts_of(phrase: str) -> list[str]:
    """Return the phrases that were meant if this one is a list or has a wildcard."""
    if wildcard := _WILDCARD.fullmatch(phrase):
        return [wildcard[1] or wildcard[2]]
    parts = [part.strip() for part in _SEPARATOR.split(phrase) if part.strip()]
    return parts if parts != [phrase] and _SEPARATOR.search(phrase) else []
