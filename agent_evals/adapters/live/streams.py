"""Join the pieces of a streamed reply into messages."""

import re
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
)
from langchain_core.messages.tool import tool_call_chunk
from pydantic import BaseModel

from agent_evals.adapters.live.answers import (
    as_state,
    as_text,
    is_from_agent,
    is_message,
    pauses_of,
    reply_of_result,
)
from agent_evals.adapters.protocol import (
    Options,
    Reply,
)
from agent_evals.core.values import plain, quote

# The events of OpenAI's Responses API and of Anthropic's Messages API.
_EVENT_TYPES = ("response.", "message_", "content_block_", "ping")
_MODES = ("values", "updates", "messages")  # the stream modes that hold a graph's reply
_MADE_UP_ID = re.compile(r"lc_(?!run)")  # LangChain gives one to each message that has none


def reply_of_stream(pieces: list[Any], prompt: str, options: Options) -> Reply:
    """Read what a function yielded: text, a provider's events, messages or a graph's states."""
    pieces = [data for piece in pieces for data in _unwrapped(piece)]
    messages = [_as_message(piece) for piece in pieces]
    unknown = [piece for piece, message in zip(pieces, messages, strict=True) if message is None]
    if unknown and (state := _last_state(unknown)) is not None:
        reply = reply_of_result(state, prompt, options)
        reply.is_chat = False  # an update is only a part of the chat
        last = unknown[-1] if isinstance(unknown[-1], Mapping) else state
        reply.pauses = pauses_of(last.get("__interrupt__"))
        return reply
    joined = join_chunks([message for message in messages if message is not None])
    said = [as_text(message) for message in joined if is_from_agent(message)]
    reply = Reply(said[-1] if said else "", messages=joined)
    if unknown:
        reply.answer = reply.answer or None
        reply.unread = [f"a piece of the stream was not understood: {quote(unknown[0], 60)}"]
    return reply


def _unwrapped(piece: Any) -> list[Any]:
    """Take a graph's chunk out of what `subgraphs`, several modes or `version="v2"` put around it.

    A subgraph's states are left out, since they are not the agent's reply.
    """
    match piece:
        case {"type": mode, "ns": tuple(path), "data": data} if mode in _MODES:
            if piece.get("interrupts") and not path:
                return [as_state(data), {"__interrupt__": piece["interrupts"]}]
        case tuple((tuple(path), str(mode), data)) if mode in _MODES:
            pass
        case tuple((str(mode), data)) if mode in _MODES:
            path = ()
        case tuple((tuple(path), tuple() | dict() as data)):
            pass
        case _:
            return [piece]
    return [as_state(data)] if not path or isinstance(data, tuple) else []


def _as_message(piece: Any) -> Any:
    if isinstance(piece, tuple) and len(piece) == 2 and is_message(piece[0]):
        return piece[0]  # a graph's `messages` stream pairs each with its metadata
    if isinstance(piece, BaseMessage):
        return piece
    if piece is None or isinstance(piece, str | int | float):
        return AIMessageChunk(content=as_text(piece) or "")
    fields = plain(piece) if isinstance(piece, BaseModel | Mapping) else {}
    if "choices" in fields:
        return _chat_delta((fields["choices"] or [{}])[0].get("delta"), fields)
    if fields.get("role") == "assistant":
        return _chat_delta(fields, {})
    if str(fields.get("type")).startswith(_EVENT_TYPES):
        return _event(fields)
    return piece if is_message(piece) else None


def _chat_delta(delta: Any, chunk: Mapping[str, Any]) -> AIMessageChunk | None:
    """Convert a Chat Completions delta. The last chunk has only usage, and no choice."""
    if delta is None:
        return None if chunk["choices"] else AIMessageChunk(content="")
    calls = [
        tool_call_chunk(
            name=(asked.get("function") or {}).get("name"),
            args=(asked.get("function") or {}).get("arguments"),
            id=asked.get("id"),
            index=asked.get("index"),
        )
        for asked in delta.get("tool_calls") or ()
    ]
    return AIMessageChunk(
        content=delta.get("content") or delta.get("refusal") or "", tool_call_chunks=calls
    )


def _event(event: Mapping[str, Any]) -> AIMessageChunk | None:
    """Convert a text event of the Responses or Messages API. Return None for a tool call."""
    opened = event.get("item") or event.get("content_block") or {"type": "text"}
    if opened.get("type") not in ("text", "message", "reasoning", "thinking"):
        return None
    delta = event.get("delta")
    if event["type"] == "response.output_text.delta":
        return AIMessageChunk(content=delta or "")
    return AIMessageChunk(content=delta.get("text") or "" if isinstance(delta, Mapping) else "")


def join_chunks(messages: list[Any]) -> list[Any]:
    """Return the messages, with the pieces of each reply joined."""
    replies: list[Any] = []
    for message in messages:
        last: Any = replies[-1] if replies else None
        if not _continues(last, message):
            replies.append(message)
        elif isinstance(last, AIMessageChunk) and isinstance(message, AIMessageChunk):
            replies[-1] = last + message
        else:
            calls = [*last.tool_calls, *message.tool_calls]
            replies[-1] = AIMessage(last.text + message.text, id=last.id, tool_calls=calls)
    return replies


def _continues(last: Any, message: Any) -> bool:
    """Return whether two pieces belong to one reply, as they do unless their ids differ."""
    if not (isinstance(last, AIMessage) and isinstance(message, AIMessage)):
        return False
    return len({m.id for m in (last, message) if m.id and not _MADE_UP_ID.match(m.id)}) < 2


def _last_state(pieces: list[Any]) -> Any:
    """Return the last state with messages in a graph's `values` or `updates` stream."""
    for piece in reversed(pieces):
        for state in (piece, *piece.values()) if isinstance(piece, Mapping) else ():
            if isinstance(state, Mapping) and "messages" in state:
                return state
    return None
