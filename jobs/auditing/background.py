"""Gives a lattice of points the region and the layers, by the joins that gave them to the observations."""

from collections.abc import Iterable, Iterator
from math import ceil

import numpy as np
import polars as pl
from pyspark.sql import SparkSession
from upath import UPath

from divshift.io import files
from divshift.jobs.building.polygons import with_polygons
from divshift.jobs.spark.sizing import task_count
from divshift.jobs.spark.tasks import spark_step
from divshift.query.database import Database
from divshift.udfs.building.writing import PartitionedTable, part_file, write_by_region, write_task
from divshift.udfs.layers.layers import Layers, with_values
from divshift.udfs.layers.polygons.joining import Joinable

POINTS_A_TASK = 200_000


def with_years(points: pl.DataFrame, database: Database) -> pl.DataFrame:
    """Drawn as the records' years are, so that a layer with a file for each year is the same on both sides."""
    years = database.frame("SELECT year::INT AS year, count(*) AS n FROM observations GROUP BY 1 ORDER BY 1")
    drawn = np.random.default_rng(0).choice(len(years), len(points), p=years["n"] / years["n"].sum())
    return points.with_columns(years["year"].gather(drawn))


def write_background(
    spark: SparkSession, points: pl.DataFrame, layers: Layers, joinables: list[Joinable], folder: UPath, work: UPath
) -> int:
    """Returns how many points lie in a kept region. One that would only snap to it is no part of its area."""
    columns = points.columns
    table = PartitionedTable(folder, "region", work / "small")

    def write(part: int, frames: Iterable[pl.DataFrame]) -> Iterator[int]:
        for rows in frames:
            inside = rows.filter(pl.col("region").is_in(layers.kept_codes), region_distance_m=0)
            if len(inside):
                write_by_region(table, with_values(inside, layers).select(*columns, "region", *layers.types), part)
            yield len(inside)

    with spark_step(spark, "Joining the background"):
        # The tasks take bands of latitude, as rasters are stored.
        tasks = task_count(spark, len(points), POINTS_A_TASK)
        bands = list(points.sort("latitude", descending=True).iter_slices(ceil(len(points) / tasks)))
        for number, band in enumerate(bands):
            write_task(work / "lattice", band, number, **files.FOR_NEXT_STAGE)
        parts = [part_file(work / "lattice", number) for number in range(len(bands))]
        return with_polygons(spark, parts, joinables, work / "polygons").mapPartitionsWithIndex(write).sum()
