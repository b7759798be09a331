"""`@metric`, which makes a metric of a function."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, overload

from pydantic import Field

from agent_evals.core.gaps import Part, Parts
from agent_evals.core.metric import Direction, Metric, Sample
from agent_evals.core.models import as_list, validated
from agent_evals.core.values import digest
from agent_evals.runtime.object_digests import (
    UNVERSIONED,
    captured_digest,
    digest_before_runs,
    source_of,
)


class FunctionMetric(Metric):
    """A user's function as a metric. Calling it calls the function."""

    function: Callable[[Sample], Any] = Field(exclude=True)
    prefers: Direction = "higher"
    depends_on: Parts | None = Field(None, exclude=True)
    own_version: int | str | None = Field(None, exclude=True)

    def score(self, sample: Sample) -> Any:
        return self.function(sample)

    __call__ = score

    def better(self) -> Direction:
        return self.prefers

    def parts(self) -> Parts | None:
        return self.depends_on

    def bind(self, judge: Any) -> Metric:
        """Return a copy that looks at the function's values anew, as they may have been changed."""
        bound = self.model_copy()
        vars(bound).pop("_captured", None)
        return bound

    def fingerprint(self) -> str:
        code = source_of(self.function) if self.own_version is None else [self.own_version]
        described = [self.name, code, self.parameters()]
        mark = UNVERSIONED if self._captured.startswith(UNVERSIONED) else ""
        return mark + digest([*described, self._captured] if self._captured else described)

    def captured(self) -> str:
        """Return a digest of the values that the function holds now."""
        return captured_digest(self.function, has_version=self.own_version is not None)

    def _former_fingerprint(self) -> str:
        if self._captured.startswith(UNVERSIONED):
            return self.fingerprint()
        return digest([self.name, source_of(self.function), self.parameters()])

    @cached_property
    def _captured(self) -> str:
        """Hash the function's captured values once, so that running it changes no fingerprint."""
        return digest_before_runs(self.captured())


@overload
def metric(function: Callable[[Sample], Any], /) -> Metric: ...
@overload
def metric(
    *,
    name: str | None = None,
    threshold: float | None = None,
    direction: Direction = "higher",
    rests_on: Sequence[Part] | None = None,
    version: int | str | None = None,
    target: Mapping[str, str] | str | None = None,
) -> Callable[[Callable[[Sample], Any]], Metric]: ...
def metric(
    function: Callable[[Sample], Any] | None = None,
    /,
    *,
    name: str | None = None,
    threshold: float | None = None,
    direction: Direction = "higher",
    rests_on: Sequence[Part] | None = None,
    version: int | str | None = None,
    target: Mapping[str, str] | str | None = None,
) -> Any:
    """Turn a function into a metric. Use it as `@metric` or as `@metric(threshold=0.8)`.

    Args:
        function: Takes a `Sample` and returns a bool, a number or a `Score`. It may be async.
        name: The name of its score in results and gates. By default, the function's name.
        threshold: The worst number that passes. Without it, a number gives no verdict.
        direction: Whether "higher" or "lower" numbers are better.
        rests_on: The parts of the trace that it depends on, such as "answer" and "calls". Without
            this, the function is given only the parts that have no gap.
        version: Identifies the function in place of its source text, and of any library's
            object that it holds. Change it when the same input would get another score.
        target: What it is given as `trace.output`, such as `{"file": "/report.md"}`.

    Returns:
        The metric, or a decorator if no function was given.
    """

    def wrap(function: Callable[[Sample], Any]) -> Metric:
        label = name or getattr(function, "__name__", type(function).__name__)
        given = {"function": function, "name": label, "prefers": direction}
        if threshold is not None:  # an explicit None would turn a bool's verdict off
            given["threshold"] = threshold
        declared = {"depends_on": as_list(rests_on), "target": target}
        return validated(FunctionMetric, given | declared | {"own_version": version}, label)

    return wrap(function) if function else wrap
