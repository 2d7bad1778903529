"""Cuts polygons into small pieces, and their outlines into short edges. Both are kept on this machine.

A join tests a point against a few dozen vertices this way, instead of a whole coastline's.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np
import polars as pl
import shapely
from numpy.typing import NDArray

import divshift
from divshift import identity
from divshift.errors import InputError
from divshift.io import files
from divshift.udfs.layers.cover import Floats
from divshift.udfs.layers.crs import metres_per_unit, to_degrees
from divshift.udfs.layers.polygons.reading import PolygonFile

MAX_VERTICES = 128
EDGE_SEGMENTS = 64
SMALLEST_PIECE = 1e-7  # In the CRS's unit. Halving stops here, however many vertices are left.
# Just off the middle, so that a cut does not run along an edge of a regular shape.
CUT_AT = 0.4987
AREA_TOLERANCE = 1e-9
# A straight line in a projection is a curve in degrees. At this length it strays by centimetres.
MAX_SEGMENT_M = 1000
BOUNDS = ["_west", "_south", "_east", "_north"]

Geometries = NDArray[np.object_]
Owned = tuple[Geometries, NDArray[np.intp]]  # Shapes, and the index of what each is a part of.


class Shapes:
    """A file's polygons in three forms. Each row has its `_feature`, `_wkb` and bounds, which no layer can be named."""

    def __init__(self, file: PolygonFile) -> None:
        self.file = file

    @cached_property
    def pieces(self) -> pl.DataFrame:
        """Return the polygons cut into small pieces, in the file's CRS."""
        return self._cached("pieces", subdivide, self.file.crs.is_geographic)

    @cached_property
    def outlines(self) -> pl.DataFrame:
        """Return the polygons' whole rings, in the file's CRS."""
        return self._cached("outlines", partial(shapely.get_rings, return_index=True), self.file.crs.is_geographic)

    @cached_property
    def edges(self) -> pl.DataFrame:
        """Return short stretches of the rings, in degrees."""
        return self._cached("edges", partial(_edges, file=self.file), in_degrees=True)

    @cached_property
    def _polygons(self) -> Owned:
        return _valid_polygons(self.file)

    def _cached(self, kind: str, cut: Callable[[Geometries], Owned], in_degrees: bool) -> pl.DataFrame:
        name = f"{kind}-{identity.digest(divshift.__version__, self.file.contents)}.parquet"
        path = files.machine_cache() / "polygons" / name
        if path.exists():
            return files.read_parquet(path)
        polygons, features = self._polygons
        shapes, owners = cut(polygons)
        table = with_bounds(shapes, features[owners])
        table = pl.concat([table, *_a_turn_away(table)]) if in_degrees else table
        files.write_parquet(path, table, **files.FOR_NEXT_STAGE)
        return table


def subdivide(polygons: Geometries) -> Owned:
    """Halve polygons until each is small."""
    owners = np.arange(len(polygons))
    finished = []
    while True:
        west, south, east, north = shapely.bounds(polygons).reshape(-1, 4).T
        small = shapely.get_num_coordinates(polygons) <= MAX_VERTICES
        small |= np.maximum(east - west, north - south) < SMALLEST_PIECE
        finished.append((polygons[small], owners[small]))
        if small.all():
            all_pieces, all_owners = zip(*finished, strict=True)
            return np.concatenate(all_pieces), np.concatenate(all_owners)
        halves = [half for polygon in polygons[~small] for half in _halve(polygon)]
        polygons, index = _single_polygons(halves)
        owners = owners[~small][index // 2]


def _halve(polygon: shapely.Polygon) -> list[shapely.Geometry]:
    west, south, east, north = polygon.bounds
    x = west + (east - west) * CUT_AT
    y = south + (north - south) * CUT_AT
    # The boxes reach past the polygon, so that only the cut itself touches it.
    west -= 1
    south -= 1
    east += 1
    north += 1
    if east - west > north - south:
        boxes = [(west, south, x, north), (x, south, east, north)]
    else:
        boxes = [(west, south, east, y), (west, y, east, north)]
    halves = [shapely.clip_by_rect(polygon, *box) for box in boxes]
    # Clipping is several times quicker than intersecting, but rings that touch can mislead it.
    area_error = abs(halves[0].area + halves[1].area - polygon.area)
    if area_error > AREA_TOLERANCE * polygon.area:
        return [shapely.intersection(polygon, shapely.box(*box)) for box in boxes]
    return halves


def single_parts(geometries: Sequence[shapely.Geometry] | Geometries) -> Owned:
    """Return the points, lines and polygons inside any nest of collections."""
    parts = np.asarray(geometries, object)
    owners = np.arange(len(geometries))
    while (shapely.get_type_id(parts) > shapely.GeometryType.POLYGON).any():
        parts, inner = shapely.get_parts(parts, return_index=True)
        owners = owners[inner]
    return parts, owners


def _single_polygons(geometries: Sequence[shapely.Geometry] | Geometries) -> Owned:
    parts, owners = single_parts(geometries)
    keep = (shapely.get_type_id(parts) == shapely.GeometryType.POLYGON) & ~shapely.is_empty(parts)
    return parts[keep], owners[keep]


def check_fits_crs(northings: Floats, file: PolygonFile) -> None:
    if file.crs.is_geographic and np.count_nonzero(np.abs(northings) > 100) > len(northings) / 2:
        raise InputError(f"{file.path}: its coordinates do not fit its CRS, {file.crs.name}. Set {file.key}.crs.")


def _valid_polygons(file: PolygonFile) -> Owned:
    shapes = shapely.force_2d(shapely.from_wkb(file.shapes(), on_invalid="fix"))
    polygons, features = _single_polygons(shapes)
    if not len(polygons):
        raise InputError(f"{file.path}: the file holds no polygons. Check {file.key}.path.")
    bounds = shapely.bounds(polygons)
    check_fits_crs(np.abs(bounds[:, [1, 3]]).min(axis=1), file)
    is_finite = np.isfinite(bounds).all(axis=1)
    polygons = polygons[is_finite]
    features = features[is_finite]
    invalid = ~shapely.is_valid(polygons)
    polygons[invalid] = shapely.make_valid(polygons[invalid], method="structure")
    polygons, index = _single_polygons(polygons)
    return polygons, features[index]


def _edges(polygons: Geometries, file: PolygonFile) -> Owned:
    """Cut the polygons' rings into short edges, in degrees. What lies off the projection's map is left out."""
    rings, owners = shapely.get_rings(polygons, return_index=True)
    if file.crs.is_projected:
        rings = shapely.segmentize(rings, MAX_SEGMENT_M / metres_per_unit(file.crs))
    corners, ring = shapely.get_coordinates(rings, return_index=True)
    longitudes, latitudes = to_degrees(file.crs, *corners.T)
    starts = np.flatnonzero((np.diff(ring) == 0) & ~np.isnan(np.diff(longitudes)))
    follows_a_gap = np.diff(starts, prepend=-2) > 1
    begins_edge = follows_a_gap | (np.arange(len(starts)) % EDGE_SEGMENTS == 0)
    # An edge has the start of its first segment, and the end of each.
    firsts = np.flatnonzero(begins_edge)
    numbers = np.cumsum(begins_edge) - 1
    vertices = np.insert(starts + 1, firsts, starts[firsts])
    edge = np.insert(numbers, firsts, numbers[firsts])
    east = unwrapped(longitudes[vertices], edge) if file.crs.is_projected else longitudes[vertices]
    lines = shapely.linestrings(east, latitudes[vertices], indices=edge) if len(edge) else np.empty(0, object)
    return lines, owners[ring[starts[firsts]]]


def unwrapped(longitudes: Floats, shapes: NDArray[np.intp]) -> Floats:
    """Each shape runs on past 180 degrees from its first corner, rather than jumping. `shapes` is sorted."""
    first_corners = np.searchsorted(shapes, shapes)
    turns = np.round((longitudes - longitudes[first_corners]) / 360)
    return longitudes - 360 * turns


def with_bounds(shapes: Geometries, features: NDArray[np.intp]) -> pl.DataFrame:
    bounds = pl.DataFrame(shapely.bounds(shapes).reshape(-1, 4), schema=BOUNDS, orient="row")
    return bounds.with_columns(_feature=features, _wkb=pl.Series(shapely.to_wkb(shapes).tolist(), dtype=pl.Binary))


def _a_turn_away(shapes: pl.DataFrame) -> list[pl.DataFrame]:
    """Copy, a whole turn away, the shapes that a point on the other side of 180 degrees could be in or near."""
    copies = []
    for turn, close in ((-360, pl.col("_east") > 170), (360, pl.col("_west") < -170)):
        near = shapes.filter(close)
        moved = shapely.transform(shapely.from_wkb(near["_wkb"].to_list()), np.array([turn, 0]).__add__)
        copies.append(with_bounds(moved, near["_feature"].to_numpy()))
    return copies
