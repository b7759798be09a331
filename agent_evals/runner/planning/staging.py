"""The fixtures of a run, from what its suite says."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from agent_evals.adapters.stage import Fixture
from agent_evals.judge.judge import as_judge
from agent_evals.metrics.state.final_state import FinalState
from agent_evals.runner.suites.imports import load
from agent_evals.runner.suites.settings import Settings
from agent_evals.scenarios.mocks.fixture import Mocking
from agent_evals.scenarios.tapes.fixture import Taping
from agent_evals.scenarios.tapes.offline import Offline
from agent_evals.scenarios.users.fixture import SimulatedUsers
from agent_evals.scenarios.users.model import UserModel
from agent_evals.scenarios.worlds.fixture import NoWorld, WorldFixture
from agent_evals.scenarios.worlds.memory import MemoryFixture


@dataclass(frozen=True)
class Staging:
    """With a `world` and a `user_model` that are named, another process can build them too."""

    world: Any = None  # `file.py:name`, or the function itself
    user_model: Any = None  # as a judge is given
    root: Path = field(default_factory=Path.cwd)  # where paths start
    checks: tuple[FinalState, ...] = ()  # those that the suite lists
    more: tuple[Fixture, ...] = ()
    suite: str | None = None  # whose tapes to use; by default the run's name
    tape_copies: Path | None = None  # where to record, if the suite's tapes are to stay as they are

    def world_function(self) -> Any:
        return load(self.world, self.root).value if isinstance(self.world, str) else self.world

    def fixtures(self, settings: Settings) -> list[Fixture]:
        """In the order in which they are set up: network guard, world, mocks, tape, user."""
        is_local, on_ray = not settings.is_remote(), settings.executor == "ray"
        fixtures: list[Fixture] = [
            WorldFixture(
                self.world_function(),
                self.checks,
                settings.ignore_expected,
                settings.error_pattern,
                is_local,
            )
            if self.world
            else NoWorld(self.checks, settings.ignore_expected),
            MemoryFixture(settings.ignore_expected, is_local),
            Mocking(settings.mocks),
        ]
        if settings.replay and settings.replay.mode == "strict":
            fixtures.insert(0, Offline(settings.replay.kinds()))
        if settings.replay:
            taping = Taping(
                settings.replay,
                self.root,
                has_world=bool(self.world),
                is_remote=not is_local,
                suite=self.suite or "run",
                mocks=settings.mocks,
                copies=self.tape_copies,
            )
            fixtures.append(taping)
        may_replay = settings.replay is not None and settings.replay.mode != "record"
        model = UserModel(as_judge(self.user_model), may_replay=may_replay, on_ray=on_ray)
        return [*fixtures, SimulatedUsers(model, partial(load, root=self.root)), *self.more]
