"""Packs fetched photos into shards.

Photos that are in the same partitions and the same split share shards. An epoch over one partition then
reads only its own photos, while all the partitions together take one copy. A later release leaves a photo where it
is for as long as it belongs there.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial, reduce

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F
from upath import UPath

from divshift.config import Config
from divshift.io import files
from divshift.jobs.spark import parquet
from divshift.jobs.spark.session import sized_for
from divshift.jobs.spark.tasks import spark_step, stream_each_task
from divshift.store import Release, shards
from divshift.udfs.photos.packing import pack_batches

BYTES_PER_TASK = 256 << 20
# An earlier shard serves while this percentage of its photos belong in it. Each shard has its own limit in the range,
# so that they do not all wear out in one month.
LEAST_FULL = (50, 80)

Writer = Callable[[Iterable[pa.RecordBatch]], Counter[str]]


def pack_photos(spark: SparkSession, release: Release, config: Config) -> None:
    """Find or make a shard for each photo that is in a partition and in none of this release's shards yet."""
    size, root = config.photos.size, release.store.shards
    tables = parquet.release_tables(spark, release, "downloads", "partitions")
    fetched = tables["downloads"].where((F.col("size") == size) & (F.col("status") == "ok"))
    for earlier in shards.finished_packs(release.shards / size):
        fetched = fetched.join(parquet.read(spark, earlier / "index"), "photo_id", "left_anti")
    photos = fetched.select("photo_id", "file", "bytes", "tried_at")
    photos = photos.join(groups_of(tables["partitions"], release, config), "photo_id", "inner")
    pack = release.shards / size / files.unique_name()

    def planned(rows: DataFrame) -> DataFrame:
        return with_shards(_in_batches(rows), config).withColumn("pack", F.lit(shards.pack_name(root, pack)))

    if (lent := _lent_index(spark, release, size)) is None:
        plan = planned(photos)
    else:
        borrowed = _still_serving(lent, photos)
        plan = planned(photos.join(borrowed, "photo_id", "left_anti")).unionByName(borrowed, allowMissingColumns=True)

    def by_batch(index: DataFrame) -> DataFrame:
        return (
            index.dropna(subset="batch")
            .repartitionByRange("batch")
            .sortWithinPartitions("batch", F.xxhash64("photo_id"))
        )

    index = plan.select("photo_id", "bytes", "pack", "shard", "shard_photos", "file", "batch")
    if write_pack(index, pack, by_batch, partial(pack_batches, release.store.photos(size), pack))["planned"]:
        shards.finish_pack(pack)


def write_pack(plan: DataFrame, pack: UPath, arrange: Callable[[DataFrame], DataFrame], write: Writer) -> Counter[str]:
    """Save the plan as the pack's index, and give its arranged rows to `write`. The caller marks it as finished."""
    spark, counted = plan.sparkSession, parquet.Counted()
    with spark_step(spark, "Packing shards") as step:
        own_bytes = F.sum(F.when(F.col("batch").isNotNull(), F.col("bytes")))
        parquet.write(counted.watch(plan, planned=F.count("*"), bytes=own_bytes), pack / "index")
        if not (planned := counted.counts["planned"]):
            files.remove_scratch(pack)
            return Counter()
        with sized_for(spark, counted.counts["bytes"] or 0, BYTES_PER_TASK):
            written = stream_each_task(arrange(parquet.read(spark, pack / "index")), write)
        step.detail = f"{written['photos']:,} in {written['shards']:,} shards"
        if borrowed := planned - written["photos"]:
            step.detail += f", and {borrowed:,} stay in earlier ones"
    return written + Counter(planned=planned)


def groups_of(partitions: DataFrame, release: Release, config: Config) -> DataFrame:
    """Name each photo's combination of memberships. Baselines are left out, since they cut across all."""
    sharing = config.keeping_splits(release.manifest["partitions"])
    membership = F.when(F.col("name").isin(sharing), F.xxhash64("name", "split")).otherwise(0)
    return partitions.groupBy("photo_id").agg(F.hex(F.bit_xor(membership)).alias("group"))


def with_shards(items: DataFrame, config: Config) -> DataFrame:
    """Cut each `group` of each `batch`, in hash order, into shards of even `bytes`."""
    ordered = Window.partitionBy("group", "batch").orderBy(F.xxhash64("photo_id"), "photo_id")
    before = F.sum("bytes").over(ordered.rowsBetween(Window.unboundedPreceding, 0)) - F.col("bytes")
    total = F.sum("bytes").over(ordered.rowsBetween(Window.unboundedPreceding, Window.unboundedFollowing))
    number = F.floor(before / total * F.greatest(F.round(total / (config.photos.shard_megabytes * 1e6)), F.lit(1)))
    named = items.withColumn("shard", F.concat_ws("-", "group", F.col("batch").cast("string"), number.cast("string")))
    return named.withColumn("shard_photos", _count_by("group", "batch", "shard"))


def _in_batches(photos: DataFrame) -> DataFrame:
    """A batch is some files that were fetched one after another. One task packs it, so no image is shuffled."""
    sizes = photos.groupBy("file").agg(F.sum("bytes").alias("bytes"), F.min("tried_at").alias("began"))
    # There is a row for every 64 MB of photos, which one task can order. With no key at all, Spark would warn.
    earlier = Window.partitionBy(F.col("bytes") < 0).orderBy("began", "file")
    batches = sizes.select("file", F.floor(F.sum("bytes").over(earlier) / BYTES_PER_TASK).alias("batch"))
    return photos.join(batches.hint("broadcast"), "file", "inner")


def _lent_index(spark: SparkSession, release: Release, size: str) -> DataFrame | None:
    """Where the newest other release that has shards keeps each photo."""
    for other in reversed(release.store.releases()):
        if other.shards != release.shards and (packs := shards.finished_packs(other.shards / size)):
            return reduce(DataFrame.union, (_whole_index(spark, release.store.shards, pack) for pack in packs))
    return None


def _whole_index(spark: SparkSession, root: UPath, pack: UPath) -> DataFrame:
    index = parquet.read(spark, pack / "index")
    if "pack" not in index.columns:  # Format 1 borrowed nothing.
        index = index.withColumns({"pack": F.lit(shards.pack_name(root, pack)), "shard_photos": _count_by("shard")})
    return index.select("photo_id", "bytes", "pack", "shard", "shard_photos")


def _still_serving(lent: DataFrame, photos: DataFrame) -> DataFrame:
    """The rows of an index whose photo is still in its shard's group, and whose shard is still full enough."""
    belonging = lent.withColumn("group", F.substring_index("shard", "-", 1)).join(
        photos, ["photo_id", "bytes", "group"], "left_semi"
    )
    # Two runs of `photos` at once may both have packed a photo.
    place = F.row_number().over(Window.partitionBy("photo_id").orderBy("pack", "shard"))
    once = belonging.withColumn("place", place).where("place = 1")
    least, most = LEAST_FULL
    percent = F.pmod(F.xxhash64("shard"), F.lit(most - least)) + least
    full = _count_by("pack", "shard") * 100 >= percent * F.col("shard_photos")
    return once.withColumn("full", full).where("full").select(lent.columns)


def _count_by(*columns: str) -> Column:
    return F.count("*").over(Window.partitionBy(*columns))
