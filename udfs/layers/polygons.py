"""Reads a file of polygons, and cuts them into small pieces in longitude and latitude.

A join tests a point against a few dozen vertices this way, instead of a whole coastline's.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
import pyogrio
import shapely
import xxhash
from numpy.typing import NDArray
from pyogrio.errors import DataLayerError, DataSourceError
from pyproj import CRS, Transformer
from upath import UPath

import divshift
from divshift import identity
from divshift.errors import InputError, first_line, suggest
from divshift.io import files, s3
from divshift.udfs.layers.crs import WGS84, choose_crs
from divshift.udfs.layers.gdal_files import to_gdal, vector_files

MAX_VERTICES = 128
# A straight line in a projection is a curve in degrees. At this length it strays by centimetres.
MAX_SEGMENT_M = 1000
BOUNDS = ["west", "south", "east", "north"]

Geometries = NDArray[np.object_]


@dataclass(frozen=True)
class PolygonFile:
    path: UPath
    table: str | None
    crs: str | None

    def gdal_name(self) -> str:
        if self.path.protocol == "s3":
            pyogrio.set_gdal_config_options(s3.gdal_options())
        return to_gdal(self.path)

    def files(self) -> list[UPath]:
        return vector_files(self.path)

    @cached_property
    def shapes(self) -> str:
        """A digest of the features as GDAL gives them, in their order, wherever it finds them."""
        meta, wkb = self.read()
        hasher = xxhash.xxh3_128()
        for shape in wkb:
            hasher.update(shape or b"none")
        return identity.digest(self.crs or meta["crs"], hasher.hexdigest())

    def read(self) -> tuple[dict[str, Any], Sequence[bytes | None]]:
        meta, _, wkb, _ = pyogrio.raw.read(self.gdal_name(), layer=self.table, columns=[], force_2d=True)
        return meta, [] if wkb is None else wkb


def read_field(source: PolygonFile, field: str, key: str) -> pl.Series:
    """A field's value for each feature. Also checks all that can be checked without the polygons."""
    try:
        tables = pyogrio.list_layers(source.gdal_name())[:, 0].tolist()
        if source.table not in tables and (source.table or len(tables) != 1):
            raise InputError(f"{source.path}: set {key}.table to one of {', '.join(tables)}.")
        info = pyogrio.read_info(source.gdal_name(), layer=source.table)
        fields = info["fields"].tolist()
        matches = [field] if field in fields else [name for name in fields if name.lower() == field.lower()]
        if not matches:
            raise InputError(f"{source.path}: there is no field {field} ({key}.field). {suggest(field, fields)}")
        choose_crs(info["crs"], source.crs, str(source.path), key)
        read = pyogrio.raw.read(source.gdal_name(), layer=source.table, columns=matches[:1], read_geometry=False)
    except (DataSourceError, DataLayerError) as error:
        raise InputError(
            f"{source.path}: cannot be read as polygons ({first_line(error)}). "
            f"Check {key}.path, and leave {key}.field out if this is a raster."
        ) from None
    values, kind = read[3][0], np.dtype(info["dtypes"][fields.index(matches[0])]).kind
    if kind in "iuf":
        return pl.Series(values, nan_to_null=True).cast(pl.Float64 if kind == "f" else pl.Int64)
    return pl.Series([None if value is None else str(value) for value in values], dtype=pl.String).replace("", None)


def read_pieces(source: PolygonFile, key: str) -> pl.DataFrame:
    """Each piece's `feature`, `wkb` and bounds. Cutting is slow, so the result is kept on this machine."""
    name = identity.digest(divshift.__version__, source.shapes)
    cached = files.machine_cache() / "polygons" / f"{name}.parquet"
    if cached.exists():
        return files.read_parquet(cached)
    polygons, features = _read_in_degrees(source, key)
    pieces, owners = subdivide(polygons)
    table = pl.DataFrame(shapely.bounds(pieces).reshape(-1, 4), schema=BOUNDS, orient="row").with_columns(
        feature=features[owners], wkb=pl.Series(shapely.to_wkb(pieces).tolist(), dtype=pl.Binary)
    )
    table = pl.concat([table, *_across_the_antimeridian(table)])
    files.write_parquet(cached, table, compression="lz4")
    return table


def subdivide(polygons: Geometries) -> tuple[Geometries, NDArray[np.intp]]:
    """Halve polygons until each is small. Also gives the index of the polygon that each piece is from."""
    owners, finished = np.arange(len(polygons)), []
    while True:
        west, south, east, north = shapely.bounds(polygons).reshape(-1, 4).T
        small = shapely.get_num_coordinates(polygons) <= MAX_VERTICES
        small |= np.maximum(east - west, north - south) < 1e-7
        finished.append((polygons[small], owners[small]))
        if small.all():
            return np.concatenate([f[0] for f in finished]), np.concatenate([f[1] for f in finished])
        halves = [half for polygon in polygons[~small] for half in _halve(polygon)]
        polygons, index = _single_polygons(halves)
        owners = owners[~small][index // 2]


def _halve(polygon: shapely.Polygon) -> list[shapely.Geometry]:
    west, south, east, north = polygon.bounds
    # Just off the middle, so that the cut does not run along an edge of a regular shape.
    x, y = west + (east - west) * 0.4987, south + (north - south) * 0.4987
    west, south, east, north = west - 1, south - 1, east + 1, north + 1
    if east - west > north - south:
        boxes = [(west, south, x, north), (x, south, east, north)]
    else:
        boxes = [(west, south, east, y), (west, y, east, north)]
    halves = [shapely.clip_by_rect(polygon, *box) for box in boxes]
    # Clipping is several times quicker than intersecting, but rings that touch can mislead it.
    if abs(halves[0].area + halves[1].area - polygon.area) > 1e-9 * polygon.area:
        return [shapely.intersection(polygon, shapely.box(*box)) for box in boxes]
    return halves


def _single_polygons(geometries: Sequence[shapely.Geometry] | Geometries) -> tuple[Geometries, NDArray[np.intp]]:
    """The polygons inside any nest of collections, each with the index of what held it."""
    parts, outer = shapely.get_parts(geometries, return_index=True)
    parts, inner = shapely.get_parts(parts, return_index=True)
    keep = (shapely.get_type_id(parts) == shapely.GeometryType.POLYGON) & ~shapely.is_empty(parts)
    return parts[keep], outer[inner][keep]


def _read_in_degrees(source: PolygonFile, key: str) -> tuple[Geometries, NDArray[np.intp]]:
    meta, wkb = source.read()
    crs = choose_crs(meta["crs"], source.crs, str(source.path), key)
    polygons, features = _single_polygons(shapely.from_wkb(wkb, on_invalid="fix"))
    if not len(polygons):
        raise InputError(f"{source.path}: the file holds no polygons. Check {key}.path.")
    polygons = _to_degrees(polygons, crs)
    coordinates = shapely.get_coordinates(polygons)
    if not (np.abs(coordinates) <= (540, 90.001)).all():
        raise InputError(f"{source.path}: its coordinates do not fit its CRS, {crs.name}. Set {key}.crs.")
    invalid = ~shapely.is_valid(polygons)
    polygons[invalid] = shapely.make_valid(polygons[invalid], method="structure")
    polygons, index = _single_polygons(polygons)
    return polygons, features[index]


def _to_degrees(polygons: Geometries, crs: CRS) -> Geometries:
    if crs.is_projected:
        polygons = shapely.segmentize(polygons, MAX_SEGMENT_M / crs.axis_info[0].unit_conversion_factor)
    # With `force_over`, an island past the antimeridian comes out at -181 and its outline stays whole.
    to_degrees = Transformer.from_crs(crs, WGS84, always_xy=True, force_over=True)
    return shapely.transform(polygons, to_degrees.transform, interleaved=False)


def _across_the_antimeridian(pieces: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Copies, a turn away, of the pieces that a point on the other side could be in or near."""
    for turn, close in ((-360, pl.col("east") > 170), (360, pl.col("west") < -170)):
        near = pieces.filter(close)
        moved = shapely.transform(shapely.from_wkb(near["wkb"].to_list()), np.array([turn, 0]).__add__)
        yield near.with_columns(
            pl.col("west", "east") + turn, wkb=pl.Series(shapely.to_wkb(moved).tolist(), dtype=pl.Binary)
        )
