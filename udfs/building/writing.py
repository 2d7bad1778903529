"""Writes a task's share of a release's tables. Files are named after their task, so a retry replaces its own.

The manifest waits for them to reach the disk.
"""

import json
import re
from base64 import b64encode
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from pyproj import CRS
from upath import UPath

from divshift.errors import InputError, printable
from divshift.io import files

WKB_POINT = np.dtype([("little_endian", "u1"), ("kind", "<u4"), ("x", "<f8"), ("y", "<f8")])
LONGEST_NAME_BYTES = 255
# What Hive and Spark escape in a folder's name.
UNSAFE = re.compile(r"""[\x00-\x1f"#%'*/:=?\\{\[\]^\x7f]""")


def part_file(folder: UPath, task: int | str) -> UPath:
    return folder / f"part-{task}.parquet"


def write_task(folder: UPath, rows: pl.DataFrame, task: int | str, **options: Any) -> None:
    options.setdefault("compression", "snappy")
    files.write_parquet(part_file(folder, task), rows, synced=False, **options)


def part_folder(folder: UPath, key: str, value: str) -> UPath:
    """That of one value, in a table that is partitioned by `key`."""
    escaped = UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", value)
    if len(f"{key}={escaped}".encode()) > LONGEST_NAME_BYTES:
        kind = {"name": "partition"}.get(key, key)
        raise InputError(
            f"The {kind} {printable(value[:40])}... has too long a name for a folder. Give it a shorter one."
        )
    return folder / f"{key}={escaped}"


def write_part(folder: UPath, key: str, value: str, task: int | str, rows: pl.DataFrame, **options: Any) -> None:
    write_task(part_folder(folder, key, value), rows, task, **options)


def write_by_region(folder: UPath, observations: pl.DataFrame, task: int) -> None:
    """As GeoParquet."""
    with_points = observations.with_columns(_points(observations))
    for (region,), part in with_points.partition_by("region", as_dict=True, include_key=False).items():
        write_part(folder, "region", region, task, part, metadata=geoparquet(part))


def write_points(path: UPath, rows: pl.DataFrame) -> None:
    with_points = rows.with_columns(_points(rows))
    files.write_parquet(path, with_points, metadata=geoparquet(with_points))


def geoparquet(rows: pl.DataFrame, shape: str = "Point") -> dict[str, str]:
    """The format's default CRS is spelt out for GDAL. Arrow's readers look only inside their own copy of the schema."""
    column = {"encoding": "WKB", "geometry_types": [shape], "crs": CRS("EPSG:4326").to_json_dict()}
    geo = {"geo": json.dumps({"version": "1.1.0", "primary_column": "geometry", "columns": {"geometry": column}})}
    schema = rows.clear().to_arrow().schema.with_metadata(geo)
    return geo | {"ARROW:schema": b64encode(schema.serialize().to_pybytes()).decode()}


def _points(rows: pl.DataFrame) -> pl.Series:
    points = np.ones(len(rows), WKB_POINT)
    points["x"], points["y"] = rows["longitude"].to_numpy(), rows["latitude"].to_numpy()
    wkb = pa.Array.from_buffers(pa.binary(WKB_POINT.itemsize), len(rows), [None, pa.py_buffer(points.tobytes())])
    return pl.Series("geometry", wkb.cast(pa.binary()))
