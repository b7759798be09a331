"""Find the answer in whatever an agent returns."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import BaseMessage

from agent_evals.adapters.messages import text_of
from agent_evals.core.values import compact

ANSWER_KEYS = (
    "output",
    "final_answer",
    "answer",
    "final_response",
    "response",
    "generation",
    "reply",
    "result",
)


def is_message(value: Any) -> bool:
    return isinstance(value, BaseMessage) or (isinstance(value, Mapping) and "role" in value)


def _is_from_user(message: Any) -> bool:
    if isinstance(message, Mapping):
        return message.get("role") in ("user", "human")
    return getattr(message, "type", None) == "human"


def is_from_agent(message: Any) -> bool:
    if isinstance(message, Mapping):
        return message.get("role") in ("assistant", "ai")
    return getattr(message, "type", None) in ("ai", "AIMessageChunk")


def as_text(value: Any) -> str | None:
    """A message's text, the last of a list of messages, or compact JSON for structured data."""
    if isinstance(value, list) and value and is_message(value[-1]):
        value = value[-1]
    if isinstance(value, BaseMessage):
        return text_of(value.content) or text_of(value.additional_kwargs.get("refusal"))
    if is_message(value):
        return text_of(value.get("content"))
    return None if value is None else compact(value)


def pick(result: Any, key: str) -> Any:
    """The value at a dotted key, or None."""
    if isinstance(result, Mapping) and key in result:
        return result[key]
    for part in key.split("."):
        result = result.get(part) if isinstance(result, Mapping) else getattr(result, part, None)
    return result


def new_messages(messages: Any, prompt: str) -> list[Any]:
    """The messages after the user's own. Agents pass each other user messages too."""
    if not isinstance(messages, list):
        return []
    messages = [
        {"role": m[0], "content": m[1]} if isinstance(m, tuple) and len(m) == 2 else m
        for m in messages
    ]
    users = [i for i, message in enumerate(messages) if _is_from_user(message)]
    own = [i for i in users if as_text(messages[i]) == prompt]
    return [
        m for m in messages[(own or users or [-1])[-1] + 1 :] if is_message(m) or isinstance(m, str)
    ]


def find_answer(state: Mapping[str, Any], messages: list[Any]) -> str | None:
    """A structured response, else the last new message, else a key named like an answer."""
    if state.get("structured_response") is not None:
        return as_text(state["structured_response"])
    last = as_text(messages[-1]) if messages else None
    named = next((state[key] for key in ANSWER_KEYS if state.get(key) not in (None, "")), None)
    if named is None:
        return last if messages else next(("" for key in ANSWER_KEYS if state.get(key) == ""), None)
    ends_with_reply = last and getattr(messages[-1], "type", "ai") == "ai"
    return last if ends_with_reply else as_text(named)
