"""Confidence intervals, paired tests and the distributions behind them, without SciPy."""

import math
from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from statistics import NormalDist, fmean

CONFIDENCE = 0.95
SIGNIFICANCE = 0.05
_QUANTILE = (1 + CONFIDENCE) / 2


def interval(
    by_case: Collection[Sequence[float]], bounds: tuple[float | None, float | None]
) -> tuple[float, float] | None:
    """Return a 95% interval for the mean of all values, with each case as one observation."""
    cases = len(by_case)
    values = [value for trials in by_case for value in trials]
    if cases < 2:
        return None
    mean = fmean(values)
    if bounds == (0, 1) and set(values) <= {0, 1}:
        return _wilson(mean, cases)
    spread = sum((sum(trials) - mean * len(trials)) ** 2 for trials in by_case)
    error = math.sqrt(spread * cases / (cases - 1)) / len(values)
    margin = t_quantile(cases - 1, _QUANTILE) * error
    least, greatest = bounds
    low = mean - margin if least is None else max(mean - margin, least)
    return low, mean + margin if greatest is None else min(mean + margin, greatest)


def _wilson(share: float, cases: int) -> tuple[float, float]:
    z = NormalDist().inv_cdf(_QUANTILE)
    centre = share + z * z / (2 * cases)
    margin = z * math.sqrt(share * (1 - share) / cases + z * z / (4 * cases * cases))
    scale = 1 + z * z / cases
    low, high = (centre - margin) / scale, (centre + margin) / scale
    return max(min(low, share), 0), min(max(high, share), 1)


def reliability(tallies: Collection[tuple[int, int]]) -> tuple[dict[str, float], dict[str, float]]:
    """Return pass^k and pass@k from each case's (passes, trials), for k up to the fewest trials."""
    every, some, distinct = {}, {}, Counter(tallies)
    cases = list(distinct.values())
    for k in range(1, min((trials for _, trials in distinct), default=0) + 1):
        every[str(k)] = fmean([math.comb(p, k) / math.comb(n, k) for p, n in distinct], cases)
        some[str(k)] = fmean(
            [1 - math.comb(n - p, k) / math.comb(n, k) for p, n in distinct], cases
        )
    return every, some


@dataclass(frozen=True)
class PairedTest:
    """The result of a paired test. `p_value` is one-sided, and None with a single case."""

    difference: float
    low: float | None
    high: float | None
    p_value: float | None
    spread: float


def paired_test(before: Sequence[float], after: Sequence[float]) -> PairedTest:
    """Test the differences by case: with a sign test for pass or fail, or else a t-test."""
    changes = [round(new - old, 12) for old, new in zip(before, after, strict=True)]
    cases, mean = len(changes), fmean(changes)
    if cases < 2:
        return PairedTest(mean, None, None, None, 0.0)
    spread = math.sqrt(sum((change - mean) ** 2 for change in changes) / (cases - 1))
    up, down = sum(change > 0 for change in changes), sum(change < 0 for change in changes)
    by_signs = coin_tail(min(up, down), up + down)
    if {*before, *after} <= {0, 1}:
        # Agresti and Min's interval, which holds when few cases change.
        size, centre = cases + 2, (up - down) / (cases + 2)
        margin = NormalDist().inv_cdf(_QUANTILE) * math.sqrt((up + down + 1) / size - centre**2)
        margin /= math.sqrt(size)
        low, high = min(centre - margin, mean), max(centre + margin, mean)
        return PairedTest(mean, max(low, -1), min(high, 1), by_signs, spread)
    error = spread / math.sqrt(cases)
    margin = t_quantile(cases - 1, _QUANTILE) * error
    # With no spread at all, t would make two cases conclusive; only their signs are evidence.
    p_value = t_tail(cases - 1, abs(mean) / error) if error > 1e-12 else by_signs
    return PairedTest(mean, mean - margin, mean + margin, p_value, spread)


def holm(p_values: Mapping[str, float], series: Mapping[str, Hashable]) -> dict[str, float]:
    """Apply Holm's correction to p-values. Names with the same series count once."""
    distinct = {series[name]: p_value for name, p_value in p_values.items()}
    adjusted, highest = {}, 0.0
    for rank, key in enumerate(sorted(distinct, key=distinct.__getitem__)):
        adjusted[key] = highest = max(highest, min(distinct[key] * (len(distinct) - rank), 1))
    return {name: adjusted[series[name]] for name in p_values}


def cases_needed(test: PairedTest, cases: int, level: float) -> int:
    """Estimate how many cases would show this difference with 80% power, at a one-sided level."""
    z = NormalDist().inv_cdf(1 - level) + NormalDist().inv_cdf(0.8)
    by_size = (z * test.spread / test.difference) ** 2
    return math.ceil(max(by_size, -math.log2(level), cases + 1))


def t_tail(degrees: int, t: float) -> float:
    """Return the chance that Student's t is above `t`, which must not be negative."""
    return _beta_cdf(degrees / 2, 0.5, degrees, t * t) / 2


@lru_cache(maxsize=1024)
def t_quantile(degrees: int, share: float) -> float:
    """Return the value that Student's t stays below with this chance, which must be over 0.5."""
    low, high = 0.0, 1.0
    while t_tail(degrees, high) > 1 - share:
        low, high = high, 2 * high
    while low < (middle := (low + high) / 2) < high:
        low, high = (middle, high) if t_tail(degrees, middle) > 1 - share else (low, middle)
    return middle


def coin_tail(heads: int, flips: int) -> float:
    """Return the chance of at most this many heads with a fair coin."""
    if heads >= flips:
        return 1.0
    if flips > 1000:
        return _beta_cdf(flips - heads, heads + 1, 1, 1)
    return sum(math.comb(flips, n) for n in range(heads + 1)) / (1 << flips)


def _beta_cdf(a: float, b: float, below: float, above: float) -> float:
    """Return the regularised incomplete beta function at x = below / (below + above).

    This is the continued fraction of DLMF 8.17.22, evaluated by Lentz's method.
    """
    if not below:
        return 0.0
    x = below / (below + above)
    if above * (a + 1) < below * (b + 1):  # the fraction converges quickly on the other side
        return 1 - _beta_cdf(b, a, above, below)
    value, numerators, denominators = 1.0, 1.0, 0.0
    for step in count(1):
        m = step // 2
        term = -(a + m) * (a + b + m) if step % 2 else m * (b - m)
        term *= x / (a + step - 1) / (a + step)
        numerators = 1 + term / numerators
        denominators = 1 / (1 + term * denominators)
        value *= numerators * denominators
        if not abs(numerators * denominators - 1) > 1e-15:
            break
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    log_powers = -a * math.log1p(above / below) - b * math.log1p(below / above)
    return math.exp(log_powers - log_beta) / a / value
