"""Gates turn a run's numbers into a verdict. What was not measured never helps it pass."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from statistics import fmean
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from agent_evals.analysis.comparison import (
    Paired,
    case_changes,
    incomparable,
    pair,
    shared_cases,
    some_of,
)
from agent_evals.analysis.statistics import SIGNIFICANCE, PairedTest, cases_needed, holm
from agent_evals.analysis.tally import PASS_RATE, MetricInfo, Tally, Values, limits, measured
from agent_evals.core.errors import UsageError, unknown
from agent_evals.core.metric import ROUNDING
from agent_evals.core.models import Strict
from agent_evals.core.values import count

RunVerdict = Literal["pass", "fail", "inconclusive"]
GateVerdict = RunVerdict | Literal["not_applied"]
Drop = Annotated[float, Field(ge=0)]

DEFAULT_PASS_RATE = 0.9
UNDELIVERED = (
    "no model or node received the lessons; was a node renamed? An agent that uses neither a "
    "LangChain chat model nor `openai` or `anthropic` has to read current_lessons()"
)
NOT_CHOSEN = "it applies to none of the chosen cases"
METRIC_GATES = ("min_mean", "max_mean", "min_score")


class Levels(Strict):
    key_kind = "gate"

    min_pass_rate: float | None = Field(None, ge=0, le=1)
    min_mean: dict[str, float] = {}
    max_mean: dict[str, float] = {}
    min_score: dict[str, float] = {}


class Gates(Levels):
    tags: dict[str, Levels] = {}
    max_regression: Drop | Annotated[dict[str, Drop], Field(min_length=1)] | None = None
    significance: bool = True
    allow_inconclusive: bool = False

    def _thresholds(self) -> Iterator[tuple[str, str, float]]:
        for levels in (self, *self.tags.values()):
            for kind in METRIC_GATES:
                yield from ((kind, name, bar) for name, bar in getattr(levels, kind).items())

    def _drops(self) -> dict[str, float]:
        given = self.max_regression
        return given if isinstance(given, dict) else {PASS_RATE: given or 0}

    def check(self, metrics: Mapping[str, MetricInfo]) -> None:
        """Refuse a gate on a metric that the run lacks, or one whose threshold is out of range.

        Validation does not do this, as a run that was stored with such a gate has to open.
        """
        named = [name for _, name, _ in self._thresholds()]
        named += [name for name in self._drops() if name != PASS_RATE]
        if stray := [name for name in named if name not in metrics]:
            raise UsageError(
                f"gates: the run has no such metric: {unknown('metric', stray[0], metrics)}"
            )
        for kind, name, bar in self._thresholds():
            low, high = limits(metrics[name].bounds)
            if not low <= bar <= high:
                raise UsageError(
                    f"gates: {kind}.{name} is {bar:g}, but {name} goes from {low:g} to {high:g}"
                    + (f"; for {bar:g}%, write {bar / 100:g}" if high == 1 < bar else "")
                )
        for name, drop in self._drops().items():
            info = metrics.get(name)
            may_multiply = info and info.direction == "lower" and info.bounds[1] is None
            if drop >= 1 and not may_multiply:
                raise UsageError(
                    f"gates: max_regression is a share, and {drop:g} would allow any drop in "
                    f"{name}; for {drop:g}%, write {drop / 100:g}"
                )


class GateResult(BaseModel):
    name: str
    verdict: GateVerdict
    reason: str


def level_gates(gates: Gates, tally: Tally, baseline: Tally | None) -> Iterator[GateResult]:
    """Yield the result of each minimum and maximum that the suite sets."""
    for tag, levels in [(None, gates), *gates.tags.items()]:
        scope = "" if tag is None else f"tags.{tag}."
        if levels.min_pass_rate is not None:
            series = tally.series(PASS_RATE, tag)
            yield _pass_rate_gate(f"{scope}min_pass_rate", levels.min_pass_rate, tally, series)
        for kind in METRIC_GATES:
            for name, bar in getattr(levels, kind).items():
                series = _with_unavailable(tally, name, tag, baseline)
                values, weighted = _flat(series), _flat(tally.equally_weighted(series))
                if not values and tally.is_filtered:
                    found: tuple[GateVerdict, str] = "not_applied", NOT_CHOSEN
                elif not measured(values):
                    found = "inconclusive", "nothing was scored"
                elif kind == "min_score":
                    found = _check_lowest(series, bar, limits(tally.bounds(name))[0])
                else:
                    ends = limits(tally.bounds(name))
                    found = _check_mean(values, weighted, bar, ends, kind == "min_mean")
                yield GateResult(name=f"{scope}{kind}.{name}", verdict=found[0], reason=found[1])


def _flat(series: Mapping[str, Values]) -> Values:
    return [value for trials in series.values() for value in trials]


def _with_unavailable(
    tally: Tally, name: str, tag: str | None, baseline: Tally | None
) -> dict[str, Values]:
    """Return a metric's values, with None for each that was skipped as it could not be measured."""
    series = tally.series(name, tag, baseline)
    for (metric, case_id), trials in tally.unavailable.items():
        if metric == name and (tag is None or tag in tally.cases[case_id].tags):
            series[case_id] = [*series.get(case_id, ()), *[None] * trials][: tally.planned[case_id]]
    return series


def _pass_rate_gate(
    name: str, minimum: float, tally: Tally, series: Mapping[str, Values], which: str = ""
) -> GateResult:
    """Check a minimum pass rate. `which` describes the trials in `series`, for the reason."""
    values, weighted = _flat(series), _flat(tally.equally_weighted(series))
    total, passed, unscored = len(values), values.count(1), values.count(None)
    if not total:
        if tally.is_filtered:
            return GateResult(name=name, verdict="not_applied", reason=NOT_CHOSEN)
        return GateResult(name=name, verdict="inconclusive", reason="no case has this tag")
    if unscored == total:
        reason = f"none of the {count(total, 'trial')}{which} got a verdict"
        verdict: GateVerdict = "inconclusive" if minimum else "not_applied"
        return GateResult(name=name, verdict=verdict, reason=reason)
    share = weighted.count(1) / len(weighted)
    verdict = verdict_between(share, 1 - weighted.count(0) / len(weighted), minimum)
    how = "" if len(weighted) == total else ", with each case counted once"
    reason = f"{passed} of {total}{which} passed ({percent(share)}{how})"
    reason += f"; the gate needs {percent(minimum)}{_undecided(verdict, unscored)}"
    return GateResult(name=name, verdict=verdict, reason=reason)


def verdict_between(worst: float, best: float, minimum: float) -> RunVerdict:
    """Compare a figure with a minimum, when only its worst and best possible values are known."""
    if worst >= minimum - ROUNDING:
        return "pass"
    return "fail" if best < minimum - ROUNDING else "inconclusive"


def _undecided(verdict: GateVerdict, unmeasured: int) -> str:
    return f", and the {unmeasured} unscored would decide it" if verdict == "inconclusive" else ""


def _check_mean(
    values: Values, weighted: Values, bar: float, ends: tuple[float, float], is_floor: bool
) -> tuple[RunVerdict, str]:
    lacking = values.count(None)
    low, high = (fmean(end if value is None else value for value in weighted) for end in ends)
    verdict = verdict_between(low, high, bar) if is_floor else verdict_between(-high, -low, -bar)
    mean = f"the mean is {fmean(measured(weighted)):.4g}"
    mean += f" ({len(values) - lacking} of {len(values)} scored)"
    wanted = f"at {'least' if is_floor else 'most'} {bar:g}"
    return verdict, f"{mean}; the gate needs {wanted}{_undecided(verdict, lacking)}"


def _check_lowest(series: dict[str, Values], bar: float, least: float) -> tuple[RunVerdict, str]:
    lowest = {case_id: min(known) for case_id, v in series.items() if (known := measured(v))}
    worst = min(lowest, key=lowest.__getitem__)
    lacking = sum(values.count(None) for values in series.values())
    verdict = verdict_between(least if lacking else lowest[worst], lowest[worst], bar)
    under = sum(value < bar - ROUNDING for value in lowest.values())
    reason = f"{count(under, 'case')} under {bar:g}; the lowest is {worst} at {lowest[worst]:.4g}"
    return verdict, reason + _undecided(verdict, lacking)


def percent(share: float) -> str:
    return f"{round(share * 100, 2):g}%"


def overall(gates: Collection[GateResult]) -> RunVerdict:
    verdicts = {gate.verdict for gate in gates} - {"not_applied"}
    return "fail" if "fail" in verdicts else "pass" if verdicts == {"pass"} else "inconclusive"


def default_gates(gates: Gates, tally: Tally, baseline: Tally | None) -> Iterator[GateResult]:
    """Yield the results of the gates that apply even if the suite sets none."""
    if gates.min_pass_rate is None:
        if series := under_default_pass_rate(tally, baseline):
            which = "" if len(series) == len(tally.planned) else " that the baseline lacks"
            yield _pass_rate_gate("min_pass_rate", DEFAULT_PASS_RATE, tally, series, which)
        yield from _prohibitions(tally)
    if missed := sorted(tally.replay_misses):
        reason = f"the tapes do not cover {count(len(missed), 'case')}: {some_of(missed)}"
        yield GateResult(name="replay", verdict="inconclusive", reason=f"{reason}; record again")
    if not tally.is_filtered:
        for name in _metrics_that_never_scored(tally):
            yield GateResult(name=name, verdict="inconclusive", reason="it scored no case at all")
        for name, reason in tally.team.doubts():
            yield GateResult(name=name, verdict="inconclusive", reason=reason)
        if tally.got_lessons - {None} == {False}:
            yield GateResult(name="lessons", verdict="inconclusive", reason=UNDELIVERED)
        for tool in sorted(tally.never_failed):
            reason = "its failure was never injected, as no call reached that mock"
            yield GateResult(name=f"mocks.{tool}", verdict="inconclusive", reason=reason)


def under_default_pass_rate(tally: Tally, baseline: Tally | None) -> dict[str, Values]:
    """Return the verdicts of the cases that the regression gate does not cover."""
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


def _metrics_that_never_scored(tally: Tally) -> Iterator[str]:
    """Yield the metrics that had to score some case, and scored none."""
    for name, info in tally.metrics.items():
        values = (case.values.get(name, ()) for case in tally.cases.values())
        if info.must_score and not any(map(measured, values)):
            yield name
        for dimension in info.dimensions_to_score:
            if (name, dimension) not in tally.scored_dimensions:
                yield f"{name}.{dimension}"


def too_few_pairs(name: str, tally: Tally, baseline: Tally) -> str | None:
    """Return a reason if the run has only half of the baseline's cases, or fewer."""
    known = sum(
        1
        for case_id, values in baseline.series(name).items()
        if measured(values) and (case_id in tally.planned or not tally.is_shard)
    )
    before, after = baseline.series(name), tally.series(name, baseline=baseline)
    pairs = sum(
        i in after and bool(measured(before.get(i, ()))) for i in shared_cases(baseline, tally)
    )
    if 2 * pairs > known:
        return None
    return (
        f"this run has only {pairs} of the baseline's {count(known, 'case')} with the same id, "
        "input and expectations; run them all, or write a new baseline"
    )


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
