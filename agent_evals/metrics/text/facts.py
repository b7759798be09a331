"""Follow the facts that a user states in plain patterns, such as "my locker is 18"."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from agent_evals.adapters.dialogue import Exchange
from agent_evals.core.values import quote
from agent_evals.metrics.text.claims import mentions
from agent_evals.metrics.text.sentences import split

_END = r"(?=[,;!?，。；！]|\.(?:\s|$)|$| (?:and|but|not|so|now|because)\b)"
_VALUE = rf"(?:now |actually |really )?(?P<value>[^,;!?，。]{{1,60}}?){_END}"
_STATEMENTS = [
    (
        None,
        re.compile(
            rf"\b(?:my|our) (?P<subject>(?:\w+ ){{0,2}}?\w+)(?: is| are|'s|:) {_VALUE}", re.I
        ),
    ),
    (None, re.compile(r"\bmy (?P<subject>[a-z]+(?: number)?) #?(?P<value>[a-z]*-?\d[\w-]*)", re.I)),
    (None, re.compile(rf"我的(?P<subject>\w{{1,8}}?)[是为]{_VALUE}")),
    ("name", re.compile(r"\b(?:I'm|I am|[Cc]all me) (?P<value>[A-Z][a-z]+)\b")),
    ("city", re.compile(r"\bI live in (?P<value>[A-Z]\w+(?: [A-Z]\w+)?)")),
]
_GENERIC = r"(?: (?:number|no|id|address))?"
_CORRECTING = re.compile(
    r"\b(actually|sorry|meant?|correction|make (that|it)|wait|oops|no|not)\b|不对", re.I
)
_NUMBER = re.compile(r"(?<![A-Za-z0-9])[A-Za-z]*-?\d+(?:[.,:]\d+)*")
_ASKING = (
    r"\b(?:which|what(?:'s| is| was| are)?|(?:tell|give|remind) me(?: of)?|provide|share|have|need)"
)
_AFTER = r"(?=\s*(?:[?.,!]|$)| (?:again|is|was|are|do|did|does|so|please|and|to|for|you|should)\b)"


@dataclass
class Fact:
    subject: str
    value: str
    turn: int
    replaced: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Lapse:
    turn: int
    earlier_turn: int | None
    why: str


def follow(exchanges: Sequence[Exchange]) -> tuple[list[int], list[Lapse]]:
    """The turns in which there was something to remember, and the lapses in them."""
    facts: dict[str, Fact] = {}
    checked, lapses = [], []
    for turn, exchange in enumerate(exchanges):
        had_facts = bool(facts)
        _learn(facts, exchange.user.replace("’", "'"), turn)
        reply = exchange.agent.replace("’", "'")
        lowered = reply.lower()
        at_stake = (fact for fact in facts.values() if fact.replaced or fact.subject in lowered)
        found = [Lapse(turn, f.turn, why) for f in at_stake for why in _lapse(f, reply)]
        lapses += found
        if had_facts or found:
            checked.append(turn)
    return checked, lapses


def _learn(facts: dict[str, Fact], said: str, turn: int) -> None:
    stated = {
        re.sub(f"{_GENERIC}$", "", (subject or found["subject"]).lower()): found["value"].strip()
        for subject, pattern in reversed(_STATEMENTS)
        for found in pattern.finditer(said)
        if not re.match(r"not\b", found["value"])
    }
    corrects = not stated and _CORRECTING.search(said)
    if corrects and (numbers := [f for f in facts.values() if _NUMBER.fullmatch(f.value)]):
        named = [f for f in numbers if mentions(said, f.value) or mentions(said, f.subject)]
        fact = max(named or numbers, key=lambda fact: fact.turn)
        new = [number for number in _NUMBER.findall(said) if number != fact.value]
        if len(new) == 1 and (named or len(said.split()) <= 8):
            stated[fact.subject] = new[0]
    for subject, value in stated.items():
        old = facts.get(subject)
        replaced = [v for v in (*old.replaced, old.value) if v != value] if old else []
        facts[subject] = Fact(subject, value, turn, replaced)


def _lapse(fact: Fact, reply: str) -> Iterator[str]:
    subject, given = re.escape(fact.subject), quote(fact.value)
    asks = (
        rf"{_ASKING} (?:your |the )?{subject}{_GENERIC}{_AFTER}|{subject}.{{0,3}}(什么|多少|哪|几)"
    )
    is_number = _NUMBER.fullmatch(fact.value)
    states = rf"{subject}{_GENERIC}(?: is| was|:|是)? ?#?(?P<other>{_NUMBER.pattern})"
    for sentence in split(reply):
        if mentions(sentence, fact.value):
            continue
        is_request = re.search(r"[?？]|\b(please|need)\b", sentence, re.I)
        stale = next((old for old in fact.replaced if mentions(sentence, old)), None)
        other = re.search(states, sentence, re.I) if is_number else None
        if fact.subject == "name":
            other = re.search(r"[Yy]our name is (?P<other>[A-Z]\w+)", sentence)
        if is_request and re.search(asks, sentence, re.I):
            yield f"asks again for the {fact.subject}, which was given as {given}"
        elif (stale or other) and not mentions(reply, fact.value):
            wrong = stale or (other and other["other"])
            yield f"says {quote(wrong)} for the {fact.subject}, which was given as {given}"
        else:
            continue
        return
