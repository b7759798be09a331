"""Read chat messages, as OpenAI, Anthropic, Gemini, LangChain or Vercel's AI SDK write them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from agent_evals.core.attachments import Attachment, as_standard_part, attachments_in
from agent_evals.core.errors import unknown
from agent_evals.core.gaps import Gap
from agent_evals.core.trace import ToolCall
from agent_evals.core.usage import Tokens, read_tokens
from agent_evals.core.values import MAPPING
from agent_evals.traces import unread
from agent_evals.traces.blocks import (
    HOSTED_CALLS,
    blocks_of,
    is_hosted_result,
    late_results,
    server_calls,
)
from agent_evals.traces.content import (
    TEXT_BLOCKS,
    ToolResult,
    commentary_of,
    marked_as_failed,
    marks_handoff,
    passages_in,
    read_call,
    result_text,
    text_of,
)

Fields = Mapping[str, Any]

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
# Where a graph's state may hold its answer, the likeliest first.
ANSWER_KEYS = "output final_answer answer final_response response generation reply result".split()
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
    unread: list[Gap] = field(default_factory=list)  # they have no turn yet
    rejected: list[ToolCall] = field(default_factory=list)  # calls that are marked as invalid
    hidden_from_user: bool = False
    written_by_code: bool = False
    member: Any = None  # the id of the run that wrote it, in a case's `team_members`
    name: str | None = None  # of the agent that wrote it
    attachments: list[Attachment] = field(default_factory=list)
    parts: list[dict[str, Any]] = field(default_factory=list)  # text and files, if it has files
    passages: list[str] | None = None  # those that were retrieved for it


def read_message(raw: Fields) -> Chat:
    """Read one message. If only a part of it cannot be understood, `unread` names that part.

    Raises:
        ValueError: The message cannot be understood.
    """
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
        results = [_tool_message(fields, blocks)]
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


def _tool_message(fields: Fields, blocks: list[Fields]) -> ToolResult:
    content = blocks or fields.get("output", fields.get("content"))
    match content:
        case [{"type": "tool_result", "tool_result": result}]:  # Azure's
            content = result
    from_mcp = isinstance(content, MAPPING) and content.get("isError") is True
    call_id = fields.get("tool_call_id") or fields.get("call_id")
    if fields.get("type") == "local_shell_call_output":
        call_id = call_id or fields.get("id")
    return ToolResult(
        call_id=str(call_id) if call_id else None,
        name=fields.get("name"),
        text=result_text(content) or result_text(fields.get("error") or None),
        is_error=from_mcp or marked_as_failed(fields),
        artifact=fields.get("artifact"),
        is_handoff=fields.get("handoff") is True or marks_handoff(fields.get("response_metadata")),
    )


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
