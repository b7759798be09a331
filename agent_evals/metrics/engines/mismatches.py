"""Small differences that reverse a claim although nearly all of its words are in the passages."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from agent_evals.language.detection import ENGLISH
from agent_evals.language.words import NOT, is_number, term, words
from agent_evals.metrics.engines.sources import Piece, Sources

_PAIRS = """accept/reject accept/refuse add/remove allow/forbid allow/prohibit always/sometimes
    approve/deny approve/reject arrive/depart before/after begin/end best/worst better/worse
    buy/sell cheap/expensive early/late earlier/later easy/difficult easy/hard enable/disable
    fast/slow faster/slower first/last free/paid good/bad high/low higher/lower highest/lowest
    import/export improve/worsen include/exclude increase/decrease increase/reduce inside/outside
    internal/external large/small larger/smaller largest/smallest long/short longer/shorter
    maximum/minimum maximize/minimize more/fewer more/less most/least north/south east/west
    open/close open/shut optional/mandatory optional/required over/under above/below pass/fail
    positive/negative profit/loss public/private raise/lower rise/fall safe/dangerous
    same/different simple/complex start/end start/stop strong/weak succeed/fail success/failure
    true/false win/lose won/lost"""
_REVERSING = ("un", "in", "im", "ir", "il", "dis", "non")
_CLAUSE_END = re.compile(r"[,;:()，；：—]|\b(?:but|whereas|while|although)\b")
_REACH = 3  # terms after a negation to which it is taken to apply


def _opposite_terms() -> dict[str, set[str]]:
    table: dict[str, set[str]] = {}
    for pair in _PAIRS.split():
        one, other = map(term, pair.split("/"))
        table.setdefault(one, set()).add(other)
        table.setdefault(other, set()).add(one)
    return table


_OPPOSITES = _opposite_terms()


@dataclass(frozen=True)
class Mismatch:
    why: str
    keeps: float = 0.5  # the share of its score that the claim keeps
    contradicts: bool = True  # False if the passages merely lack something


def mismatches(
    claim: str, near: Sequence[Piece], sources: Sources, asked: Collection[str]
) -> list[Mismatch]:
    """What speaks against a claim, given the pieces nearest to it and the question's terms."""
    written = {term(word, sources.language): word for word in words(claim)}
    written.pop("", None)
    return [
        *_numbers(claim, written, near, sources, asked),
        *_negation(claim, near, sources),
        *(_opposites(written, near) if sources.language == ENGLISH else ()),
        *_names(claim, sources, asked),
    ]


def _numbers(
    claim: str,
    written: dict[str, str],
    near: Sequence[Piece],
    sources: Sources,
    asked: Collection[str],
) -> Iterator[Mismatch]:
    for before, number, after in _numbers_in(sources.terms(claim)):
        if number in near[0].terms:
            continue
        rivals = [
            (other, bool((left and left == before) or (right and right == after)))
            for left, other, right in _numbers_in(near[0].terms)
            if other not in written and (left == before or right == after)
        ]
        contradicts = any(shares_a_word for _, shares_a_word in rivals)
        if number not in sources and number not in asked:
            why = f"the number {written[number]} is in no passage"
            yield Mismatch(why, contradicts=contradicts)
        elif rivals:
            why = f"the passage has {rivals[0][0]}, not {written[number]}"
            yield Mismatch(why, contradicts=contradicts)


def _numbers_in(row: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    padded = ["", *row, ""]
    for index, item in enumerate(row):
        if is_number(item):
            yield padded[index], item, padded[index + 2]


def _names(claim: str, sources: Sources, asked: Collection[str]) -> Iterator[Mismatch]:
    if sources.language == "de":  # every noun has a capital
        return
    for part in claim.split(":"):
        for word in words(part)[1:]:
            name = term(word, sources.language) if word[0].isupper() and len(word) > 1 else ""
            if name and name not in sources and name not in asked:
                yield Mismatch(f"the name {word} is in no passage", 0.59, contradicts=False)


def _negation(claim: str, near: Sequence[Piece], sources: Sources) -> Iterator[Mismatch]:
    said, nearest = sources.terms(claim), near[0]
    if NOT in said and not any(NOT in piece.terms for piece in near):
        if any(item in nearest.terms for scope in _negated(claim, sources) for item in scope):
            yield Mismatch("it negates what the passage says")
    elif NOT not in said and NOT in nearest.terms:
        denied = {scope[0] for scope in _negated(nearest.text, sources) if scope}
        if denied.intersection(said):
            yield Mismatch("the passage negates it")


def _negated(text: str, sources: Sources) -> Iterator[list[str]]:
    for clause in _CLAUSE_END.split(text):
        row = sources.terms(clause)
        for index, item in enumerate(row):
            if item == NOT and row[index + 1 : index + 2] != [term("only")]:
                after = [item for item in row[index + 1 : index + 1 + _REACH] if item != NOT]
                # In German, Hindi or Japanese, what is negated may come first.
                yield after if after or sources.language == ENGLISH else row[:index][::-1][:_REACH]


def _opposites(written: dict[str, str], near: Sequence[Piece]) -> Iterator[Mismatch]:
    present = {item for piece in near for item in piece.terms}
    for item, word in written.items():
        if item in present:
            continue
        others = set(_OPPOSITES.get(item, ()))
        for prefix in _REVERSING:
            if len(item) > 3:
                others.add(prefix + item)
            if item.startswith(prefix) and len(item) > len(prefix) + 3:
                others.add(item.removeprefix(prefix))
        if others.intersection(near[0].terms).difference(written):
            yield Mismatch(f"the passage says the opposite of {word!r}")
