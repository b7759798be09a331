"""Convert the bytes of a provider's reply to the `ChatResult` that hooks know, and back.

The result keeps the provider's own JSON as its `llm_output`, so that a tape gives it back whole.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from agent_evals.adapters.interception.model_requests import parse_events
from agent_evals.adapters.interception.sdks import streams
from agent_evals.adapters.interception.sdks.formats import (
    AnthropicMessages,
    ChatCompletions,
    Format,
    Json,
    Responses,
    says_the_same,
)
from agent_evals.core.usage import as_usage_metadata, read_tokens
from agent_evals.runtime.retries import ErrorInReply

# Our own keys in `llm_output`.
_PIECES = "agent_evals_pieces"  # the lengths of a stream's pieces of text
_CUT_SHORT = "agent_evals_cut_short"  # the agent stopped reading the stream
_UNREAD = "agent_evals_unread"  # the text of a reply that was not understood


@dataclass(frozen=True)
class Api:
    name: str
    format: Format
    join: Callable[[list[Json]], Json]
    split: Callable[[Json, streams.Split, Json], Iterator[Json]]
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
                ours: Json = {_PIECES: streams.text_pieces(events)}
                ours |= {} if is_whole or streams.has_ended(events) else {_CUT_SHORT: True}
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
        events = streams.server_sent(self.split(body, streams.splitter(pieces), settings))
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
        streams.join_chat,
        streams.split_chat,
        (b"data: [DONE]\n\n",),
    ),
    ("openai", "/responses"): Api(
        "openai.responses", Responses(), streams.join_responses, streams.split_responses
    ),
    ("anthropic", "/v1/messages"): Api(
        "anthropic.messages", AnthropicMessages(), streams.join_anthropic, streams.split_anthropic
    ),
}
