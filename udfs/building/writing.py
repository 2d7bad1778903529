"""Writes a task's share of a release's tables. Files are named after their task, so a retry replaces its own.

The manifest waits for them to reach the disk.
"""

import json
import re
from base64 import b64encode
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
import pyarrow as pa
from pyproj import CRS
from upath import UPath

from divshift.errors import InputError, printable
from divshift.io import files
from divshift.store import Draft
from divshift.store.release import PARTITIONED_BY

WKB_POINT = np.dtype([("little_endian", "u1"), ("kind", "<u4"), ("x", "<f8"), ("y", "<f8")])
LONGEST_NAME_BYTES = 255
# With no more tasks than this, a value has few files however small they are.
FEW_TASKS = 16
LEAST_ROWS_A_FILE = 50_000
# The small pieces of this many tasks are gathered together, which bounds what one task has to hold.
TASKS_A_ROUND = 32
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


@dataclass(frozen=True)
class PartitionedTable:
    """A table with a folder for each value of a key. Pieces under `least_rows` wait to be gathered into fewer files."""

    folder: UPath
    key: str
    small_pieces: UPath
    least_rows: int = 0

    @classmethod
    def of(cls, draft: Draft, name: str, tasks: int) -> Self:
        least_rows = LEAST_ROWS_A_FILE if tasks > FEW_TASKS else 0
        return cls(draft.table(name), PARTITIONED_BY[name], draft.work / "small" / name, least_rows)

    def write(self, pieces: Iterable[tuple[str, pl.DataFrame]], task: int) -> None:
        """Write one task's rows of each value."""
        small = []
        for value, rows in pieces:
            if len(rows) < self.least_rows:
                small.append(rows.with_columns(_value=pl.lit(value), _round=pl.lit(task // TASKS_A_ROUND)))
            else:
                self._write_file(value, rows, str(task))
        if small:
            write_task(self.small_pieces, pl.concat(small), task, **files.FOR_NEXT_STAGE)

    def write_gathered(self, task: int, pieces: pl.DataFrame) -> None:
        for (value,), rows in pieces.drop("_round").partition_by("_value", as_dict=True, include_key=False).items():
            self._write_file(value, rows, f"{task}-gathered")

    def _write_file(self, value: str, rows: pl.DataFrame, name: str) -> None:
        metadata = geoparquet(rows) if "geometry" in rows.columns else None
        write_task(part_folder(self.folder, self.key, value), rows, name, metadata=metadata)


def write_by_region(table: PartitionedTable, observations: pl.DataFrame, task: int) -> None:
    """Write them as GeoParquet."""
    with_points = observations.with_columns(_points(observations))
    regions = with_points.partition_by("region", as_dict=True, include_key=False)
    table.write(((region, rows) for (region,), rows in regions.items()), task)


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
    points["x"] = rows["longitude"].to_numpy()
    points["y"] = rows["latitude"].to_numpy()
    wkb = pa.Array.from_buffers(pa.binary(WKB_POINT.itemsize), len(rows), [None, pa.py_buffer(points.tobytes())])
    return pl.Series("geometry", wkb.cast(pa.binary()))
