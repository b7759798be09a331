"""The outcome of a call, to a tape's entry and back."""

from collections.abc import Callable, Iterator
from typing import Any

from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.outputs.chat_generation import merge_chat_generation_chunks

from agent_evals.adapters.interception.hooks import Call
from agent_evals.scenarios.tapes.frozen import freeze, thaw

_THIS_CALL = "(this call)"


def freeze_reply(call: Call, result: Any) -> Any:
    if call.kind == "model":
        result = result.model_copy(update={"generations": list(map(_bare, result.generations))})
    return _with_call_id(freeze(result), call.id, _THIS_CALL)


def thaw_reply(call: Call, data: Any) -> Any:
    result = thaw(_with_call_id(data, _THIS_CALL, call.id or ""))
    if call.kind == "model":
        result.generations = [type(each)(**dict(each)) for each in result.generations]
    return result


def _bare(generation: Any) -> Any:
    """Without its `text`, which repeats the message."""
    return generation.model_copy(update={"text": ""})


def _with_call_id(data: Any, old: str | None, new: str) -> Any:
    if isinstance(data, list):
        return [_with_call_id(item, old, new) for item in data]
    if not isinstance(data, dict):
        return data
    changed = {key: _with_call_id(item, old, new) for key, item in data.items()}
    return changed | {"tool_call_id": new} if old and data.get("tool_call_id") == old else changed


def freeze_chunks(chunks: list[ChatGenerationChunk]) -> list[Any]:
    """A chunk that differs from the one before only in its text is kept as that text."""
    frozen: list[Any] = []
    before = None
    for chunk in chunks:
        fields = freeze(chunk.message)["value"] | {"info": freeze(chunk.generation_info)}
        rest = fields | {"content": ""}
        is_text = rest == before and isinstance(fields["content"], str)
        frozen.append(fields["content"] if is_text else fields)
        before = rest
    return frozen


def thaw_chunks(frozen: list[Any]) -> Iterator[ChatGenerationChunk]:
    data: dict[str, Any] = {}
    for each in frozen:
        data = data | {"content": each} if isinstance(each, str) else each
        fields = thaw(data)
        info = fields.pop("info")
        yield ChatGenerationChunk(message=AIMessageChunk(**fields), generation_info=info)


def joined_if_secret(frozen: list[Any], hide: Callable[[Any], Any], around: Any) -> list[Any]:
    """A secret that is spread over chunks can only be masked once they are one."""
    whole = merge_chat_generation_chunks(list(thaw_chunks(frozen)))
    joined = freeze_chunks([whole] if whole else [])
    return frozen if hide([joined, around])[0] == joined else joined
