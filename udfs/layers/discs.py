"""The inner loop of a buffer."""

import numpy as np

from divshift.earth.space import Floats
from divshift.kernels import compiled


@compiled
def summarise_discs(cells: Floats, classes: Floats, places: Floats, reach: Floats, to_radii: Floats) -> Floats:
    """Find the commonest of the sorted `classes` around each place, or the mean if there are none.

    Ties go to the least class. `places` and `reach` are in columns and rows, and `to_radii` turns such an offset into
    one on the ground.
    """
    found = np.full(len(places), np.nan)
    counts = np.zeros(len(classes), np.int64)
    for point in range(len(places)):
        x, y = places[point]
        (a, b), (c, d) = to_radii[point]
        total = 0.0
        taken = 0
        code = 0
        counts[:] = 0
        for row in range(int(y - reach[point, 1]), int(y + reach[point, 1]) + 1):
            for column in range(int(x - reach[point, 0]), int(x + reach[point, 0]) + 1):
                across = column + 0.5 - x
                down = row + 0.5 - y
                value = cells[row, column]
                radii_east = a * across + b * down
                radii_north = c * across + d * down
                is_near = radii_east**2 + radii_north**2 <= 1
                holds_point = row == int(y) and column == int(x)
                if not np.isnan(value) and (is_near or holds_point):
                    total += value
                    taken += 1
                    if len(classes):
                        # Neighbouring cells are mostly of one class, which spares the search.
                        if classes[code] != value:
                            code = int(np.searchsorted(classes, value))
                        counts[code] += 1
        if taken:
            found[point] = classes[counts.argmax()] if len(classes) else total / taken
    return found
