"""What dictionaries and word frequencies say about a word, which is given in lower case."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache

from agent_evals.language.detection import ENGLISH
from agent_evals.language.words import NOT, term


@cache
def lemmas(language: str) -> Mapping[str, str]:
    """Return the lemma of each word form, in the case in which it is written. It may be empty."""
    from simplemma.strategies import DefaultDictionaryFactory

    with suppress(ValueError):
        code = {"no": "nb", "hr": "hbs"}.get(language, language)
        return DefaultDictionaryFactory().get_dictionary(code)
    return {}


@cache
def _commonest(**sizes: int) -> frozenset[str]:
    """Return the tops of zxcvbn's lists. It has each word only in the one that ranks it highest."""
    from zxcvbn.frequency_lists import FREQUENCY_LISTS

    return frozenset(w.replace("'", "") for k, n in sizes.items() for w in FREQUENCY_LISTS[k][:n])


def is_frequent(word: str) -> bool:
    return word in _commonest(us_tv_and_film=500, english_wikipedia=100)


def is_name(word: str, language: str = ENGLISH) -> bool:
    """Return whether it is more often a name than a word, or a dictionary has it with a capital."""
    is_capital = any(
        lemmas(each).get(word.title(), "")[:1].isupper() for each in (ENGLISH, language)
    )
    return is_capital or word in _commonest(female_names=4000, male_names=1000, surnames=2000)


def is_grammar(word: str, language: str) -> bool:
    """Return whether it is a stop word or a negation, even one that lacks its apostrophe."""
    from bm25s.stopwords import STOPWORDS_EN_PLUS as LISTED

    is_half = f"{word}'t" in LISTED  # it lists "don" and "haven" too
    is_listed = language == ENGLISH and (word in LISTED or f"{word[:-1]}'t" in LISTED)
    return not word[1:] or term(word, language) in ("", NOT) or (is_listed and not is_half)
