"""Assigns labelled photos to partitions, and notes the unlabelled observations that meet their rules."""

from collections import Counter
from dataclasses import dataclass

import polars as pl
from pyspark.sql import SparkSession
from upath import UPath

from divshift.config import Config, Partition
from divshift.io import files
from divshift.jobs.building.conditions import check_names_differ, tested_files
from divshift.jobs.building.small_files import gather_small_files
from divshift.jobs.spark.frames import Shuffle, add_counts, one_task_each, read_frames
from divshift.jobs.spark.sizing import sized_for, task_count
from divshift.jobs.spark.tasks import spark_step
from divshift.store import Draft, own_files
from divshift.store.schemas import PARTITIONS, UNLABELLED
from divshift.udfs.building import partitions
from divshift.udfs.building.partitions import Rules
from divshift.udfs.building.quotas import draw_quotas, shortlist_quotas
from divshift.udfs.building.writing import PartitionedTable, write_task

OBSERVATIONS, PHOTOS = range(2)
# A species that would fill more than this share of a task is spread over all of them.
HEAVY_SHARE = 0.5


@dataclass(frozen=True)
class Assignment:
    """What the tasks do. A task has whole species, so that it can draw their quotas, but for the `heavy` ones."""

    draft: Draft
    rules: Rules
    config: Config
    has_photos: bool
    tasks: int
    heavy: list[int]

    @property
    def shuffle(self) -> Shuffle:
        species = pl.col("species_id")
        key = pl.when(species.is_in(self.heavy)).then(pl.col("observation_uuid").hash()).otherwise(species.hash())
        return Shuffle.by_key(key if self.heavy else species, self.tasks)

    def table(self, name: str) -> PartitionedTable:
        return PartitionedTable.of(self.draft, name, self.tasks)

    def read(self, item: tuple[int, int, UPath]) -> tuple[int, pl.DataFrame]:
        """Read the labelled rows of a file of either table. Those that are unlabelled are written at once."""
        table, number, path = item
        if table == PHOTOS:
            photos = files.read_parquet(path, ["photo_id", "observation_uuid", "species_id", "contested"])
            return table, photos.filter(~pl.col("contested"), pl.col("species_id").is_not_null()).drop("contested")
        rows = partitions.tested_rows(self.draft.table("observations"), path)
        rows = partitions.with_splits(rows, self.rules, self.config.split)
        partitions.write_unlabelled(self.table("unlabelled"), self.rules, rows.filter(~pl.col("labelled")), number)
        return table, rows.filter("labelled").drop("labelled")

    def assign(self, task: int, observations: pl.DataFrame, photos: pl.DataFrame) -> Counter[str]:
        members = partitions.with_photos(observations, photos, self.has_photos)
        if not self.heavy:
            return self._write(self._drawn(members), task)
        is_heavy = pl.col("species_id").is_in(self.heavy)
        samplers = partitions.samplers_of(self.rules)
        settled, shortlist = shortlist_quotas(members.filter(is_heavy), samplers, self.config.split.seed)
        write_task(self.draft.work / "shortlists", shortlist, task, **files.FOR_NEXT_STAGE)
        return self._write(pl.concat([self._drawn(members.filter(~is_heavy)), settled]), task)

    def assign_shortlisted(self, task: int, shortlist: pl.DataFrame) -> Counter[str]:
        return self._write(self._drawn(shortlist), self.tasks + task)

    def _drawn(self, members: pl.DataFrame) -> pl.DataFrame:
        return draw_quotas(members, partitions.samplers_of(self.rules), self.config.split.seed)

    def _write(self, members: pl.DataFrame, task: int) -> Counter[str]:
        return partitions.write_partitions(self.table("partitions"), self.rules, members, task)


def write_partitions(spark: SparkSession, config: Config, draft: Draft, has_photos: bool) -> dict[str, int]:
    """Returns each partition's number of photos."""
    rules = partitions.rule_columns(config.partitions)
    observations = own_files.count_rows(draft.table("observations"))
    tasks = task_count(spark, max(observations, own_files.count_rows(draft.table("photos"))))
    work = Assignment(draft, rules, config, has_photos, tasks, _heavy_species(draft, tasks))
    with spark_step(spark, "Assigning partitions"):
        with sized_for(spark, observations):
            tested = tested_files(spark, draft.table("observations"), rules, draft.work / "tested")
        paths = {OBSERVATIONS: tested, PHOTOS: own_files.parquet_files(draft.table("photos"))}
        items = [(table, number, path) for table in paths for number, path in enumerate(paths[table])]
        by_rule = add_counts(work.shuffle.regroup_tables(work.assign, one_task_each(spark, work.read, items)))
        if work.heavy:
            shortlists = draft.work / "shortlists"
            by_species = Shuffle.by_key("species_id", task_count(spark, own_files.count_rows(shortlists)))
            by_rule += add_counts(by_species.regroup(work.assign_shortlisted, read_frames(spark, shortlists)))
        for table in ("partitions", "unlabelled"):
            gather_small_files(spark, work.table(table))
        return finish_partitions(by_rule, config.partitions, config, draft)


def _heavy_species(draft: Draft, tasks: int) -> list[int]:
    if tasks == 1:
        return []
    species = own_files.read_table(draft.table("species"), ["species_id", "labelled"])
    labelled = pl.col("labelled")
    return species.filter(labelled > HEAVY_SHARE * labelled.sum() / tasks)["species_id"].to_list()


def finish_partitions(
    by_rule: Counter[str], rules: dict[str, Partition], config: Config, draft: Draft
) -> dict[str, int]:
    """Check the names, and give an empty table its columns. `by_rule` has the number of photos of each `rule/name`."""
    named = {tuple(key.split("/", 1)): size for key, size in by_rule.items()}
    fixed_names = [(name, name) for name, rule in rules.items() if not rule.each]
    check_names_differ([*fixed_names, *named])
    for table, schema in {"partitions": PARTITIONS, "unlabelled": UNLABELLED}.items():
        if not own_files.parquet_files(draft.table(table)):
            files.write_parquet(draft.table(table) / "name=none" / "schema.parquet", pl.DataFrame(schema=schema))
    sizes = {name: size for (_, name), size in named.items()}
    return {name: 0 for _, name in config.named_partitions()} | dict(sorted(sizes.items()))
