"""The summary of a run. It counts trials."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, Self

from pydantic import BaseModel

from agent_evals.analysis.gates import GateResult, Gates, Verdict, overall, pass_rate_gate
from agent_evals.analysis.statistics import interval, reliability
from agent_evals.core.metric import Direction, Metric
from agent_evals.core.score import JudgeUsage, Result
from agent_evals.core.trace import Usage


class MetricInfo(BaseModel):
    """What a stored run has to know of a metric to summarise and compare its scores."""

    fingerprint: str
    direction: Direction = "higher"
    bounds: tuple[float | None, float | None] = (None, None)
    threshold: float | None = None
    parameters: dict[str, Any] = {}
    engine: str | None = None
    must_score: bool = False

    @classmethod
    def of(cls, metric: Metric) -> Self:
        return cls(
            fingerprint=metric.fingerprint(),
            direction=metric.better(),
            bounds=metric.bounds,
            threshold=metric.threshold,
            parameters=metric.parameters(),
            engine=metric.measured_by(),
            must_score=metric.has_to_score(),
        )


class MetricSummary(BaseModel):
    """`low` and `high` bound a 95% interval. `errors` includes trials that never ran."""

    mean: float | None
    low: float | None
    high: float | None
    scored: int
    skipped: int
    errors: int
    failed: int = 0
    engine: str | None = None


class Summary(BaseModel):
    """`unscored` includes the `missing` trials of an unfinished run."""

    verdict: Verdict
    total: int
    passed: int
    failed: int
    unscored: int
    missing: int = 0
    pass_rate: float
    pass_hat_k: dict[str, float]
    pass_at_k: dict[str, float]
    metrics: dict[str, MetricSummary]
    gates: list[GateResult]
    usage: Usage
    judge: JudgeUsage | None = None
    warnings: list[str] = []


def summarise(
    results: Sequence[Result],
    planned: Mapping[str, int],
    metrics: Mapping[str, MetricInfo],
    gates: Gates,
    warnings: Sequence[str] = (),
) -> Summary:
    """`planned` is the number of trials due for each case id."""
    total = sum(planned.values())
    verdicts = Counter(result.verdict for result in results)
    passed, failed = verdicts["pass"], verdicts["fail"]
    passes = Counter(result.case_id for result in results if result.verdict == "pass")
    every, some = reliability([(passes[case_id], trials) for case_id, trials in planned.items()])
    checked = [pass_rate_gate(gates.min_pass_rate, passed, failed, total - passed - failed)]
    summaries = {
        name: _metric_summary(name, info, results, total) for name, info in metrics.items()
    }
    checked += [
        GateResult(name=name, verdict="inconclusive", reason="it scored no case at all")
        for name, info in metrics.items()
        if info.must_score and not summaries[name].scored
    ]
    judged = [result.judge for result in results if result.judge]
    return Summary(
        judge=sum(judged, JudgeUsage()) if judged else None,
        verdict=overall(checked),
        total=total,
        passed=passed,
        failed=failed,
        unscored=total - passed - failed,
        missing=total - len(results),
        pass_rate=passed / total,
        pass_hat_k=every,
        pass_at_k=some,
        metrics=summaries,
        gates=checked,
        usage=Usage.sum(result.trace.usage for result in results),
        warnings=list(warnings),
    )


def _metric_summary(
    name: str, info: MetricInfo, results: Sequence[Result], total: int
) -> MetricSummary:
    by_case: dict[str, list[float]] = defaultdict(list)
    skipped = failed = 0
    for result in results:
        if score := result.scores.get(name):
            skipped += score.status == "skipped"
            failed += score.passed is False
            if score.value is not None:
                by_case[result.case_id].append(score.value)
    values = [value for trials in by_case.values() for value in trials]
    is_share = info.bounds == (None, None) and set(values) <= {0, 1}
    low, high = interval(by_case.values(), (0, 1) if is_share else info.bounds) or (None, None)
    return MetricSummary(
        mean=fmean(values) if values else None,
        low=low,
        high=high,
        scored=len(values),
        skipped=skipped,
        errors=total - len(values) - skipped,
        failed=failed,
        engine=info.engine,
    )
