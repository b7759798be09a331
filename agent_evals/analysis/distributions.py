"""Student's t and the binomial distribution, without the 113 MB of SciPy."""

import math
from functools import lru_cache
from itertools import count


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
