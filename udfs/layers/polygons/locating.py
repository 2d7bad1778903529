"""A task's part in the polygon join: most points take their zone's codes, and the others Sedona's answer."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from divshift.udfs.layers.crs import project
from divshift.udfs.layers.polygons.interiors import Interiors
from divshift.udfs.layers.polygons.layer import REGION, PolygonLayer

# Millimetres and a code share one long, so that its minimum is the nearest polygon, then the least value.
CODE_BITS = 32


def snapped_column(layer: str) -> str:
    return f"_snapped_{layer}"


@dataclass(frozen=True)
class Locator:
    """For the layers of one file."""

    layers: list[PolygonLayer]
    interiors: Interiors

    @property
    def reach_m(self) -> float:
        return max(layer.snap_m for layer in self.layers)

    def doubtful(self, points: pl.DataFrame) -> pl.DataFrame:
        """The points near an outline, or in no polygon but free to snap, with their `_row` and place in the plane."""
        x, y = self._in_plane(points)
        zones = self.interiors.zones(x, y)
        in_no_polygon = self.interiors.codes.to_series().is_null().to_numpy()[zones]
        # A point that is known to be in none gets no place, and so is not tested.
        axes = {"_x": np.where(zones == 0, x, np.nan), "_y": y}
        plane = (pl.Series(name, axis, nan_to_null=True) for name, axis in axes.items())
        places = points.select("longitude", "latitude", *plane, _row=np.arange(len(points)))
        return places.filter(in_no_polygon if self.reach_m else zones == 0)

    def located(self, points: pl.DataFrame, matches: pl.DataFrame) -> pl.DataFrame:
        """Add each layer's code and `snapped_column`. `matches` are Sedona's, for the doubtful points."""
        of_zones = self.interiors.codes[self.interiors.zones(*self._in_plane(points))]
        best = matches.group_by("_row").min()
        for layer in self.layers:
            rank = pl.lit(of_zones[layer.name].scatter(best["_row"], best[layer.name]))
            columns = {layer.name: rank % (1 << CODE_BITS)}
            if layer.snap_m:
                columns[snapped_column(layer.name)] = rank >= 1 << CODE_BITS
            if layer.name == REGION:
                columns["region_distance_m"] = (rank // (1 << CODE_BITS) / 1000).round(3)
            points = points.with_columns(**columns)
        return points

    def _in_plane(self, points: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        return project(self.layers[0].file.crs, points["longitude"].to_numpy(), points["latitude"].to_numpy())
