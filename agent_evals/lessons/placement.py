"""Put lessons into a prompt, in a way that the model's provider accepts.

They usually go at its start. But some replies freeze the messages before them: Claude refuses a
thinking block if those have changed, and with `previous_response_id` they are not sent again.
After such a reply, earlier lessons stay where they were, and new ones are added at the end.
"""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from agent_evals.adapters.live.lesson_marks import added, as_written, extended, is_added
from agent_evals.core.trace import Demonstration
from agent_evals.core.values import mappings_in
from agent_evals.lessons.demonstrations import as_turns
from agent_evals.lessons.lesson import Lesson

REMEMBERED_REQUESTS = 10_000
HEADING = "Lessons from earlier mistakes. Follow them where they apply:"

_THINKING = ("thinking", "reasoning", "reasoning_content", "reasoning.text")


@dataclass(frozen=True)
class Shown:
    """A lesson as one request gets it: as earlier turns, or as its text if it has none."""

    lesson: Lesson
    turns: Sequence[Demonstration] = ()

    @property
    def key(self) -> tuple[Any, ...]:
        return self.lesson.id, *(turn.place for turn in self.turns)


class Requests:
    """Remembers what was chosen for recent requests, by a digest of the agent's own messages."""

    def __init__(self) -> None:
        self._chosen, self._lock = OrderedDict[bytes, list[Shown]](), threading.Lock()

    def get(self, key: bytes) -> list[Shown] | None:
        with self._lock:
            if key in self._chosen:
                self._chosen.move_to_end(key)
            return self._chosen.get(key)

    def put(self, key: bytes, chosen: list[Shown]) -> None:
        with self._lock:
            self._chosen[key] = chosen
            if len(self._chosen) > REMEMBERED_REQUESTS:
                self._chosen.popitem(last=False)


def as_prompt(lessons: Sequence[Lesson]) -> str:
    return "\n".join([HEADING, *(f"- {lesson.text}" for lesson in lessons)]) if lessons else ""


def placed(
    messages: list[Any],
    settings: Mapping[str, Any],
    chosen: list[Shown],
    requests: Requests,
    choose_again: Callable[[list[Any]], list[Shown]],
) -> list[Any]:
    """Return the messages with the chosen lessons, except those that are already there.

    Args:
        messages: The prompt.
        settings: The model's settings, and the keywords of this request.
        chosen: The lessons for this request. They may differ from one request to the next.
        requests: What earlier requests got. This one is added.
        choose_again: Returns the lessons for an earlier prompt that is not remembered.
    """
    own = as_written(messages)
    keys, ends = list(_digests(own)), _ends_of_requests(own)
    is_stored = bool(settings.get("use_previous_response_id"))
    freezes = _is_stored_reply if is_stored else _has_signed_thinking
    if any(map(freezes, own[ends[-1] :])):  # the model is asked to go on with a reply of its own
        chosen = requests.get(keys[ends[-1]]) or chosen
    requests.put(keys[ends[-1]], chosen)
    frozen_at = next((place for place, message in enumerate(own) if freezes(message)), None)
    choices: list[tuple[int, list[Shown]]] = []
    if frozen_at is not None:
        first = max((end for end in ends if end <= frozen_at), default=0)
        for end in (end for end in ends[:-1] if end >= first):
            if (before := requests.get(keys[end])) is None:
                # To send a lesson twice does no harm, but to change what was signed does.
                before = [] if is_stored else choose_again(own[:end])
            choices.append((end, before))
    (_, head), *later = [*choices, (ends[-1], chosen)]
    return _with_head(_with_later(messages, head, later), head, messages, settings)


def _digests(messages: list[Any]) -> Iterator[bytes]:
    """Yield a digest of the first n messages, for each n from 0."""
    digest = hashlib.sha256()
    yield digest.digest()
    for message in messages:
        calls = [call["id"] for call in getattr(message, "tool_calls", ())]
        digest.update(ascii([message.type, str(message.text), calls]).encode())
        yield digest.digest()


def _ends_of_requests(messages: list[Any]) -> list[int]:
    """Return how many messages each request of this conversation had, this one included."""
    kinds = [*(message.type for message in messages), "ai"]
    return [n for n in range(1, len(kinds)) if kinds[n] == "ai" != kinds[n - 1]] or [0]


def _is_stored_reply(message: Any) -> bool:
    return message.type == "ai" and str(message.response_metadata.get("id")).startswith("resp_")


def _has_signed_thinking(message: Any) -> bool:
    """Return whether a signature ties a reply to its prompt. Gemini's signatures do not."""
    if message.type != "ai" or "google" in str(message.response_metadata.get("model_provider")):
        return False
    return any(
        block.get("type") == "redacted_thinking"
        or (block.get("type") in _THINKING and any(m.get("signature") for m in mappings_in(block)))
        for block in mappings_in([message.content, message.additional_kwargs])
    )


def _with_later(
    messages: list[Any], head: list[Shown], later: list[tuple[int, list[Shown]]]
) -> list[Any]:
    """Add each later request's new lessons at the place where that request ended."""
    own = [place for place, message in enumerate(messages) if not is_added(message)]
    given, result, examples = {each.key for each in head}, messages, _count_calls(_turns(head))
    for end, chosen in later:
        new = [each for each in chosen if each.key not in given]
        given |= {each.key for each in new}
        last = own[end - 1]
        begins_turn = messages[last].type == "human" and messages[own[end - 2]].type != "tool"
        turns, rules = _split(new, messages, takes_turns=begins_turn)
        if more := [*as_turns(turns, examples), *_as_user_message(rules)]:
            at = last + (not begins_turn) + len(result) - len(messages)
            result = [*result[:at], *(added(each, _ids(new)) for each in more), *result[at:]]
        examples += _count_calls(turns)
    return result


def _with_head(
    messages: list[Any], head: list[Shown], given: list[Any], settings: Mapping[str, Any]
) -> list[Any]:
    from langchain_core.messages import SystemMessage

    system = list(takewhile(lambda message: message.type == "system", messages))
    rest = messages[len(system) :]
    # If the provider keeps the conversation, the prompt starts with results, which must stay first.
    turns, rules = _split(head, given, takes_turns=bool(rest) and rest[0].type != "tool")
    before = list(as_turns(turns))
    if _uses_cached_content(settings):
        before[:0] = _as_user_message(rules)
    elif rules and system:
        more: Any = f"\n\n{as_prompt(rules)}"
        more = more if isinstance(system[0].content, str) else [{"type": "text", "text": more}]
        system[0] = extended(system[0], more, _ids(head))
    elif rules:
        system = [added(SystemMessage(as_prompt(rules)), _ids(head))]
    before = [added(each, _ids(head)) for each in before]
    return [*system, *before, *rest] if rules or before else messages


def _uses_cached_content(settings: Mapping[str, Any]) -> bool:
    """Return whether the request names a cache of Gemini's, which allows no system message."""
    nested = mappings_in([settings.get("extra_body"), settings.get("model_kwargs")])
    return any(each.get("cached_content") for each in (settings, *nested))


def _split(
    chosen: list[Shown], prompt: list[Any], *, takes_turns: bool
) -> tuple[list[Demonstration], list[Lesson]]:
    """Return the turns and the rules to add, without what a middleware has added already."""
    told = [each.text for each in prompt if each.type == "system" or _is_note(each)]
    rules = [each.lesson for each in chosen if not (each.turns and takes_turns)]
    rules = [rule for rule in rules if not any(rule.text in text for text in told)]
    has_turns = any(is_added(each) and each.type == "ai" for each in prompt)
    return (_turns(chosen) if takes_turns and not has_turns else []), rules


def _is_note(message: Any) -> bool:
    return is_added(message) and bool(message.text.startswith(HEADING))


def _turns(chosen: list[Shown]) -> list[Demonstration]:
    return [turn for each in reversed(chosen) for turn in each.turns]  # the closest stands last


def _ids(chosen: list[Shown]) -> list[str]:
    return [each.lesson.id for each in chosen]


def _count_calls(turns: list[Demonstration]) -> int:
    return sum(len(reply.calls) for each in turns for reply in each.replies)


def _as_user_message(rules: list[Lesson]) -> list[Any]:
    from langchain_core.messages import HumanMessage

    return [HumanMessage(as_prompt(rules))] if rules else []
