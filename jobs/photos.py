"""Fetches the photos that the current release lacks, and packs them for training.

divshift submit MASTER -- photos --store STORE
"""

import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property

from pyspark.sql import SparkSession

from divshift.config import Config
from divshift.jobs.fetching.fetch import fetch_and_pack
from divshift.jobs.fetching.workers import Item, Result, Workers
from divshift.jobs.spark.frames import one_task_each
from divshift.jobs.spark.session import spark_session
from divshift.jobs.spark.sizing import task_count
from divshift.jobs.spark.tasks import running_tasks
from divshift.store import Release
from divshift.store.jobs import job
from divshift.upkeep.photo_counts import PhotoCounts


class Executors(Workers):
    """Spark starts only once there is a task for it."""

    def __init__(self, start: Callable[[], SparkSession]) -> None:
        self.start = start

    @cached_property
    def spark(self) -> SparkSession:
        return self.start()

    def task_count(self, amount: int, per_task: int) -> int:
        return task_count(self.spark, amount, per_task)

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        return one_task_each(self.spark, work, items).collect() if items else []

    def running(self) -> int:
        return running_tasks(self.spark)


def photos(release: Release, config: Config, retry: bool = False, spark: SparkSession | None = None) -> PhotoCounts:
    """Unless the counts are `complete`, it is worth running again."""
    # The JVM only hands the tasks out, so its optimising compiler would never pay.
    session = spark_session(config.spark, release.store, spark, brief=True)
    with job(release.store, "photos"), ExitStack() as stack:
        return fetch_and_pack(release, config, retry, Executors(lambda: stack.enter_context(session)))


def complete_photos(release: Release, config: Config, spark: SparkSession | None) -> PhotoCounts:
    """Fetch and pack a release's photos, unless they are complete already."""
    counted = PhotoCounts.of(release, config.photos.size)
    if counted.complete and not counted.all_failed:
        return counted
    return photos(release, config, retry=counted.all_failed, spark=spark)


if __name__ == "__main__":
    from divshift.cli.main import run

    run(["photos", *sys.argv[1:]])
