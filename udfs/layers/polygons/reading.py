"""Reads a file of shapes: anything that GDAL opens, also in a zip, and GeoParquet."""

import codecs
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyogrio
import xxhash
from numpy.typing import NDArray
from pyogrio.errors import DataLayerError, DataSourceError
from pyproj import CRS
from upath import UPath

from divshift.errors import InputError, first_line, suggest
from divshift.identity import digest
from divshift.io import s3
from divshift.udfs.layers.crs import WGS84, choose_crs
from divshift.udfs.layers.gdal_files import gdal_name, vector_files

ENDINGS = (".shp", ".gpkg", ".geojson", ".json", ".topojson", ".fgb", ".gdb", ".kml", ".gml", ".tab")
GEOPARQUET = (".parquet", ".geoparquet", ".pq")


@dataclass(frozen=True)
class PolygonFile:
    path: UPath
    table: str | None
    stated_crs: str | None
    encoding: str | None
    key: str = field(compare=False)  # Its section of the config, for messages.

    def files(self) -> list[UPath]:
        return vector_files(self.path)

    @cached_property
    def crs(self) -> CRS:
        return choose_crs(self._header[0], self.stated_crs, str(self.path), self.key)

    @cached_property
    def contents(self) -> str:
        """Digest the shapes as they are read, in their order, wherever GDAL finds them."""
        hasher = xxhash.xxh3_128()
        for shape in self.shapes():
            hasher.update(shape or b"none")
        return digest(self.crs.to_wkt(), hasher.hexdigest())

    @property
    def holds_shapes(self) -> bool:
        """Say whether the file holds shapes, as far as its kind of file tells."""
        try:
            return self._is_parquet or any(shape for _, shape in pyogrio.list_layers(self._in_gdal[0]))
        except (InputError, DataSourceError):
            return False

    @property
    def fields(self) -> list[str]:
        return self._header[1]

    def shapes(self) -> NDArray[np.object_]:
        """Return each feature's WKB, or None where it has no shape."""
        return self._column(None).to_numpy(zero_copy_only=False)

    def features(self) -> tuple[NDArray[np.object_], list[pa.ChunkedArray]]:
        """Return each feature's WKB, and a column for each of `fields`."""
        if self._is_parquet:
            with self.path.open("rb") as file:
                rows = pq.read_table(file)
        else:
            rows = self._through_gdal(pyogrio.read_arrow)[1]
        try:
            rows.validate(full=True)
        except pa.ArrowInvalid:
            raise self._misencoded("a field") from None
        (shapes,) = (name for name in rows.column_names if name not in self.fields)
        return rows[shapes].to_numpy(), [rows[name] for name in self.fields]

    def values(self, name: str) -> pl.Series:
        """Return each feature's value of a field, in the field's own type."""
        fields = self.fields
        matches = [name] if name in fields else [each for each in fields if each.lower() == name.lower()]
        if not matches:
            raise InputError(f"{self.path}: there is no field {name} ({self.key}.field). {suggest(name, fields)}")
        try:
            column = self._column(matches[0])
            column.validate(full=True)
        except pa.ArrowInvalid:
            raise self._misencoded(matches[0]) from None
        return _plain(pl.Series(column))

    @cached_property
    def _header(self) -> tuple[str | None, list[str]]:
        """Return the CRS that the file declares, and its fields."""
        try:
            if self._is_parquet:
                geometry, schema = self._geoparquet()
                crs = geometry.get("crs", WGS84)  # Left out, it is the default. Null, it is unknown.
                fields = [name for name in schema.names if name != geometry["name"]]
                return json.dumps(crs) if isinstance(crs, dict) else crs, fields
            info = self._through_gdal(pyogrio.read_info)
        except (DataSourceError, DataLayerError, pa.ArrowException) as error:
            raise InputError(
                f"{self.path}: cannot be read as polygons ({first_line(error)}). "
                f"Check {self.key}.path, and leave {self.key}.field out if this is a raster."
            ) from None
        except UnicodeDecodeError:
            raise self._misencoded("a field's name") from None
        if info["geometry_type"] is None:
            raise InputError(f"{self.path}: the file holds no polygons. Check {self.key}.path.")
        return info["crs"], info["fields"].tolist()

    def _column(self, name: str | None) -> pa.Array:
        """Read a field, or the geometry if `name` is None."""
        if self._is_parquet:
            with self.path.open("rb") as file:
                rows = pq.read_table(file, columns=[name or self._geoparquet()[0]["name"]])
        else:
            rows = self._through_gdal(pyogrio.read_arrow, columns=[name] if name else [], read_geometry=not name)[1]
        return rows[0].combine_chunks()

    @property
    def _is_parquet(self) -> bool:
        return self.path.suffix.lower() in GEOPARQUET

    def _geoparquet(self) -> tuple[dict[str, Any], pa.Schema]:
        with self.path.open("rb") as file:
            schema = pq.read_schema(file)
        described = json.loads((schema.metadata or {}).get(b"geo", "{}"))
        geometry = described.get("columns", {}).get(described.get("primary_column"), {})
        if geometry.get("encoding") != "WKB":
            raise InputError(f"{self.path}: this is not GeoParquet with WKB geometry. Write it as that.")
        return geometry | {"name": described["primary_column"]}, schema

    @property
    def _in_gdal(self) -> tuple[str, str | None]:
        if self.path.protocol == "s3":
            pyogrio.set_gdal_config_options(s3.gdal_options())
        return gdal_name(self.path, ENDINGS, self.table, self.key)

    def _through_gdal(self, read: Callable[..., Any], **options: Any) -> Any:
        name, table = self._in_gdal
        # A GeoPackage often has a table of styles too.
        tables = [each for each, geometry in pyogrio.list_layers(name) if geometry] or [None]
        if table not in tables and (table or len(tables) != 1):
            raise InputError(f"{self.path}: set {self.key}.table to one of {', '.join(map(str, tables))}.")
        encoding = codecs.lookup(self.encoding).name if self.encoding else None  # GDAL knows no "latin-1".
        return read(name, layer=table or tables[0], encoding=encoding, **options)

    def _misencoded(self, what: str) -> InputError:
        return InputError(
            f"{self.path}: {what} is not in the encoding that the file claims. "
            f'Set {self.key}.encoding, such as "latin-1".'
        )


def _plain(values: pl.Series) -> pl.Series:
    """Cast values to a type that Spark and every SQL engine has."""
    kind = values.dtype
    if kind.is_integer() or (isinstance(kind, pl.Decimal) and not kind.scale):
        return values.cast(pl.Int64)
    if kind.is_numeric():
        return values.cast(pl.Float64).fill_nan(None)
    if kind in (pl.Boolean, pl.Date):
        return values
    texts = [None if value is None else str(value) for value in values.to_list()]
    return pl.Series(texts, dtype=pl.String).replace("", None)
