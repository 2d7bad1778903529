"""Writes a task's share of a release's tables. From Arrow this is several times quicker than Spark's writer.

Files are named after their task, so one that is retried replaces its own.
"""

import json
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from upath import UPath

from divshift.config import Partition
from divshift.io import files
from divshift.store.schemas import PARTITIONS
from divshift.udfs.layers.layers import Layers, with_values
from divshift.udfs.layers.polygons.joining import with_planes
from divshift.udfs.layers.polygons.layer import PolygonLayer
from divshift.udfs.quotas import draw_quotas

WKB_POINT = np.dtype([("little_endian", "u1"), ("kind", "<u4"), ("x", "<f8"), ("y", "<f8")])
# With no `crs`, GeoParquet means longitude and latitude on WGS84.
GEOPARQUET = {
    "version": "1.1.0",
    "primary_column": "geometry",
    "columns": {"geometry": {"encoding": "WKB", "geometry_types": ["Point"]}},
}
# What Hive and Spark escape in a folder's name.
UNSAFE = re.compile(r"""[\x00-\x1f"#%'*/:=?\\{\[\]^\x7f]""")


def split_column(number: int) -> str:
    """The column that has each photo's split under the nth rule."""
    return f"_split_{number}"


def snapped_column(layer: str) -> str:
    return f"_snapped_{layer}"


def write_with_planes(folder: UPath, layers: list[PolygonLayer], path: UPath) -> Counter[str]:
    """A scanned file, with what the polygon join needs."""
    rows = with_planes(files.read_parquet(path), layers)
    files.write_parquet(folder / path.name, rows, compression="snappy", row_group_size=100_000)
    return Counter(rows=len(rows))


def write_observations(
    folder: UPath, columns: list[str], layers: Layers | None, rows: pa.Table, task: int
) -> Counter[str]:
    """Add the layers' values and the point. Counts each column's values, and the points that were snapped."""
    # From north to south, as rasters are stored.
    rows = rows.take(np.argsort(-rows["latitude"].to_numpy()))
    table = with_values(rows, layers or ()).select(columns)
    for (region,), part in table.with_columns(_points(table)).partition_by("region", as_dict=True).items():
        _write(folder, "region", region, task, part.drop("region"), metadata={"geo": json.dumps(GEOPARQUET)})
    snapped = {
        name: pc.sum(rows[name]).as_py() or 0 for name in rows.column_names if name.startswith(snapped_column(""))
    }
    return Counter(table.count().row(0, named=True) | snapped)


def write_partitions(
    folder: UPath, rules: Mapping[str, tuple[str, Partition]], photos: pa.Table, task: int
) -> Counter[str]:
    """`photos` holds whole species, and for each rule a column of splits: null where a photo is no member.

    A rule with `each` has its partitions' names in `<column>_name`. Counts the photos of each `rule/name`.
    """
    rows, sizes = pl.DataFrame(photos), Counter[str]()
    rows = draw_quotas(rows, {column: rule.sampler for column, (_, rule) in rules.items()})
    for column, (pattern, rule) in rules.items():
        name = pl.col(f"{column}_name") if rule.each else pl.lit(pattern)
        members = rows.select("photo_id", "observation_uuid", "species_id", split=column, name=name).drop_nulls(
            ["split", "name", "species_id"]
        )
        parts = members.partition_by("name") if rule.each else filter(len, [members])
        for part in parts:
            _write(folder, "name", part["name"][0], f"{task}{column}", part.select(list(PARTITIONS)))
            sizes[f"{pattern}/{part['name'][0]}"] += len(part)
    return sizes


def _write(folder: UPath, key: str, value: str, task: int | str, rows: pl.DataFrame, **options: Any) -> None:
    escaped = UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", value)
    files.write_parquet(folder / f"{key}={escaped}" / f"part-{task}.parquet", rows, compression="snappy", **options)


def _points(rows: pl.DataFrame) -> pl.Series:
    points = np.ones(len(rows), WKB_POINT)
    points["x"], points["y"] = rows["longitude"].to_numpy(), rows["latitude"].to_numpy()
    wkb = pa.Array.from_buffers(pa.binary(WKB_POINT.itemsize), len(rows), [None, pa.py_buffer(points.tobytes())])
    return pl.Series("geometry", wkb.cast(pa.binary()))
