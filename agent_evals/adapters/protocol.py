"""What every kind of agent offers. `live/trial.py` is the only caller."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import Field

from agent_evals.core.case import Case
from agent_evals.core.gaps import Gap
from agent_evals.core.models import Strict, Strings
from agent_evals.core.trace import Diagram
from agent_evals.core.values import plain
from agent_evals.runtime.secrets import secrets_in
from agent_evals.traces.inputs import Given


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
    version: int | str | None = None  # a run does not resume under another


@dataclass(frozen=True)
class Project:
    """What a langgraph.json says about running one of its graphs."""

    graph_id: str
    index: Any = None  # how the store embeds its items
    store: Any = None  # the project's own store, or a function that makes it
    has_auth: bool = False


class CaseInWorld(Case):
    """With what its world hands to the agent. That is never copied: the tools have to change it."""

    world_context: Any = Field(None, exclude=True)
    world_config: Any = Field(None, exclude=True)

    @classmethod
    def of(cls, case: Case, context: Any, config: Mapping[str, Any] | None) -> "CaseInWorld":
        return cls.model_construct(**vars(case), world_context=context, world_config=config)


def world_arguments(case: Case) -> dict[str, Any]:
    """Those of `context` and `config` that the case's world gives."""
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
    """What the agent handed back."""

    answer: str | None = None
    pauses: list[Pause] = field(default_factory=list)  # those that wait, in the order asked
    messages: list[Any] = field(default_factory=list)  # the new ones of its chat
    is_chat: bool = False  # whether `messages` would hold every call
    calls: list[dict[str, Any]] | None = None  # those that it lists itself
    contexts: list[str] | None = None
    next_nodes: list[str] | None = None  # where a node that ran alone would have gone
    unread: list[str] = field(default_factory=list)  # why something it returned was not understood


@dataclass
class Visibility:
    """What a session knows about its own watching."""

    warnings: list[str] = field(default_factory=list)  # none of them bears on the verdict
    gaps: list[Gap] = field(default_factory=list)
    sees_calls: bool = False  # even if no model or tool runs, so that "no call" is a finding
    watched_tools: frozenset[str] = frozenset()  # they cannot run without being seen
    direct_tools: frozenset[str] = frozenset()  # their result is meant as the answer
    state_keys: Collection[str] = ()  # those of the graph, whether or not a run writes them
    fault: str | None = None  # why the trial says nothing about the agent
    lost_contact: bool = False  # with the agent's server, so a timeout is not the agent's


class Store(ABC):
    """What a graph remembers across conversations. A namespace is written with slashes."""

    shared_as: str | None  # a name for it, if other trials use it too

    @abstractmethod
    async def items(self, namespace: str) -> dict[str, Any]:
        """By key, without those of the namespaces below."""

    @abstractmethod
    async def put(self, namespace: str, key: str, value: dict[str, Any] | None) -> None:
        """None deletes the item."""


class Session(ABC):
    """One conversation. What it runs through LangChain in this process is recorded for it."""

    can_resume = False
    store: Store | None = None

    def __init__(self) -> None:
        self.visibility = Visibility()
        self.exits = AsyncExitStack()

    @abstractmethod
    async def say(self, given: Given) -> Reply:
        """Run one turn, up to its answer or its first pause."""

    async def resume(self, answers: Sequence[tuple[Pause, Any]]) -> Reply:
        """Go on with the turn. Only called if `can_resume`."""
        raise NotImplementedError

    async def seed(self, state: dict[str, Any]) -> None:
        """Lay values into the state, before the first turn. They are among `Agent.state_keys`."""
        raise NotImplementedError

    async def state(self) -> Any:
        """All that the agent keeps between turns; None if that cannot be read."""
        return None

    def seconds_queued(self) -> float:
        """Return how long its turns have waited for a server to start them."""
        return 0.0

    async def close(self) -> None:
        """Let go of everything. Also called after a crash, a timeout or Ctrl-C."""
        await self.exits.aclose()


class Agent(ABC):
    graph: Any = None  # the user's own object, if there is one
    options = Options()
    takes: Collection[str] = ("context", "config")  # of its options
    runs_here = True  # in this process, so that its model and tool calls can be intercepted

    def check(self, case: Case) -> None:  # noqa: B027
        """Raise UsageError, before anything runs, for a case that this agent cannot be given."""

    def state_keys(self, case: Case) -> Collection[str] | None:
        """None unless it is a graph, which also has a store."""
        return None

    def diagram(self) -> Diagram | None:
        """Its nodes and edges, where they are known before it runs."""
        return None

    def secrets(self) -> list[str]:
        """Values that no stored file may hold."""
        return list(secrets_in(plain(dict(self.options))))

    @abstractmethod
    async def open(self, case: Case) -> Session:
        """Begin a conversation that shares nothing with any other."""
