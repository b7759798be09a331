"""The checks that expectations imply. Listing metrics adds to them, and switches none off."""

import re
from collections.abc import Collection
from typing import Any

from agent_evals.core.case import Expected
from agent_evals.core.errors import UsageError, unknown
from agent_evals.core.metric import Metric, Sample, target_of
from agent_evals.core.score import Score
from agent_evals.core.trace import Trace
from agent_evals.metrics.answers.checks import ExactMatch
from agent_evals.metrics.base import BuiltIn, verdict_is_off
from agent_evals.metrics.behaviour.members import MemberMetric
from agent_evals.metrics.registry import build, known_metrics
from agent_evals.metrics.rubric import Rubric

# The built-in metrics that check each expectation in full. The first is added if none is listed.
CHECKS = {
    "output": ("exact_match", "quality"),
    "behavior": ("criteria",),
    "key_points": ("criteria",),
    "tool_calls": ("tool_correctness", "final_state"),
    "required_tools": ("required_tools",),
    "forbidden_tools": ("required_tools",),
    "must_include": ("includes",),
    "must_not_include": ("excludes",),
    "schema": ("json_schema",),
    "required_fields": ("json_schema",),
    "rules": ("rules",),
    "contexts": ("context_recall",),
    "nodes": ("node_path",),
    "agents": ("agent_path",),
    "max_steps": ("steps",),
    "remembers": ("knowledge_retention",),
    "state": ("final_state",),
    "store": ("final_state",),
    "world": ("final_state",),
    "interrupts": ("interrupts",),
}
# A metric that is limited to one member counts as the full check of these expectations, since
# the case then describes that member's path rather than the whole run's.
_PATHS = ("nodes", "agents", "interrupts")


class ProseReference(ExactMatch):
    """Passes an answer that equals a reference in prose. Only a judge could grade other words."""

    @classmethod
    def kind(cls) -> str:
        return ExactMatch.kind()

    def score(self, sample: Sample) -> Score:
        score = super().score(sample)
        if score.value != 0:
            return score
        return Score.error(
            "only a judge can compare the answer with expected.output; name one, or write "
            "`ignore_expected: [output]` to use it for the retrieval metrics alone"
        )


def with_implied(
    listed: list[Metric], stated: Collection[str], ignored: Collection[str], judge: Any
) -> list[Metric]:
    """Return the listed metrics and a check for each stated expectation, bound to the judge."""
    if stray := [name for name in ignored if name not in CHECKS]:
        raise UsageError(f"ignore_expected: {unknown('expectation', stray[0], CHECKS)}")
    chosen = [_bound(each, judge) for each in _with_distinct_names(listed)]
    is_prose = not judge and "contexts" not in stated and any(map(_takes_reference, chosen))
    for field in Expected.model_fields:
        if field in stated and field not in ignored and not any(_checks(m, field) for m in chosen):
            kind = "quality" if field == "output" and judge else CHECKS[field][0]
            is_taken = any(each.name == kind for each in chosen)
            source = ProseReference if field == "output" and is_prose else kind
            added = build(source, {"name": f"expected_{field}"} if is_taken else {})
            hint = f". It is there for expected.{field}, which `ignore_expected` can turn off"
            chosen.append(check := _bound(added, judge, hint))
            assert isinstance(check, BuiltIn)
            check._added_for = tuple(f for f in CHECKS if kind in CHECKS[f] and f in stated)
    _check_names(chosen)
    return chosen


def implied_by_trace(trace: Trace) -> set[str]:
    """Return `world` for a trial that ran in one: a case that names no change expects none."""
    return {"world"} if trace.end_state and trace.end_state.world is not None else set()


def _checks(metric: Metric, field: str) -> bool:
    """Return whether a trial that misses this expectation fails the metric."""
    if isinstance(metric, Rubric):
        required = (part.metric for part in metric.dimensions.values() if part.required)
        return any(_checks(member, field) for member in required)
    kinds = tuple(known_metrics()[kind] for kind in CHECKS[field])
    is_its_check = isinstance(metric, kinds) and field in metric.expectations()
    is_partial = isinstance(metric, MemberMetric) and metric.agent and field not in _PATHS
    # A prohibition that is checked on another target still has to be checked on the replies.
    is_elsewhere = metric.finds_faults and (target := target_of(metric)) and not target.is_answer
    return is_its_check and not (is_partial or is_elsewhere) and not verdict_is_off(metric)


def _with_distinct_names(listed: list[Metric]) -> list[Metric]:
    """Add its agent or target to the name of a metric that is listed twice: `steps_billing`."""
    names = [each.name for each in listed]
    return [
        each.model_copy(update={"name": f"{each.name}_{scope}"})
        if names.count(each.name) > 1 and (scope := _scope_of(each))
        else each
        for each in listed
    ]


def _scope_of(metric: Metric) -> str | None:
    if target := target_of(metric):
        return "_".join(re.findall(r"\w+", str(target)))
    return metric.agent if isinstance(metric, MemberMetric) else None


def _takes_reference(metric: Metric) -> bool:
    """Return whether the metric compares the retrieved passages with `expected.output`."""
    is_on = not verdict_is_off(metric)
    return is_on and "output" in metric.expectations() and "passages" in (metric.parts() or ())


def _bound(chosen: Metric, judge: Any, hint: str = "") -> Metric:
    try:
        return chosen.bind(judge)
    except ValueError as error:
        raise UsageError(f"{chosen.name}: {error}{hint}") from None


def _check_names(chosen: list[Metric]) -> None:
    names = [each.name for each in chosen]
    if "pass_rate" in names:
        raise UsageError("a metric cannot be named 'pass_rate', which is the run's own")
    for name in names:
        if names.count(name) > 1:
            raise UsageError(f"two metrics are named {name!r}; give one of them another `name`")
