"""Hold the ids and amounts in a statement against those of the calls that it reports."""

import re
from collections.abc import Iterator, Sequence
from itertools import combinations

from agent_evals.core.values import mappings_in
from agent_evals.language.words import is_number, term, terms
from agent_evals.metrics.engines.work import Deed, Finding, Work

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
