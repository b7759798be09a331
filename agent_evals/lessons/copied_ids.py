"""Detect the ids that an agent copied from worked examples into its own calls."""

import re
from collections.abc import Sequence
from typing import Any

from agent_evals.core.case import Case
from agent_evals.core.trace import Trace
from agent_evals.core.values import compact
from agent_evals.language.anonymize import PLACEHOLDER
from agent_evals.lessons.lesson import Lesson

SHARED = 3  # a value in this many examples is general knowledge, such as the name of a form
_TOKEN = re.compile(r"[a-z0-9]+(?:[-_/.][a-z0-9]+)*")


def ids_in(value: Any) -> set[str]:
    """Return the ids, amounts, dates and placeholders of personal data, in lower case."""
    text = compact(value).replace("\\n", " ").lower()
    tokens = {token for token in _TOKEN.findall(text) if token[2:] and re.search(r"\d", token)}
    return tokens | set(PLACEHOLDER.findall(text))


def copied_ids(
    given: Sequence[Lesson], store: Sequence[Lesson], case: Case, trace: Trace
) -> list[str]:
    """Return the ids in the agent's calls that can only come from the examples it was `given`."""
    used = ids_in([call.args for call in trace.tool_calls])
    suspects = used and used & set[str]().union(*map(_ids_of, given))
    if not suspects:
        return []
    told = [message.content for message in trace.messages if message.role in ("user", "system")]
    rules = [lesson.text for lesson in given if not lesson.example]
    known = ids_in([case.model_dump(), told, rules, trace.contexts, trace.tools])
    copied = set[str]()
    for call in trace.tool_calls:
        copied |= (ids_in(call.args) & suspects) - known
        known |= ids_in(call.result)
    return sorted(value for value in copied if not _is_shared(value, store))


def _ids_of(lesson: Lesson) -> set[str]:
    return ids_in([lesson.text if lesson.example else "", lesson.demonstrations])


def _is_shared(value: str, store: Sequence[Lesson]) -> bool:
    holders = (each for each in store if value in each.text.lower() and value in _ids_of(each))
    return not PLACEHOLDER.match(value) and sum(1 for _ in holders) >= SHARED
