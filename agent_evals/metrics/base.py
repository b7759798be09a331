"""The base classes of the built-in metrics, and helpers for their reasons and evidence."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, ClassVar

from pydantic import PrivateAttr

from agent_evals.core.case import Case
from agent_evals.core.gaps import Basis, Part, Parts
from agent_evals.core.metric import Metric
from agent_evals.core.score import Evidence, Score
from agent_evals.core.trace import Trace
from agent_evals.metrics.function_metric import FunctionMetric

METRIC_FAILED = "metric_failed"  # a key of a score's `details`


class BuiltIn(Metric):
    """A metric of this package. It runs on the event loop, so a sync `score` must not block."""

    rests_on: ClassVar[Parts] = ()
    suite_wide_parameters: ClassVar[tuple[str, ...]] = ()  # each adds an expectation to every case

    _added_for: tuple[str, ...] = PrivateAttr(())  # the expectations that implied it, if not listed

    def has_to_score(self) -> bool:
        """Require a scored case if the user listed this metric to check an expectation."""
        is_listed_check = self.threshold is not None and not self._added_for
        return self.must_score or (is_listed_check and bool(self.expectations()))

    @classmethod
    def _takes_target(cls) -> bool:
        return cls.needs_answer or "answer" in cls.rests_on

    def _needs(self, case: Case) -> Collection[Part]:
        """Return the parts of a trace without which it cannot score this case at all."""
        return self.rests_on

    def _former_fingerprint(self) -> str:
        """Return the fingerprint that the first release stored in its runs and baselines."""
        return self.fingerprint()


class Share(BuiltIn):
    """A metric with a value from 0 to 1, whose threshold is 1 by default."""

    bounds = (0.0, 1.0)

    threshold: float | None = 1.0


class Count(BuiltIn):
    """A metric of an amount, of which less is better. With no threshold it gives no verdict."""

    direction = "lower"
    bounds = (0.0, None)
    finds_faults = True


def former_fingerprint(metric: Metric) -> str:
    """Return the fingerprint that the first release stored for any kind of metric."""
    return (
        metric._former_fingerprint()
        if isinstance(metric, BuiltIn | FunctionMetric)
        else metric.fingerprint()
    )


def verdict_is_off(metric: Metric) -> bool:
    return metric.threshold is None and "threshold" in metric.model_fields_set


def metric_error(reason: str) -> Score:
    """Return the score of a metric or a judge that failed, which says nothing about the trace."""
    return Score(status="error", reason=reason, details={METRIC_FAILED: True})


def unavailable(metric: BuiltIn, reason: str) -> Score:
    """Return the score for a missing figure: an error if there is a threshold, or else a skip."""
    return Score.unavailable(reason) if metric.threshold is None else Score.error(reason)


def tool_basis(parts: Parts, tools: Collection[str]) -> list[Basis]:
    """Return a basis for these parts of the calls to these tools, or none if there is no tool."""
    return [Basis(parts, tools.__contains__)] if tools else []


def prefer_complete(trace: Trace, options: Sequence[list[Basis]]) -> list[Basis]:
    """Choose among the bases of several failures, preferring one with no gap in the trace."""
    last = len(trace.outputs) - 1
    return min(
        options, key=lambda bases: any(b.is_hidden_by(g, last) for b in bases for g in trace.gaps)
    )


def top_level_calls(trace: Trace, indexes: Iterable[int]) -> list[int]:
    """Return the calls that the model chose, without those that a tool made inside itself."""
    return [index for index in indexes if trace.tool_calls[index].parent is None]


def call_label(trace: Trace, index: int) -> str:
    """Name a call for a score's reason, counting from 1."""
    call = trace.tool_calls[index]
    return f"call {index + 1} {call}" + (f" by {call.agent}" if call.agent else "")


def call_evidence(trace: Trace, index: int, text: str, **more: Any) -> Evidence:
    return Evidence(text=text, call=index, turn=trace.tool_calls[index].turn, **more)


def join_reasons(parts: Iterable[str], limit: int = 8) -> str:
    """Join the first few reasons into one, and count the others."""
    items = list(parts)
    rest = f"; and {len(items) - limit} more" if len(items) > limit else ""
    return "; ".join(items[:limit]) + rest
