"""A plan is what a run will run, checked in full before anything is paid for."""

import hashlib
import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from pydantic_core import PydanticSerializationError

from agent_evals.adapters.protocol import Agent
from agent_evals.adapters.stage import Fixture, FromWorld
from agent_evals.analysis.tally import Tally
from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError
from agent_evals.core.metric import Metric
from agent_evals.core.trace import Trace
from agent_evals.core.values import building_in_bulk, digest
from agent_evals.datasets.dataset import numbered_trials
from agent_evals.datasets.misplaced import unchecked_in
from agent_evals.datasets.streaming import CaseStream
from agent_evals.judge.judge import Judge
from agent_evals.lessons.delivery import CANNOT_TEACH, ready_to_deliver
from agent_evals.lessons.lesson import Lessons, LessonSet
from agent_evals.metrics.final_state import FinalState
from agent_evals.metrics.scoring import leaves
from agent_evals.runner.planning.outline import tool_names
from agent_evals.runner.planning.trial_setup import FixtureSpec, LessonSetup
from agent_evals.runner.scorer import Scorer, check_expectations
from agent_evals.runner.settings import Settings
from agent_evals.runner.storage.store import Source
from agent_evals.scenarios.tapes.fixture import Taping
from agent_evals.scenarios.users.fixture import SimulatedUsers
from agent_evals.scenarios.users.model import UserModel
from agent_evals.traces.recorded import check_recording, recorded_trace


@dataclass(frozen=True, slots=True)
class Trial:
    index: int
    case: Case
    number: int
    trace: Trace | None = None  # None: the agent has yet to run, or the recording to be read
    before_masking: Mapping[str, bool | None] | None = None  # see `score_trace`


@dataclass(frozen=True)
class LazyTrials:
    """Trials that are made anew for each pass, in place of being kept."""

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
                counts.content += int.from_bytes(hashlib.sha256(_written(last)).digest()[:8])
        return counts


def _written(case: Case) -> bytes:
    try:
        return case.__pydantic_serializer__.to_json(case, exclude_none=True)
    except PydanticSerializationError:  # it holds an object of the user's
        return digest(case.model_dump(exclude_none=True)).encode()


# A case that records one of these, and also states what it expects of it, tells the two apart.
_STATED_BY = {
    "output": {"output", "behavior", "key_points", "must_include", "schema", "required_fields"},
    "tool_calls": {"tool_calls", "required_tools"},
    "contexts": {"contexts", "output"},
}


@dataclass(frozen=True)
class Plan:
    source: Source
    agent: Agent | None
    trials: Iterable[Trial]
    content: str  # a digest of the cases
    planned: dict[str, int]  # trials due for each case id; with `repeats: auto`, so far
    settings: Settings
    scorer: Scorer
    warnings: list[str] = field(default_factory=list)
    baseline: Tally | None = None
    lesson_setup: LessonSetup | None = None  # None leaves the agent its own lessons
    on_attempt: Callable[[], object] | None = None
    shard: tuple[int, int] | None = None
    fixture_spec: FixtureSpec = field(default_factory=FixtureSpec)
    fixtures: Sequence[Fixture] = ()
    isolation: Callable[[], AbstractContextManager[None]] = nullcontext  # of its code
    is_continuation: bool = False  # from an earlier round, whose models know what they have spent

    def __post_init__(self) -> None:
        if self.lessons and self.agent and not self.agent.runs_here:
            raise UsageError(CANNOT_TEACH)

    @property
    def lessons(self) -> LessonSet:
        return self.lesson_setup.lessons if self.lesson_setup else LessonSet()

    def with_lessons(self, lessons: Lessons | None) -> "Plan":
        lesson_setup = None if lessons is None else LessonSetup(ready_to_deliver(lessons))
        return replace(self, lesson_setup=lesson_setup)

    @property
    def user_model(self) -> UserModel | None:
        """None unless a model plays the user of some case."""
        models = (each.model for each in self.fixtures if isinstance(each, SimulatedUsers))
        return next((model for model in models if model.is_needed), None)

    def cases(self) -> list[Case]:
        return list(cases_of(self.trials))

    def with_one_budget(self) -> "Plan":
        """All runs of this plan draw on the same caps of the judge."""
        judge = self.scorer.judge and self.scorer.judge._for_run()
        return replace(self, scorer=replace(self.scorer, judge=judge))

    def with_tapes_copied(self, folder: Path) -> "Plan":
        """Its runs record on copies in `folder`, and leave the suite's tapes as they are."""
        fixtures = [
            replace(f, copies=folder) if isinstance(f, Taping) else f for f in self.fixtures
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


def describe_agent(agent: Agent | None) -> str | None:
    """Name an agent that came as an object."""
    if agent is None:
        return None
    thing = agent if agent.graph is None else agent.graph
    name = thing.__qualname__ if inspect.isroutine(thing) else getattr(thing, "name", None)
    return str(name or type(thing).__name__)


def plan_run(
    source: Source,
    agent: Agent | None,
    cases: Iterable[Case],
    listed: list[Metric],
    settings: Settings,
    judge: Judge | None,
    fixture_spec: FixtureSpec,
) -> Plan:
    if settings.executor == "ray" and agent and not source.agent_spec:
        raise UsageError(
            "Ray's workers import the agent: name it as `file.py:name` or `module:name`"
        )
    agent = agent or (FromWorld() if fixture_spec.world else None)
    if agent is None and settings.most_repeats > 1:
        raise UsageError("`repeats` needs an agent: a recording comes out the same each time")
    checks = tuple(metric for metric in leaves(listed) if isinstance(metric, FinalState))
    fixture_spec = replace(fixture_spec, user_model=fixture_spec.user_model or judge, checks=checks)
    fixture_spec = replace(fixture_spec, suite=fixture_spec.suite or source.name)
    if agent is None and (settings.mocks or settings.replay):
        raise UsageError("`mocks` and `replay` need an agent: a recording makes no calls")
    fixtures = fixture_spec.fixtures(settings) if agent else []
    remade = LazyTrials(lambda: trials_of(cases, settings.most_repeats))
    trials: Iterable[Trial] = remade if isinstance(cases, CaseStream) else list(remade)
    has_own_metric = any(metric._is_opaque for metric in leaves(listed))
    check = partial(_refuse_unchecked, settings.ignore_expected, has_own_metric)
    if agent:
        counts = TrialCounts.of(trials, check, partial(_check_for_run, agent, fixtures))
    elif isinstance(cases, CaseStream):
        counts = TrialCounts.of(trials, check, check_recording)
    else:  # building a recording's trace checks it too
        result_rules = settings.result_rules()
        with building_in_bulk():
            trials = [
                Trial(t.index, t.case, t.number, recorded_trace(t.case, result_rules))
                for t in trials
            ]
        counts = TrialCounts.of(trials, check)
    if fixture_spec.world:  # a case that names no change expects none
        counts.expectations.add("world")
    plan = plan_trials(source, agent, trials, counts, listed, settings, judge)
    plan = replace(plan, fixture_spec=fixture_spec, fixtures=fixtures)
    if settings.repeats == "auto":
        if any(trial.number >= settings.most_repeats for trial in trials):
            raise UsageError("`repeats: auto` numbers the trials itself: give each id once")
        plan = replace(plan, planned=dict.fromkeys(plan.planned, 1))
    if plan.user_model and settings.replay and settings.replay.mode == "strict":
        return _without_idle_judge(plan)
    return plan


def _without_idle_judge(plan: Plan) -> Plan:
    """A judge that only plays the user is read from the tapes, and must not need its key."""
    may_ask = (metric._may_ask_judge() for metric in leaves(plan.scorer.metrics))
    return plan if any(may_ask) else replace(plan, scorer=replace(plan.scorer, judge=None))


def check_case(agent: Agent, fixtures: Sequence[Fixture], case: Case) -> None:
    agent.check(case)
    for fixture in fixtures:
        fixture.check(case, agent)


def _refuse_unchecked(ignored: Sequence[str], has_own_metric: bool, case: Case) -> None:
    if case.metadata:
        for fault in unchecked_in(case, ignored, has_own_metric=has_own_metric):
            raise UsageError(f"{case.origin}: {fault}")


def _check_for_run(agent: Agent, fixtures: Sequence[Fixture], case: Case) -> None:
    check_case(agent, fixtures, case)
    _refuse_recording_as_expectation(case)


def _refuse_recording_as_expectation(case: Case) -> None:
    """An agent's run replaces the recording, so a reference written there would go unchecked."""
    recorded = [name for name in _STATED_BY if getattr(case, name) is not None]
    if not recorded or case.messages:
        return
    if not any(case.expectations() & _STATED_BY[name] for name in recorded):
        name = recorded[0]
        raise UsageError(
            f"{case.origin}: `{name}` is a recording, which is not checked when an agent runs. "
            f"To check it, write `expected.{name}`; to keep it aside, `metadata.recorded_{name}`"
        )


def plan_trials(
    source: Source,
    agent: Agent | None,
    trials: Iterable[Trial],
    counts: TrialCounts,
    listed: list[Metric],
    settings: Settings,
    judge: Judge | None,
) -> Plan:
    if not counts.planned:
        raise UsageError(f"{source.dataset or 'the dataset'}: there are no cases to run")
    tools = tool_names(agent) if agent else source.graph.tools if source.graph else []
    scorer = Scorer.of(listed, counts.expectations, judge, settings, tools)
    check_expectations(cases_of(trials), scorer.metrics)
    settings.gates.check(scorer.infos())
    content, planned = digest(counts.content), dict(counts.planned)
    return Plan(source, agent, trials, content, planned, settings, scorer)
