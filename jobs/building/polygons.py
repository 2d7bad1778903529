"""Gives points the codes of their polygons. Tasks settle the easy points, and Sedona joins the doubtful ones."""

from functools import partial, reduce

import polars as pl
from pyspark import RDD
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from upath import UPath

from divshift.earth.space import COORDINATES
from divshift.io import files
from divshift.jobs.building.polygon_join import join_polygons
from divshift.jobs.spark import parquet
from divshift.jobs.spark.frames import one_task_each
from divshift.jobs.spark.sizing import sized_for
from divshift.store import own_files
from divshift.udfs.building.writing import part_file, write_task
from divshift.udfs.layers.polygons.joining import Joinable
from divshift.udfs.layers.polygons.locating import Locator, boxes_around, merge_boxes

# A point costs Sedona about as much as this many rows cost any other stage.
ROWS_A_POINT = 3


def with_polygons(spark: SparkSession, parts: list[UPath], joinables: list[Joinable], work: UPath) -> RDD[pl.DataFrame]:
    """Give a frame for each file of points, with each polygon layer's codes. `work` is a folder for the stage."""
    locators = [joinable.locator(number) for number, joinable in enumerate(joinables)]
    of_files = [work / f"file-{number}" for number in range(len(joinables))]

    def settle(part: int) -> list[pl.DataFrame]:
        points = files.read_parquet(parts[part], COORDINATES)
        codes, doubtful = zip(*(locator.settle(points) for locator in locators), strict=True)
        write_task(work / "settled", pl.concat(codes, how="horizontal"), part, **files.FOR_NEXT_STAGE)
        for folder, rows in zip(of_files, doubtful, strict=True):
            write_task(folder / "points", rows.with_columns(part=part), part, **files.FOR_NEXT_STAGE)
        return [boxes_around(rows) for rows in doubtful]

    def located(part: int) -> pl.DataFrame:
        found = [files.read_parquet(path) for path in own_files.parquet_files(work / "joined" / f"part={part}")]
        joined = pl.concat(found) if found else None
        codes = files.read_parquet(part_file(work / "settled", part))
        columns = [column for locator in locators for column in locator.located(codes, joined)]
        return files.read_parquet(parts[part]).hstack(columns)

    numbers = range(len(parts))
    boxes = one_task_each(spark, settle, numbers).reduce(lambda ours, theirs: list(map(merge_boxes, ours, theirs)))
    if doubtful := sum(own_files.count_rows(folder / "points") for folder in of_files):
        with sized_for(spark, doubtful * ROWS_A_POINT):
            joins = [
                _joined(spark, joinable.near(around), locator, folder)
                for joinable, around, locator, folder in zip(joinables, boxes, locators, of_files, strict=True)
                if len(around)
            ]
            joined = reduce(partial(DataFrame.unionByName, allowMissingColumns=True), joins)
            parquet.write(joined.repartition("part"), work / "joined", "part")
    return one_task_each(spark, located, numbers)


def _joined(spark: SparkSession, shapes: Joinable, locator: Locator, folder: UPath) -> DataFrame:
    def in_spark(rows: pl.DataFrame, name: str) -> DataFrame:
        codes = {column: layer.name for column, layer in locator.layers.items()}
        write_task(folder / name, rows.select(wkb="_wkb", **codes), 0, **files.FOR_NEXT_STAGE)
        return parquet.read(spark, folder / name).select(F.expr("ST_GeomFromWKB(wkb)").alias(name), *codes)

    edges = in_spark(shapes.edges, "edge") if len(shapes.edges) else None
    return join_polygons(
        parquet.read(spark, folder / "points"), in_spark(shapes.pieces, "piece"), edges, locator.snap_m
    )
