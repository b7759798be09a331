"""Hold one case's conversation with a graph, a runnable or a function."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from copy import copy
from typing import Any, Protocol
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import Runnable
from langchain_core.runnables.config import merge_configs
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel

from agent_evals.adapters.documents import passages_in
from agent_evals.adapters.live.answers import (
    ANSWER_KEYS,
    as_text,
    find_answer,
    is_message,
    new_messages,
    pick,
)
from agent_evals.adapters.live.assemble import Exchange
from agent_evals.adapters.live.shape import Parts, Slot, step_limit
from agent_evals.adapters.options import Options
from agent_evals.core.case import Case
from agent_evals.core.threads import call
from agent_evals.core.values import count, plain

Given = str | dict[str, Any]


class Driver(Protocol):
    @property
    def warnings(self) -> list[str]: ...

    async def say(self, given: Given, exchange: Exchange) -> None:
        """Run one turn and fill in `exchange`."""


def _fresh(value: Any) -> Any:
    """Copy the containers, so that an agent which edits its input cannot spoil the next trial."""
    if isinstance(value, dict):
        return {key: _fresh(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_fresh(item) for item in value]
    return copy(value) if is_message(value) else value


def _config(options: Options, case: Case) -> dict[str, Any]:
    config: dict[str, Any] = dict(merge_configs(_fresh(options.config), _fresh(case.config)))
    configurable = config.setdefault("configurable", {})
    # A thread that two trials shared would let one see the other's conversation.
    named = configurable.get("thread_id") or config.get("thread_id")
    config.pop("thread_id", None)
    configurable["thread_id"] = f"{named}-{uuid4()}" if named else str(uuid4())
    return config


def _context(options: Options, case: Case) -> Any:
    base, extra = options.context, _fresh(case.context)
    if base is None or not extra:
        return extra if base is None else _fresh(base)
    if isinstance(base, BaseModel):
        return base.model_copy(update=extra)
    if dataclasses.is_dataclass(base) and not isinstance(base, type):
        return dataclasses.replace(base, **extra)
    return {**base, **extra}


class GraphDriver:
    def __init__(
        self, graph: Any, parts: Parts, slot: Slot | None, options: Options, case: Case
    ) -> None:
        if not unwrapped(graph).checkpointer and (case.resume or parts.has_breakpoints):
            graph = _with_checkpointer(graph)
        self.graph, self.inner = graph, unwrapped(graph)
        self.parts, self.slot, self.options = parts, slot, options
        self.is_async = options.mode == "async" if options.mode else parts.needs_async
        self.config = _config(options, case)
        self.config.setdefault("recursion_limit", step_limit(self.inner))
        if parts.has_cache:  # a node answered from another trial's cache would hide its calls
            self.config["configurable"]["__pregel_cache"] = InMemoryCache()
        self.context = _context(options, case)
        self.answers = list(case.resume)
        self.history: list[Any] = []
        self.has_spoken = False

    @property
    def warnings(self) -> list[str]:
        unused = count(len(self.answers), "answer")
        return [f"`resume` has {unused} left: the agent did not pause"] if self.answers else []

    async def say(self, given: Given, exchange: Exchange) -> None:
        state = await self._invoke(self._payload(given))
        while (pending := await self._pending(state)) is not None:
            if not self.answers or (not pending and self.answers[0] is False):
                exchange.paused = True
                self.answers.clear()
                break
            state = await self._invoke(self._resume(pending))
        key = self.slot.key if self.slot and self.slot.chat else "messages"
        messages = state.get(key) if isinstance(state, Mapping) and key else state
        exchange.messages = new_messages(messages, exchange.prompt)
        if exchange.paused:
            return
        if self.has_spoken and self.inner.checkpointer and hasattr(self.inner, "builder"):
            state = _written_only(state, exchange.written())
        self.has_spoken = True
        context_key = self.options.context_key
        if context_key and (found := pick(state, context_key)) is not None:
            exchange.contexts = passages_in(found)
        exchange.answer = self._answer(state, given, exchange)
        if not self.inner.checkpointer:
            said = [HumanMessage(exchange.prompt), AIMessage(exchange.answer or "")]
            self.history = messages if isinstance(messages, list) else [*self.history, *said]

    def _payload(self, given: Given) -> Any:
        if not isinstance(given, str) or self.slot is None:
            return _fresh(given)
        value = [*self.history, HumanMessage(given)] if self.slot.chat else given
        return {self.slot.key: value} if self.slot.key else value

    async def _invoke(self, payload: Any) -> Any:
        invoke = self.graph.ainvoke if self.is_async else self.graph.invoke
        return await call(invoke, payload, self.config, context=self.context)

    async def _pending(self, state: Any) -> list[Any] | None:
        """The interrupts that wait for an answer: none at a breakpoint, None if it has ended."""
        pauses = list(state.get("__interrupt__") or ()) if isinstance(state, Mapping) else []
        if self.inner.checkpointer and (len(pauses) > 1 or self.parts.has_breakpoints):
            read = self.inner.aget_state if self.is_async else self.inner.get_state
            saved = await call(read, self.config)
            # The state lists pauses as they happened; the checkpoint, as they were requested.
            order = {pause.id: place for place, pause in enumerate(saved.interrupts)}
            pauses.sort(key=lambda pause: order.get(pause.id, 0))
            return pauses if pauses or saved.next else None
        return pauses or None

    def _resume(self, pending: list[Any]) -> Any:
        if not pending:
            self.answers.pop(0)
            return None
        answered = pending[: len(self.answers)]
        return Command(resume={pause.id: _fresh(self.answers.pop(0)) for pause in answered})

    def _answer(self, state: Any, given: Given, exchange: Exchange) -> str | None:
        if self.options.output_key:
            return as_text(pick(state, self.options.output_key))
        if not isinstance(state, Mapping) or is_message(state):
            return as_text(state)
        if (answer := find_answer(state, exchange.messages)) is not None:
            return answer
        if not hasattr(self.inner, "builder"):  # an entrypoint returns its answer and no state
            return as_text(state)
        sent = self._payload(given)
        produced = [value for key, value in state.items() if key not in sent]
        texts = [value for value in produced if isinstance(value, str)]
        return next((as_text(only[0]) for only in (produced, texts) if len(only) == 1), None)


def _with_checkpointer(graph: Any) -> Any:
    """A pause needs a checkpointer. On a LangGraph server the platform brings it."""
    if graph is unwrapped(graph):
        return graph.copy({"checkpointer": InMemorySaver()})
    return graph.model_copy(update={"bound": _with_checkpointer(graph.bound)})


def _written_only(state: Any, written: set[str]) -> Any:
    """What an earlier turn left in the state does not answer this one."""
    if not isinstance(state, Mapping) or is_message(state):
        return state
    return {key: value for key, value in state.items() if key in written}


class FunctionDriver:
    """Calls `function(input)`, adding those of `history`, `context` and `config` that it names."""

    def __init__(self, function: Callable[..., Any], options: Options, case: Case) -> None:
        self.function, self.options = function, options
        self.history: list[dict[str, str]] = []
        self.extras = {"context": _context(options, case), "config": _config(options, case)}
        self.wanted = list(inspect.signature(function).parameters)[1:]
        self.warnings = [
            f"the case has a `{name}`, but the function has no parameter of that name"
            for name in ("context", "config")
            if getattr(case, name) and name not in self.wanted
        ]

    async def say(self, given: Given, exchange: Exchange) -> None:
        offered = {**self.extras, "history": _fresh(self.history)}
        extras = {name: value for name, value in offered.items() if name in self.wanted}
        result = await call(self.function, _fresh(given), **extras)
        if inspect.isasyncgen(result):
            result = "".join([as_text(chunk) or "" async for chunk in result])
        elif inspect.isgenerator(result):
            result = "".join(as_text(chunk) or "" for chunk in await call(list, result))
        _read_result(result, exchange, self.options)
        self.history += [
            {"role": "user", "content": exchange.prompt},
            {"role": "assistant", "content": exchange.answer or ""},
        ]


class RunnableDriver:
    """A chat model, or a prompt that takes `messages`, gets the conversation; others the text."""

    def __init__(
        self, runnable: Runnable[Any, Any], parts: Parts, options: Options, case: Case
    ) -> None:
        is_async = options.mode == "async" if options.mode else parts.needs_async
        self.invoke = runnable.ainvoke if is_async else runnable.invoke
        self.options, self.config = options, _config(options, case)
        self.config["configurable"].setdefault(
            "session_id", self.config["configurable"]["thread_id"]
        )
        self.first = unwrapped(getattr(runnable, "first", runnable))
        self.history: list[Any] = []
        self.warnings = ["a runnable takes no `context`"] if case.context else []

    async def say(self, given: Given, exchange: Exchange) -> None:
        self.history.append(HumanMessage(exchange.prompt))
        payload: Any = _fresh(given)
        if isinstance(given, str):
            if self.options.input_key:
                payload = {self.options.input_key: given}
            elif isinstance(self.first, BaseChatModel):
                payload = list(self.history)
            elif "messages" in getattr(self.first, "input_variables", ()):
                payload = {"messages": list(self.history)}
        _read_result(await call(self.invoke, payload, self.config), exchange, self.options)
        self.history.append(AIMessage(exchange.answer or ""))


def unwrapped(runnable: Any) -> Any:
    """Look through `bind`, `with_config` and `with_retry`."""
    while isinstance(getattr(runnable, "bound", None), Runnable):
        runnable = runnable.bound
    return runnable


def _read_result(result: Any, exchange: Exchange, options: Options) -> None:
    """Text, a message, structured data, or a mapping with `output`, `contexts` and more."""
    exchange.answer = as_text(pick(result, options.output_key) if options.output_key else result)
    if isinstance(result, list) and result and is_message(result[-1]):
        exchange.messages, exchange.is_chat = new_messages(result, exchange.prompt), True
    elif is_message(result):
        exchange.messages = [result]
    elif isinstance(result, Mapping):
        exchange.paused = bool(result.get("__interrupt__"))
        exchange.messages = new_messages(result.get("messages"), exchange.prompt)
        exchange.is_chat = "messages" in result
        exchange.calls = plain(result.get("tool_calls"))
        if (found := pick(result, options.context_key or "contexts")) is not None:
            exchange.contexts = passages_in(found)
        # {"answer": ..., "confidence": ...} is a structured answer; these keys mark an envelope.
        envelope = result.keys() & {"output", "messages", "contexts", "context", "tool_calls"}
        if not options.output_key and (envelope or result.keys() <= set(ANSWER_KEYS)):
            is_plain = "output" in result
            exchange.answer = (
                as_text(result["output"]) if is_plain else find_answer(result, exchange.messages)
            )
