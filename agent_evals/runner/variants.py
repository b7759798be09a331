"""Apply a variant to a suite's settings, and keep the variants' imports apart."""

import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

from agent_evals.adapters.agents import LangGraphAgent, agent_of, as_agent
from agent_evals.adapters.protocol import Options, world_arguments
from agent_evals.adapters.stage import Fixture, Stage, StageFault
from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError
from agent_evals.runner.loading.agents import as_agent_mapping
from agent_evals.runner.options import NULLABLE, OPTIONS
from agent_evals.runner.planning.plan import Plan
from agent_evals.runtime.user_files import is_users_file

AGENT_KEYS = ("context", "config")
_SHARED_KEYS = {"variants", *(name for name, option in OPTIONS.items() if not option.per_variant)}
_LOCATION_KEYS = ("path", "url", "graph", "api_key_env", "headers")
_NAME = re.compile(r"\w([\w.+-]{0,58}\w)?")


def check_variants(variants: Mapping[str, Mapping[str, Any] | None]) -> None:
    if len(variants) < 2:
        raise UsageError("give two or more, as each is compared with the first; `{}` is the suite")
    for name, variant in variants.items():
        if not _NAME.fullmatch(str(name)):
            raise UsageError(f"{name!r} names a folder: use letters, digits, `-`, `_` and `.`")
        if not isinstance(variant, Mapping | None):
            raise UsageError(f"{name} should be a mapping of settings, got {variant!r:.60}")
        if shared := [key for key in variant or () if key in _SHARED_KEYS]:
            raise UsageError(f"{name}: `{shared[0]}` holds for all variants, so set it beside them")
    if len({str(name).casefold() for name in variants}) < len(variants):
        raise UsageError("two names differ only in case, and some systems give them one folder")


def apply_variant(
    suite: Mapping[str, Any], name: str, variant: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the suite's settings with a variant's changes.

    A mapping is merged into the suite's, `null` removes a setting, and any other value replaces it.
    """
    merged = dict(suite)
    for key, value in variant.items():
        if key in ("judge", "user_model") and isinstance(value, str):
            value = {"model": value}
        if value is None and key not in NULLABLE:
            merged.pop(key, None)
        elif key == "agent":
            merged[key] = _replace_agent(suite.get(key), value)
        elif key not in AGENT_KEYS:
            are_mappings = isinstance(value, Mapping) and isinstance(suite.get(key), Mapping)
            merged[key] = {**suite[key], **value} if are_mappings else value
    if options := {key: variant[key] for key in AGENT_KEYS if key in variant}:
        merged["agent"] = _with_options(merged.get("agent"), options)
    # Another variant's tools may answer the same call differently, so tapes are not shared.
    tapes = merged.get("replay")
    if isinstance(tapes, Mapping) and "dir" not in variant.get("replay", ()):
        merged["replay"] = {**tapes, "dir": f"{tapes.get('dir', 'tapes')}/{name}"}
    return merged


def _merged(base: Any, changes: Any) -> Any:
    if not (isinstance(base, Mapping) and isinstance(changes, Mapping)):
        return changes
    return {**base, **{key: _merged(base.get(key), value) for key, value in changes.items()}}


def _replace_agent(old: Any, new: Any) -> Any:
    """Return the new agent with the old one's options, but without its address or API key."""
    old, new = as_agent_mapping(old), as_agent_mapping(new)
    if isinstance(new, Mapping) and isinstance(old, Mapping) and not new.keys() & {"path", "url"}:
        return _merged(old, new)
    if not isinstance(old, Mapping):
        own = old._agent.options if isinstance(old, LangGraphAgent) else Options()
        old = {name: getattr(own, name) for name in own.model_dump(exclude_defaults=True)}
    options = {key: value for key, value in old.items() if key not in _LOCATION_KEYS}
    if isinstance(new, Mapping):
        same_graph = {"graph": old["graph"]} if "url" in old and "url" in new else {}
        return _merged(same_graph | options, new)
    if isinstance(new, LangGraphAgent) or not options:
        return new
    return agent_of(new, Options(**options))


def _with_options(agent: Any, options: Mapping[str, Any]) -> Any:
    if agent is None:
        raise UsageError(f"`{next(iter(options))}` is given to the agent, and there is none")
    if isinstance(agent, str | Mapping):
        return _merged(as_agent_mapping(agent), options)
    own = as_agent(agent).options
    return agent_of(agent, Options(**{k: _merged(getattr(own, k), v) for k, v in options.items()}))


def as_variant(plan: Plan, name: str, variant: Mapping[str, Any]) -> Plan:
    """Return the plan under the variant's name. Refuse a variant that would have no effect."""
    given = {key: _dotted_paths(variant.get(key)) for key in AGENT_KEYS}
    for key in AGENT_KEYS:
        if variant.get(key) and plan.agent and key not in plan.agent.takes:
            raise UsageError(f"the variant {name} gives a `{key}`, and the agent takes none")
    for case in plan.cases() if any(given.values()) else ():
        if path := next(_overridden(variant, case), None):
            raise UsageError(
                f"{case.origin}: the case's `{path}` would replace that of the variant {name}; "
                "take it out of one of them"
            )
    source = replace(plan.source, name=f"{plan.source.name}/{name}", variant=name)
    guard = _VariantGuard(given, names_an_agent="agent" in variant)
    return replace(
        plan,
        source=source,
        fixture_spec=replace(plan.fixture_spec, extra=(guard,)),
        fixtures=[*plan.fixtures, guard],
    )


def _overridden(variant: Mapping[str, Any], case: Case) -> Iterator[str]:
    """Yield the path of each value of the variant that the case replaces with another."""
    ours, theirs = variant.get("config") or {}, case.config or {}
    merged = ("configurable", "metadata")
    pairs = {f"config.{key}": (ours.get(key), theirs.get(key)) for key in merged}
    pairs["config"] = {k: v for k, v in ours.items() if k not in (*merged, "tags")}, theirs
    pairs["context"] = variant.get("context"), case.context
    for path, (given, own) in pairs.items():
        for key, value in given.items() if isinstance(given, Mapping) else ():
            if own and own.get(key, value) != value:
                yield f"{path}.{key}"


@dataclass
class _VariantGuard(Fixture):
    """Leaves a trial unscored if its world overrides the variant's agent, context or config."""

    paths: Mapping[str, Collection[str]]
    names_an_agent: bool

    async def set_up(self, stage: Stage) -> None:
        if stage.has_worlds_agent and (self.names_an_agent or any(self.paths.values())):
            raise StageFault(
                "the world gives an agent, which replaces the variant's and its options"
            )
        for key, value in world_arguments(stage.case).items():
            own = set(self.paths[key])
            undone = own.intersection(_dotted_paths(value)) if isinstance(value, Mapping) else own
            if undone:
                raise StageFault(f"the world's `{key}` replaces the variant's `{min(undone)}`")


def _dotted_paths(value: Any) -> Collection[str]:
    """Return the dotted path of each value in nested mappings."""
    paths = []
    for key, inner in value.items() if isinstance(value, Mapping) else ():
        paths += [f"{key}.{rest}" for rest in _dotted_paths(inner)] or [str(key)]
    return paths


def plan_variants(agents: Iterable[Any], planners: Iterable[Callable[[], Plan]]) -> list[Plan]:
    """Plan each variant. If their agents are in several folders, isolate their imports.

    Such folders may have modules of the same names, and environment variables of their own.
    """
    if len(set(map(_agent_folder, agents)) - {None}) < 2:
        return [plan() for plan in planners]
    plans = []
    for plan in planners:
        with (own := _IsolatedImports()).entered():
            plans.append(replace(plan(), isolation=own.entered))
    return plans


def _agent_folder(agent: Any) -> Path | None:
    named = agent.get("path") if isinstance(agent, Mapping) else agent
    if not isinstance(named, str):
        return None
    file = Path(named if named.endswith(".json") else named.rpartition(":")[0])
    return file if file.suffix == ".json" else file.parent


class _IsolatedImports:
    """One variant's modules, import path and environment, in force only inside `entered`."""

    def __init__(self) -> None:
        self._modules: dict[str, ModuleType] = {}
        self._path, self._environment = list(sys.path), dict(os.environ)

    @contextmanager
    def entered(self) -> Iterator[None]:
        shared, path, environment = set(sys.modules), list(sys.path), dict(os.environ)
        sys.modules.update(self._modules)
        _set_path_and_environment(self._path, self._environment)
        try:
            yield
        finally:
            added = [n for n in set(sys.modules) - shared if _is_users_module(sys.modules[n])]
            self._modules = {name: sys.modules.pop(name) for name in added}
            self._path, self._environment = list(sys.path), dict(os.environ)
            _set_path_and_environment(path, environment)


def _set_path_and_environment(path: list[str], environment: dict[str, str]) -> None:
    sys.path[:] = path
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]
    os.environ.update(environment)


def _is_users_module(module: Any) -> bool:
    """Return whether a module is the user's own. A namespace package has only folders."""
    names = vars(module) if type(module) is ModuleType else {}
    place = names.get("__file__") or next(iter(names.get("__path__") or ()), None)
    return isinstance(place, str) and Path(place).is_absolute() and is_users_file(place)
