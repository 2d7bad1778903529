"""Decides which columns, partitions and settings of a release can be shared without placing a record too closely."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import polars as pl

from divshift.config import BlocksSampler, Config, Partition, Regions
from divshift.earth.space import COORDINATES, RADIUS_M
from divshift.errors import InputError
from divshift.query.database import Database
from divshift.query.partitions import check_columns
from divshift.store import own_files

# About the cell within which iNaturalist hides a threatened species.
GRAIN_KM = 20.0
# All else is left out, since a layer's values or a source's own columns can give a place away.
ALWAYS_SHARED = [
    *("observation_uuid", "observer_id", "observed_on", "year", "weekday", "quality_grade", "taxon_id", "species_id"),
    *("species", "labelled", "observer_observations", "outing", "split", "gbif_dataset_key"),
]

_KM_A_DEGREE = pl.lit(RADIUS_M / 1000).radians()
_HEIGHT_KM = (pl.col("north") - pl.col("south")) * _KM_A_DEGREE
_WIDTH_KM = (pl.col("east") - pl.col("west")) * _KM_A_DEGREE * pl.col("south").radians().cos()
_BOX = "min(latitude) AS south, max(latitude) AS north, min(longitude) AS west, max(longitude) AS east"


@dataclass(frozen=True)
class Disclosure:
    columns: list[str]  # Those of `observations` that are shared.
    hidden: set[str]  # The others, in lower case.
    left_out: set[str]  # The partitions that would place their records.

    @classmethod
    def of(cls, database: Database, config: Config, groups: Sequence[str], grain_km: float) -> Self:
        if config.split.by == "cell" and config.split.cell_km < grain_km:
            raise InputError(
                f"{database.release.folder}: its splits are by cells of {config.split.cell_km:g} km, which would hint "
                f"at each record's cell. Build with larger ones, or allow it with --grain-km {config.split.cell_km:g}."
            )
        columns = _shared_columns(database, config, groups, grain_km)
        every_column = database.frame("SELECT lower(column_name) FROM (DESCRIBE observations)").to_series()
        hidden = set(every_column) - {name.lower() for name in columns}
        return cls(columns, hidden, _placing_partitions(database, config, hidden, grain_km))


def words_of(rule: Partition) -> set[str]:
    """Give every word of a rule, among which are the columns that it reads."""
    return set(re.findall(r"\w+", f"{rule.where} {rule.each}".lower()))


def _shared_columns(database: Database, config: Config, groups: Sequence[str], grain_km: float) -> list[str]:
    check_columns(database, groups, "--group")
    study = config.study
    if placing := [name for name in (*groups, *study.group_by) if name in COORDINATES]:
        raise InputError(f"A shared store has no coordinates, so it cannot group by {placing[0]}. Leave that out.")
    layers = [name for name in (study.land_use_layer, study.ecoregion_layer) if name in database.manifest["layers"]]
    columns = [*ALWAYS_SHARED, *config.events, *layers, *groups]
    if not _has_a_small_region(database, config.regions, grain_km):
        columns.append("region")
    if unasked := [name for name in study.group_by if name not in columns]:
        raise InputError(
            f"study.group_by needs {unasked[0]}, whose values may place a record. "
            f"If they may be known, add --group {unasked[0]}."
        )
    return columns


def _has_a_small_region(database: Database, regions: Regions, grain_km: float) -> bool:
    """A region's name places its records within it."""
    outline = database.release.table("outline")
    if not (regions.field and own_files.parquet_files(outline)):
        return False
    longitude, latitude = map(pl.col, COORDINATES)
    corners = own_files.read_table(outline).group_by("region")
    boxes = corners.agg(south=latitude.min(), north=latitude.max(), west=longitude.min(), east=longitude.max())
    return boxes.select((pl.max_horizontal(_HEIGHT_KM, _WIDTH_KM) < grain_km).any()).item()


def _placing_partitions(database: Database, config: Config, hidden: set[str], grain_km: float) -> set[str]:
    """Find those of small blocks, and those whose rule reads a hidden column and whose records lie close together."""
    tables = [table for table in ("partitions", "unlabelled") if table in database.tables]
    members = " UNION ALL ".join(f"SELECT name, observation_uuid FROM {table}" for table in tables)
    boxes = database.frame(
        f"SELECT name, {_BOX} FROM ({members}) JOIN observations USING (observation_uuid) GROUP BY 1"
    )
    narrow = set(boxes.filter(pl.min_horizontal(_HEIGHT_KM, _WIDTH_KM) < grain_km)["name"])

    def is_placing(name: str) -> bool:
        if (rule := config.partition_rule(name)) is None:
            return False
        if isinstance(rule.sampler, BlocksSampler) and rule.sampler.cell_km < grain_km:
            return True
        # An empty partition of a hidden region would still tell its name.
        is_confined = name in narrow or (bool(rule.each) and name not in boxes["name"])
        return is_confined and bool(words_of(rule) & hidden)

    return set(filter(is_placing, {*database.manifest["partitions"], *boxes["name"]}))
