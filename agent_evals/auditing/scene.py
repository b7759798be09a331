"""What the whole run tells of the agent, from which believable faults are made."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from agent_evals.core.metric import Metric
from agent_evals.core.score import Result
from agent_evals.core.trace import ToolCall
from agent_evals.metrics.comparing.tool_names import is_listed
from agent_evals.metrics.scoring import leaves
from agent_evals.traces.schemas import Schema

KEPT = 200  # calls of one tool


class Scene:
    def __init__(
        self,
        results: Sequence[Result],
        metrics: Sequence[Metric],
        tools: list[str],
        read_only: Sequence[str],
    ) -> None:
        of_calls = [m for m in leaves(metrics) if "world" not in m.expectations()]
        self._read_only = {
            *read_only,
            *(name for m in of_calls for name in _listed(m, "read_only")),
        }
        self._ignored = {name for m in of_calls for name in _listed(m, "ignore")}
        self._handoffs: set[str] = set()
        self.schemas: dict[str, Schema] = {name: {} for name in tools}
        self.calls: dict[str, list[ToolCall]] = defaultdict(list)
        self.answers = sorted(
            {(r.case_id, r.trace.output or "") for r in results if r.trace.output}
        )
        for trace in (result.trace for result in results):
            self.schemas |= trace.tools
            self._read_only.update(trace.read_only)
            self._handoffs.update(call.name for call in trace.tool_calls if call.handoff)
            for call in trace.tool_calls:
                if not call.failed and isinstance(call.args, dict) and not call.parent:
                    self.schemas.setdefault(call.name, {})
                    self.calls[call.name] += [call] if len(self.calls[call.name]) < KEPT else []

    def writes(self, tool: str) -> bool:
        """Return whether the tool may change state: any does that is not said to be read-only."""
        return not (tool in self._handoffs or is_listed(tool, self._read_only))

    @property
    def knows_read_only(self) -> bool:
        return bool(self._read_only)

    def ignores(self, tool: str) -> bool:
        return is_listed(tool, self._ignored)


def _listed(metric: Metric, parameter: str) -> list[Any]:
    given = getattr(metric, parameter, None)
    return given if isinstance(given, list) else []
