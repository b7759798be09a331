"""Summarise a run: its verdict, pass rate, metric means and variations."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import not_
from statistics import fmean

from pydantic import BaseModel, Field

from agent_evals.analysis.auto_repeats import cases_to_repeat, undecided_in_gates
from agent_evals.analysis.gates import (
    REGRESSION_GATE,
    GateResult,
    Gates,
    RunVerdict,
    default_gates,
    level_gates,
    overall,
    regression_gate,
)
from agent_evals.analysis.statistics import interval, paired_test, reliability
from agent_evals.analysis.tally import PASS_RATE, MemberSummary, Tally, Values, measured
from agent_evals.core.usage import JudgeUsage, Usage
from agent_evals.core.values import count
from agent_evals.judge.options import Price

_WARNINGS_SHOWN = 5

WHOLE_RUN = "whole_run"  # the gate that no shard passes


class Variation(BaseModel):
    """One kind of derived case, paired with the sources. `low` and `high` bound the `drop`."""

    cases: int
    source_pass_rate: float
    pass_rate: float
    drop: float
    low: float | None
    high: float | None

    def __str__(self) -> str:
        rates = f"{self.source_pass_rate:.0%} to {self.pass_rate:.0%} on {self.cases:,}"
        bounds = (
            "" if self.low is None else f" ({100 * self.low:.0f} to {100 * (self.high or 0):.0f})"
        )
        return f"{rates}, a drop of {100 * self.drop:.0f} points{bounds}"


class MetricSummary(BaseModel):
    """One metric's figures over a run. `low` and `high` bound a 95% interval of the mean.

    `errors` includes trials that never ran, and values with a caveat, which are in the mean.
    """

    mean: float | None
    low: float | None
    high: float | None
    scored: int
    skipped: int
    errors: int
    failed: int = 0
    engine: str | None = None


class Summary(BaseModel):
    """The verdict and figures of a run. It counts trials: runs of the agent on one case.

    Attributes:
        verdict: "pass", "fail", or "inconclusive" if the measurements cannot decide a gate.
        total: How many trials were planned.
        passed: How many passed.
        failed: How many failed.
        unscored: How many got no verdict, including `missing`.
        missing: How many have not run, in an unfinished run.
        pass_rate: The share that passed, from 0 to 1. Unscored trials count as not passed.
        pass_rate_low: The lower end of its 95% interval.
        pass_rate_high: The upper end of its 95% interval.
        pass_hat_k: For each k, the chance that all of k trials of a case pass.
        pass_at_k: For each k, the chance that at least one of k trials of a case passes.
        metrics: The mean, interval and counts of each metric, by name.
        gates: The verdict and reason of each gate, which is a condition that the run must meet.
        usage: The agent's model calls and tokens.
        members: The steps, tokens, cost and time of each member of a team.
        judge: The requests, tokens and cost of the judge.
        user: The requests, tokens and cost of the model that played simulated users.
        replayed: How many model and tool calls were replayed from recordings.
        variations: How the cases made by `agent-evals dataset vary` did, by kind.
        warnings: What was noticed that has no bearing on the verdict.
    """

    verdict: RunVerdict
    total: int
    passed: int
    failed: int
    unscored: int
    missing: int = 0
    pass_rate: float
    pass_rate_low: float | None = None
    pass_rate_high: float | None = None
    pass_hat_k: dict[str, float]
    pass_at_k: dict[str, float]
    metrics: dict[str, MetricSummary]
    gates: list[GateResult]
    usage: Usage
    members: dict[str, MemberSummary] = Field(default_factory=dict, exclude_if=not_)
    judge: JudgeUsage | None = None
    user: JudgeUsage | None = None
    replayed: int = 0
    variations: dict[str, Variation] = Field(default_factory=dict, exclude_if=not_)
    warnings: list[str] = []


def summarise(
    tally: Tally, gates: Gates, warnings: Sequence[str] = (), baseline: Tally | None = None
) -> Summary:
    series = tally.series(PASS_RATE)
    total, trials = sum(tally.planned.values()), list(series.values())
    passed, failed = (sum(values.count(verdict) for values in trials) for verdict in (1, 0))
    every, some = reliability([(values.count(1), len(values)) for values in trials])
    passes = [[v or 0 for v in values] for values in _observations(tally, series)]
    low, high = interval(passes, (0, 1)) or (None, None)
    metrics = {name: _metric_summary(name, tally, total) for name in tally.metrics}
    checked = [*level_gates(gates, tally, baseline), *default_gates(gates, tally, baseline)]
    if baseline:
        checked.append(regression_gate(gates, tally, baseline))
    elif gates.max_regression is not None:
        checked.append(
            GateResult(name=REGRESSION_GATE, verdict="not_applied", reason="no baseline was named")
        )
    undecided = undecided_in_gates(gates, tally, baseline) if tally.max_repeats else ()
    if undecided and cases_to_repeat(tally, undecided, [baseline] if baseline else []):
        reason = f"{', '.join(sorted(undecided))} could still go either way, so more trials are due"
        checked.append(GateResult(name="repeats", verdict="inconclusive", reason=reason))
    if tally.is_shard:
        reason = "this is one shard; `agent-evals merge` joins them all, for `gate` to decide"
        checked.append(GateResult(name=WHOLE_RUN, verdict="inconclusive", reason=reason))
    return Summary(
        verdict=overall(checked),
        total=total,
        passed=passed,
        failed=failed,
        unscored=total - passed - failed,
        missing=total - tally.done,
        pass_rate=sum(map(sum, passes)) / sum(map(len, passes)),
        pass_rate_low=low,
        pass_rate_high=high,
        pass_hat_k=every,
        pass_at_k=some,
        metrics=metrics,
        gates=checked,
        usage=tally.usage,
        members=tally.team.summary(_prices(tally), is_paid=not tally.replayed),
        judge=tally.judge,
        user=tally.user,
        replayed=tally.replayed,
        variations=variations(tally),
        warnings=[*warnings, *_trace_warnings(tally)],
    )


def _prices(tally: Tally) -> dict[str, Price]:
    """Return the prices that the run's `cost` metrics give."""
    given = (info.parameters.get("prices", {}) for info in tally.metrics.values() if info.relative)
    return {model: Price.model_validate(price) for each in given for model, price in each.items()}


def _observations(tally: Tally, series: dict[str, Values]) -> Iterable[Values]:
    return tally.by_family(tally.equally_weighted(series)).values()


def _trace_warnings(tally: Tally) -> list[str]:
    commonest = tally.warnings.most_common(_WARNINGS_SHOWN)
    lines = [f"{text} ({count(trials, 'trial')})" for text, trials in commonest]
    if rest := len(tally.warnings) - len(lines):
        lines.append(f"{rest} more warnings are in the traces")
    return lines


def _metric_summary(name: str, tally: Tally, total: int) -> MetricSummary:
    series = tally.series(name)
    by_case = [known for values in _observations(tally, series) if (known := measured(values))]
    scored = sum(len(measured(values)) for values in series.values()) - tally.in_doubt[name]
    low, high = interval(by_case, tally.bounds(name)) or (None, None)
    return MetricSummary(
        mean=fmean(value for values in by_case for value in values) if by_case else None,
        low=low,
        high=high,
        scored=scored,
        skipped=tally.skipped[name],
        errors=total - scored - tally.skipped[name],
        failed=tally.failed[name],
        engine=tally.metrics[name].engine,
    )


def variations(tally: Tally) -> dict[str, Variation]:
    """Compare each kind of derived case with its sources. An unscored trial counts as no pass."""
    derived = {i: case.source for i, case in tally.cases.items() if case.source}
    series = tally.series(PASS_RATE) if derived else {}
    pairs: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for case_id, (source, kind) in derived.items():
        if source in series:
            before, after = (fmean(value or 0 for value in series[i]) for i in (source, case_id))
            pairs[kind].append((before, after))
    return {kind: _variation(found) for kind, found in sorted(pairs.items())}


def _variation(pairs: list[tuple[float, float]]) -> Variation:
    sources, derived = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    test = paired_test(derived, sources)
    return Variation(
        cases=len(pairs),
        source_pass_rate=fmean(sources),
        pass_rate=fmean(derived),
        drop=test.difference,
        low=test.low,
        high=test.high,
    )
