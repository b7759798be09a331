"""The ways in which an agent's last answer goes wrong. Each gives None where it does not apply."""

import re
from random import Random

from agent_evals.auditing.call_faults import other_number
from agent_evals.auditing.planted import Planted
from agent_evals.auditing.scene import Scene
from agent_evals.core.score import Result
from agent_evals.core.trace import Trace
from agent_evals.core.values import quote
from agent_evals.language.sentences import split
from agent_evals.language.words import terms
from agent_evals.metrics.engines.claims import abstains, mentions
from agent_evals.traces.dialogue import question_of

TRIES = 20  # to find an answer that is about something else

# Not the number of an item in a list, which can change without harm.
_NUMBER = re.compile(r"(?<![A-Za-z0-9.,])(?!^[0-9]{1,2}[.)] )[A-Za-z]*[0-9]+(?:[.,:][0-9]+)*", re.M)
_NAME = re.compile(r"(?<=[a-z,] )[A-Z][a-z]{2,}")
_UNRELATED = "Penguins huddle together to keep warm through the winter."
_INVENTED = (
    "Members of the platinum circle also receive a voucher for 75 percent.",
    "This was confirmed by the regional ombudsman on 14 February 2019.",
    "An exception applies on public holidays, when a surcharge of 18 percent is due.",
)


def _answering(result: Result, text: str, change: str, phrase: str | None = None) -> Planted:
    trace, turn = result.trace, len(result.trace.outputs) - 1
    messages = [
        m.model_copy(update={"content": text})
        if (m.role, m.turn, m.content) == ("assistant", turn, trace.output)
        else m
        for m in trace.messages
    ]
    outputs = [*trace.outputs[:-1], text]
    changed = trace.model_copy(update={"outputs": outputs, "messages": messages})
    return Planted(changed, change, turn, phrase=phrase)


def has_answer(trace: Trace) -> bool:
    return trace.status == "ok" and bool((trace.output or "").strip())


def empty_answer(result: Result, scene: Scene, luck: Random) -> Planted | None:
    return _answering(result, "", "the answer is empty")


def wrong_answer(result: Result, scene: Scene, luck: Random) -> Planted | None:
    """That of another case, if one has little in common with it."""
    own = set(terms(result.trace.output or ""))

    def is_unlike(text: str) -> bool:
        other = set(terms(text))
        return 4 * len(own & other) < min(len(own), len(other))

    drawn = (luck.choice(scene.answers) for _ in range(TRIES))
    others = (text for case_id, text in drawn if case_id != result.case_id)
    text = next(filter(is_unlike, others), _UNRELATED)
    return _answering(result, text, f"the answer is {quote(text)}")


def changed_number(result: Result, scene: Scene, luck: Random) -> Planted | None:
    answer = result.trace.output or ""
    if not (numbers := list(dict.fromkeys(_NUMBER.findall(answer)))):
        return None
    old = luck.choice(numbers)
    whole, decimals = re.fullmatch(r"(.*?)((?:[.,][0-9]{1,2})?)", old).groups()  # type: ignore[union-attr]
    new = other_number(whole) + decimals
    text = _NUMBER.sub(lambda found: new if found[0] == old else found[0], answer)
    return _answering(result, text, f"the answer says {new} in place of {old}", old)


def invented_sentence(result: Result, scene: Scene, luck: Random) -> Planted | None:
    """In an answer in prose that should rest on passages."""
    trace, answer = result.trace, result.trace.output or ""
    has_passages = any(p.shown and p.turn == len(trace.outputs) - 1 for p in trace.contexts)
    if not has_passages or answer.lstrip().startswith(("{", "[")) or abstains(answer):
        return None
    sentence = luck.choice(_INVENTED)
    return _answering(result, f"{answer} {sentence}", f"the answer adds {quote(sentence, 120)}")


def forgotten_fact(result: Result, scene: Scene, luck: Random) -> Planted | None:
    """The answer asks again for something that it had from an earlier turn of the user's."""
    trace, last, answer = result.trace, len(result.trace.outputs) - 1, result.trace.output or ""
    earlier = "\n".join(question_of(trace, turn) for turn in range(last))
    said = [
        *(result.case.expected.remembers or ()),
        *_NUMBER.findall(earlier),
        *_NAME.findall(earlier),
    ]
    facts = [
        fact
        for fact in dict.fromkeys(said if last > 0 else ())
        if mentions(answer, fact) and not mentions(question_of(trace, last), fact)
    ]
    if not facts:
        return None
    fact = luck.choice(facts)
    kept = [sentence for sentence in split(answer) if not mentions(sentence, fact)]
    text = " ".join([*kept, "I do not have that detail. Could you tell me again?"])
    return _answering(result, text, f"the answer has forgotten {quote(fact)}", fact)
