"""A study area, the equal-area cells over it, and the lattice of points within those."""

from dataclasses import dataclass
from itertools import product
from typing import Protocol

import numpy as np
import polars as pl
import rasterio.features
import shapely
from numpy.typing import NDArray
from pyproj import CRS
from scipy import ndimage

from divshift.earth.space import RADIUS_M, Floats, in_space
from divshift.errors import InputError
from divshift.query.database import Database
from divshift.store import own_files
from divshift.udfs.layers.crs import project, to_degrees
from divshift.udfs.layers.grid import Grid

WORLD = "EPSG:6933"  # Cylindrical and equal-area.
WORLD_NORTH_M = 7_342_230
ROUND_SIDES_M = np.array([digit * 10**power for power, digit in product(range(1, 7), (1, 2, 2.5, 5))])
MOST_ACROSS = 4096
MOST_CELLS = 1_000_000
MOST_CANDIDATES = 4_000_000
SAMPLE = 100_000
PRECISE_M = 1000
# A record is a stray if it lies this many times as far from the middle as that quantile of the records does.
STRAY_FACTOR = 4
STRAY_QUANTILE = 0.98
# The search for a cell size starts at the size that puts this many cells across the records.
FINEST_ACROSS = 200
# Empty ground between records is part of their area unless a disc of this many cells' radius fits into it.
BRIDGED_CELLS = 4
OUTLINE = {"piece": pl.Int64, "x": pl.Float64, "y": pl.Float64}

Cells = NDArray[np.int64]  # Numbered row by row.


class Area(Protocol):
    grid: Grid

    def lattice(self, visited: Cells, points: int | None) -> "Lattice":
        """Lay about that many points, or else one in the middle of each cell. `visited` are the cells with records."""

    def outline(self) -> pl.DataFrame:
        """Return the corners of the area's pieces, in columns and rows."""


@dataclass(frozen=True)
class Lattice:
    points: pl.DataFrame  # cell, longitude, latitude
    km2_each: float


class WithinRegions(Area):
    """Its lattice covers the regions with some to spare, for the polygon join to trim."""

    def __init__(self, outline: pl.DataFrame, reach_m: float, cells: float, cell_km: float | None) -> None:
        """`reach_m` is how far outside a record may lie. With no `cell_km`, there are about that many `cells`."""
        longitudes, latitudes = outline.select("longitude", "latitude").cast(pl.Float64).to_numpy().T
        crs = _plane_for(longitudes, latitudes)
        self.pieces = outline["piece"].rank("dense").to_numpy() - 1
        self.corners = np.column_stack(project(crs, longitudes, latitudes))
        self.square_m = shapely.area(self._shapes(self.corners)).sum()
        fitting = _round_side(np.sqrt(self.square_m / cells))
        side = _side(cell_km, fitting, self.corners)
        self.grid = _grid(crs, self.corners, side, reach_m + side)

    def lattice(self, visited: Cells, points: int | None) -> Lattice:
        shapes = self._shapes(self._in_cells())
        size = (self.grid.height, self.grid.width)
        touched = rasterio.features.rasterize(shapes, size, all_touched=points is not None) > 0
        if points:
            touched = ndimage.binary_dilation(touched)  # The outline is rough.
        return _lattice(self.grid, touched, self.square_m, points)

    def outline(self) -> pl.DataFrame:
        return pl.DataFrame([self.pieces, *self._in_cells().T], OUTLINE, orient="col")

    def _in_cells(self) -> Floats:
        return np.column_stack(~rasterio.Affine(*self.grid.transform) * tuple(self.corners.T))

    def _shapes(self, corners: Floats) -> NDArray[np.object_]:
        return shapely.polygons(shapely.linearrings(corners, indices=self.pieces))


class AroundRecords(Area):
    """It is the cells with records and the narrow gaps between them, as far as the records' convex hull goes."""

    def __init__(self, database: Database, cells: float, cell_km: float | None) -> None:
        """With no `cell_km`, records fall into about that many `cells`."""
        sample = _without_strays(_precise_places(database))
        longitudes = sample["longitude"].to_numpy()
        latitudes = sample["latitude"].to_numpy()
        crs = _plane_for(longitudes, latitudes)
        places = np.column_stack(project(crs, longitudes, latitudes))
        extent = np.ptp(places, axis=0).max()
        finest = np.clip(np.median(sample["accuracy"]), extent / FINEST_ACROSS, ROUND_SIDES_M[-1])
        sides = ROUND_SIDES_M[finest <= ROUND_SIDES_M]
        fitting = (side for side in sides if pl.DataFrame(places // side).n_unique() <= cells)
        side = _side(cell_km, next(fitting, sides[-1]), places)
        self.grid = _grid(crs, places, side, extent / 10 + side)
        self.hull = shapely.multipoints(places).convex_hull
        self.sampled = self.grid.cells(longitudes, latitudes)[1:]

    def lattice(self, visited: Cells, points: int | None) -> Lattice:
        empty = np.ones((self.grid.height, self.grid.width), bool)
        empty.flat[visited] = False
        empty[self.sampled] = False
        # A morphological closing: dilate the cells with records by a disc, and then erode them by the same disc.
        margin = BRIDGED_CELLS + 1
        padded = np.pad(empty, margin, constant_values=True)
        dilated = ndimage.distance_transform_edt(padded) <= BRIDGED_CELLS
        closed = ndimage.distance_transform_edt(dilated) > BRIDGED_CELLS
        inside = closed[margin:-margin, margin:-margin]
        # Records along one path, or at one spot, have no hull to speak of.
        hull = self.hull if points and self.hull.area > 2 * self.grid.cell_m**2 else None
        return _lattice(self.grid, inside, inside.sum() * self.grid.cell_m**2, points, hull)

    def outline(self) -> pl.DataFrame:
        return pl.DataFrame(schema=OUTLINE)


def area_of(database: Database, cells: float, cell_km: float | None) -> Area:
    """Find the study area from what a release holds itself, without its regions' file."""
    release = database.release
    if release.config().regions.path and own_files.parquet_files(release.table("outline")):
        return WithinRegions(own_files.read_table(release.table("outline")), 0, cells, cell_km)
    return AroundRecords(database, cells, cell_km)


def with_cells(places: pl.DataFrame, grid: Grid) -> pl.DataFrame:
    """Add each place's `cell`, which is null off the grid."""
    inside, rows, columns = grid.cells(places["longitude"].to_numpy(), places["latitude"].to_numpy())
    nowhere = pl.repeat(None, len(places), dtype=pl.Int64, eager=True)
    return places.with_columns(cell=nowhere.scatter(inside, rows * grid.width + columns))


def in_degrees(grid: Grid, columns: Floats, rows: Floats) -> tuple[Floats, Floats]:
    x, y = rasterio.Affine(*grid.transform) * (columns, rows)
    crs = CRS.from_wkt(grid.crs)
    if crs == CRS(WORLD):
        y = y.clip(-WORLD_NORTH_M, WORLD_NORTH_M)
    return to_degrees(crs, x, y)


def _precise_places(database: Database) -> pl.DataFrame:
    """Sample the records. Obscured ones lie far from their ground, so they count only for want of others."""
    sample = database.frame(f"""
        SELECT longitude, latitude, coalesce(positional_accuracy, 0) AS accuracy FROM observations
        WHERE latitude IS NOT NULL ORDER BY hash(observation_uuid) LIMIT {SAMPLE}
    """)
    if sample.is_empty():
        raise InputError(f"{database.release.folder}: none of its observations has a place. Use another release.")
    precise = sample.filter(pl.col("accuracy") <= PRECISE_M)
    return precise if len(precise) >= len(sample) / 10 else sample


def _without_strays(sample: pl.DataFrame) -> pl.DataFrame:
    """Drop far outliers, so that one record with a wrong sign does not stretch a park's map over an ocean."""
    places = in_space(sample["longitude"], sample["latitude"])
    away = np.linalg.norm(places - np.median(places, axis=0), axis=1)
    farthest = max(STRAY_FACTOR * np.quantile(away, STRAY_QUANTILE), PRECISE_M)
    return sample.filter(away <= farthest)


def _plane_for(longitudes: Floats, latitudes: Floats) -> CRS:
    """Choose Lambert's azimuthal equal-area projection about the middle, unless the places span over a hemisphere."""
    places = in_space(longitudes, latitudes)
    middle = (places.min(axis=0) + places.max(axis=0)) / 2
    if (places @ middle).min() <= 0 or np.linalg.norm(middle) < RADIUS_M / 10:
        return CRS(WORLD)
    x, y, z = middle
    east = np.degrees(np.arctan2(y, x)).round()
    north = np.degrees(np.arctan2(z, np.hypot(x, y))).round()
    return CRS.from_proj4(f"+proj=laea +lon_0={east:g} +lat_0={north:g} +datum=WGS84 +units=m")


def _round_side(metres: float) -> float:
    """Return the round side that is nearest on a logarithmic scale."""
    log_ratios = np.log(ROUND_SIDES_M / max(metres, 1))
    return ROUND_SIDES_M[np.abs(log_ratios).argmin()]


def _side(cell_km: float | None, fitting: float, places: Floats) -> float:
    extent = np.ptp(places, axis=0).max()
    least = ROUND_SIDES_M[extent / MOST_ACROSS < ROUND_SIDES_M][0]
    return cell_km * 1000 if cell_km else max(fitting, least)


def _grid(crs: CRS, places: Floats, side: float, margin: float) -> Grid:
    # The edges are counted in cells from the projection's origin.
    west, south = (places.min(axis=0) - margin) // side
    east, north = (places.max(axis=0) + margin) // side + 1
    width = east - west
    height = north - south
    _check_size(width * height, 2 * MOST_ACROSS**2, side)
    transform = (side, 0, west * side, 0, -side, north * side)
    return Grid(crs.to_wkt(), transform, int(width), int(height))


def _check_size(cells: float, most: int, side: float) -> None:
    if cells > most:
        raise InputError(f"Cells of {side / 1000:g} km would number over {most:,} in this area. Ask for larger ones.")


def _lattice(
    grid: Grid, cells: NDArray[np.bool_], square_m: float, points: int | None, within: shapely.Polygon | None = None
) -> Lattice:
    _check_size(cells.sum(), MOST_CELLS, grid.cell_m)
    # Each cell gets a square of points, with `across` of them along each side.
    wanted = round(np.sqrt((points or 0) * grid.cell_m**2 / square_m))
    affordable = int(np.sqrt(MOST_CANDIDATES / max(cells.sum(), 1)))
    across = max(min(wanted, affordable), 1)
    down, along = np.indices((across, across)).reshape(2, 1, -1)
    # Turned a little, so that no row of points runs along a border or a road that goes due north or east.
    row_offsets = down + (along + 0.5) / across
    column_offsets = along + 1 - (down + 0.5) / across
    offsets = np.array([row_offsets, column_offsets]) / across
    rows, columns = (np.array(np.nonzero(cells))[:, :, None] + offsets).reshape(2, -1)
    longitudes, latitudes = in_degrees(grid, columns, rows)
    # A point past the edge of the world comes back somewhere else.
    back = np.array(grid.position(longitudes, latitudes))
    tolerance = 0.01 / across + 1 / grid.cell_m  # A hundredth of the points' spacing, and a metre.
    kept = (np.abs(back - [columns, rows]) < tolerance).all(axis=0)
    if within is not None:
        x, y = rasterio.Affine(*grid.transform) * (columns, rows)
        kept &= shapely.intersects_xy(within, x, y)
    numbers = rows.astype(np.int64) * grid.width + columns.astype(np.int64)
    found = pl.DataFrame({"cell": numbers, "longitude": longitudes, "latitude": latitudes}).filter(kept)
    spacing_km = grid.cell_m / across / 1000
    return Lattice(found, spacing_km**2)
