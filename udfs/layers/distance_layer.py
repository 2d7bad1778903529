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

SHAPES_AT_ONCE, MOST_THREADS = 20_000, 4
MOST_PIECES = 50_000  # Of one segment. So many go round the Earth.


class DistanceLayer(Layer):
    kind, type = "distance", pa.float64()

    @classmethod
    def suits(cls, config: LayerConfig) -> bool:
        return config.distance

    def __init__(self, name: str, path: UPath, config: LayerConfig, key: str) -> None:
        self.name, self.path, self.key = name, path, key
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
        self.areas = (
            shapely.STRtree(shapely.from_wkb(Shapes(file).pieces["_wkb"].to_list())) if has_areas.any() else None
        )


@lru_cache(maxsize=4)
def _features(file: PolygonFile, version: str) -> _Features:
    """A worker's tasks share them, until the file changes."""
    return _Features(file)


def _outlines(file: PolygonFile, shapes: NDArray[np.object_]) -> tuple[Floats, Floats, NDArray[np.bool_]]:
    """The segments of some shapes, and which of their parts are polygons."""
    parts = single_parts(shapely.from_wkb(shapes, on_invalid="fix"))[0]
    is_area = shapely.get_type_id(parts) == shapely.GeometryType.POLYGON
    return *_short_segments(np.concatenate([parts[~is_area], shapely.get_rings(parts[is_area])]), file), is_area


def _short_segments(lines: NDArray[np.object_], file: PolygonFile) -> tuple[Floats, Floats]:
    """Their ends in space. A point is a segment of no length."""
    corners, line = shapely.get_coordinates(lines, return_index=True)
    check_fits_crs(corners[:, 1], file)
    lone = np.flatnonzero(np.bincount(line)[line] == 1)
    joined = np.flatnonzero(line[1:] == line[:-1])
    starts, ends = corners[np.concatenate([joined, lone])], corners[np.concatenate([joined + 1, lone])]
    starts, steps = _finite(starts, ends - starts)
    if file.crs.is_geographic:
        # A step from 179 to -179 goes the short way. One from -180 to 180 goes right round.
        jumps = (np.abs(steps[:, 0]) > 180) & (np.abs(steps[:, 0]) < 360)
        steps[jumps, 0] -= 360 * np.sign(steps[jumps, 0])
    pieces = np.ceil(np.hypot(*steps.T) * metres_per_unit(file.crs) / MAX_SEGMENT_M).clip(1, MOST_PIECES).astype(int)
    starts, steps = np.repeat(starts, pieces, axis=0), np.repeat(steps / pieces[:, None], pieces, axis=0)
    starts += steps * (np.arange(len(starts)) - np.repeat(np.cumsum(pieces) - pieces, pieces))[:, None]
    return _finite(*(in_space(*to_degrees(file.crs, *each.T)) for each in (starts, starts + steps)))


def _finite(first: Floats, second: Floats) -> tuple[Floats, Floats]:
    """Less the rows that lie off a projection's map."""
    on_the_map = np.isfinite(first + second).all(axis=1)
    return first[on_the_map], second[on_the_map]
