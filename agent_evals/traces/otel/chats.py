"""The messages of a span: in attributes, in events, or in the data that went in and came out."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from agent_evals.core.gaps import Parts
from agent_evals.core.values import clip, compact
from agent_evals.traces import unread
from agent_evals.traces.messages import ROLES, Chat, is_chat_message, read_message
from agent_evals.traces.otel import conventions
from agent_evals.traces.otel.conventions import Side
from agent_evals.traces.otel.spans import OtelSpan, loaded, numbered
from agent_evals.traces.states import ANSWER_KEYS, as_message

_DETAILS = "gen_ai.client.inference.operation.details"
_PROMPT_EVENTS = {f"gen_ai.{role}.message": role for role in ROLES}
_OLDEST_EVENTS = ("gen_ai.content.prompt", "gen_ai.content.completion")
_KNOWN_EVENTS = {_DETAILS, "gen_ai.choice", *_PROMPT_EVENTS, *_OLDEST_EVENTS}
_NUMBERED = {"input": "gen_ai.prompt", "output": "gen_ai.completion"}
_FLAT_KEYS = {"role", "content", "tool_call_id", "finish_reason", "refusal", "name"}
# What holds the messages in the requests and replies of providers and of LangChain.
_ENVELOPES = "messages choices generations candidates contents output input message".split()
_HOLDS: dict[Side, Parts] = {"input": ("inputs",), "output": unread.AGENT_WORK}
_USUAL_LIMITS = {1000, 2000, 4000, 4095, 5000, 10_000, *(2**n for n in range(7, 17))}


def merge_events(span: OtelSpan) -> None:
    """Add to a span the attributes that its events hold, and note any event that is not read."""
    for event in span.events:
        if event.name in (_DETAILS, *_OLDEST_EVENTS):
            span.attributes = event.attributes | span.attributes
        elif event.name not in _KNOWN_EVENTS and _holds_messages(event.name, event.attributes):
            span.note_gap(f"the event {clip(event.name, 60)!r} of {span} was not read")


def _holds_messages(name: str, attributes: dict[str, Any]) -> bool:
    if name.startswith("gen_ai."):
        return not name.startswith(("gen_ai.evaluation", "gen_ai.client.operation.exception"))
    return any(key in attributes for key in ("gen_ai.output.messages", "tool_calls", "index"))


def prompt_of(span: OtelSpan) -> list[Chat]:
    """Return what a model was sent."""
    prompt = next(filter(None, _in_each_convention(span, "input")), [])
    if instructions := conventions.attribute(span, "gen_ai.system_instructions", hides=("inputs",)):
        return [_read({"role": "system", "parts": instructions}, span, "input"), *prompt]
    return prompt


def reply_of(span: OtelSpan) -> Chat | None:
    """Return a model's reply, from the fullest form that the span has and what others add."""
    forms = [_merged(chats) for chats in _in_each_convention(span, "output") if chats]
    if not any(form.text or form.commentary or form.calls for form in forms):
        return None
    reply, *others = forms
    for other in others:
        names = [call.name for call in reply.calls]
        reply.calls += [call for call in other.calls if call.name not in names]
        if not (reply.text or reply.commentary or reply.calls):
            reply.text = other.text
    reply.tokens = reply.tokens or conventions.tokens_of(span)
    reply.model = conventions.model_of(span) or reply.model
    ended = compact([span.first("gen_ai.response.finish_reasons", "llm.finish_reason")]).lower()
    if not reply.calls and ("tool" in ended or "function" in ended):
        span.note_gap(
            f"{span} ended in a request for tools, but its calls were not recorded", "calls"
        )
    longest = max((len(v) for v in span.attributes.values() if isinstance(v, str)), default=0)
    if len(reply.text) == longest in _USUAL_LIMITS and reply.text[-1] not in ".!?":
        span.note_gap(
            f"the reply of {span} stops at {longest} characters, as if it was cut", "replies"
        )
    return reply


def _merged(chats: list[Chat]) -> Chat:
    return Chat(
        "assistant",
        "".join(chat.text for chat in chats),
        calls=[call for chat in chats for call in chat.calls],
        rejected=[call for chat in chats for call in chat.rejected],
        results=[result for chat in chats for result in chat.results],
        tokens=next((chat.tokens for chat in chats if chat.tokens), None),
        commentary="".join(chat.commentary for chat in chats),
        attachments=[file for chat in chats for file in chat.attachments],
    )


def _in_each_convention(span: OtelSpan, side: Side) -> Iterator[list[Chat]]:
    """Yield the messages in each form. A provider's own data comes first, as it is the fullest."""
    role = "user" if side == "input" else "assistant"
    data = conventions.payload(span, side, _HOLDS[side])
    stated: list[Any] = [
        conventions.attribute(span, f"gen_ai.{side}.messages", hides=_HOLDS[side]),
        [_unflattened(item, span, side) for item in span.listed(f"llm.{side}_messages")],
        [_unflattened(item, span, side) for item in span.listed(_NUMBERED[side])],
        list(_in_events(span, side)),
    ]
    raw = _unpacked(data, role)
    if side == "output" and not raw:
        for name in chain.from_iterable(map(_lacking_arguments, chain(*stated[1:]))):
            reason = f"the arguments of a call in {span} were not recorded"
            span.note_gap(reason, "arguments", tool=name)
    # any-agent writes a structured answer as it is.
    is_text = isinstance(data, str) or (data is not None and "gen_ai.output" in span.attributes)
    if raw is None and is_text and not any(stated):
        raw = [{"role": role, "content": compact(data)}]
    for messages in (raw, *stated):
        listed = messages if isinstance(messages, list) else [messages] if messages else []
        if side == "output":  # OpenLLMetry has named the role of a reply `unknown`
            listed = [_as_reply(message) for message in listed]
        yield [_read(m, span, side) for m in listed if not conventions.is_tool_definition(m)]


def _lacking_arguments(message: dict[str, Any]) -> list[Any]:
    """Return the tools that are requested with no arguments, as when a library keeps no content."""
    calls = message.get("tool_calls")
    fields = [c.get("function", c) for c in calls or () if isinstance(c, dict)]
    fields = [each for each in fields if isinstance(each, dict)]
    return [each.get("name") for each in fields if each.get("arguments", each.get("args")) is None]


def _as_reply(message: Any) -> Any:
    has_no_role = isinstance(message, dict) and message.get("role", "unknown") == "unknown"
    is_item = has_no_role and "type" in message
    return {**message, "role": "assistant"} if has_no_role and not is_item else message


def _read(message: Any, span: OtelSpan, side: Side) -> Chat:
    if isinstance(message, str):
        return Chat("user", message)
    try:
        chat = read_message(message)
    except ValueError as error:
        span.note_gap(f"a message was not read: {clip(str(error))}, in {span}", *_HOLDS[side])
        return Chat("none", "")
    names = {result.name for result in chat.results}
    for gap in chat.unread:
        is_of_a_result = gap.hides == ["results"] and len(names) == 1
        tool = next(iter(names)) if is_of_a_result else gap.tool
        span.note_gap(f"{gap.reason}, in {span}", *gap.hides, tool=tool)
    return chat


def _unpacked(data: Any, role: str) -> list[Any] | None:
    """Return the messages in a request or a reply, or None if it has no known shape."""
    if role == "assistant" and (content := as_message(data, role)):
        return content
    if isinstance(data, list):
        inner = [_unpacked(item, role) for item in data]
        if not any(inner):
            return None
        return [m for item, held in zip(data, inner, strict=True) for m in held or [item]]
    if not isinstance(data, dict):
        return None
    if "tool.name" in data:  # any-agent lists a reply's calls
        call = {"name": data["tool.name"], "args": data.get("tool.args")}
        return [{"role": role, "tool_calls": [call]}]
    if is_chat_message(data) or "tool_calls" in data:
        return [data]
    if data.keys() == {"type", "text"}:
        return [{"role": role, "content": [data]}]
    for key in _ENVELOPES:
        if key in data and (found := _unpacked(data[key], role)):
            ending = {"finish_reason": data["finish_reason"]} if "finish_reason" in data else {}
            return [message | ending for message in found] if ending else found
    if isinstance(data.get("text"), str):  # a completion that is no chat
        calls = {key: value for key, value in data.items() if any(unread.calls_in(value))}
        return [{**calls, "role": role, "content": data["text"]}]
    if role == "assistant" and data.keys() in ({"content"}, {"parts"}):
        return [{"role": role, **data}]
    return [data] if "call_id" in data or str(data.get("type")).endswith("_call") else None


def _unflattened(item: dict[str, Any], span: OtelSpan, side: Side) -> dict[str, Any]:
    fields = {key.removeprefix("message."): value for key, value in item.items()}
    calls = numbered(fields, "tool_calls")
    if list(calls) != list(range(len(calls))):
        span.note_gap(f"the calls of {span} skip a number, so some were dropped", "calls")
    older = {k[14:]: value for k, value in fields.items() if k.startswith("function_call")}
    requests = [_with_short_keys(call) for call in (*calls.values(), older) if call]
    blocks = [_with_short_keys(block) for block in numbered(fields, "contents").values()]
    message = {key: value for key, value in fields.items() if key in _FLAT_KEYS}
    for key in fields.keys() - _FLAT_KEYS:
        is_read = key.startswith(("function_call", "content_filter", "annotations", "reasoning"))
        if not (is_read or (key.startswith(("tool_calls.", "contents.")) and key.count(".") > 1)):
            reason = f"the key {clip(key, 60)!r} of a message in {span} was not read"
            span.note_gap(reason, *_HOLDS[side])
    if any(text == "__REDACTED__" for text in fields.values()):
        span.note_gap(f"a message of {span} was withheld", *_HOLDS[side])
    content = message.get("content")
    # OpenLLMetry writes no text, or a list of blocks, as JSON.
    if isinstance(content, str) and content.startswith('[{"') and '"type"' in content:
        content = loaded(content)
    elif content == '""':
        content = ""
    if blocks:
        content = blocks if not content else [*blocks, content]
    return {**message, "content": content, "tool_calls": requests}


def _with_short_keys(fields: dict[str, Any]) -> dict[str, Any]:
    """Shorten dotted keys, such as `tool_call.function.name` to `name`."""
    words = {key.rpartition(".")[2]: value for key, value in fields.items()}
    return {word.removesuffix("_json"): value for word, value in words.items()}


def _in_events(span: OtelSpan, side: Side) -> Iterator[Any]:
    def read(fields: dict[str, Any], key: str) -> Any:
        return conventions.decode(span, key, fields.get(key), _HOLDS[side])

    for event in span.events:
        if event.name not in (_PROMPT_EVENTS if side == "input" else ("gen_ai.choice",)):
            continue
        fields = read(event.attributes, "gen_ai.event.content") or event.attributes
        if side == "input":
            told = {"content": fields.get("content"), "tool_call_id": fields.get("id")}
            calls = read(fields, "tool_calls")
            yield {"role": _PROMPT_EVENTS[event.name], "tool_calls": calls, **told}
        else:
            message = read(fields, "message")
            if not isinstance(message, dict):
                message = {"content": message} if message else {}
            beside = {k: read(fields, k) for k in ("tool_calls", "finish_reason") if k in fields}
            yield {**beside, **message, "role": "assistant"}


def state_of(span: OtelSpan, side: Side) -> tuple[Any, list[Chat]]:
    """Return what a step was given or made, and the messages in it."""
    data = conventions.payload(span, side, _HOLDS[side])
    messages, key = list(_in_state(data, depth=4)), f"gen_ai.{side}.messages"
    if not messages and (stated := conventions.attribute(span, key, hides=_HOLDS[side])):
        messages = stated if isinstance(stated, list) else [stated]
    elif not messages and side == "output":
        messages = _reply_in(data)
    return data, [_read(message, span, side) for message in messages if not _is_removal(message)]


def _reply_in(data: Any) -> list[Any]:
    """Return a provider's reply or a message's content, given bare or as the answer of a state."""
    fields = data if isinstance(data, dict) else {}
    if not fields.keys().isdisjoint({"choices", "generations", "candidates"}):
        return _unpacked(data, "assistant") or []
    found = (as_message(value, "assistant") for value in (data, *map(fields.get, ANSWER_KEYS)))
    return next(filter(None, found), [])


def _in_state(value: Any, depth: int) -> Iterator[Any]:
    if is_chat_message(value):
        yield value
    elif isinstance(value, list) and any(map(is_chat_message, value)):
        yield from value
    elif depth and isinstance(value, list):
        for item in value:
            yield from _in_state(item, depth - 1)
    elif depth and isinstance(value, dict):
        for key, item in value.items():
            if key == "messages" and item:
                yield from item if isinstance(item, list) else [item]
            else:
                yield from _in_state(item, depth - 1)


def _is_removal(message: Any) -> bool:
    return isinstance(message, dict) and "remove" in (
        message.get("type"),
        (message.get("kwargs") or {}).get("type"),
    )
