"""Gives each scanned observation its polygons, and keeps the distinct ones in kept regions."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import polars as pl
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from upath import UPath

from divshift.config import Config
from divshift.io import files
from divshift.jobs.spark import parquet
from divshift.jobs.spark.frames import Grouping, add_counts, forget_zips, one_task_each
from divshift.jobs.spark.session import shuffle_tasks
from divshift.jobs.spark.tasks import spark_step
from divshift.jobs.steps.polygon_join import POINTS, match_polygons
from divshift.jobs.steps.scan import Scan
from divshift.store import Draft
from divshift.udfs.building.observations import distinct_in_regions, with_roles
from divshift.udfs.building.writing import write_task
from divshift.udfs.layers.layers import Layers
from divshift.udfs.layers.polygons.joining import Joinable


@dataclass(frozen=True)
class Located:
    """The rows in `folder` are in a file for each task of `by_uuid`."""

    folder: UPath
    by_uuid: Grouping
    rows: int
    dropped: Counter[str]


def locate(
    spark: SparkSession, scan: Scan, joinables: list[Joinable], layers: Layers, config: Config, draft: Draft
) -> Located:
    paths, folder, answers = (
        files.parquet_files(scan.folder / "observations"),
        draft.work / "located",
        draft.work / "matches",
    )
    locators, kept_codes = [each.locator for each in joinables], layers.kept_codes

    def with_polygons(part: int) -> pl.DataFrame:
        rows = files.read_parquet(paths[part])
        for number, locator in enumerate(locators):
            none = pl.DataFrame(schema=dict.fromkeys(["_row", *(layer.name for layer in locator.layers)], pl.Int64))
            found = files.parquet_files(answers / f"_file={number}" / f"_part={part}")
            rows = locator.located(rows, pl.concat([none, *(files.read_parquet(path, none.columns) for path in found)]))
        return rows

    def keep_distinct(task: int, rows: pl.DataFrame) -> Counter[str]:
        kept, dropped = distinct_in_regions(rows, kept_codes)
        write_task(folder, with_roles(kept, config), task, **files.PASSING)
        return dropped

    with spark_step(spark, "Joining polygons"):
        matches = [
            _match(spark, paths, each, draft.work / "polygons" / str(number)).withColumn("_file", F.lit(number))
            for number, each in enumerate(joinables)
        ]
        together = reduce(lambda some, more: some.unionByName(more, allowMissingColumns=True), matches)
        parquet.write(together, answers, "_file", "_part")
        by_uuid = Grouping.by_key("observation_uuid", shuffle_tasks(spark))
        dropped = add_counts(by_uuid.regroup(keep_distinct, one_task_each(spark, with_polygons, range(len(paths)))))
    located = files.count_rows(folder)
    assert located + dropped.total() == scan.of("observations")["scanned"], "no row may go uncounted"
    return Located(folder, by_uuid, located, dropped)


def _match(spark: SparkSession, paths: list[UPath], joinable: Joinable, folder: UPath) -> DataFrame:
    """Sedona's answers for the points that one file's interiors leave in doubt."""
    locator = joinable.locator

    def doubtful(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        forget_zips()
        for part in (part for batch in batches for part in batch["id"].to_pylist()):
            points = locator.doubtful(files.read_parquet(paths[part], ["longitude", "latitude"]))
            yield from points.with_columns(_part=pl.lit(part, pl.Int64)).to_arrow().to_batches(10_000)

    for name, shapes in (("pieces", joinable.pieces), ("edges", joinable.edges)):
        files.write_parquet(folder / name / "all.parquet", shapes, **files.PASSING)
    points = spark.range(len(paths), numPartitions=len(paths)).mapInArrow(doubtful, POINTS)  # type: ignore[arg-type]
    return match_polygons(
        points, parquet.read(spark, folder / "pieces"), parquet.read(spark, folder / "edges"), locator
    )
