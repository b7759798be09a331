"""Plan some cases of a stored run again, from what its header says."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from agent_evals.core.case import Case, expected_parts
from agent_evals.core.errors import UsageError
from agent_evals.core.models import validated
from agent_evals.datasets.streaming import open_cases
from agent_evals.runner.config import ConfigValues, RunConfig, plan_run
from agent_evals.runner.loading.imports import is_reference
from agent_evals.runner.planning.plan import Plan
from agent_evals.runner.settings import Settings
from agent_evals.runner.storage.masking import whole_digest
from agent_evals.runner.storage.store import Header
from agent_evals.runtime.secret_patterns import MASK


@dataclass(frozen=True)
class Overrides:
    """The parts of a run that its header may not name. Each replaces the header's."""

    agent: Any = None
    world: Any = None
    metrics: Any = None
    judge: Any = None


@dataclass(frozen=True)
class _StoredConfig(RunConfig):
    roots: dict[str, Path]

    def root(self, key: str) -> Path:
        return self.roots.get(key, Path.cwd())


def plan_again(header: Header, cases: Sequence[Case], overrides: Overrides) -> Plan:
    """Return the plan of these cases, as the run had it. Raises UsageError if it lacks a part."""
    suite, origins, root = header.suite, header.origins, Path(header.root)
    if missing := [name for name in unnamed_parts(header) if getattr(overrides, name) is None]:
        names = " and ".join(f"`{name}`" for name in missing)
        raise UsageError(f"a rerun needs {names}, which the run's header cannot name")
    values = {name: suite[name] for name in Settings.model_fields if name in suite}
    values.pop("gates", None)
    if MASK in str(values.get("mocks")):
        raise UsageError("the suite's mocks hold a secret, which the run does not store")
    stored = {"agent": suite["agent"], "world": origins.world, "metrics": suite["metrics"]}
    roots = {"agent": root / origins.agent_root, "world": root / origins.world_root}
    for name, value in stored.items():
        if (own := getattr(overrides, name)) is None:
            values[name] = value
            roots.setdefault(name, root)
        else:
            values[name], roots[name] = own, Path.cwd()
    values |= {
        "name": f"{suite['name']}/forks",
        "judge": suite.get("judge") or overrides.judge,
        "user_model": origins.user_model,
        "lessons": root / origins.lessons if origins.lessons else suite.get("lessons"),
    }
    plan = plan_run(_StoredConfig(validated(ConfigValues, values), roots), cases)
    if plan.lesson_setup and plan.lessons.identity() != header.identity.get("lessons"):
        raise UsageError("the run's lessons have changed, or were in no file; run the suite again")
    return replace(plan, source=replace(plan.source, filtered=True))


def unnamed_parts(header: Header) -> list[str]:
    """Return what a rerun needs and the header cannot name, such as an agent that was an object."""
    suite, agent = header.suite, header.suite["agent"]
    had_world = header.origins.world or "the world" in (header.code or {})
    is_named = (isinstance(agent, dict) or is_reference(agent)) and MASK not in str(agent)
    lacks = {
        "agent": not is_named and (agent is not None or not had_world),
        "world": had_world and not header.origins.world,
        "metrics": None in suite["metrics"],
        "judge": not suite.get("judge")
        and any(info.engine == "judge" for info in header.metrics.values()),
    }
    return [name for name, is_lacking in lacks.items() if is_lacking]


def unmasked(header: Header, cases: Sequence[Case]) -> list[Case]:
    """Return the cases that can be run again. One with a masked secret comes from its dataset."""
    masked = {c.id: c for c in cases if MASK in str([c.stimulus(), expected_parts(c)])}
    found = {case.id: case for case in cases if case.id not in masked}
    if masked and (dataset := header.origins.dataset):
        with suppress(UsageError):  # the file has gone, and the caller reports the cases
            for case in open_cases(Path(header.root, dataset), {}, header.origins.dataset_keys):
                if case.id in masked and whole_digest(case) == whole_digest(masked[case.id]):
                    found[case.id] = case
    return list(found.values())
