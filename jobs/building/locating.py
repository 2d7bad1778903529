"""Gives each scanned observation its polygons, and keeps the distinct ones in kept regions."""

from collections import Counter
from dataclasses import dataclass

import polars as pl
from pyspark.sql import SparkSession
from upath import UPath

from divshift.config import Config
from divshift.io import files
from divshift.jobs.building.polygon_join import PolygonJoin
from divshift.jobs.building.scanning import Scan
from divshift.jobs.spark.frames import Shuffle, add_counts, one_task_each
from divshift.jobs.spark.session import shuffle_tasks
from divshift.jobs.spark.tasks import spark_step
from divshift.store import Draft, own_files
from divshift.udfs.building.observations import distinct_in_regions, with_roles
from divshift.udfs.building.writing import write_task
from divshift.udfs.layers.layers import Layers
from divshift.udfs.layers.polygons.joining import Joinable


@dataclass(frozen=True)
class Located:
    """The rows in `folder` are in a file for each task of `by_uuid`."""

    folder: UPath
    by_uuid: Shuffle
    rows: int
    dropped: Counter[str]


def locate(
    spark: SparkSession, scan: Scan, joinables: list[Joinable], layers: Layers, config: Config, draft: Draft
) -> Located:
    folder, work, kept_codes = draft.work / "located", draft.work / "polygons", layers.kept_codes

    def keep_distinct(task: int, rows: pl.DataFrame) -> Counter[str]:
        kept, dropped = distinct_in_regions(rows, kept_codes)
        write_task(folder, with_roles(kept, config), task, **files.FOR_NEXT_STAGE)
        return dropped

    with spark_step(spark, "Joining polygons"):
        join = PolygonJoin.of(own_files.parquet_files(scan.folder / "observations"), joinables, work)
        join.run(spark)
        by_uuid = Shuffle.by_key("observation_uuid", shuffle_tasks(spark))
        dropped = add_counts(by_uuid.regroup(keep_distinct, one_task_each(spark, join.located, range(len(join.parts)))))
    located = own_files.count_rows(folder)
    assert located + dropped.total() == scan.of("observations")["scanned"], "no row may go uncounted"
    return Located(folder, by_uuid, located, dropped)
