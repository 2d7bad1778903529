"""Packs fetched photos into shards.

Photos that are in the same partitions and the same split share shards. An epoch over one partition then
reads only its own photos, while all the partitions together take one copy.
"""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from divshift import files, shards
from divshift.config import Config
from divshift.jobs import parquet
from divshift.jobs.session import settings, sized_for
from divshift.jobs.tasks import COUNTS, add_up, counts_batch, spark_step
from divshift.store import Release
from divshift.udfs.packing import attach_images, write_shards

BYTES_PER_TASK = 512 << 20


def pack_photos(spark: SparkSession, release: Release, config: Config) -> int:
    """Pack the photos that are in a partition and in no shard yet. Returns their number."""
    size = config.photos.size
    folder = release.store.shards(release.name, size)
    tables = parquet.release_tables(spark, release, "downloads", "partitions")
    fetched = tables["downloads"].where((F.col("size") == size) & (F.col("status") == "ok"))
    for earlier in shards.finished_packs(folder):
        fetched = fetched.join(parquet.read(spark, earlier / "index"), "photo_id", "left_anti")
    sharing = [
        name for name in release.manifest["partitions"] if (rule := config.partition_rule(name)) and rule.keeps_split
    ]

    pack = folder / files.unique_name()
    with spark_step(spark, "Packing shards") as step:
        counted = parquet.Counted()
        plan = _plan(_groups(tables["partitions"], sharing), fetched, config.photos.shard_megabytes * 1e6)
        parquet.write(counted.watch(plan, photos=F.count("*"), bytes=F.sum("bytes")), pack / "index")
        if not counted.counts["photos"]:
            files.remove(pack)
            return 0

        def write(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            yield counts_batch(write_shards(pack, batches))

        index = parquet.read(spark, pack / "index").select("shard", "photo_id", "file")
        schema = "shard string, photo_id long, file string, image binary"
        small_batches = settings(spark, {"spark.sql.execution.arrow.maxRecordsPerBatch": 256})
        with sized_for(spark, counted.counts["bytes"], BYTES_PER_TASK), small_batches:
            written = add_up(
                index.repartition("file")
                .sortWithinPartitions("file")
                .mapInArrow(partial(attach_images, release.store.photos(size)), schema)
                .repartition("shard")
                .sortWithinPartitions("shard", F.xxhash64("photo_id"))
                .mapInArrow(write, COUNTS)  # type: ignore[arg-type]
            )
        shards.finish_pack(pack)
        step.detail = f"{written['photos']:,} photos in {written['shards']:,} shards"
    return written["photos"]


def _groups(partitions: DataFrame, sharing: list[str]) -> DataFrame:
    """Name each photo's combination of memberships. Baselines are left out, since they cut across all."""
    membership = F.when(F.col("name").isin(sharing), F.xxhash64("name", "split")).otherwise(0)
    return partitions.groupBy("photo_id").agg(F.hex(F.bit_xor(membership)).alias("group"))


def _plan(groups: DataFrame, fetched: DataFrame, shard_bytes: float) -> DataFrame:
    """Cut each group, in hash order, into shards of even size."""
    group = Window.partitionBy("group").orderBy(F.xxhash64("photo_id"), "photo_id")
    before = F.sum("bytes").over(group.rowsBetween(Window.unboundedPreceding, 0)) - F.col("bytes")
    total = F.sum("bytes").over(group.rowsBetween(Window.unboundedPreceding, Window.unboundedFollowing))
    number = F.floor(before / total * F.greatest(F.round(total / shard_bytes), F.lit(1)))
    shard = F.concat_ws("-", "group", number.cast("string"))
    return groups.join(fetched, "photo_id", "inner").select(shard.alias("shard"), "photo_id", "file", "bytes")
