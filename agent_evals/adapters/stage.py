"""Fixtures, which set up a trial's world, simulated user, mocks and tape on its `Stage`."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from agent_evals.adapters.interception.hooks import Hook
from agent_evals.adapters.protocol import Agent, Session
from agent_evals.core.case import Case
from agent_evals.core.trace import Trace

if TYPE_CHECKING:
    from agent_evals.adapters.live.recorder import Recorder

Dialogue = list[dict[str, str]]  # the role and content of each message that the user saw


class StageFault(Exception):
    """The test's own setup failed, so the trial is unscored. The message names the part."""


class Tape:
    """The interface through which fixtures record and replay. This base class does neither."""

    async def through(self, kind: str, request: Any, ask: Callable[[], Awaitable[Any]]) -> Any:
        """Return the recorded reply, or else that of `ask`, as JSON data. May raise StageFault."""
        return await ask()


@dataclass
class Stage:
    """The setup of one trial. Its fixtures fill it in, and may replace `agent` and `case`."""

    agent: Agent
    case: Case
    number: int  # which of the case's trials this is
    timeout: float | None
    recorder: "Recorder"
    exits: AsyncExitStack  # closed after the session, however the trial ends
    # Gives the simulated user's next message, or None when they leave.
    user: Callable[[Dialogue], Awaitable[str | None]] | None = None
    world: Any = None  # the open world, if the suite has one
    has_worlds_agent: bool = False  # the world, and not the suite, gave the agent
    has_unfinished_work: bool = False  # the agent left work running in the background
    tape: Tape = field(default_factory=Tape)
    hooks: list[Hook] = field(default_factory=list)  # in the order that they are asked
    before_turns: list[Callable[[Session], Awaitable[None]]] = field(default_factory=list)
    after_turns: list[Callable[[Session], Awaitable[None]]] = field(default_factory=list)
    on_trace: list[Callable[[Trace], None]] = field(default_factory=list)

    def clear_callbacks(self) -> None:
        """Break the reference cycles, so that the trial is freed without a garbage collection."""
        self.user, self.world, self.hooks = None, None, []
        self.before_turns, self.after_turns, self.on_trace = [], [], []


class Fixture(ABC):
    """One part of a trial's setup. All trials share it, so their state goes on the `Stage`."""

    def check(self, case: Case, agent: Agent) -> None:  # noqa: B027
        """Raise UsageError, before anything runs, for a case that cannot be set up."""

    def identity(self) -> Any:
        """Return, as JSON data, what must be unchanged for a run to be resumed, or None."""
        return None

    def finish(self) -> list[str]:
        """Clean up after the run, and return warnings about it as a whole."""
        return []

    @abstractmethod
    async def set_up(self, stage: Stage) -> None:
        """Prepare one trial within `stage.timeout`, or raise StageFault."""


class FromWorld(Agent):
    """A placeholder for the agent in a suite whose world provides it."""

    async def open(self, case: Case) -> Session:
        raise StageFault("the suite names no agent, and its world gave none")
