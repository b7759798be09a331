"""Look inside an agent's input, state or output for its messages, its turn and its answer."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from agent_evals.core.values import compact, plain
from agent_evals.traces import unread
from agent_evals.traces.content import TEXT_BLOCKS
from agent_evals.traces.messages import ROLES, Chat, Fields, Messages, is_chat_message, read_or_skip

# Where a graph's state may hold its answer, the likeliest first.
ANSWER_KEYS = "output final_answer answer final_response response generation reply result".split()
# {"answer": ..., "confidence": ...} is a structured answer; these keys say that one is wrapped.
WRAPPER_KEYS = frozenset({"output", "messages", "contexts", "context", "tool_calls"})
LONGEST_VALUE = 2000  # characters, in a state that holds no chat
# Where LangGraph, OpenAI, Gemini, LangChain, Ollama and Bedrock put the messages of a reply.
_ENVELOPES = ("choices", "candidates", "generations", "output", "message")
_ABOUT_A_BLOCK = {*"type id index annotations citations logprobs extras cache_control".split()}


def find_answer(state: Fields, last_reply: str | None) -> Any:
    """Return the answer in an agent's final state, or None if it has none.

    That is a structured response, else the reply that its messages end on, else the value of a key
    that is named like an answer.
    """
    if state.get("structured_response") is not None:
        return state["structured_response"]
    named = (state[key] for key in ANSWER_KEYS if state.get(key) not in (None, ""))
    return last_reply or next(named, None)


def turn_start(from_user: Iterable[tuple[int, str | None]], prompt: str) -> int:
    """Return the index after the user's own message. Agents pass each other user messages too.

    Args:
        from_user: The index and the text of each message with the role `user`, the latest first.
        prompt: What the user said in this turn.
    """
    latest = -1
    for index, text in from_user:
        if text == prompt:
            return index + 1
        latest = max(latest, index)
    return latest + 1


def earliest_turn_start(from_user: Mapping[int, str | None], prompt: str) -> int:
    """Return the earliest that `turn_start` could be, as agents repeat or reword a prompt."""
    own = [index for index, text in from_user.items() if text == prompt]
    wrapped = [index for index, text in from_user.items() if prompt in (text or "")]
    return min(own or wrapped or from_user, default=-1) + 1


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
    for message in reversed(messages) if isinstance(messages, list) else [messages]:
        chat = Chat("user", message) if isinstance(message, str) else read_or_skip(message)
        if chat.role != "none":
            yield chat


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
