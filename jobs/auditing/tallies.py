"""Counts the records in each class of each subject. What comes back to the driver does not grow with the dump."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl
from pyspark.sql import SparkSession
from upath import UPath

from divshift.earth.space import Floats
from divshift.io import files
from divshift.jobs.auditing.study_area import StudyArea
from divshift.jobs.building.conditions import tested_files
from divshift.jobs.spark.frames import Shuffle, one_task_each
from divshift.jobs.spark.sizing import task_count
from divshift.jobs.spark.tasks import spark_step
from divshift.stats.audit import observers, shares
from divshift.stats.audit.records import COLUMNS, PARTY, VISIT, placed_within
from divshift.stats.audit.subjects import Subject
from divshift.store import Release, own_files
from divshift.udfs.audit.area import with_cells
from divshift.udfs.building.partitions import tested_rows
from divshift.udfs.building.writing import write_task

SAMPLED_RECORDS = 300_000
DRAWS = 1 << 32

Counts = tuple[list[Floats], Counter[int]]


@dataclass(frozen=True)
class Tallies:
    sums: list[Floats]  # For each subject.
    by_climate: Floats | None
    turnout: Counter[int]
    visits: pl.DataFrame  # A sample in random order, with one record of each visit to each cell.


def tally_records(
    spark: SparkSession, release: Release, area: StudyArea, subjects: Sequence[Subject], work: UPath
) -> Tallies:
    table = release.table("observations")
    rows = release.manifest["rows"]["observations"]
    grid = area.grid
    layers = [each.name for each in area.variables]
    counted = [*subjects, area.climates.subject] if area.climates else list(subjects)
    cells = pl.concat([area.background["cell"], area.visited["cell"]]).unique()
    in_area = pl.col("cell").is_in(cells.implode())
    finest_grain_m = min((each.grain_m for each in area.variables), default=grid.cell_m)
    is_placed = placed_within(finest_grain_m)
    # A visit's number is a hash, so its last bits draw whole visits at random.
    sampled_share = SAMPLED_RECORDS / rows
    is_drawn = (VISIT % DRAWS).lt(sampled_share * DRAWS)

    def code(tested: UPath) -> pl.DataFrame:
        records = with_cells(tested_rows(table, tested, [*COLUMNS, *layers]), grid)
        records = records.with_columns(pl.when(in_area).then("cell"))
        drawn = records.filter(is_placed, is_drawn).cast({"region": pl.String})
        drawn = drawn.select("cell", "longitude", "latitude", "region", *layers, _visit=VISIT, _party=PARTY)
        write_task(work / "visits", drawn, tested.stem, **files.FOR_NEXT_STAGE)
        return shares.coded(records, counted)

    def count(task: int, codes: pl.DataFrame) -> Counts:
        return shares.tally(codes, counted), observers.tally_turnout(codes)

    with spark_step(spark, "Comparing records with the background"):
        codes = one_task_each(spark, code, tested_files(spark, table, area.rules, work / "observations"))
        sums, turnout = Shuffle.by_key("party", task_count(spark, rows)).regroup(count, codes).reduce(_added)
    by_climate = sums.pop()[0] if area.climates else None
    return Tallies(sums, by_climate, turnout, _one_a_visit(own_files.read_table(work / "visits")))


def _added(first: Counts, second: Counts) -> Counts:
    first_sums, first_turnout = first
    second_sums, second_turnout = second
    sums = [ours + theirs for ours, theirs in zip(first_sums, second_sums, strict=True)]
    return sums, first_turnout + second_turnout


def _one_a_visit(records: pl.DataFrame) -> pl.DataFrame:
    shuffled = records.sort(pl.struct("_visit", "longitude", "latitude").hash())
    return shuffled.unique(["_visit", "cell"], keep="first").sort(pl.struct("_visit", "cell").hash())
