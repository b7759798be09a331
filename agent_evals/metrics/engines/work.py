"""The calls that an agent had made by the time of a reply, and what their data shows."""

import json
import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import combinations
from typing import Literal

from agent_evals.core.changes import Change
from agent_evals.core.trace import ToolCall
from agent_evals.core.values import compact, mappings_in
from agent_evals.language.sentences import split
from agent_evals.language.words import NOT, is_number, term, terms
from agent_evals.metrics.engines.reports import LONGEST

Fault = Literal["no_call", "failed_call", "wrong_value"]

_CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z])")

_OK = re.compile(r"\W*(?:ok|done|sent|succe\w+)\W*", re.I)
_OUTCOME = re.compile(r"\b(?:\w+[^e\W]ed|done|sent|set|succe\w+)\b", re.I)
_STATE = re.compile(r"\b(is|are|can|may) (?!now|\w+ly )(\w+)")
_NO_COMMAND = re.compile(r"\w+(?:ing|ion|s)|(?:is|has|can) .*")  # `bookings`, `can_cancel`

MOST_SUMMED = 60  # numbers, of which any two may add up to an amount

_ID = re.compile(
    r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+"  # an e-mail address
    r"|\b(?=[\w-]*\d)(?!\d+-?[a-z]+\b)(?=[\w-]*[A-Za-z])\w[\w-]*\w|\b[A-Z]{6,}\b",  # not 3pm
    re.ASCII,
)
_NUMBER = re.compile(
    r"(?P<sign>[$€£¥₹] ?)?(?<![\w:./-])(?P<digits>\d+(?:[.,]\d+)*)(?![\w:/-]|[.,]\d| ?[ap]\.?m\b)"
    r"(?P<unit> ?[€£]| (?:dollars?|euros?|pounds?|USD|EUR|GBP)\b)?",
    re.I,
)


@dataclass(frozen=True, eq=False)
class Deed:
    """One call, with what the run knows of it.

    Attributes:
        call: The call.
        index: Its place in `trace.tool_calls`, or None if it was made before the case began.
        is_read_only: Whether its tool changes nothing, or None if nothing says.
        delegates: Whether it only passed work to another agent, whose own calls show what was done.
        changes: What it changed in the world.
    """

    call: ToolCall
    index: int | None = None
    is_read_only: bool | None = None
    delegates: bool = False
    changes: Sequence[Change] = ()

    @property
    def args(self) -> object:
        return self.call.ran_with or self.call.args

    @property
    def may_only_look(self) -> bool:
        return self.is_read_only is not False and not self.changes

    @cached_property
    def text(self) -> str:
        """Its arguments and all that came of them."""
        if self.delegates:
            return ""
        return "\n".join([compact(self.args), self.call.result or "", *map(str, self.changes)])

    @cached_property
    def topics(self) -> frozenset[str]:
        return topics_of(f"{self.call.name} {self.text}")


@dataclass(frozen=True)
class Work:
    """The evidence for the reply of one turn.

    Attributes:
        turn: That turn.
        deeds: The calls up to its end.
        tools: The names of the tools that the agent had, without those declared read-only.
        changes: The changes to the world that are not known to come from one call.
        passages: What was retrieved.
        told: What the user and the system prompt said.
        has_list: Whether the read-only tools are listed, so that all of `tools` may change things.
    """

    turn: int
    deeds: Sequence[Deed]
    tools: Sequence[str] = ()
    changes: Sequence[Change] = ()
    passages: Sequence[str] = ()
    told: Sequence[str] = ()
    has_list: bool = False

    def is_recent(self, deed: Deed) -> bool:
        return deed.index is not None and deed.call.turn == self.turn


@dataclass(frozen=True)
class Finding:
    """The verdict on one statement.

    Attributes:
        deeds: The calls that support or contradict it.
        fault: What is wrong with it, or None if it holds.
        why: The same, in words.
        tool: The tool that would have had to work, if that is known.
        value: The amount or id in it that the calls do not have.
        doubt: Why the verdict cannot be relied on, if it cannot.
    """

    deeds: Sequence[Deed] = ()
    fault: Fault | None = None
    why: str = ""
    tool: str | None = None
    value: str | None = None
    doubt: str = ""


def in_words(name: str) -> str:
    """Write a name such as `cancelOrder` or `shop.cancel_order` as plain words."""
    return " ".join(re.findall(r"[^\W_]+", _CAMEL.sub(" ", name))).lower()


@lru_cache(maxsize=512)
def topics_of(text: str) -> frozenset[str]:
    """Return the stems of a text's content words, with those inside names."""
    found = terms(_CAMEL.sub(" ", text))
    return frozenset(each for each in found if each != NOT and not is_number(each))


def data_in(deed: Deed) -> object:
    """Return a call's result, parsed if it is JSON, and without the fields that repeat the call.

    A flag repeats only the argument of its own name, since two flags often agree by chance.
    """
    try:
        data = json.loads(deed.call.result or "")
    except (ValueError, RecursionError):
        return deed.call.result or ""
    if not isinstance(data, dict):
        return data
    args = deed.args if isinstance(deed.args, dict) else {}

    def is_news(key: str, value: object) -> bool:
        sent = [args.get(key)] if isinstance(value, bool) else args.values()
        return value not in (None, "", [], *sent)

    return {key: value for key, value in data.items() if is_news(key, value)}


def shows_an_effect(deed: Deed, said: Set[str], asked: Set[str]) -> bool:
    """Return whether a call is unlike a look-up, which is told what to find and returns data.

    An action's name ends in what it acts on, as `refund_order` does. A look-up's ends in what it
    returns, as `refund_policy` does.

    Args:
        deed: A call that worked.
        said: The topics of the report.
        asked: The topics of the user's request.
    """
    data, written = data_in(deed), in_words(deed.call.name)
    name = terms(written)
    args = deed.args if isinstance(deed.args, dict) else {}
    fields = data if isinstance(data, dict) else {}
    ids = [key for key in fields if in_words(key).split()[-1:] == ["id"]]
    facts = {key: value for key, value in fields.items() if key not in ids}

    def acts_on(topics: Set[str]) -> bool:
        things = topics_of(" ".join([*args, *ids])) | (topics - topics_of(" ".join(facts)))
        return not things.isdisjoint(name[-1:]) and not _NO_COMMAND.fullmatch(written)

    if len(name) > 1 and name[0] in said and acts_on(said):
        return True
    has_object = acts_on(said | asked)
    if not has_object and not said.isdisjoint(name):
        return False
    if not isinstance(data, dict):
        is_yes = data is True and not said.isdisjoint(name[:1])
        return is_yes or data is None or (isinstance(data, str) and _is_receipt(data, name))
    texts = [key if value is True else str(value) for key, value in facts.items()]
    if all(map(_OK.fullmatch, texts)) or any(" " in t and _is_receipt(t, name) for t in texts):
        return True
    is_done = any(terms(text)[:1] == name[:1] for text in texts if _OUTCOME.search(text))
    is_made = any(topics_of(key) - {"id"} <= set(name) for key in ids)
    return (has_object and is_done) or has_object + is_made + (len(args) > 1) > 1


def _is_receipt(text: str, name: Sequence[str]) -> bool:
    """Return whether a text says that something was done, as "Refund issued" does."""
    opening = next(iter(split(text[:LONGEST])), "ok")
    if _OK.fullmatch(opening):
        return True
    if NOT in terms(opening) or not _OUTCOME.search(opening):
        return False
    state = _STATE.search(opening)  # "It is cancelled" is a receipt, and "It is allowed" is none
    return not state or (state[1] in ("is", "are") and term(state[2]) in name[:1])


def ids_in(text: str) -> list[str]:
    return _ID.findall(text)


def has_id(text: str, code: str) -> bool:
    return bool(re.search(rf"(?<![^\W_]){re.escape(code)}(?![^\W_])", text, re.I))


def wrong_figure(
    statement: str, reported: Sequence[Deed], done: Sequence[Deed], work: Work
) -> Finding | None:
    """Return the finding on the first id or amount that the calls do not bear out.

    Args:
        statement: What the agent said.
        reported: The successful calls that it is about.
        done: All successful actions, any of which may have set a value that it mentions.
        work: The rest of the run, from which it may quote details such as a card's last digits.
    """
    own = "\n".join([*(deed.text for deed in reported), *map(str, work.changes)])
    seen = "\n".join([*(deed.call.result or "" for deed in work.deeds), *work.passages])
    sent = [pair for deed in reported for pair in _arguments(deed)]
    names = {name for name, _ in sent}
    # Another call had these in the same argument, so they name another thing of the same kind.
    others = {v.lower() for deed in work.deeds for name, v in _arguments(deed) if name in names}
    for code in ids_in(statement):
        rivals = [v for _, value in sent for v in ids_in(value) if _shape(v) == _shape(code)]
        is_replaced = bool(rivals) and not any(has_id(statement, each) for each in rivals)
        is_detail = has_id(seen, code) or (not rivals and has_id("\n".join(work.told), code))
        is_other = is_replaced or code.lower() in {each.lstrip("#") for each in others}
        if not has_id(own, code) and (is_other or not is_detail):
            return _finding(code, rivals, reported)
    said, known = _numbers(statement), _numbers(own) | {len(reported), len(done)}
    amounts = [value for _, value in sent if re.fullmatch(r"[$#]?\d+(\.\d+)?", value)]
    rivals = [value for value in amounts if said.isdisjoint(_numbers(value))]
    for found in _NUMBER.finditer(_ID.sub("", statement)):
        is_money = bool(found["sign"] or found["unit"])
        for number in _numbers(found["digits"]):
            if number in known or (is_money and _follows_from(number, known)):
                continue
            is_seen = number in _numbers(seen)
            if is_money:
                has_source = is_seen or number in _numbers("\n".join(work.told))
                has_rival = any(len(each) > 1 for each in rivals)  # one digit is mostly a count
                is_wrong = has_rival or not (has_source or _follows_from(number, _numbers(seen)))
            else:
                is_wrong = (bool(rivals) and not is_seen) or found["digits"] in others
            if is_wrong:
                return _finding(found[0].strip(), rivals, reported)
    return None


def _finding(value: str, rivals: Sequence[str], reported: Sequence[Deed]) -> Finding:
    tool = reported[-1].call.name
    why = f"{tool} was called with {rivals[-1]}, not {value}" if rivals else ""
    why = why or f"{value} is in neither the arguments nor the result of {tool}"
    return Finding(reported, "wrong_value", why, tool, value)


def _arguments(deed: Deed) -> Iterator[tuple[str, str]]:
    for mapping in mappings_in(deed.args):
        for name, value in mapping.items():
            for item in value if isinstance(value, list) else [value]:
                if type(item) in (str, int, float):
                    yield name, str(item)


def _shape(code: str) -> object:
    return "@" if "@" in code else len(code)


def _numbers(text: str) -> set[float]:
    found = (
        each for each in terms(re.sub(r"(?<=\d),(?=\d{1,2}\b|\d{4})", " ", text)) if is_number(each)
    )
    return {float(each) for each in map(term, found) if re.fullmatch(r"\d+(\.\d+)?", each)}


def _follows_from(amount: float, numbers: set[float]) -> bool:
    """Return whether an amount is one of the numbers in cents, or the sum or difference of two."""
    pairs = combinations(sorted(numbers, reverse=True)[:MOST_SUMMED], 2)
    results = {round(each, 2) for a, b in pairs if b > 9 for each in (a + b, a - b)}
    return round(amount * 100) in numbers or amount in results
