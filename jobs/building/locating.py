"""Gives each scanned observation its polygons, and keeps the distinct ones in kept regions."""

from collections import Counter
from dataclasses import dataclass

import polars as pl
from pyspark.sql import SparkSession
from upath import UPath

from divshift.io import files
from divshift.jobs.building.inputs import Inputs
from divshift.jobs.building.polygons import with_polygons
from divshift.jobs.building.scanning import Scan
from divshift.jobs.spark.frames import Shuffle, add_counts
from divshift.jobs.spark.sizing import task_count
from divshift.jobs.spark.tasks import spark_step
from divshift.store import Draft, own_files
from divshift.udfs.building.observations import distinct_in_regions, with_roles
from divshift.udfs.building.writing import write_task
from divshift.udfs.layers.polygons.joining import Joinable


@dataclass(frozen=True)
class Located:
    """The rows in `folder` are in a file for each task of `by_uuid`."""

    folder: UPath
    by_uuid: Shuffle
    rows: int
    dropped: Counter[str]


def locate(spark: SparkSession, scan: Scan, joinables: list[Joinable], inputs: Inputs, draft: Draft) -> Located:
    kept_codes = inputs.layers.kept_codes
    keeps_one_of_rivals = inputs.source.keeps_one_of_rivals
    split = inputs.config.split
    folder = draft.work / "located"
    scanned = scan.of("observations")["scanned"]
    by_uuid = Shuffle.by_key("observation_uuid", task_count(spark, scanned))

    def keep_distinct(task: int, rows: pl.DataFrame) -> Counter[str]:
        kept, dropped = distinct_in_regions(rows, kept_codes, keeps_one_of_rivals)
        write_task(folder, with_roles(kept, split), task, **files.FOR_NEXT_STAGE)
        return dropped

    with spark_step(spark, "Joining polygons"):
        parts = own_files.parquet_files(scan.folder / "observations")
        rows = with_polygons(spark, parts, joinables, draft.work / "polygons")
        dropped = add_counts(by_uuid.regroup(keep_distinct, rows))
    located = own_files.count_rows(folder)
    assert located + dropped.total() == scanned, "no row may go uncounted"
    return Located(folder, by_uuid, located, dropped)
