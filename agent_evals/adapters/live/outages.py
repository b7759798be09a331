"""Tell the failure of a server that the agent depends on from a failure of the agent."""

from agent_evals.adapters.live.conversation import Conversation
from agent_evals.adapters.live.ending import ending_of
from agent_evals.core.errors import describe
from agent_evals.runtime.retries import http_status, seconds_to_wait
from agent_evals.traces.events import Events, ModelSpan, ServerError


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


def _was_answered_later(failed: ModelSpan, events: Events) -> bool:
    """Whether a retry or a fallback in the same node got a reply to the same message."""
    return any(
        other.answered
        and other.start > failed.start
        and (other.turn, other.path) == (failed.turn, failed.path)
        and _last_text(other) == _last_text(failed)
        for other in events.models
    )


def _last_text(model: ModelSpan) -> list[object]:
    return [getattr(message, "content", message) for message in model.prompt[-1:]]
