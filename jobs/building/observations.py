"""Writes a release's `species` and `observations`."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from math import ceil

import polars as pl
from pyspark import RDD
from pyspark.sql import SparkSession
from upath import UPath

from divshift.config import Filters
from divshift.errors import InputError, Problems
from divshift.io import files
from divshift.jobs.building.locating import Located
from divshift.jobs.building.scanning import Scan
from divshift.jobs.building.small_files import gather_small_files
from divshift.jobs.spark.frames import Shuffle, add_counts, read_frames
from divshift.jobs.spark.tasks import spark_step
from divshift.store import Draft, own_files
from divshift.udfs.building import observations
from divshift.udfs.building.observations import Events
from divshift.udfs.building.writing import PartitionedTable, write_task
from divshift.udfs.layers.layers import Layers
from divshift.udfs.layers.polygons.locating import snapped_column

# Every later task reads the totals of species and of observers, so they are kept in few files.
TASKS_A_FILE_OF_TOTALS = 16


@dataclass(frozen=True)
class Written:
    rows: int
    nulls: dict[str, int]  # Of each layer.
    snapped: dict[str, int]  # Of each layer that snaps.
    from_gbif: int  # The rows that name their dataset there.


def write_species(spark: SparkSession, scan: Scan, located: Located, filters: Filters, draft: Draft) -> None:
    """Write the species that are common enough."""
    names = scan.folder / "species"

    def write(task: int, tallies: pl.DataFrame) -> None:
        common = observations.common_species(tallies, own_files.read_table(names), filters)
        write_task(draft.table("species"), common, task)

    with spark_step(spark, "Counting species"):
        rows = read_frames(spark, located.folder, ["species_id", "labelled", "observed_on"])
        by_species = _for_totals("species_id", located.by_uuid.tasks)
        by_species.regroup(write, rows.map(observations.tally_species)).collect()


def of_common_species(draft: Draft, located: pl.DataFrame) -> pl.DataFrame:
    return observations.without_rare_species(located, own_files.read_table(draft.table("species"), ["species_id"]))


def write_observations(
    spark: SparkSession, located: UPath, events: Events, names: list[str], layers: Layers | None, draft: Draft
) -> Written:
    """Write those of species that are common enough, with every layer's values. `names` are the layers' columns."""
    parts = own_files.parquet_files(located)
    table = PartitionedTable.of(draft, "observations", len(parts))

    def kept(columns: list[str] | None = None) -> RDD[pl.DataFrame]:
        return read_frames(spark, located, columns).map(partial(of_common_species, draft))

    def write_totals(task: int, tallies: pl.DataFrame) -> None:
        write_task(draft.work / "observers", observations.observer_totals(tallies), task)

    def write(task: int, rows: pl.DataFrame) -> Counter[str]:
        species = own_files.read_table(draft.table("species"), ["species_id", "species"])
        observers = own_files.read_table(draft.work / "observers")
        rows = rows.join(species, on="species_id", how="left", maintain_order="left")
        rows = rows.join(observers, on="observer_id", how="left", maintain_order="left")
        return observations.write_observations(table, rows, task, events, names, layers)

    with spark_step(spark, "Sampling rasters"):
        tallies = kept(["observer_id", "species_id"]).map(observations.tally_observers)
        _for_totals("observer_id", len(parts)).regroup(write_totals, tallies).collect()
        # Each task takes a band of latitudes, so that few of a raster's blocks are decoded by two.
        # The rows went to their files by hash, so one file is a fair sample.
        sample = files.read_parquet(parts[0], ["latitude"])["latitude"]
        values = add_counts(Shuffle.by_range(sample, len(parts)).regroup(write, kept()))
        gather_small_files(spark, table)
    rows = values["observation_uuid"]
    nulls = {name: rows - values[name] for name in names}
    snapping = [layer.name for layer in layers.polygons if layer.snap_m] if layers else []
    snapped = {name: values[snapped_column(name)] for name in snapping}
    return Written(rows, nulls, snapped, values["gbif_dataset_key"])


def _for_totals(key: str, tasks: int) -> Shuffle:
    """Each task sends one row for a key, so even a key with most of the records is no burden."""
    return Shuffle.by_key(key, ceil(tasks / TASKS_A_FILE_OF_TOTALS))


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
