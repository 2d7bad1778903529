"""Gets the polygons ready for the join."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl
import shapely
from pyproj import CRS

from divshift.errors import Problems
from divshift.identity import digest
from divshift.udfs.layers.cover import Cover, Floats, widen
from divshift.udfs.layers.crs import metres_per_unit, project, to_degrees
from divshift.udfs.layers.kind import check_overlap
from divshift.udfs.layers.polygons.cutting import BOUNDS, Shapes, unwrapped
from divshift.udfs.layers.polygons.interiors import Interiors
from divshift.udfs.layers.polygons.layer import REGION, PolygonLayer
from divshift.udfs.layers.polygons.locating import Locator

OUTLINE_ERROR_M = 2000
OUTLINE_SEGMENT_M = 50_000


@dataclass(frozen=True)
class Joinable:
    """What the join needs of one file. Its `pieces` and `edges` have `_wkb`, their bounds and the layers' codes."""

    layers: list[PolygonLayer]
    interiors: Interiors
    pieces: pl.DataFrame
    edges: pl.DataFrame

    def locator(self, file: int) -> Locator:
        return Locator({f"code_{file}_{number}": layer for number, layer in enumerate(self.layers)}, self.interiors)

    def near(self, boxes: pl.DataFrame) -> "Joinable":
        """Keep the shapes that points in these boxes can meet, since Sedona indexes and broadcasts all that it gets."""
        in_plane = boxes.select("least_x", "least_y", "most_x", "most_y").drop_nulls().to_numpy()
        in_degrees = boxes.select("least_longitude", "least_latitude", "most_longitude", "most_latitude").to_numpy()
        in_reach = widen(in_degrees, max(layer.snap_m for layer in self.layers))
        is_met = _touching(self.pieces, in_plane)
        is_met[0] = True  # Sedona cannot index nothing.
        return replace(
            self, pieces=self.pieces.filter(is_met), edges=self.edges.filter(_touching(self.edges, in_reach))
        )


@dataclass(frozen=True)
class Cut:
    cover: Cover  # Where kept points can be.
    outline: pl.DataFrame  # The corners of the kept regions' pieces, roughly, for the background of maps.
    by_file: dict[Shapes, list[PolygonLayer]]
    _joinables: list[Joinable] = field(default_factory=list)

    def joinables(self) -> list[Joinable]:
        """Map the interiors, which is slow, and which a scan need not wait for."""
        if not self._joinables:
            self._joinables[:] = [_joinable(layers, shapes, self.cover) for shapes, layers in self.by_file.items()]
        return self._joinables


_latest: dict[str, Cut] = {}


def cut_polygons(layers: Sequence[PolygonLayer], kept_codes: list[int]) -> Cut:
    """The regions come first. The latest cut is kept, since an audit needs the one that its build has just made."""
    key = digest(kept_codes, [(each.name, str(each.path), each.snap_m, each.contents([])) for each in layers])
    cut = _latest.get(key) or _cut(layers, kept_codes)
    _latest.clear()
    return _latest.setdefault(key, cut)


def _cut(layers: Sequence[PolygonLayer], kept_codes: list[int]) -> Cut:
    regions = layers[0]
    is_kept = pl.col(REGION).is_in(kept_codes)
    distinct = dict.fromkeys(layer.file for layer in layers)
    by_file = {Shapes(file): [layer for layer in layers if layer.file == file] for file in distinct}
    own = next(iter(by_file))
    kept, coast = (_coded(rows, [regions]).filter(is_kept) for rows in (own.pieces, own.edges))
    cover = _cover(kept, coast, regions)
    problems = Problems()
    for shapes, its_layers in by_file.items():
        with problems:
            boxes = _cells_in_plane(cover, shapes.file.crs)
            near = len(boxes) and (
                _touching(shapes.outlines, boxes).any() or len(_near_edges(its_layers, shapes, cover))
            )
            check_overlap(bool(near), its_layers[0])
    problems.raise_any()
    return Cut(cover, _outline(kept, regions.file.crs), by_file)


def _joinable(layers: list[PolygonLayer], shapes: Shapes, cover: Cover) -> Joinable:
    pieces = _coded(shapes.pieces, layers)
    box = _around(_cells_in_plane(cover, shapes.file.crs))
    if cover.cells.all():  # With no regions, only the file says where points are worth a map.
        box = _around(pieces.select(BOUNDS).to_numpy())
    interiors = Interiors.of(box, shapes.outlines, pieces, [layer.name for layer in layers])
    return Joinable(layers, interiors, pieces, _near_edges(layers, shapes, cover))


def _around(boxes: Floats) -> Floats:
    return np.concatenate([boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)])


def _near_edges(layers: list[PolygonLayer], shapes: Shapes, cover: Cover) -> pl.DataFrame:
    reach = max(layer.snap_m for layer in layers)
    edges = _coded(shapes.edges if reach else shapes.outlines.clear(), layers)
    return edges.filter(cover.touches(widen(edges.select(BOUNDS).to_numpy(), reach)))


def _coded(rows: pl.DataFrame, columns: Sequence[PolygonLayer]) -> pl.DataFrame:
    return rows.with_columns(
        pl.Series(each.name, each.feature_codes, pl.Int64).gather(rows["_feature"]) for each in columns
    )


def _cover(pieces: pl.DataFrame, edges: pl.DataFrame, regions: PolygonLayer) -> Cover:
    """The cells near an edge, and those with a corner inside."""
    longitudes, latitudes = Cover.all_corners()
    x, y = project(regions.file.crs, longitudes, latitudes)
    shapes = shapely.from_wkb(pieces["_wkb"].to_list())
    west, south, east, north = shapely.total_bounds(shapes)
    possible = np.flatnonzero((x >= west) & (x <= east) & (y >= south) & (y <= north))
    inside = possible[shapely.STRtree(shapely.points(x[possible], y[possible])).query(shapes, "intersects")[1]]
    near_edges = Cover.of(widen(edges.select(BOUNDS).to_numpy(), regions.snap_m))
    return near_edges.with_corners(longitudes[inside], latitudes[inside])


def _cells_in_plane(cover: Cover, crs: CRS) -> Floats:
    """A box around each of the cover's cells, whose sides bend a little in a projection."""
    x, y = (axis.reshape(-1, 4) for axis in project(crs, *cover.outline_points()))
    boxes = np.column_stack([np.fmin.reduce(x, 1), np.fmin.reduce(y, 1), np.fmax.reduce(x, 1), np.fmax.reduce(y, 1)])
    boxes = boxes[~np.isnan(boxes).any(axis=1)]
    sides = (boxes[:, 2:] - boxes[:, :2]).max(axis=1, keepdims=True)
    return boxes + np.maximum(sides / 10, np.median(sides)) * [-1, -1, 1, 1] if len(boxes) else boxes


def _touching(pieces: pl.DataFrame, boxes: Floats) -> np.ndarray:
    found = np.zeros(len(pieces), bool)
    tree = shapely.STRtree(shapely.box(*pieces.select(BOUNDS).to_numpy().T))
    found[tree.query(shapely.box(*boxes.T))[1]] = True
    return found


def _outline(pieces: pl.DataFrame, crs: CRS) -> pl.DataFrame:
    rings = shapely.get_exterior_ring(shapely.from_wkb(pieces["_wkb"].to_list()))
    west, south, east, north = shapely.total_bounds(rings)
    unit_m = metres_per_unit(crs)
    # A park needs a finer outline than a country.
    rings = shapely.simplify(rings, min(OUTLINE_ERROR_M / unit_m, max(east - west, north - south) / 1000))
    corners, piece = shapely.get_coordinates(shapely.segmentize(rings, OUTLINE_SEGMENT_M / unit_m), return_index=True)
    longitude, latitude = to_degrees(crs, *corners.T)
    longitude, latitude, piece = (each[~np.isnan(longitude)] for each in (longitude, latitude, piece))
    place = {"longitude": unwrapped(longitude, piece) if crs.is_projected else longitude, "latitude": latitude}
    return pl.DataFrame({"piece": piece, REGION: pieces[REGION][piece], **place}).cast({pl.Float64: pl.Float32})
