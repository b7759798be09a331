"""What dictionaries and word frequencies say about a word, which is given in lower case."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache

import regex

from agent_evals.language.detection import ENGLISH
from agent_evals.language.words import NOT, term

# An "article" is any word that no name follows. The stop words lack those under "grammar".
_MARKERS = {
    "article": "a an the my your our his their i we you they how please pls",
    "grammar": "since upon within across along beside near instead rather although though",
    "title": "mr mrs ms miss dr",
    "street": """street st road rd avenue ave lane drive way close court place square row walk
        terrace crescent gardens grove park view parade mews farm cottage boulevard blvd
        straße strasse weg gasse platz straat markt gracht""",
    "rue": """rue allée chemin impasse quai calle avenida plaza paseo camino via viale corso piazza
        rua praça travessa улица улицу улице проспект""",  # these come before a street's name
}
_ROLES = {word: role for role, listed in _MARKERS.items() for word in listed.split()}


@cache
def lemmas(language: str) -> Mapping[str, str]:
    """Return the lemma of each word form, in the case in which it is written. It may be empty."""
    from simplemma.strategies import DefaultDictionaryFactory

    with suppress(ValueError):
        code = {"no": "nb", "hr": "hbs"}.get(language, language)
        return DefaultDictionaryFactory().get_dictionary(code)
    return {}


def is_word(word: str, language: str) -> bool:
    """Return whether this language's dictionary or the English one has it in lower case."""
    forms = {word, regex.sub(r"^\w\w?'", "", word)}  # l'eau
    forms |= {term(word)} if word.endswith(("ing", "ed")) else set()  # it lacks some of these
    return any(form in lemmas(each) for each in (language, ENGLISH) for form in forms)


@cache
def _commonest(**sizes: int) -> frozenset[str]:
    """Return the first words of zxcvbn's lists. A word is only in the list where it ranks best."""
    from zxcvbn.frequency_lists import FREQUENCY_LISTS

    return frozenset(w.replace("'", "") for k, n in sizes.items() for w in FREQUENCY_LISTS[k][:n])


def is_frequent(word: str) -> bool:
    return word in _commonest(us_tv_and_film=500, english_wikipedia=100)


def is_famous(word: str) -> bool:
    """Return whether it is frequent in an encyclopaedia, as a country is, and no first name."""
    return word in _commonest(english_wikipedia=5000)


def is_name(word: str, language: str = ENGLISH) -> bool:
    """Return whether it is more often a name than a word, or a dictionary has it with a capital."""
    is_capital = any(
        lemmas(each).get(word.title(), "")[:1].isupper() for each in (ENGLISH, language)
    )
    return is_capital or is_persons_name(word)


def is_persons_name(word: str) -> bool:
    return word in _commonest(female_names=4000, male_names=1000, surnames=2000)


def is_inflected(word: str) -> bool:
    return lemmas(ENGLISH).get(word, word).lower() != word


def role_of(word: str, language: str) -> str:
    """Return the part that a word plays in a sentence. Only a plain "word" can be any name."""
    if word[0].isdecimal() or (language == ENGLISH and term(word).isdecimal()):
        return "number"
    if word in _ROLES and (word, language) != ("via", ENGLISH):
        return _ROLES[word]
    if term(word, language) in ("", NOT) or word in _grammar():
        return "grammar"
    if not word[1:] and word != word.upper():
        return "letter"
    if word in _commonest(us_tv_and_film=500):
        return "filler"  # such as "need" or "today"
    # An English name may be a plural, but it has no tense and is no adverb.
    is_verb = (is_inflected(word) and not word.endswith("s")) or word.endswith("ly")
    return "verb" if language == ENGLISH and is_verb and not is_name(word) else "word"


@cache
def _grammar() -> frozenset[str]:
    """Return the English stop words, also as they are typed with no apostrophe."""
    from bm25s.stopwords import STOPWORDS_EN_PLUS as LISTED

    whole = [word for word in LISTED if f"{word}'t" not in LISTED]  # it lists "don" and "haven" too
    short = {word + ending for word in whole for ending in ("s", "m", "ve", "ll", "re")}
    short &= _commonest(us_tv_and_film=500)
    typed = [word.replace("'", "") for word in whole]
    return frozenset([*whole, *typed, *(word for word in short if word not in lemmas(ENGLISH))])
