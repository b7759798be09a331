"""The interface that every kind of agent implements. Only `trial.py` calls it."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import Field

from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError
from agent_evals.core.gaps import Gap, Part
from agent_evals.core.models import Strict, Strings
from agent_evals.core.trace import Diagram
from agent_evals.core.values import plain
from agent_evals.runtime.secrets import secrets_in
from agent_evals.traces.inputs import Given
from agent_evals.traces.possible_calls import PossibleCall


class Options(Strict):
    key_kind = "agent option"

    config: dict[str, Any] | None = None
    context: Any = None
    input_key: str | None = None
    output_key: str | None = None
    context_key: str | None = None
    context_tools: Strings = []
    node: str | None = None
    keep_threads: bool = False
    mode: Literal["sync", "async"] | None = None
    version: int | str | None = None  # a run does not resume after it changes


class Service(Strict):
    """What to send to a plain HTTP service, and the paths at which to read its reply."""

    url: str | None = None
    headers: dict[str, str] = {}
    request: dict[str, Any] | list[Any] | None = None
    output: str | None = None
    messages: str | None = None
    tool_calls: str | None = None
    thread: str | None = None  # the id of the conversation, if the service chooses it


@dataclass(frozen=True)
class Project:
    """What a langgraph.json says about running one of its graphs."""

    graph_id: str
    index: Any = None  # how the store embeds its items
    store: Any = None  # the project's own store, or a function that makes it
    has_auth: bool = False


class CaseInWorld(Case):
    """A case with the context and config of its world. Tools change these, so none is copied."""

    world_context: Any = Field(None, exclude=True)
    world_config: Any = Field(None, exclude=True)

    @classmethod
    def of(cls, case: Case, context: Any, config: Mapping[str, Any] | None) -> "CaseInWorld":
        return cls.model_construct(**vars(case), world_context=context, world_config=config)


def world_arguments(case: Case) -> dict[str, Any]:
    """Return the `context` and `config` that the case's world gives the agent, if any."""
    if not isinstance(case, CaseInWorld):
        return {}
    both = {"context": case.world_context, "config": case.world_config}
    return {name: value for name, value in both.items() if value not in (None, {})}


@dataclass(frozen=True)
class Pause:
    """A question to a person. A breakpoint asks nothing, and has no `id`."""

    value: Any
    id: str | None = None


@dataclass
class Reply:
    """What the agent returned from one turn, or from the part of it before a pause."""

    answer: str | None = None
    pauses: list[Pause] = field(default_factory=list)  # the unanswered pauses, in the order asked
    messages: list[Any] = field(default_factory=list)  # the messages that this turn added
    is_chat: bool = False  # whether `messages` would hold every call
    calls: list[dict[str, Any]] | None = None  # the tool calls that the agent itself lists
    beside_chat: list[PossibleCall] = field(default_factory=list)  # under keys that are not read
    of_unclear_turn: list[PossibleCall] = field(default_factory=list)  # may be of an earlier turn
    contexts: list[str] | None = None
    next_nodes: list[str] | None = None  # where a node that ran alone would have gone
    unread: list[str] = field(default_factory=list)  # why something it returned was not understood


@dataclass
class Visibility:
    """What can and cannot be observed of a session's agent."""

    warnings: list[str] = field(default_factory=list)  # these never affect the verdict
    gaps: list[Gap] = field(default_factory=list)
    sees_calls: bool = False  # even if no model or tool runs, so that "no call" is a finding
    watched_tools: frozenset[str] = frozenset()  # tools that cannot run without being seen
    direct_tools: frozenset[str] = frozenset()  # tools whose result is meant as the answer
    state_keys: Collection[str] = ()  # the graph's, whether or not a run writes them
    team: Sequence[str] = ()  # the graph's members, whether or not they work in a run
    text_only: bool = False  # a service's messages have had no field for calls
    fault: str | None = None  # why the trial says nothing about the agent
    lost_contact: bool = False  # the server was unreachable, so the latency is not the agent's
    is_repeatable: bool = True  # false if a retry could repeat what a service has done for real


class Store(ABC):
    """What a graph remembers across conversations. A namespace is written with slashes."""

    shared_as: str | None  # the store's name, if other trials use it too

    @abstractmethod
    async def items(self, namespace: str) -> dict[str, Any]:
        """Return a namespace's items by key, without those of the namespaces below it."""

    @abstractmethod
    async def put(self, namespace: str, key: str, value: dict[str, Any] | None) -> None:
        """Write an item, or delete it if the value is None."""


class Session(ABC):
    """One conversation. What it runs through LangChain in this process is recorded for it."""

    can_resume = False
    store: Store | None = None
    unfinished: Reply | None = None  # the partial reply of a turn that raised

    def __init__(self) -> None:
        self.visibility = Visibility()
        self.exits = AsyncExitStack()

    @abstractmethod
    async def say(self, given: Given) -> Reply:
        """Run one turn, up to its answer or its first pause."""

    async def resume(self, answers: Sequence[tuple[Pause, Any]]) -> Reply:
        """Answer the pauses and continue the turn. It is called only if `can_resume`."""
        raise NotImplementedError

    async def seed(self, state: dict[str, Any]) -> None:
        """Set state values before the first turn. Their keys are among `Agent.state_keys`.

        It is called for a graph whose case has `given.state` or `given.messages`.
        """
        raise NotImplementedError

    def keep_state(self) -> None:  # noqa: B027
        """Prepare for `state` to be read. It is called before the first turn."""

    async def state(self) -> Any:
        """Return the state that the agent keeps between turns, or None if it is unreadable."""
        return None

    def seconds_queued(self) -> float:
        """Return how long its turns have waited for a server to start them."""
        return 0.0

    async def close(self) -> None:
        """Release all resources. It is also called after a crash, a timeout or Ctrl-C."""
        await self.exits.aclose()


def no_history(case: Case, why: str) -> UsageError:
    """Return the error for an agent that cannot be given a case's earlier turns."""
    return UsageError(f"{case.origin}: the agent cannot be given `given.messages`: {why}")


class Agent(ABC):
    graph: Any = None  # the user's own object, if there is one
    options = Options()
    takes: Collection[str] = ("context", "config")  # the options that reach the agent
    runs_here = True  # it runs in this process, where its calls can be intercepted

    def check(self, case: Case) -> None:  # noqa: B027
        """Raise UsageError, before anything runs, for a case that this agent cannot be given."""

    def check_history(self, case: Case) -> None:
        """Raise UsageError unless its sessions start from the case's `earlier_messages`."""
        raise no_history(case, "it takes one message at a time")

    def state_keys(self, case: Case) -> Collection[str] | None:
        """Return the keys of the graph's state, or None if the agent is not a graph."""
        return None

    def uses_a_server(self) -> bool:
        """Return whether it, or a node of it, runs where no call can be intercepted."""
        parts = getattr(self, "parts", None)
        return not self.runs_here or bool(parts and parts.remote_graphs)

    def unseen(self) -> Mapping[Part, str]:
        """Return the parts of a trace that this agent never shows, each with the reason."""
        return {}

    def diagram(self) -> Diagram | None:
        """Return the graph's nodes and edges, if they are known before it runs."""
        return None

    def members(self) -> list[str]:
        """Return the members of its team that are known before it runs. It may have more."""
        return []

    def top_name(self) -> str | None:
        """Return the name that its top graph was given, if that is known before it runs."""
        return None

    def secrets(self) -> list[str]:
        """Return the values that must be redacted from stored files."""
        return list(secrets_in(plain(dict(self.options))))

    @abstractmethod
    async def open(self, case: Case) -> Session:
        """Begin a conversation that shares nothing with any other."""
