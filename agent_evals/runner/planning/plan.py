"""The plan of a run: its trials, and the fixtures and lessons around the agent in each."""

import hashlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic_core import PydanticSerializationError

from agent_evals.adapters.protocol import Agent
from agent_evals.adapters.stage import Fixture
from agent_evals.analysis.tally import Tally
from agent_evals.core.case import Case, expected_calls
from agent_evals.core.errors import UsageError
from agent_evals.core.metric import Metric
from agent_evals.core.targets import Target
from agent_evals.core.trace import Trace
from agent_evals.core.values import digest
from agent_evals.datasets.dataset import numbered_trials
from agent_evals.judge.judge import Judge, as_judge
from agent_evals.lessons.copied_ids import copied_ids
from agent_evals.lessons.delivery import NO_LESSONS_ON_SERVER, Delivery, ready_to_deliver
from agent_evals.lessons.demonstrations import demonstrations_in
from agent_evals.lessons.lesson import Lesson, Lessons, LessonSet
from agent_evals.lessons.selection import user_message
from agent_evals.metrics.final_state import FinalState
from agent_evals.runner.loading.imports import load
from agent_evals.runner.scorer import Scorer, check_expectations
from agent_evals.runner.settings import Settings
from agent_evals.runner.storage.store import Source
from agent_evals.scenarios.mocks.fixture import MockFixture
from agent_evals.scenarios.tapes.fixture import NetworkGuardFixture, TapeFixture
from agent_evals.scenarios.users import SimulatedUsers, UserModel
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


@dataclass(slots=True)
class Trial:
    index: int
    case: Case
    number: int
    trace: Trace | None = None  # None: the agent has yet to run, or the recording to be read
    before_masking: Mapping[str, bool | None] | None = None  # see `score_trace`


@dataclass(frozen=True)
class LazyTrials:
    """Trials that are generated for each pass, so that a large dataset stays on disk."""

    make: Callable[[], Iterator[Trial]]

    def __iter__(self) -> Iterator[Trial]:
        return self.make()


def trials_of(cases: Iterable[Case], repeats: int) -> Iterator[Trial]:
    for place, (case, number) in enumerate(numbered_trials(cases)):
        for repeat in range(repeats):
            yield Trial(place * repeats + repeat, case, number * repeats + repeat)


def cases_of(trials: Iterable[Trial]) -> Iterator[Case]:
    last = None
    for trial in trials:
        if trial.case is not last:
            yield (last := trial.case)


@dataclass
class TrialCounts:
    planned: Counter[str] = field(default_factory=Counter)
    expectations: set[str] = field(default_factory=set)
    content: int = 0  # a hash of all cases, in any order

    @classmethod
    def of(cls, trials: Iterable[Trial], *checks: Callable[[Case], None]) -> "TrialCounts":
        counts, last = cls(), None
        for trial in trials:
            counts.planned[trial.case.id] += 1
            if trial.case is not last:
                last = trial.case
                for check in checks:
                    check(last)
                counts.expectations |= last.expectations()
                counts.content += int.from_bytes(hashlib.sha256(_serialised(last)).digest()[:8])
        return counts


def _serialised(case: Case) -> bytes:
    try:
        return case.__pydantic_serializer__.to_json(case, exclude_none=True)
    except PydanticSerializationError:  # it holds an object of the user's
        return digest(case.model_dump(exclude_none=True)).encode()


@dataclass(frozen=True)
class Plan:
    """All that a run needs, loaded and checked. `config.plan_run` makes one."""

    source: Source
    agent: Agent | None
    trials: Iterable[Trial]
    cases_digest: str
    planned: dict[str, int]  # trials due for each case id; with `repeats: auto`, so far
    settings: Settings
    scorer: Scorer
    baseline: Tally | None = None
    lesson_setup: LessonSetup | None = None  # None leaves the agent its own lessons
    on_attempt: Callable[[], object] | None = None
    shard: tuple[int, int] | None = None
    fixture_spec: FixtureSpec = field(default_factory=FixtureSpec)
    fixtures: Sequence[Fixture] = ()
    isolation: Callable[[], AbstractContextManager[None]] = nullcontext  # a variant's imports
    is_continuation: bool = False  # continues a run, whose spending is already counted

    def __post_init__(self) -> None:
        if self.lessons and self.agent and not self.agent.runs_here:
            raise UsageError(NO_LESSONS_ON_SERVER)

    @property
    def lessons(self) -> LessonSet:
        return self.lesson_setup.lessons if self.lesson_setup else LessonSet()

    def with_lessons(self, lessons: Lessons | None) -> "Plan":
        lesson_setup = None if lessons is None else LessonSetup(ready_to_deliver(lessons))
        return replace(self, lesson_setup=lesson_setup)

    @property
    def user_model(self) -> UserModel | None:
        """Return the model that plays simulated users, if some case needs one."""
        models = (each.model for each in self.fixtures if isinstance(each, SimulatedUsers))
        return next((model for model in models if model.is_needed), None)

    def cases(self) -> list[Case]:
        return list(cases_of(self.trials))

    def with_one_budget(self) -> "Plan":
        """Return a plan whose runs all share one spending limit for the judge."""
        judge = self.scorer.judge and self.scorer.judge._for_run()
        return replace(self, scorer=replace(self.scorer, judge=judge))

    def with_tapes_copied(self, folder: Path) -> "Plan":
        """Return a plan that records on copies in `folder`, and leaves the suite's tapes alone."""
        fixtures = [
            replace(f, copies=folder) if isinstance(f, TapeFixture) else f for f in self.fixtures
        ]
        return replace(
            self, fixtures=fixtures, fixture_spec=replace(self.fixture_spec, tape_copies=folder)
        )

    def refuse_auto(self, where: str) -> None:
        if self.settings.repeats == "auto":
            raise UsageError(f"`repeats: auto` does not work {where}: give a number")


def only_cases(plan: Plan, ids: Iterable[str]) -> Plan:
    kept = set(ids)
    trials = LazyTrials(lambda: (trial for trial in plan.trials if trial.case.id in kept))
    return replace(
        plan, trials=trials, planned={i: n for i, n in plan.planned.items() if i in kept}
    )


def make_scorer(
    trials: Iterable[Trial],
    expectations: Collection[str],
    listed: list[Metric],
    judge: Judge | None,
    settings: Settings,
    tools: Sequence[str],
) -> Scorer:
    """Return a run's scorer. Refuse an expectation or a gate that its metrics cannot check."""
    scorer = Scorer.of(listed, expectations, judge, settings, tools)
    check_expectations(cases_of(trials), scorer.metrics)
    settings.gates.check(scorer.infos())
    return scorer
