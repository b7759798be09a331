"""Two date parsers. Each answers with YYYY-MM-DD, "ambiguous" or "invalid"."""

import re
from contextlib import suppress
from datetime import date, datetime

WITH_NAMES = ("%B %d %Y", "%b %d %Y", "%d %B %Y", "%d %b %Y")
LONGEST = 200


def naive(text: str) -> str:
    """The first attempt: a few formats, and the first that fits wins."""
    for layout in ("%Y-%m-%d", "%m/%d/%Y", "%B %d, %Y"):
        with suppress(ValueError):
            return datetime.strptime(text, layout).date().isoformat()
    return "invalid"


def careful(text: str) -> str:
    """Tries every reading, and commits only if they agree."""
    readings = set() if len(text) > LONGEST else _readings(text.strip())
    if len(readings) > 1:
        return "ambiguous"
    return readings.pop().isoformat() if readings else "invalid"


def _readings(text: str) -> set[date]:
    text = re.sub(r"[T ]\d\d:\d\d(:\d\d)?(Z|[+-]\d\d:\d\d)?$", "", text)
    found = set()
    if parts := re.fullmatch(r"(\d{4})[-/.年]?(\d\d?)[-/.月]?(\d\d?)日?", text):
        orders = [parts.groups()]
    elif parts := re.fullmatch(r"(\d\d?)[-/.](\d\d?)[-/.](\d{4})", text):
        orders = [(parts[3], parts[1], parts[2]), (parts[3], parts[2], parts[1])]
    else:
        orders = []
    for order in orders:
        with suppress(ValueError):
            found.add(date(*map(int, order)))
    words = re.sub(r"^\w+day\b|(?<=\d)(st|nd|rd|th)\b|\bof\b|[-,.]", " ", text)
    for layout in WITH_NAMES:
        with suppress(ValueError):
            found.add(datetime.strptime(" ".join(words.split()), layout).date())
    return found
