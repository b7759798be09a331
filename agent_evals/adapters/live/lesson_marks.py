"""Mark what lessons add to a prompt, so that it is never taken for the agent's own.

The marks are in `response_metadata`, which no provider is sent.
"""

from collections.abc import Sequence
from typing import Any

_MARK = "agent_evals"


def added(message: Any, lessons: Sequence[str]) -> Any:
    mark = {"added": True, "lessons": list(lessons)}
    return message.model_copy(update={"response_metadata": {_MARK: mark}})


def extended(message: Any, more: Any, lessons: Sequence[str]) -> Any:
    """Return a copy of a message with more content, and a mark of where its own ends."""
    mark = {"own_length": len(message.content), **_mark_of(message)}
    marks = message.response_metadata | {
        _MARK: mark | {"lessons": [*mark.get("lessons", ()), *lessons]}
    }
    return message.model_copy(
        update={"content": message.content + more, "response_metadata": marks}
    )


def is_added(message: Any) -> bool:
    return "added" in _mark_of(message)


def lessons_in(prompt: list[Any]) -> list[str]:
    """Return the ids of the lessons that were added to a prompt."""
    return list(dict.fromkeys(key for each in prompt for key in _mark_of(each).get("lessons", ())))


def as_written(prompt: list[Any]) -> list[Any]:
    """Return the prompt as the agent made it, without what lessons added."""
    written = []
    for message in prompt:
        if not (mark := _mark_of(message)):
            written.append(message)
        elif "added" not in mark:
            own = message.content[: mark["own_length"]]
            written.append(message.model_copy(update={"content": own}))
    return written


def _mark_of(message: Any) -> dict[str, Any]:
    mark: dict[str, Any] = getattr(message, "response_metadata", {}).get(_MARK, {})
    return mark
