"""A layer that gives each point the metres to the nearest point, line or polygon of a file."""

from functools import lru_cache, partial

import numpy as np
import pyarrow as pa
import shapely
from numpy.typing import NDArray
from upath import UPath

from divshift import identity
from divshift.config import LayerConfig
from divshift.earth.space import Floats, in_space
from divshift.errors import InputError
from divshift.io.threads import map_ahead, usable_cores
from divshift.udfs.layers.crs import metres_per_unit, project, to_degrees
from divshift.udfs.layers.kind import Layer, Points
from divshift.udfs.layers.polygons.cutting import MAX_SEGMENT_M, Shapes, check_fits_crs, single_parts
from divshift.udfs.layers.polygons.reading import PolygonFile

SHAPES_AT_ONCE = 20_000
MOST_THREADS = 4
MOST_PIECES = 50_000  # Of one segment. So many go round the Earth.


class DistanceLayer(Layer):
    kind = "distance"
    type = pa.float64()

    @classmethod
    def suits(cls, config: LayerConfig) -> bool:
        return config.distance

    def __init__(self, name: str, path: UPath, config: LayerConfig, key: str) -> None:
        self.name = name
        self.path = path
        self.key = key
        self.file = PolygonFile(path, config.table, config.crs, config.encoding, key)
        self.version = identity.digest(self.file.crs.to_wkt(), identity.contents(self.files()))

    def files(self) -> list[UPath]:
        return self.file.files()

    def values(self, points: Points) -> pa.Array:
        features = _features(self.file, self.version)
        metres = features.segments.metres_to(points.shared(in_space, in_space))
        if features.areas is not None:
            places = shapely.points(*project(self.file.crs, *points.coordinates))
            metres[features.areas.query(places, "intersects")[0]] = 0
        return pa.array(metres.round(2))


class _Features:
    def __init__(self, file: PolygonFile) -> None:
        from divshift.earth.nearest import Segments  # Numba is slow to load.

        shapes = file.shapes()
        batches = (shapes[start : start + SHAPES_AT_ONCE] for start in range(0, len(shapes) + 1, SHAPES_AT_ONCE))
        found = list(map_ahead(partial(_outlines, file), batches, min(usable_cores(), MOST_THREADS)))
        starts, ends, has_areas = (np.concatenate(each) for each in zip(*found, strict=True))
        if not len(starts):
            raise InputError(f"{file.path}: the file holds no points, lines or polygons. Check {file.key}.path.")
        self.segments = Segments.of(starts, ends)
        self.areas: shapely.STRtree | None = None
        if has_areas.any():
            pieces = shapely.from_wkb(Shapes(file).pieces["_wkb"].to_list())
            self.areas = shapely.STRtree(pieces)


@lru_cache(maxsize=4)
def _features(file: PolygonFile, version: str) -> _Features:
    """Index a file's features once for all of a worker's tasks, until the file changes."""
    return _Features(file)


def _outlines(file: PolygonFile, shapes: NDArray[np.object_]) -> tuple[Floats, Floats, NDArray[np.bool_]]:
    """Return the starts and ends of the shapes' segments, and which of the shapes' parts are polygons."""
    parts = single_parts(shapely.from_wkb(shapes, on_invalid="fix"))[0]
    is_area = shapely.get_type_id(parts) == shapely.GeometryType.POLYGON
    lines = np.concatenate([parts[~is_area], shapely.get_rings(parts[is_area])])
    starts, ends = _short_segments(lines, file)
    return starts, ends, is_area


def _short_segments(lines: NDArray[np.object_], file: PolygonFile) -> tuple[Floats, Floats]:
    """Cut lines into short segments, and return their starts and ends in space. A point is a segment of no length."""
    corners, line = shapely.get_coordinates(lines, return_index=True)
    check_fits_crs(corners[:, 1], file)
    lone = np.flatnonzero(np.bincount(line)[line] == 1)
    joined = np.flatnonzero(line[1:] == line[:-1])
    starts = corners[np.concatenate([joined, lone])]
    ends = corners[np.concatenate([joined + 1, lone])]
    starts, steps = _finite(starts, ends - starts)
    if file.crs.is_geographic:
        # A step from 179 to -179 goes the short way. One from -180 to 180 goes right round.
        jumps = (np.abs(steps[:, 0]) > 180) & (np.abs(steps[:, 0]) < 360)
        steps[jumps, 0] -= 360 * np.sign(steps[jumps, 0])
    lengths_m = np.hypot(*steps.T) * metres_per_unit(file.crs)
    pieces = np.ceil(lengths_m / MAX_SEGMENT_M).clip(1, MOST_PIECES).astype(int)
    starts = np.repeat(starts, pieces, axis=0)
    steps = np.repeat(steps / pieces[:, None], pieces, axis=0)
    first_pieces = np.cumsum(pieces) - pieces
    steps_taken = np.arange(len(starts)) - np.repeat(first_pieces, pieces)
    starts += steps * steps_taken[:, None]
    starts_in_space = in_space(*to_degrees(file.crs, *starts.T))
    ends_in_space = in_space(*to_degrees(file.crs, *(starts + steps).T))
    return _finite(starts_in_space, ends_in_space)


def _finite(first: Floats, second: Floats) -> tuple[Floats, Floats]:
    """Drop the rows that lie off a projection's map."""
    on_the_map = np.isfinite(first + second).all(axis=1)
    return first[on_the_map], second[on_the_map]
