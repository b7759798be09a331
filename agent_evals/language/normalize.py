"""Put texts in one form, so that they can be compared whatever their case, spacing or quotes."""

import re
import unicodedata
from functools import lru_cache
from typing import Literal

StringRule = Literal["exact", "casefold", "loose"]

_TYPOGRAPHY = str.maketrans("‘’“”\u2010\u2011", "''\"\"--", "\u200b\u00ad\u2060\ufeff")
# A decimal point and a minus sign stay: 3.5 is not 35, nor -5 the same as 5.
_NUMBER_MARK_OR_SYMBOL = re.compile(r"((?<=\d)\.(?=\d)|(?<![^\W_])-(?=\d))|[\W_]")


def folded(text: str) -> str:
    """In one letter case, with single spaces. Automatic splits rest on this exact form."""
    return " ".join(text.casefold().split())


def plain_punctuation(text: str) -> str:
    """With straight quotes and hyphens, and without invisible characters."""
    return text if text.isascii() else text.translate(_TYPOGRAPHY)


def normalise(text: str, rule: StringRule) -> str:
    """The form in which a whole value is compared."""
    text = unicodedata.normalize("NFC", text)
    if rule == "exact":
        return text
    text = text.casefold()
    return (_NUMBER_MARK_OR_SYMBOL.sub(_keep_meaning, text) or text) if rule == "loose" else text


def _keep_meaning(match: re.Match[str]) -> str:
    is_filler = unicodedata.category(match[0])[0] in "PZC" or match[0] == "^"
    return "" if is_filler and not match[1] else match[0]


@lru_cache(maxsize=16)  # one reply is asked for several times in a row
def searchable(text: str, rule: StringRule) -> str:
    """The form in which a phrase is looked for: a curly quote or a line break changes nothing."""
    if rule != "exact":
        text = re.sub(r"\s+", " ", plain_punctuation(text))
    return normalise(text, rule)
