"""Intervals and reliability over repeated trials. Trials of one case are not independent."""

import math
from collections.abc import Collection, Sequence
from statistics import NormalDist, fmean

CONFIDENCE = 0.95
_QUANTILE = (1 + CONFIDENCE) / 2


def interval(
    by_case: Collection[Sequence[float]], bounds: tuple[float | None, float | None]
) -> tuple[float, float] | None:
    """A 95% interval for the mean of all values, with each case as one observation."""
    cases = len(by_case)
    values = [value for trials in by_case for value in trials]
    if cases < 2:
        return None
    mean = fmean(values)
    if bounds == (0, 1) and all(value in (0, 1) for value in values):
        return _wilson(mean, cases)
    from scipy.special import stdtrit

    spread = sum((sum(trials) - mean * len(trials)) ** 2 for trials in by_case)
    error = math.sqrt(spread * cases / (cases - 1)) / len(values)
    margin = float(stdtrit(cases - 1, _QUANTILE)) * error
    least, greatest = bounds
    low = mean - margin if least is None else max(mean - margin, least)
    return low, mean + margin if greatest is None else min(mean + margin, greatest)


def _wilson(share: float, cases: int) -> tuple[float, float]:
    z = NormalDist().inv_cdf(_QUANTILE)
    centre = share + z * z / (2 * cases)
    margin = z * math.sqrt(share * (1 - share) / cases + z * z / (4 * cases * cases))
    scale = 1 + z * z / cases
    return max(min((centre - margin) / scale, share), 0), min(
        max((centre + margin) / scale, share), 1
    )


def reliability(tallies: Collection[tuple[int, int]]) -> tuple[dict[str, float], dict[str, float]]:
    """pass^k and pass@k from each case's (passes, trials), for k up to the fewest trials."""
    every, some = {}, {}
    for k in range(1, min((trials for _, trials in tallies), default=0) + 1):
        every[str(k)] = fmean(math.comb(p, k) / math.comb(n, k) for p, n in tallies)
        some[str(k)] = fmean(1 - math.comb(n - p, k) / math.comb(n, k) for p, n in tallies)
    return every, some
