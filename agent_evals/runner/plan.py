"""A plan is a run, checked in full before anything is paid for."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from agent_evals.adapters.agents import LangGraphAgent
from agent_evals.analysis.tally import Tally
from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError
from agent_evals.core.metric import Metric
from agent_evals.core.values import digest, plain
from agent_evals.datasets.streaming import CaseStream
from agent_evals.judge.judge import Judge
from agent_evals.lessons.lesson import Lesson
from agent_evals.metrics.registry import build, complete, split_spec, to_spec
from agent_evals.metrics.scoring import leaves, parts_of
from agent_evals.runner.imports import AgentSpec, is_reference, load
from agent_evals.runner.settings import Settings
from agent_evals.runner.trials import Remade, Survey, Trial, cases_of, trials_of


@dataclass(frozen=True)
class Source:
    """Where a run came from, as it is stored."""

    name: str
    agent: Any = None
    agent_digest: str = ""
    dataset: str | None = None
    metrics: list[Any] = field(default_factory=list)  # as a suite lists them; None if none can
    root: Path = field(default_factory=Path.cwd)  # what paths in `metrics` are relative to
    located: tuple[AgentSpec, Path] | None = None  # how another process can build the agent


@dataclass(frozen=True)
class Plan:
    source: Source
    agent: LangGraphAgent | None
    trials: Iterable[Trial]
    content: str  # a digest of the cases
    planned: dict[str, int]  # trials due for each case id
    metrics: list[Metric]
    settings: Settings
    warnings: list[str]
    judge: Judge | None = None
    baseline: Tally | None = None
    lessons: list[Lesson] | None = None  # None leaves the agent its own
    on_attempt: Callable[[], object] | None = None
    shard: tuple[int, int] | None = None

    def cases(self) -> list[Case]:
        return list(cases_of(self.trials))

    def suite(self) -> dict[str, Any]:
        source = self.source
        named = {"agent": source.agent, "dataset": source.dataset, "metrics": source.metrics}
        named["judge"] = self.judge and self.judge._spec()
        named["lessons"] = self.lessons and [lesson.text for lesson in self.lessons]
        return plain({"name": source.name, **named, **self.settings.model_dump()})  # type: ignore[no-any-return]

    def identity(self) -> dict[str, str]:
        """What must be unchanged for earlier results to belong to this run."""
        settings = self.settings.model_dump(
            exclude={"concurrency", "retries", "executor", "workers", "ray_address"},
            exclude_defaults=True,
        )
        return {
            "agent": digest([self.source.agent, self.source.agent_digest]),
            "cases": self.content,
            "metrics": digest({metric.name: metric.fingerprint() for metric in self.metrics}),
            "settings": digest(settings),
            "lessons": digest([lesson.text for lesson in self.lessons or ()]),
            "judge": digest(self.judge and self.judge._identity()),
        }


def narrowed(plan: Plan, ids: Iterable[str]) -> Plan:
    kept = set(ids)
    trials = Remade(lambda: (trial for trial in plan.trials if trial.case.id in kept))
    return replace(
        plan, trials=trials, planned={i: n for i, n in plan.planned.items() if i in kept}
    )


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
    cases: Iterable[Case],
    listed: list[Metric],
    settings: Settings,
    judge: Judge | None,
) -> Plan:
    if agent is None and settings.repeats > 1:
        raise UsageError("`repeats` needs an agent: a recording comes out the same each time")
    if settings.executor == "ray" and agent and not source.located:
        raise UsageError(
            "Ray's workers import the agent: name it as `file.py:name` or `module:name`"
        )
    remade = Remade(lambda: trials_of(cases, agent, settings))
    trials = remade if isinstance(cases, CaseStream) else list(remade)
    return plan_trials(source, agent, trials, None, listed, settings, judge)


def plan_trials(
    source: Source,
    agent: LangGraphAgent | None,
    trials: Iterable[Trial],
    planned: Mapping[str, int] | None,
    listed: list[Metric],
    settings: Settings,
    judge: Judge | None,
) -> Plan:
    """`planned` defaults to the trials given."""
    survey = Survey.of(trials)
    if not survey.planned:
        raise UsageError(f"{source.dataset or 'the dataset'}: there are no cases to run")
    metrics, warnings = complete(listed, survey.expectations, settings.ignore_expected, judge)
    check_expectations(cases_of(trials), metrics)
    settings.gates.check_names([metric.name for metric in metrics])
    if not metrics:
        warnings.append("nothing is checked: list metrics, or give the cases an `expected`")
    due, content = dict(planned or survey.planned), digest(survey.content)
    return Plan(source, agent, trials, content, due, metrics, settings, warnings, judge)


def check_expectations(cases: Iterable[Case], metrics: Sequence[Metric]) -> None:
    checking = [metric for metric in leaves(metrics) if type(metric).check is not Metric.check]
    for case in cases if checking else ():
        for metric in checking:
            try:
                for _, part in parts_of(case, metric):
                    metric.check(part)
            except ValueError as error:
                raise UsageError(f"{case.origin}: {error}") from None
