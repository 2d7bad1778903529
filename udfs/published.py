"""Reads the published DivShift-NAWC table, which has a row for each photo."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain

import polars as pl
from upath import UPath

from divshift import files, values
from divshift.config import Config, Source
from divshift.config_file import config_from, read_preset
from divshift.delimited import Column, column_names, read_table
from divshift.errors import InputError, some
from divshift.schemas import MALFORMED
from divshift.udfs.scan import check_malformed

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
BLOCKS_PER_FILE = 32


def published_config(table: UPath, images: UPath, overrides: Sequence[str]) -> Config:
    """The preset, with the table as the source of everything."""
    layers = {name: {"path": str(table), "field": column} for name, column in NAMES["layers"].items()}
    own = {"source": {"dump": str(table), "photos": str(images)}, "regions": {"path": str(table)}, "layers": layers}
    return config_from(read_preset("nawc"), own, overrides, str(table))


def partitions_in(table: UPath) -> list[str]:
    """Check the header, and name the partitions whose split columns it has."""
    header = column_names(table, [name for name, column in COLUMNS.items() if not column.may_be_absent])
    if not (found := [name for name, column in SPLIT_COLUMNS.items() if column in header]):
        raise InputError(f"{table}: it has no split column ({some(SPLIT_COLUMNS.values())}). Give the whole table.")
    return found


def convert(source: Source, rows_folder: UPath, malformed_folder: UPath, table: UPath) -> Counter[str]:
    """Write the table as Parquet, with a column `_split_<n>` for the nth of its partitions."""
    counts, waiting, malformed = Counter[str](), list[pl.DataFrame](), [pl.DataFrame(schema=MALFORMED)]
    partitions = partitions_in(table)
    for number, parsed in enumerate(chain(read_table(table, COLUMNS, source.date_order), [None])):
        if parsed:
            counts.update(rows=len(parsed.rows) + len(parsed.malformed), malformed=len(parsed.malformed))
            waiting.append(_rename(parsed.rows, partitions))
            malformed.append(parsed.malformed)
        if waiting and (parsed is None or len(waiting) == BLOCKS_PER_FILE):
            files.write_parquet(rows_folder / f"{number}.parquet", pl.concat(waiting), compression="snappy")
            waiting = []
    check_malformed(str(table), counts, source.max_malformed, pl.concat(malformed))
    if counts["rows"] == counts["malformed"]:
        raise InputError(f"{table}: there is a header but no rows. Download it again.")
    files.write_parquet(malformed_folder / "malformed.parquet", pl.concat(malformed))
    return counts


def _rename(rows: pl.DataFrame, partitions: list[str]) -> pl.DataFrame:
    state = pl.col("state_name").str.to_lowercase().str.replace_all(r"[ -]", "_")
    splits = [pl.col(SPLIT_COLUMNS[name]).cast(pl.String).replace("not_eligible", None) for name in partitions]
    accuracy = pl.col("positional_accuracy") if "positional_accuracy" in rows.columns else pl.lit(None, pl.Float64)
    return rows.select(
        "photo_id",
        pl.col("observation_uuid").str.to_lowercase(),
        *("observer_id", "latitude", "longitude", "taxon_id", "observed_on"),
        pl.col("quality_grade").cast(pl.String),
        pl.col("license").str.to_uppercase(),
        positional_accuracy=accuracy,
        **dict.fromkeys(["label", "species"], pl.when("supervised").then("name")),
        genus=pl.col("name").str.extract(r"^(\S+)"),
        family=pl.lit(None, pl.String),
        extension=pl.lit("png"),
        attribution=pl.format("iNaturalist user {}", "observer_id"),
        region=state.replace(NAMES["regions"]),
        path=pl.format("{}/{}/{}.png", state, pl.col("photo_id").cast(pl.String).str.head(3), "photo_id"),
        **NAMES["layers"],
        **{f"_split_{number}": split for number, split in enumerate(splits)},
    ).with_columns(pl.col("land_use").str.strip_suffix(".0"))
