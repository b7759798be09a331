"""The events that every source of a trace is read into. `builder.py` makes the trace of them.

A reader only says what happened, when, and inside what. It decides nothing about outcomes.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from agent_evals.core.attachments import Attachment
from agent_evals.core.gaps import Gap
from agent_evals.core.members import Member
from agent_evals.core.trace import CallStatus, Interrupt, ToolCall
from agent_evals.core.usage import Tokens
from agent_evals.core.values import compact
from agent_evals.traces.content import ToolResult
from agent_evals.traces.schemas import Schema


class ServerError(Exception):
    """An error on a LangGraph server, known only by the name of its class and its message."""

    kind = "ServerError"


@dataclass(eq=False, kw_only=True, slots=True)
class Event:
    """Something that happened in a run. A plain `Event` is a graph or a chain around others."""

    start: int  # on a clock that all events of the run share; only the order matters
    end: int | None = None
    turn: int = 0
    of_run: bool = False  # the source gives it for the whole run, and names no turn
    parent: "Event | None" = None
    name: str = ""
    is_graph: bool = False  # whether nodes ran directly in it

    def ancestors(self) -> Iterator["Event"]:
        """Yield the events around this one, from the innermost."""
        event = self.parent
        while event:
            yield event
            event = event.parent

    @property
    def node(self) -> "NodeEvent | None":
        """The innermost node around this event."""
        event = self.parent
        while event is not None and not isinstance(event, NodeEvent):
            event = event.parent
        return event

    @property
    def tool(self) -> "ToolEvent | None":
        """The innermost tool run around this event."""
        return next((event for event in self.ancestors() if isinstance(event, ToolEvent)), None)

    @property
    def task(self) -> str:
        """LangGraph's namespace of the task, which stays the same across retries and resumes."""
        return node.namespace if (node := self.node) else ""

    @property
    def path(self) -> str | None:
        """The name of the node around this event, after those of the nodes around that."""
        return node.full_name if (node := self.node) else None


@dataclass(eq=False, kw_only=True, slots=True)
class NodeEvent(Event):
    """One attempt at running a node of a graph."""

    namespace: str
    full_name: str
    superstep: int | None  # None for a task of the functional API
    branch: Sequence[Any] = ()  # LangGraph's path of the task, which numbers parallel `Send`s
    prebuilt: bool = False  # a node of LangChain's create_agent
    given: Any = None
    update: Any = None
    effect: str = "once"  # for a node that recurs, a digest of what this run did
    paused: bool = False
    questions: Sequence[Any] = ()  # the values of its interrupts, if it paused here
    out_of_steps: bool = False  # its state said that the step limit was at hand
    handed_back: frozenset[str] = frozenset()  # the keys that a subgraph inside it returned

    @property
    def keys_written(self) -> set[str]:
        """The state keys that it wrote. What a subgraph wrote counts for that graph's nodes."""
        return {key for key, _ in self.update or ()} - self.handed_back


@dataclass(eq=False, kw_only=True, slots=True)
class MessageEvent(Event):
    """A message that is no step of the agent: the user's, a system prompt, or a canned reply."""

    role: Literal["system", "user", "assistant"]
    text: str = ""
    attachments: Sequence[Attachment] = ()
    simulated: bool = False


@dataclass(eq=False, kw_only=True, slots=True)
class ReplyEvent(Event):
    """One step's text and requests for tools. Unless it is a `ModelEvent`, code wrote them."""

    text: str = ""
    commentary: str = ""  # said to the user on the way, and no part of the answer
    attachments: Sequence[Attachment] = ()
    internal: bool = False  # the user never got its text
    requests: list[ToolCall] = field(default_factory=list)
    rejected: Sequence[ToolCall] = ()  # the requests that the source marks as invalid
    message_id: str | None = None

    @property
    def text_or_arguments(self) -> str:
        """Its text, or else the arguments that carry a structured reply."""
        return self.text.strip() or " ".join(compact(call.args) for call in self.requests)


@dataclass(eq=False, kw_only=True, slots=True)
class ModelEvent(ReplyEvent):
    """One call to a model, with its reply if it `answered`."""

    answered: bool = False
    model: str | None = None
    tokens: Tokens | None = None
    prompt: list[Any] = field(default_factory=list)
    lessons: Sequence[str] = ()  # the ids of the lessons that were added to the prompt
    agent: str | None = None  # the name given to the `create_agent` around it
    offered: Sequence[Any] = ()  # the definitions of the tools that it could call
    structured: str | None = None  # the name of the schema, if a structured reply was asked for
    server_calls: Sequence[ToolCall] = ()  # the calls that the provider ran itself
    from_sdk: bool = False  # through a provider's own client, so plain code runs its tools
    cut_off: bool = False  # the reply stopped at the model's token limit
    error: BaseException | None = None


# What a tool's own code did besides passing control on. It is only "possible" where the code holds
# a client, or memory that changed, which may be a log or another trial's doing.
Work = Literal["seen", "possible"]


class ToolWatch(Protocol):
    """Watches whether a tool's own code does any work, apart from the graphs that it runs."""

    has_run_a_graph: bool

    def note_work(self) -> None: ...
    def graph_starts(self) -> None: ...
    def graph_ends(self) -> None: ...
    def work(self) -> Work | None: ...


@dataclass(eq=False, kw_only=True, slots=True)
class ToolEvent(Event):
    """One run of a tool."""

    call_id: str | None
    args: Any  # a mapping, or a lone value without its name, or None if they were not recorded
    status: CallStatus = "unknown"
    result: str | None = None
    artifact: Any = None
    handled: bool = False  # the tool turned its own exception into a message
    error: BaseException | None = None
    documents: Sequence[str] = ()
    found_nothing: bool = False
    read_only: bool = False  # by MCP's `readOnlyHint`
    handoff: bool = False  # it did nothing but pass control or a task to another agent
    work: Work | None = None
    watch: "ToolWatch | None" = None  # while it runs in this process
    routes: Sequence[Mapping[str, Any]] = ()  # the commands with which it chose the next node
    stand_in: Literal["mock", "replay"] | None = None


@dataclass(eq=False, kw_only=True, slots=True)
class ResultsEvent(Event):
    """Tool messages that were seen together: in a log, in a node's update or in a prompt."""

    results: list[ToolResult]
    is_logged: bool = False  # a log holds each result once, whereas states and prompts repeat them
    reply_id: str | None = None  # of the message that asked for them, if it was seen with them
    unread: Sequence[Gap] = ()  # what was not understood in the logged message that held them


@dataclass(eq=False, kw_only=True, slots=True)
class CallListEvent(Event):
    """Calls that the source lists as `{name, args, result, status}`. Other events may show them."""

    calls: list[dict[str, Any]]
    is_complete: bool = True  # the source says that no other call ran


@dataclass(eq=False, kw_only=True, slots=True)
class RetrievalEvent(Event):
    """Passages that a retriever found, that a log holds, or that the agent returned."""

    origin: Literal["retriever", "log", "agent"] = "retriever"
    query: str = ""
    documents: Sequence[str] = ()
    # It ran inside another retriever or beside it, so only what reached the model counts.
    may_be_inner: bool = False


@dataclass(eq=False, kw_only=True, slots=True)
class AnswerEvent(Event):
    """The answer of a turn, where the source states it. None says that there was none."""

    text: str | None


@dataclass(eq=False, kw_only=True, slots=True)
class PauseEvent(Event):
    """A pause for a person."""

    interrupt: Interrupt


@dataclass(eq=False, kw_only=True, slots=True)
class GapEvent(Event):
    """Something that the source did not show, or that its reader did not understand."""

    gap: Gap


@dataclass(eq=False, kw_only=True, slots=True)
class PossibleCallsEvent(Event):
    """Calls that may have been made, each with the gap that it leaves if the trace lacks it."""

    calls: Sequence[tuple[ToolCall, Gap]]
    earlier: Sequence[ToolCall] = ()  # the calls of the earlier turns that the case starts from


@dataclass(eq=False, slots=True)
class GraphRun:
    """What is known of an event in which a graph's nodes ran. Times are in seconds."""

    event: Event
    started_at: float
    ended_at: float | None = None
    asked: str | None = None
    returned: str | None = None
    inputs: Sequence[str] = ()  # the texts in its state, beside the messages
    outputs: Sequence[str] = ()
    error: str | None = None
    is_cut_short: bool = False  # an error, a pause or a handoff ended it


@dataclass(slots=True)
class Events:
    """The events of one run by kind, each kind in the order that they started."""

    messages: list[MessageEvent] = field(default_factory=list)
    models: list[ModelEvent] = field(default_factory=list)
    code_replies: list[ReplyEvent] = field(default_factory=list)
    tools: list[ToolEvent] = field(default_factory=list)
    results: list[ResultsEvent] = field(default_factory=list)
    call_lists: list[CallListEvent] = field(default_factory=list)
    possible_calls: list[PossibleCallsEvent] = field(default_factory=list)
    retrievals: list[RetrievalEvent] = field(default_factory=list)
    nodes: list[NodeEvent] = field(default_factory=list)
    graphs: list[GraphRun] = field(default_factory=list)
    members: dict[Event, Member] = field(default_factory=dict)  # if a recording states them
    answers: list[AnswerEvent] = field(default_factory=list)
    pauses: list[PauseEvent] = field(default_factory=list)
    gaps: list[GapEvent] = field(default_factory=list)
    clock: Iterator[int] = field(default_factory=itertools.count)

    # Whether callbacks showed each model call and tool run, so that one not shown did not happen.
    watched: bool = False
    watched_tools: frozenset[str] = frozenset()  # the tools that cannot run without being seen
    schemas: dict[str, Schema] | None = None  # of the agent's tools, if the source lists them
    read_only: Sequence[str] = ()  # the listed tools that have MCP's `readOnlyHint`
    history: frozenset[str | None] = frozenset()  # the ids of calls in the case's own input
    parsed: frozenset[str] = frozenset()  # the classes of structured replies that were built

    def add_gap(self, gap: Gap, turn: int | None, at: int | None = None) -> None:
        """Add a gap in a turn, or with None in the whole run. By default it is the latest event."""
        start = next(self.clock) if at is None else at
        self.gaps.append(GapEvent(start=start, gap=gap, turn=turn or 0, of_run=turn is None))

    def keys_written(self, turn: int) -> set[str]:
        """Return the state keys that nodes wrote in a turn."""
        return {key for node in self.nodes if node.turn == turn for key in node.keys_written}

    def address(self, model: ModelEvent) -> str:
        """Return where a model was called, in words that hold whichever branch is first.

        It is the node's path, with the tools around the call and the number of each parallel task
        or call but the first. An example is `tools.1/research().1/model`.
        """
        parts = []
        for event in model.ancestors():
            if isinstance(event, NodeEvent):
                numbers = [n for n in event.branch if type(n) is int]
                parts.append(_numbered(event.name, numbers))
            elif isinstance(event, ToolEvent):
                parts.append(_numbered(f"{event.name}()", [self._position(event)]))
        return "/".join(reversed(parts))

    def _position(self, run: ToolEvent) -> int:
        """Return which of its reply's requests a tool run answers."""
        positions = (
            position
            for model in reversed(self.models)
            if run.call_id and model.start < run.start and model.tool is run.tool
            for position, request in enumerate(model.requests)
            if request.id == run.call_id
        )
        return next(positions, 0)


def _numbered(name: str, numbers: list[int]) -> str:
    return ".".join([name, *map(str, numbers)]) if any(numbers) else name
