"""Say what a graph was asked and what it returned, from its input and output."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from agent_evals.core.values import compact, plain
from agent_evals.traces.messages import Chat, is_chat_message, read_message

LONGEST_VALUE = 2000  # characters, in a state that holds no chat


def asked_in(state: Any) -> str | None:
    """Return the last user's message in a graph's input, or else the input as JSON."""
    said = (chat.text for chat in latest_first(state) if chat.role == "user")
    return next(said, None) or _as_json(state)


def returned_in(state: Any) -> str | None:
    """Return the last message with text in a graph's output, or else the output as JSON."""
    for chat in latest_first(state):
        if chat.role == "user":
            break
        if chat.text:
            return chat.text
    return _as_json(state)


def texts_in(state: Any) -> list[str]:
    """Return the values of a state that a tool may have given to a graph, or hand on from it."""
    fields = _fields(state)
    texts = [value for value in fields.values() if isinstance(value, str)]
    return [*texts, *map(compact, filter(None, [fields.get("structured_response")]))]


def _fields(state: Any) -> Mapping[str, Any]:
    return state if isinstance(state, Mapping) else getattr(state, "__dict__", {})


def latest_first(state: Any) -> Iterator[Chat]:
    """Yield the messages of a state that can be read, from the last."""
    messages = state if isinstance(state, list) else _fields(state).get("messages") or []
    for message in map(plain, reversed(messages) if isinstance(messages, list) else [messages]):
        match message:
            case str():
                message = {"role": "user", "content": message}
            case [str(role), content]:
                message = {"role": role, "content": content}
        if is_chat_message(message):
            with suppress(ValueError):
                yield read_message(message)


def _as_json(state: Any) -> str | None:
    """Return a value as JSON. A long one is left out, as cutting it could expose half a secret."""
    if not (fields := _fields(state)):
        return None if state is None else compact(_unless_long(state))
    values = {key: plain(value) for key, value in fields.items() if key != "messages"}
    shown = {key: _unless_long(value) for key, value in values.items()}
    return compact(shown) if shown else None


def _unless_long(value: Any) -> Any:
    length = len(compact(value))
    return value if length <= LONGEST_VALUE else f"({length} characters)"
