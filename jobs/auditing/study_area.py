"""Surveys a release's study area: its cells, which of them have been visited, and what lies in it."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np
import polars as pl
from pyspark.sql import SparkSession
from upath import UPath

from divshift.config import Config
from divshift.errors import InputError
from divshift.io.threads import in_background
from divshift.jobs.auditing.background import with_years, write_background
from divshift.jobs.auditing.usable_layers import UsableLayers
from divshift.jobs.building.conditions import rules_of_places, tested_files
from divshift.jobs.spark.frames import Shuffle, read_frames
from divshift.jobs.spark.sizing import task_count
from divshift.jobs.spark.tasks import spark_step
from divshift.query.database import Database
from divshift.stats.audit import cells
from divshift.stats.audit.climate import Climates
from divshift.stats.audit.records import COLUMNS
from divshift.stats.audit.subjects import Variable
from divshift.store import Release
from divshift.udfs.audit.area import Area, AroundRecords, WithinRegions, with_cells
from divshift.udfs.building.partitions import Rules, tested_rows
from divshift.udfs.layers.grid import Grid
from divshift.udfs.layers.polygons.joining import Cut

RECORDS_A_CELL = 8
LEAST_CELLS = 20
MOST_CELLS = 4000


@dataclass(frozen=True)
class StudyArea:
    grid: Grid
    outline: pl.DataFrame
    visited: pl.DataFrame  # The counts of each cell that has records.
    background: pl.DataFrame  # With a column for each of the `rules`.
    km2_each: float
    rules: Rules
    variables: list[Variable]
    climates: Climates | None

    @property
    def km2(self) -> float:
        return len(self.background) * self.km2_each


def survey_area(
    spark: SparkSession, database: Database, config: Config, usable: UsableLayers, cut: Cut, folder: UPath
) -> StudyArea:
    """Also writes `background` into the audit's folder."""
    layers = usable.layers
    table = folder / "background"
    work = folder / "work"
    joinables = in_background(Cut.joinables, cut)
    wanted = np.clip(database.manifest["rows"]["observations"] / RECORDS_A_CELL, LEAST_CELLS, MOST_CELLS)
    area: Area = (
        WithinRegions(cut.outline, layers.regions.snap_m, wanted, config.audit.cell_km)
        if usable.is_bounded
        else AroundRecords(database, wanted, config.audit.cell_km)
    )
    visited = _count_visits(spark, database.release, area.grid)
    lattice = area.lattice(visited["cell"].to_numpy(), config.audit.points)
    if not write_background(spark, with_years(lattice.points, database), layers, joinables.result(), table, work):
        raise InputError(f"{config.regions.path}: no lattice point falls in so thin an area. Raise audit.points.")

    rules = rules_of_places(spark, config, layers.types, with_regions=usable.is_bounded)
    tested = tested_files(spark, table, rules, work / "background")
    place = ["cell", "longitude", "latitude"]
    background = pl.concat(tested_rows(table, path, [*place, *layers.types]) for path in tested).sort(place)
    variables = [Variable.of(background[each.name], each.grain_m, area.grid.cell_m, config) for each in layers.others]
    of_climate = [each for each in variables if any(fnmatchcase(each.name, name) for name in config.audit.climate)]
    climates = Climates.of(background, of_climate)
    return StudyArea(area.grid, area.outline(), visited, background, lattice.km2_each, rules, variables, climates)


def _count_visits(spark: SparkSession, release: Release, grid: Grid) -> pl.DataFrame:
    def sightings(records: pl.DataFrame) -> pl.DataFrame:
        return cells.sightings(with_cells(records, grid), grid.cell_m)

    with spark_step(spark, "Counting visits"):
        seen = read_frames(spark, release.table("observations"), COLUMNS).map(sightings)
        by_cell = Shuffle.by_key("cell", task_count(spark, release.manifest["rows"]["observations"]))
        return pl.concat(by_cell.regroup(lambda _, rows: cells.count_cells(rows), seen).collect())
