"""A layer that gives each point a field of the polygon that holds it."""

import numpy as np
import polars as pl
import pyarrow as pa
from upath import UPath

from divshift.config import STUDY_AREA, LayerConfig
from divshift.errors import InputError
from divshift.identity import digest
from divshift.udfs.layers.kind import Layer, Points
from divshift.udfs.layers.polygons.reading import PolygonFile

REGION = "region"


class PolygonLayer(Layer):
    """Sedona finds the polygons. Its join carries a value's place in `labels`, which sorts as the value does."""

    kind = "polygons"

    @classmethod
    def suits(cls, config: LayerConfig) -> bool:
        return bool(config.field)

    def __init__(self, name: str, path: UPath, config: LayerConfig, key: str) -> None:
        if not config.field and name != REGION:
            raise InputError(f"{key}.field is missing. Name the attribute to take from {path.name}.")
        self.name = name
        self.path = path
        self.key = key
        self.snap_m = config.snap_m or 0
        self.file = PolygonFile(path, config.table, config.crs, config.encoding, key)
        values = self.file.values(config.field) if config.field else pl.Series([STUDY_AREA] * len(self.file.shapes()))
        self.file.crs  # noqa: B018  A file with no CRS is refused now.
        if name == REGION:
            values = values.cast(pl.String)
        elif values.dtype.is_numeric():
            values = values.set(values.cast(pl.Float64).is_in(np.array(config.nodata)), None)
        labels = values.unique().sort(nulls_last=True).to_list()
        codes = {label: code for code, label in enumerate(labels)}
        self.type = pa.string() if values.dtype == pl.String else values.to_arrow().type
        self.labels = pa.array(labels, self.type)
        self.feature_codes = [codes[value] for value in values]

    def values(self, points: Points) -> pa.Array:
        return self.labels.take(points.rows[self.name].to_arrow())

    def files(self) -> list[UPath]:
        return self.file.files()

    def contents(self, of_files: list[str]) -> object:
        """Digest only the shapes and this field, so that the file's other fields may change."""
        return digest(self.file.contents, self.labels.to_pylist(), self.feature_codes)
