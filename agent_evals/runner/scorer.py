"""Resolve a run's metrics, and score a trace with them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from agent_evals.adapters.protocol import Agent
from agent_evals.analysis.tally import MetricInfo
from agent_evals.core.case import Case, expected_calls
from agent_evals.core.errors import UsageError
from agent_evals.core.gaps import Part
from agent_evals.core.members import TOP
from agent_evals.core.metric import Metric, Sample, target_of
from agent_evals.core.models import validated
from agent_evals.core.score import Result, case_verdict
from agent_evals.core.trace import Trace
from agent_evals.judge.judge import Judge, RunningJudge
from agent_evals.metrics import FinalState, ToolCorrectness
from agent_evals.metrics.base import BuiltIn
from agent_evals.metrics.behaviour.members import unknown_agent_in
from agent_evals.metrics.behaviour.spending import Cost, price_members
from agent_evals.metrics.implied import implied_by_trace, with_implied
from agent_evals.metrics.registry import build, split_spec, to_spec
from agent_evals.metrics.scoring import cases_to_score, leaf_metrics, score_trace
from agent_evals.metrics.targets import misspelt_tool
from agent_evals.metrics.toolset import Toolset, UsesReadOnly, check_read_only, with_toolset
from agent_evals.runner.loading.imports import is_reference, load
from agent_evals.runner.settings import Settings
from agent_evals.runtime.secrets import redacting, settings_of


@dataclass(frozen=True)
class Scorer:
    metrics: list[Metric]
    judge: Judge | None
    timeout: float | None  # for each metric that a user wrote

    @classmethod
    def of(
        cls,
        listed: list[Metric],
        stated: Collection[str],
        judge: Judge | None,
        settings: Settings,
        tools: Sequence[str] = (),
    ) -> Self:
        """Return a scorer of the listed metrics and the checks that the expectations imply."""
        toolset = Toolset(settings.read_only, tools)
        check_read_only(settings.read_only, tools)
        for metric in leaf_metrics(listed):
            if isinstance(metric, UsesReadOnly):
                check_read_only(metric.read_only or (), tools)
            if (target := target_of(metric)) and (fault := misspelt_tool(target, tools)):
                raise UsageError(f"{metric.name}: target: {fault}")
        metrics = with_implied(listed, stated, settings.ignore_expected, judge)
        return cls([with_toolset(metric, toolset) for metric in metrics], judge, settings.timeout)

    @classmethod
    def for_trace(
        cls,
        case: Case,
        trace: Trace,
        listed: list[Metric],
        judge: Judge | None,
        **options: Any,
    ) -> Self:
        settings = validated(Settings, options)
        scorer = cls.of(listed, case.expectations() | implied_by_trace(trace), judge, settings)
        check_expectations([case], scorer.metrics)
        return scorer

    def infos(self) -> dict[str, MetricInfo]:
        return {metric.name: MetricInfo.of(metric) for metric in self.metrics}

    async def score(
        self,
        case: Case,
        trace: Trace,
        judge: RunningJudge | None,
        before_masking: Mapping[str, bool | None] | None = None,
    ) -> Result:
        """Score one trace. `judge` is this scorer's judge, started for the run."""
        for attempt in trace.abandoned:  # a forbidden call counts even if the case was retried
            if (earlier := await self.score(case, attempt, None)).verdict == "fail":
                return earlier
        if trace.members:
            listed = (m for m in leaf_metrics(self.metrics) if isinstance(m, Cost))
            price_members(trace, {name: p for m in listed for name, p in m.prices.items()})
        judge = judge._for_sample() if judge else None
        # The judge's cache is on disk, so it must not keep this trial's secrets.
        with redacting([settings_of(case), trace]) if judge else nullcontext():
            sample = Sample(case, trace, judge)
            scores = await score_trace(sample, self.metrics, self.timeout, before_masking)
        return Result(
            case_id=case.id,
            case=case,
            trace=trace,
            scores=scores,
            verdict=case_verdict(case, trace, scores),
            judge=judge._asker.usage if judge else None,
            unfinished=bool(judge and judge._session.budget.stopped)
            and any(score.status == "error" for score in scores.values()),
        )


def check_expectations(cases: Iterable[Case], metrics: Sequence[Metric]) -> None:
    """Refuse an expectation that cannot be scored."""
    leaves = leaf_metrics(metrics)
    checking = [m for m in leaves if type(m).check is not Metric.check or target_of(m)]
    readers = [type(m) for m in leaves if "tool_calls" in m.expectations()]
    checks_only_effects = FinalState in readers and ToolCorrectness not in readers
    for case in cases if checking or checks_only_effects else ():
        if checks_only_effects and any(call.agent for call in expected_calls(case)):
            raise UsageError(
                f"{case.origin}: `final_state` does not check which agent made a call; "
                "list `tool_correctness` too"
            )
        for metric in checking:
            try:
                for turn, part in cases_to_score(case, metric):
                    metric.check(part)
                    _check_turn_has_target(metric, case, turn)
            except ValueError as error:
                raise UsageError(f"{case.origin}: {error}") from None


def _check_turn_has_target(metric: Metric, case: Case, turn: int | None) -> None:
    target, is_early = target_of(metric), turn is not None and turn + 1 < len(case.turns or ())
    if target and target.state_key and is_early:
        raise ValueError(
            f"{metric.name} reads {target} after the last turn, so it cannot check an earlier "
            "turn's expectation; move that to the case's `expected`"
        )


def refuse_unseen(
    cases: Iterable[Case], metrics: Sequence[Metric], unseen: Mapping[Part, str]
) -> None:
    """Refuse a check of something that the agent never shows. `unseen` has the reasons."""
    leaves = leaf_metrics(metrics)
    built_in = [metric for metric in leaves if isinstance(metric, BuiltIn)]
    for metric in leaves:
        if (target := target_of(metric)) and target.tool and "calls" in unseen:
            raise UsageError(f"{metric.name} cannot read {target}: {unseen['calls']}")
    for case in cases:
        for metric in built_in:
            if metric._added_for and case.expectations().isdisjoint(metric._added_for):
                continue
            for _, part in cases_to_score(case, metric):
                needs = sorted(metric._needs(part))
                if reason := next((unseen[each] for each in needs if each in unseen), None):
                    raise UsageError(f"{case.origin}: {metric.name} cannot be checked: {reason}")


def check_agent_names(cases: Iterable[Case], metrics: Sequence[Metric], agent: Agent) -> None:
    """Refuse a metric or an expectation that names an agent which the team does not have."""
    if not (members := agent.members()):
        return
    known = [*members, *filter(None, [agent.top_name()]), TOP]
    leaves = leaf_metrics(metrics)
    for case in cases:
        for metric in leaves:
            for _, part in cases_to_score(case, metric):
                if fault := unknown_agent_in(metric, part, known):
                    is_in_metric = unknown_agent_in(metric, Case(input=""), known)
                    raise UsageError(f"{metric.name if is_in_metric else case.origin}: {fault}")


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
    """Return the metrics, and a form of each from which `rescore` can build it again."""
    if isinstance(specs, str | Mapping | Metric) or callable(specs):
        specs = [specs]
    specs = list(specs or ())
    metrics = [resolve_metric(spec, root) for spec in specs]
    stored = [
        spec if is_reference(split_spec(spec)[0]) else to_spec(metric)
        for spec, metric in zip(specs, metrics, strict=True)
    ]
    return metrics, stored
