"""Compare the negations of a claim with those of its passages, clause by clause.

A negation surely applies to the term that follows it. Where it may apply to a later one, or the
claim draws on clauses that disagree, shared words cannot say whether the two texts agree.
"""

import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from functools import lru_cache, partial

from agent_evals.language.detection import ENGLISH
from agent_evals.language.words import NOT, term, terms, words

DENIES, IS_DENIED = "it negates what the passage says", "the passage negates it"
UNCLEAR = "shared words cannot show what a negation applies to; name a judge"

_CLAUSE_END = re.compile(
    r":(?! *no\W*$)"  # "Refundable: no" is one clause
    r"|[;()；：—|，]| [-–] |\b(?=if\b)|\bas(?= (?:\S+ ){1,3}(?:is|are|was|were|can|do))"
    r"|\b(?:but|yet|whereas|while|(?:al)?though|because|unless|except)\b",
    re.I,
)
_PART_END = re.compile(r",(?!\d)|\b(?:and|so|since|when|which)\b", re.I)  # of a clause or a list
_LEAD_IN = re.compile(r"^((?:for|in|on|at|with|without|during|after|before) [^,]+),", re.I)
_NO_DENIAL = re.compile(
    r"\bnot (?:(?:the )?only|just)\b|\bor not\b|\bno\.(?= ?\d)|^no,|(?<=not|n['’]t) yet\b", re.I
)
_IS_NON = re.compile(r"\b(is|are) non-")
# Each group holds words that may be denied with no "not".
_IMPLICIT = re.compile(
    r"""\bnon-(\w+) | \b(\w+)(?:-free\b|["']?[ ]?[:=][ ]?false\b)
      | \b(?:lack(?:s|ed|ing)?|rarely|seldom|(?:(?:fail|refus|declin)\w+|unable|yet)[ ]to)
        ((?:[ ]\w+){1,2})
      | ^(\|.*\|)[ ]*(?:no|false|[✗✘❌])[ ]*\|""",
    re.I | re.VERBOSE,
)
_SHORTEST_CLAUSE = 3  # words
_REACH = 3  # terms after a negation that are taken to be part of what it denies


@dataclass(frozen=True)
class _Negation:
    """A negation, with the terms of its clause `before` and `after` it, nearest first.

    It could as well stand before any of `heads`: "We offer no refunds", "We do not offer refunds".
    """

    before: Sequence[str]
    after: Sequence[str]
    heads: Set[str]

    @property
    def scope(self) -> Sequence[str]:
        return self.after or self.before  # as in "but refunds are not"


@dataclass(frozen=True)
class _Clause:
    first: str
    terms: Set[str]
    negations: Sequence[_Negation]


def compare(claim: str, sentences: Sequence[str], language: str) -> str:
    """Return DENIES, IS_DENIED or UNCLEAR, or "" if the negations agree.

    `sentences` are those of the passages that are closest to the claim, best first.
    """
    if _differs_implicitly(claim, sentences, language):
        return UNCLEAR
    sources = [_clauses(sentence, language) for sentence in sentences]
    found = {fault for clause in _clauses(claim, language) for fault in _faults(clause, sources)}
    return next((fault for fault in (DENIES, IS_DENIED, UNCLEAR) if fault in found), "")


def _differs_implicitly(claim: str, sentences: Sequence[str], language: str) -> bool:
    """Return whether only one side denies a shared term in a way such as "non-" or "fails to"."""

    def denied(text: str) -> set[str]:
        found = _IMPLICIT.findall(_IS_NON.sub(r"\1 not ", text))
        return set(terms(" ".join(map("".join, found)), language))

    said, own, differs = set(terms(claim, language)), denied(claim), False
    for sentence in sentences:
        shared = said.intersection(terms(sentence, language))
        if shared & (own ^ denied(sentence)):
            differs = True
        elif shared == said:  # it has the whole claim, so the others do not matter
            return False
    return differs


def _closeness(clause: _Clause, sentence: Sequence[_Clause]) -> tuple[int, bool]:
    shared = {item for other in sentence for item in other.terms & clause.terms}
    return len(shared), any(other.terms == clause.terms for other in sentence)


def _counterparts(clause: _Clause, candidates: Sequence[_Clause]) -> list[_Clause]:
    """Return the few candidates that together have a clause's terms, in their order."""

    def fit(other: _Clause) -> tuple[int, bool, bool]:
        agrees = bool(other.negations) == bool(clause.negations)
        return len(left & other.terms), other.terms == clause.terms, agrees

    chosen, left = [], clause.terms
    while useful := [other for other in candidates if left & other.terms]:
        chosen.append(max(useful, key=fit))
        left = left - chosen[-1].terms
    return sorted(chosen, key=candidates.index)


def _faults(clause: _Clause, sources: Sequence[Sequence[_Clause]]) -> Iterator[str]:
    """Compare a clause with the closest sentence, and with any clause that it repeats whole."""
    closest = max(sources, key=partial(_closeness, clause))
    repeated = [other for sentence in sources for other in sentence if other.terms <= clause.terms]
    others = _counterparts(clause, [*closest, *repeated])
    shared = {item for other in others for item in other.terms & clause.terms}
    elsewhere = {item for each in sources for other in each for item in other.terms} - shared
    unmatched, is_unclear = list(clause.negations), False
    for place, other in enumerate(others):
        later = [each for each in others[place + 1 :] if not each.negations]
        has_earlier = any(not each.negations for each in others[:place])
        for theirs in other.negations:
            head = theirs.scope[0]
            is_of_another = len(others) > 1 and theirs.before and shared.isdisjoint(theirs.before)
            is_about_it = _is_close(other.terms, clause.terms) and not is_of_another
            if same := [mine for mine in clause.negations if _is_same(mine, theirs, shared)]:
                unmatched = [mine for mine in unmatched if mine not in same]
                # Only a clause that leaves something out goes on from an earlier one.
                is_unclear |= bool(later or (has_earlier and theirs.before and theirs.after))
                is_unclear |= any(_swaps(mine, theirs, elsewhere) for mine in same)
            elif any(head == e.first or (is_of_another and head in e.terms) for e in later):
                continue  # "not allowed in the cabin, but allowed in the hold"
            elif head in shared and is_about_it and not (later or clause.negations):
                yield IS_DENIED
            elif head in shared or (is_about_it and shared.intersection(theirs.scope)):
                is_unclear = True
            elif later and any({*theirs.before} & {*mine.before} for mine in unmatched):
                is_unclear = True  # both deny something of one subject, perhaps in other words
    main = max(others, key=lambda other: len(other.terms & shared), default=None)
    denied = {item for mine in unmatched for item in mine.scope[:_REACH]}
    is_affirmed = main and denied & main.terms and _is_close(clause.terms, main.terms)
    # A loose paraphrase may have its negation from any part of the sentence.
    is_loose = 3 * len(shared) < 2 * len(clause.terms) and any(each.negations for each in closest)
    if is_affirmed and not (is_unclear or is_loose):
        yield DENIES
    elif is_unclear or unmatched:
        yield UNCLEAR


def _swaps(mine: _Negation, theirs: _Negation, elsewhere: Set[str]) -> bool:
    """Return whether the claim's negation has a subject or object from another sentence."""
    sides = ((mine.before[:1], theirs.before[:1]), (mine.after[1:2], theirs.after[1:2]))
    return any(other and elsewhere & {*own} for own, other in sides)


def _is_close(one: Set[str], other: Set[str]) -> bool:
    """Return whether two clauses have more in common than a stray term."""
    return len(one & other) > 1 or one <= other


def _is_same(mine: _Negation, theirs: _Negation, shared: Set[str]) -> bool:
    """Return whether the claim's negation and the passage's are of the same thing."""
    first = next((item for item in mine.scope if item in shared), None)
    if first in theirs.heads or not mine.heads.isdisjoint(theirs.heads):
        return True
    if not theirs.after:
        return theirs.before[0] in mine.before and shared & {*mine.before} <= {*theirs.before}
    if theirs.after[0] in shared:  # "but not on Sunday" leaves out its verb, and nothing else
        is_all = shared & {*mine.after[1:]} == shared & {*theirs.after}
        return is_all and not theirs.before
    if mine.scope[0] in shared:  # "Refunds are not given for it", "It is not refunded"
        return bool(mine.before) and theirs.before == [mine.scope[0]]
    # Each negates a word that the other lacks, as with "not allowed" and "not permitted".
    if shared & {*theirs.before}:
        return theirs.before[0] in shared
    return not set(mine.after).isdisjoint(theirs.after)


@lru_cache(maxsize=1024)
def _clauses(sentence: str, language: str) -> Sequence[_Clause]:
    sentence = _NO_DENIAL.sub("", _LEAD_IN.sub(r"\1", sentence))
    found: list[str] = []
    for stretch in _CLAUSE_END.split(_IS_NON.sub(r"\1 not ", sentence)):
        found.append("")
        has_clause = False
        for part in _PART_END.split(stretch):
            length = max(len(words(item)) for item in part.split(" or "))
            is_clause = length >= _SHORTEST_CLAUSE or NOT in terms(part, language)
            if has_clause and is_clause:
                found.append("")
            found[-1] += f" {part}"
            has_clause |= is_clause
    return list(filter(None, (_clause(text, language) for text in found)))


def _clause(text: str, language: str) -> _Clause | None:
    written = words(re.sub("['’]", " ", text) if language in ("fr", "it") else text)
    row = [term(word, language) for word in written]
    content = {place: item for place, item in enumerate(row) if item not in ("", NOT)}
    if not content:
        return None
    # Stemming takes the ending off an adverb, and leaves that of "apply".
    adverbs = {at for at in content if written[at].endswith("ly") and not row[at].endswith("li")}
    negations = []
    for at in (place for place, item in enumerate(row) if item == NOT):
        before = [item for place, item in reversed(content.items()) if place < at]
        after = [item for place, item in content.items() if place > at and place not in adverbs]
        after = after or [item for place, item in content.items() if place > at]
        heads, word = (after or before)[:1], written[at].lower()
        if language == ENGLISH and word in ("no", "neither", "nor"):
            heads += [row[at - 1]] if before and word == "no" else after[:_REACH]
        negations.append(_Negation(before, after, set(heads) - {""}))
    return _Clause(content[min(content)], set(content.values()), negations)
