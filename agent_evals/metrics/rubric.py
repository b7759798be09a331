"""The metric that weighs several others into one score."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from agent_evals.core.metric import ROUNDING, Metric
from agent_evals.core.models import Strict
from agent_evals.core.score import Score
from agent_evals.core.values import digest
from agent_evals.metrics.base import former_fingerprint, join_reasons
from agent_evals.metrics.registry import build, split_spec, to_spec
from agent_evals.metrics.scoring import Composite
from agent_evals.metrics.text.base import TextMetric
from agent_evals.metrics.toolset import Toolset, UsesToolset, with_toolset
from agent_evals.runtime.object_digests import UNVERSIONED

WEIGHT_TOLERANCE = 0.01 + ROUNDING


class Dimension(Strict):
    key_kind = "dimension field"

    metric: Metric
    weight: float = Field(ge=0, le=1)
    required: bool = False

    @field_validator("metric", mode="before")
    @classmethod
    def _built(cls, spec: Any) -> Metric:
        return build(*split_spec(spec))


class Rubric(Composite, UsesToolset):
    """A weighted mean of other metrics.

    Attributes:
        target: The target of each part that reads the answer and has none of its own.
        dimensions: Each part by name, as `{metric, weight, required}`. The weights must add up to
            1. If a `required` part does not pass, the value is 0.
        threshold: The lowest value that passes. With None, the metric gives no verdict.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    bounds = (0.0, 1.0)

    dimensions: dict[str, Dimension] = Field(min_length=1)
    threshold: float | None = 0.9

    @model_validator(mode="after")
    def _weights_add_up(self) -> Self:
        total = sum(dimension.weight for dimension in self.dimensions.values())
        if abs(total - 1) > WEIGHT_TOLERANCE:
            raise ValueError(f"the weights add up to {total:g}, not 1")
        return self

    @model_validator(mode="after")
    def _pass_target_on(self) -> Self:
        for name, part in self.dimensions.items() if self.target else ():
            if part.metric._takes_target() and part.metric.target is None:
                given = {key: getattr(part.metric, key) for key in part.metric.model_fields_set}
                aimed = type(part.metric)(**given | {"target": self.target})
                self.dimensions[name] = part.model_copy(update={"metric": aimed})
        return self

    @classmethod
    def _takes_target(cls) -> bool:
        return True

    def members(self) -> list[Metric]:
        return [dimension.metric for dimension in self.dimensions.values()]

    def _with_members(self, change: Callable[[Metric], Metric]) -> Self:
        dimensions = {
            name: part.model_copy(update={"metric": change(part.metric)})
            for name, part in self.dimensions.items()
        }
        return self.model_copy(update={"dimensions": dimensions})

    def bind(self, judge: Any) -> Metric:
        bound = self._with_members(lambda member: member.bind(judge))
        for name, part in bound.dimensions.items():
            if isinstance(part.metric, TextMetric) and part.metric.only_informs():
                raise ValueError(f"{name} gives no verdict by default; name a judge or an `engine`")
        return bound

    def _with_toolset(self, toolset: Toolset) -> Self:
        return self._with_members(lambda member: with_toolset(member, toolset))

    def parameters(self) -> dict[str, Any]:
        dimensions = {
            name: {"metric": to_spec(d.metric), "weight": d.weight, "required": d.required}
            for name, d in self.dimensions.items()
        }
        return {"dimensions": dimensions, "threshold": self.threshold}

    def fingerprint(self) -> str:
        members = [member.fingerprint() for member in self.members()]
        mark = UNVERSIONED if any(each.startswith(UNVERSIONED) for each in members) else ""
        return mark + digest([super().fingerprint(), members])

    def _former_fingerprint(self) -> str:
        """Use current fingerprints for text metrics: a rubric's score hides which engine ran."""
        members = [
            m.fingerprint() if m.measured_by() else former_fingerprint(m) for m in self.members()
        ]
        return digest([super().fingerprint(), members])

    def _dimensions_to_score(self) -> list[str]:
        """Return the names of the dimensions that must score at least one case."""
        return [name for name, part in self.dimensions.items() if part.metric.has_to_score()]

    def combine(self, scores: Sequence[Score]) -> Score:
        parts = dict(zip(self.dimensions, scores, strict=True))
        earned = {
            name: _earned(self.dimensions[name].metric, score) for name, score in parts.items()
        }
        measured = {name: share for name, share in earned.items() if share is not None}
        missed = [name for name in measured if self._is_missed(name, parts[name], measured[name])]
        lacking = [
            f"{name}: {_why_not(score)}"
            for name, score in parts.items()
            if name not in measured
            and (score.status != "skipped" or self.dimensions[name].required)
        ]
        weight = sum(self.dimensions[name].weight for name in measured)
        if lacking and not missed:
            return Score.error(join_reasons(lacking))
        if not weight and not missed:
            return Score.skipped("no dimension applies to the case")
        total = sum(self.dimensions[name].weight * share for name, share in measured.items())
        reasons = [f"the required dimension {name} was missed" for name in missed] + [
            f"{name} {share:.2f}" + (f" ({parts[name].reason})" if share < 1 else "")
            for name, share in measured.items()
        ]
        return Score(
            value=0 if missed else min(total / weight, 1),
            passed=False if missed else None,
            reason=join_reasons(reasons),
            evidence=[e for name in measured if measured[name] < 1 for e in parts[name].evidence],
            details={"dimensions": self._breakdown(parts, earned)},
        )

    def _is_missed(self, name: str, score: Score, share: float) -> bool:
        """Return whether a required dimension failed, by its verdict or the rubric's threshold."""
        met = self.meets(share, self.threshold or 1) if score.passed is None else score.passed
        return self.dimensions[name].required and not met

    def _breakdown(
        self, parts: Mapping[str, Score], earned: Mapping[str, float | None]
    ) -> dict[str, Any]:
        return {
            name: {
                "score": earned[name],
                "weight": dimension.weight,
                "required": dimension.required,
                "status": parts[name].status,
                "reason": parts[name].reason,
            }
            for name, dimension in self.dimensions.items()
        }


def _earned(metric: Metric, score: Score) -> float | None:
    """Return a dimension's credit: a share as it is, and an amount as 0 or 1 by its threshold."""
    if score.value is None:
        return None
    is_share = metric.bounds == (0, 1) or (metric.bounds == (None, None) and 0 <= score.value <= 1)
    if is_share and metric.better() == "higher":
        return score.value
    if score.passed is not None:
        return float(score.passed)
    return 1 - score.value if metric.bounds == (0, 1) else None


def _why_not(score: Score) -> str:
    if score.value is None:
        return score.reason
    return f"{score.value:g} is no share from 0 to 1, so the metric needs a threshold"
