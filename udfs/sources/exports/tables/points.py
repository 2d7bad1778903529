"""The points of a GIS file, as a table with their longitudes and latitudes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import shapely
from pyproj import Transformer
from upath import UPath

from divshift.tables.lines import MissingColumns
from divshift.udfs.layers.crs import WGS84
from divshift.udfs.layers.polygons.reading import PolygonFile
from divshift.udfs.sources.exports.tables.table import Batch, Table, flattened, titled

SAMPLE_ROWS = 10_000
# As the account of a table shows them. Any field with a place in it gives way to these.
LONGITUDE = "(longitude of the point)"
LATITUDE = "(latitude of the point)"


@dataclass(frozen=True)
class PointTable(Table):
    path: UPath
    file: PolygonFile

    @property
    def titles(self) -> dict[str, str]:
        return titled([LONGITUDE, LATITUDE, *self.file.fields])

    def sample(self) -> pl.DataFrame:
        return self._rows().head(SAMPLE_ROWS)

    def batches(self, piece: None, columns: Sequence[str], checked: Sequence[str]) -> Iterator[Batch]:
        yield Batch.of(self._rows())

    def _rows(self) -> pl.DataFrame:
        wkb, fields = self.file.features()
        shapes = shapely.from_wkb(wkb, on_invalid="ignore")
        is_one_point = shapely.get_num_coordinates(shapes) == 1
        if len(shapes) and not is_one_point.any():
            raise MissingColumns(f"{self.path}: it holds no points. Records must be points, such as their centroids.")
        places = np.full((len(shapes), 2), np.nan)
        places[is_one_point] = shapely.get_coordinates(shapes[is_one_point])
        degrees = Transformer.from_crs(self.file.crs, WGS84, always_xy=True).transform(*places.T)
        columns = [*(pl.Series(each).fill_nan(None) for each in degrees), *map(pl.Series, fields)]
        return flattened(pl.DataFrame(dict(zip(self.titles, columns, strict=True))))
