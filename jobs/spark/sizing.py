"""How many tasks some work gets. That follows the data, since each task costs time and leaves files."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import ceil

from pyspark.sql import SparkSession

from divshift.jobs.spark.session import settings

ROWS_PER_TASK = 600_000
ROWS_PER_TASK_KEY = "spark.divshift.rowsPerTask"
# Work for less than one task is still shared among this many cores, if each gets at least this share of a task.
FEW_CORES = 2
LEAST_SHARE = 0.1


def task_count(spark: SparkSession, amount: float, per_task: float | None = None) -> int:
    """Count the tasks for some rows, or for an amount of something else."""
    per_task = per_task or int(str(spark.conf.get(ROWS_PER_TASK_KEY, str(ROWS_PER_TASK))))
    cores = spark.sparkContext.defaultParallelism
    needed = ceil(amount / per_task)
    if cores < needed:
        return ceil(needed / cores) * cores  # No core idles through the last round.
    worth_sharing = int(amount / (LEAST_SHARE * per_task))
    return max(needed, min(cores, FEW_CORES, worth_sharing), 1)


@contextmanager
def sized_for(spark: SparkSession, amount: float, per_task: float | None = None) -> Iterator[int]:
    """Have Spark SQL read and shuffle in as many tasks as the work needs, and give that number."""
    tasks = task_count(spark, amount, per_task)
    sizes = dict.fromkeys(["spark.sql.shuffle.partitions", "spark.sql.files.minPartitionNum"], tasks)
    # Adaptive planning would broadcast tables that grow with the dump, and it adds a job for each shuffle.
    planning = {"spark.sql.adaptive.enabled": False, "spark.sql.autoBroadcastJoinThreshold": -1}
    with settings(spark, planning, unless_set=True), settings(spark, sizes):
        yield tasks
