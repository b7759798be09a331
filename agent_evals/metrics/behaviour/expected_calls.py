"""Which expected and actual calls the tool metrics compare, and which extra calls are harmless."""

from collections.abc import Collection

from agent_evals.core.case import Case, ExpectedCall
from agent_evals.core.metric import Sample
from agent_evals.core.models import Strings
from agent_evals.core.trace import ToolCall, Trace
from agent_evals.metrics.base import Share
from agent_evals.metrics.comparing.tool_names import is_listed
from agent_evals.metrics.toolset import UsesReadOnly


def is_plain_handoff(call: ToolCall, expected_tools: Collection[str]) -> bool:
    """Whether the call only hands off. An expected tool that takes arguments may do work too."""
    return call.handoff and not (call.args and call.name in expected_tools)


def _is_open_conversation(case: Case, trace: Trace) -> bool:
    """Whether the user's messages depend on the agent's replies: simulated, or from a log."""
    return case.user is not None or (not case.turns and trace.turn_count() > 1)


def _user_gave_arguments(call: ExpectedCall, trace: Trace) -> bool:
    """Whether the call has plain values as arguments, and the user's messages hold them all."""
    said = "\n".join(m.content for m in trace.messages if m.role == "user").casefold()
    values = [value for value in (call.args or {}).values() if isinstance(value, str | int)]
    return bool(values) and all(str(value).casefold() in said for value in values)


class ExpectedCallsMetric(Share, UsesReadOnly):
    reads = ("tool_calls",)

    ignore: Strings = []

    def _is_ignored(self, tool: str) -> bool:
        return is_listed(tool, self.ignore)

    def _is_ordered(self) -> bool:
        return False

    def _made(self, trace: Trace) -> list[int]:
        return [j for j, call in enumerate(trace.tool_calls) if not self._is_ignored(call.name)]

    def _wanted(self, sample: Sample) -> list[int]:
        """Return the indexes of the expected calls that the agent has to make.

        In an open conversation, which look-ups are needed depends on what the user happens to say.
        The expected ones are then one way of many, and others will do. But an agent that used an
        expected tool must have used it on what the user named.
        """
        case, trace = sample.case, sample.trace
        expected = case.expected.tool_calls or []
        wanted = [i for i, call in enumerate(expected) if not self._is_ignored(call.name)]
        if self._is_ordered() or not self._from_suite() or not _is_open_conversation(case, trace):
            return wanted
        made = [trace.tool_calls[j] for j in self._made(trace)]
        used = {call.name for call in made}
        required = [
            i
            for i in wanted
            if expected[i].status
            or expected[i].node
            or not self._is_read_only(expected[i].name, trace)
            or (expected[i].name in used and _user_gave_arguments(expected[i], trace))
        ]
        looked_up = any(not call.failed and self._is_read_only(call.name, trace) for call in made)
        tools = (*trace.tools, *self._toolset.names)
        # That an agent changed nothing says something only if it could have.
        could_change = not all(self._is_read_only(tool, trace) for tool in tools)
        return required if required or (looked_up and could_change) else wanted

    def _is_harmless(self, call: ToolCall, trace: Trace, expected_tools: Collection[str]) -> bool:
        """Return whether the call costs nothing if it was not expected."""
        return (
            call.parent is not None
            or self._is_read_only(call.name, trace)
            or is_plain_handoff(call, expected_tools)
        )
