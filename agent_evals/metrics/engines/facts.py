"""Follow the facts that a user states in plain patterns, such as "my locker is 18"."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from agent_evals.core.values import compact, quote
from agent_evals.language.normalize import plain_punctuation
from agent_evals.language.sentences import split
from agent_evals.metrics.engines.claims import mentions
from agent_evals.traces.dialogue import DialogueTurn

FOLLOWED_LANGUAGES = ("en", "zh")  # those of the patterns

_END = r"(?=[,;!?，。；！]|\.(?:\s|$)|$| (?:and|but|not|so|now|because)\b)"
_VALUE = rf"(?:now |actually |really )?(?P<value>[^,;!?，。]{{1,60}}?){_END}"
_SUBJECT = r"(?P<subject>(?:\w+ ){0,2}?\w+)"
_IS = r"(?: is| are|'s|:|, (?:it's|it is|which is))"
# A number, or a code with a digit in it.
_CODE = re.compile(r"(?<![A-Za-z0-9_])[A-Za-z_]*-?\d+(?:[.,:]\d+)*[A-Za-z0-9_]*")
_STATEMENTS = [
    (None, re.compile(rf"\b(?:my|our) {_SUBJECT}{_IS} {_VALUE}", re.I)),
    (None, re.compile(r"\bmy (?P<subject>[a-z]+(?: number)?) #?(?P<value>[a-z]*-?\d[\w-]*)", re.I)),
    (
        None,
        re.compile(
            rf"\bthe (?P<subject>\w+ (?:number|id)){_IS} #?(?P<value>{_CODE.pattern})", re.I
        ),
    ),
    (None, re.compile(rf"我的(?P<subject>\w{{1,8}}?)[是为]{_VALUE}")),
    ("name", re.compile(r"\b(?:I'm|I am|[Cc]all me) (?P<value>[A-Z][a-z]+)\b")),
    ("city", re.compile(r"\bI live in (?P<value>[A-Z]\w+(?: [A-Z]\w+)?)")),
]
_GENERIC = r"(?: (?:number|no|id|address))?"
_CORRECTING = re.compile(
    r"\b(actually|sorry|meant?|correction|make (that|it)|wait|oops|no|not)\b|不对", re.I
)
_REQUEST = re.compile(r"[?？]|\b(please|need|if you (can|could))\b", re.I)
_ASKING = (
    r"\b(?:which|what(?:'s| is| was| are)?|(?:tell|give|remind) me(?: of)?|provide(?: \w+ with)?"
    r"|share|have|need|enter)"
)
_EARLIER_ITEMS = r"(?:(?:\w+ ){0,3}\w+(?:, and|,| and) ){0,3}"  # "your name, and the ..."
_AFTER = (
    r"(?=\s*(?:[?.,!]|$)| (?:again|is|was|are|do|did|does|so|please|and|to|for|you|should|as|first"
    r"|too|before|if|or|with)\b)"
)
_ASKED_FOR = re.compile(r"\b(?:your|the) (\w+) (?:number|id)\b", re.I)
_LONG_CODE = re.compile(r"\b(?=\w*\d)(?=\w*[A-Za-z])\w{6,40}\b", re.ASCII)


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


def find_lapses(exchanges: Sequence[DialogueTurn]) -> tuple[list[int], list[Lapse]]:
    """Return the turns in which there was something to remember, and the lapses in them."""
    facts, codes, asked = _Facts(), _Codes(), exchanges[0].greeting if exchanges else ""
    checked, lapses = [], []
    for turn, exchange in enumerate(exchanges):
        had_facts = bool(facts.by_subject or codes.given)
        said, reply = plain_punctuation(exchange.user), plain_punctuation(exchange.agent)
        facts.learn(said, asked, turn)
        codes.learn(exchange, turn)
        found = [
            Lapse(turn, fact.turn, why)
            for fact in facts.mentioned_in(reply)
            if (why := _lapse(fact, reply, codes.from_tools))
        ] or list(codes.garbled_in(reply, turn))
        lapses += found
        if had_facts or found:
            checked.append(turn)
        asked = reply
    return checked, lapses


def _keys(text: str) -> list[str]:
    """Return the keys to look up a fact by: words, or characters in a script without spaces."""
    return re.findall(r"[a-z0-9]+|\w", text.lower())


def _bare_subject(subject: str) -> str:
    """Strip a word such as "number", so that "order" and "order number" are one subject."""
    return re.sub(f"{_GENERIC}$", "", subject.lower())


class _Facts:
    def __init__(self) -> None:
        self.by_subject: dict[str, Fact] = {}  # the latest last
        self._subjects: dict[str, dict[str, None]] = defaultdict(dict)  # by a key that recalls them

    def mentioned_in(self, text: str) -> list[Fact]:
        """Return the facts whose subject or value the text may mention."""
        found = (subject for key in _keys(text) for subject in self._subjects.get(key, ()))
        return [self.by_subject[subject] for subject in dict.fromkeys(found)]

    def learn(self, said: str, asked: str, turn: int) -> None:
        stated = {
            _bare_subject(subject or found["subject"]): found["value"].strip()
            for subject, pattern in reversed(_STATEMENTS)
            for found in pattern.finditer(said)
            if not re.match(r"not\b", found["value"])
        }
        stated = stated or self._correction(said)
        for subject, value in (_answer_to(asked, said) | stated).items():
            old = self.by_subject.pop(subject, None)
            replaced = [v for v in (*old.replaced[-3:], old.value) if v != value] if old else []
            self.by_subject[subject] = Fact(subject, value, turn, replaced)
            for key in (*_keys(subject)[-1:], *_keys(value)[:1]):
                self._subjects[key][subject] = None

    def _correction(self, said: str) -> dict[str, str]:
        if not _CORRECTING.search(said):
            return {}
        named = [
            fact
            for fact in self.mentioned_in(said)
            if _CODE.fullmatch(fact.value)
            and (mentions(said, fact.value) or mentions(said, fact.subject))
        ]
        numbers = (f for f in reversed(self.by_subject.values()) if _CODE.fullmatch(f.value))
        if fact := max(named, key=lambda fact: fact.turn, default=None) or next(numbers, None):
            new = [code for code in _CODE.findall(said) if code != fact.value]
            if len(new) == 1 and (named or len(said.split()) <= 8):
                return {fact.subject: new[0]}
        return {}


def _answer_to(asked: str, said: str) -> dict[str, str]:
    """Return the fact in a reply such as "It's A1234", if one code was asked for and given."""
    requests = " ".join(sentence for sentence in split(asked) if _REQUEST.search(sentence))
    subjects, codes = {s.lower() for s in _ASKED_FOR.findall(requests)}, _CODE.findall(said)
    is_clear = len(subjects) == len(codes) == 1 and len(codes[0]) >= 4 and "@" not in said
    return {subjects.pop(): codes[0]} if is_clear else {}


def _lapse(fact: Fact, reply: str, from_tools: set[str]) -> str | None:
    subject, given = re.escape(fact.subject), quote(fact.value)
    if not fact.replaced and fact.subject not in reply.lower():
        return None
    asks = (
        rf"{_ASKING} {_EARLIER_ITEMS}(?:your |the )?{subject}{_GENERIC}{_AFTER}"
        rf"|{subject}.{{0,3}}(什么|多少|哪|几)"
    )
    states = rf"{subject}{_GENERIC}(?: is| was|:|是)?[ *\"#]*(?P<other>{_CODE.pattern})"
    for sentence in split(reply):
        if mentions(sentence, fact.value):
            continue
        if _REQUEST.search(sentence) and re.search(asks, sentence, re.I):
            return f"asks again for the {fact.subject}, which was given as {given}"
        other = re.search(states, sentence, re.I) if _CODE.fullmatch(fact.value) else None
        if fact.subject == "name":
            other = re.search(r"[Yy]our name is (?P<other>[A-Z]\w+)", sentence)
        wrong = next((old for old in fact.replaced if mentions(sentence, old)), None)
        wrong = wrong or (other["other"] if other else None)
        if wrong and wrong.upper() not in from_tools and not mentions(reply, fact.value):
            return f"says {quote(wrong)} for the {fact.subject}, which was given as {given}"
    return None


class _Codes:
    """Tracks ids and booking codes, which can be recognised without a subject."""

    def __init__(self) -> None:
        self.given: dict[str, int] = {}  # by the user, with the turn
        self.from_tools: set[str] = set()
        self._by_deletion: dict[str, str] = {}

    def learn(self, exchange: DialogueTurn, turn: int) -> None:
        for code in _codes_in(exchange.user):
            self.given.setdefault(code, turn)
            self._by_deletion |= dict.fromkeys(_one_deletion(code), code)
        for call in exchange.calls:  # a result may only echo what the agent got wrong
            self.from_tools |= {*_codes_in(call.result or "")} - {*_codes_in(compact(call.args))}

    def garbled_in(self, reply: str, turn: int) -> Iterator[Lapse]:
        said = _codes_in(reply)
        for code in said:
            if code not in self.given and code not in self.from_tools:
                meant = (
                    self._by_deletion[part]
                    for part in _one_deletion(code)
                    if part in self._by_deletion
                )
                if (right := next(meant, None)) and right not in said:
                    why = f"says {quote(code)}, which was given as {quote(right)}"
                    yield Lapse(turn, self.given[right], why)


def _codes_in(text: str) -> list[str]:
    return list(dict.fromkeys(_LONG_CODE.findall(text.upper())))


def _one_deletion(code: str) -> list[str]:
    """Return the code, and the code less each character. Codes one typo apart share one."""
    return [code, *(code[:place] + code[place + 1 :] for place in range(len(code)))]
