"""Fetches the photos that the current release lacks, and packs them for training.

spark-submit jobs/photos.py --store STORE
"""

import sys
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from divshift import progress
from divshift.config import Config
from divshift.io import files
from divshift.jobs.fetching.outages import known_photos, settle
from divshift.jobs.fetching.packing import groups_of, pack_photos
from divshift.jobs.fetching.wanted import Fetch, paths_of
from divshift.jobs.spark import parquet
from divshift.jobs.spark.frames import one_task_each
from divshift.jobs.spark.session import sized_for, spark_session
from divshift.jobs.spark.tasks import stream_each_task
from divshift.photos.statuses import Reply
from divshift.store import Release, own_files
from divshift.store.jobs import job
from divshift.udfs.photos import paths
from divshift.udfs.photos.fetch import ask_again, fetch_photos
from divshift.udfs.photos.results import ResultWriter
from divshift.upkeep.photo_counts import PhotoCounts

PHOTOS_PER_TASK = 400_000
FEW_PHOTOS = 1_000_000  # For the JVM, which only plans where they go.
RATES = ("max_per_second", "max_per_second_on_hosts")


def photos(release: Release, config: Config, retry: bool = False, spark: SparkSession | None = None) -> PhotoCounts:
    """Unless the counts are `complete`, it is worth running again."""
    fetch, count = Fetch(release, config, retry), release.manifest["rows"]["photos"]
    with job(release.store, "photos") as this:
        with (
            spark_session(config, release.store, spark, brief=count < FEW_PHOTOS) as spark,
            sized_for(spark, count, PHOTOS_PER_TASK),
        ):
            statuses, outage = _fetch(spark, release, config, fetch.worth_asking)
            pack_photos(spark, release, config)
        return fetch.counted(this, statuses, outage)


def complete_photos(release: Release, config: Config, spark: SparkSession | None) -> PhotoCounts:
    """The same, but Spark starts only if a photo is lacking."""
    counted = PhotoCounts.of(release, config.photos.size)
    return photos(release, config, counted.all_failed, spark) if counted.all_failed or not counted.complete else counted


def _lacking(spark: SparkSession, release: Release, config: Config, worth_asking: str, tasks: int) -> DataFrame:
    """What says where each photo is that is worth asking for."""
    tables, size = parquet.release_tables(spark, release, "photos", "downloads", "partitions"), config.photos.size
    places = tables["photos"].select([name for name in paths.COLUMNS if name in tables["photos"].columns])
    return (
        places.join(tables["downloads"].where(F.col("size") == size), "photo_id", "left")
        .where(f"status IS NULL OR ({worth_asking})")
        .join(groups_of(tables["partitions"], release, config), "photo_id", "left")
        # All tasks run at once, so each can keep to its share of the rate.
        .repartition(tasks, "photo_id")
        # New photos first, and those that will share shards together. Then in hash order, since a stretch of
        # deleted ones must not look like a source that is down.
        .sortWithinPartitions(F.col("status").isNotNull(), "group", F.xxhash64("photo_id"))
        .select(places.columns)
    )


def _fetch(spark: SparkSession, release: Release, config: Config, worth_asking: str) -> tuple[Counter[str], str | None]:
    """How many photos ended with each status, and the signs of an outage if there are any."""
    source, store, tasks = config.source.photos, release.store, spark.sparkContext.defaultParallelism
    limits = config.photos.model_copy(update={rate: getattr(config.photos, rate) / tasks for rate in RATES})
    failures, began = store.unsettled / files.unique_name(), datetime.now(UTC)

    def fetch(batches: Iterator[pa.RecordBatch]) -> Counter[str]:
        wanted = paths.photo_paths(batches, limits)
        return fetch_photos(wanted, source, limits, ResultWriter(store, source, limits.size, failures), known)

    def tried() -> int:
        written = (*own_files.parquet_files(store.photos(limits.size)), *own_files.parquet_files(failures))
        return sum(int(path.stem.rpartition("-")[2]) for path in written)

    def once_more(photo_ids: list[int]) -> dict[int, Reply]:
        """On an executor, since the driver may not reach the source."""
        if not photo_ids:
            return {}
        ask = partial(ask_again, source=source, limits=limits)
        return one_task_each(spark, ask, [paths_of(release, config, photo_ids)]).collect()[0]

    before = tried()
    known = list(paths_of(release, config, known_photos(release, config)).values()) if before else []
    spark.sparkContext.setJobDescription("Fetching photos")
    with progress.step("Fetching photos", lambda: f"{tried() - before:,} tried") as step:
        statuses = stream_each_task(_lacking(spark, release, config, worth_asking, tasks), fetch)
        step.detail = f"{statuses.total():,} tried"
        return settle(release, config, statuses, failures, began, once_more)


if __name__ == "__main__":
    from divshift.cli.main import run

    run(["photos", *sys.argv[1:]])
