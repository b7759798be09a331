"""Tell a recorded output that holds messages from an answer that is the agent's own data."""

from typing import Any

from agent_evals.traces import unread
from agent_evals.traces.content import TEXT_BLOCKS
from agent_evals.traces.messages import ROLES, is_chat_message

Messages = list[dict[str, Any]]

# Where LangGraph, OpenAI, Gemini, LangChain, Ollama and Bedrock put the messages of a reply.
_ENVELOPES = ("choices", "candidates", "generations", "output", "message")
_ABOUT_A_BLOCK = {*"type id index annotations citations logprobs extras cache_control".split()}


def messages_in(value: Any) -> tuple[Messages, bool]:
    """Return the messages that a value holds, and whether they are a chat and not a lone reply.

    There are none if it is not a chat, a message, a provider's reply or a message's content.
    """
    chat = value.get("messages") if isinstance(value, dict) else value
    if isinstance(chat, list) and any(map(_is_message, chat)):
        return [m if isinstance(m, dict) else {"content": m} for m in chat], True
    return as_message(value, "assistant") or _reply_in(value), False


def as_message(value: Any, role: str) -> Messages:
    """Return a content block, or a list of them, as one message. Anything else gives none."""
    if isinstance(value, dict) and not is_chat_message(value):
        is_wrapper = value.keys() in ({"content"}, {"parts"})
        value = next(iter(value.values())) if is_wrapper else [value]
    if not isinstance(value, list) or any(map(is_chat_message, value)):
        return []
    return [{"role": role, "parts": value}] if any(map(_is_block, value)) else []


def _is_block(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    if "type" not in value:  # Gemini's; a lone `text` may be the agent's own data
        return isinstance(value.get("functionCall") or value.get("function_call"), dict)
    kind = str(value["type"])
    is_text = kind in TEXT_BLOCKS and len(value.keys() - _ABOUT_A_BLOCK) == 1
    is_text = is_text and not value.keys().isdisjoint({"text", "content", "refusal"})
    return is_text or (kind in unread.CALL_BLOCKS and "name" in value)


def _is_message(value: Any) -> bool:
    """Whether it is a message that no user wrote. A `type` alone may be the agent's own data."""
    if not is_chat_message(value):
        return False
    inner = value.get("content")
    role = value.get("role") or (isinstance(inner, dict) and inner.get("role"))
    if role:
        return ROLES.get(str(role).lower()) in ("assistant", "tool")
    return "lc" in value or value.get("type") in ("ai", "AIMessageChunk", "tool")


def _reply_in(value: Any) -> Messages:
    if _is_message(value):
        return [value]
    if isinstance(value, list):
        return [message for item in value for message in _reply_in(item)]
    for key in _ENVELOPES if isinstance(value, dict) else ():
        if found := messages_in(value.get(key))[0]:
            return found
    return []
