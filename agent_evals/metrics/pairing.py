"""Optimal one-to-one pairings of expected and actual things."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Literal

Pairs = list[tuple[int, int]]
Keys = Mapping[int, Hashable]
Weight = Callable[[int, int], float]
Mode = Literal["unordered", "strict", "in_order", "subset", "superset"]


def best_pairs(rows: Sequence[int], columns: Sequence[int], weight: Weight) -> Pairs:
    """The pairs with the greatest total weight. Weights run from 0 (no pair) to 1."""
    in_order = list(zip(rows, columns, strict=False))
    if all(weight(row, column) >= 1 for row, column in in_order):
        return in_order
    table = [[float(weight(row, column)) for column in columns] for row in rows]
    if len(in_order) == 1:
        cells = [(i, j) for i in range(len(rows)) for j in range(len(columns))]
        chosen = [max(cells, key=lambda cell: table[cell[0]][cell[1]])]
    else:
        from scipy.optimize import linear_sum_assignment

        chosen = list(zip(*linear_sum_assignment(table, maximize=True), strict=True))
    return [(rows[i], columns[j]) for i, j in chosen if table[i][j] > 0]


def by_key(rows: Keys, columns: Keys) -> Iterable[tuple[list[int], list[int]]]:
    """The rows and the columns of each key."""
    groups: dict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for side, items in enumerate((rows, columns)):
        for index, key in items.items():
            groups[key][side].append(index)
    return groups.values()


def rest(items: Iterable[int], pairs: Pairs, side: int) -> list[int]:
    taken = {pair[side] for pair in pairs}
    return [item for item in items if item not in taken]


def by_step(steps: dict[int, int]) -> list[list[int]]:
    """Group items by their step, in the order that the steps began."""
    groups: dict[int, list[int]] = defaultdict(list)
    for index, step in steps.items():
        groups[step].append(index)
    return list(groups.values())


def ordered_pairs(rows: Sequence[int], steps: list[list[int]], fits: Weight) -> Pairs:
    """The most pairs that keep the order of `rows`. The columns of one step have no order.

    This is a longest common subsequence in which a step may take a whole stretch of rows.
    """
    in_order = list(zip(rows, (column for step in steps for column in step), strict=False))
    if all(fits(row, column) for row, column in in_order):
        return in_order
    head = _straight_run(rows, steps, fits)
    rows, steps = rows[len(head) :], steps[len(head) :]
    tail = _straight_run(rows[::-1], steps[::-1], fits)
    rows, steps = rows[: len(rows) - len(tail)], steps[: len(steps) - len(tail)]
    return sorted(head + _longest_in_order(rows, steps, fits) + tail)


def _straight_run(rows: Sequence[int], steps: list[list[int]], fits: Weight) -> Pairs:
    run = []
    for row, (column, *others) in zip(rows, steps, strict=False):
        if others or not fits(row, column):
            break
        run.append((row, column))
    return run


def _longest_in_order(rows: Sequence[int], steps: list[list[int]], fits: Weight) -> Pairs:
    # best[n]: the most pairs for the first n rows, as (count, this step's pairs, earlier entry).
    best: list[_Chain] = [(0, [], None)] * (len(rows) + 1)
    for step in steps:
        wanted = [n for n, row in enumerate(rows) if any(fits(row, column) for column in step)]
        extended = list(best)
        for last, end in enumerate(wanted):
            for first in reversed(range(last + 1)):
                pairs = best_pairs([rows[n] for n in wanted[first : last + 1]], step, fits)
                before = best[wanted[first]]
                if before[0] + len(pairs) > extended[end + 1][0]:
                    extended[end + 1] = (before[0] + len(pairs), pairs, before)
                if len(pairs) == len(step):
                    break
        for n in range(1, len(extended)):
            extended[n] = max(extended[n - 1], extended[n], key=lambda chain: chain[0])
        best = extended
    found: Pairs = []
    link: _Chain | None = best[-1]
    while link:
        found += link[1]
        link = link[2]
    return found


_Chain = tuple[int, Pairs, "_Chain | None"]


def agreement(
    matched: int, expected: int, actual: int, mode: Mode = "unordered"
) -> tuple[float, dict[str, float]]:
    """The mode's measure, with precision and recall. Nothing against nothing agrees fully."""
    precision = matched / actual if actual else 1.0
    recall = matched / expected if expected else 1.0
    f1 = 2 * matched / (expected + actual) if expected + actual else 1.0
    value = {"subset": precision, "superset": recall, "in_order": recall}.get(mode, f1)
    # Allowing extras must not turn "expects none" into "expects anything".
    return (value if expected else f1), {"precision": precision, "recall": recall}
