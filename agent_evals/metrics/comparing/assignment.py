"""The assignment problem, solved by shortest augmenting paths (the Hungarian method)."""

from collections.abc import Sequence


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
