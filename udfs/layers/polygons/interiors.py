"""A fine map of the cells that no polygon's outline touches. A point in one needs no test of its own.

Such cells join up into zones, and all the points of a zone are in the same polygons.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
import shapely
from numpy.typing import NDArray

from divshift.udfs.layers.cover import Floats
from divshift.udfs.layers.polygons.cutting import BOUNDS

CELLS_PER_VERTEX = 100
LEAST_CELLS = 1 << 20
MOST_CELLS = 1 << 25
# In cells. An outline this near a cell touches it, whatever the rounding.
MARGIN = 1e-4
OUTWARDS = np.array([-1, -1, 1, 1])  # The way in which each of a box's west, south, east and north grows.


@dataclass(frozen=True)
class FineGrid:
    west: float
    south: float
    side: float
    columns: int
    rows: int

    @classmethod
    def over(cls, box: Floats, cells: int) -> Self:
        width, height = box[2:] - box[:2]
        # A long, thin box has at most 16 times as many cells along it as a square one.
        least_side = max(width, height) / np.sqrt(cells) / 16
        side = max(np.sqrt(width * height / cells), least_side)
        return cls(box[0], box[1], side, int(width / side) + 1, int(height / side) + 1)

    def cells(self, x: Floats, y: Floats) -> NDArray[np.int64]:
        """Return each point's cell, numbered row by row. A point off the grid gets the number after the last."""
        column = np.floor((x - self.west) / self.side)
        row = np.floor((y - self.south) / self.side)
        on = (column >= 0) & (column < self.columns) & (row >= 0) & (row < self.rows)
        return np.where(on, row * self.columns + column, self.rows * self.columns).astype(np.int64)

    def centres(self, cells: NDArray[np.int64]) -> tuple[Floats, Floats]:
        rows, columns = np.divmod(cells, self.columns)
        return self.west + (columns + 0.5) * self.side, self.south + (rows + 0.5) * self.side

    def touched(self, lines: NDArray[np.object_]) -> NDArray[np.bool_]:
        """Say of each cell whether a line passes through it or close by it."""
        east = self.west + self.columns * self.side
        north = self.south + self.rows * self.side
        with_a_border = np.array([self.west, self.south, east, north]) + self.side * OUTWARDS
        near = shapely.clip_by_rect(lines, *with_a_border)
        # The box of so short a segment lies within the cells of its four corners.
        in_short_segments = shapely.segmentize(shapely.get_parts(near), self.side * 0.99)
        corners, line = shapely.get_coordinates(in_short_segments, return_index=True)
        starts = np.flatnonzero(line[1:] == line[:-1])
        ends = corners[starts], corners[starts + 1]
        margin = MARGIN * self.side
        west, south = (np.minimum(*ends) - margin).T
        east, north = (np.maximum(*ends) + margin).T
        touched = np.zeros(self.rows * self.columns + 1, bool)
        for x, y in ((west, south), (west, north), (east, south), (east, north)):
            touched[self.cells(x, y)] = True
        return touched[:-1].reshape(self.rows, self.columns)


@dataclass(frozen=True)
class Interiors:
    grid: FineGrid
    run_starts: NDArray[np.int32]  # The first cell of each run of cells in one zone.
    run_zones: NDArray[np.int32]  # Zone 0 is what an outline touches, and all that is off the grid.
    codes: pl.DataFrame  # For each zone, the least code of its polygons in each layer. Null if it is in none.

    @classmethod
    def of(cls, box: Floats, outlines: pl.DataFrame, pieces: pl.DataFrame, layers: Sequence[str]) -> Self:
        """Map the zones within a box. `pieces` have the layers' codes, and everything is in the plane of one file."""
        from scipy import ndimage

        west, south, east, north = map(pl.col, BOUNDS)
        # The grid may end up to a cell beyond the box.
        longest_side = (box[2:] - box[:2]).max()
        reach = box + longest_side / 100 * OUTWARDS
        near = outlines.filter(east >= reach[0], north >= reach[1], west <= reach[2], south <= reach[3])
        lines = shapely.from_wkb(np.array(near["_wkb"].to_list(), object))
        vertices = shapely.get_num_coordinates(lines).sum()
        grid = FineGrid.over(box, np.clip(CELLS_PER_VERTEX * vertices, LEAST_CELLS, MOST_CELLS))

        # The zones are the connected components of the untouched cells, and are kept in run-length encoding.
        zones = ndimage.label(~grid.touched(lines))[0].ravel()
        starts = np.concatenate([[0], np.flatnonzero(zones[1:] != zones[:-1]) + 1])
        run_starts = np.append(starts, len(zones))
        run_zones = np.append(zones[starts], 0)
        _, first_runs = np.unique(run_zones, return_index=True)
        x, y = grid.centres(run_starts[first_runs])
        codes = _least_codes(x, y, pieces, layers)
        return cls(grid, run_starts.astype(np.int32), run_zones.astype(np.int32), codes)

    def zones(self, x: Floats, y: Floats) -> NDArray[np.int32]:
        cells = self.grid.cells(x, y).astype(np.int32)
        return self.run_zones[np.searchsorted(self.run_starts, cells, side="right") - 1]


def _least_codes(x: Floats, y: Floats, pieces: pl.DataFrame, layers: Sequence[str]) -> pl.DataFrame:
    """Given one point of each zone, return each zone's least code in each layer."""
    shapes = shapely.from_wkb(np.array(pieces["_wkb"].to_list(), object))
    piece, zone = shapely.STRtree(shapely.points(x, y)).query(shapes, "intersects")
    least = pieces.select(layers)[piece].with_columns(_zone=zone).filter(pl.col("_zone") > 0).group_by("_zone").min()
    every = pl.DataFrame({"_zone": np.arange(len(x))})
    return every.join(least, on="_zone", how="left", maintain_order="left").drop("_zone")
