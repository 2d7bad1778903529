"""Packs fetched photos into shards.

Photos that are in the same partitions and the same split share shards. An epoch over one partition then
reads only its own photos, while all the partitions together take one copy.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F
from upath import UPath

from divshift.config import Config
from divshift.io import files
from divshift.jobs.spark import parquet
from divshift.jobs.spark.session import settings, sized_for
from divshift.jobs.spark.tasks import COUNTS, add_up, counts_batch, spark_step
from divshift.store import Release, shards
from divshift.udfs.photos.packing import attach_images, write_shards

BYTES_PER_TASK = 512 << 20


def pack_photos(spark: SparkSession, release: Release, config: Config) -> int:
    """Pack the photos that are in a partition and in no shard yet. Returns their number."""
    size = config.photos.size
    folder = release.shards / size
    tables = parquet.release_tables(spark, release, "downloads", "partitions")
    fetched = tables["downloads"].where((F.col("size") == size) & (F.col("status") == "ok"))
    for earlier in shards.finished_packs(folder):
        fetched = fetched.join(parquet.read(spark, earlier / "index"), "photo_id", "left_anti")
    plan = plan_shards(tables["partitions"], fetched.select("photo_id", "file", "bytes"), release, config, "inner")

    def with_images(index: DataFrame) -> DataFrame:
        by_file = index.select("shard", "photo_id", "file").repartition("file").sortWithinPartitions("file")
        schema = "shard string, photo_id long, file string, image binary"
        return by_file.mapInArrow(partial(attach_images, release.store.photos(size)), schema)

    pack = folder / files.unique_name()
    if packed := write_pack(plan, pack, with_images)["photos"]:
        shards.finish_pack(pack)
    return packed


def write_pack(plan: DataFrame, pack: UPath, with_images: Callable[[DataFrame], DataFrame]) -> Counter[str]:
    """Write the plan as the pack's index, and then its shards. The caller marks it as finished."""

    def write(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        yield counts_batch(write_shards(pack, batches))

    spark, counted = plan.sparkSession, parquet.Counted()
    with spark_step(spark, "Packing shards") as step:
        parquet.write(counted.watch(plan, photos=F.count("*"), bytes=F.sum("bytes")), pack / "index")
        if not counted.counts["photos"]:
            files.remove(pack)
            return Counter()
        small_batches = settings(spark, {"spark.sql.execution.arrow.maxRecordsPerBatch": 256})
        with sized_for(spark, counted.counts["bytes"], BYTES_PER_TASK), small_batches:
            rows = with_images(parquet.read(spark, pack / "index")).repartition("shard")
            written = add_up(rows.sortWithinPartitions("shard", F.xxhash64("photo_id")).mapInArrow(write, COUNTS))  # type: ignore[arg-type]
        step.detail = f"{written['photos']:,} in {written['shards']:,} shards"
    return written


def plan_shards(partitions: DataFrame, items: DataFrame, release: Release, config: Config, how: str) -> DataFrame:
    """Give each item, which has `photo_id` and `bytes`, a `shard`. `how` joins the items to their partitions."""
    names = release.manifest["partitions"]
    sharing = [name for name in names if (rule := config.partition_rule(name)) and rule.keeps_split]
    grouped = items.join(_groups(partitions, sharing), "photo_id", how).fillna({"group": "none"})
    return grouped.select(_shard(config.photos.shard_megabytes * 1e6).alias("shard"), *items.columns)


def _groups(partitions: DataFrame, sharing: list[str]) -> DataFrame:
    """Name each photo's combination of memberships. Baselines are left out, since they cut across all."""
    membership = F.when(F.col("name").isin(sharing), F.xxhash64("name", "split")).otherwise(0)
    return partitions.groupBy("photo_id").agg(F.hex(F.bit_xor(membership)).alias("group"))


def _shard(shard_bytes: float) -> Column:
    """Cut each group, in hash order, into shards of even size."""
    group = Window.partitionBy("group").orderBy(F.xxhash64("photo_id"), "photo_id")
    before = F.sum("bytes").over(group.rowsBetween(Window.unboundedPreceding, 0)) - F.col("bytes")
    total = F.sum("bytes").over(group.rowsBetween(Window.unboundedPreceding, Window.unboundedFollowing))
    number = F.floor(before / total * F.greatest(F.round(total / shard_bytes), F.lit(1)))
    return F.concat_ws("-", "group", number.cast("string"))
