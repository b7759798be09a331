"""Apply an Excel number format, such as `0.0%` or `dd/mm/yyyy`, to a cell's value.

Each function raises ValueError for a format that it cannot follow exactly.
"""

import operator
import re
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Decimal
from fractions import Fraction
from itertools import groupby, takewhile

Tokens = list[str]

_TOKEN = re.compile(
    r'"[^"]*"|[\\_*].|\[[^\]]*\]|general|am/pm|a/p|上午/下午|e[+-]|a{3,}|([ymdhs])\1*|.',
    re.I | re.S,
)
_DIGITS = ("0", "#", "?")
_PADDING = {"0": "0", "#": "", "?": " "}  # what a placeholder shows when it has no digit
_CONDITION = re.compile(r"\[(<=|>=|<>|<|>|=) *(-?[\d.]+)\]")
_COMPARE = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "=": "eq", "<>": "ne"}
_IMPLIED: dict[int, list[tuple[str, float] | None]] = {  # conditions, by the number of sections
    1: [None],
    2: [(">=", 0), ("<", 0)],
    3: [(">", 0), ("<", 0), None],
}
_COLOUR = re.compile(r"\[(black|blue|cyan|green|magenta|red|white|yellow|color ?\d+)\]", re.I)
# A currency sign and a locale. The high digits of a locale may name another calendar or digits.
_LOCALE = re.compile(
    r"\[\$([^\]-]*)(?:-(?:0*(?:1|101)?[0-9a-f]{1,4}|[a-z]{2,3}(?:-[a-z]+)*|x-euro\d))?\]", re.I
)
_NOT_ENGLISH = re.compile(r"\[\$[^\]-]*-(?!en\b|[0-9a-f]*09\])", re.I)
_DATE_PART = re.compile(r"([ymdhs])\1*|\[([hms])\2*\]", re.I)
_RESERVED = re.compile(r'[ymdhsegb]+|aaa+|general|a/p|am/pm|上午/下午|e[+-]|["@0#?[].*', re.I)
_MONTHS = """January February March April May June July August September October November
    December""".split()
_WEEKDAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday".split()


def format_text(text: str, code: str) -> str:
    tokens = next((part for part in _sections(code)[::-1] if "@" in part), ["@"])
    return "".join(text if token == "@" else _literal(token) for token in tokens)


def format_number(value: float, code: str) -> str:
    tokens, shows_minus = _section_for(value, code)
    number = Decimal(f"{abs(value):.15g}").scaleb(2 * tokens.count("%"))
    places = [at for at, token in enumerate(tokens) if token in _DIGITS]
    if not places:
        general = f"{abs(value):.15g}"
        text = "".join(general if t.lower() in ("general", "@") else _literal(t) for t in tokens)
    elif slashes := [at + 1 for at in places if tokens[at + 1 : at + 2] == ["/"]]:
        text = _fraction(number, tokens, slashes[0])
        shows_minus = shows_minus and text != _fraction(Decimal(0), tokens, slashes[0])
    elif marks := [at for at, token in enumerate(tokens) if token.lower() in ("e+", "e-")]:
        text = _scientific(number, tokens, marks[0])
    else:
        text = _decimal(number, tokens)
        shows_minus = shows_minus and text != _decimal(Decimal(0), tokens)
    return f"-{text}" if shows_minus and text else text


def format_date(value: date | time | timedelta, code: str, epoch: datetime) -> str:
    """Format a date, a time of day or a duration. `epoch` is the workbook's day zero."""
    if isinstance(value, time):
        value = datetime.combine(epoch, value) - epoch
    elif isinstance(value, date) and epoch.year < 1900 and str(value) < "1900-03":
        epoch += timedelta(days=1)  # Excel counts a 29 February 1900 that never was
    elapsed = value if isinstance(value, timedelta) else datetime.fromisoformat(str(value)) - epoch
    tokens, _ = _section_for(elapsed.total_seconds() / 86_400, code)
    decimals = tokens.count("0")  # of a second
    elapsed = timedelta(seconds=float(_rounded(Decimal(str(elapsed.total_seconds())), decimals)))
    if elapsed < timedelta(0):
        raise ValueError("before the calendar starts")
    moment, kinds = epoch + elapsed, _date_kinds(tokens)
    has_names = any(re.match("[md]{3}|a.*/p", token, re.I) for token in tokens)
    if has_names and _NOT_ENGLISH.search(code):
        raise ValueError("names in another language")
    if isinstance(value, timedelta) and not {"y", "m", "d"}.isdisjoint(kinds.values()):
        raise ValueError("a date of something that is only a time")
    has_noon = any(token.lower() in ("am/pm", "a/p") for token in tokens)
    numbers = {
        "m": moment.month,
        "d": moment.day,
        "h": (moment.hour % 12 or 12) if has_noon else moment.hour,
        "minute": moment.minute,
        "s": moment.second,
        "[h]": elapsed // timedelta(hours=1),
        "[m]": elapsed // timedelta(minutes=1),
        "[s]": elapsed // timedelta(seconds=1),
    }
    names = {"m": _MONTHS[moment.month - 1], "d": _WEEKDAYS[moment.weekday()]}
    subseconds = iter(f"{moment.microsecond:06}".ljust(decimals, "0"))

    def show(token: str, kind: str | None) -> str:
        width = len(token.strip("[]"))
        if kind == "y":
            return str(moment.year)[0 if width > 2 else 2 :]
        if kind in names and width > 2:
            return names[kind][: 3 if width == 3 else 1 if (kind, width) == ("m", 5) else None]
        if kind:
            return str(numbers[kind]).zfill(min(width, 2))
        if token.lower() in ("am/pm", "a/p"):
            return (token.upper() if len(token) > 3 else token).split("/")[moment.hour >= 12]
        return next(subseconds) if token == "0" else _literal(token)

    return "".join(show(token, kinds.get(at)) for at, token in enumerate(tokens))


def _date_kinds(tokens: Tokens) -> dict[int, str]:
    """Return what each part of a date stands for. After hours or before seconds, `m` is minutes."""
    parts = {at: found for at, token in enumerate(tokens) if (found := _DATE_PART.fullmatch(token))}
    kinds = {at: (found[1] or f"[{found[2]}]").lower() for at, found in parts.items()}
    order = ["", *(kind.strip("[]") for kind in kinds.values()), ""]
    for at, before, after in zip(kinds, order, order[2:], strict=False):
        if tokens[at].lower() in ("m", "mm") and (before == "h" or after == "s"):
            kinds[at] = "minute"
    return kinds


def _sections(code: str) -> list[Tokens]:
    sections: list[Tokens] = [[]]
    for found in _TOKEN.finditer(code):
        if found[0] == ";":
            sections.append([])
        else:
            sections[-1].append(found[0])
    return sections


def _section_for(value: float, code: str) -> tuple[Tokens, bool]:
    """Return the section that applies to a number, and whether a minus sign goes before it."""
    sections = [part for part in _sections(code)[:3] if "@" not in part] or [["@"]]
    stated = [next(filter(None, map(_CONDITION.fullmatch, part)), None) for part in sections]
    implied = list(_IMPLIED[len(sections)])
    if len(sections) == 2 and stated[0] and stated[0].groups() != (">=", "0"):
        implied[1] = None  # it takes all that the first leaves
    for tokens, found, usual in zip(sections, stated, implied, strict=True):
        if not (condition := (found[1], float(found[2])) if found else usual):
            return tokens, value < 0
        holds = getattr(operator, _COMPARE[condition[0]])
        if holds(value, condition[1]):
            only_negatives = not holds(0, condition[1]) and condition[0] in ("<", "<=", "=")
            return tokens, value < 0 and not only_negatives
    raise ValueError("no section applies")


def _literal(token: str) -> str:
    if len(token) > 1 and token[0] in '"\\_*':
        return {'"': token[1:-1], "\\": token[1:], "_": " ", "*": ""}[token[0]]
    if locale := _LOCALE.fullmatch(token):
        return locale[1]
    if _COLOUR.fullmatch(token) or _CONDITION.fullmatch(token):
        return ""
    if _RESERVED.fullmatch(token):
        raise ValueError(f"{token} has no meaning here")
    return token


def _rounded(number: Decimal, decimals: int) -> Decimal:
    return number.quantize(Decimal(1).scaleb(-decimals), ROUND_HALF_UP)


def _decimal(number: Decimal, tokens: Tokens) -> str:
    """A comma between digits groups thousands, and one after them divides by a thousand."""
    kept: Tokens = []
    is_grouped = False
    for at, token in enumerate(tokens):
        if token != "," or not kept or kept[-1] not in (*_DIGITS, "."):
            kept.append(token)
        elif next((later for later in tokens[at:] if later != ","), "") in _DIGITS:
            is_grouped = True
        else:
            number = number.scaleb(-3)
    point = kept.index(".") if "." in kept else len(kept)
    before, after = kept[:point], kept[point + 1 :]
    decimals = sum(token in _DIGITS for token in after)
    whole, _, fraction = f"{_rounded(number, decimals):f}".partition(".")
    digits = iter(fraction.rstrip("0"))
    shown = (next(digits, _PADDING[t]) if t in _DIGITS else _literal(t) for t in after)
    return _integer(int(whole), before, is_grouped) + "." * ("." in kept) + "".join(shown)


def _integer(number: int, tokens: Tokens, is_grouped: bool = False) -> str:
    """Fill the placeholders from the right. The first one takes all the digits that are left."""
    if not any(token in _DIGITS for token in tokens):
        tokens = [*tokens, "#"]
    places = [token for token in tokens if token in _DIGITS]
    digits = list(str(number or ""))
    digits[:0] = [_PADDING[token] for token in places[: max(len(places) - len(digits), 0)]]
    for at in range(len(digits) - 4, -1, -3) if is_grouped else ():
        digits[at] += "," if digits[at].strip() else digits[at]
    extra = len(digits) - len(places) + 1
    filled = iter(["".join(digits[:extra]), *digits[extra:]])
    return "".join(next(filled) if token in _DIGITS else _literal(token) for token in tokens)


def _scientific(number: Decimal, tokens: Tokens, mark: int) -> str:
    mantissa = tokens[:mark]
    point = mantissa.index(".") if "." in mantissa else mark
    width = sum(token in _DIGITS for token in mantissa[:point])
    if not width or (width > 1 and "#" not in mantissa[:point]):
        raise ValueError("an unusual mantissa")
    power = number.adjusted() // width * width if number else 0
    if _rounded(number.scaleb(-power), sum(t in _DIGITS for t in mantissa[point:])) >= 10**width:
        power += width
    sign = "-" if power < 0 else tokens[mark][1].strip("-")
    exponent = _integer(abs(power), tokens[mark + 1 :])
    return f"{_decimal(number.scaleb(-power), mantissa)}{tokens[mark][0]}{sign}{exponent}"


def _fraction(number: Decimal, tokens: Tokens, slash: int) -> str:
    """Format as `# ?/?`, `??/??` or `# ?/8` do, without the spaces that only align the digits."""
    *before, above = (list(run) for _, run in groupby(tokens[:slash], _DIGITS.__contains__))
    below = "".join(takewhile(lambda t: t.isdigit() or t in _DIGITS, tokens[slash + 1 :]))
    after = tokens[slash + 1 + len(below) :]
    if not below or above[0] == "0" or "." in tokens:
        raise ValueError("an unusual fraction")
    fixed = int(below) if below.isdigit() else 0
    nearest = Fraction(number).limit_denominator(10 ** len(below) - 1)
    denominator = fixed or nearest.denominator
    numerator = int(_rounded(number * fixed, 0)) if fixed else nearest.numerator
    start, end = [token for run in before for token in run], "".join(map(_literal, after))
    if not any(token in _DIGITS for token in start):
        return f"{''.join(map(_literal, start))}{numerator}/{denominator}{end}"
    whole, numerator = divmod(numerator, denominator)
    text = _decimal(Decimal(whole), start)
    if not numerator:
        return (text.rstrip() or "0") + end
    return f"{text if text.strip() else ''}{numerator}/{denominator}{end}"
