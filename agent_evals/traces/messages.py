"""Read chat messages, as OpenAI, Anthropic, Gemini, LangChain or Vercel's AI SDK write them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from agent_evals.core.attachments import Attachment, as_standard_part, attachments_in
from agent_evals.core.errors import unknown
from agent_evals.core.gaps import Gap
from agent_evals.core.trace import ToolCall
from agent_evals.core.usage import Tokens, read_tokens
from agent_evals.core.values import MAPPING, plain
from agent_evals.traces import unread
from agent_evals.traces.blocks import (
    HOSTED_CALLS,
    blocks_of,
    is_hosted_result,
    late_results,
    server_calls,
)
from agent_evals.traces.content import (
    ToolResult,
    commentary_of,
    marked_as_failed,
    marks_handoff,
    passages_in,
    read_call,
    read_result,
    result_text,
    text_of,
)

Fields = Mapping[str, Any]
Messages = list[dict[str, Any]]

ROLES = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "ai": "assistant",
    "model": "assistant",
    "tool": "tool",
    "function": "tool",
}
# The Responses API lists these beside its messages, with no role.
_ITEMS = {*unread.CALL_BLOCKS, *unread.SILENT_BLOCKS, *HOSTED_CALLS}
_SPEAKERS = ("user", "assistant", "system")
_UNREAD_CALLS = {"toolCalls", "tools_called", "toolUse", "functionCall"}


@dataclass
class Chat:
    """One message that has been read. `role` is `none` for an item that says nothing."""

    role: str
    text: str
    calls: list[ToolCall] = field(default_factory=list)
    results: list[ToolResult] = field(default_factory=list)
    tokens: Tokens | None = None
    model: str | None = None
    commentary: str = ""  # said to the user on the way, and no part of the answer
    unread: list[Gap] = field(default_factory=list)  # these gaps have no turn yet
    rejected: list[ToolCall] = field(default_factory=list)  # calls that are marked as invalid
    hidden_from_user: bool = False
    written_by_code: bool = False
    member: Any = None  # the id of the run that wrote it, in a case's `team_members`
    name: str | None = None  # of the agent that wrote it
    attachments: list[Attachment] = field(default_factory=list)
    parts: list[dict[str, Any]] = field(default_factory=list)  # text and files, if it has files
    passages: list[str] | None = None  # the passages that were retrieved for it


def read_message(raw: Any) -> Chat:
    """Read one message. If only a part of it cannot be understood, `unread` names that part.

    Raises:
        ValueError: The message cannot be understood.
    """
    try:
        return _read(from_pair(raw))
    except (AttributeError, TypeError, LookupError):
        raise ValueError("it has an unknown shape") from None


def read_or_skip(message: Any) -> Chat:
    """Read a live or serialised message. One that cannot be read says nothing."""
    try:
        return read_message(plain(message))
    except ValueError:
        return Chat("none", "")


def from_pair(value: Any) -> Any:
    """Return LangChain's `(role, content)` as a mapping, and any other value as it is."""
    is_pair = isinstance(value, list | tuple) and len(value) == 2 and type(value[0]) is str
    return {"role": value[0], "content": value[1]} if is_pair and value[0] in ROLES else value


def _read(raw: Fields) -> Chat:
    if len(raw) == 2 and raw.get("role") in _SPEAKERS and type(raw.get("content")) is str:
        return Chat(raw["role"], raw["content"])
    fields, role = _unwrap(raw)
    blocks = _blocks(fields, role)
    keys = [key for part in (fields, *blocks) for key in _UNREAD_CALLS if part.get(key)]
    if keys:
        raise ValueError(f"calls written as {min(keys)!r} cannot be read; give `tool_calls`")
    results = _results(blocks) if blocks else []
    if role == "tool" and not results:
        not_read = [*unread.in_other_message(fields, role), *unread.in_blocks(blocks, role)]
        results = [read_result(fields, blocks)]
        return Chat(role, "", results=results, unread=not_read, passages=_passages(fields))
    content = blocks or fields.get("content")
    chat = Chat(role, text_of(content) or text_of(fields.get("refusal")), results=results)
    chat.unread += unread.in_blocks(blocks, role)
    files = [*blocks, *_files_beside(fields, blocks)]
    chat.attachments, chat.passages = attachments_in(files), _passages(fields)
    if chat.attachments:
        chat.parts = _in_order(files if blocks else [{"type": "text", "text": chat.text}, *files])
    if role == "assistant":
        _read_reply(chat, fields, blocks)
    else:
        chat.unread += unread.in_other_message(fields, role)
    if results and not (chat.text or chat.calls or chat.commentary or chat.attachments):
        chat.role = "tool"  # Anthropic and Gemini send results as a user message
    return chat


def _passages(fields: Fields) -> list[str] | None:
    given = [fields[key] for key in unread.PASSAGE_KEYS if fields.get(key) is not None]
    return [passage for each in given for passage in passages_in(each)] if given else None


def _files_beside(fields: Fields, blocks: list[Fields]) -> Iterator[Fields]:
    """Yield Ollama's and Vercel's listed files, and a picture that OpenAI's tool made, as parts."""
    for image in _listed(fields.get("images")):
        is_part = isinstance(image, MAPPING)
        yield {"type": "image", **image} if is_part else {"type": "image", "data": image}
    for file in _listed(fields.get("experimental_attachments")):
        yield {**file, "type": "file"}
    for block in blocks:
        if block.get("type") == "image_generation_call" and block.get("result"):
            yield {"type": "image", "data": block["result"]}


def _in_order(blocks: list[Fields]) -> list[dict[str, Any]]:
    parts = (as_standard_part(b) or {"type": "text", "text": text_of([b])} for b in blocks)
    return [part for part in parts if part.get("text") != ""]


def is_chat_message(value: Any) -> bool:
    """Return whether a value is a chat message as data, in any form that `read_message` takes."""
    if not isinstance(value, MAPPING):
        return False
    if "lc" in value:
        return "Message" in str(value.get("id"))
    inner = value.get("content")
    kind = inner.get("role") if isinstance(inner, MAPPING) and "parts" in inner else None
    kind = str(kind or value.get("role") or value.get("type")).lower()
    body = (
        value["data"] if isinstance(value.get("data"), MAPPING) and "role" not in value else value
    )
    has_body = not body.keys().isdisjoint({"content", "parts", "tool_calls"})
    return has_body and kind.removesuffix("chunk").removesuffix("message") in (*ROLES, "chat")


def with_role(raw: Fields) -> Fields:
    """Return a serialised message as `{role, content, ...}`. Raises ValueError if it is none."""
    fields, role = _unwrap(raw)
    return {**fields, "role": "assistant" if role == "none" else role}


def _unwrap(raw: Fields) -> tuple[Fields, str]:
    fields = raw
    kind = raw.get("role") or raw.get("type")
    if "lc" in raw and isinstance(raw.get("id"), list):  # langchain_core.load.dumpd
        fields = raw.get("kwargs", {})
        kind = fields.get("role") or raw["id"][-1]
    elif "role" not in raw and isinstance(raw.get("data"), MAPPING):  # messages_to_dict
        fields = raw["data"]
        kind = fields.get("role") or kind
    elif isinstance(inner := raw.get("content"), MAPPING) and "parts" in inner:  # Gemini
        fields = {**raw, "content": None, **inner}
        kind = fields.get("role") or kind
    if not kind:
        raise ValueError("a message needs a `role`")
    name = str(kind).lower().removesuffix("chunk").removesuffix("message")
    if name in ROLES:
        return fields, ROLES[name]
    if is_hosted_result(name):
        return fields, "tool"
    if name in _ITEMS:
        is_said = name == "reasoning" or name not in unread.SILENT_BLOCKS
        return {"content": [{**fields, "type": name}]}, "assistant" if is_said else "none"
    raise ValueError(unknown("role", kind, ("system", "user", "assistant", "tool")))


def _blocks(fields: Fields, role: str) -> list[Fields]:
    content, parts = fields.get("content"), fields.get("parts")
    # LangChain's oldest form of a Responses reply keeps the provider's calls apart.
    hosted = (fields.get("additional_kwargs") or {}).get("tool_outputs") or []
    if not (parts or hosted or isinstance(content, list)):
        return []
    if role == "tool" and fields.get("tool_call_id") and not parts:
        return []  # the list is the tool's own data
    listed = [*_listed(hosted), *_listed(parts)]
    blocks = list(blocks_of(listed))
    if isinstance(content, list) or (content and content != text_of(blocks)):
        blocks += blocks_of(content if isinstance(content, list) else [text_of(content)])
    if role == "tool" and not parts:
        return [block for block in blocks if block.get("type") == "tool_result"]
    return blocks


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _results(blocks: list[Fields]) -> list[ToolResult]:
    given = [
        ToolResult(
            b.get("tool_use_id"), b.get("name"), result_text(b.get("content")), marked_as_failed(b)
        )
        for b in blocks
        if b.get("type") == "tool_result"
    ]
    return [*given, *late_results(blocks)]


def _read_reply(chat: Chat, fields: Fields, blocks: list[Fields]) -> None:
    chat.commentary = commentary_of(blocks)
    if fields.get("phase") == "commentary":
        chat.commentary, chat.text = chat.commentary + chat.text, ""
    chat.calls = list(server_calls(blocks)) if blocks else []
    if not all(call.name for call in chat.calls):
        chat.unread.append(unread.gap("a call has no name", "calls"))
    for requests in _requests(fields, blocks):
        earlier = list(chat.calls)
        for request in requests:
            call = read_call(request)
            if any(is_same_call(call, known) for known in earlier):
                continue
            if request.get("status") == "not_run":
                call.status = "not_run"
            elif request.get("type") == "invalid_tool_call" or request.get("status") == "invalid":
                call.status = "invalid"
                chat.rejected.append(call)
            elif call.status == "unknown" and marked_as_failed(request):
                call.status = "error"
            chat.calls.append(call)
            chat.unread += unread.in_call(request)
    chat.unread += unread.in_reply(fields, [call.name for call in chat.calls])
    try:
        chat.tokens = read_tokens(fields.get("usage_metadata") or fields.get("usage"))
    except ValueError:
        chat.unread.append(unread.gap("the token counts of a reply were not understood", "usage"))
    chat.model = (fields.get("response_metadata") or {}).get("model_name") or fields.get("model")
    chat.hidden_from_user = fields.get("hidden_from_user") is True
    is_handing_back = marks_handoff(fields.get("response_metadata"))
    chat.written_by_code = is_handing_back or fields.get("written_by_code") is True
    chat.name = name if isinstance(name := fields.get("name"), str) else None
    chat.member = fields.get("member")


def is_same_call(one: ToolCall, other: ToolCall) -> bool:
    """Return whether two places tell of one request."""
    if one.id and other.id:
        return (one.id, one.name) == (other.id, other.name)
    return (one.name, one.args) == (other.name, other.args)


def _requests(fields: Fields, blocks: list[Fields]) -> list[list[Any]]:
    """Return the requests in each place of a message. LangChain repeats one in up to three."""
    places = []
    for source in (fields, fields.get("additional_kwargs") or {}):
        listed = [source.get("tool_calls") or [], source.get("invalid_tool_calls") or []]
        if not all(isinstance(calls, list) for calls in listed):
            raise ValueError("`tool_calls` should be a list")
        invalid = [{**call, "type": "invalid_tool_call"} for call in listed[1]]
        places.append([*listed[0], *invalid])
        if source.get("function_call") and not any(places):
            places.append([source["function_call"]])
    return [*places, [block for block in blocks if str(block.get("type")) in unread.CALL_BLOCKS]]
