"""What the recorder notes down. `start` and `end` are ticks of one counter."""

from dataclasses import dataclass, field
from typing import Any, Literal

from agent_evals.core.trace import CallStatus, ToolCall
from agent_evals.core.usage import Tokens
from agent_evals.traces.content import ToolResult


class ServerError(Exception):
    """An error on a LangGraph server, known only by the name of its class and its message."""

    kind = "ServerError"


@dataclass(eq=False, kw_only=True, slots=True)
class Event:
    name: str
    turn: int
    start: int
    end: int | None = None
    parent: "Event | None" = None
    node: "NodeEvent | None" = None  # the nearest node around this span
    tool: "ToolEvent | None" = None  # the nearest tool around this span
    is_graph: bool = False  # whether nodes ran directly in it

    @property
    def task(self) -> str:
        """LangGraph's namespace of the task, which stays the same across retries and resumes."""
        return self.node.namespace if self.node else ""

    @property
    def path(self) -> str | None:
        return self.node.full_name if self.node else None


@dataclass(eq=False, kw_only=True, slots=True)
class NodeEvent(Event):
    namespace: str
    full_name: str
    superstep: int | None  # None for a task of the functional API
    prebuilt: bool  # a node of LangChain's create_agent
    given: Any = None
    update: Any = None
    paused: bool = False
    out_of_steps: bool = False  # its state said that the step limit was at hand
    handed_back: frozenset[str] = frozenset()  # the keys that a subgraph inside it returned

    @property
    def keys_written(self) -> set[str]:
        """What a subgraph wrote counts for its own nodes."""
        return {key for key, _ in self.update or ()} - self.handed_back


@dataclass(eq=False, kw_only=True, slots=True)
class ModelEvent(Event):
    prompt: list[Any]
    offered: list[Any] = field(default_factory=list)
    structured: str | None = None  # the name of the schema, if a structured reply was asked for
    model: str | None = None
    answered: bool = False
    message_id: str | None = None
    text: str = ""
    cut_off: bool = False  # at its limit of tokens
    commentary: str = ""
    unread: list[str] = field(default_factory=list)  # why parts of the reply were not understood
    error: BaseException | None = None
    requests: list[ToolCall] = field(default_factory=list)
    server_calls: list[ToolCall] = field(default_factory=list)
    tokens: Tokens | None = None


@dataclass(eq=False, kw_only=True, slots=True)
class ToolEvent(Event):
    call_id: str | None
    args: dict[str, Any] | str
    status: CallStatus = "unknown"
    result: str | None = None
    handled: bool = False  # the tool turned its own exception into a message
    error: BaseException | None = None
    documents: list[str] = field(default_factory=list)
    found_nothing: bool = False
    read_only: bool = False  # by MCP's `readOnlyHint`
    handoff: bool = False
    stand_in: Literal["mock", "replay"] | None = None


@dataclass(eq=False, kw_only=True, slots=True)
class RetrievalEvent(Event):
    query: str
    documents: list[str] = field(default_factory=list)


@dataclass(slots=True)
class ToolMessages:
    """Tool messages seen together, in the update of a node or at the end of a prompt."""

    at: int
    node: NodeEvent | None
    results: list[ToolResult]
    task: str  # the one in which they were seen
    reply_id: str | None = None  # of the message that asked for them, if it was seen with them


@dataclass(slots=True)
class WrittenRequest:
    """A request in a node's update that no watched model made: code or a raw SDK did."""

    at: int
    node: NodeEvent
    call: ToolCall


@dataclass
class Events:
    nodes: list[NodeEvent] = field(default_factory=list)
    models: list[ModelEvent] = field(default_factory=list)
    tools: list[ToolEvent] = field(default_factory=list)
    retrievers: list[RetrievalEvent] = field(default_factory=list)
    answers: list[ToolMessages] = field(default_factory=list)
    written: list[WrittenRequest] = field(default_factory=list)
    history: set[str | None] = field(default_factory=set)  # ids of calls in the case's own input
    parsed: set[str] = field(default_factory=set)  # classes of structured replies that were built
    output: Any = None  # what the outermost chain returned
    remote_graphs: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    def keys_written(self, turn: int) -> set[str]:
        return {key for node in self.nodes if node.turn == turn for key in node.keys_written}
