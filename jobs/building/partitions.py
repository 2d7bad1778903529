"""Assigns labelled photos to partitions, and notes the unlabelled observations that meet their rules."""

from collections import Counter

import polars as pl
from pyspark.sql import SparkSession
from upath import UPath

from divshift.config import Config, Partition
from divshift.io import files
from divshift.jobs.building.conditions import check_names_differ, tested_files
from divshift.jobs.spark.frames import Shuffle, add_counts, one_task_each
from divshift.jobs.spark.session import shuffle_tasks
from divshift.jobs.spark.tasks import spark_step
from divshift.store import Draft, own_files
from divshift.store.schemas import PARTITIONS, UNLABELLED
from divshift.udfs.building import partitions


def write_partitions(spark: SparkSession, config: Config, draft: Draft, has_photos: bool) -> dict[str, int]:
    """Returns each partition's number of photos."""
    tested, rules = draft.work / "tested", partitions.rule_columns(config.partitions)

    def write(task: int, observations: pl.DataFrame, photos: pl.DataFrame) -> Counter[str]:
        members = partitions.members(observations, photos, has_photos, config)
        return partitions.write_partitions(draft.table("partitions"), rules, members, task)

    def read(path: UPath) -> tuple[int, pl.DataFrame]:
        if path.parent == tested:
            rows = partitions.with_splits(partitions.tested_rows(draft.table("observations"), path), config)
            partitions.write_unlabelled(draft.table("unlabelled"), rules, rows.filter(~pl.col("labelled")), path.stem)
            return 0, rows.filter("labelled").drop("labelled")
        photos = files.read_parquet(path, ["photo_id", "observation_uuid", "species_id", "contested"])
        return 1, photos.filter(~pl.col("contested"), pl.col("species_id").is_not_null()).drop("contested")

    with spark_step(spark, "Assigning partitions"):
        by_rule = Counter[str]()
        if paths := tested_files(spark, draft.table("observations"), rules, tested):
            both = one_task_each(spark, read, paths + own_files.parquet_files(draft.table("photos")))
            by_rule = add_counts(Shuffle.by_key("species_id", shuffle_tasks(spark)).regroup_tables(write, both))
        return finish_partitions(by_rule, config.partitions, config, draft)


def finish_partitions(
    by_rule: Counter[str], rules: dict[str, Partition], config: Config, draft: Draft
) -> dict[str, int]:
    """`by_rule` has the number of photos of each `rule/name`."""
    named = {tuple(key.split("/", 1)): size for key, size in by_rule.items()}
    check_names_differ([*((name, name) for name, rule in rules.items() if not rule.each), *named])
    sizes = {name: size for (_, name), size in named.items()}
    if not own_files.parquet_files(unlabelled := draft.table("unlabelled")):
        files.write_parquet(unlabelled / "name=none" / "schema.parquet", pl.DataFrame(schema=UNLABELLED))
    if not sizes:
        files.write_parquet(draft.table("partitions") / "name=none" / "schema.parquet", pl.DataFrame(schema=PARTITIONS))
    return {name: 0 for _, name in config.named_partitions()} | dict(sorted(sizes.items()))
