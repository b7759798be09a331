"""The plan of a run, and its trials."""

import hashlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic_core import PydanticSerializationError

from agent_evals.adapters.protocol import Agent
from agent_evals.adapters.stage import Fixture
from agent_evals.analysis.tally import Tally
from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError
from agent_evals.core.metric import Metric
from agent_evals.core.trace import Trace
from agent_evals.core.values import digest
from agent_evals.datasets.dataset import numbered_trials
from agent_evals.judge.judge import Judge
from agent_evals.lessons.delivery import NO_LESSONS_ON_SERVER, ready_to_deliver
from agent_evals.lessons.lesson import Lessons, LessonSet
from agent_evals.runner.planning.trial_setup import FixtureSpec, LessonSetup
from agent_evals.runner.scorer import Scorer, check_expectations
from agent_evals.runner.settings import Settings
from agent_evals.runner.storage.store import Source
from agent_evals.scenarios.tapes.fixture import TapeFixture
from agent_evals.scenarios.users.fixture import SimulatedUsers
from agent_evals.scenarios.users.model import UserModel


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
