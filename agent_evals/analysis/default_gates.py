"""The gates that hold although the suite does not write them."""

from collections.abc import Iterator

from agent_evals.analysis.comparison import shared_cases, some_of
from agent_evals.analysis.gates import GateResult, Gates, pass_rate_gate
from agent_evals.analysis.regression import too_few_pairs
from agent_evals.analysis.tally import PASS_RATE, Tally, Values, measured
from agent_evals.core.values import count

DEFAULT_PASS_RATE = 0.9


def default_gates(gates: Gates, tally: Tally, baseline: Tally | None) -> Iterator[GateResult]:
    if gates.min_pass_rate is None:
        if series := under_default_pass_rate(tally, baseline):
            which = "" if len(series) == len(tally.planned) else " that the baseline lacks"
            yield pass_rate_gate("min_pass_rate", DEFAULT_PASS_RATE, tally, series, which)
        yield from _prohibitions(tally)
    if missed := sorted(tally.replay_misses):
        reason = f"the tapes do not cover {count(len(missed), 'case')}: {some_of(missed)}"
        yield GateResult(name="replay", verdict="inconclusive", reason=f"{reason}; record again")
    if not tally.is_filtered:
        for name in _idle_metrics(tally):
            yield GateResult(name=name, verdict="inconclusive", reason="it scored no case at all")


def under_default_pass_rate(tally: Tally, baseline: Tally | None) -> dict[str, Values]:
    """The verdicts of the cases that the regression gate does not answer for."""
    series = tally.series(PASS_RATE)
    if baseline is None or (tally.is_filtered and too_few_pairs(PASS_RATE, tally, baseline)):
        return series
    for case_id in shared_cases(baseline, tally):
        if measured(baseline.cases[case_id].values[PASS_RATE]):
            series.pop(case_id, None)
    return series


def _prohibitions(tally: Tally) -> Iterator[GateResult]:
    if broken := sorted(tally.broke_prohibition):
        reason = f"broken in {count(len(broken), 'case')}: {some_of(broken)}"
        yield GateResult(name="prohibitions", verdict="fail", reason=reason)
    elif unchecked := sorted(tally.unchecked_prohibition):
        reason = f"not checked in {count(len(unchecked), 'case')}: {some_of(unchecked)}"
        yield GateResult(name="prohibitions", verdict="inconclusive", reason=reason)


def _idle_metrics(tally: Tally) -> Iterator[str]:
    """Those that were listed to check something, and never did."""
    for name, info in tally.metrics.items():
        if info.must_score and not any(map(measured, tally.series(name).values())):
            yield name
        for dimension in info.dimensions_to_score:
            if (name, dimension) not in tally.scored_dimensions:
                yield f"{name}.{dimension}"
