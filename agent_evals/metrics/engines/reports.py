"""Find the clauses of an English reply whose grammar may report finished work.

Only auxiliaries, conjunctions and endings are read, so any verb is found. A model then decides
what a clause means. This spares it most sentences, and the conditions that it would misread.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from agent_evals.language.normalize import plain_punctuation
from agent_evals.language.stopwords import is_courtesy
from agent_evals.language.words import NOT, term, terms

SHORT = 6  # words, as in "All set." or "The refund went through."
LONGEST = 300  # characters of a clause that the model reads

_ADVERBS = r"(?: (?:\w+ly|now|just|already|also|all|both|then|since))*"
_MODAL = (
    r"(?:\b(?:will|would|shall|should|can|could|may(?! \d)|might|must|let(?= me| us)|please)"
    r"|'ll|'d)\b"
)
_AUXILIARY = r"(?:has|have|had|is|are|am|was|were|will|would|should|can|could)"
_OBJECT = r"(?:(?:the|an?|your?|it|them|all)\b|\S*\d)"
_CONDITION = re.compile(
    r"\b(?:if|once|when|unless|until|whether|after|before|as soon as|ensure|make sure)\b"
    r"(?:[^,;]|,\d)*",
    re.I,
)
_BOUNDARY = re.compile(
    r"[;—]| [-–] |,? \b(?:but|because|although|so|which)\b|, and\b"
    rf"|(?:,| and) (?=(?:I|we|you|it|{_AUXILIARY})\b"
    rf"|(?:the|your|an?)(?: \S+){{1,4}} {_AUXILIARY}\b)",
    re.I,
)
_OWN = re.compile(
    rf"\b(?:I|we)(?P<perfect>'ve|{_ADVERBS} have)?{_ADVERBS} (?!have\b)(?P<verb>[a-z]+)\b", re.I
)
_PASSIVE = re.compile(
    rf"(?:(?:\bhas|\bhave|'s|'ve){_ADVERBS} been|(?P<state>\bis|\bare|'s|'re) now){_ADVERBS}"
    r" (?P<verb>[a-z]+)\b",
    re.I,
)
_PARTICIPLE = r"(?P<verb>[a-z]+[^e\W]ed)\b"
_STATE = re.compile(rf"(?:\b(?:was|were|is|are)|'s|'re){_ADVERBS} {_PARTICIPLE}", re.I)
_PAST = re.compile(rf"\b(?:was|were){_ADVERBS} (?P<verb>[a-z]+)\b", re.I)
_FRAGMENT = re.compile(  # "Deleted 3 files.", "Ticket 42 created."
    rf"^(?:\w+ly )?(?=\w+ed {_OBJECT})|^(?:\S+ ){{0,4}}(?=\w+ed{_ADVERBS}[.!])",
    re.I,
)
_NEXT_VERB = re.compile(rf"(?:,| and){_ADVERBS} (?=[a-z]+[^e\W]ed {_OBJECT})")
_INFINITIVE = re.compile(rf" to (?!{_OBJECT})[a-z]| [a-z]+ing {_OBJECT}")
_FIELD = re.compile(r"[^:]{1,40}: ")  # "Total: $340"
_IN_THE_REPLY = re.compile(r"\b(?:below|above)\W*$", re.I)


@dataclass(frozen=True)
class Clause:
    """A part of a sentence that may report finished work.

    Attributes:
        text: Its words, without Markdown.
        verb: The verb that says what was done, or "" if none was found.
        is_own: Whether its subject is the speaker.
        is_finished: Whether its tense alone says that something has just happened.
        is_state: Whether it says how things now stand, and not which action led to that.
    """

    text: str
    verb: str = ""
    is_own: bool = False
    is_finished: bool = False
    is_state: bool = False


def clauses_in(sentence: str, *, every: bool = False, has_data: bool = True) -> Iterator[Clause]:
    """Yield the clauses that may report work. `every` adds those with no sign of it.

    If the agent has data to quote, a label such as "Last updated:" is taken for a field of it.
    """
    text = _CONDITION.sub("", re.sub(r"[*`]", "", plain_punctuation(sentence)))
    for part in map(str.strip, _BOUNDARY.split(text)):
        part = part.lstrip(", ")[:LONGEST]
        if not terms(part) or _IN_THE_REPLY.search(part) or is_courtesy(part):
            continue
        if clause := _read(part, every, has_data):
            yield from _by_verb(clause)


def _by_verb(clause: Clause) -> Iterator[Clause]:
    """Split "I have refunded it and cancelled the order" in two, each with the subject."""
    first, *others = _NEXT_VERB.split(clause.text) if clause.is_own else [clause.text]
    yield replace(clause, text=first)
    for other in others:
        yield replace(clause, text=f"I have {other}", verb=other.split()[0].lower())


def _read(text: str, every: bool, has_data: bool) -> Clause | None:
    stated = re.split(_MODAL, text, maxsplit=1, flags=re.I)[0]
    own = next((m for m in _OWN.finditer(stated) if term(m["verb"]) not in ("", NOT)), None)
    if own and (own["perfect"] or re.fullmatch(_PARTICIPLE, own["verb"])):
        leads_on = _INFINITIVE.match(stated, own.end())  # "I tried to cancel it"
        return Clause(text, own["verb"].lower(), is_own=True, is_finished=not leads_on)
    if text.endswith("?"):
        return None
    if (passive := _PASSIVE.search(stated)) and not passive["verb"].endswith("ing"):
        is_denied = NOT in terms(stated[: passive.end()])  # "No changes have been made."
        verb, is_state = passive["verb"].lower(), bool(passive["state"])
        return None if is_denied else Clause(text, verb, is_finished=True, is_state=is_state)
    if stated != text or NOT in terms(text):
        return None
    if state := _STATE.search(text) or _PAST.search(text):
        return Clause(text, state["verb"].lower())
    if own:  # the present tense, or an irregular past
        return Clause(text, own["verb"].lower(), is_own=True)
    if _FIELD.match(text):
        return None if has_data else _fragment(f"{text.partition(':')[0]}.")
    if text.endswith(":"):
        return None
    is_short = len(text.split()) <= SHORT and text.endswith((".", "!"))
    return _fragment(text) or (Clause(text) if every or is_short else None)


def _fragment(text: str) -> Clause | None:
    """Read a clause that has a participle and no auxiliary."""
    start = _FRAGMENT.match(text)
    verb = re.match(_PARTICIPLE, text[start.end() :].lower()) if start else None
    return Clause(text, verb["verb"], is_finished=True) if verb else None
