"""Find today's date and the current time in text, so that a tape still matches on another day."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import cache

# A prompt may be built when the agent is imported, which can be a little before this module is.
_STARTED = datetime.now(UTC) - timedelta(minutes=5)

_TIME = (
    r"(?:\d{4}-\d\d-\d\d[T ])?\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp][Mm]\b|Z|[+-]\d\d:?\d\d)?"
)
_TIMES = re.compile(rf"(?<![\d:]){_TIME}")
_MONTHS = "January February March April May June July August September October November December"
_WEEKDAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"


@cache
def _spellings(day: date) -> list[str]:
    """Return the usual ways to write a day, or part of it. The order is the same for any day."""
    month, weekday = _MONTHS.split()[day.month - 1], _WEEKDAYS.split()[day.weekday()]
    ending = "th" if 11 <= day.day <= 13 else {1: "st", 2: "nd", 3: "rd"}.get(day.day % 10, "th")
    year, chinese = str(day.year), "一二三四五六日"[day.weekday()]
    found = [year, f"{day:%Y%m%d}", weekday, weekday[:3], f"星期{chinese}", f"周{chinese}"]
    numbers = [(f"{day.month:02}", f"{day.day:02}"), (str(day.month), str(day.day))]
    found += [f"{year}年{m}月{d}日" for m, d in numbers]
    names = [month, month[:3], month[:3].upper()]
    for m, d in (*numbers, *((name, d) for name in names for _, d in numbers)):
        orders = [(year, m, d), (d, m, year), (m, d, year), (d, m, year[2:]), (m, d, year[2:])]
        found += [mark.join(order) for order in orders for mark in "-/."]
    for name in (*names, f"{month[:3]}.", f"{day:%B}"):
        found += [f"{name} {year}", f"{name}, {year}", f"{day.day:02}-{name}-{year}"]
        for d in (f"{day.day:02}", f"{day.day:2}", str(day.day), f"{day.day}{ending}"):
            found += [f"{name} {d}", f"{d} {name}", f"{d} of {name}", f"{d}. {name}"]
    return [*found, f"{day:%A}"]


def _any_of(texts: Iterable[str]) -> str:
    """Return a regular expression that matches any of the texts as a whole word or number."""
    choices = "|".join(map(re.escape, sorted(set(texts), key=lambda text: (-len(text), text))))
    return rf"(?<![A-Za-z0-9])(?:{choices})(?![0-9a-z])" if choices else "(?!)"


def _window() -> list[tuple[datetime, datetime]]:
    """Return the span from the start of this process until now, in UTC and in local time."""
    now = datetime.now(UTC)
    start = _STARTED if now - timedelta(hours=3) < _STARTED < now else now - timedelta(minutes=5)
    return [(start, now), (start.astimezone(), now.astimezone())]


def _current_days() -> set[date]:
    return {moment.date() for ends in _window() for moment in ends}


def _is_current_time(text: str) -> bool:
    """Return whether a time of day, with or without a date, falls within this process's life."""
    is_on_12_hours = text[-1] in "Mm"
    for start, now in _window():
        for day in {start.date(), now.date()}:
            with suppress(ValueError):
                if is_on_12_hours:
                    digits = re.sub(r"^.{10}[T ]|[.,]\d+| ", "", text).upper()
                    form = "%I:%M:%S%p" if digits.count(":") > 1 else "%I:%M%p"
                    read = datetime.combine(day, datetime.strptime(digits, form).time())
                else:
                    padded = re.sub(r"(^| )(\d:)", r"\g<1>0\2", text)
                    read = datetime.fromisoformat(padded if "-" in text[:5] else f"{day} {padded}")
                read = read.replace(tzinfo=read.tzinfo or now.tzinfo)
                if start - timedelta(minutes=1) <= read <= now:
                    return True
    return False


def clock_values(texts: Iterable[str]) -> set[str]:
    """Return the current days, as ISO dates, and the current times that these texts mention."""
    text = "\n".join(texts)
    days = [day for day in _current_days() if re.search(_any_of(_spellings(day)), text)]
    return {*map(date.isoformat, days), *filter(_is_current_time, set(_TIMES.findall(text)))}


class Clock:
    """The dates and times that were current when a trial was recorded."""

    def __init__(self, recorded: Iterable[str]) -> None:
        self._formats: dict[str, list[int]] = defaultdict(list)
        self._times = {reading for reading in recorded if ":" in reading}
        for day in set(recorded) - self._times:
            for index, spelling in enumerate(_spellings(date.fromisoformat(day))):
                self._formats[spelling].append(index)
        self.pattern = _any_of([*self._formats, *self._times])

    def __contains__(self, text: str) -> bool:
        return text in self._times or text in self._formats

    def current_pattern(self, recorded: str) -> str:
        """Return a regular expression for what may now replace a recorded date or time."""
        if recorded in self._times:
            return _TIME
        today = [_spellings(day)[n] for day in _current_days() for n in self._formats[recorded]]
        return "|".join(map(re.escape, {recorded, *today}))

    def accepts(self, recorded: str, now: str) -> bool:
        """Return whether text that matched `current_pattern` is unchanged, or is current."""
        return recorded == now or recorded not in self._times or _is_current_time(now)
