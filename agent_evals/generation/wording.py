"""Reword a user's messages, and keep their ids, numbers, names and expected values."""

import re
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from random import Random
from typing import Any

from agent_evals.core.case import Case, expected_parts
from agent_evals.core.values import scalars_in
from agent_evals.generation.documents import script_of
from agent_evals.generation.generate import Rejected, ask
from agent_evals.judge.judge import RunningJudge
from agent_evals.judge.questions import TEXT, YES_NO, record
from agent_evals.metrics.engines.claims import mentions

TYPO_RATE = 0.25  # of the words that may get one
TEXT_KEYS = ("question", "query", "input", "user_message", "message", "prompt")
CHATTER = (
    "Hello there, I hope your day is going well. Mine has been rather hectic so far.",
    "Sorry to bother you. A friend told me that this is the quickest way, so here I am.",
    "Hi! I am typing this on the bus, and it has been raining since the morning.",
    "Well, I have been meaning to write for ages, but something always came up. Anyway.",
)

_TOKEN = re.compile(r"```.*?```|`[^`]*`|\"[^\"]*\"|“[^”]*”|\S+", re.S)
_WORD = re.compile(r"(\(?)([^\W\d_]+)([.,;:!?)]*)")
_EXACT = re.compile(
    r"[\w.+-]+@[\w.-]*\w|https?://\S*[\w/]|[A-Za-z-]*[0-9](?:[A-Za-z0-9]|[.,:/-](?=[0-9]))*"
)


def exact_values(text: str) -> list[str]:
    """Return the ids, numbers and addresses in the text."""
    return _EXACT.findall(text)


def places_of_text(row: dict[str, Any]) -> Iterator[tuple[Any, Any]]:
    """Yield (container, key) for each of the user's messages in a case's row."""
    turns = row.get("turns") or []
    given: list[tuple[Any, Any]] = [(row, "input")] if "input" in row else []
    given += [
        (t, "input") if isinstance(t, dict) and "input" in t else (turns, n)
        for n, t in enumerate(turns)
    ]
    for holder, key in given:
        value = holder[key]
        if isinstance(value, dict):
            holder, key = _place_in(value)
            value = holder.get(key)
        if isinstance(value, str) and value.strip():
            yield holder, key


def _place_in(given: dict[str, Any]) -> tuple[dict[str, Any], str]:
    """Return (container, key) for the user's words in an agent's structured input."""
    chat = given.get("messages")
    last = chat[-1] if isinstance(chat, list) and chat else None
    if isinstance(last, dict) and last.get("role", last.get("type")) in ("user", "human"):
        return last, "content"
    return given, next((key for key in TEXT_KEYS if key in given), TEXT_KEYS[0])


def reworded(row: dict[str, Any], texts: list[str]) -> dict[str, Any]:
    changed = deepcopy(row)
    for (holder, key), text in zip(places_of_text(changed), texts, strict=True):
        holder[key] = text
    return changed


def expected_values(case: Case) -> list[str]:
    """Return the texts that the case expects in a call, in memory or in the final state."""

    stated = [
        [
            [c.args for c in part.tool_calls or ()],
            part.remembers,
            part.world,
            part.state,
            part.store,
        ]
        for part in expected_parts(case)
    ]
    return [value for value in scalars_in(stated) if isinstance(value, str)]


def _each_word(text: str, case: Case, change: Callable[[str], str]) -> str:
    kept = set(re.findall(r"\w+", " ".join(expected_values(case)).casefold()))

    def changed(token: re.Match[str]) -> str:
        word, before = _WORD.fullmatch(token[0]), text[: token.start()].rstrip(" ")
        if not word or word[2].casefold() in kept or word[2].lower() == word[2].upper():
            return token[0]
        starts_a_sentence = before[-1:] in ("", ".", "!", "?", "\n") and word[2].istitle()
        is_name = not word[2].islower() and not starts_a_sentence
        return token[0] if is_name else word[1] + change(word[2]) + word[3]

    return _TOKEN.sub(changed, text)


def typos(texts: list[str], case: Case, rng: Random) -> list[str]:
    """Add typos: at least one, if any word may be changed."""

    def slip(word: str, rate: float) -> str:
        if len(word) < 4 or rng.random() > rate:
            return word
        at = rng.randrange(1, len(word) - 2)
        head, one, other, tail = word[:at], word[at], word[at + 1], word[at + 2 :]
        return head + rng.choice([other + one, other, one + one + other]) + tail

    for rate in (TYPO_RATE, TYPO_RATE, 2 * TYPO_RATE, 1):
        changed = [_each_word(text, case, partial(slip, rate=rate)) for text in texts]
        if changed != texts:
            break
    return changed


def casing(texts: list[str], case: Case, rng: Random) -> list[str]:
    ways = rng.sample([str.upper, str.lower], 2)
    tried = ([_each_word(text, case, way) for text in texts] for way in ways)
    return next((changed for changed in tried if changed != texts), texts)


def chatter(texts: list[str], case: Case, rng: Random) -> list[str]:
    return [f"{rng.choice(CHATTER)} {texts[0]}", *texts[1:]]


async def rewritten(model: RunningJudge, text: str, case: Case, language: str | None) -> str:
    """Return a paraphrase, or a translation into `language`."""
    keep = exact_values(text)
    keep += [value for value in expected_values(case) if value in text and mentions(text, value)]
    material = {"message": text, "keep": list(dict.fromkeys(keep))}
    material |= {"language": language} if language else {}
    said = await ask(
        model, "translate" if language else "paraphrase", material, record(message=TEXT)
    )
    new: str = said["message"].strip()
    if not new or not all(each in new for each in keep) or set(_EXACT.findall(new)) - set(keep):
        raise Rejected("lost or changed an id, a number or an expected value")
    if not language and script_of(new) != script_of(text):
        raise Rejected("were in the wrong language")
    shape = record(language_of_original=TEXT, language_of_new=TEXT, same_meaning=YES_NO)
    said = await ask(model, "check_rewrite", {"original": text, "new": new}, shape)
    wanted = language or said["language_of_original"]
    if wanted.strip().casefold() not in said["language_of_new"].casefold():
        raise Rejected("were in the wrong language")
    if not said["same_meaning"]:
        raise Rejected("changed the meaning")
    return new
