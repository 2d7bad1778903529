"""Samples a raster of any size and projection, decoding only the blocks that hold points."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import rasterio
from numpy.typing import NDArray
from pyproj import CRS, Transformer
from rasterio.errors import NotGeoreferencedWarning, RasterioIOError
from rasterio.windows import Window
from upath import UPath

from divshift.config import LayerConfig
from divshift.errors import InputError, first_line
from divshift.io import s3
from divshift.udfs.layers.cover import Cover, Floats
from divshift.udfs.layers.crs import WGS84, choose_crs
from divshift.udfs.layers.gdal_files import files_in, from_gdal, to_gdal
from divshift.udfs.layers.strips import gather_from_rows, has_lzw_rows

# Neighbouring blocks are read together up to this many cells, since each read has a fixed cost.
CELLS_PER_READ = 1 << 20
LEAST_TILE = 512
# In cells. Without it, rounding would put a point on a cell's edge on either side at random.
EDGE_TOLERANCE = 1e-9

Indexes = NDArray[np.intp]


@dataclass(frozen=True)
class Grid:
    """Where a raster's cells are. Layers on the same grid share the work of finding a point's cell."""

    crs: str
    transform: tuple[float, ...]
    width: int
    height: int

    def position(self, longitudes: Floats, latitudes: Floats) -> tuple[Floats, Floats]:
        """Fractional columns and rows, which are not finite where the projection has no such place."""
        crs, to_crs = CRS.from_wkt(self.crs), rasterio.Affine(*self.transform)
        x, y = np.atleast_1d(*Transformer.from_crs(WGS84, crs, always_xy=True).transform(longitudes, latitudes))
        with np.errstate(invalid="ignore"):
            if crs.is_geographic:  # The grid may run from 0 to 360, or across the antimeridian.
                west = to_crs.c + min(to_crs.a * self.width, 0)
                x = x - 360 * np.floor((x - west) / 360 + 1e-12)
            a, b, c, d, e, f = (~to_crs)[:6]
            return a * x + b * y + c + EDGE_TOLERANCE, d * x + e * y + f + EDGE_TOLERANCE

    def cells(self, longitudes: Floats, latitudes: Floats) -> tuple[Indexes, Indexes, Indexes]:
        """Which points are on the grid, and the row and column of each of those."""
        columns, rows = self.position(longitudes, latitudes)
        inside = np.flatnonzero((columns >= 0) & (columns < self.width) & (rows >= 0) & (rows < self.height))
        return inside, rows[inside].astype(np.intp), columns[inside].astype(np.intp)

    def overlaps(self, cover: Cover) -> bool:
        """False only if no point in the cover can be on the grid."""
        columns, rows = (axis.reshape(-1, 4) for axis in self.position(*cover.outline_points()))
        off = (columns < 0).all(1) | (columns > self.width).all(1) | (rows < 0).all(1) | (rows > self.height).all(1)
        return bool((~off & np.isfinite(columns).any(1)).any())


@dataclass(frozen=True)
class Raster:
    path: UPath
    band: int
    grid: Grid
    nodata: tuple[float, ...]
    scale: float
    offset: float
    type: pa.DataType

    def files(self) -> list[UPath]:
        """Every file that GDAL reads for it. It lists a VRT's sources, but not theirs."""
        found, waiting = {self.path: None}, [self.path]
        while waiting:
            # Not every file beside a raster is one.
            with suppress(InputError), open_raster(waiting.pop()) as dataset:
                new = [path for path in map(from_gdal, dataset.files) if path and path not in found]
                found |= dict.fromkeys(new)
                waiting += new if dataset.driver == "VRT" else []
        return [part for path in found for part in files_in(path)]

    def sample(self, count: int, cells: tuple[Indexes, Indexes, Indexes]) -> pa.Array:
        """The value at each of `count` points, given their `grid.cells`. Null where there is none."""
        inside, rows, columns = cells
        with open_raster(self.path) as dataset:
            raw = np.zeros(count, dataset.dtypes[self.band - 1])
            missing = np.ones(count, bool)
            raw[inside], missing[inside] = _gather(dataset, self.path, self.band, rows, columns)
        values = self.decode(raw, missing)
        return pa.array(values.data, mask=values.mask).cast(self.type)

    def decode(self, raw: NDArray[Any], hidden: NDArray[np.bool_]) -> np.ma.MaskedArray:
        # Compared in the raster's own type: float32(-3.4e38) is not the double -3.4e38.
        with np.errstate(over="ignore"):
            nodata = np.array(self.nodata, raw.dtype if raw.dtype.kind == "f" else np.float64)
        values = raw if (self.scale, self.offset) == (1, 0) else raw * np.float64(self.scale) + self.offset
        return np.ma.MaskedArray(values, hidden | np.isin(raw, nodata) | ~np.isfinite(raw))


def describe_rasters(path: UPath, layer: LayerConfig, key: str) -> list[Raster]:
    """A folder of GeoTIFFs is one layer in parts, such as a file for each country."""
    parts = [part for part in path.iterdir() if part.suffix.lower() in (".tif", ".tiff")] if path.is_dir() else []
    rasters = [describe_raster(part, layer, key) for part in sorted(parts, key=str) or [path]]
    if len({raster.type for raster in rasters}) > 1:
        return [replace(raster, type=pa.float64()) for raster in rasters]
    return rasters


def describe_raster(path: UPath, layer: LayerConfig, key: str) -> Raster:
    """Read a raster's header, and check that points can be found on it."""
    with open_raster(path, f"Check {key}.path, and add {key}.field if it holds polygons.") as dataset:
        if layer.band > dataset.count:
            raise InputError(f"{path}: there are {dataset.count} bands. Lower {key}.band.")
        if dataset.transform.is_identity:
            raise InputError(f"{path}: the file does not say where its cells are. Georeference it first.")
        crs = choose_crs(dataset.crs and dataset.crs.to_wkt(), layer.crs, str(path), key)
        index = layer.band - 1
        scale, offset, declared = dataset.scales[index], dataset.offsets[index], dataset.nodatavals[index]
        stored = np.dtype(dataset.dtypes[index] if (scale, offset) == (1, 0) else np.float64)
        # Spark has no unsigned numbers.
        widened = np.promote_types(stored, np.int32) if stored.kind in "iu" else stored
        return Raster(
            path=path,
            band=layer.band,
            grid=Grid(crs.to_wkt(), tuple(dataset.transform)[:6], dataset.width, dataset.height),
            nodata=(*layer.nodata, *([] if declared is None else [declared])),
            scale=scale,
            offset=offset,
            type=pa.from_numpy_dtype(widened),
        )


@contextmanager
def open_raster(path: UPath, fix: str = "Download it again.") -> Iterator[Any]:
    options = s3.gdal_options() if path.protocol == "s3" else {}
    try:
        # Each block is read once, so a large block cache would only hold memory.
        quiet = warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning)
        with quiet, rasterio.Env(GDAL_CACHEMAX=64 << 20, **options), rasterio.open(to_gdal(path)) as dataset:
            yield dataset
    except RasterioIOError as error:
        cause = first_line(error.__cause__ or error)
        raise InputError(f"{path}: cannot be read as a raster ({cause}). {fix}") from None


def _gather(
    dataset: Any, path: UPath, band: int, rows: Indexes, columns: Indexes
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """The values of these cells, and whether the file's mask hides each."""
    values, hidden = np.zeros(len(rows), dataset.dtypes[band - 1]), np.zeros(len(rows), bool)
    has_mask = rasterio.enums.MaskFlags.per_dataset in dataset.mask_flag_enums[band - 1]
    if not has_mask and has_lzw_rows(dataset):
        return gather_from_rows(dataset, path, rows, columns), hidden
    for points in _by_read(dataset.block_shapes[band - 1], dataset.width, rows, columns):
        top, left = rows[points].min(), columns[points].min()
        down, across = rows[points] - top, columns[points] - left
        window = Window(left, top, across.max() + 1, down.max() + 1)
        values[points] = dataset.read(band, window=window)[down, across]
        if has_mask:
            hidden[points] = dataset.read_masks(band, window=window)[down, across] == 0
    return values, hidden


def _by_read(block_shape: tuple[int, int], width: int, rows: Indexes, columns: Indexes) -> list[Indexes]:
    """Group points by tile, or by a run of strips that all hold points."""
    if not len(rows):
        return []
    block_height, block_width = block_shape
    if block_width < width:
        block_height, block_width = (max(side, LEAST_TILE) for side in block_shape)
    blocks_across = -(-width // block_width)
    blocks = rows // block_height * blocks_across + columns // block_width
    order = np.argsort(blocks)
    blocks = blocks[order]
    per_read = max(CELLS_PER_READ // (block_height * block_width), 1) if blocks_across == 1 else 1
    breaks = (np.diff(blocks) > 1) | (np.diff(blocks // per_read) > 0)
    return np.split(order, np.flatnonzero(breaks) + 1)
