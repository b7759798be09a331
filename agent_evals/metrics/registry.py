"""Metrics by name, and the ones that a case's expectations call for."""

import inspect
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

from agent_evals import metrics as built_in
from agent_evals.core.case import Expected
from agent_evals.core.errors import UsageError, unknown
from agent_evals.core.metric import Metric, metric
from agent_evals.core.models import validated
from agent_evals.core.values import count
from agent_evals.metrics.bridged.base import Bridged
from agent_evals.metrics.bridged.building import by_name, from_object, library_of
from agent_evals.metrics.bridged.table import TABLE
from agent_evals.metrics.scoring import leaves
from agent_evals.metrics.text.base import TextMetric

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
    "state": "final_state",
    "store": "final_state",
    "world": "final_state",
    "interrupts": "interrupts",
}
BY_DEFAULT = {
    "tool_calls": "tool_correctness",
    "output": "exact_match",
    "behavior": "criteria",
    "key_points": "criteria",
    "contexts": "context_recall",
    "remembers": "knowledge_retention",
}
_EXACT = ("contexts", "remembers")  # with these, a text metric needs no engine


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
    if library := library_of(source):
        return from_object(source, library, parameters)
    if isinstance(source, str):
        if source in TABLE:
            return by_name(source, parameters)
        if source not in known_metrics():
            raise UsageError(unknown("metric", source, [*known_metrics(), *TABLE]))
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
    if isinstance(chosen, Bridged):
        return chosen.spec()
    if type(chosen) is not known_metrics().get(chosen.kind()):
        return None
    if None in map(to_spec, chosen._members()):
        return None
    named = {"name": chosen.name} if chosen.name != chosen.kind() else {}
    return {chosen.kind(): {**named, **chosen.parameters()}}


def complete(
    listed: list[Metric],
    stating: Mapping[str, int],
    ignored: Collection[str],
    judge: Any,
    cases: int = 0,
) -> tuple[list[Metric], list[str]]:
    """The metrics as they will run, with those that expectations call for, and warnings.

    `stating` counts, of so many `cases`, those that state each expectation.
    """
    fields = [name for name in Expected.model_fields if name != "status"]
    if stray := [name for name in ignored if name not in fields]:
        raise UsageError(f"ignore_expected: {unknown('expectation', stray[0], fields)}")
    chosen, warnings = [_bound(each, judge, "") for each in listed], []
    automatic = ALWAYS if listed else ALWAYS | BY_DEFAULT | ({"output": "quality"} if judge else {})
    for field in fields:
        is_read = any(field in each.expectations() for each in chosen)
        if field not in stating or field in ignored or is_read:
            continue
        if field in automatic:
            hint = f". It is there for expected.{field}, which `ignore_expected` can turn off"
            chosen.append(_bound(build(automatic[field], {}), judge, hint))
        else:
            users = count(stating[field], "case")
            warnings.append(f"no listed built-in metric reads expected.{field} ({users})")
    _check_names(chosen)
    always_exact = {field for field in _EXACT if stating.get(field) == cases}
    if screens := [
        m.name
        + "".join(f" (without expected.{f})" for f in _EXACT if f in m.reads and f in stating)
        for m in leaves(chosen)
        if isinstance(m, TextMetric) and m.only_informs() and not always_exact.intersection(m.reads)
    ]:
        warnings.append(
            f"{', '.join(screens)}: the default lexical engine is a rough screen, so its scores "
            "give no verdict; for one, name a judge, an `engine` or a `threshold`"
        )
    return chosen, warnings


def _bound(chosen: Metric, judge: Any, hint: str) -> Metric:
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
