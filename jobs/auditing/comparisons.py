"""Decides what an audit compares: which subjects a release has, and at what grain."""

import re
from collections.abc import Iterator

import polars as pl

from divshift.config import Partition
from divshift.jobs.auditing.study_area import StudyArea
from divshift.query.database import Database
from divshift.stats.audit import subjects
from divshift.stats.audit.records import LAYER_M
from divshift.stats.audit.subjects import Subject
from divshift.udfs.building.observations import Events, during


def of_records(database: Database, events: Events) -> Iterator[Subject]:
    """Give the subjects that need no place: the times and the taxa."""
    years = database.frame("""
        SELECT year, count(*) AS records, min(observed_on) AS first, max(observed_on) AS last
        FROM observations WHERE year IS NOT NULL GROUP BY year ORDER BY year
    """)
    if len(years):
        first, last = subjects.period_of(years)
        yield from subjects.of_time(first, last, {name: during(spans) for name, spans in events.items()})
    if len(species := database.frame("SELECT species_id, family FROM species WHERE family IS NOT NULL")):
        yield subjects.of_taxa(species)


def of_area(area: StudyArea) -> Iterator[Subject]:
    background = area.background
    variables = area.variables
    cell_m = area.grid.cell_m
    if (regions := background["region"].n_unique()) > 1:
        yield subjects.of_regions(background, (area.km2 / regions) ** 0.5 * 1000)
    for column, (name, rule) in area.rules.items():
        words = set(re.findall(r"\w+", f"{rule.where} {rule.each}".lower()))
        grain_m = min((each.grain_m for each in variables if each.name.lower() in words), default=min(cell_m, LAYER_M))
        yield from subjects.of_partitions(background, name, _member(column, name, rule), grain_m)
    for variable in variables:
        yield subjects.of_layer(background, variable)


def _member(column: str, name: str, rule: Partition) -> pl.Expr:
    """Name the partition that a row is in, from the columns in which Spark tested the rule. It is "" for none."""
    meets = pl.lit(True) if rule.takes_all else pl.col(column)
    named = pl.col(f"{column}_name") if rule.each else pl.lit(name)
    return pl.when(meets).then(named).when(~meets).then(pl.lit(""))
