"""Digest the code of a user's metric, so that a baseline notices when it has changed."""

import ast
from collections.abc import Iterable
from pathlib import Path
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from agent_evals.core.metric import Metric
from agent_evals.core.values import attributes_of, digest
from agent_evals.metrics.function_metric import FunctionMetric
from agent_evals.metrics.scoring import Composite, leaf_metrics
from agent_evals.runtime.code_parts import CodeParts, code_held_by, files_of
from agent_evals.runtime.object_digests import Data, digest_before_runs, is_users_code
from agent_evals.runtime.secrets import masked
from agent_evals.runtime.source_files import Function, Source
from agent_evals.runtime.user_files import users_modules


def has_own_code(metric: Metric) -> bool:
    """Return whether a user wrote the metric, and gave it no version to stand for its code."""
    if isinstance(metric, FunctionMetric):
        return metric.own_version is None
    return bool(files_of(type(metric))) and "version" not in vars(type(metric))


class MetricCode(CodeParts):
    """Counts data by its value, which also shows a change in a file that we did not see read."""

    def __init__(self, metric: Metric) -> None:
        leaves = leaf_metrics([metric])
        self._own = [
            m.function if isinstance(m, FunctionMetric) else m for m in leaves if has_own_code(m)
        ]
        self._globals = {names["__file__"]: names for names in users_modules()}
        self._paths: dict[str, tuple[dict[str, Any], list[str]]] = {}
        super().__init__(code_held_by(self._own, with_wrappers=True))
        self.code |= {name: digest_before_runs(found) for name, found in self.values().items()}
        self.code["its parameters"] = digest(_settings(metric))

    def values(self) -> dict[str, str]:
        """Return digests of the data that the metric holds or reads, as it is now."""
        found = {name: _look_up(*place) for name, place in self._paths.items()}
        found["what it holds"] = [_fields(m) if isinstance(m, Metric) else m for m in self._own]
        data = Data(self._own[0])
        return {name: digest([name, data.digest(value)]) for name, value in found.items()}

    def _add_held(self, thing: Any) -> list[tuple[Source, Any]]:
        for each in vars(thing).values() if isinstance(thing, type) else [thing]:
            if type(each) is FunctionType:  # a notebook's cell is no module
                self._globals[each.__code__.co_filename] = each.__globals__
        return super()._add_held(thing)

    def _take_value(self, source: Source, name: ast.Name, reader: Any) -> bool:
        names, path = self._globals.get(source.file, {}), source.path_from(name)
        if name.id not in names or name.id.startswith("__") or source.is_only_a_type(name):
            return False
        for each in code_held_by([value := _look_up(names, path)], with_wrappers=True):
            self._add_held(each)
        kind = type(value)  # `isinstance` would wake a lazy proxy
        if issubclass(kind, type | ModuleType) or (kind is FunctionType and not value.__closure__):
            return False
        self._paths[f"the value of {'.'.join(path)} in {Path(source.file).name}"] = names, path
        (data := Data(self._own[0])).digest(value)
        return not data.is_partial and isinstance(reader, Function | ast.ClassDef)


def code_of_metrics(metrics: Iterable[Metric]) -> dict[str, MetricCode]:
    """Return by name the code of each metric that has some of the user's."""
    return {m.name: MetricCode(m) for m in metrics if any(map(has_own_code, leaf_metrics([m])))}


def _settings(metric: Metric) -> Any:
    """Return what is in a metric's fingerprint, but for the source text of the user's functions."""
    if isinstance(metric, Composite):
        return [Metric.fingerprint(metric), *map(_settings, metric.members())]
    is_text = isinstance(metric, FunctionMetric) and has_own_code(metric)
    return [metric.name, Metric.fingerprint(metric) if is_text else metric.fingerprint()]


def _fields(metric: Metric) -> dict[str, Any]:
    """Return the fields and private attributes that a user's class adds."""
    ours = next(k for k in type(metric).__mro__ if issubclass(k, Metric) and not files_of(k))
    inherited = {*ours.model_fields, *ours.__private_attributes__}
    return {k: v for k, v in attributes_of(metric).items() if k not in inherited and k[:2] != "__"}


def _look_up(value: Any, path: list[str]) -> Any:
    """Follow a path through the user's modules, objects and dictionaries, as far as it leads."""
    for place, key in enumerate(path):
        if issubclass(type(value), dict):
            inside = value if not (place and hasattr(dict, key)) else {}
        else:
            owner = value if issubclass(type(value), type | ModuleType) else type(value)
            inside = (
                attributes_of(value) if owner is SimpleNamespace or is_users_code(owner) else {}
            )
        if key not in inside:
            break
        value = masked({key: item})[key] if type(item := inside[key]) is str else item
    return value
