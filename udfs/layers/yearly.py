"""A layer with a file for each year, of which each point takes its own year's."""

import re
from collections.abc import Callable
from glob import escape

import numpy as np
import pyarrow as pa
from upath import UPath

from divshift.config import YEAR, LayerConfig
from divshift.errors import InputError
from divshift.io import files
from divshift.udfs.layers.cover import Cover
from divshift.udfs.layers.kind import Layer, Points


class YearlyLayer(Layer):
    """It wraps layers of any kind that needs no join. A point whose year has no file has no value."""

    def __init__(self, config: LayerConfig, key: str, open_file: Callable[[UPath], Layer]) -> None:
        self.path = files.locate(config.path)
        self.key = key
        self.by_year = {year: open_file(path) for year, path in sorted(_files_by_year(self.path).items())}
        if not self.by_year:
            raise InputError(f"{self.path}: no file has a year in place of {YEAR}. Check {key}.path.")
        latest = self.by_year[max(self.by_year)]
        self.name = latest.name
        self.kind = latest.kind
        self.grain_m = latest.grain_m
        self.type = latest.type if all(each.type == latest.type for each in self.by_year.values()) else pa.float64()

    def values(self, points: Points) -> pa.Array:
        """Points that have no `year` at all, as on a map, are of the latest."""
        if "year" not in points.rows.columns:
            return self.by_year[max(self.by_year)].values(points).cast(self.type)
        # Every point starts at the null in place 0, and keeps it if its year has no file.
        found = [pa.nulls(1, self.type)]
        places = np.zeros(len(points.rows), np.int64)
        for year, layer in self.by_year.items():
            rows = (points.rows["year"] == year).arg_true().to_numpy()
            if len(rows):
                places[rows] = sum(map(len, found)) + np.arange(len(rows))
                of_year = Points(points.rows[rows, ["longitude", "latitude"]])
                found.append(layer.values(of_year).cast(self.type))
        return pa.concat_arrays(found).take(places)

    def files(self) -> list[UPath]:
        return [path for layer in self.by_year.values() for path in layer.files()]

    def contents(self, of_files: list[str]) -> object:
        return [(year, layer.contents([])) for year, layer in self.by_year.items()], of_files

    def overlaps(self, cover: Cover) -> bool:
        return any(layer.overlaps(cover) for layer in self.by_year.values())


def _files_by_year(pattern: UPath) -> dict[int, UPath]:
    """Find each year's file. The year may stand in a folder's name, and more than once."""
    first, *others = pattern.path.split(YEAR)
    spelt = re.compile(re.escape(first) + r"(\d{4})" + r"(?:\1)".join(map(re.escape, others)))
    names = pattern.fs.glob("[0-9][0-9][0-9][0-9]".join(map(escape, [first, *others])))
    years = (found[1] for found in map(spelt.fullmatch, names) if found)
    return {int(year): files.locate(str(pattern).replace(YEAR, year)) for year in years}
