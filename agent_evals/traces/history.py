"""The earlier turns that a case starts from, `given.messages`, for the agent and for metrics."""

from collections.abc import Iterator, Mapping
from typing import Any

from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError
from agent_evals.core.trace import ToolCall
from agent_evals.core.values import compact, plain
from agent_evals.traces.blocks import split_replies
from agent_evals.traces.calls import ResultRules
from agent_evals.traces.content import (
    ToolResult,
    documents_in,
    passages_in,
    printed_documents,
    result_text,
    text_of,
)
from agent_evals.traces.matching import may_answer
from agent_evals.traces.messages import Chat, Messages, read_message, with_role

# What LangChain keeps with a message, and OpenAI's API would refuse.
_LANGCHAIN_FIELDS = ("id", "status", "artifact", "additional_kwargs")


def earlier_messages(case: Case, *, for_langchain: bool = False) -> Messages:
    """Return a case's earlier turns as OpenAI's chat messages, in whatever form it wrote them.

    Args:
        case: The case.
        for_langchain: Whether to keep the fields that only LangChain's messages have.

    Raises:
        UsageError: A message cannot be read.
    """
    messages: Messages = []
    unanswered: list[ToolCall] = []
    for index, raw in enumerate(plain(case.given.messages)):
        try:
            for step in split_replies(raw):
                messages += _converted(step, unanswered, len(messages))
        except (ValueError, AttributeError, TypeError) as error:
            raise UsageError(f"{case.origin}: given.messages[{index}]: {error}") from None
    dropped = () if for_langchain else _LANGCHAIN_FIELDS
    return [{k: v for k, v in message.items() if k not in dropped} for message in messages]


def _converted(raw: Mapping[str, Any], unanswered: list[ToolCall], place: int) -> Messages:
    chat, fields = read_message(raw), with_role(raw)
    messages = [_result(result, unanswered) for result in chat.results]
    content = _content(chat, fields)
    if chat.unread and not (isinstance(content, list) and content is fields.get("content")):
        raise ValueError(chat.unread[0].reason)
    if chat.role in ("tool", "none"):
        return messages
    message = {"role": chat.role, "content": content}
    message |= {key: fields[key] for key in ("name", "id", "additional_kwargs") if fields.get(key)}
    messages.append(message)
    if chat.calls:
        unanswered.clear()
    for number, call in enumerate(chat.calls):
        call.id = call.id or f"earlier_{place}_{number}"
        if not isinstance(call.args, dict):
            raise ValueError(f"the arguments of {call.name} are not a JSON object")
        function = {"name": call.name, "arguments": compact(call.args)}
        request = {"id": call.id, "type": "function", "function": function}
        message.setdefault("tool_calls", []).append(request)
        unanswered.append(call)
    return [*messages, *(_result(each, unanswered) for each in _inline_results(chat, fields))]


def _content(chat: Chat, fields: Mapping[str, Any]) -> Any:
    """Return content blocks as they were written, unless they also stand for calls or results."""
    holds_work = chat.results or (chat.calls and not fields.get("tool_calls"))
    if isinstance(fields.get("content"), list) and not holds_work:
        return fields["content"]
    return chat.parts or chat.commentary + chat.text


def _inline_results(chat: Chat, fields: Mapping[str, Any]) -> Iterator[ToolResult]:
    """Yield the results that a message gives with its calls, as in `{name, args, result}`."""
    written = [call for call in fields.get("tool_calls") or () if isinstance(call, Mapping)]
    for call in chat.calls:
        own = next((each for each in written if each.get("name") == call.name), {})
        written = [each for each in written if each is not own]
        if "result" in own or call.result is not None:
            text = result_text(own.get("result", call.result))
            yield ToolResult(call.id, call.name, text, is_error=call.status == "error")


def _result(result: ToolResult, unanswered: list[ToolCall]) -> dict[str, Any]:
    """Return a tool message. One without an id answers the first open call of that tool."""
    call = next((call for call in unanswered if may_answer(result, call)), None)
    if call:
        unanswered.remove(call)
    elif not result.call_id:
        raise ValueError("a tool's result has no `tool_call_id`, and follows no call of that tool")
    fields = {
        "tool_call_id": call.id if call else result.call_id,
        "name": call.name if call else result.name,
        "status": "error" if result.is_error else None,
        "artifact": result.artifact,
    }
    return {"role": "tool", "content": result.text} | {
        key: value for key, value in fields.items() if value is not None
    }


def earlier_dialogue(case: Case) -> list[dict[str, str]]:
    """Return the text that the user and the agent said to each other in the earlier turns."""
    said = (m for m in earlier_messages(case) if m["role"] in ("user", "assistant"))
    return [{"role": m["role"], "content": text} for m in said if (text := text_of(m["content"]))]


def earlier_passages(case: Case, rules: ResultRules) -> list[str]:
    """Return what was retrieved in the earlier turns, as far as the messages and state show."""
    if not case.given.messages:
        return []
    chats = [read_message(step) for raw in case.given.messages for step in split_replies(raw)]
    found = [text for chat in chats for text in chat.passages or ()]
    for message in earlier_messages(case, for_langchain=True):
        if message["role"] == "tool" and "status" not in message:
            text, is_search = message["content"], message.get("name") in rules.context_tools
            documents = documents_in(message.get("artifact")) or printed_documents(text)
            found += documents or (passages_in(text) if is_search else ())
    for key, value in case.given.state.items():
        found += passages_in(value) if key == rules.context_key else documents_in(value, depth=2)
    return list(dict.fromkeys(map(str, found)))
