"""Packs a patch of rasters around each observation, for a model of places.

spark-submit jobs/patches.py --store STORE
"""

import sys
from collections import Counter
from functools import partial
from itertools import chain

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from upath import UPath

from divshift import identity
from divshift.config import Config
from divshift.errors import InputError
from divshift.io import files
from divshift.jobs.fetching.packing import groups_of, with_shards, write_pack
from divshift.jobs.spark import parquet, session
from divshift.jobs.spark.session import ROWS_PER_TASK, shuffle_tasks, sized_for, spark_session
from divshift.query import catalog
from divshift.store import Release, shards
from divshift.store.jobs import job
from divshift.store.patch_packs import note_patches, patches_folder
from divshift.udfs.layers.rasters import Raster
from divshift.udfs.photos.packing import write_shards
from divshift.udfs.photos.patches import attach_patches, describe_sources, source_files


def patches(release: Release, config: Config, spark: SparkSession | None = None) -> Counter[str]:
    """Counts the `photos`, which here are patches, and how many of them are `empty`. Nothing if they are there."""
    release.require_places("cutting patches")
    settings, sources = config.patches, describe_sources(config.patches)
    read = source_files(settings, sources)
    inputs = identity.contents(chain(*read.values()))
    folder = patches_folder(release, settings, {name: [inputs[str(path)] for path in read[name]] for name in read})
    with job(release.store, "patches") as this:
        this.note(release)
        counts = Counter[str]() if shards.finished_packs(folder) else _pack(release, config, sources, folder, spark)
        note_patches(release, settings, folder, inputs)
    return counts


def _pack(
    release: Release, config: Config, sources: dict[str, list[Raster]], folder: UPath, spark: SparkSession | None
) -> Counter[str]:
    settings = config.patches

    def with_patches(index: DataFrame) -> DataFrame:
        # Each task takes a band of latitudes, so that few of a raster's blocks are decoded by two.
        bands = index.repartitionByRange(shuffle_tasks(index.sparkSession), "latitude")
        neighbours = bands.sortWithinPartitions(F.floor(F.col("latitude") * 100), "longitude")
        rows = neighbours.mapInArrow(
            partial(attach_patches, settings, sources), "shard string, photo_id long, image binary"
        )
        return rows.repartition("shard").sortWithinPartitions("shard", F.xxhash64("photo_id"))

    with (
        spark_session(config, release.store, spark) as spark,
        sized_for(spark, release.manifest["rows"]["observations"], ROWS_PER_TASK),
        session.settings(spark, {"spark.sql.execution.arrow.maxRecordsPerBatch": 256}),
    ):
        tables = parquet.release_tables(spark, release, "observations", "partitions")
        number = F.expr(catalog.OBSERVATION_NUMBER["spark"]).alias("photo_id")
        size = F.lit(settings.size**2 * settings.bands).alias("bytes")
        places = (
            tables["observations"]
            .dropna(subset="latitude")
            .select(number, "observation_uuid", "longitude", "latitude", size)
        )
        members = tables["partitions"].select(number, "name", "split").distinct()
        pack = folder / files.unique_name()
        grouped = places.join(groups_of(members, release, config), "photo_id", "left").fillna({"group": "none"})
        plan = with_shards(grouped.withColumn("batch", F.lit(0)), config).drop("group")
        counts = write_pack(plan, pack, with_patches, partial(write_shards, pack))
    if counts["empty"] == counts["photos"] or counts["empty"] > settings.max_blank * counts["photos"]:
        files.remove_scratch(pack)
        raise InputError(
            f"{counts['empty']:,} of the {counts['photos']:,} observations have no patch. "
            f"Check patches.{'folder' if settings.folder else 'rasters'}, or raise patches.max_blank."
        )
    shards.finish_pack(pack)
    return counts


if __name__ == "__main__":
    from divshift.cli.main import run

    run(["patches", *sys.argv[1:]])
