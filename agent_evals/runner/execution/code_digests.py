"""Hash a run's agent, world and custom metrics, to detect a change before resuming."""

import hashlib
import inspect
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any
from uuid import uuid4

from pydantic import BaseModel

from agent_evals.adapters.private import globals_read_by
from agent_evals.core.metric import Metric
from agent_evals.core.values import digest
from agent_evals.metrics.function_metric import FunctionMetric
from agent_evals.metrics.scoring import leaf_metrics
from agent_evals.runner.loading.imports import load
from agent_evals.runner.planning.plan import Plan
from agent_evals.runtime import user_files
from agent_evals.runtime.object_digests import (
    attributes,
    captured_digest,
    closure_values,
    deep_digest,
    digest_before_runs,
    is_users_code,
    record_digest_changes,
)
from agent_evals.runtime.secrets import masked

VERSION = "the agent's version"  # its name among the objects

_FRAMEWORKS = ("langchain", "langgraph", "deepagents")
# Base classes whose objects hold what earlier calls left, and not how the agent was made.
_STATEFUL = {"BaseCheckpointSaver", "BaseStore", "BaseCache", "BaseRateLimiter"}
_STATEFUL |= {"BaseCallbackHandler", "BaseCallbackManager"}


@dataclass
class Code:
    """Digests of the user's code, taken before anything ran."""

    objects: dict[str, str]  # by name, digests with spaces between them; one match is enough
    files: dict[str, str] = field(default_factory=dict)  # digests by path, each taken once
    accepted: set[Path] = field(default_factory=set)  # runs that are known to be of this code


def code_of(plan: Plan) -> Code:
    """Return the digests of a plan's agent, world and custom metrics.

    An import may build a different object at each start, as when a prompt holds the time. So an
    object that is named by its path also gets a digest of the environment, provided that the files
    which its modules read were tracked.
    """
    environment, objects = digest(masked(dict(os.environ))), {}
    with plan.isolation():
        for name, thing, is_named in _objects(plan):
            found = (walk := ObjectHasher()).digest(thing)
            also = [environment] if is_named and walk.files <= user_files.read else []
            objects[name] = " ".join(dict.fromkeys([found, digest_before_runs(found), *also]))
    return Code(objects)


@contextmanager
def tracking_code(plans: Sequence[Plan]) -> Iterator[list[Code]]:
    """Yield the digests of each plan. State that changes inside the block counts as no edit."""
    metrics = [metric for plan in plans for metric in leaf_metrics(plan.scorer.metrics)]
    functions = [metric.function for metric in metrics if isinstance(metric, FunctionMetric)]

    def digests(codes: Iterable[Code]) -> list[str]:
        objects = (each.split()[0] for code in codes for each in code.objects.values())
        return [*objects, *map(captured_digest, functions)]

    before = digests(codes := list(map(code_of, plans)))
    try:
        yield codes
    finally:
        record_digest_changes(before, digests(map(code_of, plans)))


def _objects(plan: Plan) -> Iterator[tuple[str, Any, bool]]:
    """Yield the name of each object to hash, the object, and whether a path names it."""
    if agent := plan.agent:
        options = agent.options.model_dump(exclude_defaults=True, exclude={"version"})
        if (version := agent.options.version) is not None:
            yield VERSION, str(version), False
        if not agent.runs_here:
            yield (
                "the agent",
                [options, agent.served.digest if hasattr(agent, "served") else ""],
                False,
            )
        elif version is not None:  # it stands for all that the agent holds
            yield "the agent", options, False
        else:
            yield "the agent", [agent.graph, options, agent], plan.source.agent_spec is not None
    if isinstance(world := plan.fixture_spec.world, str):
        yield "the world", load(world, plan.fixture_spec.root).value, True
    elif world:
        yield "the world", world, False
    for metric in plan.scorer.metrics:
        if own := [part for leaf in leaf_metrics([metric]) for part in _own_parts(leaf)]:
            yield f"the {metric.name} metric", own, None not in plan.source.metrics


def _own_parts(metric: Metric) -> list[Any]:
    """Return the user's code in a metric. Its fingerprint covers the plain parameters."""
    given = [value for _, value in metric if callable(value) or is_users_code(type(value))]
    return [type(metric), *given] if is_users_code(type(metric)) else given


class ObjectHasher:
    """Hashes objects by their content, and collects the user's files that define them."""

    def __init__(self) -> None:
        self.files: set[str] = set()

    def digest(self, value: Any) -> str:
        try:
            return deep_digest(value, self._parts)
        except Exception:  # it cannot be identified, so it equals nothing
            self.files.add("")
            return uuid4().hex

    def _parts(self, value: Any) -> Any:
        kind = type(value)
        if issubclass(kind, ModuleType):
            names = object.__getattribute__(value, "__dict__")
            is_own = (file := names.get("__file__")) and user_files.is_users_file(file)
            return _public(names) if is_own else names.get("__name__")
        if kind is FunctionType:
            return self._of_function(value)
        if kind is CodeType:
            return [value.co_code, value.co_consts, value.co_names]
        if issubclass(kind, type):
            return _of_class(value) if is_users_code(value) else value.__qualname__
        if kind in (staticmethod, classmethod, property):
            return value.fget if kind is property else value.__func__
        if issubclass(kind, PurePath):
            return str(value).removeprefix(str(Path.cwd()))
        return [kind, attributes(value) if is_users_code(kind) else _of_library_object(value)]

    def _of_function(self, function: FunctionType) -> Any:
        names = function.__globals__
        if not is_users_code(function):  # it may wrap the user's, or hold a prompt
            is_framework = str(names.get("__name__")).startswith((*_FRAMEWORKS, "agent_evals"))
            held = closure_values(function) if is_framework else vars(function).get("__wrapped__")
            return [function.__name__, held]
        self.files.add(names.get("__file__", ""))
        used = {name: names[name] for name in globals_read_by(function.__code__) if name in names}
        return [function.__code__, used, closure_values(function)]


def _public(names: Any) -> dict[str, Any]:
    return {k: v for k, v in list(names.items()) if type(v) is FunctionType or k[:2] != "__"}


def _of_class(kind: type) -> Any:
    fields = kind.model_fields if issubclass(kind, BaseModel) else {}
    defaults = {name: [field.default, field.description] for name, field in fields.items()}
    return [kind.__bases__, kind.__doc__, _public(vars(kind)), defaults]


def _of_library_object(value: Any) -> Any:
    """Return the parts of a library's object to hash, such as a graph's nodes and tools."""
    if not str(type(value).__module__).startswith(_FRAMEWORKS):
        with suppress(TypeError, ValueError):
            return hashlib.sha256(memoryview(value).tobytes()).hexdigest()
        return inspect.getattr_static(value, "__wrapped__", None)
    from agent_evals.adapters.private import model_settings

    bases = {base.__name__ for base in type(value).__mro__}
    if "BaseLanguageModel" in bases:
        return model_settings(value)
    if "InMemoryVectorStore" in bases:  # its ids are random
        return [[each["text"], each["metadata"]] for each in value.store.values()]
    if bases & {*_STATEFUL, "VectorStore"}:
        return None
    # A private attribute is a cache, unless it holds code or a table of it.
    held = attributes(value).items()
    return {k: v for k, v in held if not k.startswith("_") or callable(v) or isinstance(v, dict)}
