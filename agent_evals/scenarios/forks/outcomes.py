"""Make the objects that a model or a tool returns, from the plain values in a trace or an edit."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any
from uuid import uuid4

from langchain_core.documents import Document
from langchain_core.messages import AIMessage, AIMessageChunk, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langgraph.types import Command

from agent_evals.adapters.interception.hooks import Call
from agent_evals.core.scenario import Mock
from agent_evals.core.trace import ToolCall, Trace
from agent_evals.scenarios.mocks.hook import mock_result


def model_result(call: Call, text: str, requests: list[dict[str, Any]]) -> Any:
    """Return a reply as the body of a chat model does. Each request has `name` and `args`."""
    # Mistral takes only ids of nine letters and digits.
    requests = [each | {"id": each.get("id") or uuid4().hex[:9]} for each in requests]
    valid = [each for each in requests if isinstance(each["args"], dict)]
    extras = {}
    if "response_format" in call.options:  # ChatOpenAI's parser reads this, and not the text
        with suppress(ValueError):
            extras["parsed"] = json.loads(text)
    if call.streams:
        chunks: list[Any] = [
            each | {"index": n, "args": json.dumps(each["args"]) if each in valid else each["args"]}
            for n, each in enumerate(requests)
        ]
        chunk = AIMessageChunk(content=text, tool_call_chunks=chunks, additional_kwargs=extras)
        return iter([ChatGenerationChunk(message=chunk)])
    invalid = [each for each in requests if each not in valid]
    reply = AIMessage(text, tool_calls=valid, invalid_tool_calls=invalid, additional_kwargs=extras)
    return ChatResult(generations=[ChatGeneration(message=reply)])


def replayed_result(call: Call, recorded: ToolCall, text: str, record: Trace) -> Any:
    """Return or raise what a tool did in the record, of which only the text is known."""
    if recorded.failed and (call.id is None or recorded.result == record.error):
        return mock_result(Mock(raises=text), call)
    if recorded.failed:
        failure = ToolMessage(text, tool_call_id=call.id, name=call.name, status="error")
        return _with_artifact(call, failure, None)
    return changed_result(call, None, text)


def changed_result(
    call: Call, result: Any, text: str, passages: Sequence[str] | None = None
) -> Any:
    """Return a tool's result with another text. What it writes to the graph's state stays."""
    content, artifact = parts_of(call, result)
    if isinstance(content, Command) and isinstance(content.update, dict):
        messages = [
            m.model_copy(update={"content": text, "status": "success"})
            if isinstance(m, ToolMessage) and m.tool_call_id == call.id
            else m
            for m in content.update.get("messages", ())
        ]
        content = replace(content, update=content.update | {"messages": messages})
    elif call.id is None and not isinstance(content, str):  # code reads it, and not a model
        content = _decoded(text)
    else:
        content = text
    return _with_artifact(call, content, artifact if passages is None else documents(passages))


def _decoded(text: str) -> Any:
    with suppress(ValueError):
        if (value := json.loads(text)) is not None and not isinstance(value, str):
            return value
    return text


def parts_of(call: Call, result: Any) -> tuple[Any, Any]:
    """Return the content and the artifact of what a tool's body returned."""
    return result if _has_artifact(call) and result else (result, None)


def _with_artifact(call: Call, content: Any, artifact: Any) -> Any:
    return (content, artifact) if _has_artifact(call) else content


def _has_artifact(call: Call) -> bool:
    return bool(call.target.response_format == "content_and_artifact")


def documents(passages: Sequence[str]) -> list[Document]:
    return [Document(text) for text in passages]
