"""Runs plain functions on the executors, and shows how far Spark has come."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TypeVar

import pyarrow as pa
from py4j.protocol import Py4JError
from pyspark import TaskContext
from pyspark.sql import DataFrame, SparkSession

from divshift import progress
from divshift.jobs.spark.frames import add_counts, forget_zips, one_task_each

Item = TypeVar("Item")


def run_tasks(spark: SparkSession, work: Callable[[Item], Counter[str]], items: Sequence[Item]) -> Counter[str]:
    """One task an item. Only its counts come back to the driver."""
    return add_counts(one_task_each(spark, work, items))


def stream_each_task(rows: DataFrame, work: Callable[[Iterator[pa.RecordBatch]], Counter[str]]) -> Counter[str]:
    """Give `work` the batches of each task. Only its counts come back to the driver."""

    def task(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        forget_zips()
        counts = work(batches)
        columns = [pa.array(list(counts), pa.string()), pa.array(list(counts.values()), pa.int64())]
        yield pa.RecordBatch.from_arrays(columns, ["name", "count"])

    total = Counter[str]()
    for name, count in rows.mapInArrow(task, "name string, count long").collect():  # type: ignore[arg-type]
        total[name] += count
    return total


def for_each_task(rows: DataFrame, work: Callable[[pa.Table, int], Counter[str]]) -> Counter[str]:
    """Give `work` all the rows of each task that has any, with the task's number."""

    def whole(batches: Iterator[pa.RecordBatch]) -> Counter[str]:
        gathered = list(batches)
        context = TaskContext.get()
        return work(pa.Table.from_batches(gathered), context.partitionId()) if gathered and context else Counter()

    return stream_each_task(rows, whole)


def running_tasks(spark: SparkSession) -> int:
    tracker = spark.sparkContext.statusTracker()
    stages = filter(None, map(tracker.getStageInfo, tracker.getActiveStageIds()))
    return sum(stage.numActiveTasks for stage in stages)


def spark_step(spark: SparkSession, title: str) -> AbstractContextManager[progress.Step]:
    """A step whose progress is that of Spark's running stages. Its title also names their jobs."""
    tracker = spark.sparkContext.statusTracker()
    spark.sparkContext.setJobDescription(title)

    def tasks_done() -> str:
        try:
            stages = list(filter(None, map(tracker.getStageInfo, tracker.getActiveStageIds())))
        except (Py4JError, ConnectionError):  # The JVM has died, which the work itself will report.
            return ""
        return ", ".join(f"{stage.numCompletedTasks} of {stage.numTasks} tasks" for stage in stages)

    return progress.step(title, tasks_done)
