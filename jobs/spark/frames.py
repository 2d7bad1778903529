"""Tables as Polars frames, one a task, which Spark shuffles in whole blocks.

The JVM then does nothing for each row. Spark's own exchanges would add about 30 s to a dense build of about 100.
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from typing import NamedTuple, TypeVar
from zipimport import zipimporter

import polars as pl
from pyspark import RDD
from pyspark.sql import SparkSession
from upath import UPath

from divshift.io import files
from divshift.store import own_files

Item = TypeVar("Item")
Result = TypeVar("Result")

# Far less than any measurement, and enough to share one crowded value out among tasks.
TIE_BREAK = (pl.int_range(pl.len()) % 1000) * 1e-12


class Block(NamedTuple):
    table: int
    sender: int
    rows: bytes


def forget_zips() -> None:
    """Keep PySpark from reading each zip again for the next task. A small build is a fifth quicker for it."""
    for path, importer in list(sys.path_importer_cache.items()):
        if isinstance(importer, zipimporter):
            del sys.path_importer_cache[path]


def one_task_each(spark: SparkSession, work: Callable[[Item], Result], items: Sequence[Item]) -> RDD[Result]:
    def task(item: Item) -> Result:
        forget_zips()
        return work(item)

    return spark.sparkContext.parallelize(items, max(len(items), 1)).map(task)


def read_frames(spark: SparkSession, folder: UPath, columns: list[str] | None = None) -> RDD[pl.DataFrame]:
    """Read each file of a table in a task of its own."""
    return one_task_each(spark, partial(files.read_parquet, columns=columns), own_files.parquet_files(folder))


@dataclass(frozen=True)
class Shuffle:
    """Sends each row to one of some tasks."""

    tasks: int
    task: pl.Expr

    @classmethod
    def by_key(cls, key: str | pl.Expr, tasks: int) -> "Shuffle":
        values = pl.col(key) if isinstance(key, str) else key
        return cls(tasks, values.hash() % tasks)

    @classmethod
    def by_range(cls, sample: pl.Series, tasks: int) -> "Shuffle":
        """Give each task an equal share of the rows, by their value in the sample's column."""
        value = pl.col(sample.name) + TIE_BREAK
        values = sample.to_frame().select(value).to_series().drop_nulls().sort()
        limits = values.gather([len(values) * task // tasks for task in range(1, tasks)] if len(values) else [])
        return cls(tasks, pl.lit(limits).search_sorted(value).fill_null(0))

    def regroup(self, work: Callable[[int, pl.DataFrame], Result], table: RDD[pl.DataFrame]) -> RDD[Result]:
        """Call `work` in each task, with its number and its rows."""
        return self.regroup_tables(work, table.map(lambda rows: (0, rows)))

    def regroup_tables(self, work: Callable[..., Result], tables: RDD[tuple[int, pl.DataFrame]]) -> RDD[Result]:
        """Do the same for several tables, whose frames are numbered. A union would pass through the JVM again."""

        def scatter(sender: int, frames: Iterable[tuple[int, pl.DataFrame]]) -> Iterator[tuple[int, Block]]:
            for table, rows in frames:
                parts = rows.with_columns(_task=self.task).partition_by("_task", as_dict=True, include_key=False)
                # An empty block still gives its task the columns.
                empty = _encoded(rows.clear())
                for task in range(self.tasks):
                    part = parts.pop((task,), None)
                    yield task, Block(table, sender, empty if part is None else _encoded(part))

        def gather(task: int, blocks: Iterable[tuple[int, Block]]) -> Iterator[Result]:
            forget_zips()
            parts = defaultdict[int, dict[int, pl.DataFrame]](dict)
            for _, block in blocks:
                parts[block.table][block.sender] = pl.read_parquet(block.rows)
            yield work(task, *(_in_order(parts.pop(table)) for table in sorted(parts)))

        return tables.mapPartitionsWithIndex(scatter).partitionBy(self.tasks, int).mapPartitionsWithIndex(gather)


def _in_order(by_sender: dict[int, pl.DataFrame]) -> pl.DataFrame:
    """Blocks arrive in any order, and a speculative copy of a task must write the same file as the first."""
    return pl.concat(by_sender[sender] for sender in sorted(by_sender))


def _encoded(rows: pl.DataFrame) -> bytes:
    buffer = BytesIO()
    rows.write_parquet(buffer, **files.FOR_NEXT_STAGE)
    return buffer.getvalue()


def add_counts(counts: RDD[Counter[str]]) -> Counter[str]:
    """Run the tasks. Only their counts come back to the driver."""
    total = Counter[str]()
    for each in counts.collect():
        total.update(each)
    return total
