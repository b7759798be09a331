"""Pair expected items with actual ones, one to one and as well as possible."""

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from itertools import product
from typing import Literal

Pairs = list[tuple[int, int]]
Keys = Mapping[int, Hashable]
Weight = Callable[[int, int], float]
Near = Callable[[int], Collection[int]]
Mode = Literal["unordered", "strict", "in_order", "subset", "superset"]


def best_pairs(rows: Sequence[int], columns: Sequence[int], weight: Weight) -> Pairs:
    """Return the pairs with the greatest total weight. Weights run from 0 (no pair) to 1."""
    if min(len(rows), len(columns)) == 1:
        return _best_single_pair(rows, columns, weight)
    in_order = list(zip(rows, columns, strict=False))
    if all(weight(row, column) >= 1 for row, column in in_order):
        return in_order
    table = [[float(weight(row, column)) for column in columns] for row in rows]
    return [(rows[i], columns[j]) for i, j in best_assignment(table) if table[i][j] > 0]


def _best_single_pair(rows: Sequence[int], columns: Sequence[int], weight: Weight) -> Pairs:
    best: Pairs = []
    most = 0.0
    for pair in product(rows, columns):
        if (found := weight(*pair)) > most:
            best, most = [pair], found
        if most >= 1:
            break
    return best


def most_pairs(rows: Sequence[int], columns: Sequence[int], fits: Weight, near: Near) -> Pairs:
    """Return as many pairs of weight 1 as possible. `near(row)` gives the columns to try."""
    owners = {c: row for row, c in zip(rows, columns, strict=False) if fits(row, c) >= 1}
    held = {row: column for column, row in owners.items()}
    free = dict.fromkeys(column for column in columns if column not in owners)
    dead_ends: set[int] = set()
    for start in [row for row in rows if row not in held]:
        # Search for a chain of swaps that ends at a free column.
        reached_from: dict[int, int] = {}
        queue, end = deque([start]), None
        while free and queue and end is None:
            row = queue.popleft()
            pool = near(row)
            end = next(
                (c for c in min(pool, free, key=len) if c in free and fits(row, c) >= 1), None
            )
            for column in pool if end is None else [end]:
                is_new = column not in reached_from and column not in dead_ends
                if column == end or (is_new and column in owners and fits(row, column) >= 1):
                    reached_from[column] = row
                    queue.extend([owners[column]] if column in owners else [])
        if end is None:
            dead_ends.update(reached_from)
        else:
            del free[end]
        while end is not None:
            row = reached_from[end]
            owners[end], held[row], end = row, end, held.get(row)
    return sorted(held.items())


def by_key(rows: Keys, columns: Keys) -> Iterable[tuple[list[int], list[int]]]:
    """Group the rows and the columns by their key."""
    groups: dict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for side, items in enumerate((rows, columns)):
        for index, key in items.items():
            groups[key][side].append(index)
    return groups.values()


def left_over(items: Iterable[int], pairs: Pairs, side: int) -> list[int]:
    taken = {pair[side] for pair in pairs}
    return [item for item in items if item not in taken]


def by_step(steps: dict[int, int]) -> list[list[int]]:
    """Group items by their step, in the order that the steps began."""
    groups: dict[int, list[int]] = defaultdict(list)
    for index, step in steps.items():
        groups[step].append(index)
    return list(groups.values())


def ordered_pairs(
    rows: Sequence[int], steps: list[list[int]], fits: Weight, near: Near | None = None
) -> Pairs:
    """Return the most pairs that keep the order of `rows`. The columns of one step have no order.

    This is a longest common subsequence in which a step may take a whole stretch of rows.
    """
    in_order = list(zip(rows, (column for step in steps for column in step), strict=False))
    if all(fits(row, column) for row, column in in_order):
        return in_order
    head = _straight_run(rows, steps, fits)
    rows, steps = rows[len(head) :], steps[len(head) :]
    tail = _straight_run(rows[::-1], steps[::-1], fits)
    rows, steps = rows[: len(rows) - len(tail)], steps[: len(steps) - len(tail)]
    return sorted(head + _longest_in_order(rows, steps, fits, near) + tail)


def _straight_run(rows: Sequence[int], steps: list[list[int]], fits: Weight) -> Pairs:
    run = []
    for row, (column, *others) in zip(rows, steps, strict=False):
        if others or not fits(row, column):
            break
        run.append((row, column))
    return run


def _longest_in_order(
    rows: Sequence[int], steps: list[list[int]], fits: Weight, near: Near | None
) -> Pairs:
    candidates: dict[int, list[int]] = defaultdict(list)  # for each column, the places of its rows
    columns = {column for step in steps for column in step}
    for place, row in enumerate(rows):
        for column in near(row) if near else columns:
            if column in columns and fits(row, column):
                candidates[column].append(place)
    # For each count of pairs: the fewest rows that give it, and its chain of steps.
    needed, chains = [0], list[_Chain | None]([None])
    for step in steps:
        wanted = sorted({place for column in step for place in candidates[column]})
        gains = []
        for last, end in enumerate(wanted):
            for first in reversed(range(last + 1)):
                pairs = best_pairs([rows[n] for n in wanted[first : last + 1]], step, fits)
                before = bisect_right(needed, wanted[first]) - 1
                gains.append((before, end + 1, (pairs, chains[before])))
                if len(pairs) == len(step):
                    break
        for before, used, chain in gains:
            for total in range(before + 1, before + len(chain[0]) + 1):
                if total == len(needed) or used < needed[total]:
                    needed[total : total + 1], chains[total : total + 1] = [used], [chain]
    found: Pairs = []
    link = chains[-1]
    while link:
        found += link[0]
        link = link[1]
    return found


_Chain = tuple[Pairs, "_Chain | None"]  # one step's pairs, and those before


def agreement(
    matched: int, expected: int, actual: int, mode: Mode = "unordered"
) -> tuple[float, dict[str, float]]:
    """Return the mode's score, with precision and recall. Two empty lists agree fully."""
    precision = matched / actual if actual else 1.0
    recall = matched / expected if expected else 1.0
    f1 = 2 * matched / (expected + actual) if expected + actual else 1.0
    value = {"subset": precision, "superset": recall, "in_order": recall}.get(mode, f1)
    # Allowing extras must not turn "expects none" into "expects anything".
    return (value if expected else f1), {"precision": precision, "recall": recall}


def best_assignment(weights: Sequence[Sequence[float]]) -> list[tuple[int, int]]:
    """Return the (row, column) pairs with the greatest total weight, using each at most once.

    Ties fall as in SciPy's `linear_sum_assignment`, so stored scores and evidence stay the same.
    """
    import numpy

    costs = -numpy.array(weights, dtype=float)
    if is_tall := costs.shape[0] > costs.shape[1]:
        costs = costs.T.copy()
    height, width = costs.shape
    row_price, column_price = numpy.zeros(height), numpy.zeros(width)
    column_of, row_of = numpy.full(height, -1), numpy.full(width, -1)
    for start in range(height):
        # Dijkstra's search from the new row to the nearest free column.
        distance, came_from = numpy.full(width, numpy.inf), numpy.full(width, -1)
        unvisited, visited = numpy.arange(width)[::-1].copy(), []
        row, nearest = start, 0.0
        while row >= 0:
            through = nearest + costs[row] - row_price[row] - column_price
            shorter = unvisited[(through < distance)[unvisited]]
            distance[shorter], came_from[shorter] = through[shorter], row
            nearest = (distances := distance[unvisited]).min()
            (ties,) = (distances == nearest).nonzero()
            free = ties[row_of[unvisited[ties]] < 0]
            place = free[-1] if free.size else ties[0]
            visited.append(column := unvisited[place])
            unvisited[place] = unvisited[-1]
            unvisited, row = unvisited[:-1], row_of[column]
        taken = numpy.array(visited[:-1], dtype=int)
        row_price[start] += nearest
        row_price[row_of[taken]] += nearest - distance[taken]
        column_price[taken] -= nearest - distance[taken]
        while column >= 0:  # each row on the path moves to the column after it
            row = row_of[column] = came_from[column]
            column_of[row], column = column, column_of[row]
    pairs = enumerate(column_of.tolist())
    return sorted((column, row) if is_tall else (row, column) for row, column in pairs)
