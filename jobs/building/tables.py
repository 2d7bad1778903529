"""The stages of a build that write its species, observations, photos and funnel."""

from collections import Counter
from dataclasses import dataclass
from functools import partial

import polars as pl
from pyspark import RDD
from pyspark.sql import SparkSession
from upath import UPath

from divshift import progress
from divshift.config import Config
from divshift.errors import InputError, Problems
from divshift.io import files
from divshift.jobs.building.locating import Located
from divshift.jobs.building.manifest import Facts
from divshift.jobs.building.reuse import OBSERVATION_TABLES
from divshift.jobs.building.scanning import Scan
from divshift.jobs.spark.frames import Shuffle, add_counts, read_frames
from divshift.jobs.spark.session import shuffle_tasks
from divshift.jobs.spark.tasks import spark_step
from divshift.store import Draft, Release, own_files
from divshift.store.schemas import FUNNEL
from divshift.udfs.building import observations, photo_rows
from divshift.udfs.building.writing import part_file, write_task
from divshift.udfs.layers.layers import Layers
from divshift.udfs.layers.polygons.locating import snapped_column
from divshift.udfs.sources.cleaning import REASONS


@dataclass(frozen=True)
class Written:
    rows: int
    nulls: dict[str, int]  # Of each layer.
    snapped: dict[str, int]  # Of each layer that snaps.
    from_gbif: int  # The rows that name their dataset there.


def write_species(spark: SparkSession, scan: Scan, located: Located, config: Config, draft: Draft) -> None:
    def write(task: int, tallies: pl.DataFrame) -> None:
        common = observations.common_species(tallies, own_files.read_table(scan.folder / "species"), config.filters)
        write_task(draft.table("species"), common, task)

    with spark_step(spark, "Counting species"):
        rows = read_frames(spark, located.folder, ["species_id", "labelled", "observed_on"])
        # There are only as many species as the clade has, however large the dump.
        Shuffle.by_key("species_id", 1).regroup(write, rows.map(observations.tally_species)).collect()


def _of_common_species(draft: Draft, located: pl.DataFrame) -> pl.DataFrame:
    return observations.without_rare_species(located, own_files.read_table(draft.table("species")))


def write_observations(
    spark: SparkSession, located: UPath, config: Config, names: list[str], layers: Layers | None, draft: Draft
) -> Written:
    """Those of species that are common enough, with the values of every layer. `names` are the layers' columns."""

    def kept(columns: list[str] | None = None) -> RDD[pl.DataFrame]:
        return read_frames(spark, located, columns).map(partial(_of_common_species, draft))

    def write_totals(task: int, tallies: pl.DataFrame) -> None:
        write_task(draft.work / "observers", observations.observer_totals(tallies), task)

    def write(task: int, rows: pl.DataFrame) -> Counter[str]:
        species = own_files.read_table(draft.table("species")).select("species_id", "species")
        rows = rows.join(species, on="species_id", how="left")
        rows = rows.join(own_files.read_table(draft.work / "observers"), on="observer_id", how="left")
        return observations.write_observations(draft.table("observations"), rows, task, config, names, layers)

    with spark_step(spark, "Sampling rasters"):
        tallies = kept(["observer_id", "species_id"]).map(observations.tally_observers)
        Shuffle.by_key("observer_id", shuffle_tasks(spark)).regroup(write_totals, tallies).collect()
        # Each task takes a band of latitudes, so that few of a raster's blocks are decoded by two.
        # The rows went to their files by hash, so one file is a fair sample.
        sample = files.read_parquet(own_files.parquet_files(located)[0], ["latitude"])["latitude"]
        values = add_counts(Shuffle.by_range(sample, shuffle_tasks(spark)).regroup(write, kept()))
    snapping = [layer.name for layer in (layers.polygons if layers else ()) if layer.snap_m]
    rows = values["observation_uuid"]
    nulls = {name: rows - values[name] for name in names}
    return Written(rows, nulls, {name: values[snapped_column(name)] for name in snapping}, values["gbif_dataset_key"])


def check_layers_have_values(layers: Layers, written: Written) -> None:
    problems = Problems()
    for layer in layers.others:
        with problems:
            if written.nulls[layer.name] == written.rows:
                raise InputError(
                    f"{layer.path}: the layer {layer.name} has a value at none of the {written.rows:,} kept points. "
                    "Check its path, crs and nodata, or leave it out."
                )
    problems.raise_any()


def write_photos(spark: SparkSession, scan: Scan, located: Located, config: Config, draft: Draft) -> dict[str, int]:
    """Returns what became of every row of the dump's photos."""

    def match(task: int, photos: pl.DataFrame) -> pl.DataFrame:
        owners = files.read_parquet(part_file(located.folder, task), photo_rows.OWNER_COLUMNS)
        return photo_rows.with_owners(photos, _of_common_species(draft, owners))

    def write(task: int, rows: pl.DataFrame) -> Counter[str]:
        kept, counts = photo_rows.distinct_and_licensed(rows, config.filters)
        write_task(draft.table("photos"), kept, task)
        return counts

    read = scan.of("photos")
    assert own_files.count_rows(scan.folder / "photos") == read["scanned"], "the scan must be whole"
    with spark_step(spark, "Matching photos"):
        matched = located.by_uuid.regroup(match, read_frames(spark, scan.folder / "photos"))
        counts = add_counts(Shuffle.by_key("photo_id", shuffle_tasks(spark)).regroup(write, matched))
    others = read["rows"] - read["malformed"] - counts.total()
    return {"malformed": read["malformed"], "observation_not_kept": others, **counts}


def write_funnel(funnel: Counter[str], draft: Draft) -> None:
    steps = [(step, reason, funnel[reason]) for step, reason in enumerate([*REASONS, "kept"], start=1)]
    assert sum(count for _, _, count in steps) == funnel["rows"], "the funnel must add up to the input"
    files.write_parquet(draft.table("funnel") / "funnel.parquet", pl.DataFrame(steps, FUNNEL, orient="row"))


def copy_observations(earlier: Release, draft: Draft) -> Facts:
    with progress.step(f"Copying the observations of release {earlier.name}"):
        for table in OBSERVATION_TABLES:
            own_files.copy_table(earlier.table(table), draft.table(table))
    return Facts.of(earlier)
