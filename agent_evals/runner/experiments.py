"""Plan, run and load an experiment: a folder with a run for each variant of a suite."""

import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import BaseModel

from agent_evals.adapters.agents import LangGraphAgent, agent_of, as_agent
from agent_evals.adapters.protocol import Options, world_arguments
from agent_evals.adapters.stage import Fixture, Stage, StageFault
from agent_evals.analysis.variants import (
    ExperimentSummary,
    Variant,
    amounts_of,
    summarise_variants,
)
from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError, refuse_newer
from agent_evals.core.models import validated
from agent_evals.files.disk import json_bytes, read_json, write_atomically
from agent_evals.runner.comparing import tally_of
from agent_evals.runner.execution.engine import OnResult
from agent_evals.runner.execution.rounds import OnStart, run_plans
from agent_evals.runner.execution.writer import new_folder
from agent_evals.runner.loading.agents import as_agent_mapping
from agent_evals.runner.options import NULLABLE, OPTIONS
from agent_evals.runner.planning.plan import Plan
from agent_evals.runner.storage.store import EXPERIMENT, HEADER, RUNS, Run, load_run, stored_runs
from agent_evals.runtime.secrets import redacted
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


FORMAT = 1


class Manifest(BaseModel):
    """The content of experiment.json."""

    experiment_format: int = FORMAT
    name: str
    variants: list[str]


@dataclass(frozen=True)
class Experiment:
    """The runs of several variants on the same cases, as `experiment` returns them.

    Attributes:
        path: The folder that holds it, with a folder for each variant's run.
        name: The experiment's name.
        summary: How the variants compare, with `verdict`, `winner`, `table` and `comparisons`.
        runs: The `Run` of each variant, by the variant's name.
    """

    path: Path
    name: str
    summary: ExperimentSummary = field(repr=False)
    runs: dict[str, Run] = field(repr=False)


def read_manifest(folder: Path) -> Manifest:
    path = folder / EXPERIMENT
    data = read_json(path)
    refuse_newer(path, data, "experiment_format", FORMAT)
    return validated(Manifest, data, str(path))


def load_experiment(folder: Path) -> Experiment:
    manifest = read_manifest(folder)
    begun = [name for name in manifest.variants if (folder / name / HEADER).exists()]
    if not begun:
        raise UsageError(f"no variant of {folder} has begun to run")
    return _experiment(folder, manifest, {name: load_run(folder / name) for name in begun})


async def run_experiment(
    plans: Sequence[Plan],
    out: str | PathLike[str] | None,
    resume: bool,
    on_result: OnResult | None = None,
    on_start: OnStart | None = None,
) -> Experiment:
    name, variants = plans[0].source.name.rpartition("/")[0], [str(p.source.variant) for p in plans]
    manifest = Manifest(name=redacted(name), variants=variants)
    folder = Path(out) if out else _latest_experiment(manifest) if resume else new_folder(name)
    if (folder / HEADER).exists() or ((folder / EXPERIMENT).exists() and not resume):
        raise UsageError(f"{folder} already holds a run: resume it, or choose another folder")
    if (folder / EXPERIMENT).exists() and read_manifest(folder).variants != manifest.variants:
        raise UsageError(f"cannot resume {folder}: the list of variants changed since it began")
    write_atomically(folder / EXPERIMENT, json_bytes(manifest.model_dump(), indent=2))
    folders = [folder / variant for variant in variants]
    runs = await run_plans(plans, folders, resume, on_result, on_start)
    return _experiment(folder, manifest, dict(zip(variants, runs, strict=True)))


def _experiment(folder: Path, manifest: Manifest, runs: dict[str, Run]) -> Experiment:
    variants = {name: _figures_of(run) for name, run in runs.items()}
    unrun = [name for name in manifest.variants if name not in runs]
    return Experiment(folder.absolute(), manifest.name, summarise_variants(variants, unrun), runs)


def _latest_experiment(wanted: Manifest) -> Path:
    for run in stored_runs():
        with suppress(UsageError):  # the run is not part of an experiment
            if read_manifest(run.parent).name == wanted.name:
                return run.parent
    raise UsageError(f"there is no run of {wanted.name!r} under {RUNS} to resume; name its folder")


def _figures_of(run: Run) -> Variant:
    at_once = islice(run.results, run.header.suite["concurrency"])
    first_ids = {result.case_id for result in at_once}
    return Variant(run.summary, tally_of(run), amounts_of(run.results), first_ids)
