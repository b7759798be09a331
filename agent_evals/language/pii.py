"""Find and mask personal data (PII) and API keys in text."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, get_args

from agent_evals.runtime.secret_patterns import KEY_PREFIX, KEY_SHAPE, MASK
from agent_evals.runtime.secrets import redacted

Kind = Literal["api_key", "email", "iban", "chinese_id", "card", "us_ssn", "phone"]
KINDS: tuple[Kind, ...] = get_args(Kind)
REGIONS = ("US", "GB", "DE", "FR", "CN")  # where a number with no country code may be from

# A word boundary would not do: Chinese letters stand right beside a number.
_START, _END = r"(?<![A-Za-z0-9])(?<![A-Za-z0-9][-.])", r"(?![A-Za-z0-9]|[-.]\d)"
_PATTERNS: dict[Kind, str] = {
    "api_key": rf"{KEY_PREFIX}{re.escape(MASK)}(?:#\d+)?|{KEY_SHAPE}",
    "email": r"(?<![\w.%+-])[\w.%+-]{1,64}+@(?:[A-Za-z0-9-]{1,63}+\.){1,8}"
    r"(?!png|jpe?g)[A-Za-z]{2,24}",
    "iban": rf"{_START}[A-Za-z]{{2}}\d\d(?: ?[A-Za-z0-9]{{4}}){{2,7}}(?: ?[A-Za-z0-9]{{1,3}})?",
    "chinese_id": rf"{_START}[1-9]\d{{5}}(?:19|20)\d\d[01]\d[0-3]\d{{4}}[\dXx]{_END}",
    "card": rf"{_START}(?=[2-6])(?:\d{{13,19}}|\d{{4}}([ -])(?:\d{{6}}\1\d{{4,5}}"
    rf"|\d{{4}}\1\d{{4}}\1\d{{4}}(?:\1\d{{3}})?)){_END}",
    "us_ssn": rf"{_START}(?!000|666|9)\d{{3}}([ -]?)(?!00)\d\d\1(?!0000)\d{{4}}{_END}",
    "phone": rf"{_START}(?:\+|\()?\d(?:(?:[ .-]|\)[ -]?| ?\()?\d){{7,16}}{_END}",
}
_COMPILED = {kind: re.compile(pattern, re.ASCII) for kind, pattern in _PATTERNS.items()}
_ORDER_CUE = re.compile(
    r"(\b(order|invoice|tracking|ticket|booking|serial|ref(erence)?|sku|isbn|transaction)|订单号?|单号)"
    r"([\W_]{0,3}(number|no|id|code|is|是|为)){0,2}[\W_]{0,4}$",
    re.IGNORECASE,
)
_PHONE_CUE = re.compile(r"phone|\b(call|tel|mobile|cell|fax|text|reach|dial)\b|电话|手机", re.I)
_SSN_CUE = re.compile(r"(?<![a-z])ssn|social.security", re.I)
_DATE = re.compile(
    r"\d{4}([-.])\d\d\1\d\d\b|\d\d([-.])\d\d\2\d{4}\b|\d{1,3}(\.\d{1,3}){3}$|\d+\.\d+$"
)
_NORTH_AMERICAN = re.compile(r"(1[ .-])?(\(\d{3}\) ?|\d{3}[.-])\d{3}[ .-]\d{4}")
_ESCAPE = re.compile(r"\\[nrt]")  # a line break inside JSON text, which is no letter
_FIELDS = {
    "ssn ": _SSN_CUE,
    "phone ": re.compile(r"phone|mobile|(?<![a-z])(tel|fax)(?![a-z])", re.I),
}
_WIDE = re.compile(r"[\uff01-\uff5e\u00a0\u202f\u2010-\u2013]")


@dataclass(frozen=True)
class Finding:
    kind: Kind
    start: int
    text: str

    @property
    def end(self) -> int:
        return self.start + len(self.text)


def _digits(text: str) -> str:
    return re.sub(r"\D", "", text)


def _is_iban(text: str, before: str, regions: Collection[str]) -> bool:
    from stdnum import iban

    return bool(iban.is_valid(text, check_country=False))


def _is_chinese_id(text: str, before: str, regions: Collection[str]) -> bool:
    from stdnum.iso7064 import mod_11_2

    return bool(mod_11_2.is_valid(text.upper()))


def _is_card(text: str, before: str, regions: Collection[str]) -> bool:
    from stdnum import luhn

    return luhn.is_valid(_digits(text)) and not _ORDER_CUE.search(before)


def _is_ssn(text: str, before: str, regions: Collection[str]) -> bool:
    return bool(_SSN_CUE.search(before)) or ("-" in text and not _ORDER_CUE.search(before))


def _is_phone(text: str, before: str, regions: Collection[str]) -> bool:
    import phonenumbers

    def fits(check: Callable[[Any], bool], region: str | None) -> bool:
        with suppress(phonenumbers.NumberParseException):
            return check(phonenumbers.parse(text, region))
        return False

    if text.startswith("+"):
        return fits(phonenumbers.is_possible_number, None)
    if _DATE.match(text) or _ORDER_CUE.search(before) or before.endswith(("#", "$", "€", "£")):
        return False
    if _NORTH_AMERICAN.fullmatch(text) or _PHONE_CUE.search(before):
        return any(fits(phonenumbers.is_possible_number, region) for region in regions)
    if "CN" in regions and re.fullmatch(r"1[3-9]\d([ -]?)\d{4}\1\d{4}", text):
        return fits(phonenumbers.is_valid_number, "CN")
    # With nothing to say so, other digits are a phone number only if written like one.
    is_written_so = re.match(r"\(?0\d+\D|\d{3} \d{3} \d{4}$", text) and len(_digits(text)) > 9
    return bool(is_written_so) and any(fits(phonenumbers.is_valid_number, r) for r in regions)


_CHECKS: dict[Kind, Callable[[str, str, Collection[str]], bool]] = {
    "api_key": lambda text, *_: MASK in text or bool(re.search(r"[A-Z\d]", text)),
    "email": lambda *_: True,
    "iban": _is_iban,
    "chinese_id": _is_chinese_id,
    "card": _is_card,
    "us_ssn": _is_ssn,
    "phone": _is_phone,
}


def _narrow(found: re.Match[str]) -> str:
    return (
        "-" if found[0] in "\u2010\u2011\u2012\u2013" else unicodedata.normalize("NFKC", found[0])
    )


def _shorter_matches(candidate: str) -> Iterator[str]:
    """Yield a match and shorter forms of it, since it may include the next word or number."""
    while candidate:
        yield candidate
        candidate = candidate.rpartition(" ")[0] if len(candidate) > 12 else ""


def find_pii(text: str, regions: Collection[str] = REGIONS) -> list[Finding]:
    """Return the findings in order. Where two overlap, the more strictly validated kind wins."""
    text = _ESCAPE.sub("\n\n", _WIDE.sub(_narrow, text))  # places stay the same
    findings = []
    for kind, pattern in _COMPILED.items():
        rest, done = [], 0
        for match in pattern.finditer(text):
            start = match.start()
            before = text[max(start - 32, 0) : start]
            if value := next(
                (r for r in _shorter_matches(match[0]) if _CHECKS[kind](r, before, regions)), ""
            ):
                findings.append(Finding(kind, start, value))
                rest += [text[done:start], "\0" * len(value)]
                done = start + len(value)
        text = "".join([*rest, text[done:]])
    return sorted(findings, key=lambda finding: finding.start)


def mask_pii(value: Any) -> Any:
    """Return a copy of JSON data with secrets masked, and `[email]` and so on for PII."""
    return _mask(redacted(value))


def _mask(value: Any, cue: str = "") -> Any:
    if isinstance(value, Mapping):
        return {_mask(key): _mask(item, _cue_of(str(key))) for key, item in value.items()}
    if isinstance(value, list):
        return [_mask(item, cue) for item in value]
    if isinstance(value, int) and value > (10**6 if cue else 10**10):  # sent as a number
        return value if (text := _mask(str(value), cue)).isdigit() else text
    if not isinstance(value, str):
        return value
    parts, done, text = [], len(cue), cue + value
    for finding in find_pii(text):
        parts += [text[done : finding.start], f"[{finding.kind}]"]
        done = finding.end
    return "".join([*parts, text[done:]])


def _cue_of(key: str) -> str:
    """Return "ssn " or "phone " if a field's name says that its digits are one of those."""
    return next((cue for cue, name in _FIELDS.items() if name.search(key)), "")
