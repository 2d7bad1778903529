"""Runs plain functions on the executors, and shows how far Spark has come."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TypeVar

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame, SparkSession

from divshift import progress
from divshift.jobs.spark.frames import add_counts, forget_zips, one_task_each

Item = TypeVar("Item")

COUNTS = "name string, count long"


def counts_batch(counts: Counter[str]) -> pa.RecordBatch:
    columns = [pa.array(list(counts), pa.string()), pa.array(list(counts.values()), pa.int64())]
    return pa.RecordBatch.from_arrays(columns, ["name", "count"])


def add_up(counts: DataFrame) -> Counter[str]:
    total = Counter[str]()
    for name, count in counts.collect():
        total[name] += count
    return total


def run_tasks(spark: SparkSession, work: Callable[[Item], Counter[str]], items: Sequence[Item]) -> Counter[str]:
    """One task an item. Only its counts come back to the driver."""
    return add_counts(one_task_each(spark, work, items))


def for_each_task(rows: DataFrame, work: Callable[[pa.Table, int], Counter[str]]) -> Counter[str]:
    """Give `work` all the rows of each task that has any, with the task's number."""

    def task(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        forget_zips()
        if (whole := list(batches)) and (context := TaskContext.get()):
            yield counts_batch(work(pa.Table.from_batches(whole), context.partitionId()))

    return add_up(rows.mapInArrow(task, COUNTS))  # type: ignore[arg-type]


def spark_step(spark: SparkSession, title: str) -> AbstractContextManager[progress.Step]:
    """A step whose progress is that of Spark's running stages. Its title also names their jobs."""
    tracker = spark.sparkContext.statusTracker()
    spark.sparkContext.setJobDescription(title)

    def tasks_done() -> str:
        stages = filter(None, map(tracker.getStageInfo, tracker.getActiveStageIds()))
        return ", ".join(f"{stage.numCompletedTasks} of {stage.numTasks} tasks" for stage in stages)

    return progress.step(title, tasks_done)
