"""The callback handler that reads one case's run into events, here or from a server's stream."""

import asyncio
import functools
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tracers.context import register_configure_hook
from langgraph.errors import GraphBubbleUp, GraphInterrupt, ParentCommand
from langgraph.types import Command
from pydantic import BaseModel

from agent_evals.adapters.interception.background import carried
from agent_evals.adapters.live.answers import as_text
from agent_evals.adapters.live.lesson_marks import as_written, lessons_in
from agent_evals.adapters.live.updates import (
    all_results,
    as_routes,
    closing_results,
    last_requester_id,
    latest_results,
    requests_in,
    snapshot,
    unanswered_results,
    writes,
)
from agent_evals.adapters.private import raised_by_arguments
from agent_evals.core.errors import describe
from agent_evals.core.members import UNNAMED_GRAPH
from agent_evals.core.trace import Interrupt
from agent_evals.core.usage import read_tokens
from agent_evals.core.values import SCALARS, plain
from agent_evals.traces import unread
from agent_evals.traces.blocks import server_calls, unwrapped
from agent_evals.traces.content import (
    ToolResult,
    commentary_of,
    documents_in,
    found_nothing,
    printed_documents,
    read_call,
    result_text,
)
from agent_evals.traces.events import (
    Event,
    Events,
    GraphRun,
    ModelEvent,
    NodeEvent,
    PauseEvent,
    ReplyEvent,
    ResultsEvent,
    RetrievalEvent,
    ServerError,
    ToolEvent,
    ToolWatch,
)
from agent_evals.traces.handoffs import is_handoff, subagent_of
from agent_evals.traces.schemas import has_read_only_hint
from agent_evals.traces.states import asked_in, returned_in, texts_in

# LangChain adds the handler in this variable to every run, even where a node passes on no config.
_active = carried(ContextVar["Recorder | None"]("agent_evals_recorder", default=None))
register_configure_hook(_active, inheritable=True)

# A retriever that wraps another often passes on no callbacks, so parent ids do not show it.
_retrieving: ContextVar[RetrievalEvent | None] = ContextVar("agent_evals_retrieving", default=None)
# LangChain does not pass a run id to a model's own code, so this holds the current call.
_asking: ContextVar[ModelEvent | None] = ContextVar("agent_evals_asking", default=None)


def current_model() -> ModelEvent | None:
    """Return the model call that last began in this context."""
    return _asking.get()


FROM_SDK = "provider_sdk"  # the `ls_integration` of a call through a provider's own client


def is_watching() -> bool:
    return _active.get() is not None


def current_recorder() -> "Recorder":
    """Return the current trial's recorder."""
    recorder = _active.get()
    assert recorder
    return recorder


class Abandoned(BaseException):
    """Stops an agent that is past its time at its next step, through any `except Exception`."""


def _event(handler: Callable[..., None]) -> Callable[..., None]:
    starts_work = handler.__name__.endswith("_start")

    @functools.wraps(handler)
    def guarded(self: "Recorder", *args: Any, **kwargs: Any) -> None:
        with self._lock:
            if self._closed:
                if starts_work and self.is_abandoned:
                    raise Abandoned
                return
            try:
                handler(self, *args, **kwargs)
                for listener in self.listeners:
                    listener(handler.__name__, args, kwargs)
            except Exception as error:  # LangChain would log it and go on with a call missing
                self.faults.append(f"{handler.__name__}: {describe(error)}")

    return guarded


class Recorder(BaseCallbackHandler):
    run_inline = True

    def __init__(self) -> None:
        self.events = Events()
        self.turn = 0
        self.output: Any = None  # what the outermost chain returned
        self.graphs: dict[int, Any] = {}  # the graphs that ran in this process, by their ids
        self.remote_graphs: list[str] = []  # the names of the RemoteGraphs that were called
        self.faults: list[str] = []  # the errors that its own callbacks raised
        self.after_tool: list[Callable[[ToolEvent], None]] = []  # called when a tool has ended
        self.listeners: list[Callable[[str, Any, Any], None]] = []  # called after every callback
        self.background_work: list[Any] = []  # the threads and tasks that the agent started
        self.tool_watches: dict[UUID, ToolWatch] = {}  # for the tool runs that are about to start
        self.before_close: list[Callable[[], None]] = []  # called while events can still be added
        self._spans: dict[UUID | None, Event] = {}
        self._chains: dict[Event, tuple[float, Any]] = {}  # each open chain's start and input
        self._graphs: dict[Event, GraphRun] = {}
        self._requested: set[str | None] = {None, ""}
        self._clock = self.events.clock
        self._lock = threading.RLock()
        self._closed = False
        self.is_abandoned = False  # the agent was cut off, and may still be running

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Record all that runs in this context."""
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)

    def close(self, *, abandon: bool) -> None:
        while self.before_close:
            self.before_close.pop()()
        with self._lock:
            self._closed, self.is_abandoned = True, abandon

    def given(self, payload: Any) -> None:
        """Note the calls in a case's own input, which are history and not this run's work."""
        for _, value in writes(payload):
            self.events.history |= {request.get("id") for request in requests_in(value)}
        self._requested |= self.events.history

    def note_pause(self, interrupt: Interrupt) -> None:
        """Note a pause for a person, in the innermost node that last stopped to ask that."""
        paused = [node for node in reversed(self.events.nodes) if node.paused]
        node = max(paused, key=lambda node: plain(interrupt.value) in node.questions, default=None)
        self.events.pauses.append(
            PauseEvent(start=next(self._clock), turn=self.turn, parent=node, interrupt=interrupt)
        )

    def tool_span(self, run_id: UUID | None) -> ToolEvent | None:
        span = self._spans.get(run_id)
        return span if isinstance(span, ToolEvent) else None

    def tool_around(self, run_id: UUID) -> ToolEvent | None:
        """Return this run if it is a tool's, or else that of the innermost tool around it."""
        span = self._spans.get(run_id)
        return span if span is None or isinstance(span, ToolEvent) else span.tool

    def _place(self, name: str | None, kwargs: dict[str, Any]) -> dict[str, Any]:
        parent = self._spans.get(kwargs.get("parent_run_id"))
        return {"name": name or "", "turn": self.turn, "start": next(self._clock), "parent": parent}

    def _finish(self, run_id: UUID, *, may_route: bool = False) -> Event | None:
        span = self._spans.get(run_id)
        if span:
            span.end = next(self._clock)
        if isinstance(span, ToolEvent):
            if span.watch and (may_route or span.watch.has_run_a_graph):
                span.work = span.watch.work()
            span.watch = None
            for tell in self.after_tool:
                tell(span)
        return span

    def _note_results(self, results: list[ToolResult], among: Any, seen_in: Event) -> None:
        if results:
            event = ResultsEvent(start=next(self._clock), turn=self.turn, results=results)
            event.parent, event.reply_id = seen_in, last_requester_id(among)
            self.events.results.append(event)

    @_event
    def on_chain_start(self, _: Any, inputs: Any, *, run_id: UUID, **kwargs: Any) -> None:
        place = self._place(kwargs.get("name"), kwargs)
        metadata, parent = kwargs.get("metadata") or {}, place["parent"]
        outer = parent if isinstance(parent, NodeEvent) else parent and parent.node
        namespace = metadata.get("langgraph_checkpoint_ns", "")
        is_task = namespace and (outer is None or outer.namespace != namespace)
        if not is_task or place["name"] != metadata.get("langgraph_node"):
            self._spans[run_id] = chain = Event(**place)
            self._chains[chain] = time.perf_counter(), inputs
            return
        if parent:
            parent.is_graph = True
        in_graph = any(tag.startswith("graph:step:") for tag in kwargs.get("tags") or ())
        if in_graph and parent and parent in self._chains:
            self._start_graph(parent)
        self._spans[run_id] = node = NodeEvent(
            **place,
            namespace=namespace,
            full_name=f"{outer.full_name}/{place['name']}" if outer else place["name"],
            superstep=metadata.get("langgraph_step") if in_graph else None,
            branch=metadata.get("langgraph_path", ()),
            prebuilt=metadata.get("ls_integration") == "langchain_create_agent",
            given=None if in_graph else copy(inputs),
            out_of_steps=_is_out_of_steps(inputs),
        )
        self.events.nodes.append(node)

    def _start_graph(self, chain: Event) -> None:
        """Record a chain as a graph, which is known only once its first node starts."""
        started_at, inputs = self._chains.pop(chain)
        self._graphs[chain] = graph = GraphRun(chain, started_at)
        if chain.parent or chain.name != UNNAMED_GRAPH:
            graph.asked, graph.inputs = asked_in(inputs), texts_in(inputs)
        self.events.graphs.append(graph)
        if (tool := chain.tool) and tool.watch:
            tool.watch.graph_starts()

    def _end_chain(self, chain: Event, outputs: Any, error: BaseException | None = None) -> None:
        self._chains.pop(chain, None)
        if graph := self._graphs.get(chain):
            graph.ended_at, graph.is_cut_short = time.perf_counter(), error is not None
            if (tool := chain.tool) and tool.watch:
                tool.watch.graph_ends()
            if error and not isinstance(error, GraphBubbleUp):
                graph.error = describe(error)
            if chain.parent or chain.name != UNNAMED_GRAPH:
                graph.returned, graph.outputs = returned_in(outputs), texts_in(outputs)

    @_event
    def on_chain_end(self, outputs: Any, *, run_id: UUID, **kwargs: Any) -> None:
        span = self._finish(run_id)
        if span:
            self._end_chain(span, outputs)
        if span and span.parent is None:
            self.output = outputs
        if isinstance(span, NodeEvent):
            self._note_update(span, outputs)
        elif span and span.is_graph and span.node and isinstance(outputs, dict):
            span.node.handed_back |= outputs.keys()
        elif isinstance(outputs, BaseModel | list):  # what an output parser returns
            self._note_parsed(outputs)

    @_event
    def on_chain_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        span = self._finish(run_id)
        if span:
            self._end_chain(span, None, error)
        if isinstance(span, NodeEvent):
            span.paused = isinstance(error, GraphInterrupt)
            if span.paused:
                span.questions = [plain(each.value) for each in error.args[0]]
            if isinstance(error, ParentCommand):
                self._note_update(span, error.args[0])

    def _note_update(self, node: NodeEvent, update: Any) -> None:
        node.update = snapshot(update)
        for _, value in node.update:
            if type(value) in SCALARS:
                continue
            self._note_written(value, node)
            self._note_results(latest_results(value), value, node)
            self._note_parsed(value)

    def _note_written(self, value: Any, node: NodeEvent) -> None:
        new = {r["id"]: r for r in requests_in(value) if r.get("id") not in self._requested}
        if new:
            self._requested.update(new)
            at = next(self._clock)
            requests = list(map(read_call, new.values()))
            self.events.code_replies.append(
                ReplyEvent(start=at, end=at, turn=node.turn, parent=node, requests=requests)
            )
            results = [result for result in all_results(value) if result.call_id in new]
            self._note_results(results, None, node)

    def _note_parsed(self, value: Any) -> None:
        last = value[-1] if isinstance(value, list) and value else value
        if isinstance(last, BaseModel):
            self.events.parsed |= {type(last).__name__}

    @_event
    def on_chat_model_start(
        self, _: Any, prompts: list[Any], *, run_id: UUID, **kwargs: Any
    ) -> None:
        self._start_model(as_written(prompts[0]), run_id, kwargs).lessons = lessons_in(prompts[0])

    @_event
    def on_llm_start(self, _: Any, prompts: list[str], *, run_id: UUID, **kwargs: Any) -> None:
        self._start_model(list(prompts), run_id, kwargs)

    def _start_model(self, prompt: list[Any], run_id: UUID, kwargs: dict[str, Any]) -> ModelEvent:
        params = kwargs.get("invocation_params") or {}
        wanted = (kwargs.get("options") or {}).get("ls_structured_output_format")
        self._spans[run_id] = span = ModelEvent(
            **self._place(kwargs.get("name"), kwargs),
            prompt=prompt,
            offered=list(params.get("tools") or ()),
            structured=(wanted.get("schema") or {}).get("title", "") if wanted else None,
            model=(kwargs.get("metadata") or {}).get("ls_model_name"),
            agent=(kwargs.get("metadata") or {}).get("lc_agent_name"),
            from_sdk=(kwargs.get("metadata") or {}).get("ls_integration") == FROM_SDK,
        )
        self._note_results(unanswered_results(prompt), prompt, span)
        self.events.models.append(span)
        _asking.set(span)
        return span

    def on_llm_new_token(self, *_: Any, **kwargs: Any) -> None:
        if self.is_abandoned:  # or a thread would read an endless stream for ever
            raise Abandoned

    @_event
    def on_llm_end(self, response: Any, *, run_id: UUID, **kwargs: Any) -> None:
        span = self._finish(run_id)
        if not isinstance(span, ModelEvent) or not response.generations[0]:
            return
        generation = response.generations[0][0]
        message = getattr(generation, "message", None)
        span.answered, span.end = True, kwargs.get("at") or span.end  # a stream may be closed late
        span.tokens = read_tokens(getattr(message, "usage_metadata", None)) or read_tokens(
            (response.llm_output or {}).get("token_usage")
        )
        if not isinstance(message, AIMessage):
            span.text = generation.text
            return
        span.text, span.message_id = as_text(message) or "", message.id
        span.cut_off = _was_cut_off(message.response_metadata)
        span.commentary = commentary_of(message.content)
        span.model = message.response_metadata.get("model_name") or span.model
        # Copied now: graphs edit the arguments in place.
        span.requests = [read_call(call) for call in message.tool_calls]
        for call in map(read_call, message.invalid_tool_calls):
            span.requests.append(call.model_copy(update={"status": "invalid"}))
        self._requested.update(call.id for call in span.requests)
        if isinstance(message.content, list):
            blocks = list(map(unwrapped, message.content_blocks))
            span.server_calls = list(server_calls(blocks))
            for gap in unread.in_blocks(blocks, "assistant"):
                self.events.add_gap(unread.gap(gap.reason, *unread.AGENT_WORK), None)
        self._drop_wrapped_model(span)

    @_event
    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        span = self._finish(run_id)
        if isinstance(span, ModelEvent) and isinstance(error, Exception):  # not a closed stream
            span.error = error

    def _drop_wrapped_model(self, outer: ModelEvent) -> None:
        """Drop the inner call of a model that wraps another, as both report one reply."""
        inner = self.events.models[-1]
        same_reply = outer.message_id and inner.message_id == outer.message_id
        if inner is not outer and same_reply and inner.task == outer.task:
            self.events.models.pop()

    @_event
    def on_tool_start(self, tool: Any, text: str, *, run_id: UUID, **kwargs: Any) -> None:
        inputs = kwargs.get("inputs")
        self._spans[run_id] = span = ToolEvent(
            **self._place((tool or {}).get("name") or kwargs.get("name"), kwargs),
            call_id=kwargs.get("tool_call_id") or None,
            args=text if inputs is None else plain(inputs),
            read_only=has_read_only_hint(kwargs.get("metadata")),
            watch=self.tool_watches.pop(run_id, None),
        )
        if (kwargs.get("metadata") or {}).get("ls_integration") == "deepagents":
            span.handoff = subagent_of(span) is not None
        self._requested.add(span.call_id)
        self.events.tools.append(span)

    @_event
    def on_tool_end(self, output: Any, *, run_id: UUID, **kwargs: Any) -> None:
        first = output[0] if isinstance(output, list) and output else output
        span = self._finish(run_id, may_route=isinstance(first, Command))
        if not isinstance(span, ToolEvent):
            return
        span.status = "ok"
        if isinstance(output, ToolMessage):
            self._identify(span, output.tool_call_id)
            span.result = result_text(output.content)
            span.documents = documents_in(output.artifact) or printed_documents(span.result)
            span.found_nothing = found_nothing(output.artifact)
            if output.status == "error":
                span.status, span.handled = "error", True
        elif isinstance(first, Command):
            results = [result for _, value in writes(output) for result in closing_results(value)]
            span.result = results[-1].text if results else ""
            span.routes = as_routes(output)
            span.handoff |= is_handoff(span, span.args, self.events.tools)
            if results and results[-1].is_error:
                span.status = "error"
        else:
            span.result, span.documents = result_text(output), documents_in(output)

    @_event
    def on_tool_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        span = self._finish(run_id)
        if not isinstance(span, ToolEvent) or isinstance(error, asyncio.CancelledError):
            return
        self._identify(span, kwargs.get("tool_call_id"))
        if isinstance(error, ParentCommand):  # a handoff from an agent inside the tool
            span.status, span.result, span.routes = "ok", "", as_routes(error.args[0])
        elif isinstance(error, GraphBubbleUp):  # a pause
            span.status = "not_run"
        else:
            span.status = "invalid" if _refused_arguments(error) else "error"
            span.result, span.error = describe(error), error

    def _identify(self, span: ToolEvent, call_id: str | None) -> None:
        """Set a tool run's call id, which a server sends only when the run ends."""
        if span.call_id is None and call_id and call_id in self._requested:
            span.call_id = call_id

    @_event
    def on_retriever_start(self, _: Any, query: Any, *, run_id: UUID, **kwargs: Any) -> None:
        span = RetrievalEvent(**self._place(kwargs.get("name"), kwargs), query=str(query))
        self._spans[run_id] = span
        if any(isinstance(event, RetrievalEvent) for event in span.ancestors()):
            return
        if kwargs.get("from_stream"):  # one context reads all of a stream, so it shows no nesting
            span.may_be_inner = any(
                other.end is None and other.parent is span.parent and other.name != span.name
                for other in self.events.retrievals
            )
        elif (outer := _retrieving.get()) and outer.end is None:
            return
        else:
            _retrieving.set(span)
        self.events.retrievals.append(span)

    @_event
    def on_retriever_end(self, documents: Any, *, run_id: UUID, **kwargs: Any) -> None:
        if isinstance(span := self._finish(run_id), RetrievalEvent):
            span.documents = documents_in(documents)

    @_event
    def on_retriever_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        self._finish(run_id)


def _was_cut_off(about: dict[str, Any]) -> bool:
    keys = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
    return any(
        str(about.get(key)).lower() in ("length", "max_tokens", "incomplete") for key in keys
    )


def _refused_arguments(error: BaseException) -> bool:
    if isinstance(error, ServerError):
        return error.kind == "ValidationError"
    return raised_by_arguments(error)


def _is_out_of_steps(state: Any) -> bool:
    """Whether LangGraph's managed values, under their usual names, say that few steps are left."""
    fields = state if isinstance(state, dict) else getattr(state, "__dict__", {})
    left = fields.get("remaining_steps")
    return fields.get("is_last_step") is True or (type(left) is int and left <= 3)
