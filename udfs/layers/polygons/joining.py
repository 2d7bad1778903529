"""Gets the polygons and the points ready for Sedona's join."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import shapely
from pyproj import CRS

from divshift.errors import Problems
from divshift.udfs.layers.cover import Cover, widen
from divshift.udfs.layers.crs import is_wgs84, project, to_degrees
from divshift.udfs.layers.kind import check_overlap
from divshift.udfs.layers.polygons.cutting import BOUNDS, read_edges, read_pieces, unwrapped
from divshift.udfs.layers.polygons.layer import REGION, PolygonLayer

OUTLINE_DEGREES = 0.02
OUTLINE_SEGMENT_M = 50_000


@dataclass(frozen=True)
class Cut:
    """`pieces` are in their file's CRS, and `edges`, for snapping, in degrees. Each has `_wkb` and its file's codes."""

    cover: Cover  # Where kept points can be. Only the pieces and edges near it are here.
    pieces: pl.DataFrame
    edges: pl.DataFrame
    outline: pl.DataFrame  # The corners of the kept regions' pieces, roughly, for the background of maps.


def by_file(layers: Sequence[PolygonLayer]) -> list[list[PolygonLayer]]:
    return [[each for each in layers if each.file == file] for file in dict.fromkeys(each.file for each in layers)]


def plane_columns(layers: Sequence[PolygonLayer], crs: CRS) -> tuple[str, str]:
    """The columns of a point's place in a CRS."""
    number = [layer.file.crs for layer in layers].index(crs)
    return ("longitude", "latitude") if is_wgs84(crs) else (f"_x{number}", f"_y{number}")


def with_planes(points: pl.DataFrame, layers: Sequence[PolygonLayer]) -> pl.DataFrame:
    """Add each point's place in each file's CRS. It is null where a projection has no such place."""
    for layer in layers:
        names = plane_columns(layers, layer.file.crs)
        if names[0] not in points.columns:
            place = project(layer.file.crs, points["longitude"].to_numpy(), points["latitude"].to_numpy())
            points = points.with_columns(
                pl.Series(name, axis, nan_to_null=True) for name, axis in zip(names, place, strict=True)
            )
    return points


def cut_polygons(layers: Sequence[PolygonLayer], kept_codes: list[int]) -> Cut:
    """The regions come first."""
    regions, is_kept = layers[0], pl.col(REGION).is_in(kept_codes)
    kept, coast = (_coded(read(regions.file), [regions]).filter(is_kept) for read in (read_pieces, read_edges))
    cover, problems = _cover(kept, coast, regions), Problems()
    pieces, edges = list[pl.DataFrame](), list[pl.DataFrame]()
    for columns in by_file(layers):
        file, reach = columns[0].file, max(column.snap_m for column in columns)
        near, snappable = read_pieces(file), read_edges(file) if reach else coast.clear()
        near = near.filter(_near(near, file.crs, cover))
        snappable = snappable.filter(cover.touches(widen(snappable.select(BOUNDS).to_numpy(), reach)))
        with problems:
            check_overlap(bool(len(near) or len(snappable)), columns[0])
        for table, rows in ((pieces, near), (edges, snappable)):
            table.append(_coded(rows, columns).select(pl.col("wkb").alias("_wkb"), *(each.name for each in columns)))
    problems.raise_any()
    return Cut(
        cover, pl.concat(pieces, how="diagonal"), pl.concat(edges, how="diagonal"), _outline(kept, regions.file.crs)
    )


def _coded(rows: pl.DataFrame, columns: Sequence[PolygonLayer]) -> pl.DataFrame:
    return rows.with_columns(
        pl.Series(each.name, each.feature_codes, pl.Int64).gather(rows["feature"]) for each in columns
    )


def _cover(pieces: pl.DataFrame, edges: pl.DataFrame, regions: PolygonLayer) -> Cover:
    """The cells near an edge, and those with a corner inside."""
    longitudes, latitudes = Cover.all_corners()
    x, y = project(regions.file.crs, longitudes, latitudes)
    west, south, east, north = shapely.total_bounds(shapes := shapely.from_wkb(pieces["wkb"].to_list()))
    possible = np.flatnonzero((x >= west) & (x <= east) & (y >= south) & (y <= north))
    inside = possible[shapely.STRtree(shapely.points(x[possible], y[possible])).query(shapes, "intersects")[1]]
    near_edges = Cover.of(widen(edges.select(BOUNDS).to_numpy(), regions.snap_m))
    return near_edges.with_corners(longitudes[inside], latitudes[inside])


def _near(pieces: pl.DataFrame, crs: CRS, cover: Cover) -> np.ndarray:
    """Which pieces a point in the cover could be in. A cell's sides bend a little in a projection."""
    x, y = (axis.reshape(-1, 4) for axis in project(crs, *cover.outline_points()))
    boxes = np.column_stack([np.fmin.reduce(x, 1), np.fmin.reduce(y, 1), np.fmax.reduce(x, 1), np.fmax.reduce(y, 1)])
    boxes, found = boxes[~np.isnan(boxes).any(axis=1)], np.zeros(len(pieces), bool)
    if len(boxes):
        sides = (boxes[:, 2:] - boxes[:, :2]).max(axis=1, keepdims=True)
        boxes += np.maximum(sides / 10, np.median(sides)) * [-1, -1, 1, 1]
        tree = shapely.STRtree(shapely.box(*pieces.select(BOUNDS).to_numpy().T))
        found[tree.query(shapely.box(*boxes.T))[1]] = True
    return found


def _outline(pieces: pl.DataFrame, crs: CRS) -> pl.DataFrame:
    rings = shapely.get_exterior_ring(shapely.from_wkb(pieces["wkb"].to_list()))
    if crs.is_projected:
        step = OUTLINE_SEGMENT_M / crs.axis_info[0].unit_conversion_factor
        rings = shapely.segmentize(shapely.simplify(rings, step / 25), step)
    corners, piece = shapely.get_coordinates(
        rings if crs.is_projected else shapely.simplify(rings, OUTLINE_DEGREES), return_index=True
    )
    longitude, latitude = to_degrees(crs, *corners.T)
    longitude, latitude, piece = (each[~np.isnan(longitude)] for each in (longitude, latitude, piece))
    place = {"longitude": unwrapped(longitude, piece) if crs.is_projected else longitude, "latitude": latitude}
    return pl.DataFrame({"piece": piece, REGION: pieces[REGION][piece], **place}).cast({pl.Float64: pl.Float32})
