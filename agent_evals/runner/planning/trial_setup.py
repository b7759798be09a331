"""Set up what surrounds the agent in each trial: the fixtures and the lessons."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agent_evals.adapters.stage import Fixture
from agent_evals.core.case import Case, expected_calls
from agent_evals.core.targets import Target
from agent_evals.judge.judge import as_judge
from agent_evals.lessons.copied_ids import copied_ids
from agent_evals.lessons.delivery import Delivery
from agent_evals.lessons.demonstrations import demonstrations_in
from agent_evals.lessons.lesson import Lesson, LessonSet
from agent_evals.lessons.selection import user_message
from agent_evals.metrics.final_state import FinalState
from agent_evals.runner.loading.imports import load
from agent_evals.runner.settings import Settings
from agent_evals.scenarios.mocks.fixture import MockFixture
from agent_evals.scenarios.tapes.fixture import NetworkGuardFixture, TapeFixture
from agent_evals.scenarios.users.fixture import SimulatedUsers
from agent_evals.scenarios.users.model import UserModel
from agent_evals.scenarios.worlds.fixture import NoWorld, WorldFixture
from agent_evals.scenarios.worlds.graph_state import GraphStateFixture

if TYPE_CHECKING:
    from agent_evals.adapters.trial import Attempt


@dataclass(frozen=True)
class FixtureSpec:
    """What a run's fixtures are built from. A Ray worker builds its own from this too."""

    world: Any = None  # `file.py:name`, or the function itself
    user_model: Any = None  # in any form that `judge` takes
    root: Path = field(default_factory=Path.cwd)  # where relative paths start
    checks: tuple[FinalState, ...] = ()  # the suite's `final_state` metrics
    targets: tuple[Target, ...] = ()  # the targets of the suite's metrics
    extra: tuple[Fixture, ...] = ()  # set up after all others
    suite: str | None = None  # whose tapes to use; by default the run's name
    tape_copies: Path | None = None  # where to record, if the suite's tapes are to stay as they are

    def world_function(self) -> Any:
        return load(self.world, self.root).value if isinstance(self.world, str) else self.world

    def fixtures(self, settings: Settings) -> list[Fixture]:
        """Return the fixtures in the order of set-up: network guard, world, mocks, tape, user."""
        is_local, on_ray = not settings.is_remote(), settings.executor == "ray"
        fixtures: list[Fixture] = [
            WorldFixture(
                self.world_function(),
                self.checks,
                settings.ignore_expected,
                settings.error_pattern,
                settings.read_only,
                is_local,
            )
            if self.world
            else NoWorld(self.checks, settings.ignore_expected),
            GraphStateFixture(settings.ignore_expected, is_local, self.targets),
            MockFixture(settings.mocks),
        ]
        if settings.replay and settings.replay.mode == "strict":
            fixtures.insert(0, NetworkGuardFixture(settings.replay.kinds()))
        if settings.replay:
            taping = TapeFixture(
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
        return [*fixtures, SimulatedUsers(model, partial(load, root=self.root)), *self.extra]


@dataclass(frozen=True)
class LessonSetup:
    """The lessons that a run gives its agent, and what its traces record of them."""

    lessons: LessonSet
    keeps_demonstrations: bool = False  # whether traces keep the models' requests and replies
    hints: Mapping[str, str] = field(default_factory=dict)  # by case id, in place of the lessons

    def delivery(self, case: Case) -> Delivery:
        hint = self.hints.get(case.id)
        lessons = LessonSet([Lesson(text=hint)]) if hint else self.lessons
        return Delivery(lessons, user_message(case.stimulus()[0][:1]), measured=case)

    def annotate(self, attempt: "Attempt", delivery: Delivery, case: Case) -> None:
        """Record in the attempt's trace which lessons the agent got, and what it copied."""
        trace = attempt.trace
        if self.keeps_demonstrations:
            may_fail = {call.name for call in expected_calls(case) if call.status == "error"}
            trace.demonstrations = demonstrations_in(attempt.models, may_fail)
        if not delivery.lessons:
            return
        trace.got_lessons, trace.lessons = delivery.received, list(delivery.given)
        if delivery.received and delivery.missed_demonstrations():
            trace.warnings.append("no node received a demonstration; was a node renamed?")
        trace.copied = copied_ids(list(delivery.given.values()), delivery.lessons, case, trace)
        if trace.copied:
            trace.warnings.append(
                f"the agent copied {', '.join(trace.copied)} from an example into its own call"
            )
