"""Samples a raster of any size and projection, decoding only the blocks that hold points."""

import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import rasterio
from numpy.typing import NDArray
from rasterio.enums import MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioIOError
from rasterio.windows import Window
from upath import UPath

from divshift.config import LayerConfig
from divshift.errors import InputError, first_line, some
from divshift.io import s3
from divshift.udfs.layers.crs import choose_crs
from divshift.udfs.layers.gdal_files import archive_of, files_in, from_gdal, gdal_name, is_shown, to_gdal
from divshift.udfs.layers.grid import Grid, Indexes
from divshift.udfs.layers.strips import gather_from_rows, has_lzw_rows

# Neighbouring blocks are read together up to this many cells, since each read has a fixed cost.
CELLS_PER_READ = 1 << 20
LEAST_TILE = 512
BLOCK_CACHE_BYTES = 64 << 20
TIFFS = (".tif", ".tiff")
ENDINGS = (*TIFFS, ".nc", ".asc", ".img", ".bil", ".vrt", ".grd", ".jp2")


@dataclass(frozen=True)
class Raster:
    path: UPath
    name: str  # GDAL's, which may lead into a zip or to a variable.
    band: int
    grid: Grid
    nodata: tuple[float, ...]  # Besides the declared value, which GDAL's mask knows.
    valid: tuple[float, float]
    scale: float
    offset: float
    type: pa.DataType

    def files(self) -> list[UPath]:
        """List every file that GDAL reads for the raster. GDAL lists a VRT's sources, but not their own files."""
        own = archive_of(self.path) or self.path
        found = {own: None}
        waiting = [self.name]
        while waiting:
            # Not every file beside a raster is one.
            with suppress(InputError), open_raster(self.path, waiting.pop()) as dataset:
                new = [path for path in map(from_gdal, dataset.files) if path and path not in found]
                found |= dict.fromkeys(new)
                if dataset.driver == "VRT":
                    waiting += map(to_gdal, new)
        return [part for path in found for part in files_in(path)]

    def sample(self, count: int, cells: tuple[Indexes, Indexes, Indexes]) -> pa.Array:
        """Return the value at each of `count` points, given their `grid.cells`. It is null where there is none."""
        inside, rows, columns = cells
        with open_raster(self.path, self.name) as dataset:
            raw = np.zeros(count, dataset.dtypes[self.band - 1])
            missing = np.ones(count, bool)
            raw[inside], missing[inside] = _gather(dataset, self, rows, columns)
        values = self.decode(raw, missing)
        return pa.array(values.data, mask=values.mask).cast(self.type)

    def decode(self, raw: NDArray[Any], hidden: NDArray[np.bool_]) -> np.ma.MaskedArray:
        # Compared in the raster's own type: float32(-3.4e38) is not the double -3.4e38.
        with np.errstate(over="ignore"):
            nodata = np.array(self.nodata, raw.dtype if raw.dtype.kind == "f" else np.float64)
        in_range = (raw >= self.valid[0]) & (raw <= self.valid[1])
        values = raw if (self.scale, self.offset) == (1, 0) else raw * np.float64(self.scale) + self.offset
        is_valid = np.isfinite(raw) & in_range
        return np.ma.MaskedArray(values, hidden | np.isin(raw, nodata) | ~is_valid)


def describe_rasters(path: UPath, layer: LayerConfig, key: str) -> list[Raster]:
    """A folder of GeoTIFFs is one layer in parts, such as a file for each country."""
    listing = path.iterdir() if path.is_dir() else []
    parts = [part for part in listing if part.suffix.lower() in TIFFS and is_shown(part)]
    rasters = [describe_raster(part, layer, key) for part in sorted(parts, key=str) or [path]]
    if len({raster.type for raster in rasters}) > 1:
        return [replace(raster, type=pa.float64()) for raster in rasters]
    return rasters


def describe_raster(path: UPath, layer: LayerConfig, key: str) -> Raster:
    """Read a raster's header, and check that points can be found on it."""
    file_name, table = gdal_name(path, ENDINGS, layer.table, key)
    name = _variable(path, file_name, table, key)
    with open_raster(path, name) as dataset:
        if layer.band > dataset.count:
            raise InputError(f"{path}: there are {dataset.count} bands. Lower {key}.band.")
        if dataset.transform.is_identity:
            raise InputError(f"{path}: the file does not say where its cells are. Georeference it first.")
        crs = choose_crs(dataset.crs and dataset.crs.to_wkt(), layer.crs, str(path), key)
        index = layer.band - 1
        scale = dataset.scales[index]
        offset = dataset.offsets[index]
        tags = dataset.tags(layer.band)
        is_scaled = (scale, offset) != (1, 0)
        # Files differ on whether a scaled variable's range is before or after scaling.
        valid = _valid_range({} if is_scaled else tags)
        stored = np.dtype(np.float64 if is_scaled else dataset.dtypes[index])
        # Spark has no unsigned numbers.
        widened = np.promote_types(stored, np.int32) if stored.kind in "iu" else stored
        return Raster(
            path=path,
            name=name,
            band=layer.band,
            grid=Grid(crs.to_wkt(), tuple(dataset.transform)[:6], dataset.width, dataset.height),
            nodata=(*layer.nodata, *_numbers(tags, "missing_value"), *_numbers(tags, "_FillValue")),
            valid=valid,
            scale=scale,
            offset=offset,
            type=pa.from_numpy_dtype(widened),
        )


def _variable(path: UPath, name: str, table: str | None, key: str) -> str:
    """Return GDAL's name for the one variable to read, since a file may have several."""
    with open_raster(path, name, f"Check {key}.path, and add {key}.field if it holds polygons.") as dataset:
        inner = (each for tag, each in dataset.tags(ns="SUBDATASETS").items() if tag.endswith("_NAME"))
        variables = {each.rpartition(":")[2].strip('/"'): each for each in inner}
        if dataset.count and not (table and variables):
            variables = {dataset.tags(1).get("NETCDF_VARNAME", table): name}
    if table not in variables and (table or len(variables) != 1):
        raise InputError(f"{path}: set {key}.table to one of {some(variables, 30)}.")
    return variables[table] if table else next(iter(variables.values()))


def _numbers(tags: dict[str, str], name: str) -> list[float]:
    """Read the numbers in a tag. GDAL writes several as {1,2}."""
    return [float(each) for each in re.findall(r"-?\d*\.?\d+(?:[eE][-+]?\d+)?", tags.get(name, ""))]


def _valid_range(tags: dict[str, str]) -> tuple[float, float]:
    both = _numbers(tags, "valid_range")
    least = min([*both, *_numbers(tags, "valid_min")], default=-np.inf)
    most = max([*both, *_numbers(tags, "valid_max")], default=np.inf)
    return least, most


@contextmanager
def open_raster(path: UPath, name: str, fix: str = "Download it again.") -> Iterator[Any]:
    options = s3.gdal_options() if path.protocol == "s3" else {}
    try:
        # Each block is read once, so a large block cache would only hold memory.
        quiet = warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning)
        with quiet, rasterio.Env(GDAL_CACHEMAX=BLOCK_CACHE_BYTES, **options), rasterio.open(name) as dataset:
            yield dataset
    except RasterioIOError as error:
        cause = first_line(error.__cause__ or error)
        raise InputError(f"{path}: cannot be read as a raster ({cause}). {fix}") from None


def _gather(dataset: Any, raster: Raster, rows: Indexes, columns: Indexes) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Return the values of these cells, and whether GDAL's mask hides each."""
    band = raster.band
    nodata = dataset.nodatavals[raster.band - 1]
    values = np.zeros(len(rows), dataset.dtypes[band - 1])
    hidden = np.zeros(len(rows), bool)
    has_mask = dataset.mask_flag_enums[band - 1] not in ([MaskFlags.all_valid], [MaskFlags.nodata])
    if not has_mask and has_lzw_rows(dataset) and raster.name == to_gdal(raster.path):
        values = gather_from_rows(dataset, raster.path, rows, columns)
        return values, _are_nodata(values, nodata)
    for points in by_read(dataset.block_shapes[band - 1], dataset.width, rows, columns):
        top = rows[points].min()
        left = columns[points].min()
        down = rows[points] - top
        across = columns[points] - left
        window = Window(left, top, across.max() + 1, down.max() + 1)
        values[points] = dataset.read(band, window=window)[down, across]
        if has_mask:
            hidden[points] = dataset.read_masks(band, window=window)[down, across] == 0
    return values, hidden if has_mask else _are_nodata(values, nodata)


def _are_nodata(values: NDArray[Any], nodata: float | None) -> NDArray[np.bool_]:
    """Say which values mean no data. GDAL is asked about floats, since it allows for a header that rounds the value."""
    if nodata is None or np.isnan(nodata) or values.dtype.kind != "f" or not len(values):
        return values == (np.nan if nodata is None else nodata)
    shape = {"width": len(values), "height": 1, "count": 1, "dtype": values.dtype}
    with rasterio.open("", "w+", driver="MEM", nodata=nodata, **shape) as cells:
        cells.write(values[None], 1)
        return cells.read_masks(1)[0] == 0


def by_read(block_shape: tuple[int, int], width: int, rows: Indexes, columns: Indexes) -> list[Indexes]:
    """Group points by tile, or by a run of strips that all hold points."""
    if not len(rows):
        return []
    block_height, block_width = block_shape
    if block_width < width:
        block_height = max(block_height, LEAST_TILE)
        block_width = max(block_width, LEAST_TILE)
    blocks_across = math.ceil(width / block_width)
    blocks = rows // block_height * blocks_across + columns // block_width
    order = np.argsort(blocks)
    blocks = blocks[order]
    per_read = max(CELLS_PER_READ // (block_height * block_width), 1) if blocks_across == 1 else 1
    skips_a_block = np.diff(blocks) > 1
    fills_a_read = np.diff(blocks // per_read) > 0
    return np.split(order, np.flatnonzero(skips_a_block | fills_a_read) + 1)
