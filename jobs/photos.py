"""Fetches the photos that the current release lacks, and packs them for training.

spark-submit jobs/photos.py --store STORE
"""

import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from divshift import progress
from divshift.config import Config
from divshift.errors import InputError
from divshift.io import files
from divshift.jobs.spark import parquet
from divshift.jobs.spark.session import sized_for, spark_session
from divshift.jobs.spark.tasks import run_tasks, stream_each_task
from divshift.jobs.steps.pack import groups_of, pack_photos
from divshift.jobs.steps.settle import known_photos, settle
from divshift.photos.statuses import Status
from divshift.store import Release
from divshift.store.jobs import Outcome, job
from divshift.udfs.photos.fetch import ask_again, fetch_photos, is_http
from divshift.udfs.photos.outcomes import OutcomeWriter
from divshift.upkeep.photo_counts import PhotoCounts

PHOTOS_PER_TASK = 400_000
FEW_PHOTOS = 1_000_000  # For the JVM, which only plans where they go.
RATES = ("max_per_second", "max_per_second_on_hosts")


def photos(release: Release, config: Config, retry: bool = False, spark: SparkSession | None = None) -> PhotoCounts:
    """Unless the counts are `complete`, it is worth running again."""
    source, count = config.source.photos, release.manifest["rows"]["photos"]
    if not is_http(source) and not files.locate(source).is_dir():
        raise InputError(f"{source}: there is no such folder of photos. Correct it with --set source.photos=...")
    with job(release.store, "photos") as this:
        with (
            spark_session(config, release.store, spark, brief=count < FEW_PHOTOS) as spark,
            sized_for(spark, count, PHOTOS_PER_TASK),
        ):
            # Looking in a folder again costs nothing, and the file may have been put there since.
            statuses, outage = _fetch(spark, release, config, retry or not is_http(source))
            pack_photos(spark, release, config)
        this.note(release, photos_fetched=statuses[Status.OK], photos_failed=statuses.total() - statuses[Status.OK])
        counted = replace(PhotoCounts.of(release, config.photos.size), outage=outage)
        counted.require_some(source)
        if not counted.complete:
            this.note(outcome=Outcome.UNFINISHED, cause=counted.shortfall)
        return counted


def complete_photos(release: Release, config: Config, spark: SparkSession | None) -> PhotoCounts:
    """The same, but Spark starts only if a photo is lacking."""
    counted = PhotoCounts.of(release, config.photos.size)
    return photos(release, config, counted.all_failed, spark) if counted.all_failed or not counted.complete else counted


def _paths(photos: DataFrame, config: Config) -> DataFrame:
    """Each `photo_id`, with its `path` below the source or its whole address."""
    size = config.photos.size
    in_bucket = F.concat_ws("", F.lit("photos/"), F.col("photo_id").cast("string"), F.lit(f"/{size}."), "extension")
    path = F.col("path") if "path" in photos.columns else in_bucket
    if "url" in photos.columns:
        # An iNaturalist photo, which has an extension, is looked for in the bucket unless its own host is listed.
        listed = F.lower(F.regexp_extract("url", "://([^/]*)", 1)).isin([host.lower() for host in config.photos.hosts])
        sized = F.regexp_replace("url", r"/\w+(\.\w+)(\?.*)?$", f"/{size}$1")
        path = F.when(F.col("extension").isNull(), F.col("url")).when(listed, sized).otherwise(in_bucket)
    return photos.select("photo_id", path.alias("path"))


def _lacking(spark: SparkSession, release: Release, config: Config, retry: bool, tasks: int) -> DataFrame:
    """The `photo_id` and `path` of each photo that is worth asking for."""
    tables, size = parquet.release_tables(spark, release, "photos", "downloads", "partitions"), config.photos.size
    worth_asking = F.col("status") != Status.OK.value
    if not retry:
        passing = F.col("status").isin(Status.UNAVAILABLE.value, Status.GIVEN_UP.value, Status.NOT_ALLOWED.value)
        worth_asking &= passing | (F.col("source") != config.source.photos)
    tried = tables["downloads"].where(F.col("size") == size)
    return (
        _paths(tables["photos"], config)
        .join(tried, "photo_id", "left")
        .where(F.col("status").isNull() | worth_asking)
        .join(groups_of(tables["partitions"], release, config), "photo_id", "left")
        # All tasks run at once, so each can keep to its share of the rate.
        .repartition(tasks, "photo_id")
        # New photos first, and those that will share shards together. Then in hash order, since a stretch of
        # deleted ones must not look like a source that is down.
        .sortWithinPartitions(F.col("status").isNotNull(), "group", F.xxhash64("photo_id"))
        .select("photo_id", "path")
    )


def _fetch(spark: SparkSession, release: Release, config: Config, retry: bool) -> tuple[Counter[str], str | None]:
    """How many photos ended with each status, and the signs of an outage if there are any."""
    source, store, tasks = config.source.photos, release.store, spark.sparkContext.defaultParallelism
    limits = config.photos.model_copy(update={rate: getattr(config.photos, rate) / tasks for rate in RATES})
    failures, began = store.unsettled / files.unique_name(), datetime.now(UTC)

    def paths_of(photo_ids: list[int]) -> list[str]:
        rows = _paths(parquet.release_tables(spark, release, "photos")["photos"], config)
        return [row.path for row in rows.where(F.col("photo_id").isin(photo_ids)).collect()] if photo_ids else []

    def fetch(batches: Iterator[pa.RecordBatch]) -> Counter[str]:
        wanted = (photo for batch in batches for photo in zip(*batch.to_pydict().values(), strict=True))
        return fetch_photos(wanted, source, limits, OutcomeWriter(store, source, limits.size, failures), known)

    def tried() -> int:
        written = (*files.parquet_files(store.photos(limits.size)), *files.parquet_files(failures))
        return sum(int(path.stem.rpartition("-")[2]) for path in written)

    def once_more(photo_ids: list[int]) -> Counter[str]:
        """On an executor, since the driver may not reach the source."""
        batches = [paths_of(photo_ids)] if photo_ids else []
        return run_tasks(spark, lambda paths: ask_again(paths, source, limits), batches)

    before = tried()
    known = paths_of(known_photos(release, config)) if before else []
    spark.sparkContext.setJobDescription("Fetching photos")
    with progress.step("Fetching photos", lambda: f"{tried() - before:,} tried") as step:
        statuses = stream_each_task(_lacking(spark, release, config, retry, tasks), fetch)
        step.detail = f"{statuses.total():,} tried"
        return statuses, settle(release, config, failures, began, once_more)


if __name__ == "__main__":
    from divshift.cli.main import run

    run(["photos", *sys.argv[1:]])
