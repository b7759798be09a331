"""Compare two runs, case by case."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from pydantic import BaseModel

from agent_evals.analysis.statistics import (
    SIGNIFICANCE,
    PairedTest,
    cases_needed,
    holm,
    paired_test,
)
from agent_evals.analysis.tally import PASS_RATE, Tally, Values, limits, measured
from agent_evals.core.errors import first_of
from agent_evals.core.values import count
from agent_evals.runtime.object_digests import UNVERSIONED

Winner = Literal["a", "b"]


class Difference(BaseModel):
    """Run b minus run a, on the cases both measured. `p_value` is two-sided and Holm-corrected."""

    a: float | None = None
    b: float | None = None
    difference: float | None = None
    low: float | None = None
    high: float | None = None
    p_value: float | None = None
    cases: int = 0
    unmeasured: int = 0
    winner: Winner | None = None
    cases_needed: int | None = None
    reason: str

    def in_a_word(self) -> str:
        """Return a short verdict on run b, without the reason's advice."""
        if self.winner:
            return "better" if self.winner == "b" else "worse"
        return "may be noise" if self.cases_needed else self.reason


class Comparison(BaseModel):
    """How run b differs from run a, as `compare` returns it.

    Attributes:
        winner: "a" or "b" if that run is significantly better in something, and the other in
            nothing. Otherwise None.
        pass_rate: Both pass rates, and b minus a with its 95% interval and p-value.
        metrics: The same for the mean of each metric, by name.
        fixed: The ids of the cases that pass more often in b.
        broken: The ids of the cases that pass less often in b.
        added: The ids of the cases that only b has.
        removed: The ids of the cases that only a has.
        changed: The ids of the cases that were edited between the runs, and so are not compared.
        warnings: What could not be compared, and why.
    """

    winner: Winner | None
    pass_rate: Difference
    metrics: dict[str, Difference]
    fixed: list[str]
    broken: list[str]
    added: list[str]
    removed: list[str]
    changed: list[str]
    warnings: list[str]

    def _differences(self) -> dict[str, Difference]:
        return {PASS_RATE: self.pass_rate, **self.metrics}


@dataclass(frozen=True)
class Paired:
    """One metric's trials in two runs, for each case or family that is the same in both."""

    before: list[Values]
    after: list[Values]
    sign: int  # 1 if higher is better
    worst: float
    best: float

    def means(self) -> tuple[list[float], list[float]]:
        """Return the means of the cases that both runs measured."""
        pairs = [(measured(a), measured(b)) for a, b in zip(self.before, self.after, strict=True)]
        both = [(fmean(a), fmean(b)) for a, b in pairs if a and b]
        return [a for a, _ in both], [b for _, b in both]

    def test_with_missing_as(self, before: float | None, after: float) -> PairedTest | None:
        """Run the paired test with these in place of missing values. Return None if unbounded."""
        pairs = [
            (
                measured(before if v is None else v for v in a),
                [after if v is None else v for v in b],
            )
            for a, b in zip(self.before, self.after, strict=True)
        ]
        means = [(sum(a) / len(a), sum(b) / len(b)) for a, b in pairs if a]
        if not means or not all(math.isfinite(a + b) for a, b in means):
            return None
        return paired_test([a for a, _ in means], [b for _, b in means])

    def changes(self) -> tuple[float, ...]:
        return tuple(round((b - a) * self.sign, 9) for a, b in zip(*self.means(), strict=True))


def shared_cases(a: Tally, b: Tally) -> list[str]:
    """Return the ids of the cases that are the same in both, including those b has yet to run."""
    return [
        case_id
        for case_id, case in a.cases.items()
        if case_id in b.planned and b.cases.get(case_id, case).identity == case.identity
    ]


def pair(a: Tally, b: Tally, name: str) -> Paired:
    before, after = a.series(name), b.series(name, baseline=a)
    ids = [case_id for case_id in shared_cases(a, b) if case_id in before and case_id in after]
    low, high = limits(a.bounds(name) if a.bounds(name) == b.bounds(name) else a.info(name).bounds)
    ends = (1, low, high) if a.info(name).direction == "higher" else (-1, high, low)
    old: Mapping[str, Values] = {i: before[i] for i in ids}
    new: Mapping[str, Values] = {i: after[i] for i in ids}
    if any(b.family_of(i) != i for i in ids):
        old, new = b.by_family(a.equally_weighted(old)), b.by_family(b.equally_weighted(new))
    return Paired(list(old.values()), list(new.values()), *ends)


def incomparable(a: Tally, b: Tally, name: str) -> str | None:
    """Return why a metric or the pass rate cannot be compared, or None if it can."""
    if name == PASS_RATE:
        stray = [other for other in a.metrics if incomparable(a, b, other)]
        return f"its verdicts rest on {', '.join(stray)}, which changed" if stray else None
    if name not in a.metrics or name not in b.metrics:
        return f"only the {'earlier' if name in a.metrics else 'later'} run has this metric"
    if a.metrics[name].fingerprint == b.metrics[name].fingerprint:
        return None
    is_complete = a.metrics[name].former_is_complete or b.metrics[name].former_is_complete
    former = is_complete and a.metrics[name].former
    if former and former == b.metrics[name].former and name not in a.revised | b.revised:
        return None  # both score these answers as the first version did
    for old, new in ((a, b), (b, a)):
        if old.metrics[name].fingerprint == new.metrics[name].former:
            # The runs are comparable if the metric's older version would give the same scores.
            is_revised = name in new.revised
            return "its new version scores some of these answers otherwise" if is_revised else None
    if any(run.metrics[name].fingerprint.startswith(UNVERSIONED) for run in (a, b)):
        return "it holds code or an object that cannot be compared; give it `@metric(version=1)`"
    return "its fingerprint differs: the parameters, engine, prompt or judge changed"


def case_changes(a: Tally, b: Tally) -> dict[str, list[str]]:
    shared = set(shared_cases(a, b))
    return {
        "added": [i for i in b.planned if i not in a.cases],
        "removed": [i for i in a.cases if i not in b.planned],
        "changed": [i for i in a.cases if i in b.planned and i not in shared],
    }


def _change_warnings(a: Tally, b: Tally) -> list[str]:
    cases = [
        f"{count(len(ids), 'case')} {how}, so not compared: {some_of(ids)}"
        for how, ids in case_changes(a, b).items()
        if ids
    ]
    names = dict.fromkeys([*a.metrics, *b.metrics])
    return cases + [f"{n} is not compared: {why}" for n in names if (why := incomparable(a, b, n))]


def some_of(ids: Sequence[str]) -> str:
    return ", ".join(first_of(ids, 5))


def compare_tallies(a: Tally, b: Tally, comparisons: int = 1) -> Comparison:
    """Compare two runs. `comparisons` is how many are made at once, for the correction."""
    names = list(dict.fromkeys([PASS_RATE, *a.metrics, *b.metrics]))
    paired = {name: pair(a, b, name) for name in names if not incomparable(a, b, name)}
    tests = {name: paired_test(*p.means()) for name, p in paired.items() if p.means()[0]}
    repeats = {name: max(a.repeat_correction(name), b.repeat_correction(name)) for name in tests}
    two_sided = {
        name: min(2 * test.p_value * comparisons * repeats[name], 1)
        for name, test in tests.items()
        if test.p_value is not None
    }
    series = {name: paired[name].changes() for name in two_sided}
    adjusted, tested = holm(two_sided, series), (len(set(series.values())) or 1) * comparisons
    found = {
        name: _difference(paired[name], tests[name], adjusted.get(name), tested)
        if name in tests
        else Difference(reason=incomparable(a, b, name) or "no case was measured in both runs")
        for name in names
    }
    winners = {difference.winner for difference in found.values()} - {None}
    moves = _pass_rate_changes(a, b)
    return Comparison(
        winner=winners.pop() if len(winners) == 1 else None,
        pass_rate=found.pop(PASS_RATE),
        metrics=found,
        fixed=[case_id for case_id, move in moves.items() if move > 0],
        broken=[case_id for case_id, move in moves.items() if move < 0],
        warnings=_change_warnings(a, b),
        **case_changes(a, b),
    )


def _pass_rate_changes(a: Tally, b: Tally) -> dict[str, float]:
    before, after = a.series(PASS_RATE), b.series(PASS_RATE)
    pairs = {i: (measured(before[i]), measured(after[i])) for i in shared_cases(a, b)}
    return {i: round(fmean(new) - fmean(old), 9) for i, (old, new) in pairs.items() if old and new}


def _difference(paired: Paired, test: PairedTest, p_value: float | None, tested: int) -> Difference:
    before, after = paired.means()
    gain = test.difference * paired.sign
    found = Difference(
        a=fmean(before),
        b=fmean(after),
        difference=test.difference,
        low=test.low,
        high=test.high,
        p_value=p_value,
        cases=len(before),
        unmeasured=len(paired.before) - len(before),
        reason="no difference",
    )
    if p_value is None:
        found.reason = "one case cannot show a difference"
    elif gain and p_value >= SIGNIFICANCE:
        found.cases_needed = cases_needed(test, len(before), SIGNIFICANCE / 2 / tested)
        found.reason = f"may be noise; about {found.cases_needed:,} cases would settle it"
    elif gain:
        # The lead has to hold even with the unmeasured trials counted against the leader.
        ends = (paired.best, paired.worst) if gain > 0 else (paired.worst, paired.best)
        least = paired.test_with_missing_as(*ends)
        if (
            least
            and least.difference * test.difference > 0
            and 2 * (least.p_value or 0) < SIGNIFICANCE
        ):
            found.winner = "b" if gain > 0 else "a"
        found.reason = (
            f"{found.winner} is better" if found.winner else "the unmeasured could undo it"
        )
    if found.unmeasured:
        found.reason += f" ({found.cases} of {len(paired.before)} scored)"
    return found
