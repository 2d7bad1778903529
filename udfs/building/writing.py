"""Writes a task's share of a release's tables. Files are named after their task, so a retry replaces its own."""

import json
import re
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from upath import UPath

from divshift.io import files

WKB_POINT = np.dtype([("little_endian", "u1"), ("kind", "<u4"), ("x", "<f8"), ("y", "<f8")])
# With no `crs`, GeoParquet means longitude and latitude on WGS84.
GEOPARQUET = {
    "version": "1.1.0",
    "primary_column": "geometry",
    "columns": {"geometry": {"encoding": "WKB", "geometry_types": ["Point"]}},
}
# What Hive and Spark escape in a folder's name.
UNSAFE = re.compile(r"""[\x00-\x1f"#%'*/:=?\\{\[\]^\x7f]""")


def part_file(folder: UPath, task: int | str) -> UPath:
    return folder / f"part-{task}.parquet"


def write_task(folder: UPath, rows: pl.DataFrame, task: int | str, **options: Any) -> None:
    files.write_parquet(part_file(folder, task), rows, **{"compression": "snappy"} | options)


def part_folder(folder: UPath, key: str, value: str) -> UPath:
    """That of one value, in a table that is partitioned by `key`."""
    escaped = UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", value)
    return folder / f"{key}={escaped}"


def write_part(folder: UPath, key: str, value: str, task: int | str, rows: pl.DataFrame, **options: Any) -> None:
    write_task(part_folder(folder, key, value), rows, task, **options)


def write_by_region(folder: UPath, observations: pl.DataFrame, task: int) -> None:
    """As GeoParquet."""
    with_points = observations.with_columns(_points(observations))
    for (region,), part in with_points.partition_by("region", as_dict=True, include_key=False).items():
        write_part(folder, "region", region, task, part, metadata={"geo": json.dumps(GEOPARQUET)})


def _points(rows: pl.DataFrame) -> pl.Series:
    points = np.ones(len(rows), WKB_POINT)
    points["x"], points["y"] = rows["longitude"].to_numpy(), rows["latitude"].to_numpy()
    wkb = pa.Array.from_buffers(pa.binary(WKB_POINT.itemsize), len(rows), [None, pa.py_buffer(points.tobytes())])
    return pl.Series("geometry", wkb.cast(pa.binary()))
