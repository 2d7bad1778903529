"""Packs a patch of rasters around each observation, for a model of places.

divshift submit MASTER -- patches --store STORE
"""

import sys
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import chain

import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql import functions as F
from upath import UPath

from divshift import identity
from divshift.config import Config
from divshift.errors import InputError
from divshift.io import files
from divshift.jobs.fetching.plans import planning, runs_of, write_plan
from divshift.jobs.spark import parquet, session
from divshift.jobs.spark.session import spark_session
from divshift.jobs.spark.sizing import sized_for
from divshift.jobs.spark.tasks import spark_step, stream_each_task
from divshift.photos.packing import BATCH_BYTES, Packer
from divshift.query import catalog
from divshift.store import Release, shards
from divshift.store.jobs import job
from divshift.store.patch_packs import note_patches, patches_folder
from divshift.udfs.layers.rasters import Raster
from divshift.udfs.photos.patches import attach_patches, describe_sources, source_files

BATCHES_A_FILE = 100


def patches(release: Release, config: Config, spark: SparkSession | None = None) -> Counter[str]:
    """Counts the `photos`, which here are patches, and how many of them are `empty`. Nothing if they are there."""
    release.require_places("cutting patches")
    settings = config.patches
    sources = describe_sources(settings)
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
    packer = Packer(release.store, folder / files.unique_name(), config.photos.shard_megabytes)
    scratch = release.store.unsettled / files.unique_name()
    patch_bytes = settings.size**2 * settings.bands

    def pack(batches: Iterator[pa.RecordBatch]) -> Counter[str]:
        return sum((packer.pack_images(*run) for run in runs_of("batch", batches)), Counter[str]())

    _plan(release, config, BATCH_BYTES // patch_bytes + 1, scratch / "batches")
    with (
        spark_session(config.spark, release.store, spark) as spark,
        sized_for(spark, release.manifest["rows"]["observations"] * patch_bytes, BATCH_BYTES) as tasks,
        session.settings(spark, {"spark.sql.execution.arrow.maxRecordsPerBatch": 256}),
        spark_step(spark, "Packing shards") as step,
    ):
        # Each task takes a band of latitudes, so that few of a raster's blocks are decoded by two.
        bands = parquet.read(spark, scratch / "batches").repartitionByRange(tasks, "latitude")
        neighbours = bands.sortWithinPartitions(F.floor(F.col("latitude") * 100), "longitude")
        schema = "batch long, `group` string, photo_id long, image binary"
        cut = neighbours.mapInArrow(partial(attach_patches, settings, sources), schema)
        counts = stream_each_task(cut.repartition("batch").sortWithinPartitions("batch"), pack)
        step.detail = f"{counts['photos']:,} in {counts['shards']:,} shards"
    files.remove_scratch(scratch)
    if counts["empty"] == counts["photos"] or counts["empty"] > settings.max_blank * counts["photos"]:
        files.remove_scratch(packer.pack)
        raise InputError(
            f"{counts['empty']:,} of the {counts['photos']:,} observations have no patch. "
            f"Check patches.{'folder' if settings.folder else 'rasters'}, or raise patches.max_blank."
        )
    shards.finish_pack(packer.pack)
    return counts


def _plan(release: Release, config: Config, per_batch: int, folder: UPath) -> None:
    """Write each observation's place, group and batch. A batch is a random sample of few groups."""
    number = catalog.OBSERVATION_NUMBER["duckdb"]
    with planning(release, config, key=number) as connection:
        rows = connection.sql(f"""
            SELECT photo_id, observation_uuid, longitude, latitude, coalesce("group", 'none') AS "group",
                (row_number() OVER (ORDER BY "group", photo_id) - 1) // {per_batch} AS batch,
                batch // {BATCHES_A_FILE} AS file
            FROM (SELECT {number} AS photo_id, * FROM observations) LEFT JOIN groups USING (photo_id)
            WHERE latitude IS NOT NULL ORDER BY batch
        """)
        if not write_plan(rows, "file", folder):
            raise InputError(f"{release.folder}: none of its observations has a place, so none can have a patch.")


if __name__ == "__main__":
    from divshift.cli.main import run

    run(["patches", *sys.argv[1:]])
