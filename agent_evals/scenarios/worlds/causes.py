"""Tell after which call each change came, by reading the world whenever no tool is running."""

import inspect
from typing import TYPE_CHECKING

from agent_evals.core.changes import Keys
from agent_evals.core.trace import Trace
from agent_evals.metrics.state.final_state import overlap
from agent_evals.scenarios.worlds.snapshots import Snapshot, changes_between
from agent_evals.scenarios.worlds.world import OpenWorld
from agent_evals.traces.events import ToolEvent

if TYPE_CHECKING:
    from agent_evals.adapters.live.recorder import Recorder

LARGEST_WATCHED = 1_000_000  # bytes of JSON
_PATIENCE = 2  # seconds, for which the agent waits


class ChangeCauses:
    def __init__(self, world: OpenWorld, before: Snapshot, recorder: "Recorder") -> None:
        self._world, self._latest, self._tools = world, before, recorder.events.tools
        self._ended: list[ToolEvent] = []  # since the latest reading
        self._seen: list[tuple[Keys, tuple[ToolEvent, ...]]] = []
        self._gave_up = False
        recorder.after_tool.append(self._after_tool)

    def _after_tool(self, tool: ToolEvent) -> None:
        if tool.tool is None:
            self._ended.append(tool)
        if self._gave_up or any(other.end is None for other in self._tools):
            return
        try:
            taken = self._world.read_soon().result(_PATIENCE)
        except (Exception, SystemExit):  # the reading at the end decides, and reports its own fault
            self._gave_up = True
            return
        if inspect.isawaitable(taken):  # a callback cannot wait for it
            getattr(taken, "close", bool)()
            self._gave_up = True
            return
        self.note(taken, tuple(self._ended))

    def note(self, taken: Snapshot, calls: tuple[ToolEvent, ...] = ()) -> None:
        self._seen += [(change.steps, calls) for change in changes_between(self._latest, taken)]
        self._latest, self._ended = taken, []

    def mark(self, trace: Trace) -> None:
        """A value has the call that changed it last. A row or list has one only if no other did."""
        for change in trace.changes:
            groups = [calls for keys, calls in self._seen if overlap(keys, change.steps)]
            if not isinstance(change.after, dict | list):
                groups = groups[-1:]
            if not all(groups):  # it also changed when no call had run
                continue
            calls = {call for group in groups for call in group}
            if len(calls) == 1:
                change.call = _index_of(next(iter(calls)), trace)
            if change.call is None:
                change.tools = sorted({call.name for call in calls})


def _index_of(tool: ToolEvent, trace: Trace) -> int | None:
    fitting = [
        index
        for index, call in enumerate(trace.tool_calls)
        if (call.name, call.ran_with or call.args) == (tool.name, tool.args)
        and tool.call_id in (None, call.id)
    ]
    return fitting[0] if len(fitting) == 1 else None
