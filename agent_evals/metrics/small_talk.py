"""Find the turns at which a simulated user could have stopped, and only made small talk instead."""

from collections.abc import Iterable, Iterator

from agent_evals.core.case import Case
from agent_evals.core.trace import Message, Trace
from agent_evals.core.usage import Usage
from agent_evals.metrics.answers.checks import ExactMatch, Includes, JsonSchema
from agent_evals.metrics.behaviour.spending import Cost, Tokens
from agent_evals.metrics.behaviour.trajectory import Steps

# These metrics need no model, and their verdict depends on the turn at which a conversation ends.
# The agent is not failed for the user's small talk, so they are tried on the earlier endings too.
CHECKS_OF_THE_END = (Steps, Tokens, Cost, ExactMatch, JsonSchema, Includes)


def earlier_endings(case: Case, trace: Trace) -> Iterator[Trace]:
    """Yield the trace up to each turn but the last by which the agent may have done its job.

    There are none if the user ended the conversation where the case's author meant it to.
    """
    user = case.user
    if user is None or user.replies is not None or trace.ended not in ("user", "max_turns"):
        return
    if trace.ended == "user" and not user.is_played_by_model:
        return
    scripted = (m.turn for m in trace.messages if m.role == "user" and not m.simulated)
    first = max([0, *scripted, *(call.turn for call in trace.tool_calls)])
    can_show_work = trace.tool_calls or case.expected.output or case.expected.must_include
    for turn in range(first, len(trace.outputs) - 1):
        # With nothing else to go by, a question shows that the agent was not done.
        if can_show_work or not (trace.outputs[turn] or "").rstrip().endswith(("?", "？")):
            yield _up_to(trace, turn)


def _up_to(trace: Trace, turn: int) -> Trace:
    kept = {
        name: [item for item in getattr(trace, name) if item.turn <= turn]
        for name in ("messages", "visits", "members")
    }
    nodes = [visit.node for visit in kept["visits"]] or trace.nodes
    view = trace.model_copy(update={**kept, "nodes": nodes, "outputs": trace.outputs[: turn + 1]})
    view.usage = _usage_up_to(turn, trace.usage, trace.messages)
    for place, member in enumerate(view.members):
        own = (message for message in trace.messages if (message.member or 0) == member.id)
        usage = _usage_up_to(turn, member.usage, own)
        view.members[place] = member.model_copy(update={"usage": usage})
    return view


def _usage_up_to(turn: int, usage: Usage, messages: Iterable[Message]) -> Usage:
    """Return the usage of the replies up to a turn, or all of it if they cannot be told apart.

    A trace keeps each model's requests in order, but does not say which model gave a reply.
    """
    turns = {m.step: m.turn for m in messages if m.role == "assistant" and m.step is not None}
    for model in usage.models:
        requests = usage.requests_to(model) or []
        if len(requests) == usage.model_calls == len(turns):
            earlier = Usage()
            for tokens in requests[: sum(each <= turn for each in turns.values())]:
                earlier.record(model, tokens)
            return earlier
    return usage
