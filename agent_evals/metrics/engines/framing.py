"""Remove the words with which an answer points at its sources: they state nothing to check."""

import re

_SOURCE = r"(?:passage|source|document|doc|context|excerpt)s?"
_NUMBERS = r"#?\d{1,2}(?:(?:,? and |, ?| & )\d{1,2})*\b"
_NUMBERED = rf"{_SOURCE} {_NUMBERS}(?:(?:,? and |, ){_SOURCE} {_NUMBERS})*"
_GIVEN = r"(?:(?:given|provided|retrieved|available|above) )"
_NAMED = (
    rf"(?:{_NUMBERED}|(?:the|our|these) {_GIVEN}?(?:information (?:provided )?in the {_GIVEN}?)?"
    rf"(?:{_SOURCE}|information)(?: provided| given)?)"
)
_POINTS = r"(?:based on|according to|as (?:stated|mentioned|described|noted) in)"
_TELLS = r"(?:state|say|mention|note|explain|suggest|confirm|indicate|describe|highlight)s?"
_FORMS = [
    rf"\[\^?{_NUMBERS}\]",
    rf"[(\[](?:see |from )?{_NUMBERED}[)\]]",
    rf"\b{_POINTS} {_NAMED}(?:[,:]|(?=[.)]|$))",
    rf"\b{_POINTS} {_NUMBERED}",
    rf"(?:^|(?<=[,:] )){_NAMED} (?:also |\w+ly )?{_TELLS}(?: that)?\b",
    rf"\b(?:(?:in|from) )?passages? {_NUMBERS}",
    r"^[*_]*(?:step|question|option|part|section|point|tip) \d{1,2}[*_]*[:.][*_]*",
    r"^(?:sure|certainly|of course|therefore|additionally|in summary|overall|yes|no)[,!]",
]
_FRAMING = re.compile("|".join(_FORMS), re.IGNORECASE)


def is_only_framing(text: str) -> bool:
    """Whether nothing but a citation or a numbering is there, as in "(Passage 2)"."""
    return not any(character.isalnum() for character in _FRAMING.sub("", text))


def unframed(claim: str) -> str:
    """The claim without citations such as "[2]" and lead-ins such as "According to passage 1,"."""
    bare, found = _FRAMING.subn("", claim)
    if not found or is_only_framing(claim):
        return claim
    return " ".join(bare.split()).replace(" .", ".").replace(",.", ".").lstrip(",: ")
