"""What a suite says about the agent's tools, and the base classes of metrics that use it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from pydantic import PrivateAttr

from agent_evals.core.case import ToolNames
from agent_evals.core.metric import Metric
from agent_evals.core.trace import Trace
from agent_evals.core.values import digest
from agent_evals.metrics.base import BuiltIn
from agent_evals.metrics.comparing.tool_names import is_listed


@dataclass(frozen=True)
class Toolset:
    """The agent's tools, as far as they are known before the run.

    Attributes:
        read_only: The suite's `read_only`, as names or globs.
        names: The tools that the agent is known to have. It may have more.
    """

    read_only: Sequence[str] = ()
    names: Sequence[str] = ()

    def is_read_only(self, tool: str, trace: Trace) -> bool:
        return tool in trace.read_only or is_listed(tool, self.read_only)


class UsesToolset(BuiltIn):
    _toolset: Toolset = PrivateAttr(Toolset())

    def _with_toolset(self, toolset: Toolset) -> Self:
        bound = self.model_copy()
        bound._toolset = toolset
        return bound


class UsesReadOnly(UsesToolset):
    """A metric that treats look-ups differently. Its own `read_only` overrides the suite's."""

    read_only: ToolNames | None = None

    def _is_read_only(self, tool: str, trace: Trace) -> bool:
        if self.read_only is None:
            return self._toolset.is_read_only(tool, trace)
        return is_listed(tool, self.read_only)

    def _from_suite(self) -> Sequence[str]:
        """Return the suite's `read_only`, unless the metric has its own."""
        return self._toolset.read_only if self.read_only is None else ()

    def fingerprint(self) -> str:
        own, names = super().fingerprint(), sorted(self._from_suite())
        return digest([own, names]) if names else own


def with_toolset(metric: Metric, toolset: Toolset) -> Metric:
    """Return the metric as it runs in a suite with these tools."""
    from agent_evals.metrics.rubric import Rubric

    if isinstance(metric, Rubric):
        dimensions = {
            name: part.model_copy(update={"metric": with_toolset(part.metric, toolset)})
            for name, part in metric.dimensions.items()
        }
        return metric.model_copy(update={"dimensions": dimensions})
    return metric._with_toolset(toolset) if isinstance(metric, UsesToolset) else metric
