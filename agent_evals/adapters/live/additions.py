"""Mark what lessons add to a prompt, so that it is never taken for the agent's own.

The marks are in `response_metadata`, which no provider is sent.
"""

from typing import Any

_MARK = "agent_evals"


def added(message: Any) -> Any:
    return message.model_copy(update={"response_metadata": {_MARK: {"added": True}}})


def extended(message: Any, more: Any) -> Any:
    """Return a copy of a message with more content, and a mark of where its own ends."""
    marks = {_MARK: {"own_length": len(message.content)}} | message.response_metadata
    return message.model_copy(
        update={"content": message.content + more, "response_metadata": marks}
    )


def is_added(message: Any) -> bool:
    return "added" in _mark_of(message)


def as_written(prompt: list[Any]) -> list[Any]:
    """Return the prompt as the agent made it, without what lessons added."""
    return [_own_part(message) for message in prompt if not is_added(message)]


def _own_part(message: Any) -> Any:
    if (length := _mark_of(message).get("own_length")) is None:
        return message
    return message.model_copy(update={"content": message.content[:length]})


def _mark_of(message: Any) -> dict[str, Any]:
    mark: dict[str, Any] = getattr(message, "response_metadata", {}).get(_MARK, {})
    return mark
