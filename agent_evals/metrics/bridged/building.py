"""Build a ragas or deepeval metric from its name, or from an object of that library."""

import inspect
import re
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any

from agent_evals.adapters.ragas_deepeval import import_extra
from agent_evals.core.errors import UsageError, unknown
from agent_evals.core.models import validated
from agent_evals.metrics.bridged.base import Bridged
from agent_evals.metrics.bridged.deepeval import DeepevalMetric
from agent_evals.metrics.bridged.ragas import RagasMetric
from agent_evals.metrics.bridged.table import BRIDGED_METRICS, KnownMetric

_BRIDGES: dict[str, type[DeepevalMetric | RagasMetric]] = {
    "deepeval": DeepevalMetric,
    "ragas": RagasMetric,
}
_HOMES = {"deepeval": "deepeval.metrics", "ragas": "ragas.metrics.collections"}


def library_of(thing: Any) -> str | None:
    packages = (kind.__module__.partition(".")[0] for kind in type(thing).__mro__)
    return next((package for package in packages if package in _BRIDGES), None)


def by_name(named: str, parameters: Mapping[str, Any]) -> Bridged:
    library, entry = named.partition(".")[0], BRIDGED_METRICS[named]
    options = dict(parameters)
    name, target = options.pop("name", named), options.pop("target", None)
    takes = inspect.signature(getattr(import_extra(_HOMES[library]), entry.their_class)).parameters
    known = {*takes, "threshold"}
    if entry.family == "conversation":
        known.add("role")
    known -= {"llm", "model", "kwargs"}
    if stray := [key for key in options if key not in known]:
        raise UsageError(f"{named}: {unknown('parameter', stray[0], known)}")
    try:
        theirs = _BRIDGES[library].make(entry, name, options)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{named}: {error}") from None
    threshold = options.pop("threshold", theirs.threshold if library == "deepeval" else None)
    fields = {"theirs": theirs, "entry": entry, "named": named, "options": options}
    shared = {"name": name, "threshold": threshold, "target": target}
    return validated(_BRIDGES[library], shared | fields, named)


def from_object(theirs: Any, library: str, parameters: Mapping[str, Any]) -> Bridged:
    import_extra(library)
    kind = type(theirs).__name__
    listed = (
        (named, entry)
        for named, entry in BRIDGED_METRICS.items()
        if named.startswith(library) and entry.their_class == kind
    )
    label = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", kind.removesuffix("Metric")).lower()
    name, entry = next(listed, (f"{library}.{label}", KnownMetric(kind)))
    if isinstance(own := getattr(theirs, "name", None), str) and own:
        name = f"{library}.{own}"
    threshold = None
    if library == "deepeval":
        threshold, entry = theirs.threshold, replace(entry, lower_is_better=_prefers_less(theirs))
    fields = {"name": name, "threshold": threshold, "theirs": theirs, "entry": entry}
    return validated(_BRIDGES[library], fields | dict(parameters), name)


def _prefers_less(theirs: Any) -> bool:
    """Return whether lower is better for a deepeval metric, by probing its verdict."""

    def succeeds(score: float) -> bool:
        probe = copy(theirs)
        probe.score, probe.threshold, probe.error = score, 0.5, None
        return bool(probe.is_successful())

    try:
        return succeeds(0) and not succeeds(1)
    except AttributeError:  # it gives the verdict that its last measurement stored
        return False
