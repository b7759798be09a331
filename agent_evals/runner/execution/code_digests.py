"""Identify a run's agent, world and custom metrics, to detect a change before resuming.

What a path names is known by the files and variables that importing it read. What is passed as an
object was made from inputs that we did not see, so it is known only in this process, or by a
`version`.
"""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from uuid import uuid4

from agent_evals.adapters.stage import FromWorld
from agent_evals.core.metric import Metric
from agent_evals.core.values import digest
from agent_evals.metrics.function_metric import FunctionMetric
from agent_evals.metrics.scoring import leaf_metrics
from agent_evals.runner.loading.imports import imported_unwatched, variables_read
from agent_evals.runner.planning.plan import Plan
from agent_evals.runtime.object_digests import (
    PLAIN,
    PROCESS,
    UNVERSIONED,
    captured_digest,
    digest_before_runs,
    is_users_code,
    record_digest_changes,
)
from agent_evals.runtime.secrets import masked
from agent_evals.runtime.user_files import users_modules

VERSION = "the agent's version"  # its name among the objects


@dataclass
class Code:
    """Digests of the user's code, taken before anything ran."""

    objects: dict[str, str]  # by name; those for which a version stands are left out
    files: dict[str, str] = field(default_factory=dict)  # digests by path, each taken once
    accepted: set[Path] = field(default_factory=set)  # runs that are known to be of this code

    def why_not_resumed(self, earlier: dict[str, str]) -> str | None:
        """Return why a run that stored these digests cannot go on. A version may be given late."""
        now = {VERSION: "", **self.objects}
        changed = [name for name, found in earlier.items() if now.get(name, found) != found]
        changed += [name for name in now.keys() - earlier.keys() if _is_unversioned(now[name])]
        if known := [name for name in changed if not _is_unversioned(now[name])]:
            return edit_message(known)
        if not changed:
            return None
        return (
            f"the suite's code ({', '.join(changed)}) changed, or was made anew and cannot be "
            "compared. If it is the same, give it a version, as in `LangGraphAgent(graph, "
            "version=1)` or `@metric(version=1)`, and change that with each edit"
        )


def edit_message(names: Sequence[str]) -> str:
    return (
        f"the suite's code ({', '.join(names[:5])}) changed since it began. "
        "Start a new run, or undo the change"
    )


def _is_unversioned(found: str) -> bool:
    return found.startswith(UNVERSIONED)


def code_of(plan: Plan) -> Code:
    return _code(plan, _of_objects(plan))


def _code(plan: Plan, objects: dict[str, str]) -> Code:
    with plan.isolation():
        values = masked({name: os.environ.get(name) for name in sorted(variables_read)})
    found = {f"the variable {name}": digest(value) for name, value in values.items()}
    if plan.agent and (version := plan.agent.options.version) is not None:
        found[VERSION] = digest(str(version))
    return Code(found | {name: digest_before_runs(each) for name, each in objects.items()})


@contextmanager
def tracking_code(plans: Sequence[Plan]) -> Iterator[list[Code]]:
    """Yield the digests of each plan. State that changes inside the block counts as no edit."""
    metrics = [metric for plan in plans for metric in leaf_metrics(plan.scorer.metrics)]

    def digests(objects: Iterable[dict[str, str]]) -> list[str]:
        captured = [each.captured() for each in metrics if isinstance(each, FunctionMetric)]
        return [found for of_plan in objects for found in of_plan.values()] + captured

    before = digests(objects := list(map(_of_objects, plans)))
    try:
        yield list(map(_code, plans, objects))
    finally:
        record_digest_changes(before, digests(map(_of_objects, plans)))


def _of_objects(plan: Plan) -> dict[str, str]:
    """Return digests of the agent's options, and of each object that no version stands for."""
    agent, world, things = plan.agent, plan.fixture_spec.world, dict[str, Any]()
    found = {}
    if agent:
        options = agent.options.model_dump(exclude_defaults=True, exclude={"version"})
        served = agent.served.digest if hasattr(agent, "served") else ""
        found["the agent's setup"] = captured_digest([options, served], has_version=True)
        if agent.options.version is not None:
            return found
    if agent and agent.runs_here and not (plan.source.agent_spec or isinstance(agent, FromWorld)):
        things["the agent"] = [agent if agent.graph is None else agent.graph, agent.options.context]
    for names in users_modules() if imported_unwatched else ():
        if names["__file__"] in imported_unwatched:  # its spec is new with each import
            things[f"the module {names['__name__']}"] = names["__spec__"]
    if world and not isinstance(world, str):
        things["the world"] = world
    for metric in plan.scorer.metrics if None in plan.source.metrics else ():
        if own := [part for leaf in leaf_metrics([metric]) for part in _own_parts(leaf)]:
            things[f"the {metric.name} metric"] = own
    # At a prompt or in a notebook, any cell may have been run since.
    around = uuid4().hex if hasattr(sys, "ps1") else [PROCESS, things and _constants()]
    return found | {
        name: UNVERSIONED + digest([captured_digest([thing]), around])
        for name, thing in things.items()
    }


def _constants() -> list[str]:
    """Return the plain constants of the user's modules, which a script may have set anew."""
    return sorted(
        f"{name}={value!r}"
        for names in users_modules()
        for name, value in list(names.items())
        if name.isupper() and issubclass(type(value), PLAIN)
    )


def _own_parts(metric: Metric) -> list[Any]:
    """Return the user's code in a metric that has no version."""
    if isinstance(metric, FunctionMetric):
        return [metric.function] if metric.own_version is None else []
    given = [value for _, value in metric if callable(value) or is_users_code(type(value))]
    return [type(metric).score, *given] if is_users_code(type(metric)) else given
