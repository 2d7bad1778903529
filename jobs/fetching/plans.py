"""What the plans of a fetch and of a pack share. A plan is a file of rows for each task.

DuckDB makes them, since a shared store has no Spark. It streams the rows, and sorts and joins on the disk if it must.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby, product
from operator import itemgetter

import duckdb
import polars as pl
import pyarrow as pa
import xxhash
from upath import UPath

from divshift.config import Config
from divshift.io import files
from divshift.query import sql
from divshift.store import Release
from divshift.udfs.hashes import SPARK_SEED

SPLITS = ("train", "validation", "test")
ROWS_AT_ONCE = 200_000


@contextmanager
def planning(release: Release, config: Config, key: str = "photo_id") -> Iterator[duckdb.DuckDBPyConnection]:
    """Connect to a release, with a view `groups` of each `photo_id` that is in a partition and its `group`.

    Photos of one group are in the same partitions and splits. Baselines cut across all of those, and have no say.
    """
    with sql.connect(release, "photos observations partitions downloads") as connection, sql.query_errors():
        connection.execute(f"SET memory_limit = '{sql.DRIVER_MEMORY}'")
        connection.register("memberships", _memberships(config.keeping_splits(release.manifest["partitions"])))
        connection.execute(f"""
            CREATE VIEW groups AS
            SELECT {key} AS photo_id, hex(bit_xor(DISTINCT coalesce(hash, 0))) AS "group"
            FROM partitions LEFT JOIN memberships USING (name, split) GROUP BY 1
        """)
        yield connection


def _memberships(partitions: list[str]) -> pa.Table:
    """Each has Spark SQL's `xxhash64(name, split)`. Stored shards are named by these, so they cannot change."""
    rows = [
        (name, split, xxhash.xxh64_intdigest(split.encode(), xxhash.xxh64_intdigest(name.encode(), SPARK_SEED)))
        for name, split in product(partitions, SPLITS)
    ]
    return pl.DataFrame(rows, {"name": pl.String, "split": pl.String, "hash": pl.UInt64}, orient="row").to_arrow()


def write_plan(rows: duckdb.DuckDBPyRelation, column: str, folder: UPath) -> dict[int, UPath]:
    """Write a file for each value of a column by which the rows are sorted."""
    paths = {}
    for value, frame in runs_of(column, rows.to_arrow_reader(ROWS_AT_ONCE)):
        paths[value] = folder / f"part-{value}.parquet"
        files.write_parquet(paths[value], frame, synced=False)
    return paths


def runs_of(column: str, batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, pl.DataFrame]]:
    """Give each value of a column by which the batches are sorted, with its rows."""
    pieces = (piece for batch in batches for piece in pl.DataFrame(batch).partition_by(column, as_dict=True).items())
    for (value,), run in groupby(pieces, key=itemgetter(0)):
        yield value, pl.concat(rows for _, rows in run)
