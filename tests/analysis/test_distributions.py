"""The distributions give SciPy's numbers."""

import pytest
from scipy.special import bdtr, stdtr, stdtrit
from scipy.stats import mannwhitneyu

from agent_evals.analysis.statistics import coin_tail, t_quantile, t_tail
from agent_evals.review.calibration import _auroc

SIZES = [1, 2, 3, 4, 7, 19, 30, 99, 1000, 1001, 12_345, 1_000_000]


@pytest.mark.parametrize("degrees", SIZES)
def test_students_t(degrees):
    for t in [0, 1e-9, 0.01, 0.5, 1, 1.645, 1.73, 1.96, 3, 10, 35, 1e6, 1e14]:
        assert t_tail(degrees, t) == pytest.approx(stdtr(degrees, -t), rel=1e-8, abs=1e-300)
    for share in [0.6, 0.95, 0.975, 0.9999]:
        assert t_quantile(degrees, share) == pytest.approx(stdtrit(degrees, share), rel=1e-8)


@pytest.mark.parametrize("flips", [0, *SIZES[:-1]])
def test_a_fair_coin(flips):
    for heads in {0, flips // 10, flips // 3, flips * 49 // 100, flips // 2, flips}:
        expected = bdtr(heads, flips, 0.5)
        assert coin_tail(heads, flips) == pytest.approx(expected, rel=1e-8, abs=1e-300)


def test_the_area_under_the_roc_curve_with_ties():
    good, bad = [0.9, 0.5, 0.5, 0.1, 1.0], [0.5, 0.0, 0.9, 0.1]
    assert _auroc(good, bad) == pytest.approx(mannwhitneyu(good, bad).statistic / 20)
