"""Build metrics from their names in a suite, and write them back as such."""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any

from agent_evals.core.errors import UsageError, unknown
from agent_evals.core.metric import Metric
from agent_evals.core.models import validated
from agent_evals.metrics.base import BuiltIn
from agent_evals.metrics.bridged.base import Bridged
from agent_evals.metrics.bridged.building import by_name, from_object, library_of
from agent_evals.metrics.bridged.table import BRIDGED_METRICS
from agent_evals.metrics.function_metric import metric
from agent_evals.metrics.scoring import Composite

_KNOWN: dict[str, type[Metric]] = {}


def register(classes: Iterable[type[Metric]]) -> None:
    """Let suites name these metrics."""
    _KNOWN.update((cls.kind(), cls) for cls in classes)


def known_metrics() -> dict[str, type[Metric]]:
    return _KNOWN


def split_spec(spec: Any) -> tuple[Any, dict[str, Any]]:
    """Split `name` or `{name: {parameters}}` into the name and its parameters."""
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
        if source in BRIDGED_METRICS:
            return by_name(source, parameters)
        if source not in known_metrics():
            raise UsageError(unknown("metric", source, [*known_metrics(), *BRIDGED_METRICS]))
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
    """Return how a suite would write a built-in metric, or None for a user's own."""
    if isinstance(chosen, Bridged):
        return chosen.spec()
    if type(chosen) is not known_metrics().get(chosen.kind()):
        return None
    if isinstance(chosen, Composite) and None in map(to_spec, chosen.members()):
        return None
    named = {"name": chosen.name} if chosen.name != chosen.kind() else {}
    return {chosen.kind(): {**named, **chosen.parameters()}}


def is_external(chosen: Metric) -> bool:
    """Return whether a user or another library wrote the metric, so that it may read anything."""
    return isinstance(chosen, Bridged) or not isinstance(chosen, BuiltIn)


def may_ask_judge(chosen: Metric) -> bool:
    return is_external(chosen) or chosen.measured_by() == "judge"
