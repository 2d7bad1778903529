"""Finds the cells of points on a raster's grid."""

from dataclasses import dataclass

import numpy as np
import rasterio
from numpy.typing import NDArray
from pyproj import CRS

from divshift.udfs.layers.cover import Cover, Floats
from divshift.udfs.layers.crs import metres_per_unit, project

# In cells. Without it, rounding would put a point on a cell's edge on either side at random.
EDGE_TOLERANCE = 1e-9

Indexes = NDArray[np.intp]


@dataclass(frozen=True)
class Grid:
    """A grid says where a raster's cells are. Layers on the same grid share the work of finding a point's cell."""

    crs: str
    transform: tuple[float, ...]
    width: int
    height: int

    @property
    def cell_m(self) -> float:
        """Return about how tall a cell is."""
        return np.hypot(self.transform[1], self.transform[4]) * metres_per_unit(CRS.from_wkt(self.crs))

    @property
    def goes_round(self) -> bool:
        """Say whether the grid's last column lies next to its first."""
        span = abs(self.transform[0]) * self.width
        return CRS.from_wkt(self.crs).is_geographic and abs(span - 360) < 1e-3

    def position(self, longitudes: Floats, latitudes: Floats) -> tuple[Floats, Floats]:
        """Return fractional columns and rows, which are not finite where the projection has no such place."""
        crs = CRS.from_wkt(self.crs)
        to_crs = rasterio.Affine(*self.transform)
        x, y = project(crs, longitudes, latitudes)
        a, b, c, d, e, f = (~to_crs)[:6]

        def at(x: Floats) -> tuple[Floats, Floats]:
            return a * x + b * y + c + EDGE_TOLERANCE, d * x + e * y + f + EDGE_TOLERANCE

        if not crs.is_geographic:
            return at(x)
        # The grid may run from 0 to 360, or across the antimeridian.
        middle, _ = to_crs * (self.width / 2, self.height / 2)
        is_on_grid = self._holds(*at(x))
        turns_from_middle = np.floor((x - middle) / 360 + 0.5)
        return at(np.where(is_on_grid, x, x - 360 * turns_from_middle))

    def _holds(self, columns: Floats, rows: Floats) -> NDArray[np.bool_]:
        return (columns >= 0) & (columns < self.width) & (rows >= 0) & (rows < self.height)

    def cells(self, longitudes: Floats, latitudes: Floats) -> tuple[Indexes, Indexes, Indexes]:
        """Return the indexes of the points that are on the grid, and the row and column of each of those."""
        columns, rows = self.position(longitudes, latitudes)
        inside = np.flatnonzero(self._holds(columns, rows))
        return inside, rows[inside].astype(np.intp), columns[inside].astype(np.intp)

    def overlaps(self, cover: Cover) -> bool:
        """Return False only if no point in the cover can be on the grid."""
        columns, rows = (axis.reshape(-1, 4) for axis in self.position(*cover.outline_points()))
        # A cell of the cover is off the grid if its four corners all lie beyond the same edge.
        off = (columns < 0).all(1) | (columns > self.width).all(1) | (rows < 0).all(1) | (rows > self.height).all(1)
        return bool((~off & np.isfinite(columns).any(1)).any())
