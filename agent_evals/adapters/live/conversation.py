"""All that was noted of one run, in a trial or in production. Its trace is made of this."""

from dataclasses import dataclass, field
from typing import Literal

from agent_evals.adapters.protocol import Reply, Visibility
from agent_evals.core.attachments import Attachment
from agent_evals.core.trace import Interrupt
from agent_evals.traces.events import Events


@dataclass
class ObservedTurn:
    """One turn, as seen from outside the agent."""

    prompt: str
    reply: Reply = field(default_factory=Reply)
    simulated: bool = False  # a simulated user said the prompt
    attachments: list[Attachment] = field(default_factory=list)  # sent with the prompt


@dataclass
class Conversation:
    events: Events
    visibility: Visibility = field(default_factory=Visibility)
    exchanges: list[ObservedTurn] = field(default_factory=list)
    interrupts: list[Interrupt] = field(default_factory=list)
    unused_answers: int = 0
    error: BaseException | None = None
    timed_out_after: float | None = None
    latency: float = 0.0
    ended: Literal["user", "max_turns", "agent"] | None = None  # if the user is simulated
