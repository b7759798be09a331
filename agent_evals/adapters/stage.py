"""What stands around the agent in a trial: a world, a simulated user, mocks, a tape."""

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
    """No fault of the agent's, so the case is left unscored. The message says whose it is."""


class Tape:
    """What other fixtures need of a tape. This one records nothing."""

    async def through(self, kind: str, request: Any, ask: Callable[[], Awaitable[Any]]) -> Any:
        """The recorded reply, or else that of `ask`; both are JSON data. May raise StageFault."""
        return await ask()


@dataclass
class Stage:
    """One trial, as its fixtures set it up. They may replace `agent` and `case`."""

    agent: Agent
    case: Case
    number: int  # which of the case's trials this is
    timeout: float | None
    recorder: "Recorder"
    exits: AsyncExitStack  # closed after the session, however the trial ends
    user: Callable[[Dialogue], Awaitable[str | None]] | None = None  # what it says next; None ends
    has_worlds_agent: bool = False
    has_unfinished_work: bool = False  # the agent left some running in the background
    tape: Tape = field(default_factory=Tape)
    hooks: list[Hook] = field(default_factory=list)  # the first is asked first
    before_talk: list[Callable[[Session], Awaitable[None]]] = field(default_factory=list)
    after_talk: list[Callable[[Session], Awaitable[None]]] = field(default_factory=list)
    on_trace: list[Callable[[Trace], None]] = field(default_factory=list)

    def drop_steps(self) -> None:
        """They refer back to the stage, so the whole trial would wait for the garbage collector."""
        self.user, self.hooks = None, []
        self.before_talk, self.after_talk, self.on_trace = [], [], []


class Fixture(ABC):
    """There is one of each for a run. What belongs to a trial, it keeps on that trial's stage."""

    def check(self, case: Case, agent: Agent) -> None:  # noqa: B027
        """Raise UsageError, before anything runs, for what cannot be staged."""

    def identity(self) -> Any:
        """What must be unchanged for a run to be resumed, as JSON data; None if nothing."""
        return None

    def finish(self) -> list[str]:
        """Called when the run has ended. Gives warnings about the run as a whole."""
        return []

    @abstractmethod
    async def set_up(self, stage: Stage) -> None:
        """Raises StageFault if it cannot. It keeps to `stage.timeout` by itself."""


class FromWorld(Agent):
    """Holds the place of the agent in a suite that leaves it to its world."""

    async def open(self, case: Case) -> Session:
        raise StageFault("the suite names no agent, and its world gave none")
