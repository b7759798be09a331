"""Identify the code and files of a run, to detect a change before it is resumed.

Code that is named by a path is identified by the files, packages and environment variables that it
used, and sources.jsonl logs the files and packages. An object that is passed in Python was made
from inputs that we did not see, so it is recognised only in this process, or by its `version`.
"""

import hashlib
import io
import json
import os
import re
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import Distribution, distributions
from pathlib import Path
from typing import Any
from uuid import uuid4

from dotenv import dotenv_values

from agent_evals.adapters.stage import FromWorld
from agent_evals.core.metric import Metric
from agent_evals.core.values import digest
from agent_evals.files.disk import append_line, json_bytes
from agent_evals.metrics.function_metric import FunctionMetric
from agent_evals.metrics.scoring import leaf_metrics
from agent_evals.runner.loading.imports import imported_unwatched, variables_read
from agent_evals.runner.planning.plan import Plan
from agent_evals.runner.storage.store import SOURCES
from agent_evals.runtime import user_files
from agent_evals.runtime.object_digests import (
    PLAIN,
    PROCESS,
    UNVERSIONED,
    captured_digest,
    digest_before_runs,
    is_users_code,
    record_digest_changes,
)
from agent_evals.runtime.secrets import Secrets, masked
from agent_evals.runtime.user_files import users_modules

VERSION = "the agent's version"  # its key in `Code.objects`


@dataclass
class Code:
    """Digests of the user's code, taken before anything ran."""

    objects: dict[str, str]  # by name; an object that has a `version` is left out
    files: dict[str, str] = field(default_factory=dict)  # digests by path, each taken once
    accepted: set[Path] = field(default_factory=set)  # runs known to have used this code

    def why_not_resumed(self, earlier: dict[str, str], edited_files: Sequence[str]) -> str | None:
        """Return why a run with these digests cannot be resumed. Adding a version is fine."""
        now = {VERSION: "", **self.objects}
        changed = [name for name, found in earlier.items() if now.get(name, found) != found]
        changed += [name for name in now.keys() - earlier.keys() if _is_unversioned(now[name])]
        if edited := edited_files or [name for name in changed if not _is_unversioned(now[name])]:
            return (
                f"the suite's code ({', '.join(edited[:5])}) changed since it began. "
                "Start a new run, or undo the change"
            )
        if not changed:
            return None
        return (
            f"the suite's code ({', '.join(changed)}) changed, or was made anew and cannot be "
            "compared. If it is the same, give it a version, as in `LangGraphAgent(graph, "
            "version=1)` or `@metric(version=1)`, and change that with each edit"
        )


def _is_unversioned(found: str) -> bool:
    return found.startswith(UNVERSIONED)


def code_of(plan: Plan, objects: dict[str, str] | None = None) -> Code:
    """Return the digests of a plan's code. Pass `objects` if their digests were already taken."""
    objects = _object_digests(plan) if objects is None else objects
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

    before = digests(objects := list(map(_object_digests, plans)))
    try:
        yield list(map(code_of, plans, objects))
    finally:
        record_digest_changes(before, digests(map(_object_digests, plans)))


def _object_digests(plan: Plan) -> dict[str, str]:
    """Return digests of the agent's options, and of each object that has no `version`."""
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
        if own := [part for leaf in leaf_metrics([metric]) for part in _unversioned_code(leaf)]:
            things[f"the {metric.name} metric"] = own
    # At a prompt or in a notebook, any cell may have been run since.
    scope = uuid4().hex if hasattr(sys, "ps1") else [PROCESS, things and _constants()]
    return found | {
        name: UNVERSIONED + digest([captured_digest([thing]), scope])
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


def _unversioned_code(metric: Metric) -> list[Any]:
    """Return the user's code in a metric that has no version."""
    if isinstance(metric, FunctionMetric):
        return [metric.function] if metric.own_version is None else []
    given = [value for _, value in metric if callable(value) or is_users_code(type(value))]
    return [type(metric).score, *given] if is_users_code(type(metric)) else given


PACKAGE = "package "  # the prefix of a package's name, to tell it from a path
_LARGEST_TEXT = 1 << 24

Sources = dict[str, str | None]  # None is for a file that the run itself wrote


def read_sources(folder: Path) -> Sources:
    found: Sources = {}
    path = folder / SOURCES
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError):  # it was cut short, so no result came after it
            found |= json.loads(line)
    return found


def differences(a: Mapping[str, str | None], b: Mapping[str, str | None]) -> list[str]:
    return [name for name, found in a.items() if found and b.get(name) not in (None, found)]


def edited_since(folder: Path, roots: Iterable[str]) -> list[str]:
    """Return the files and packages that have changed since a stored run used them.

    The project may have moved, so each file is looked for under each of `roots`.
    """
    earlier, now, roots = read_sources(folder), Sources(), list(roots)
    for name in earlier:
        if name.startswith(PACKAGE):
            now[name] = _version(name.removeprefix(PACKAGE))
        else:
            paths = [user_files.absolute(name, root) for root in roots]
            path = next(filter(os.path.exists, paths), paths[0])
            now[name] = None if user_files.was_written(path) else _file_digest(path)
    return differences(earlier, now)


class SourceLog:
    """Adds each file to a run's sources before any result that may depend on it is stored."""

    def __init__(self, folder: Path, root: str, digests: dict[str, str], secrets: Secrets) -> None:
        self._path, self._root, self._digests = folder / SOURCES, root, digests
        self._known, self._pending = read_sources(folder), Sources()
        self._secrets, self._modules, self._lock = secrets.known, 0, threading.RLock()

    def note(self, path: str) -> None:
        """Log a file at once, so that even a killed run knows which files the agent wrote."""
        self._add(path)
        with suppress(OSError):  # `save` tries again
            self._flush()

    def save(self) -> None:
        """Log the modules and packages that were loaded since the last call. May raise OSError."""
        if self._modules != len(sys.modules):
            self._modules = len(sys.modules)
            for path in user_files.read | user_files.module_files():
                self._add(path)
            for name in _loaded_packages():
                self._set(PACKAGE + name, _version(name))
        if self._pending:
            self._flush()

    def _add(self, path: str) -> None:
        name = user_files.relative(path, self._root)
        if user_files.was_written(path):
            if self._known.get(name):
                self._set(name, None)
        elif name not in self._known and not any(secret in name for secret in self._secrets):
            if path not in self._digests:
                self._digests[path] = _file_digest(path)
            self._set(name, self._digests[path])

    def _set(self, name: str, found: str | None) -> None:
        with self._lock:
            if found is None or name not in self._known:
                self._known[name] = self._pending[name] = found

    def _flush(self) -> None:
        with self._lock:
            lines, self._pending = self._pending, {}  # reset first: this write calls `note`
            try:
                if lines:
                    append_line(self._path, json_bytes(dict(sorted(lines.items()))))
            except OSError:
                self._pending = lines | self._pending
                raise


def _file_digest(path: str) -> str:
    """Return a file's digest, ignoring line endings and the secrets in a .env file."""
    file = Path(path)
    try:
        if path.endswith(os.sep):
            return digest(sorted({each.name for each in file.iterdir()} - {"__pycache__"}))
        if not file.is_file():  # reading a pipe would take its content
            return "missing"
        with file.open("rb") as opened:
            if file.stat().st_size > _LARGEST_TEXT:
                return hashlib.file_digest(opened, "sha256").hexdigest()[:16]
            content = opened.read().replace(b"\r\n", b"\n")
    except OSError:
        return "missing"
    if file.name.startswith(".env") or file.suffix == ".env":
        text = io.StringIO(content.decode(errors="replace"))
        return digest(masked(dotenv_values(stream=text, interpolate=False)))
    return hashlib.sha256(content).hexdigest()[:16]


def _packages(**name: Any) -> Iterable[Distribution]:
    """Return the installed packages, without the copies that a library such as Ray bundles."""
    folders = [each for each in sys.path if each.endswith(("site-packages", "dist-packages"))]
    return distributions(path=folders, **name)


@cache
def _installed() -> list[tuple[Distribution, set[str]]]:
    """Return each package with its top-level modules. `packages_distributions` is far slower."""
    top = re.compile(r"^(\w+)(?:/|\.py)", re.MULTILINE)
    return [(each, set(top.findall(each.read_text("RECORD") or ""))) for each in _packages()]


def _loaded_packages() -> list[str]:
    return [_name(each) for each, tops in _installed() if any(top in sys.modules for top in tops)]


@cache
def _name(package: Distribution) -> str:
    return package.name


@cache
def _version(package: str) -> str:
    return next((each.version for each in _packages(name=package)), "missing")
