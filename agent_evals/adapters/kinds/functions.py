"""Functions and LangChain runnables as agents, and the streams that a function may return."""

import inspect
import re
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    HumanMessage,
    convert_to_messages,
)
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.runnables import Runnable
from pydantic import BaseModel

from agent_evals.adapters.inspection import inspect_parts, unwrapped
from agent_evals.adapters.kinds.arguments import config_of, context_of, copy_containers
from agent_evals.adapters.live.answers import (
    as_text,
    is_from_agent,
    is_message,
    prompt_of,
    reply_of_result,
)
from agent_evals.adapters.protocol import (
    Agent,
    Options,
    Reply,
    Session,
    no_history,
    world_arguments,
)
from agent_evals.adapters.stage import StageFault
from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError
from agent_evals.core.values import plain, quote
from agent_evals.runtime.threads import call, collect
from agent_evals.traces.history import earlier_messages
from agent_evals.traces.inputs import Given, NoMessage, check_attachments, content_of
from agent_evals.traces.recorded import case_inputs

# The events of OpenAI's Responses API and of Anthropic's Messages API.
_EVENT_TYPES = ("response.", "message_", "content_block_", "ping")
_MADE_UP_ID = re.compile(r"lc_(?!run)")  # LangChain gives one to each message that has none


async def pieces_of(result: Any) -> list[Any] | None:
    """Read a stream to its end and return its pieces, or None if the result is not a stream."""
    return await collect(result) if isinstance(result, Iterator | AsyncIterator) else None


def reply_of_stream(pieces: list[Any], prompt: str, options: Options) -> Reply:
    messages = [_as_message(piece) for piece in pieces]
    unknown = [piece for piece, message in zip(pieces, messages, strict=True) if message is None]
    if unknown and (state := _last_state(unknown)) is not None:
        reply = reply_of_result(state, prompt, options)
        reply.is_chat = False  # an update is only a part of the chat
        return reply
    joined = _joined([message for message in messages if message is not None])
    said = [as_text(message) for message in joined if is_from_agent(message)]
    reply = Reply(said[-1] if said else "", messages=joined)
    if unknown:
        reply.answer = reply.answer or "".join(as_text(piece) or "" for piece in unknown)
        reply.unread = [f"a piece of the stream was not understood: {quote(unknown[0], 60)}"]
    return reply


def _as_message(piece: Any) -> Any:
    if isinstance(piece, tuple) and len(piece) == 2 and is_message(piece[0]):
        return piece[0]  # a graph's `messages` stream pairs each with its metadata
    if isinstance(piece, BaseMessage):
        return piece
    if piece is None or isinstance(piece, str | int | float):
        return AIMessageChunk(content=as_text(piece) or "")
    fields = plain(piece) if isinstance(piece, BaseModel | Mapping) else {}
    if "choices" in fields:
        return _chat_delta((fields["choices"] or [{}])[0].get("delta"), fields)
    if fields.get("role") == "assistant":
        return _chat_delta(fields, {})
    if str(fields.get("type")).startswith(_EVENT_TYPES):
        return _event(fields)
    return piece if is_message(piece) else None


def _chat_delta(delta: Any, chunk: Mapping[str, Any]) -> AIMessageChunk | None:
    """Convert a Chat Completions delta. The last chunk has only usage, and no choice."""
    if delta is None:
        return None if chunk["choices"] else AIMessageChunk(content="")
    calls = [
        tool_call_chunk(
            name=(asked.get("function") or {}).get("name"),
            args=(asked.get("function") or {}).get("arguments"),
            id=asked.get("id"),
            index=asked.get("index"),
        )
        for asked in delta.get("tool_calls") or ()
    ]
    return AIMessageChunk(
        content=delta.get("content") or delta.get("refusal") or "", tool_call_chunks=calls
    )


def _event(event: Mapping[str, Any]) -> AIMessageChunk | None:
    """Convert a text event of the Responses or Messages API. Return None for a tool call."""
    opened = event.get("item") or event.get("content_block") or {"type": "text"}
    if opened.get("type") not in ("text", "message", "reasoning", "thinking"):
        return None
    delta = event.get("delta")
    if event["type"] == "response.output_text.delta":
        return AIMessageChunk(content=delta or "")
    return AIMessageChunk(content=delta.get("text") or "" if isinstance(delta, Mapping) else "")


def _joined(messages: list[Any]) -> list[Any]:
    replies: list[Any] = []
    for message in messages:
        last: Any = replies[-1] if replies else None
        if not _continues(last, message):
            replies.append(message)
        elif isinstance(last, AIMessageChunk) and isinstance(message, AIMessageChunk):
            replies[-1] = last + message
        else:
            calls = [*last.tool_calls, *message.tool_calls]
            replies[-1] = AIMessage(last.text + message.text, id=last.id, tool_calls=calls)
    return replies


def _continues(last: Any, message: Any) -> bool:
    """Return whether two pieces belong to one reply, as they do unless their ids differ."""
    if not (isinstance(last, AIMessage) and isinstance(message, AIMessage)):
        return False
    return len({m.id for m in (last, message) if m.id and not _MADE_UP_ID.match(m.id)}) < 2


def _last_state(pieces: list[Any]) -> Any:
    """Return the last state with messages in a graph's `values` or `updates` stream."""
    for piece in reversed(pieces):
        for state in (piece, *piece.values()) if isinstance(piece, Mapping) else ():
            if isinstance(state, Mapping) and "messages" in state:
                return state
    return None


_EXTRAS = ("history", "context", "config")


class FunctionAgent(Agent):
    """Calls `function(input)`, adding those of `history`, `context` and `config` that it names."""

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        if hasattr(function, "compile") and hasattr(function, "add_node"):
            raise UsageError("the graph is not compiled: pass the result of its `.compile()`")
        if not callable(function) or inspect.isclass(function):
            kind = "a class" if inspect.isclass(function) else f"of type {type(function).__name__}"
            raise UsageError(
                f"the agent is {kind}; pass a compiled graph, a runnable or a function"
            )
        self.graph, self.options = function, options
        signature = inspect.signature(function)
        self.wanted = [name for name in list(signature.parameters)[1:] if name in _EXTRAS]
        self.takes = self.wanted
        try:
            signature.bind("", **dict.fromkeys(self.wanted))
        except TypeError as error:
            raise UsageError(
                f"an agent function takes the input, then any of history, context, config: {error}"
            ) from None

    def check(self, case: Case) -> None:
        check_attachments(case, case_inputs(case), takes_chat=False)
        # A `context` may be meant for the checks, which read it too. A `config` is for the agent.
        if case.config and "config" not in self.takes:
            raise UsageError(
                f"{case.origin}: the agent would never get the case's `config`: give the function "
                "a parameter of that name, or move it to `metadata` if it is not for the agent"
            )

    def check_history(self, case: Case) -> None:
        if "history" not in self.wanted:
            raise no_history(case, "give the function a parameter named `history`")

    async def open(self, case: Case) -> Session:
        check_takes_world(case, self.wanted)
        return _FunctionSession(self, case)


def check_takes_world(case: Case, taken: Collection[str]) -> None:
    """Raise StageFault if the agent cannot receive the world, which would then never change."""
    if (given := world_arguments(case)) and given.keys().isdisjoint(taken):
        raise StageFault(f"the world hands over a `{'` and `'.join(given)}`; the agent takes none")


class _FunctionSession(Session):
    def __init__(self, agent: FunctionAgent, case: Case) -> None:
        super().__init__()
        self.agent, options = agent, agent.options
        self.history = earlier_messages(case)
        self.extras = {"context": context_of(options, case), "config": config_of(options, case)}

    async def say(self, given: Given) -> Reply:
        offered, prompt = (
            {**self.extras, "history": copy_containers(self.history)},
            prompt_of(given),
        )
        extras = {name: offered[name] for name in self.agent.wanted}
        result = await call(self.agent.graph, copy_containers(given), **extras)
        if (pieces := await pieces_of(result)) is None:
            reply = reply_of_result(result, prompt, self.agent.options)
        else:
            reply = reply_of_stream(pieces, prompt, self.agent.options)
        if not isinstance(given, NoMessage):
            self.history.append({"role": "user", "content": prompt})
        self.history.append({"role": "assistant", "content": reply.answer or ""})
        return reply


class RunnableAgent(Agent):
    """Sends the whole chat to a model or a prompt with `messages`, and the text to any other."""

    takes = ("config",)

    def __init__(self, runnable: Runnable[Any, Any], options: Options) -> None:
        self.graph, self.options = runnable, options
        self.parts = inspect_parts(runnable)
        self.first = unwrapped(getattr(runnable, "first", runnable))

        is_chat = isinstance(self.first, BaseChatModel) or _takes_messages(self.first)
        self.takes_chat = is_chat and not options.input_key

    def check(self, case: Case) -> None:
        check_attachments(case, case_inputs(case), takes_chat=self.takes_chat)

    def check_history(self, case: Case) -> None:
        if not self.takes_chat or any(isinstance(given, dict) for given in case_inputs(case)):
            raise no_history(case, "a runnable must take `messages`, and the input must be text")

    async def open(self, case: Case) -> Session:
        check_takes_world(case, ["config"])
        return _RunnableSession(self, case)


def _takes_messages(prompt: Any) -> bool:
    return "messages" in getattr(prompt, "input_variables", ())


class _RunnableSession(Session):
    def __init__(self, agent: RunnableAgent, case: Case) -> None:
        super().__init__()
        runnable, self.options = agent.graph, agent.options
        self.invoke = runnable.ainvoke if agent.parts.is_async(self.options) else runnable.invoke
        self.config = config_of(self.options, case)
        configurable = self.config["configurable"]
        configurable.setdefault("session_id", configurable["thread_id"])
        self.first = agent.first
        self.history: list[Any] = convert_to_messages(earlier_messages(case, for_langchain=True))
        self.visibility = agent.parts.visibility()

    async def say(self, given: Given) -> Reply:
        prompt = prompt_of(given)
        if not isinstance(given, NoMessage):
            self.history.append(HumanMessage(content_of(prompt)))
        payload: Any = copy_containers(given)
        if isinstance(given, str):
            if self.options.input_key:
                payload = {self.options.input_key: given}
            elif isinstance(self.first, BaseChatModel):
                payload = list(self.history)
            elif _takes_messages(self.first):
                payload = {"messages": list(self.history)}
        reply = reply_of_result(await call(self.invoke, payload, self.config), prompt, self.options)
        self.history.append(AIMessage(reply.answer or ""))
        return reply
