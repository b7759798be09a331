"""Record a production run: what it started from as a case, and what it did as a trace.

A request only notes references and events. The case and the trace are made later, off its thread.
"""

import operator
import re
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from dataclasses import fields, is_dataclass
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

from langchain_core.messages import BaseMessage, convert_to_messages
from langgraph.channels import BinaryOperatorAggregate
from langgraph.types import Command
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from agent_evals.adapters import private
from agent_evals.adapters.inspection import unwrapped
from agent_evals.adapters.interception.graph_wrapper import RunObserver
from agent_evals.adapters.interception.patches import Lease
from agent_evals.adapters.interception.sdks.calls import PATCHES
from agent_evals.adapters.kinds.graphs import GraphAgent
from agent_evals.adapters.live.answers import (
    chat_in,
    is_from_user,
    is_message,
    prompt_of,
    reply_of_state,
)
from agent_evals.adapters.live.conversation import Conversation, ObservedTurn
from agent_evals.adapters.live.recorder import Recorder
from agent_evals.adapters.live.tracing import trace_of
from agent_evals.adapters.protocol import Pause
from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError
from agent_evals.core.targets import Target, read_from_state
from agent_evals.core.trace import Trace
from agent_evals.core.values import compact, plain, shallow_copy
from agent_evals.traces.calls import ResultRules
from agent_evals.traces.history import earlier_messages
from agent_evals.traces.inputs import attachments_of

REMEMBERED_THREADS = 1000
_NO_LIMIT = 9_999  # LangGraph's own recursion limits begin here
_DATA_TYPES = (
    str,
    int,
    float,
    type(None),
    list,
    tuple,
    dict,
    set,
    BaseModel,
    Enum,
    date,
    UUID,
    Decimal,
    PurePath,
)
# What LangGraph and its server put in `configurable` for one run.
_PER_RUN_KEY = re.compile(r"__|checkpoint_|langgraph_|x-|(thread|run|graph|assistant)_id$")
_INTERRUPT_ID = re.compile(r"[0-9a-f]{32}")
_NOT_DATA = object()  # replaces a value such as a connection, so that it is not kept alive

_SDK_LEASE = Lease(*PATCHES)


class RunStart:
    """One run's start. The request only notes references, and `case` reads them later."""

    def __init__(self, agent: GraphAgent, given: Any, config: Any, context: Any) -> None:
        self.agent, self.given = agent, shallow_copy(given)
        config = config or {}
        self.limit = config.get("recursion_limit")
        self.configurable, self.context = _fields(config.get("configurable")), _fields(context)
        self.context_class = type(context)
        self.state: dict[str, Any] | None = None  # as the thread held it before the run
        self.has_full_state = False  # whether `state` is more than the checkpoint's own values
        self.before: RunStart | None = None  # the run on its thread that this one may resume
        self.first: RunStart | None = None  # the run that began its turn, if that is another
        self.answers = _answers(given) if self.resumes else []  # to each pause of this turn so far
        self.ended_at, self.has_failed = 0.0, False

    @property
    def resumes(self) -> bool:
        return self.given is None or isinstance(self.given, Command)

    def note_checkpoint(self, values: dict[str, Any], saved_at: str) -> None:
        """Note the loaded state. The run resumes `before`, unless another process ran since."""
        self.state, before, self.before = shallow_copy(values), self.before, None
        if before and datetime.fromisoformat(saved_at).timestamp() <= before.ended_at:
            self.first = before.first or before
            self.answers = before.answers + ([] if before.has_failed else self.answers)

    def case(self) -> Case:
        """Return a case that starts as this run did. Its `notes` say what could not be kept."""
        lost: list[str] = []
        row = (self.first or self)._input_and_given(lost) | {"resume": plain(self.answers)}
        row["context"] = _as_data(self.context, "context", lost) or None
        if self.context and not (self.agent.context_schema or issubclass(self.context_class, dict)):
            lost.append("the class of the context, as the graph has no `context_schema`")
        own = {k: v for k, v in self.configurable.items() if not _PER_RUN_KEY.match(k)}
        config = {
            "configurable": _as_data(own, "config", lost),
            "recursion_limit": self.limit if (self.limit or 0) < _NO_LIMIT else None,
        }
        row["config"] = {key: value for key, value in config.items() if value} or None
        case = Case.model_validate(row)
        try:
            earlier_messages(case)
        except UsageError:
            case.given.messages = []
            lost.append("the earlier messages")
        case.notes = f"The monitor could not keep {', '.join(lost)}." if lost else None
        return case

    def _input_and_given(self, lost: list[str]) -> dict[str, Any]:
        """Return the case's `input` and `given`."""
        agent, slot, state = self.agent, self.agent.layout.slot, dict(self.state or {})
        is_chat = bool(slot and slot.chat)
        key = (slot.key or "__root__") if slot and is_chat else "messages"
        if private.PREVIOUS_KEY in state:
            previous = state.pop(private.PREVIOUS_KEY)
            previous = previous.get(key) if isinstance(previous, dict) else previous
            state = {key: previous} if is_chat and _is_chat(previous) else {}
            lost += [] if state else ["the entrypoint's `previous`"]
        history = state.pop(key) if _is_chat(state.get(key)) else []
        given, sent = self.given, chat_in(self.given, agent.layout) if is_chat else None
        if self.resumes:
            lost.append("the start of the turn, which paused in another process")
            last_question = max((n for n, m in enumerate(history) if is_from_user(m)), default=-1)
            given, sent, history = {}, history[: last_question + 1], []
        elif sent is not None and not agent.appends_messages():
            history = []
        sent = sent if isinstance(sent, list) else [sent] if sent else []
        keys = agent.state_keys(Case(input=""))
        kept = _as_data({k: v for k, v in state.items() if k in keys}, "state", lost)
        if _is_chat(sent := _converted(sent)):
            by_id = {getattr(m, "id", None) or n: m for n, m in enumerate([*history, *sent[:-1]])}
            by_id.pop(getattr(sent[-1], "id", None) or "", None)
            history = list(by_id.values())  # the caller may send again what the thread holds
            given = self._input(given, _message(sent[-1]))
        given = plain(given)
        state_text = compact(kept)  # a summary in the state may name the messages that it covers
        return {
            "input": given if given and isinstance(given, dict) else compact(given),
            "given": {
                "messages": [_message(message, ids_in=state_text) for message in history],
                "state": dict(self._as_updates(kept)),
            },
        }

    def _input(self, given: Any, last: dict[str, Any]) -> Any:
        """Return an input with only its last message: as text, where that is sent the same way."""
        slot, sent = self.agent.layout.slot, chat_in(given, self.agent.layout)
        key = slot and slot.key
        others = {k: v for k, v in given.items() if k != key} if isinstance(given, Mapping) else {}
        is_dict = isinstance(sent, list) and isinstance(sent[-1], dict)
        is_plain = last.keys() == {"role", "content"} and isinstance(last["content"], str)
        needs_dict = is_dict and self.agent.keeps_messages_as_sent()
        if not key or (is_plain and last["role"] == "user" and not (others or needs_dict)):
            return prompt_of({"messages": [last]})
        return others | {key: [last]}

    def _as_updates(self, state: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        """Yield the updates that produce this state, bypassing any custom reducer."""
        for key, value in state.items():
            channel = unwrapped(self.agent.graph).channels[key]
            if not (isinstance(channel, BinaryOperatorAggregate) and channel.is_available()):
                yield key, value
            elif value:
                is_known = channel.operator in (operator.add, operator.or_)
                yield key, value if is_known else {private.OVERWRITE_KEY: value}


class StartTracker:
    """Notes the start of each run of one graph. It reads nothing that the run does not load."""

    def __init__(self, agent: GraphAgent) -> None:
        self._agent = agent
        self.current = ContextVar[RunStart | None]("agent_evals_start", default=None)
        self._latest = OrderedDict[str, RunStart]()  # by thread
        self._lock = threading.Lock()

    def observe(self, graph: Any) -> None:
        """Make a graph from `wrap_graph` report the state that each run begins with."""
        keys = list(self._agent.state_keys(Case(input=""))) or ["__root__"]

        def on_checkpoint(values: dict[str, Any], saved_at: str) -> None:
            if (start := self.current.get()) and start.state is None:
                with suppress(Exception):  # it must not fail the request
                    start.note_checkpoint(values, saved_at)

        def on_input(read: Any) -> None:
            if (start := self.current.get()) and start.state and not start.has_full_state:
                start.has_full_state = True
                with suppress(Exception):
                    start.state = shallow_copy(read(keys))

        private.observe_start(unwrapped(graph), on_checkpoint, on_input)

    def begin(self, given: Any, config: Any, context: Any) -> RunStart:
        start = RunStart(self._agent, given, config, context)
        if thread := start.configurable.get("thread_id"):
            with self._lock:
                before = self._latest.pop(str(thread), None)
                start.before = before if start.resumes else None
                self._latest[str(thread)] = start
                if len(self._latest) > REMEMBERED_THREADS:
                    self._latest.popitem(last=False)
        return start


class StartObserver:
    """Observes one run for `StartTracker`, and passes its steps and end on to `inner`."""

    def __init__(self, starts: StartTracker, start: RunStart, inner: RunObserver) -> None:
        self._current, self._start, self._inner = starts.current, start, inner

    def step(self) -> "StartObserver":
        return self

    def __enter__(self) -> None:
        self._token, self._step = self._current.set(self._start), self._inner.step()
        self._step.__enter__()

    def __exit__(self, *error: Any) -> None:
        self._step.__exit__(*error)
        self._current.reset(self._token)

    def end(self, error: BaseException | None) -> None:
        self._start.ended_at, self._start.has_failed = time.time(), isinstance(error, Exception)
        self._inner.end(error)


class RunRecorder:
    """Records one sampled run, and calls `on_end` unless its caller stopped listening."""

    def __init__(
        self, start: RunStart, targets: Sequence[Target], on_end: Callable[["RunRecorder"], None]
    ) -> None:
        self.start, self.targets, self.on_end = start, targets, on_end
        self.recorder, self.started = Recorder(), time.perf_counter()
        self.recorder.given(start.given)
        self.error: BaseException | None = None
        self.latency = 0.0
        self._sdk_patches = _SDK_LEASE.hold()

    def step(self) -> AbstractContextManager[None]:
        return self.recorder.watching()

    def end(self, error: BaseException | None) -> None:
        self.recorder.close(abandon=False)
        self._sdk_patches.release()
        self.recorder.output = shallow_copy(self.recorder.output)
        self.error, self.latency = error, time.perf_counter() - self.started
        if error is None or isinstance(error, Exception):  # not a caller who stopped listening
            self.on_end(self)

    def recorded(self) -> tuple[Case, Trace]:
        agent, events, case = self.start.agent, self.recorder.events, self.start.case()
        given = case.input or ""
        exchange = ObservedTurn(prompt_of(given), attachments=attachments_of(given))
        if self.error is None:
            pauses = [Pause(None) for node in events.nodes if node.paused][:1]
            written = events.keys_written(0) if self.start.state or case.given.messages else None
            exchange.reply = reply_of_state(
                self.recorder.output, given, pauses, written, agent.layout, agent.options
            )
        conversation = Conversation(
            self.recorder,
            agent.parts.visibility(),
            [exchange],
            error=self.error,
            latency=self.latency,
        )
        trace = trace_of(conversation, agent.options, ResultRules(), case)
        if self.targets and trace.status == "ok":  # a graph returns only its output schema's keys
            returned = getattr(agent.graph, "output_channels", ())
            seen = [target for target in self.targets if target.state_key in returned]
            trace.targets = read_from_state(seen, self.recorder.output, [self.start.given], 0)
        if trace.status == "interrupted":  # in production, a pause is no fault
            case.expected.status, trace.error = "interrupted", None
        return case, trace


def _fields(settings: Any) -> dict[str, Any]:
    """Return the fields of a context or a `configurable`."""
    if settings is None:
        return {}
    if is_dataclass(settings):
        settings = {f.name: getattr(settings, f.name) for f in fields(settings) if f.init}
    elif isinstance(settings, BaseModel):
        aliases = {name: f.alias for name, f in type(settings).model_fields.items()}
        settings = {aliases.get(name) or name: value for name, value in settings}
    elif not isinstance(settings, Mapping):
        return {type(settings).__name__: _NOT_DATA}
    return {
        str(key): value if isinstance(value, _DATA_TYPES) or is_dataclass(value) else _NOT_DATA
        for key, value in shallow_copy(dict(settings)).items()
    }


def _as_data(values: Mapping[str, Any], where: str, lost: list[str]) -> dict[str, Any]:
    """Return the values that have a JSON form, and name the others in `lost`."""
    kept = {}
    for key, value in values.items():
        try:
            is_chat = isinstance(value, list) and all(isinstance(m, BaseMessage) for m in value)
            kept[key] = list(map(_message, value)) if is_chat else to_jsonable_python(value)
        except (ValueError, TypeError):
            lost.append(f"{where}.{key}")
    return kept


def _is_chat(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(map(is_message, value))


def _converted(messages: list[Any]) -> list[Any]:
    """Return the list with LangChain's shorthands for a message, such as pairs, as messages."""
    with suppress(ValueError, NotImplementedError, TypeError, LookupError):
        return [m if is_message(m) else convert_to_messages([m])[0] for m in messages]
    return messages


def _message(message: Any, ids_in: str = "") -> dict[str, Any]:
    """Return a message without what differs from run to run, such as its usage and its id."""
    if not isinstance(message, BaseMessage):
        return dict(plain(message))
    attributes = vars(message)
    roles = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant"}
    extras = {k: v for k, v in message.additional_kwargs.items() if v and k != "tool_calls"}
    details = {
        "name": message.name,
        "id": message.id if message.id and message.id in ids_in else None,
        "tool_calls": [
            {key: call[key] for key in ("name", "args", "id")}
            for call in attributes.get("tool_calls", ())
        ],
        "tool_call_id": attributes.get("tool_call_id"),
        "status": "error" if attributes.get("status") == "error" else None,
        "artifact": plain(attributes.get("artifact")),
        "additional_kwargs": extras,
    }
    role = attributes.get("role") or roles.get(message.type, message.type)
    basics = {"role": role, "content": message.content}
    return dict(plain(basics | {key: value for key, value in details.items() if value}))


def _answers(command: Command[Any] | None) -> list[Any]:
    """Return this input as a case's `resume` answers. None continues from a breakpoint."""
    answer: Any = True if command is None or command.resume is None else command.resume
    keys = map(str, answer) if isinstance(answer, dict) and answer else [""]
    return list(answer.values()) if all(map(_INTERRUPT_ID.fullmatch, keys)) else [answer]
