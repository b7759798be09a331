"""A plan is a run, checked in full before anything is paid for."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from agent_evals.adapters.agents import LangGraphAgent
from agent_evals.adapters.recorded import recorded_trace
from agent_evals.analysis.tally import Tally
from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError
from agent_evals.core.metric import Metric
from agent_evals.core.trace import Trace
from agent_evals.core.values import digest, plain
from agent_evals.datasets.dataset import trial_numbers
from agent_evals.judge.judge import Judge
from agent_evals.lessons.lesson import Lesson
from agent_evals.metrics.registry import build, complete, split_spec, to_spec
from agent_evals.metrics.scoring import leaves, parts_of
from agent_evals.runner.imports import is_reference, load
from agent_evals.runner.settings import Settings


@dataclass(frozen=True)
class Trial:
    index: int
    case: Case
    number: int
    trace: Trace | None = None  # None: the agent has yet to run


@dataclass(frozen=True)
class Source:
    """Where a run came from, as it is stored."""

    name: str
    agent: Any = None
    agent_digest: str = ""
    dataset: str | None = None
    metrics: list[Any] = field(default_factory=list)  # as a suite lists them; None if none can
    root: Path = field(default_factory=Path.cwd)  # what paths in `metrics` are relative to


@dataclass(frozen=True)
class Plan:
    source: Source
    agent: LangGraphAgent | None
    trials: list[Trial]
    planned: dict[str, int]  # trials due for each case id
    metrics: list[Metric]
    settings: Settings
    warnings: list[str]
    judge: Judge | None = None
    baseline: Tally | None = None
    lessons: list[Lesson] | None = None  # None leaves the agent its own
    on_attempt: Callable[[], object] | None = None

    def cases(self) -> list[Case]:
        return list({id(trial.case): trial.case for trial in self.trials}.values())

    def suite(self) -> dict[str, Any]:
        source = self.source
        named = {"agent": source.agent, "dataset": source.dataset, "metrics": source.metrics}
        named["judge"] = self.judge and self.judge._spec()
        named["lessons"] = self.lessons and [lesson.text for lesson in self.lessons]
        return plain({"name": source.name, **named, **self.settings.model_dump()})  # type: ignore[no-any-return]

    def identity(self) -> dict[str, str]:
        """What must be unchanged for earlier results to belong to this run."""
        cases = sorted(
            (t.case.id, t.number, digest(t.case.model_dump(exclude_defaults=True)))
            for t in self.trials
        )
        settings = self.settings.model_dump(
            exclude={"concurrency", "retries"}, exclude_defaults=True
        )
        return {
            "agent": digest([self.source.agent, self.source.agent_digest]),
            "cases": digest(cases),
            "metrics": digest({metric.name: metric.fingerprint() for metric in self.metrics}),
            "settings": digest(settings),
            "lessons": digest([lesson.text for lesson in self.lessons or ()]),
            "judge": digest(self.judge and self.judge._identity()),
        }


def narrowed(plan: Plan, cases: Iterable[Case]) -> Plan:
    ids = {case.id for case in cases}
    trials = [trial for trial in plan.trials if trial.case.id in ids]
    return replace(plan, trials=trials, planned={i: n for i, n in plan.planned.items() if i in ids})


def resolve_metric(spec: Any, root: Path) -> Metric:
    source, parameters = split_spec(spec)
    if source == "rubric" and isinstance(dimensions := parameters.get("dimensions"), Mapping):
        parameters["dimensions"] = {
            name: {**given, "metric": resolve_metric(given["metric"], root)}
            if isinstance(given, Mapping) and "metric" in given
            else given
            for name, given in dimensions.items()
        }
    return build(load(source, root).value if is_reference(source) else source, parameters)


def resolve_metrics(specs: Any, root: Path) -> tuple[list[Metric], list[Any]]:
    """The metrics, and how to store each so that `rescore` can build it again."""
    if isinstance(specs, str | Mapping | Metric) or callable(specs):
        specs = [specs]
    specs = list(specs or ())
    metrics = [resolve_metric(spec, root) for spec in specs]
    stored = [
        spec if is_reference(split_spec(spec)[0]) else to_spec(metric)
        for spec, metric in zip(specs, metrics, strict=True)
    ]
    return metrics, stored


def describe_agent(agent: LangGraphAgent | None) -> str | None:
    """Name an agent that came as an object."""
    if agent is None:
        return None
    thing = agent.graph
    name = thing.__qualname__ if inspect.isroutine(thing) else getattr(thing, "name", None)
    return str(name or type(thing).__name__)


def plan_run(
    source: Source,
    agent: LangGraphAgent | None,
    cases: Sequence[Case],
    listed: list[Metric],
    settings: Settings,
    judge: Judge | None,
) -> Plan:
    if not cases:
        raise UsageError(f"{source.dataset or 'the dataset'}: there are no cases to run")
    if agent is None and settings.repeats > 1:
        raise UsageError("`repeats` needs an agent: a recording comes out the same each time")
    trials: list[Trial] = []
    for case, number in zip(cases, trial_numbers(cases), strict=True):
        if agent:
            agent._check(case)
        trace = None if agent else recorded_trace(case, settings.reading())
        first = number * settings.repeats
        trials += [Trial(len(trials) + n, case, first + n, trace) for n in range(settings.repeats)]
    planned = Counter(trial.case.id for trial in trials)
    return plan_trials(source, agent, trials, planned, listed, settings, judge)


def plan_trials(
    source: Source,
    agent: LangGraphAgent | None,
    trials: list[Trial],
    planned: Mapping[str, int],
    listed: list[Metric],
    settings: Settings,
    judge: Judge | None,
) -> Plan:
    cases = list({id(trial.case): trial.case for trial in trials}.values())
    metrics, warnings = complete(listed, cases, settings.ignore_expected, judge)
    check_expectations(cases, metrics)
    settings.gates.check_names([metric.name for metric in metrics])
    if not metrics:
        warnings.append("nothing is checked: list metrics, or give the cases an `expected`")
    return Plan(source, agent, trials, dict(planned), metrics, settings, warnings, judge)


def check_expectations(cases: Iterable[Case], metrics: Sequence[Metric]) -> None:
    checking = [metric for metric in leaves(metrics) if type(metric).check is not Metric.check]
    for case in cases:
        for metric in checking:
            try:
                for _, part in parts_of(case, metric):
                    metric.check(part)
            except ValueError as error:
                raise UsageError(f"{case.origin}: {error}") from None
