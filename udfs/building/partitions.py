"""From the observations that meet each rule to the tables `partitions` and `unlabelled`."""

from collections import Counter
from collections.abc import Iterator, Mapping

import polars as pl
from upath import UPath

from divshift.config import BlocksSampler, Partition, Split
from divshift.io import files
from divshift.store.schemas import PARTITIONS, UNLABELLED
from divshift.udfs.building.quotas import Samplers, columns_to_thin_by
from divshift.udfs.building.splits import SPLITS, grid_cell, split_of
from divshift.udfs.building.writing import PartitionedTable, part_folder
from divshift.udfs.sources.source import split_column

Rules = Mapping[str, tuple[str, Partition]]  # Each rule's pattern and itself, by its `split_column`.
DRAWN_BY = [
    "observation_uuid",
    "labelled",
    "species_id",
    "observer_id",
    "observed_on",
    "split",
    "latitude",
    "longitude",
]


def rule_columns(partitions: dict[str, Partition]) -> Rules:
    return {split_column(index): entry for index, entry in enumerate(partitions.items())}


def samplers_of(rules: Rules) -> Samplers:
    return {column: rule.sampler for column, (_, rule) in rules.items()}


def tested_rows(observations: UPath, tested: UPath, columns: list[str] = DRAWN_BY) -> pl.DataFrame:
    """Read a file in which Spark has tested the rules, and add the `region` and other columns of the rows it names."""
    found = []
    by_file = files.read_parquet(tested).partition_by("region", "file_name", as_dict=True, include_key=False)
    for (region, name), rows in by_file.items():
        stored = files.read_parquet(part_folder(observations, "region", region) / name, columns)
        own = rows.with_columns(region=pl.lit(region, pl.Categorical)).drop("row_index")
        found.append(stored[rows["row_index"]].hstack(own))
    return pl.concat(found)


def with_splits(observations: pl.DataFrame, rules: Rules, splitting: Split) -> pl.DataFrame:
    """Each rule's column says whether a row meets it. Put the row's split there instead, or null."""
    own_split = observations["split"].cast(SPLITS)

    def split(rule: Partition) -> pl.Series:
        if isinstance(rule.sampler, BlocksSampler):
            return split_of(observations, grid_cell(rule.sampler), splitting)
        return own_split

    splits = {column: pl.when(rule.takes_all or column).then(split(rule)) for column, (_, rule) in rules.items()}
    unused = {"region", "split", "latitude", "longitude"} - {*columns_to_thin_by(samplers_of(rules).values())}
    return observations.with_columns(**splits).drop(unused)


def with_photos(observations: pl.DataFrame, photos: pl.DataFrame, has_photos: bool) -> pl.DataFrame:
    """Give a row for each photo. Where the source has no photos at all, each observation stands for one."""
    photos = photos.drop("species_id")
    return observations.join(photos, "observation_uuid", "inner" if has_photos else "left", maintain_order="left")


def write_partitions(table: PartitionedTable, rules: Rules, photos: pl.DataFrame, task: int) -> Counter[str]:
    """Returns the number of photos of each `rule/name`."""
    return _write_members(table, rules, photos.drop_nulls("species_id"), list(PARTITIONS), task)


def write_unlabelled(table: PartitionedTable, rules: Rules, observations: pl.DataFrame, task: int) -> None:
    """A sampler that picks among a species' photos takes none of these."""
    whole = {column: each for column, each in rules.items() if isinstance(each[1].sampler, BlocksSampler | None)}
    _write_members(table, whole, observations, list(UNLABELLED), task)


def _write_members(
    table: PartitionedTable, rules: Rules, rows: pl.DataFrame, columns: list[str], task: int
) -> Counter[str]:
    """Each rule has a column of splits, null where a row is no member. One with `each` has names in `<column>_name`."""
    sizes = Counter[str]()

    def pieces() -> Iterator[tuple[str, pl.DataFrame]]:
        for column, (pattern, rule) in rules.items():
            name = pl.col(f"{column}_name") if rule.each else pl.lit(pattern)
            members = rows.with_columns(split=column, name=name).select(*columns, "name")
            members = members.drop_nulls(["split", "name"]).cast({"split": pl.String})
            for piece in members.partition_by("name") if rule.each else filter(len, [members]):
                sizes[f"{pattern}/{piece['name'][0]}"] += len(piece)
                yield piece["name"][0], piece.drop("name")

    table.write(pieces(), task)
    return sizes
