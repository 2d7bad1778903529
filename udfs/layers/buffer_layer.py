"""A layer that gives each point the mean, or the commonest class, of the raster cells around it."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from rasterio.enums import ColorInterp
from rasterio.windows import Window
from upath import UPath

from divshift.config import LayerConfig
from divshift.earth.space import Floats, metres_per_degree
from divshift.errors import InputError
from divshift.udfs.layers.grid import Grid
from divshift.udfs.layers.kind import Points
from divshift.udfs.layers.raster_layer import RasterLayer
from divshift.udfs.layers.rasters import Raster, by_read, open_raster

MOST_CELLS_IN_RADIUS = 500
# Near a pole, cells in degrees are slivers. A buffer then reaches this many columns each way, and no more.
WIDEST_REACH = 8 * MOST_CELLS_IN_RADIUS
STEP_DEGREES = 1e-4


class BufferLayer(RasterLayer):
    """It takes the cells whose middles are within `buffer_m`, and always the one that holds the point."""

    kind = "buffer"

    @classmethod
    def suits(cls, config: LayerConfig) -> bool:
        return config.buffer_m is not None

    def __init__(self, name: str, path: UPath, config: LayerConfig, key: str) -> None:
        super().__init__(name, path, config, key)
        self.metres = config.buffer_m or 0
        if self.metres > MOST_CELLS_IN_RADIUS * self.grain_m:
            raise InputError(
                f"{path}: {key}.buffer_m spans over {MOST_CELLS_IN_RADIUS} cells. Lower it, or coarsen the raster."
            )
        self.of_classes = self._holds_classes(config)
        if not self.of_classes:
            self.type = pa.float64()
        self.grain_m = max(self.grain_m, self.metres)

    def contents(self, of_files: list[str]) -> object:
        return of_files, self.of_classes

    def _holds_classes(self, config: LayerConfig) -> bool:
        if config.classes is not None:
            return config.classes
        with open_raster(self.path, self.parts[0].name) as dataset:
            if config.labels or config.water or dataset.colorinterp[config.band - 1] == ColorInterp.palette:
                return True
        if pa.types.is_integer(self.type):
            raise InputError(
                f"{self.path}: its whole numbers could be classes or amounts. "
                f"Set {self.key}.classes to true for the commonest, or to false for the mean."
            )
        return False

    def sample(self, part: Raster, points: Points) -> pa.Array:
        from divshift.udfs.layers.discs import summarise_discs  # Numba is slow to load.

        inside, rows, columns = points.shared(part.grid, part.grid.cells)
        longitudes, latitudes = points.coordinates
        places, to_cells = _frames(part.grid, longitudes[inside], latitudes[inside], self.metres)
        reach = np.nan_to_num(np.linalg.norm(to_cells, axis=2)).clip(0, WIDEST_REACH)
        to_buffer = _inverses(to_cells)
        found = np.full(len(points.rows), np.nan)
        with open_raster(part.path, part.name) as dataset:
            for some in by_read(dataset.block_shapes[part.band - 1], dataset.width, rows, columns):
                first = np.floor((places[some] - reach[some]).min(axis=0)).astype(int)
                last = np.floor((places[some] + reach[some]).max(axis=0)).astype(int)
                cells = _read(dataset, part, first, last)
                classes = np.unique(cells[~np.isnan(cells)]) if self.of_classes else np.empty(0)
                found[inside[some]] = summarise_discs(
                    cells, classes, places[some] - first, reach[some], to_buffer[some]
                )
        return pa.array(found, mask=np.isnan(found))


def _frames(grid: Grid, longitudes: Floats, latitudes: Floats, metres: float) -> tuple[Floats, Floats]:
    """Return each point's column and row, and the matrix that turns radii east and north into columns and rows.

    The matrix is the projection's Jacobian at the point, by finite differences.
    """
    places = np.column_stack(grid.position(longitudes, latitudes))
    # Each step is towards the middle of the map, so that it crosses neither a pole nor the seam.
    east = np.where(longitudes > 0, -STEP_DEGREES, STEP_DEGREES)
    north = np.where(latitudes > 0, -STEP_DEGREES, STEP_DEGREES)
    moved_east = longitudes + east, latitudes
    moved_north = longitudes, latitudes + north
    axes = []
    for moved, step, length in zip((moved_east, moved_north), (east, north), metres_per_degree(latitudes), strict=True):
        shift = np.column_stack(grid.position(*moved)) - places
        shift[:, 0] -= grid.width * np.round(shift[:, 0] / grid.width) * grid.goes_round
        steps_per_radius = metres / (step * length)
        axes.append(shift * steps_per_radius[:, None])
    return places, np.stack(axes, axis=2)


def _inverses(matrices: Floats) -> Floats:
    """Invert 2 x 2 matrices by their adjugates. A singular one gives values that are not finite, and no error."""
    (a, b), (c, d) = matrices.transpose(1, 2, 0)
    with np.errstate(all="ignore"):
        determinants = a * d - b * c
        inverses = np.array([[d, -b], [-c, a]]) / determinants
        return np.ascontiguousarray(inverses.transpose(2, 0, 1))


def _read(dataset: Any, raster: Raster, first: NDArray[np.intp], last: NDArray[np.intp]) -> Floats:
    """Read the cells between two corners, which may lie off the grid. A cell with no value is NaN."""
    left, top = first
    right, bottom = last + 1
    width = dataset.width
    cells = np.full((bottom - top, right - left), np.nan)
    start_row = max(top, 0)
    stop_row = min(bottom, dataset.height)
    turns = (-width, 0, width) if raster.grid.goes_round else (0,)
    for turn in turns:
        start = max(left + turn, 0)
        stop = min(right + turn, width)
        if start < stop:
            window = Window.from_slices((start_row, stop_row), (start, stop))
            raw = dataset.read(raster.band, window=window, masked=True)
            decoded = raster.decode(raw.data, np.ma.getmaskarray(raw))
            values = np.ma.filled(decoded.astype(float), np.nan)
            cells[start_row - top : stop_row - top, start - turn - left : stop - turn - left] = values
    return cells
