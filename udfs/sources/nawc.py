"""Reads the published DivShift-NAWC table, which has a row for each photo."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import polars as pl
from upath import UPath

from divshift.config import Config
from divshift.config_file import config_from, read_preset
from divshift.errors import InputError, some
from divshift.tables import values
from divshift.tables.delimited import Column, column_names, read_table
from divshift.udfs.sources.licences import licences
from divshift.udfs.sources.scan import ScanPlan, output_of, write_all
from divshift.udfs.sources.source import FinishedSource, RunTasks, split_column

NAMES = read_preset("nawc.published")
SPLIT_COLUMNS: dict[str, str] = NAMES["partitions"] | {
    code: f"{state}_socioeco" for state, code in NAMES["regions"].items()
}
COLUMNS = {
    "photo_id": Column(values.INTEGER, may_be_blank=False),
    "observation_uuid": Column(values.UUID, may_be_blank=False),
    "observer_id": Column(values.INTEGER),
    "state_name": Column(values.TEXT, may_be_blank=False),
    "latitude": Column(values.LATITUDE, may_be_blank=False),
    "longitude": Column(values.LONGITUDE, may_be_blank=False),
    "taxon_id": Column(values.INTEGER, may_be_blank=False),
    "name": Column(values.TEXT),
    "quality_grade": Column(values.GRADE),
    "observed_on": Column(values.DATE),
    "supervised": Column(values.FLAG),
    "human_footprint": Column(values.NUMBER),
    "l2_ecoregion": Column(values.TEXT),
    "land_use": Column(values.TEXT),
    "license": Column(values.TEXT),
    "positional_accuracy": Column(values.NUMBER, may_be_absent=True),
    **dict.fromkeys(SPLIT_COLUMNS.values(), Column(values.SPLIT, may_be_absent=True)),
}


def published_config(table: UPath, images: UPath, overrides: Sequence[str]) -> Config:
    """Return the preset, with the published table as the source of everything."""
    layers = {name: {"path": str(table), "field": column} for name, column in NAMES["layers"].items()}
    own = {"source": {"dump": str(table), "photos": str(images)}, "regions": {"path": str(table)}, "layers": layers}
    return config_from(read_preset("nawc"), own, overrides, str(table))


@dataclass(frozen=True)
class PublishedTable(FinishedSource):
    path: UPath

    def check(self, thorough: bool = False) -> list[str]:
        if not self.partitions():
            raise InputError(
                f"{self.path}: it has no split column ({some(SPLIT_COLUMNS.values())}). Give the whole table."
            )
        return []

    def partitions(self) -> list[str]:
        header = column_names(self.path, [name for name, column in COLUMNS.items() if not column.may_be_absent])
        return [name for name, column in SPLIT_COLUMNS.items() if column in header]

    def files(self) -> list[UPath]:
        return [self.path]

    def scan(self, plan: ScanPlan, run: RunTasks) -> Counter[str]:
        counts = run(partial(_convert, plan, self.partitions()), [self.path])
        if not counts["photos.rows"]:
            raise InputError(f"{self.path}: there is a header but no rows. Download it again.")
        return counts


def _convert(plan: ScanPlan, partitions: list[str], path: UPath) -> Counter[str]:
    blocks = read_table(path, COLUMNS, plan.source)
    outputs = (output_of("photos", replace(block, rows=_rename(block.rows, partitions))) for block in blocks)
    return write_all(plan, "photos", outputs, "table")


def _rename(rows: pl.DataFrame, partitions: list[str]) -> pl.DataFrame:
    state = pl.col("state_name").str.to_lowercase().str.replace_all(r"[ -]", "_")
    splits = [pl.col(SPLIT_COLUMNS[name]).cast(pl.String).replace("not_eligible", None) for name in partitions]
    accuracy = pl.col("positional_accuracy") if "positional_accuracy" in rows.columns else pl.lit(None, pl.Float64)
    labelled_name = pl.when("supervised").then("name")
    return rows.select(
        "photo_id",
        pl.col("observation_uuid").str.to_lowercase(),
        "observer_id",
        "latitude",
        "longitude",
        "taxon_id",
        "observed_on",
        pl.col("quality_grade").cast(pl.String),
        licences(rows["license"]),
        positional_accuracy=accuracy,
        label=labelled_name,
        species=labelled_name,
        genus=pl.col("name").str.extract(r"^(\S+)"),
        family=pl.lit(None, pl.String),
        extension=pl.lit("png"),
        attribution=pl.format("iNaturalist user {}", "observer_id"),
        region=state.replace(NAMES["regions"]),
        path=pl.format("{}/{}/{}.png", state, pl.col("photo_id").cast(pl.String).str.head(3), "photo_id"),
        **NAMES["layers"],
        **{split_column(number): split for number, split in enumerate(splits)},
    ).with_columns(pl.col("land_use").str.strip_suffix(".0"))
