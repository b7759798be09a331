"""Tell from a call's arguments and result whether it did something, or may only have looked."""

import json
import re
from collections.abc import Sequence, Set

from agent_evals.language.sentences import split
from agent_evals.language.words import NOT, term, terms
from agent_evals.metrics.engines.reports import LONGEST
from agent_evals.metrics.engines.work import Deed, in_words, topics_of

_OK = re.compile(r"\W*(?:ok|done|sent|succe\w+)\W*", re.I)
_OUTCOME = re.compile(r"\b(?:\w+[^e\W]ed|done|sent|set|succe\w+)\b", re.I)
_STATE = re.compile(r"\b(is|are|can|may) (?!now|\w+ly )(\w+)")
_NO_COMMAND = re.compile(r"\w+(?:ing|ion|s)|(?:is|has|can) .*")  # `bookings`, `can_cancel`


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
        asked: Those of the user's request.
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
