"""Detect the language of a text, as an ISO 639-1 code."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice

from agent_evals.core.trace import Trace

ENGLISH = "en"
SAMPLE = 800  # characters that are enough to tell by
LEAD_OVER_ENGLISH = 15  # in log-probability; lists, code and names get less in any language

NAMES = dict(
    pair.split(":")
    for pair in """af:Afrikaans am:Amharic ar:Arabic az:Azerbaijani bg:Bulgarian bn:Bengali
    ca:Catalan cs:Czech da:Danish de:German el:Greek en:English es:Spanish et:Estonian eu:Basque
    fa:Persian fi:Finnish fr:French ga:Irish gu:Gujarati he:Hebrew hi:Hindi hr:Croatian
    hu:Hungarian hy:Armenian id:Indonesian is:Icelandic it:Italian ja:Japanese ka:Georgian
    kk:Kazakh km:Khmer kn:Kannada ko:Korean lo:Lao lt:Lithuanian lv:Latvian ml:Malayalam
    mn:Mongolian mr:Marathi ms:Malay my:Burmese ne:Nepali nl:Dutch no:Norwegian or:Odia pa:Punjabi
    pl:Polish pt:Portuguese ro:Romanian ru:Russian si:Sinhala sk:Slovak sl:Slovene sq:Albanian
    sr:Serbian sv:Swedish sw:Swahili ta:Tamil te:Telugu th:Thai tl:Tagalog tr:Turkish uk:Ukrainian
    ur:Urdu vi:Vietnamese zh:Chinese""".split()
)

# The identifier takes a second to load, so plain English is told without it.
_ONLY_ENGLISH = frozenset(
    """the and with that this these those you your what which how when where does are were been
    have from it its not would should my they their there""".split()
)
_NEVER_ENGLISH = frozenset(
    """der das und ist nicht ein eine wann wie wo het een niet zijn wat el los las una que es por
    la le les est une des du il che di non da um uma em och og er nie jest yang dan ang""".split()
)
_NOT_LATIN = re.compile(r"[^\W\d_\x00-\u024f\u1e00-\u1eff]")


@lru_cache(maxsize=256)
def language_of(text: str) -> str | None:
    """Return the text's language, or None if it is too short to tell."""
    text = text[:SAMPLE]
    words = re.findall(r"[^\W\d_]+", text.lower())
    is_latin = text.isascii() or 3 * len(_NOT_LATIN.findall(text)) <= sum(map(len, words))
    if is_latin:
        english = sum(word in _ONLY_ENGLISH for word in words)
        foreign = sum(word in _NEVER_ENGLISH or not word.isascii() for word in words)
        if english > foreign and (english > len(words) / 20 or not foreign):
            return ENGLISH
        if len(words) < (3 if foreign else 8) or (not foreign and _is_mostly_data(text, words)):
            return None
    import py3langid

    chances = {code: chance for code, chance in py3langid.rank(text) if code in NAMES}
    best: str = max(chances, key=chances.__getitem__)
    is_clear = not is_latin or chances[best] - chances[ENGLISH] > LEAD_OVER_ENGLISH
    return best if is_clear or best == ENGLISH else None


def likely_language(text: str) -> str | None:
    """As `language_of`, but ASCII text that is too short to tell is taken for English."""
    return language_of(text) or (ENGLISH if text.isascii() else None)


def _is_mostly_data(text: str, words: list[str]) -> bool:
    return sum(map(len, words)) < 0.6 * len(text)


def language_of_all(texts: Iterable[str]) -> str | None:
    """Return the main language of several texts, going by the start of the first few."""
    first = list(islice(filter(None, texts), 8))
    return language_of(" ".join(text[: SAMPLE // len(first)] for text in first))


def languages_in(trace: Trace) -> list[str]:
    """Return the languages of the passages, answers and user messages, in this order."""
    sides = (
        [passage.text for passage in trace.contexts],
        [text for text in trace.outputs if text],
        [message.content for message in trace.messages if message.role == "user"],
    )
    found = list(dict.fromkeys(filter(None, map(language_of_all, sides))))
    # Texts that are each too short to tell by may be enough together.
    return found or [language_of_all(text for side in sides for text in side[:2]) or ENGLISH]
