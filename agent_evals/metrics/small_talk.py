"""Find the turns at which a simulated user could have stopped, and only made small talk instead."""

from collections.abc import Iterator

from agent_evals.core.case import Case
from agent_evals.core.trace import Trace
from agent_evals.metrics.answers.checks import ExactMatch, Includes, JsonSchema
from agent_evals.metrics.behaviour.trajectory import Steps

# These metrics need no model, and their verdict depends on the turn at which a conversation ends.
# The agent is not failed for the user's small talk, so they are tried on the earlier endings too.
CHECKS_OF_THE_END = (Steps, ExactMatch, JsonSchema, Includes)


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
    return trace.model_copy(update={**kept, "nodes": nodes, "outputs": trace.outputs[: turn + 1]})
