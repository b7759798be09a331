"""The turns of one live run, how it ended, and whether an outage spoilt it."""

import re
from dataclasses import dataclass, field
from typing import Literal

from agent_evals.adapters.live.answers import as_text
from agent_evals.adapters.live.recorder import Recorder
from agent_evals.adapters.live.updates import closing_results
from agent_evals.adapters.protocol import Reply, Visibility
from agent_evals.core.attachments import Attachment
from agent_evals.core.errors import describe
from agent_evals.core.trace import Status
from agent_evals.core.values import clip
from agent_evals.runtime.retries import http_status, seconds_to_wait
from agent_evals.traces.events import Events, ModelEvent, ServerError


@dataclass
class ObservedTurn:
    """One turn, as seen from outside the agent."""

    prompt: str
    reply: Reply = field(default_factory=Reply)
    simulated: bool = False  # a simulated user said the prompt
    attachments: list[Attachment] = field(default_factory=list)  # sent with the prompt


@dataclass
class Conversation:
    """Everything that was recorded of one run, in a trial or in production."""

    recorder: Recorder
    visibility: Visibility = field(default_factory=Visibility)
    exchanges: list[ObservedTurn] = field(default_factory=list)
    unused_answers: int = 0
    error: BaseException | None = None
    timed_out_after: float | None = None
    latency: float = 0.0
    ended: Literal["user", "max_turns", "agent"] | None = None  # if the user is simulated

    @property
    def events(self) -> Events:
        return self.recorder.events


# What LangGraph's and LangChain's prebuilt agents say in place of raising.
_APOLOGIES: dict[Status, re.Pattern[str]] = {
    "step_limit": re.compile(
        r"Sorry, need more steps to process this request\.|Model call limits exceeded:"
        r"|(Tool|'.+' tool) call limit reached:"
    ),
    "error": re.compile(r"Model call failed after \d+ attempt"),
}
_LIMIT_ERRORS = ("GraphRecursionError", "ModelCallLimitExceededError", "ToolCallLimitExceededError")


@dataclass(frozen=True)
class Ending:
    status: Status = "ok"
    reason: str | None = None
    error: BaseException | None = None


def ending_of(conversation: Conversation) -> Ending:
    """Return the run's status after its latest turn."""
    error = conversation.error
    if conversation.timed_out_after is not None:
        return Ending("timeout", f"no answer within {conversation.timed_out_after:g} s")
    if any(kind.__name__ in _LIMIT_ERRORS for kind in type(error).__mro__):
        return Ending("step_limit", str(error).split(". ")[0], error)
    if error is not None:
        return Ending("error", describe(error), error)
    if not conversation.exchanges:
        return Ending()
    reply, turn = conversation.exchanges[-1].reply, len(conversation.exchanges) - 1
    if reply.pauses:
        return Ending(
            "interrupted",
            "the agent paused for a person, and `resume` has no answer that lets it go on",
        )
    return _giving_up(reply, conversation.events, turn)


def _giving_up(reply: Reply, events: Events, turn: int) -> Ending:
    """Return the ending of an agent that may have caught a fault and apologised for it."""
    models = [model for model in events.models if model.turn == turn]
    answer, last = reply.answer or "", max(models, key=lambda m: m.end or 0, default=None)
    if any(_wrote(model, answer) for model in reversed(models)):
        return Ending()
    for status, words in _APOLOGIES.items():
        if words.match(answer):
            return Ending(status, answer, last.error if last else None)
    if last and last.error is not None and not _written_before(answer, last, events):
        reason = f"its model failed, and the agent went on without it: {describe(last.error)}"
        return Ending("error", reason, last.error)
    out_of_steps = any(node.out_of_steps for node in events.nodes if node.turn == turn)
    if last and last.requests and out_of_steps and not ends_on_a_result(reply):
        return Ending("step_limit", f"the agent gave up at its last step: {clip(answer, 200)}")
    return Ending()


def _wrote(model: ModelEvent, answer: str) -> bool:
    """Whether the answer holds this reply. A short one, such as a router's, must be all of it."""
    said = model.text_or_arguments
    return bool(said) and (said == answer.strip() or (len(said) >= 20 and said in answer))


def _written_before(answer: str, failed: ModelEvent, events: Events) -> bool:
    """Whether the answer was ready before the model failed at a later job, such as taking notes."""
    ends = [
        node.end or 0
        for node in events.nodes
        if node.turn == failed.turn and any(as_text(v) == answer for _, v in node.update or ())
    ]
    return bool(ends) and min(ends) < failed.start


def ends_on_a_result(reply: Reply) -> bool:
    """Return whether the answer is only the result of the last tool."""
    last = reply.messages[-1] if reply.messages else None
    return bool(closing_results(last)) and as_text(last) == reply.answer


def is_outage(error: BaseException) -> bool:
    """Whether it is a lost connection, a rate limit, a 5xx, or a refused key or account."""
    return seconds_to_wait(error, 0) is not None or http_status(error) in (401, 402, 403, 429)


def outage_of(conversation: Conversation, runs_here: bool) -> BaseException | None:
    """Return the error of a model's provider, or of the agent's server, that spoilt the run."""
    ending, events = ending_of(conversation), conversation.events
    if ending.status == "timeout" and conversation.visibility.lost_contact:
        return ConnectionError("the time ran out after the connection to the server was lost")
    if ending.status == "error" and (error := ending.error) is not None:
        if not runs_here and not isinstance(error, ServerError):
            return error  # the graph did not raise it
        if is_outage(error) and not _is_agents_own(error, events):
            return error
    # The agent may have caught the error, and gone on without that reply.
    for model in events.models:
        if model.error and is_outage(model.error) and not _was_answered_later(model, events):
            return model.error
    return None


def _is_agents_own(error: BaseException, events: Events) -> bool:
    """Whether a tool raised it, or it is a bare timeout or socket error from outside any model."""
    said = describe(error)
    if any(model.error and describe(model.error) == said for model in events.models):
        return False
    from_tool = any(run.error and describe(run.error) == said for run in events.tools)
    return from_tool or isinstance(error, TimeoutError | ConnectionError)


def _was_answered_later(failed: ModelEvent, events: Events) -> bool:
    """Whether a retry or a fallback in the same node got a reply to the same message."""
    return any(
        other.answered
        and other.start > failed.start
        and (other.turn, other.path) == (failed.turn, failed.path)
        and _last_text(other) == _last_text(failed)
        for other in events.models
    )


def _last_text(model: ModelEvent) -> list[object]:
    return [getattr(message, "content", message) for message in model.prompt[-1:]]
