"""Tables as Polars frames, one a task. Spark shuffles them in whole blocks, so the JVM does nothing for each row."""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from typing import TypeVar
from zipimport import zipimporter

import polars as pl
from pyspark import RDD
from pyspark.sql import SparkSession
from upath import UPath

from divshift.io import files
from divshift.store import own_files

Item = TypeVar("Item")
Result = TypeVar("Result")

Block = tuple[int, tuple[int, bytes]]  # The task that it goes to, which table it is of, and its rows.


def forget_zips() -> None:
    """Saves the worker's next task 0.1 s. PySpark has each importer of a zip read it again, Spark's jar included."""
    for path, importer in list(sys.path_importer_cache.items()):
        if isinstance(importer, zipimporter):
            del sys.path_importer_cache[path]


def one_task_each(spark: SparkSession, work: Callable[[Item], Result], items: Sequence[Item]) -> RDD[Result]:
    def task(index: int) -> Result:
        forget_zips()
        return work(items[index])

    return spark.sparkContext.parallelize(range(len(items)), max(len(items), 1)).map(task)


def read_frames(spark: SparkSession, folder: UPath, columns: list[str] | None = None) -> RDD[pl.DataFrame]:
    """A frame for each file."""
    return one_task_each(spark, partial(files.read_parquet, columns=columns), own_files.parquet_files(folder))


@dataclass(frozen=True)
class Shuffle:
    """Which of some tasks each row goes to."""

    tasks: int
    task: pl.Expr

    @classmethod
    def by_key(cls, column: str, tasks: int) -> "Shuffle":
        return cls(tasks, pl.col(column).hash() % tasks)

    @classmethod
    def by_range(cls, sample: pl.Series, tasks: int) -> "Shuffle":
        """Each task takes an equal share of the values of the sample's column."""
        limits = pl.Series([sample.quantile(task / tasks) for task in range(1, tasks)], dtype=pl.Float64).drop_nulls()
        return cls(tasks, pl.lit(limits).search_sorted(pl.col(sample.name)).fill_null(0))

    def regroup(self, work: Callable[[int, pl.DataFrame], Result], table: RDD[pl.DataFrame]) -> RDD[Result]:
        """Call `work` in each task, with its number and its rows."""
        return self.regroup_tables(work, table.map(lambda rows: (0, rows)))

    def regroup_tables(self, work: Callable[..., Result], tables: RDD[tuple[int, pl.DataFrame]]) -> RDD[Result]:
        """The same for several tables, whose frames are numbered. A union of them would pass through the JVM again."""

        def gather(task: int, blocks: Iterable[Block]) -> Iterator[Result]:
            forget_zips()
            parts = defaultdict[int, list[pl.DataFrame]](list)
            for _, (table, rows) in blocks:
                parts[table].append(pl.read_parquet(rows))
            yield work(task, *(pl.concat(parts.pop(table)) for table in sorted(parts)))

        blocks = tables.flatMap(lambda numbered: self._scatter(*numbered))
        return blocks.partitionBy(self.tasks, int).mapPartitionsWithIndex(gather)

    def _scatter(self, table: int, rows: pl.DataFrame) -> Iterator[Block]:
        """An empty block still gives its task the columns."""
        parts = rows.with_columns(_task=self.task).partition_by("_task", as_dict=True, include_key=False)
        for task in range(self.tasks):
            parts.pop((task,), rows.clear()).write_parquet(block := BytesIO(), **files.FOR_NEXT_STAGE)
            yield task, (table, block.getvalue())


def add_counts(counts: RDD[Counter[str]]) -> Counter[str]:
    """Run the tasks. Only their counts come back to the driver."""
    total = Counter[str]()
    for each in counts.collect():
        total.update(each)
    return total
