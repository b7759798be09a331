"""The best assignment is SciPy's, ties included."""

import random

import pytest
from scipy.optimize import linear_sum_assignment

from agent_evals.metrics.pairing import best_assignment


@pytest.mark.parametrize("levels", [1, 2, 3, 10**6])
def test_the_pairs_are_scipys(levels):
    chance = random.Random(levels)
    for _ in range(150):
        height, width = chance.randint(1, 9), chance.randint(1, 9)
        table = [[chance.randint(0, levels) / levels for _ in range(width)] for _ in range(height)]
        expected = zip(*linear_sum_assignment(table, maximize=True), strict=True)
        assert best_assignment(table) == list(expected)
