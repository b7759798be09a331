"""Normalise text, so that case, spacing and quotation marks do not affect a comparison."""

import re
import unicodedata
from functools import lru_cache
from typing import Literal

StringRule = Literal["exact", "casefold", "loose"]

_TYPOGRAPHY = str.maketrans("‘’“”\u2010\u2011", "''\"\"--", "\u200b\u00ad\u2060\ufeff")
# A decimal point and a minus sign stay: 3.5 is not 35, nor -5 the same as 5.
_NUMBER_MARK_OR_SYMBOL = re.compile(r"((?<=\d)\.(?=\d)|(?<![^\W_])-(?=\d))|[\W_]")


def folded(text: str) -> str:
    """Casefold the text and collapse its spaces. Automatic splits depend on this exact form."""
    return " ".join(text.casefold().split())


def plain_punctuation(text: str) -> str:
    """Straighten quotes and hyphens, and remove invisible characters."""
    return text if text.isascii() else text.translate(_TYPOGRAPHY)


def normalise(text: str, rule: StringRule) -> str:
    """Normalise a whole value, to compare it for equality."""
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
    """Normalise a text, to search it for a phrase whatever its quotes and line breaks."""
    if rule != "exact":
        text = re.sub(r"\s+", " ", plain_punctuation(text))
    return normalise(text, rule)
