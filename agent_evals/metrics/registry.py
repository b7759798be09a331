"""Metrics by name, and the ones that a case's expectations call for."""

import inspect
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Any

from agent_evals import metrics as built_in
from agent_evals.core.case import Case, Expected
from agent_evals.core.errors import UsageError, unknown
from agent_evals.core.metric import FunctionMetric, Metric, metric
from agent_evals.core.models import validated
from agent_evals.core.values import count
from agent_evals.metrics.scoring import Composite

# Hard rules are checked whatever the suite lists; references only if it lists nothing.
ALWAYS = {
    "required_tools": "required_tools",
    "forbidden_tools": "required_tools",
    "must_include": "includes",
    "must_not_include": "excludes",
    "schema": "json_schema",
    "required_fields": "json_schema",
    "rules": "rules",
    "max_steps": "steps",
    "nodes": "node_path",
}
BY_DEFAULT = {
    "tool_calls": "tool_correctness",
    "output": "exact_match",
}


@cache
def known_metrics() -> dict[str, type[Metric]]:
    classes = [getattr(built_in, name) for name in built_in.__all__]
    return {cls.kind(): cls for cls in classes}


def split_spec(spec: Any) -> tuple[Any, dict[str, Any]]:
    """`name` or `{name: {parameters}}`, as the name and its parameters."""
    if not isinstance(spec, Mapping):
        return spec, {}
    if len(spec) != 1:
        raise UsageError(
            f"a metric is a name or `name: {{parameters}}`, got the keys {list(spec)}; "
            "are its parameters indented under the name?"
        )
    ((name, parameters),) = spec.items()
    if parameters is not None and not isinstance(parameters, Mapping):
        raise UsageError(f"{name}: parameters are a mapping, such as {{threshold: {parameters!r}}}")
    return name, dict(parameters or {})


def build(source: Any, parameters: Mapping[str, Any]) -> Metric:
    """Make a metric of a built-in name, a Metric, a Metric class or a function."""
    if isinstance(source, str):
        if source not in known_metrics():
            raise UsageError(unknown("metric", source, known_metrics()))
        source = known_metrics()[source]
    if inspect.isclass(source) and issubclass(source, Metric):
        return validated(source, parameters, source.kind())
    if not isinstance(source, Metric) and not callable(source):
        raise UsageError(f"a metric is a name, a Metric or a function, got {source!r:.60}")
    made = source if isinstance(source, Metric) else metric(source)
    if not parameters:
        return made
    given = {key: getattr(made, key) for key in made.model_fields_set}
    return validated(type(made), given | dict(parameters), made.name)


def to_spec(chosen: Metric) -> dict[str, Any] | None:
    """How a suite would name a built-in metric; None for a user's own."""
    if type(chosen) is not known_metrics().get(chosen.kind()):
        return None
    if isinstance(chosen, Composite) and None in map(to_spec, chosen.members()):
        return None
    named = {"name": chosen.name} if chosen.name != chosen.kind() else {}
    return {chosen.kind(): {**named, **chosen.parameters()}}


def complete(
    listed: list[Metric], cases: Sequence[Case], ignored: Collection[str]
) -> tuple[list[Metric], list[str]]:
    """Add the metrics that expectations call for; warn of expectations that none reads."""
    fields = [name for name in Expected.model_fields if name != "status"]
    if stray := [name for name in ignored if name not in fields]:
        raise UsageError(f"ignore_expected: {unknown('expectation', stray[0], fields)}")
    stating: dict[str, list[Case]] = {}
    for case in cases:
        for field in case.expectations().difference(ignored):
            stating.setdefault(field, []).append(case)
    chosen, warnings = list(listed), []
    automatic = ALWAYS if listed else ALWAYS | BY_DEFAULT
    for field in fields:
        if field not in stating or any(field in each.expectations() for each in chosen):
            continue
        if field in automatic:
            chosen.append(build(automatic[field], {}))
        elif field in BY_DEFAULT or any(isinstance(each, FunctionMetric) for each in listed):
            users = count(len(stating[field]), "case")
            warnings.append(f"no listed built-in metric reads expected.{field} ({users})")
        else:
            raise UsageError(
                f"{stating[field][0].origin}: no metric reads expected.{field}; "
                "add one of your own, or name it in `ignore_expected`"
            )
    _check_names(chosen)
    return chosen, warnings


def _check_names(chosen: list[Metric]) -> None:
    names = [each.name for each in chosen]
    for name in names:
        if names.count(name) > 1:
            raise UsageError(f"two metrics are named {name!r}; give one of them another `name`")
