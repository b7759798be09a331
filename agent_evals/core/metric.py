"""The base class of metrics, and the sample that they score."""

import re
from abc import abstractmethod
from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from pydantic import ConfigDict, model_validator

from agent_evals.core.case import Case
from agent_evals.core.gaps import Basis, Parts
from agent_evals.core.models import Strict
from agent_evals.core.score import Score
from agent_evals.core.targets import Target
from agent_evals.core.trace import Trace
from agent_evals.core.values import digest, plain

Direction = Literal["higher", "lower"]
Measurement = Score | bool | float

ROUNDING = 1e-9


@dataclass(frozen=True)
class Sample:
    """What a metric is given to score.

    Attributes:
        case: The case, with its expectations.
        trace: What the agent did.
        judge: The run's `Judge`, or None if it has none.
    """

    case: Case
    trace: Trace
    judge: Any = None


class Metric(Strict):
    """The base class of metrics. Subclass it to write a metric that has parameters.

    Declare the parameters as pydantic fields, and implement `score`. A metric is frozen and keeps
    no state between cases. For one without parameters, `@metric` is shorter.

    Attributes:
        name: The name of its score in results and gates. By default, the metric's own.
        threshold: The worst value that passes. With None, a number gives no verdict.
        target: What it is given in place of the answer, such as `{"file": "/report.md"}`.
        version: Class variable. Raise it when the same input would get another score.
        direction: Class variable. Whether "higher" or "lower" values are better.
        bounds: Class variable. The lowest and highest possible value, or None for no limit.
        reads: Class variable. The fields of `Expected` that the metric checks.
        needs_answer: Class variable. Whether the metric needs the agent's answer.
        rests_on: Class variable. The other parts of the trace that its score depends on, such as
            "calls". With None, the metric is given only the parts that have no gap.
        finds_faults: Class variable. Whether it fails only for something that it found, as a
            prohibition or a limit does. Such a failure stands whatever else the trace lacks.
        must_score: Class variable. Whether a run in which it scores no case is inconclusive.
    """

    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True)

    key_kind = "parameter"

    version: ClassVar[int] = 1
    direction: ClassVar[Direction] = "higher"
    bounds: ClassVar[tuple[float | None, float | None]] = (None, None)
    reads: ClassVar[tuple[str, ...]] = ()
    needs_answer: ClassVar[bool] = False
    rests_on: ClassVar[Parts | None] = None
    finds_faults: ClassVar[bool] = False
    must_score: ClassVar[bool] = False

    name: str = ""
    threshold: float | None = None
    target: Target | None = None

    def model_post_init(self, context: Any, /) -> None:
        self.__dict__["name"] = self.name or self.kind()

    @model_validator(mode="after")
    def _reachable_threshold(self) -> "Metric":
        low, high = self.bounds
        if self.threshold is not None and low is not None and self.threshold < low:
            raise ValueError(f"threshold {self.threshold:g} is below the least value, {low:g}")
        if self.threshold is not None and high is not None and self.threshold > high:
            raise ValueError(f"threshold {self.threshold:g} is above the greatest value, {high:g}")
        return self

    @model_validator(mode="after")
    def _target_can_be_read(self) -> "Metric":
        if target_of(self) and not self._takes_target():
            raise ValueError("it does not read the answer, so it takes no `target`")
        return self

    @classmethod
    def _takes_target(cls) -> bool:
        return True

    @classmethod
    def kind(cls) -> str:
        """Return the metric's name in a suite file: the class's name in snake case."""
        return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", cls.__name__).lower()

    @abstractmethod
    def score(self, sample: Sample) -> Measurement | Awaitable[Measurement]:
        """Measure one trial. It may be written with `def` or `async def`.

        Args:
            sample: The case, the trace and the judge.

        Returns:
            A `Score`, a bool (which is the verdict) or a number (which `threshold` judges). An
            exception becomes a score with the status "error".
        """

    def parts(self) -> Parts | None:
        """Return the parts of a trace that this instance depends on. By default, `rests_on`."""
        return self.rests_on

    def basis(self, sample: Sample, score: Score) -> list[Basis]:
        """Return what must be complete in the trace for a score of this metric to stand.

        Args:
            sample: What was scored.
            score: The score that the metric gave it.
        """
        if self.finds_faults and score.passed is False:
            return []
        parts = self.parts() or ()
        return [Basis((*parts, "answer") if self.needs_answer else parts)]

    def check(self, case: Case) -> None:
        """Check a case before any agent runs. By default, every case is accepted.

        Args:
            case: The case to check.

        Raises:
            ValueError: The case has an expectation that this metric cannot score.
        """

    def bind(self, judge: Any) -> "Metric":
        """Return the metric as it will run with this judge. By default, that is the metric itself.

        Args:
            judge: The run's `Judge`, or None.

        Raises:
            ValueError: The metric cannot run with it, or without one.
        """
        return self

    def measured_by(self) -> str | None:
        """Return the name of the engine to show beside the score, such as "judge", or None."""
        return None

    def expectations(self) -> tuple[str, ...]:
        """Return the fields of `Expected` that this instance checks. By default, `reads`."""
        return self.reads

    def better(self) -> Direction:
        """Return whether "higher" or "lower" values are better. By default, `direction`."""
        return self.direction

    def has_to_score(self) -> bool:
        """Return whether scoring no case makes a run inconclusive. By default, `must_score`."""
        return self.must_score

    def meets(self, value: float, threshold: float) -> bool:
        """Return whether a value is at least as good as a threshold, allowing for rounding.

        Args:
            value: The measurement.
            threshold: The worst value that passes.
        """
        if self.better() == "higher":
            return value >= threshold - ROUNDING
        return value <= threshold + ROUNDING

    def parameters(self) -> dict[str, Any]:
        """Return the parameters that differ from their defaults, as JSON data.

        Defaults are left out so that adding a parameter does not change stored fingerprints.
        """
        fields = type(self).model_fields
        return {
            key: plain(value)
            for key, value in self
            if key != "name" and not fields[key].exclude and value != fields[key].default
        }

    def fingerprint(self) -> str:
        """Return a hash of what decides the scores. Two runs are compared only if it is equal."""
        return digest([self.kind(), self.version, self.parameters()])


def target_of(metric: Metric) -> Target | None:
    """Return a metric's target. A user's class may have a parameter of its own by that name."""
    return metric.target if isinstance(metric.target, Target) else None
