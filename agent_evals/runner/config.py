"""A run's config, and the one function that turns it and the cases into a plan."""

import inspect
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from agent_evals.adapters.agents import as_agent
from agent_evals.adapters.protocol import Agent
from agent_evals.adapters.stage import Fixture, FromWorld
from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError
from agent_evals.core.metric import Metric
from agent_evals.core.models import validated
from agent_evals.core.values import digest
from agent_evals.datasets.checks import expectations_in_input, unchecked_expectations
from agent_evals.datasets.dataset import Dataset, Names
from agent_evals.datasets.streaming import CaseStream, open_cases
from agent_evals.judge.judge import Judge, as_judge
from agent_evals.metrics.final_state import FinalState
from agent_evals.metrics.registry import is_external, may_ask_judge
from agent_evals.metrics.scoring import leaf_metrics
from agent_evals.metrics.targets import targets_of
from agent_evals.runner.comparing import as_baseline
from agent_evals.runner.loading.agents import AgentSpec, as_agent_mapping, build_agent
from agent_evals.runner.options import OPTIONS, AnyPath
from agent_evals.runner.planning.plan import (
    FixtureSpec,
    LazyTrials,
    Plan,
    Trial,
    TrialCounts,
    cases_of,
    make_scorer,
    trials_of,
)
from agent_evals.runner.scorer import check_agent_names, refuse_unseen, resolve_metrics
from agent_evals.runner.settings import Settings, with_declared_fields
from agent_evals.runner.storage.store import Origins, Source
from agent_evals.runtime.garbage_collection import gc_paused
from agent_evals.traces.recorded import check_recording, recorded_trace

Cases = AnyPath | Dataset | Iterable[Case | Mapping[str, Any]]

# For each recorded field, the expectations that check it. A case that states one of them has not
# mistaken the recorded field for an expectation.
_CHECKED_BY = {
    "output": {"output", "behavior", "key_points", "must_include", "schema", "required_fields"},
    "tool_calls": {"tool_calls", "required_tools"},
    "contexts": {"contexts", "output"},
}


@with_declared_fields("object")
class ConfigValues(Settings):
    """The settings, with the agent, the metrics and the options that may be Python objects."""

    agent: Any = None
    metrics: Any = None


@dataclass(frozen=True)
class RunConfig:
    """All that describes a run apart from its cases, as a Python caller gives it.

    `Suite` overrides the methods that differ for a file: its paths start at its own folder, and
    its errors name a line.
    """

    content: ConfigValues
    filters: Mapping[str, Names] = field(default_factory=dict, kw_only=True)

    @staticmethod
    def from_keywords(**given: Any) -> "RunConfig":
        """Validate `agent`, `metrics` and any of the `RunOptions`."""
        filters = {}
        for name, option in OPTIONS.items():
            if name in given and option.kind == "filter":
                filters[name] = given.pop(name)
            elif given.get(name) is None and option.keyword_default is None:
                given.pop(name, None)
        return RunConfig(validated(ConfigValues, given), filters=filters)

    def root(self, key: str) -> Path:
        """Return the folder at which the relative paths under this key start."""
        return Path.cwd()

    def errors_at(self, key: str, *location: int | str) -> AbstractContextManager[None]:
        """Return a context that adds this key's place to each UsageError."""
        return nullcontext()

    def resolved(self, key: Literal["baseline", "lessons"]) -> Any:
        """Return the value of an option that may name a file."""
        return getattr(self.content, key)

    def settings(self) -> Settings:
        values = {name: getattr(self.content, name) for name in Settings.model_fields}
        return Settings.model_validate(values)

    def load_cases(self, cases: Cases) -> Dataset | CaseStream:
        return load_cases(cases, self.filters)

    def metrics(self) -> tuple[list[Metric], list[Any]]:
        """Return the listed metrics, and the form in which each is stored."""
        return resolve_metrics(self.content.metrics, self.root("metrics"))

    def judge(self, key: Literal["judge", "user_model"] = "judge") -> Judge | None:
        return as_judge(getattr(self.content, key))

    def name(self) -> str | None:
        """Return the run's name, or None to take the dataset's."""
        name: str | None = self.content.name
        return name

    def tape_name(self) -> str | None:
        """Return the name that the run's tapes carry, or None to take the run's."""
        return None

    def command_line(self) -> tuple[Path | None, Sequence[str]]:
        """Return the suite file and the flags with which `agent-evals run` has this config."""
        return None, ()


def load_cases(cases: Cases, filters: Mapping[str, Names]) -> Dataset | CaseStream:
    """Return the cases that pass the filters. A large file is streamed."""
    if isinstance(cases, str | PathLike):
        return open_cases(Path(cases), filters)
    if not isinstance(cases, Dataset):
        cases = Dataset([cases] if isinstance(cases, Case | Mapping) else cases)
    return cases.filter(**filters)


def plan_run(config: RunConfig, cases: Cases) -> Plan:
    """Load and check all that a run needs, and return its plan. The agent is not called."""
    settings, dataset = config.settings(), config.load_cases(cases)
    listed, stored_metrics = config.metrics()
    agent, source = _load_agent(config, settings, config.name() or dataset.name or "run")
    source = replace(
        source,
        dataset=str(cases) if isinstance(cases, str | PathLike) else None,
        metrics=stored_metrics,
        root=config.root("metrics"),
        filtered=any(config.filters.values()),
        origins=_origins(config, cases),
    )
    user_model, judge = config.judge("user_model"), config.judge()
    fixture_spec = FixtureSpec(
        world=config.content.world,
        user_model=user_model or judge,
        root=config.root("world"),
        checks=tuple(metric for metric in leaf_metrics(listed) if isinstance(metric, FinalState)),
        targets=tuple(targets_of(leaf_metrics(listed))),
        suite=config.tape_name() or source.name,
    )
    _check_agent(agent, source, settings, has_world=bool(fixture_spec.world))
    agent = agent or (FromWorld() if fixture_spec.world else None)
    fixtures = fixture_spec.fixtures(settings) if agent else []

    trials, counts = _checked_trials(dataset, agent, fixtures, listed, settings)
    if not counts.planned:
        raise UsageError(f"{source.dataset or 'the dataset'}: there are no cases to run")
    if fixture_spec.world:  # a case that names no change expects none
        counts.expectations.add("world")
    tools: list[str] = []
    if agent:  # recorded runs are scored without loading LangGraph, which takes about a second
        from agent_evals.runner.planning.outline import tool_names

        tools = tool_names(agent)
    scorer = make_scorer(trials, counts.expectations, listed, judge, settings, tools)
    if agent:
        if unseen := agent.unseen():
            refuse_unseen(cases_of(trials), scorer.metrics, unseen)
        check_agent_names(cases_of(trials), scorer.metrics, agent)
    planned = dict(counts.planned)
    if settings.repeats == "auto":
        if any(trial.number >= settings.most_repeats for trial in trials):
            raise UsageError("`repeats: auto` numbers the trials itself: give each id once")
        planned = dict.fromkeys(planned, 1)

    plan = Plan(source, agent, trials, digest(counts.content), planned, settings, scorer)
    plan = replace(plan, fixture_spec=fixture_spec, fixtures=fixtures)
    if plan.user_model and settings.replay and settings.replay.mode == "strict":
        plan = _without_idle_judge(plan)
    with config.errors_at("lessons"):
        plan = plan.with_lessons(config.resolved("lessons"))
    with config.errors_at("baseline"):
        baseline = config.resolved("baseline")
        return plan if baseline is None else replace(plan, baseline=as_baseline(baseline))


def _origins(config: RunConfig, cases: Cases) -> Origins:
    def relative(path: Any) -> str | None:
        is_path = isinstance(path, str | PathLike)
        return os.path.relpath(Path(path).resolve(), root) if is_path else None

    root, world = config.root("metrics").resolve(), config.content.world
    user_model, is_file = config.judge("user_model"), isinstance(cases, str | PathLike)
    suite, flags = config.command_line()
    return Origins(
        suite=relative(suite),
        flags=list(flags),
        agent_root=relative(config.root("agent")) or ".",
        world=world if isinstance(world, str) else None,
        world_root=relative(config.root("world")) or ".",
        user_model=user_model._spec() if user_model else None,
        lessons=relative(config.resolved("lessons")),
        dataset=relative(config.root("dataset") / str(cases)) if is_file else None,
        dataset_keys=getattr(config.content, "dataset_keys", {}),
    )


def _load_agent(
    config: RunConfig, settings: Settings, run_name: str
) -> tuple[Agent | None, Source]:
    """Return the agent, and a `Source` that says where it came from."""
    given = config.content.agent
    if given is None:
        return None, Source(run_name)
    if not isinstance(given, str | Mapping | AgentSpec):
        agent = as_agent(given)
        thing = agent if agent.graph is None else agent.graph
        name = thing.__qualname__ if inspect.isroutine(thing) else getattr(thing, "name", None)
        return agent, Source(run_name, str(name or type(thing).__name__))
    spec = validated(AgentSpec, as_agent_mapping(given), "agent")

    def guard(*, may_connect: bool) -> AbstractContextManager[None]:
        replay = settings.replay
        return replay.guarding_a_build(may_connect=may_connect) if replay else nullcontext()

    # A factory may use a world's addresses, which are known only in a trial.
    around_factory = partial(guard, may_connect=bool(config.content.world))
    with config.errors_at("agent"), guard(may_connect=True):
        agent, code = build_agent(spec, config.root("agent"), around_factory)
    stored = spec.model_dump(exclude_defaults=True) if isinstance(given, AgentSpec) else given
    return agent, Source(run_name, stored, code, agent_spec=(spec, config.root("agent")))


def _check_agent(
    agent: Agent | None, source: Source, settings: Settings, *, has_world: bool
) -> None:
    """Refuse settings that cannot work with this agent, or without one."""
    if settings.executor == "ray" and agent and not source.agent_spec:
        raise UsageError(
            "Ray's workers import the agent: name it as `file.py:name` or `module:name`"
        )
    if agent or has_world:
        return
    if settings.most_repeats > 1:
        raise UsageError("`repeats` needs an agent: a recording comes out the same each time")
    if settings.mocks or settings.replay:
        raise UsageError("`mocks` and `replay` need an agent: a recording makes no calls")


def _checked_trials(
    cases: Dataset | CaseStream,
    agent: Agent | None,
    fixtures: Sequence[Fixture],
    listed: list[Metric],
    settings: Settings,
) -> tuple[Iterable[Trial], TrialCounts]:
    """Return the trials and their counts. Refuse a case that cannot be run or scored."""
    lazy = LazyTrials(lambda: trials_of(cases, settings.most_repeats))
    trials: Iterable[Trial] = lazy if isinstance(cases, CaseStream) else list(lazy)
    has_own_metric = any(is_external(metric) for metric in leaf_metrics(listed))
    check = partial(_refuse_unchecked, settings.ignore_expected, has_own_metric)
    if agent:
        return trials, TrialCounts.of(
            trials, check, partial(_check_for_run, agent, fixtures, settings)
        )
    if isinstance(cases, CaseStream):
        return trials, TrialCounts.of(trials, check, check_recording)
    rules = settings.result_rules()
    with gc_paused():  # building a recording's trace checks it too
        for trial in trials:
            trial.trace = recorded_trace(trial.case, rules)
    return trials, TrialCounts.of(trials, check)


def _without_idle_judge(plan: Plan) -> Plan:
    """Drop the judge if no metric uses it.

    It then only plays the user, whose replies are on the tapes, so it must not need its API key.
    """
    may_ask = (may_ask_judge(metric) for metric in leaf_metrics(plan.scorer.metrics))
    return plan if any(may_ask) else replace(plan, scorer=replace(plan.scorer, judge=None))


def check_case(agent: Agent, fixtures: Sequence[Fixture], case: Case) -> None:
    agent.check(case)
    for fixture in fixtures:
        fixture.check(case, agent)


def _refuse_unchecked(ignored: Sequence[str], has_own_metric: bool, case: Case) -> None:
    if case.metadata:
        for fault in unchecked_expectations(case, ignored, has_own_metric=has_own_metric):
            raise UsageError(f"{case.origin}: {fault}")


def _check_for_run(
    agent: Agent, fixtures: Sequence[Fixture], settings: Settings, case: Case
) -> None:
    from agent_evals.runner.planning.outline import input_keys

    check_case(agent, fixtures, case)
    if any(expectations_in_input(case, settings.ignore_expected)):
        excused = [*settings.ignore_expected, *input_keys(agent, case)]
        for fault in expectations_in_input(case, excused):
            raise UsageError(f"{case.origin}: {fault}")
    _refuse_recording_as_expectation(case)


def _refuse_recording_as_expectation(case: Case) -> None:
    """Refuse a case whose reference answer seems to be written as a recording.

    The agent's run replaces the recording, so nothing would check it.
    """
    recorded = [name for name in _CHECKED_BY if getattr(case, name) is not None]
    if not recorded or case.messages:
        return
    if not any(case.expectations() & _CHECKED_BY[name] for name in recorded):
        name = recorded[0]
        raise UsageError(
            f"{case.origin}: `{name}` is a recording, which is not checked when an agent runs. "
            f"To check it, write `expected.{name}`; to keep it aside, `metadata.recorded_{name}`"
        )
