"""Fetches the photos that the current release lacks, and packs them for training.

spark-submit jobs/photos.py --store STORE
"""

import sys
from collections import Counter
from collections.abc import Iterator

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from divshift import progress
from divshift.config import Config
from divshift.errors import InputError
from divshift.io import files
from divshift.jobs.spark import parquet
from divshift.jobs.spark.session import sized_for, spark_session
from divshift.jobs.spark.tasks import stream_each_task
from divshift.jobs.steps.pack import groups_of, pack_photos
from divshift.photos.statuses import Status
from divshift.store import Release
from divshift.udfs.photos.fetch import fetch_photos

PHOTOS_PER_TASK = 400_000
FEW_PHOTOS = 1_000_000  # For the JVM, which only plans where they go.
RATES = ("max_per_second", "max_per_second_on_hosts")


def photos(release: Release, config: Config, retry: bool = False, spark: SparkSession | None = None) -> Counter[str]:
    """Returns how many of the photos asked for in this run ended with each status."""
    source = config.source.photos
    is_http = source.startswith(("http://", "https://"))
    if not is_http and not files.locate(source).is_dir():
        raise InputError(f"{source}: there is no such folder of photos. Correct it with --set source.photos=...")
    count = release.manifest["rows"]["photos"]
    with (
        spark_session(config, release.store, spark, brief=count < FEW_PHOTOS) as spark,
        sized_for(spark, count, PHOTOS_PER_TASK),
    ):
        tasks = spark.sparkContext.defaultParallelism
        # Looking in a folder again costs nothing, and the file may have been put there since.
        lacking = _lacking(spark, release, config, retry or not is_http, tasks)
        statuses = _fetch(lacking, release, config, tasks)
        pack_photos(spark, release, config)
    return statuses


def _lacking(spark: SparkSession, release: Release, config: Config, retry: bool, tasks: int) -> DataFrame:
    """The `photo_id` and `path` of each photo that is worth asking for."""
    tables, size = parquet.release_tables(spark, release, "photos", "downloads", "partitions"), config.photos.size
    worth_asking = F.col("status") != Status.OK.value
    if not retry:
        passing = F.col("status").isin(Status.UNAVAILABLE.value, Status.GIVEN_UP.value, Status.NOT_ALLOWED.value)
        worth_asking &= passing | (F.col("source") != config.source.photos)
    tried = tables["downloads"].where(F.col("size") == size)
    in_bucket = F.concat_ws("", F.lit("photos/"), F.col("photo_id").cast("string"), F.lit(f"/{size}."), "extension")
    path = F.col("path") if "path" in tables["photos"].columns else in_bucket
    if "url" in tables["photos"].columns:
        # An iNaturalist photo, which has an extension, is looked for in the bucket unless its own host is listed.
        listed = F.lower(F.regexp_extract("url", "://([^/]*)", 1)).isin([host.lower() for host in config.photos.hosts])
        sized = F.regexp_replace("url", r"/\w+(\.\w+)(\?.*)?$", f"/{size}$1")
        path = F.when(F.col("extension").isNull(), F.col("url")).when(listed, sized).otherwise(in_bucket)
    return (
        tables["photos"]
        .join(tried, "photo_id", "left")
        .where(F.col("status").isNull() | worth_asking)
        .join(groups_of(tables["partitions"], release, config), "photo_id", "left")
        # All tasks run at once, so each can keep to its share of the rate.
        .repartition(tasks, "photo_id")
        # New photos first, and those that will share shards together. Then in hash order, since a stretch of
        # deleted ones must not look like a source that is down.
        .sortWithinPartitions(F.col("status").isNotNull(), "group", F.xxhash64("photo_id"))
        .select("photo_id", path.alias("path"))
    )


def _fetch(lacking: DataFrame, release: Release, config: Config, tasks: int) -> Counter[str]:
    source, store = config.source.photos, release.store
    limits = config.photos.model_copy(update={rate: getattr(config.photos, rate) / tasks for rate in RATES})

    def fetch(batches: Iterator[pa.RecordBatch]) -> Counter[str]:
        wanted = (photo for batch in batches for photo in zip(*batch.to_pydict().values(), strict=True))
        return fetch_photos(wanted, source, limits, store)

    def tried() -> int:
        return sum(int(path.stem.rpartition("-")[2]) for path in files.parquet_files(store.photos(limits.size)))

    before = tried()
    lacking.sparkSession.sparkContext.setJobDescription("Fetching photos")
    with progress.step("Fetching photos", lambda: f"{tried() - before:,} tried") as step:
        statuses = stream_each_task(lacking, fetch)
        step.detail = f"{statuses.total():,} tried"
    return statuses


if __name__ == "__main__":
    from divshift.cli.main import main

    main(["photos", *sys.argv[1:]])
