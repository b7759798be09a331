"""Variants from several folders have modules of the same names, and environments of their own."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from agent_evals.core.user_files import is_users_file
from agent_evals.runner.planning.plan import Plan


def planned_in_isolation(
    agents: Iterable[Any], planners: Iterable[Callable[[], Plan]]
) -> list[Plan]:
    """`agents` are as a suite writes them. Those of one folder share their imports."""
    if len(set(map(_home, agents)) - {None}) < 2:
        return [plan() for plan in planners]
    plans = []
    for plan in planners:
        with (own := _Imports()).entered():
            plans.append(replace(plan(), surroundings=own.entered))
    return plans


def _home(agent: Any) -> Path | None:
    named = agent.get("path") if isinstance(agent, Mapping) else agent
    if not isinstance(named, str):
        return None
    file = Path(named if named.endswith(".json") else named.rpartition(":")[0])
    return file if file.suffix == ".json" else file.parent


class _Imports:
    """What one variant has added to the process, which is there only while that variant works."""

    def __init__(self) -> None:
        self._modules: dict[str, ModuleType] = {}
        self._path, self._environment = list(sys.path), dict(os.environ)

    @contextmanager
    def entered(self) -> Iterator[None]:
        shared, path, environment = set(sys.modules), list(sys.path), dict(os.environ)
        sys.modules.update(self._modules)
        _set(self._path, self._environment)
        try:
            yield
        finally:
            added = [name for name in set(sys.modules) - shared if _is_users(sys.modules[name])]
            self._modules = {name: sys.modules.pop(name) for name in added}
            self._path, self._environment = list(sys.path), dict(os.environ)
            _set(path, environment)


def _set(path: list[str], environment: dict[str, str]) -> None:
    sys.path[:] = path
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]
    os.environ.update(environment)


def _is_users(module: Any) -> bool:
    """A package with no `__init__.py` has only folders."""
    names = vars(module) if type(module) is ModuleType else {}
    place = names.get("__file__") or next(iter(names.get("__path__") or ()), None)
    return isinstance(place, str) and Path(place).is_absolute() and is_users_file(place)
