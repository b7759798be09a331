"""What a fork is: a recorded trial, and the steps to change in it."""

from collections.abc import Sequence
from dataclasses import dataclass

from agent_evals.core.trace import Edit, Trace, delegated_to


@dataclass(frozen=True)
class Fork:
    """One rerun of a case, which follows `record` until all its edits are made.

    Attributes:
        case_id: The id of the case.
        record: The trace of an earlier trial of it.
        edits: What to change. The agent goes on live after the last, or with none from the start.
        trial: The number of that trial, which sets the style of a simulated user.
    """

    case_id: str
    record: Trace
    edits: Sequence[Edit]
    trial: int = 0


def handoff_tools(trace: Trace) -> set[str]:
    """Return the tools that passed on control, or ran a sub-agent and gave back its answer.

    A fork runs these, and stops one that goes to act on a file, a process or the network.
    """
    return {
        call.name
        for call in trace.tool_calls
        if call.handoff
        or any(
            delegated_to(call, member) and (member.returned or "") in (call.result or "")
            for member in trace.members
        )
    }
