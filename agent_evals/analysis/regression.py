"""The regression gate, which fails a run that is worse than its baseline beyond chance."""

from collections.abc import Sequence
from statistics import fmean

from agent_evals.analysis.comparison import Paired, case_changes, incomparable, pair
from agent_evals.analysis.gates import GateResult, Gates, overall, too_few_pairs
from agent_evals.analysis.statistics import SIGNIFICANCE, PairedTest, cases_needed, holm
from agent_evals.analysis.tally import PASS_RATE, MetricInfo, Tally, measured
from agent_evals.core.metric import ROUNDING
from agent_evals.core.values import count

DEFAULT_DROP = 0.05
REGRESSION_GATE = "max_regression"


def regression_gate(gates: Gates, tally: Tally, baseline: Tally) -> GateResult:
    """Compare the pass rate and every metric with the baseline, and return one verdict."""
    drops, are_named = allowed_drops(gates, baseline), isinstance(gates.max_regression, dict)
    found, paired = [], {}
    for name in drops:
        if why := incomparable(baseline, tally, name):
            found.append(GateResult(name=name, verdict="inconclusive", reason=why))
        elif _measured_before(each := pair(baseline, tally, name)):
            paired[name] = each
        elif name == PASS_RATE or are_named:
            reason = "no case that the baseline measured is in this run"
            found.append(GateResult(name=name, verdict="inconclusive", reason=reason))
    series = {name: each.changes() for name, each in paired.items()}
    p_values = holm(
        {name: _p_of_drop(each) * tally.repeat_correction(name) for name, each in paired.items()},
        series,
    )
    needed: dict[str, int] = {}  # for each drop that may be noise, how many cases would settle it
    for name, each in paired.items():
        result, test = _check_drop(name, each, drops[name], tally.info(name), p_values[name], gates)
        few = too_few_pairs(name, tally, baseline) if name == PASS_RATE or are_named else None
        if few and result.verdict != "fail":
            result.verdict, result.reason = "inconclusive", few
        elif test:
            tested = len(set(series.values())) * tally.repeat_correction(name)
            needed[name] = cases_needed(test, _measured_before(each), SIGNIFICANCE / tested)
            # `allow_inconclusive` does not excuse a drop that only the correction for
            # `repeats: auto` keeps from being significant.
            is_noise = _p_of_drop(each) >= SIGNIFICANCE or tally.repeat_correction(name) == 1
            is_whole = not any(None in values for values in each.after)
            if gates.allow_inconclusive and is_noise and is_whole:
                result.verdict = "pass"
        found.append(result)
    verdict = overall(found)
    chose_too_few = tally.is_filtered and too_few_pairs(PASS_RATE, tally, baseline)
    if verdict == "inconclusive" and chose_too_few:
        reason = "too few of the baseline's cases were chosen to compare the runs"
        return GateResult(name=REGRESSION_GATE, verdict="not_applied", reason=reason)
    reason = _reason(verdict, found, needed, tally)
    changes = [f"{len(ids)} {how}" for how, ids in case_changes(baseline, tally).items() if ids]
    if changes and not (tally.is_filtered or tally.is_shard):
        reason += f"; cases not compared: {', '.join(changes)}"
    return GateResult(name=REGRESSION_GATE, verdict=verdict, reason=reason)


def _reason(verdict: str, found: list[GateResult], needed: dict[str, int], tally: Tally) -> str:
    told = [each for each in found if each.verdict != "pass" or each.name in needed] or found[:1]
    clauses = [f"{each.name}: {each.reason}" for each in told if each.name not in needed]
    if unsettled := [each for each in told if each.name in needed]:
        clauses.append(_may_be_noise(unsettled, min(needed.values()), tally))
    if verdict == "pass" and needed:
        clauses.append("`allow_inconclusive` lets that through")
    elif verdict == "pass" and len(found) > 1:
        clauses.append(f"no regression in {count(len(found) - 1, 'metric')} either")
    return "; ".join(clauses)


def _may_be_noise(drops: list[GateResult], cases: int, tally: Tally) -> str:
    first, others = drops[0], ", ".join(each.name for each in drops[1:])
    also = f", and {others} got worse too" if others else ""
    repeats = "" if tally.max_repeats else ", or more repeats if answers vary"
    return (
        f"{first.name} went from {first.reason}{also}, which may be noise; "
        f"about {cases:,} cases would settle it{repeats}"
    )


def allowance(drop: float, before: Sequence[float], info: MetricInfo) -> float:
    """Return how much a mean may worsen. For an amount such as tokens, `drop` is a share of it."""
    return drop * max(abs(fmean(before)), 0 if info.relative else 1) + ROUNDING


def allowed_drops(gates: Gates, baseline: Tally) -> dict[str, float]:
    given = DEFAULT_DROP if gates.max_regression is None else gates.max_regression
    if isinstance(given, dict):
        # The pass rate stays gated even if `max_regression` names only other metrics.
        return given if gates.min_pass_rate is not None else {PASS_RATE: DEFAULT_DROP} | given
    return dict.fromkeys([PASS_RATE, *baseline.metrics], given)


def _p_of_drop(paired: Paired) -> float:
    test = paired.test_with_missing_as(None, paired.best)
    if test is None or test.p_value is None or test.difference * paired.sign >= 0:
        return 1.0
    return test.p_value


def _check_drop(
    name: str, paired: Paired, drop: float, info: MetricInfo, p_value: float, gates: Gates
) -> tuple[GateResult, PairedTest | None]:
    """Return one metric's verdict. If its drop may be noise, also return the test that shows it."""
    before, after = paired.means()
    due = _measured_before(paired)
    result = GateResult(name=name, verdict="inconclusive", reason=f"0 of {due} scored")
    if not before:
        return result, None
    allowed = allowance(drop, before, info)
    scored = count(due, "case") if len(before) == due else f"{len(before)} of {due} scored"
    result.reason = f"{fmean(before):.3g} to {fmean(after):.3g} ({scored})"
    worst = paired.test_with_missing_as(None, paired.worst)
    best = paired.test_with_missing_as(None, paired.best)
    if worst and -worst.difference * paired.sign <= allowed and 2 * len(before) > due:
        result.verdict = "pass"
    elif not best or -best.difference * paired.sign <= allowed:
        result.reason += ", and the unscored would decide it"
    elif p_value < SIGNIFICANCE or not gates.significance:
        result.verdict = "fail"
        result.reason += f", worse by more than {allowed:.3g} (p = {p_value:.2g})"
    else:
        return result, best
    return result, None


def _measured_before(paired: Paired) -> int:
    """Return how many of the paired cases the baseline measured."""
    return sum(1 for values in paired.before if measured(values))
