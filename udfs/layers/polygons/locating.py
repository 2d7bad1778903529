"""A task's part in the polygon join: most points take their zone's codes, and the others Sedona's answer."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
import shapely
from upath import UPath

from divshift.io import files
from divshift.udfs.layers.cover import widen
from divshift.udfs.layers.crs import project
from divshift.udfs.layers.polygons.cutting import BOUNDS
from divshift.udfs.layers.polygons.interiors import Interiors
from divshift.udfs.layers.polygons.layer import REGION, PolygonLayer

# Millimetres and a code share one long, so that its minimum is the nearest polygon, then the least value.
CODE_BITS = 32
POINTS_AT_ONCE = 50_000


def snapped_column(layer: str) -> str:
    return f"_snapped_{layer}"


@dataclass(frozen=True)
class Locator:
    """For the layers of one file. Its `pieces` and `edges` have `_wkb`, bounds and the layers' codes.

    A question for Sedona is a `_shape`'s number and `_wkb`, with the `_points` that are near it.
    """

    layers: list[PolygonLayer]
    interiors: Interiors
    pieces: UPath
    edges: UPath

    @property
    def reach_m(self) -> float:
        return max(layer.snap_m for layer in self.layers)

    def by_zone(self, points: pl.DataFrame) -> tuple[pl.DataFrame, Iterator[pl.DataFrame]]:
        """Each point's codes as far as its zone tells, and the questions about those that are near an outline."""
        x, y = project(self.layers[0].file.crs, points["longitude"].to_numpy(), points["latitude"].to_numpy())
        zones = self.interiors.zones(x, y)
        rows = np.flatnonzero((zones == 0) & ~np.isnan(x))
        return self.interiors.codes[zones], _questions(self.pieces, rows, np.column_stack([x[rows], y[rows]]), 0)

    def with_holders(self, codes: pl.DataFrame, holders: pl.DataFrame) -> pl.DataFrame:
        """`holders` has each `_row` with each `_shape` that holds it."""
        return self._with_least(codes, self._coded(holders, self.pieces))

    def snapping(self, points: pl.DataFrame, codes: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """The questions about the points that are in no polygon."""
        rows = np.flatnonzero(codes[self.layers[0].name].is_null().to_numpy() & bool(self.reach_m))
        return _questions(self.edges, rows, points[rows, ["longitude", "latitude"]].to_numpy(), self.reach_m)

    def located(self, codes: pl.DataFrame, distances: pl.DataFrame) -> pl.DataFrame:
        """Each layer's code and `snapped_column`. `distances` has the `_metres` from each `_row` to each `_shape`."""
        metres = pl.col("_metres")
        nearness = (metres * 1000 + 0.5).cast(pl.Int64) * (1 << CODE_BITS)
        ranks = self._coded(distances, self.edges).with_columns(
            pl.when(metres <= layer.snap_m).then(pl.col(layer.name) + nearness) for layer in self.layers
        )
        columns = {}
        for layer in self.layers:
            rank = pl.col(layer.name)
            columns[layer.name] = rank % (1 << CODE_BITS)
            if layer.snap_m:
                columns[snapped_column(layer.name)] = rank >= 1 << CODE_BITS
            if layer.name == REGION:
                columns["region_distance_m"] = (rank // (1 << CODE_BITS) / 1000).round(3)
        return self._with_least(codes, ranks).select(**columns)

    def _coded(self, answers: pl.DataFrame, shapes: UPath) -> pl.DataFrame:
        return answers.hstack(files.read_parquet(shapes, [layer.name for layer in self.layers])[answers["_shape"]])

    def _with_least(self, codes: pl.DataFrame, answers: pl.DataFrame) -> pl.DataFrame:
        least = answers.group_by("_row").min()
        return codes.with_columns(codes[each.name].scatter(least["_row"], least[each.name]) for each in self.layers)


def _questions(path: UPath, rows: np.ndarray, places: np.ndarray, reach_m: float) -> Iterator[pl.DataFrame]:
    """Pairs points with the shapes whose bounds are within reach."""
    if not len(rows):
        return
    shapes = files.read_parquet(path, ["_wkb", *BOUNDS])
    tree = shapely.STRtree(shapely.box(*shapes.select(BOUNDS).to_numpy().T))
    for start in range(0, len(rows), POINTS_AT_ONCE):
        some = places[start : start + POINTS_AT_ONCE]
        around = shapely.box(*widen(np.tile(some, 2), reach_m).T) if reach_m else shapely.points(some)
        point, shape = tree.query(around)
        pairs = pl.DataFrame({"_shape": shape, "_row": rows[start + point], "_x": some[point, 0], "_y": some[point, 1]})
        asked = pairs.group_by("_shape").agg(_points=pl.struct("_row", "_x", "_y"))
        yield asked.with_columns(shapes["_wkb"][asked["_shape"]])
