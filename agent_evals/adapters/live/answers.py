"""Find the answer in whatever an agent returns."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields as dataclass_fields
from dataclasses import is_dataclass
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph import types
from pydantic import BaseModel

from agent_evals.adapters.inspection import Layout
from agent_evals.adapters.protocol import Options, Pause, Reply
from agent_evals.core.values import compact, plain, quote
from agent_evals.traces import unread
from agent_evals.traces.content import passages_in, text_of
from agent_evals.traces.inputs import Given
from agent_evals.traces.messages import (
    from_pair,
    is_chat_message,
    read_message,
    read_or_skip,
    with_role,
)
from agent_evals.traces.possible_calls import calls_in_output, calls_in_state
from agent_evals.traces.states import (
    ANSWER_KEYS,
    WRAPPER_KEYS,
    earliest_turn_start,
    find_answer,
    turn_start,
)

_GRAPH_OUTPUT: Any = getattr(types, "GraphOutput", ())  # new in LangGraph 1.1
_LANGCHAIN_TYPES = ("ai", "AIMessageChunk", "human", "tool", "constructor")


def is_message(value: Any) -> bool:
    return isinstance(value, BaseMessage) or (isinstance(value, Mapping) and "role" in value)


def _readable(value: Any) -> Any:
    """Return a message of any library, live or serialised, in a form that `is_message` knows."""
    if isinstance(value, BaseMessage):
        return value
    if isinstance(value, tuple | list):
        return from_pair(value)
    fields = plain(value) if isinstance(value, BaseModel) else value
    with suppress(ValueError, AttributeError, TypeError, LookupError):
        return with_role(fields)
    return value


def _is_reply(value: Any) -> bool:
    """Whether a returned value is one message, as opposed to data of the agent's own."""
    if is_message(value):
        return True
    fields = plain(value) if isinstance(value, BaseModel) else value
    # A `type` alone may be the agent's own data, unless it is one of LangChain's.
    return is_chat_message(fields) and ("role" in fields or fields.get("type") in _LANGCHAIN_TYPES)


def is_from_user(message: Any) -> bool:
    if isinstance(message, Mapping):
        return message.get("role") in ("user", "human")
    return getattr(message, "type", None) == "human"


def is_from_agent(message: Any) -> bool:
    if isinstance(message, Mapping):
        return message.get("role") in ("assistant", "ai")
    return getattr(message, "type", None) in ("ai", "AIMessageChunk")


def as_text(value: Any) -> str | None:
    """Return the text of a message or the last of a list of them, and other data as JSON."""
    if isinstance(value, list) and value and _is_reply(value[-1]):
        value = value[-1]
    if isinstance(value, BaseMessage):
        return text_of(value.content) or text_of(value.additional_kwargs.get("refusal"))
    if _is_reply(value):
        value = _readable(value)
        return read_message(value).text if value.get("parts") else text_of(value.get("content"))
    return None if value is None else compact(value)


def pick(result: Any, key: str) -> Any:
    """Return the value at a dotted key, or None."""
    if isinstance(result, Mapping) and key in result:
        return result[key]
    for part in key.split("."):
        result = result.get(part) if isinstance(result, Mapping) else getattr(result, part, None)
    return result


def prompt_of(given: Given) -> str:
    """Return what the user said, also where the input is the graph's own mapping."""
    if isinstance(given, str):
        return given
    messages = given.get("messages")
    last = messages[-1] if isinstance(messages, list) and messages else messages
    if isinstance(last, tuple | list) and len(last) == 2:
        last = last[1]
    if isinstance(last, str) or is_message(last):
        return as_text(last) or ""
    return compact(next(iter(given.values())) if len(given) == 1 else given)


def _said_by_user(messages: list[Any]) -> Iterator[tuple[int, str | None]]:
    """Yield the index and the text of each user message, the latest first."""
    for index in reversed(range(len(messages))):
        message = _readable(messages[index])
        if is_from_user(message) and not _is_only_results(message):
            yield index, as_text(message)


def _is_only_results(message: Any) -> bool:
    """Whether it holds nothing but results, which Anthropic and Gemini send in the user's role."""
    return type(pick(message, "content")) is not str and read_or_skip(message).role == "tool"


def new_messages(messages: Any, prompt: str) -> list[Any]:
    """Return the messages after the user's own."""
    if not isinstance(messages, list):
        return []
    later = map(_readable, messages[turn_start(_said_by_user(messages), prompt) :])
    return [message for message in later if is_message(message) or isinstance(message, str)]


def _unread_items(messages: list[Any]) -> list[str]:
    """Say what stands among the messages that a function returned, but is no message."""
    unknown = [m for m in map(_readable, messages) if not (is_message(m) or isinstance(m, str))]
    return [f"a returned message was not understood: {quote(each, 60)}" for each in unknown[:1]]


def _would_show_calls(messages: list[Any], prompt: str) -> bool:
    """Return whether these are the agent's own messages. A plain string has no place for a call."""
    has_texts = any(isinstance(each, str) and each != prompt for each in messages)
    return not has_texts and any(is_message(each) and not is_from_user(each) for each in messages)


def _find_answer(state: Mapping[str, Any], messages: list[Any]) -> str | None:
    """Return the answer in a state, or else the text of its last message, whoever wrote that."""
    last = as_text(messages[-1]) if messages else None
    is_reply = messages and (isinstance(messages[-1], str) or is_from_agent(messages[-1]))
    if (found := find_answer(state, last if is_reply else None)) is not None:
        return as_text(found)
    return last if messages else next(("" for key in ANSWER_KEYS if state.get(key) == ""), None)


def chat_in(state: Any, layout: Layout) -> Any:
    key = layout.slot.key if layout.slot and layout.slot.chat else "messages"
    return state.get(key) if isinstance(state, Mapping) and key else state


def reply_of_state(
    state: Any,
    given: Given,
    pauses: list[Pause],
    written: Collection[str] | None,
    layout: Layout,
    options: Options,
) -> Reply:
    """Read what a graph returned: here, on a server or in production.

    `written` are the keys that this turn wrote, or None if no earlier turn can have left any.
    """
    is_mapping = isinstance(state, Mapping) and not is_message(state)
    if is_mapping and layout.has_state and written is not None:
        state = {key: value for key, value in state.items() if key in written}
    reply = Reply(pauses=pauses, messages=new_messages(chat_in(state, layout), prompt_of(given)))
    if is_mapping:
        reply.beside_chat = list(calls_in_state(state))
    if pauses:
        return reply
    if options.context_key and (found := pick(state, options.context_key)) is not None:
        reply.contexts = passages_in(found)
    if options.output_key:
        reply.answer = as_text(pick(state, options.output_key))
    elif is_mapping and (found := _find_answer(state, reply.messages)) is not None:
        reply.answer = found
    elif is_mapping and layout.has_state:
        reply.answer = _only_product(state, layout.payload(given))
    else:
        reply.answer = as_text(state)
    return reply


def _only_product(state: Mapping[str, Any], sent: Any) -> str | None:
    """Return the one value, or else the one text, that the graph added to its input or changed."""
    produced = [value for key, value in state.items() if key not in sent] or [
        value for key, value in state.items() if isinstance(value, str) and value != sent[key]
    ]
    texts = [value for value in produced if isinstance(value, str)]
    return next((as_text(only[0]) for only in (produced, texts) if len(only) == 1), None)


def reply_of_result(
    result: Any, prompt: str, options: Options, written: Callable[[], set[str]] = set
) -> Reply:
    """Read what a function returned: text, a message, data, or a mapping with `output` and more.

    `written` gives the state keys that nodes wrote in this turn.
    """
    if isinstance(result, _GRAPH_OUTPUT):
        reply = reply_of_result(as_state(result.value), prompt, options, written)
        reply.pauses = pauses_of(result.interrupts)
        return reply
    reply = Reply(as_text(pick(result, options.output_key) if options.output_key else result))
    if isinstance(result, list) and result and _is_reply(result[-1]):
        _add_chat(reply, result, prompt)
    elif _is_reply(result):
        reply.messages = [_readable(result)]
    elif isinstance(result, Mapping):
        reply.pauses = pauses_of(result.get("__interrupt__"))
        if isinstance(result.get("messages"), list):
            _add_chat(reply, result["messages"], prompt)
        unlisted = {key: None if key == "tool_calls" else value for key, value in result.items()}
        reply.beside_chat = list(calls_in_output(unlisted))
        reply.calls = plain(result.get("tool_calls"))
        if (found := pick(result, options.context_key or "contexts")) is not None:
            reply.contexts = passages_in(found)
        if not options.output_key and _wraps_answer(result, prompt, written):
            is_plain = "output" in result
            reply.answer = (
                as_text(result["output"]) if is_plain else _find_answer(result, reply.messages)
            )
    return reply


def as_state(value: Any) -> Any:
    """Return a typed state as the mapping that LangGraph gives without `version="v2"`."""
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclass_fields(value)}
    return dict(value) if isinstance(value, BaseModel) and not is_message(value) else value


def pauses_of(interrupts: Any) -> list[Pause]:
    return [Pause(getattr(each, "value", each)) for each in interrupts or ()]


def _wraps_answer(result: Mapping[str, Any], prompt: str, written: Callable[[], set[str]]) -> bool:
    """Return whether a mapping holds the answer, as opposed to being a structured one."""
    if result.keys() & WRAPPER_KEYS or result.keys() <= {*ANSWER_KEYS}:
        return True
    # A graph's state holds its input, beside what its nodes wrote.
    has_input = any(isinstance(value, str) and value == prompt for value in result.values())
    return has_input and bool(written() & result.keys() & {*ANSWER_KEYS})


def _add_chat(reply: Reply, messages: list[Any], prompt: str) -> None:
    reply.messages = new_messages(messages, prompt)
    reply.is_chat = _would_show_calls(reply.messages, prompt)
    reply.unread = _unread_items(messages)
    longest = messages[earliest_turn_start(dict(_said_by_user(messages)), prompt) :]
    for message in longest if len(longest) > len(reply.messages) else ():
        for call in read_or_skip(_readable(message)).calls:
            reason = f"`messages` does not show whether {call.name} was called in this turn"
            reply.of_unclear_turn.append((call, unread.gap(reason, "calls", tool=call.name)))


def reply_of_update(writes: list[tuple[str, Any]], options: Options) -> Reply:
    """Read what a node that ran alone wrote. Messages stand in the answer as their text."""
    update = {key: value for key, value in writes if key}
    chat = update.get("messages")
    reply = Reply(messages=new_messages(chat if isinstance(chat, list) else [chat], ""))
    if options.output_key:
        reply.answer = as_text(pick(update, options.output_key))
    elif reply.messages and len(update) == 1:
        reply.answer = as_text(reply.messages[-1])
    else:
        texts = {"messages": list(map(as_text, reply.messages))} if reply.messages else {}
        reply.answer = compact(update | texts)
    return reply
