"""Convert between LangChain's messages and the JSON of three APIs.

They are OpenAI's Chat Completions and Responses, and Anthropic's Messages.
"""

import json
from abc import ABC, abstractmethod
from typing import Any
from uuid import uuid4

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from agent_evals.adapters.live.lesson_marks import is_added
from agent_evals.core.usage import Tokens, read_tokens
from agent_evals.traces.blocks import is_hosted_result
from agent_evals.traces.content import read_call, text_of
from agent_evals.traces.messages import ROLES, read_message
from agent_evals.traces.unread import CALL_BLOCKS

Json = dict[str, Any]

_READ_KEYS = {"role", "content", "tool_calls", "function_call", "phase"}


class Format(ABC):
    """The requests and replies of one API."""

    prompt_key = "messages"
    system_key: str | None = None  # if the system prompt stands apart from the messages

    @abstractmethod
    def read_reply(self, body: Json) -> AIMessage:
        """Return the message in a reply. JSON of another shape may raise any exception."""

    @abstractmethod
    def write_reply(self, message: AIMessage, model: str) -> Json:
        """Return the reply that a provider would send for this message."""

    @abstractmethod
    def write_message(self, message: Any) -> list[Json]:
        """Return the items that stand for a message in a request."""

    def write_content(self, content: Any) -> Any:
        return content

    def system_key_in(self, body: Json) -> str | None:
        return self.system_key


class ChatCompletions(Format):
    def read_reply(self, body: Json) -> AIMessage:
        choice = body["choices"][0]
        said = choice["message"]
        content = said.get("content") or said.get("refusal") or ""
        if said.get("audio"):
            content = [{"type": "audio"}]
        return _reply(content, said, finish_reason=choice.get("finish_reason"))

    def write_reply(self, message: AIMessage, model: str) -> Json:
        (said,), tokens = self.write_message(message), _tokens(message)
        reason = "tool_calls" if _requests(message) else "stop"
        return {
            "id": f"chatcmpl-{uuid4().hex}",
            "object": "chat.completion",
            "created": 0,
            "model": model,
            "choices": [{"index": 0, "message": said, "finish_reason": reason}],
            "usage": {
                "prompt_tokens": tokens.input_tokens,
                "completion_tokens": tokens.output_tokens,
                "total_tokens": tokens.input_tokens + tokens.output_tokens,
            },
        }

    def write_message(self, message: Any) -> list[Json]:
        item: Json = {"role": ROLES[message.type], "content": message.text}
        if message.type == "tool":
            item["tool_call_id"] = message.tool_call_id
        elif _requests(message):
            item["content"] = message.text or None
            item["tool_calls"] = [
                {"id": call["id"], "type": "function", "function": _function(call)}
                for call in _requests(message)
            ]
        return [item]


class Responses(Format):
    prompt_key, system_key = "input", "instructions"

    def read_reply(self, body: Json) -> AIMessage:
        if body.get("status") == "queued":
            raise ValueError("it is made in the background")
        blocks = [block for item in body["output"] for block in _blocks_of_item(item)]
        return _reply(blocks, {}, status=body.get("status"))

    def write_reply(self, message: AIMessage, model: str) -> Json:
        tokens, output = _tokens(message), self.write_message(message)
        for item in output:
            item |= {"id": f"{'msg' if 'role' in item else 'fc'}_{uuid4().hex}"}
            item["status"] = "completed"
            if "role" in item:
                part = {"type": "output_text", "text": item["content"], "annotations": []}
                item |= {"type": "message", "content": [part]}
        return {
            "id": f"resp_{uuid4().hex}",
            "object": "response",
            "created_at": 0,
            "model": model,
            "status": "completed",
            "output": output,
            "usage": {
                "input_tokens": tokens.input_tokens,
                "output_tokens": tokens.output_tokens,
                "total_tokens": tokens.input_tokens + tokens.output_tokens,
            },
        }

    def write_message(self, message: Any) -> list[Json]:
        if message.type == "tool":
            result = {"call_id": message.tool_call_id, "output": message.text}
            return [{"type": "function_call_output", **result}]
        calls = [
            {"type": "function_call", "call_id": call["id"], **_function(call)}
            for call in _requests(message)
        ]
        said = {"role": ROLES[message.type], "content": message.text}
        return [said, *calls] if message.text or not calls else calls

    def write_content(self, content: Any) -> Any:
        if isinstance(content, str):
            return content
        return [b | {"type": "input_text"} if b.get("type") == "text" else b for b in content]

    def system_key_in(self, body: Json) -> str | None:
        # New `instructions` would take the place of those in a stored prompt.
        return None if body.get("prompt") and not body.get("instructions") else self.system_key


class AnthropicMessages(Format):
    system_key = "system"

    def read_reply(self, body: Json) -> AIMessage:
        return _reply(list(body["content"]), {}, stop_reason=body.get("stop_reason"))

    def write_reply(self, message: AIMessage, model: str) -> Json:
        (said,), tokens = self.write_message(message), _tokens(message)
        return said | {
            "id": f"msg_{uuid4().hex}",
            "type": "message",
            "model": model,
            "stop_reason": "tool_use" if _requests(message) else "end_turn",
            "usage": {"input_tokens": tokens.input_tokens, "output_tokens": tokens.output_tokens},
        }

    def write_message(self, message: Any) -> list[Json]:
        if message.type == "tool":
            result = {"tool_use_id": message.tool_call_id, "content": message.text}
            return [{"role": "user", "content": [{"type": "tool_result", **result}]}]
        blocks = [{"type": "text", "text": message.text}] if message.text else []
        blocks += [
            {"type": "tool_use", "id": call["id"], "name": call["name"], "input": call["args"]}
            for call in _requests(message)
        ]
        return [{"role": ROLES[message.type], "content": blocks}]


class Prompt:
    """The body of a request, as the messages that it holds and its other `settings`."""

    def __init__(self, api: Format, body: Json) -> None:
        self.api, self.body, self._system_key = api, body, api.system_key_in(body)
        self.settings = {k: v for k, v in body.items() if k not in (api.prompt_key, api.system_key)}
        given = body.get(api.prompt_key) or []
        items = [{"role": "user", "content": given}] if isinstance(given, str) else given
        read = [(message, item) for item in items for message in _read_item(item)]
        self._items = {id(message): item for message, item in read}
        self.messages: list[Any] = [message for message, _ in read]
        if self._system_key and (system := body.get(self._system_key)):
            self.messages.insert(0, SystemMessage(system))

    def body_with(self, messages: list[Any]) -> Json:
        """Return the body for an edited list of messages. The others stay as they were sent."""
        body, items = dict(self.body), list[Json]()
        if messages[0].type == "system" and id(messages[0]) not in self._items:
            first, *messages = messages
            if not is_added(first) and (own := self._items.get(id(self.messages[0]))):
                items.append(own | {"content": self.api.write_content(first.content)})
            elif self._system_key:
                body[self._system_key] = first.content
            else:
                items += self.api.write_message(first)
        for message in messages:
            if (item := self._items.get(id(message))) is None:
                items += self.api.write_message(message)
            elif not items or items[-1] is not item:  # one item may hold several results
                items.append(item)
        return body | {self.api.prompt_key: items}


def _read_item(item: Json) -> list[BaseMessage]:
    role = ROLES.get(item.get("role", ""))
    if role == "tool" or is_hosted_result(str(item.get("type"))):
        return _results(item)
    if role is None:  # the Responses API lists calls and reasoning beside its messages
        return [_reply([item], {})]
    content = item.get("content") or ""
    blocks = _blocks_of_item(item | {"type": "message"}) if isinstance(content, list) else None
    message: BaseMessage
    if role == "assistant":
        message = _reply(blocks or content, item)
    elif blocks and (results := _results(item)):
        said: list[Any] = [block for block in blocks if block.get("type") != "tool_result"]
        return [*results, HumanMessage(said)] if said else results
    else:
        message = (SystemMessage if role == "system" else HumanMessage)(blocks or content)
    message.additional_kwargs = {key: item[key] for key in item.keys() - _READ_KEYS}
    return [message]


def _results(item: Json) -> list[BaseMessage]:
    return [
        ToolMessage(
            result.text,
            tool_call_id=result.call_id or "",
            name=result.name,
            status="error" if result.is_error else "success",
        )
        for result in read_message(item).results
    ]


def _blocks_of_item(item: Json) -> list[Any]:
    """Return a message's parts, with their text as LangChain writes it, or else the item itself."""
    if item.get("type") != "message":
        return [item]
    phase = {"phase": item["phase"]} if item.get("phase") else {}
    return [part | phase | {"type": "text"} if "text" in part else part for part in item["content"]]


def _reply(content: Any, beside: Json, **about: Any) -> AIMessage:
    """Return a message with the requests in its content, and those that are listed `beside` it."""
    blocks = content if isinstance(content, list) else []
    requests = [*(beside.get("tool_calls") or ()), *filter(None, [beside.get("function_call")])]
    requests += [block for block in blocks if block.get("type") in CALL_BLOCKS]
    calls = [{"id": c.id, "name": c.name, "args": c.args} for c in map(read_call, requests)]
    return AIMessage(
        content,
        tool_calls=[call for call in calls if isinstance(call["args"], dict)],
        invalid_tool_calls=[call for call in calls if not isinstance(call["args"], dict)],
        response_metadata=about,
    )


def says_the_same(one: AIMessage, other: AIMessage) -> bool:
    return (text_of(one.content), one.tool_calls) == (text_of(other.content), other.tool_calls)


def _requests(message: Any) -> list[Any]:
    return [*message.tool_calls, *message.invalid_tool_calls] if message.type == "ai" else []


def _function(call: Any) -> Json:
    text = args if isinstance(args := call["args"], str) else json.dumps(args, ensure_ascii=False)
    return {"name": call["name"], "arguments": text}


def _tokens(message: AIMessage) -> Tokens:
    return read_tokens(message.usage_metadata) or Tokens()
