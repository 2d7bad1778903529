"""A coarse map of where the kept regions are, to drop far-away points before any polygon is looked at."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

CELLS_PER_DEGREE = 2
ROWS = 180 * CELLS_PER_DEGREE + 1
COLUMNS = 360 * CELLS_PER_DEGREE
MIN_METRES_PER_DEGREE = 110_000
MOST_LATITUDE = 89.9  # At the pole itself, a degree of longitude has no length.

Floats = NDArray[np.float64]


def widen(bounds: Floats, metres: float) -> Floats:
    """Widen boxes (west, south, east, north) so that they hold everything within that distance of them."""
    north_south = np.full(len(bounds), metres / MIN_METRES_PER_DEGREE)
    farthest_from_equator = np.abs(bounds[:, [1, 3]]).max(axis=1, initial=0)
    poleward = np.minimum(farthest_from_equator + north_south, MOST_LATITUDE)
    east_west = north_south / np.cos(np.radians(poleward))
    return bounds + np.column_stack([-east_west, -north_south, east_west, north_south])


@dataclass(frozen=True, eq=False)
class Cover:
    cells: NDArray[np.bool_]

    @classmethod
    def of(cls, bounds: Floats) -> Self:
        cover = cls(np.zeros((ROWS, COLUMNS), bool))
        for rows, columns in _spans(bounds):
            cover.cells[rows, columns] = True
        return cover

    @classmethod
    def everywhere(cls) -> Self:
        return cls(np.ones((ROWS, COLUMNS), bool))

    @staticmethod
    def all_corners() -> tuple[Floats, Floats]:
        """Return the longitudes and latitudes of the south-west corners of all cells."""
        rows, columns = np.indices((ROWS, COLUMNS)).reshape(2, -1) / CELLS_PER_DEGREE
        return columns - 180, rows - 90

    def with_corners(self, longitudes: Floats, latitudes: Floats) -> "Cover":
        """Return a cover that also has the four cells which meet at each of these corners."""
        cells = self.cells.copy()
        for down, left in ((0, 0), (0, 1), (1, 0), (1, 1)):
            rows = np.maximum(_row(latitudes) - down, 0)
            columns = (_column(longitudes) - left) % COLUMNS
            cells[rows, columns] = True
        return Cover(cells)

    def holds(self, longitudes: Floats, latitudes: Floats) -> NDArray[np.bool_]:
        return self.cells[_row(latitudes), _column(longitudes) % COLUMNS]

    def by_whole_degrees(self) -> NDArray[np.bool_]:
        """Tell whether each square degree holds a covered point, its borders included. The south-west comes first."""
        wrapped = np.hstack([self.cells, self.cells[:, :1]])
        side = CELLS_PER_DEGREE + 1
        squares = np.lib.stride_tricks.sliding_window_view(wrapped, (side, side))
        return squares[::CELLS_PER_DEGREE, ::CELLS_PER_DEGREE].any(axis=(2, 3))

    def touches(self, bounds: Floats) -> NDArray[np.bool_]:
        return np.array([self.cells[rows, columns].any() for rows, columns in _spans(bounds)], bool)

    def outline_points(self) -> tuple[Floats, Floats]:
        """Return the longitudes and latitudes of the corners of every covered cell."""
        rows, columns = np.nonzero(self.cells)
        longitudes = (columns[:, None] + [0, 0, 1, 1]).ravel() / CELLS_PER_DEGREE - 180
        latitudes = (rows[:, None] + [0, 1, 0, 1]).ravel() / CELLS_PER_DEGREE - 90
        return longitudes, np.minimum(latitudes, 90)


def _row(latitudes: Floats) -> NDArray[np.intp]:
    return ((np.clip(latitudes, -90, 90) + 90) * CELLS_PER_DEGREE).astype(np.intp)


def _column(longitudes: Floats) -> NDArray[np.intp]:
    return np.floor((longitudes + 180) * CELLS_PER_DEGREE).astype(np.intp)


def _spans(bounds: Floats) -> list[tuple[slice, NDArray[np.intp]]]:
    west, south, east, north = bounds.T
    corners = zip(_column(west), _row(south), _column(east), _row(north), strict=True)
    return [(slice(bottom, top + 1), np.arange(left, right + 1) % COLUMNS) for left, bottom, right, top in corners]
