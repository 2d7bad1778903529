"""A task's part in the polygon join. The map of interiors settles most points, and Sedona's join the others."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from divshift.udfs.layers.crs import project
from divshift.udfs.layers.polygons.interiors import Interiors
from divshift.udfs.layers.polygons.layer import REGION, PolygonLayer

# The doubtful points are summed up as a box for each cell of this grid.
CELLS_PER_DEGREE = 10
AXES = ["x", "y", "longitude", "latitude"]


def snapped_column(layer: str) -> str:
    return f"_snapped_{layer}"


@dataclass(frozen=True)
class Locator:
    """Locates points in the layers of one file."""

    layers: dict[str, PolygonLayer]  # By their columns in the join, which no layer's name can clash with.
    interiors: Interiors

    @property
    def snap_m(self) -> dict[str, float]:
        return {column: layer.snap_m for column, layer in self.layers.items()}

    def settle(self, points: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Give each point's codes as far as the map tells, and the doubtful points, each with its `row`.

        A point is doubtful if it is near an outline, or if it is in no polygon and may snap to one.
        """
        crs = next(iter(self.layers.values())).file.crs
        x, y = project(crs, points["longitude"].to_numpy(), points["latitude"].to_numpy())
        zones = self.interiors.zones(x, y)
        codes = self.interiors.codes[zones]
        is_near_outline = (zones == 0) & ~np.isnan(x)
        may_snap = codes.to_series().is_null().to_numpy() & any(self.snap_m.values())
        rows = np.flatnonzero(is_near_outline | may_snap)
        # One that is known to be in no polygon needs no place in their plane.
        in_plane = {
            axis: np.where(is_near_outline[rows], values[rows], np.nan) for axis, values in (("x", x), ("y", y))
        }
        return codes, points[rows].with_columns(row=rows, **in_plane).fill_nan(None)

    def located(self, codes: pl.DataFrame, joined: pl.DataFrame | None) -> list[pl.Series]:
        """Give each layer's codes and what it says of snapping. `joined` has what Sedona found for each `row`."""
        columns = []
        for column, layer in self.layers.items():
            code = codes[layer.name]
            millimetres = code * 0
            if joined is not None and column in joined.columns:
                found = joined.select("row", column).drop_nulls().unnest(column)
                code = code.scatter(found["row"], found["code"])
                millimetres = millimetres.scatter(found["row"], found["millimetres"])
            columns.append(code)
            if layer.snap_m:
                columns.append((millimetres > 0).alias(snapped_column(layer.name)))
            if layer.name == REGION:
                columns.append((millimetres / 1000).round(3).alias("region_distance_m"))
        return columns


def boxes_around(points: pl.DataFrame) -> pl.DataFrame:
    """Sum doubtful points up as the least and the most of each axis in each cell."""
    cells = points.select(
        *(pl.col(axis).alias(f"{end}_{axis}") for end in ("least", "most") for axis in AXES),
        column=(pl.col("longitude") * CELLS_PER_DEGREE).floor(),
        row=(pl.col("latitude") * CELLS_PER_DEGREE).floor(),
    )
    return merge_boxes(cells)


def merge_boxes(*boxes: pl.DataFrame) -> pl.DataFrame:
    return pl.concat(boxes).group_by("column", "row").agg(pl.col("^least_.*$").min(), pl.col("^most_.*$").max())
