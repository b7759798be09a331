"""Convert a provider's reply, whole or streamed, to the `ChatResult` that hooks know, and back.

The result keeps the provider's own JSON as its `llm_output`, so that a tape gives it back whole.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from agent_evals.adapters.interception.model_requests import parse_events
from agent_evals.adapters.interception.sdks.formats import (
    AnthropicMessages,
    ChatCompletions,
    Format,
    Json,
    Responses,
    says_the_same,
)
from agent_evals.core.usage import as_usage_metadata, read_tokens
from agent_evals.core.values import mappings_in
from agent_evals.runtime.retries import ErrorInReply

Split = Callable[[str], Iterator[str]]  # gives a text in the pieces that it came in

# Our own keys in `llm_output`.
_PIECES = "agent_evals_pieces"  # the lengths of a stream's pieces of text
_CUT_SHORT = "agent_evals_cut_short"  # the agent stopped reading the stream
_UNREAD = "agent_evals_unread"  # the text of a reply that was not understood

_REPEATED = ("role", "id", "type", "name", "format")  # some servers send these with every delta
_ENDS = ("response.completed", "response.incomplete", "response.failed")


def _text_pieces(events: list[Json]) -> list[int]:
    """Return the length of each piece of the reply's text."""
    pieces = (
        each["delta"] if is_text else each["delta"].get("content") or each["delta"].get("text")
        for each in mappings_in(events)
        if (is_text := each.get("type") == "response.output_text.delta")
        or isinstance(each.get("delta"), dict)
    )
    return [len(piece) for piece in pieces if piece and isinstance(piece, str)]


def _splitter(lengths: list[int]) -> Split:
    left = iter(lengths)

    def split(text: str) -> Iterator[str]:
        while text:
            length = max(next(left, len(text)), 1)
            yield text[:length]
            text = text[length:]

    return split


def _join_chat(events: list[Json]) -> Json:
    body: Json = {}
    choices: dict[int, Json] = {}
    for event in events:
        body |= {key: value for key, value in event.items() if value or key not in body}
        for choice in event.get("choices") or ():
            index = choice.get("index") or 0
            whole = choices.setdefault(index, {"index": index, "message": {}})
            _add(whole["message"], choice.get("delta") or {})
            whole["finish_reason"] = choice.get("finish_reason") or whole.get("finish_reason")
            _add(whole, {"logprobs": choice.get("logprobs")})
    body.pop("obfuscation", None)  # random padding
    return body | {"object": "chat.completion", "choices": [choices[n] for n in sorted(choices)]}


def _add(whole: Json, delta: Json) -> None:
    for key, value in delta.items():
        if isinstance(value, dict):
            _add(whole.setdefault(key, {}), value)
        elif isinstance(value, list):
            for item in value:
                _add_item(whole.setdefault(key, []), item)
        elif isinstance(value, str) and not (key in _REPEATED and whole.get(key) == value):
            whole[key] = whole.get(key, "") + value
        elif value is not None:
            whole[key] = value


def _add_item(items: list[Any], item: Any) -> None:
    """Add to the item of the same index. Some servers tell parallel calls apart only by id."""
    if isinstance(item, dict) and ("index" in item or "function" in item):
        for known in reversed(items):
            is_same = not item.get("id") or known.get("id") in (None, item["id"])
            if is_same and known.get("index") == item.get("index"):
                return _add(known, item)
        items.append({})
        return _add(items[-1], item)
    return items.append(item)


def _split_chat(body: Json, split: Split, settings: Json) -> Iterator[Json]:
    head = {k: v for k, v in body.items() if k != "usage"} | {"object": "chat.completion.chunk"}
    is_usage_apart = (settings.get("stream_options") or {}).get("include_usage")
    for choice in body["choices"]:
        rest = dict(choice["message"])
        text, calls = rest.pop("content", None), rest.pop("tool_calls", None)
        deltas = [rest | {"content": text and ""}]
        deltas += [{"content": piece} for piece in split(text or "")]
        deltas += [{"tool_calls": [call | {"index": n}]} for n, call in enumerate(calls or ())]
        for delta in deltas:
            yield head | {"choices": [{"index": choice["index"], "delta": delta}]}
        if choice.get("finish_reason"):
            last: Json = {k: v for k, v in choice.items() if k != "message"} | {"delta": {}}
            yield head | {"choices": [last], "usage": None if is_usage_apart else body.get("usage")}
    if is_usage_apart and body.get("usage"):
        yield head | {"choices": [], "usage": body["usage"]}


def _join_responses(events: list[Json]) -> Json:
    body: Json = {}
    items: dict[int, Json] = {}
    for event in events:
        kind, index = event.get("type"), event.get("output_index", 0)
        body = event.get("response") or body
        if kind in ("response.output_item.added", "response.output_item.done"):
            items[index] = event["item"]
        elif kind == "response.output_text.delta":
            item = items.setdefault(index, {"type": "message", "role": "assistant"})
            item["content"] = item.get("content") or [{"type": "output_text", "text": ""}]
            item["content"][-1]["text"] += event["delta"]
        elif kind == "response.function_call_arguments.delta" and index in items:
            _add(items[index], {"arguments": event["delta"]})
    return body | {"output": body.get("output") or list(items.values())}


def _split_responses(body: Json, split: Split, settings: Json) -> Iterator[Json]:
    for number, (kind, fields) in enumerate(_responses_events(body, split)):
        yield {"type": f"response.{kind}", "sequence_number": number, **fields}


def _responses_events(body: Json, split: Split) -> Iterator[tuple[str, Json]]:
    yield "created", {"response": body | {"status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(body["output"]):
        at = {"output_index": index, "item_id": item.get("id")}
        is_message, is_call = item["type"] == "message", item["type"] == "function_call"
        empty: Json = {"content": []} if is_message else {}
        empty |= {"arguments": ""} if is_call else {}
        yield "output_item.added", {"output_index": index, "item": item | empty}
        if is_call:
            yield "function_call_arguments.delta", at | {"delta": item["arguments"]}
            yield "function_call_arguments.done", at | {k: item[k] for k in ("name", "arguments")}
        for number, part in enumerate(item["content"] if is_message else ()):
            at |= {"content_index": number}
            key, name = ("text", "output_text") if "text" in part else ("refusal", "refusal")
            yield "content_part.added", at | {"part": part | {key: ""}}
            for piece in split(part[key]):
                yield f"{name}.delta", at | {"delta": piece, "logprobs": []}
            yield f"{name}.done", at | {key: part[key], "logprobs": []}
            yield "content_part.done", at | {"part": part}
        yield "output_item.done", {"output_index": index, "item": item}
    if f"response.{body.get('status')}" in _ENDS:
        yield body["status"], {"response": body}


def _join_anthropic(events: list[Json]) -> Json:
    body: Json = {}
    blocks: dict[int, Json] = {}
    for event in events:
        match event:
            case {"type": "message_start", "message": message}:
                body = message
            case {"type": "content_block_start", "index": index, "content_block": block}:
                blocks[index] = {key: value for key, value in block.items() if value is not None}
            case {"type": "content_block_delta", "index": index, "delta": {"citation": citation}}:
                blocks[index].setdefault("citations", []).append(citation)
            case {"type": "content_block_delta", "index": index, "delta": delta}:
                _add(blocks[index], delta | {"type": None})
            case {"type": "message_delta", "delta": delta}:
                counts = {k: v for k, v in (event.get("usage") or {}).items() if v is not None}
                body |= delta | {"usage": (body.get("usage") or {}) | counts}
    for block in blocks.values():
        if text := block.pop("partial_json", None):
            block["input"] = text
            with suppress(ValueError):  # it was cut off
                block["input"] = json.loads(text)
    return body | {"content": [*(body.get("content") or ()), *blocks.values()]}


def _split_anthropic(body: Json, split: Split, settings: Json) -> Iterator[Json]:
    yield {"type": "message_start", "message": body | {"content": [], "stop_reason": None}}
    for index, block in enumerate(body["content"]):
        start, deltas = dict(block), []
        for key in filter(block.get, ("text", "thinking", "signature")):
            start[key], pieces = "", split(block[key]) if key == "text" else [block[key]]
            deltas += [{"type": f"{key}_delta", key: piece} for piece in pieces]
        if given := block.get("input"):
            start["input"], text = {}, given if isinstance(given, str) else json.dumps(given)
            deltas.append({"type": "input_json_delta", "partial_json": text})
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    if body.get("stop_reason"):
        ending = {key: value for key, value in body.items() if key.startswith("stop_")}
        yield {"type": "message_delta", "delta": ending, "usage": body.get("usage")}
        yield {"type": "message_stop"}


def _has_ended(events: list[Json]) -> bool:
    """Return whether a stream has come to the end of its reply."""
    return any(
        each.get("finish_reason") or each.get("stop_reason") or each.get("type") in _ENDS
        for event in reversed(events)
        for each in (event, *(event.get("choices") or ()), event.get("delta"))
        if isinstance(each, dict)
    )


def _server_sent(events: Iterator[Json]) -> Iterator[bytes]:
    for event in events:
        name = f"event: {event['type']}\n" if "type" in event else ""
        yield f"{name}data: {json.dumps(event)}\n\n".encode()


@dataclass(frozen=True)
class Api:
    name: str
    format: Format
    join: Callable[[list[Json]], Json]
    split: Callable[[Json, Split, Json], Iterator[Json]]
    last_bytes: tuple[bytes, ...] = ()  # of a stream

    def read(self, received: bytes, *, is_stream: bool, is_whole: bool) -> ChatResult:
        """Read a reply. One that is not understood leaves a gap in the trace.

        Raises:
            ErrorInReply: The provider failed after it had sent its status.
        """
        text = received.decode(errors="replace")
        try:
            events = parse_events(
                text[: text.rfind("\n") + 1] if is_stream and not is_whole else text
            )
            if error := next(filter(None, map(_error_in, events)), None):
                raise ErrorInReply(error)
            if is_stream:
                ours: Json = {_PIECES: _text_pieces(events)}
                ours |= {} if is_whole or _has_ended(events) else {_CUT_SHORT: True}
            body = self.join(events) | ours if is_stream else events[0]
            message = self.format.read_reply(body)
            message.id, tokens = body.get("id"), read_tokens(body.get("usage"))
            message.usage_metadata = as_usage_metadata(tokens) if tokens else None
            message.response_metadata["model_name"] = body.get("model")
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            body, message = {_UNREAD: text}, AIMessage([{"type": f"reply of {self.name}"}])
        return ChatResult(generations=[ChatGeneration(message=message)], llm_output=body)

    def write(self, result: ChatResult, settings: Json) -> tuple[list[bytes], bool]:
        """Return the bytes of a reply to a request, and whether they hold all of it."""
        message: Any = result.generations[0].message
        body = dict(result.llm_output or {})
        if _UNREAD in body:
            return [body[_UNREAD].encode()], True
        pieces, is_cut_short = body.pop(_PIECES, []), body.pop(_CUT_SHORT, False)
        if not self._holds(body, message):
            body = self.format.write_reply(message, settings.get("model", ""))
        if not settings.get("stream"):
            return [json.dumps(body).encode()], not is_cut_short
        events = _server_sent(self.split(body, _splitter(pieces), settings))
        return [*events, *(() if is_cut_short else self.last_bytes)], not is_cut_short

    def _holds(self, body: Json, message: AIMessage) -> bool:
        """Return whether this JSON stands for the message, which a hook may have made."""
        try:
            return says_the_same(self.format.read_reply(body), message)
        except LookupError:
            return False


def _error_in(event: Json) -> Any:
    is_error = event.get("type") == "error"
    return event.get("error") or (event.get("response") or {}).get("error") or (is_error and event)


# By the client's package, and the path that it asks for.
APIS = {
    ("openai", "/chat/completions"): Api(
        "openai.chat.completions",
        ChatCompletions(),
        _join_chat,
        _split_chat,
        (b"data: [DONE]\n\n",),
    ),
    ("openai", "/responses"): Api(
        "openai.responses", Responses(), _join_responses, _split_responses
    ),
    ("anthropic", "/v1/messages"): Api(
        "anthropic.messages", AnthropicMessages(), _join_anthropic, _split_anthropic
    ),
}
