"""Find what a message holds that its reader does not understand, and report it as gaps."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from pydantic.alias_generators import to_snake

from agent_evals.core.attachments import FILE_PARTS
from agent_evals.core.case import ARGS_SYNONYMS
from agent_evals.core.gaps import Gap, Part, Parts
from agent_evals.core.values import MAPPING, clip
from agent_evals.traces.blocks import HOSTED_CALLS, is_hosted_result
from agent_evals.traces.content import FAILURES, TEXT_BLOCKS, call_fields

Fields = Mapping[str, Any]

# What an unread part of a message could have held, by the message's role.
AGENT_WORK: Parts = ("calls", "replies", "passages")
_TEXT_OF: dict[str, Part] = {"assistant": "replies", "tool": "results"}

CALL_BLOCKS = {
    *"tool_use tool_call tool_call_chunk invalid_tool_call function_call custom_tool_call".split()
}
# These hold no call and nothing that was said to the user.
SILENT_BLOCKS = {
    *"reasoning reasoning_content thinking redacted_thinking compaction step-start".split(),
    *"mcp_list_tools mcp_approval_response source-url source-document".split(),
    *"reasoning_deadline current_time_reminder".split(),
}
_ATTACHMENTS = FILE_PARTS.keys() - {"audio"}  # an assistant's audio may be all that it said
_KNOWN_BLOCKS = {*CALL_BLOCKS, *SILENT_BLOCKS, *_ATTACHMENTS, *HOSTED_CALLS, "tool_result"}
PASSAGE_KEYS = ("contexts", "retrieval_context", "retrievalContext", "retrieved_contexts")
_MESSAGE_KEYS = {
    *PASSAGE_KEYS,
    *"role type content parts refusal phase tool_calls invalid_tool_calls function_call".split(),
    *"tool_call_chunks additional_kwargs response_metadata usage usage_metadata model id".split(),
    *"name status finish_reason stop_reason annotations reasoning reasoning_content".split(),
    *"tool_outputs parsed tools timestamp created_at createdAt metadata".split(),
}
_ARGS_KEYS = {"args", *ARGS_SYNONYMS}
CALL_ARGS = ("args", *ARGS_SYNONYMS, "tool_input")
_CALL_KEYS = {*"name id call_id type result output error extras metadata caller".split()}
_CALL_WORDS = re.compile(r"tool|function|(?<![a-z])(call|action)")
TOOL_KEYS = ("tool", "toolName", "tool_name")
_PROSE = re.compile(r"[^\W\d]\W? +[^\W\d]|[^\x00-\u02ff]")
_ENDS_IN_CALLS = ("tool_calls", "tool_call", "tool-calls", "tool_use", "function_call")
_OUTCOMES = {"success", "succeeded", "ok", "completed", "finished", "done", "200", *FAILURES}


def gap(reason: str, *hides: Part, tool: Any = None) -> Gap:
    """Make a gap. A `tool` that is not a name means that it could be about any tool."""
    return Gap(reason=reason, hides=list(hides), tool=tool if tool and type(tool) is str else None)


def quoted(value: Any) -> str:
    """Return the start of a value, as a reason shows it."""
    return repr(clip(str(value), 40))


def in_blocks(blocks: list[Fields], role: str) -> Iterator[Gap]:
    """Yield a gap for each content block that is not understood."""
    text = _TEXT_OF.get(role, "inputs")
    unknown = AGENT_WORK if role == "assistant" else (text,)
    for block in blocks:
        kind = block.get("type")
        if kind is None:
            keys = quoted(", ".join(map(str, block)))
            yield gap(f"a content part with the keys {keys} was not read", *unknown)
        elif kind in TEXT_BLOCKS:
            if not isinstance(block.get("text", block.get("refusal")), str):
                yield gap(f"a content part of type {kind!r} has no text that could be read", text)
        elif role != "assistant" and kind in (*CALL_BLOCKS, *HOSTED_CALLS):
            yield gap(f"a call in a {role} message was not read", "calls")
        elif str(kind) in HOSTED_CALLS and "name" in block:
            yield from in_call(block)
        elif kind == "audio":
            if role == "assistant":
                yield gap("a content part of type 'audio' was not read", "replies")
        elif not (str(kind) in _KNOWN_BLOCKS or is_hosted_result(str(kind))):
            yield gap(f"a content part of type {quoted(kind)} was not read", *unknown)


def in_reply(fields: Fields, called: Collection[str]) -> Iterator[Gap]:
    """Yield a gap for each key of a reply that may hold its missing text, or more calls.

    Args:
        fields: The reply.
        called: The names of the calls that were read from it.
    """
    has_text, has_calls = "content" in fields or "parts" in fields, bool(called)
    for key in sorted(fields.keys() - _MESSAGE_KEYS, key=str):
        value = fields[key]
        reason = f"the key {quoted(key)} of an assistant message was not read"
        may_be_text = key == "audio" or (not has_text and _may_be_text(value, has_calls))
        if value and _may_be_calls(key, value):
            yield gap(reason, *(("calls", "replies") if may_be_text else ("calls",)))
        elif value and may_be_text:
            yield gap(reason, "replies")
    for key, value in (fields.get("additional_kwargs") or {}).items():
        if key not in _MESSAGE_KEYS and value and (key == "audio" or any(calls_in(value))):
            reason = f"the key {quoted(key)} of a message's additional_kwargs was not read"
            yield gap(reason, "replies" if key == "audio" else "calls")
    yield from (gap(reason, "calls") for reason in _signs_of_calls(fields, called))
    if not (has_calls or has_text or fields.get("refusal") or fields.get("reasoning_content")):
        yield gap("an assistant message has neither `content` nor calls", "calls", "replies")


def _signs_of_calls(fields: Fields, called: Collection[str]) -> Iterator[str]:
    def has_other(value: Any) -> bool:
        return any(not called or name_of(call) not in ("", *called) for call in calls_in(value))

    if (key := _key_that_names_a_tool(fields)) and fields[key] not in called:
        yield f"the key {key!r} of an assistant message was not read"
    if isinstance(content := fields.get("content"), MAPPING) and has_other(content):
        yield "a call in the `content` of an assistant message was not read"
    for key in ("metadata", "response_metadata", "tools", "tool_call_chunks", "function_call"):
        if fields.get(key) and has_other(fields[key]):
            yield f"a call in the `{key}` of an assistant message was not read"
    for part in () if called else (fields, fields.get("response_metadata") or {}):
        if part.get("finish_reason", part.get("stop_reason")) in _ENDS_IN_CALLS:
            yield "a reply ended in a request for tools, but its calls were not recorded"


def in_other_message(fields: Fields, role: str) -> Iterator[Gap]:
    """Yield a gap for a call or an unknown status in a message that is not the assistant's."""
    if fields.get("tool_calls") or fields.get("function_call"):
        yield gap(f"a call in a {role} message was not read", "calls")
    if role == "tool" and str(fields.get("status") or "ok").lower() not in _OUTCOMES:
        status = quoted(fields["status"])
        yield gap(f"the status {status} of a tool's result was not understood", "results")


def in_call(raw: Fields) -> Iterator[Gap]:
    """Yield a gap for a call that has no name, or has its arguments under an unknown key."""
    fields = call_fields(raw)
    if not (fields["name"] and isinstance(fields["name"], str)):
        yield gap("a call has no name", "calls")
    if _ARGS_KEYS.isdisjoint(fields):
        for key, value in fields.items():
            is_data = isinstance(value, MAPPING) or str(value).startswith("{")
            if key not in _CALL_KEYS and value and (is_data or re.search("arg|input", str(key))):
                reason = f"the key {quoted(key)} of a call was not read, and may hold its arguments"
                yield gap(reason, "arguments", tool=fields["name"])


def _key_that_names_a_tool(fields: Fields) -> str | None:
    """Find the key that names a tool. `action` may be "reply", so it needs arguments too."""
    has_args = not _ARGS_KEYS.isdisjoint(fields) or "action_input" in fields
    keys = (*TOOL_KEYS, "function", "function_name", *(["action"] if has_args else []))
    return next((key for key in keys if fields.get(key) and isinstance(fields[key], str)), None)


def _may_be_text(value: Any, has_calls: bool) -> bool:
    """A request for tools needs no text, so a name, an id or a time beside it is none."""
    if has_calls and isinstance(value, str):
        return bool(_PROSE.search(value))
    return isinstance(value, str | list | dict)


def _may_be_calls(key: Any, value: Any) -> bool:
    is_data = isinstance(value, list | dict) or str(value).startswith(("[", "{"))
    return (is_data and bool(_CALL_WORDS.search(to_snake(str(key))))) or any(calls_in(value))


def calls_in(value: Any, depth: int = 4) -> Iterator[Fields]:
    """Yield whatever in data has a tool's name and arguments."""
    if isinstance(value, MAPPING):
        is_named = any(key in value for key in ("name", *TOOL_KEYS))
        args = [value[key] for key in CALL_ARGS if key in value]
        if is_named and args:  # with a schema for its arguments, it is a tool on offer
            if not (isinstance(args[0], MAPPING) and args[0].get("type") == "object"):
                yield value
            return
        value = list(value.values())
    for item in value if depth and isinstance(value, list) else ():
        yield from calls_in(item, depth - 1)


def name_of(call: Fields) -> str:
    """Return the tool that a call of any shape names, or an empty text."""
    return str(next(filter(None, map(call.get, (*TOOL_KEYS, "name"))), ""))
