"""From the observations that meet each rule to the table `partitions`."""

from collections import Counter
from collections.abc import Mapping

import polars as pl
from upath import UPath

from divshift.config import BlocksSampler, Config, Partition
from divshift.io import files
from divshift.store.schemas import PARTITIONS, UNLABELLED
from divshift.udfs.building.quotas import columns_to_thin_by, draw_quotas
from divshift.udfs.building.splits import SPLITS, grid_cell, split_of
from divshift.udfs.building.writing import part_folder, write_part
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


def tested_rows(observations: UPath, answers: UPath, columns: list[str] = DRAWN_BY) -> pl.DataFrame:
    """A file of Spark's answers names each row by its place. This adds the row's `region` and other columns."""
    found, where = [], ("region", "file_name")
    for (region, name), rows in (
        files.read_parquet(answers).partition_by(*where, as_dict=True, include_key=False).items()
    ):
        stored = files.read_parquet(part_folder(observations, "region", region) / name, columns)
        own = rows.with_columns(region=pl.lit(region, pl.Categorical)).drop("row_index")
        found.append(stored[rows["row_index"]].hstack(own))
    return pl.concat(found)


def with_splits(observations: pl.DataFrame, config: Config) -> pl.DataFrame:
    """Each rule's column says whether a row meets it. Put the row's split there instead, or null."""

    def split(rule: Partition) -> pl.Series:
        if isinstance(rule.sampler, BlocksSampler):
            return split_of(observations, grid_cell(rule.sampler), config.split)
        return own

    own, rules = observations["split"].cast(SPLITS), rule_columns(config.partitions)
    splits = {column: pl.when(rule.takes_all or column).then(split(rule)) for column, (_, rule) in rules.items()}
    unused = {"region", "split", "latitude", "longitude"} - {
        *columns_to_thin_by(rule.sampler for _, rule in rules.values())
    }
    return observations.with_columns(**splits).drop(unused)


def members(observations: pl.DataFrame, photos: pl.DataFrame, has_photos: bool, config: Config) -> pl.DataFrame:
    """A row for each photo, with its split under each rule. Both tables hold the same whole species.

    Where the source has no photos at all, each observation stands for one.
    """
    photos = photos.drop("species_id")
    rows = observations.join(photos, "observation_uuid", "inner" if has_photos else "left", maintain_order="left")
    samplers = {column: rule.sampler for column, (_, rule) in rule_columns(config.partitions).items()}
    return draw_quotas(rows, samplers, config.split.seed)


def write_partitions(folder: UPath, rules: Rules, photos: pl.DataFrame, task: int) -> Counter[str]:
    """Counts the photos of each `rule/name`."""
    return _write_members(folder, rules, photos.drop_nulls("species_id"), list(PARTITIONS), str(task))


def write_unlabelled(folder: UPath, rules: Rules, observations: pl.DataFrame, task: str) -> None:
    """A sampler that picks among a species' photos takes none of these."""
    whole = {column: each for column, each in rules.items() if isinstance(each[1].sampler, BlocksSampler | None)}
    _write_members(folder, whole, observations, list(UNLABELLED), task)


def _write_members(folder: UPath, rules: Rules, rows: pl.DataFrame, columns: list[str], task: str) -> Counter[str]:
    """Each rule has a column of splits, null where a row is no member. One with `each` has names in `<column>_name`."""
    sizes = Counter[str]()
    for column, (pattern, rule) in rules.items():
        name = pl.col(f"{column}_name") if rule.each else pl.lit(pattern)
        members = rows.with_columns(split=column, name=name).select(*columns, "name")
        members = members.drop_nulls(["split", "name"]).cast({"split": pl.String})
        for part in members.partition_by("name") if rule.each else filter(len, [members]):
            write_part(folder, "name", part["name"][0], f"{task}{column}", part.drop("name"))
            sizes[f"{pattern}/{part['name'][0]}"] += len(part)
    return sizes
