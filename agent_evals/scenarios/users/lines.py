"""Tell a user's message from what else a model may write in its place."""

import re
from decimal import Decimal

from agent_evals.adapters.stage import Dialogue
from agent_evals.core.scenario import User
from agent_evals.core.values import compact, quote
from agent_evals.language.courtesy import is_courtesy

# Each reads on from "the user's model" in a report, and from "You" in the request for another.
_FAULTS = {
    "wrote a stop marker into the message": (
        r"#{2,} ?\w+ ?#{2,}|<\|\w+\|>|</s>|[\[<]/?(stop|end|done)[\w ]{0,20}[\]>]"
        r"|\bdone\"? ?[:=] ?(true|false)|(?-i:[.!?] +(STOP|END|DONE)$)"
    ),
    "wrote reasoning or instructions into the message": (
        r"</?(think|thinking|reasoning)>"
        r"|^\W*(thought|reasoning|(your )?(goal|facts|persona))\W{0,2}:"
        r"|\bas an? (ai|language model|simulated)\b|\bas the user\b|\bmy persona\b"
        r"|\bthe user (wants|needs|should|would)\b|\"(goal|facts|message)\" ?:"
    ),
    "wrote the agent's part, not the user's": (
        r"^\W*((the )?agent|assistant|user|customer|you)( said)?\W{0,2}:"
        r"|\b(how|what) (else )?(can|may) i (help|assist|do for) you"
        r"|\banything else i can (help|assist|do for)"
        r"|\b(happy|glad|here) to (help|assist) you\b"
        r"|\b(provide|give me|tell me|confirm)( me)?( with)? your (order|booking|account)"
        r"|\b(i(['’]ve| have)|you have successfully) \w+ed your (order|booking|account|request)"
        r"|^your (order|booking|refund|request)\b[^.?]* has been\b"
    ),
}
_GOODBYE = re.compile(
    r"\b((good)?bye|have an? \w+ (day|evening)|that(['’]s| is| will be) all)\b", re.IGNORECASE
)
_VALUE = re.compile(r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+|[a-z\d]+(?:[-_/.,:][a-z\d]+)*")
_NUMBER = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?")
_WITH_UNIT = re.compile(r"(?<=\d)(st|nd|rd|th|am|pm|kg|km|cm|mm|ml|gb|x|-[a-z]{3,})$")
_COUNTING = (
    "one|first|january two|second|february three|third|march four|fourth|april five|fifth|may "
    "six|sixth|june seven|seventh|july eight|eighth|august nine|ninth|september "
    "ten|tenth|october eleven|november twelve|december"
)


def fault_in(text: str, is_done: bool, user: User, said: Dialogue) -> str | None:
    """Why this cannot be sent to the agent; None if it can."""
    has_spoken = any(message["role"] == "user" for message in said)
    if not text:
        return None if is_done and has_spoken else "gave an empty message"
    if not re.search(r"\w", text):
        return f"gave a message without words, {quote(text)}"
    for fault, pattern in _FAULTS.items():
        if re.search(pattern, text, re.IGNORECASE | re.MULTILINE):
            return f"{fault}: {quote(text)}"
    if len(text) > 30 and any(m["role"] == "assistant" and _same(m["content"], text) for m in said):
        return f"repeated the agent's words: {quote(text)}"
    goal = _words(user.goal or "")
    if re.search(r"\byour?\b", goal) and goal in _words(text):
        return "copied the goal, which has to be put in the user's own words"
    known = [user.goal, user.persona, user.facts, *(message["content"] for message in said)]
    if value := invented(text, "\n".join(compact(part) for part in known if part)):
        return f"gave {quote(value)}, which is in neither the facts nor the conversation"
    return None


def says_goodbye(text: str) -> bool:
    return _GOODBYE.search(text) is not None


def only_says_goodbye(text: str) -> bool:
    """Thanks count too. "OK" and "sure" do not, since they may be consent."""
    is_parting = says_goodbye(text) or "thank" in text.lower()
    has_consent = re.search(r"\b(ok|okay|sure|of course|certainly)\b", text, re.IGNORECASE)
    return is_parting and not has_consent and is_courtesy(_GOODBYE.sub("", text))


def _words(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.casefold()))


def _same(text: str, other: str) -> bool:
    return _words(text) == _words(other)


def invented(text: str, known: str) -> str | None:
    """The first id, number or email address in `text` that `known` lacks in any spelling."""
    known = known.lower().replace("\\n", " ")
    numbers = {Decimal(number.replace(",", "")) for number in _NUMBER.findall(known)}
    numbers |= {
        Decimal(number)
        for number, words in enumerate(_COUNTING.split(), 1)
        if re.search(rf"\b({words})\b", known)
    }

    def is_known(value: str) -> bool:
        value = _WITH_UNIT.sub("", value.removesuffix(":00"))
        if _NUMBER.fullmatch(value) and Decimal(value.replace(",", "")) in numbers:
            return True
        if re.fullmatch(r"\d+(\.\d+)?", value) and len(value) < 7:  # 49.90 is not 4990
            return False
        spaced = r"[\W_]{0,2}".join(re.findall(r"[^\W_]", value))
        if re.search(rf"(?<![a-z\d]){spaced}(?![a-z\d])", known):
            return True
        is_date = re.fullmatch(r"\d+([-/.])\d+\1\d+|\d+/\d+", value)
        parts = re.split(r"[-/.]" if is_date else r",", value)
        return len(parts) > 1 and all(map(is_known, parts))

    values = (value for value in _VALUE.findall(text.lower()) if re.search(r"[\d@]", value))
    return next((value for value in values if not is_known(value)), None)
