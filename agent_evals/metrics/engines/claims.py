"""Separate an answer's claims from its courtesies, refusals and citations, without a model."""

import re

from agent_evals.language.citations import is_label, without_links
from agent_evals.language.normalize import plain_punctuation, searchable
from agent_evals.language.sentences import split
from agent_evals.language.stopwords import is_courtesy

_SOURCE = r"(documents?|docs|context|passages?|sources?|information|knowledge base|text|materials?)"
_NOT = r"(cannot|can ?not|\w+n't|\w+ not|unable to|not able to|'m not|am not)"
_REFUSAL = re.compile(
    rf"\b(i|we)('m| am|'re| are)? ?{_NOT} (\w+ly |able to )?(know|sure|certain|answer|say|tell|find"
    r"|determine|help|assist|provide (an answer|that|this)"
    r"|have (\w+ ){0,3}(information|details|context|data|answer))\b"
    rf"|\b{_SOURCE}( \w+){{0,2}} {_NOT} (\w+ly )?(cover|contain|mention|say|specify|state|include"
    r"|provide|address|answer)"
    r"|\b(no|not enough|insufficient) (\w+ )?(information|mention)\b|\bno idea\b"
    rf"|\bnot (mentioned|covered|stated|specified|found) in (\w+ ){{1,3}}{_SOURCE}"
    r"|\b(unable to|cannot be) (answer|determine)"
    r"|我不知道|无法回答|不清楚|没有(找到)?相关|(未|没有)提[及到]|わかりません|分かりません"
    r"|\bich weiß (es |das )?nicht|\bkeine informationen|\bje ne sais pas|\bno (lo )?sé\b",
    re.IGNORECASE,
)
_YES_OR_NO = re.compile(r"\W*(yes|no|ja|nein|nee|oui|non|s[ií]|是的?|不是?)\W*", re.IGNORECASE)
_CLAUSES = re.compile(r"[,;，；]\s+|[，；]|\s+(?:but|however|though|although)\b|但是?|不过")

_CITED = r"(?:passage|source|document|doc|context|excerpt)s?"
_NUMBERS = r"#?\d{1,2}(?:(?:,? and |, ?| & )\d{1,2})*\b"
_NUMBERED = rf"{_CITED} {_NUMBERS}(?:(?:,? and |, ){_CITED} {_NUMBERS})*"
_GIVEN = r"(?:(?:given|provided|retrieved|available|above) )"
_NAMED = (
    rf"(?:{_NUMBERED}|(?:the|our|these) {_GIVEN}?(?:information (?:provided )?in the {_GIVEN}?)?"
    rf"(?:{_CITED}|information)(?: provided| given)?)"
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
_CITATION = re.compile("|".join(_FORMS), re.IGNORECASE)


def claim_in(sentence: str) -> str:
    """Return what the sentence asserts, or "". A refusal may come with a guess, which counts."""
    text = plain_punctuation(sentence)
    if _REFUSAL.search(text):
        clauses = (clause.strip() for clause in _CLAUSES.split(without_citations(text)))
        return ", ".join(c for c in clauses if not _REFUSAL.search(c) and not is_courtesy(c))
    only_leads_on = text.endswith(("?", "？", ":", "：")) and not re.search(
        r"\d", without_citations(text)
    )
    only_points = _is_only_citation(text) and not is_yes_or_no(text)
    return "" if only_leads_on or only_points or is_courtesy(text) else sentence


def is_yes_or_no(sentence: str) -> bool:
    return bool(_YES_OR_NO.fullmatch(sentence))


def abstains(answer: str) -> bool:
    return not any(map(claim_in, split(answer)))


def mentions(text: str, phrase: str) -> bool:
    """Return whether the text has the phrase as whole words: `18` is not in `180` or `18.5`."""
    text, phrase = searchable(text, "casefold"), searchable(phrase, "casefold").strip()
    pattern = rf"(?<![a-z0-9])(?<!\d[.,]){re.escape(phrase)}(?![a-z0-9]|(?<=\d)[.,]\d)"
    return (
        bool(phrase) and phrase in text and (not phrase.isascii() or bool(re.search(pattern, text)))
    )


def _is_only_citation(text: str) -> bool:
    """Return whether the text is only a citation or a numbering, such as "(Passage 2)"."""
    bare = without_links(text)
    return (bare != text and is_label(bare)) or not any(map(str.isalnum, _CITATION.sub("", bare)))


def without_citations(claim: str) -> str:
    """Remove citations such as "[2]" and lead-ins such as "According to passage 1,"."""
    claim = without_links(claim) or claim
    bare, found = _CITATION.subn("", claim)
    if not found or _is_only_citation(claim):
        return claim
    return " ".join(bare.split()).replace(" .", ".").replace(",.", ".").lstrip(",: ")
