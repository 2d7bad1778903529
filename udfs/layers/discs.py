"""The inner loop of a buffer."""

import numpy as np

from divshift.earth.space import Floats
from divshift.kernels import compiled


@compiled
def summarise_discs(cells: Floats, classes: Floats, places: Floats, reach: Floats, to_radii: Floats) -> Floats:
    """The commonest of the sorted `classes` around each place, or the mean if there are none. Ties go to the least.

    `places` and `reach` are in columns and rows, and `to_radii` turns such an offset into one on the ground.
    """
    found, counts = np.full(len(places), np.nan), np.zeros(len(classes), np.int64)
    for point in range(len(places)):
        (x, y), ((a, b), (c, d)) = places[point], to_radii[point]
        total, taken, code, counts[:] = 0.0, 0, 0, 0
        for row in range(int(y - reach[point, 1]), int(y + reach[point, 1]) + 1):
            for column in range(int(x - reach[point, 0]), int(x + reach[point, 0]) + 1):
                across, down, value = column + 0.5 - x, row + 0.5 - y, cells[row, column]
                is_near = (a * across + b * down) ** 2 + (c * across + d * down) ** 2 <= 1
                if not np.isnan(value) and (is_near or (row == int(y) and column == int(x))):
                    total, taken = total + value, taken + 1
                    if len(classes):
                        code = code if classes[code] == value else int(np.searchsorted(classes, value))
                        counts[code] += 1
        if taken:
            found[point] = classes[counts.argmax()] if len(classes) else total / taken
    return found
