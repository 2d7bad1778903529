"""The stages of a build. Each is one Spark action: it reads Parquet, transforms it and writes Parquet."""

from collections import Counter
from dataclasses import dataclass
from functools import partial

import polars as pl
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from divshift import progress
from divshift.config import Config, Partition
from divshift.errors import InputError, Problems
from divshift.io import files
from divshift.jobs.spark import parquet
from divshift.jobs.spark.tasks import for_each_task, run_tasks, spark_step
from divshift.jobs.steps import observations as transforms
from divshift.jobs.steps.manifest import Facts
from divshift.jobs.steps.partitions import check_names_differ, memberships, rule_columns
from divshift.jobs.steps.polygon_join import join_polygons
from divshift.jobs.steps.reuse import OBSERVATION_TABLES
from divshift.jobs.steps.scan import Scan
from divshift.store import Draft, Release
from divshift.store.schemas import FUNNEL, PARTITIONS
from divshift.udfs import writing
from divshift.udfs.layers.layers import Layers
from divshift.udfs.layers.polygons.joining import Cut
from divshift.udfs.sources.cleaning import GBIF_KEYS, REASONS


@dataclass(frozen=True)
class Located:
    rows: int
    dropped: Counter[str]


@dataclass(frozen=True)
class Written:
    rows: int
    nulls: dict[str, int]  # Of each layer.
    snapped: dict[str, int]  # Of each layer that snaps.


def locate(spark: SparkSession, scan: Scan, cut: Cut, layers: Layers, draft: Draft) -> Located:
    """Join the polygons, and keep the distinct observations in kept regions."""
    with spark_step(spark, "Joining polygons"):
        for name, shapes in (("pieces", cut.pieces), ("edges", cut.edges)):
            files.write_parquet(draft.work / name / "all.parquet", shapes, compression="uncompressed")
        add_planes = partial(writing.write_with_planes, draft.work / "points", layers.polygons)
        run_tasks(spark, add_planes, files.parquet_files(scan.folder / "observations"))
        points, pieces, edges = (parquet.read(spark, draft.work / name) for name in ("points", "pieces", "edges"))
        joined = join_polygons(points, pieces, edges, layers.polygons)
        inside = F.coalesce(F.col("region").isin(layers.kept_codes), F.lit(False))
        keep, counted = inside & (F.col("_copy") == 1), parquet.Counted()
        joined = counted.watch(joined, outside_regions=F.count_if(~inside), duplicate=F.count_if(inside & ~keep))
        parquet.write(joined.where(keep).drop("_copy"), draft.work / "located")
    located = files.count_rows(draft.work / "located")
    assert located + sum(counted.counts.values()) == scan.of("observations")["scanned"], "no row may go uncounted"
    return Located(located, Counter(counted.counts))


def write_species(spark: SparkSession, scan: Scan, config: Config, draft: Draft) -> None:
    with spark_step(spark, "Counting species"):
        located, names = (parquet.read(spark, draft.work / "located"), parquet.read(spark, scan.folder / "species"))
        parquet.write(transforms.common_species(located, names, config.filters), draft.table("species"))


def write_observations(spark: SparkSession, config: Config, layers: Layers, draft: Draft) -> Written:
    """Those of species that are common enough, with every layer's values."""
    with spark_step(spark, "Sampling rasters"):
        rows = (
            parquet.read(spark, draft.work / "located")
            .transform(transforms.drop_rare_species, parquet.read(spark, draft.table("species")))
            .transform(transforms.count_by_observer)
            .transform(transforms.in_bands)
            .transform(transforms.derive_columns, config)
        )
        return save_observations(rows, config, list(layers.types), layers, draft)


def save_observations(
    rows: DataFrame, config: Config, names: list[str], layers: Layers | None, draft: Draft
) -> Written:
    """`names` are the layers' columns."""
    columns = [*transforms.BASE_COLUMNS, *(key for key in GBIF_KEYS if key in rows.columns), *config.events, *names]
    values = for_each_task(rows, partial(writing.write_observations, draft.table("observations"), columns, layers))
    snapped = {
        layer.name: values[writing.snapped_column(layer.name)]
        for layer in (layers.polygons if layers else ())
        if layer.snap_m
    }
    kept = values["observation_uuid"]
    return Written(kept, {name: kept - values[name] for name in names}, snapped)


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


def write_photos(spark: SparkSession, scan: Scan, config: Config, draft: Draft) -> dict[str, int]:
    """Returns what became of every row of the dump's photos."""
    assert files.count_rows(scan.folder / "photos") == scan.of("photos")["scanned"], "the scan must be whole"
    with spark_step(spark, "Matching photos"):
        observations = parquet.read(spark, draft.table("observations"), "region")
        rows = transforms.rank_photo_rows(parquet.read(spark, scan.folder / "photos"), observations, config.filters)
        first, licensed, counted = F.col("_copy") == 1, F.col("_licensed"), parquet.Counted()
        rows = counted.watch(
            rows, repeated=F.count_if(~first), license=F.count_if(first & ~licensed), kept=F.count_if(first & licensed)
        )
        parquet.write(rows.where(first & licensed).drop("_copy", "_licensed"), draft.table("photos"))
    read = scan.of("photos")
    others = read["rows"] - read["malformed"] - sum(counted.counts.values())
    return {"malformed": read["malformed"], "observation_not_kept": others, **counted.counts}


def write_funnel(funnel: Counter[str], draft: Draft) -> None:
    steps = [(step, reason, funnel[reason]) for step, reason in enumerate([*REASONS, "kept"], start=1)]
    assert sum(count for _, _, count in steps) == funnel["rows"], "the funnel must add up to the input"
    files.write_parquet(draft.table("funnel") / "funnel.parquet", pl.DataFrame(steps, FUNNEL, orient="row"))


def copy_observations(earlier: Release, draft: Draft) -> Facts:
    with progress.step(f"Copying the observations of release {earlier.name}"):
        for table in OBSERVATION_TABLES:
            files.copy_table(earlier.table(table), draft.table(table))
    return Facts.of(earlier)


def write_partitions(spark: SparkSession, config: Config, draft: Draft, has_photos: bool) -> dict[str, int]:
    with spark_step(spark, "Assigning partitions"):
        observations = parquet.read(spark, draft.table("observations"), "region")
        observations = observations.withColumn("geometry", F.expr("ST_Point(longitude, latitude)"))
        members = memberships(observations, parquet.read(spark, draft.table("photos")), has_photos, config)
        return save_partitions(members, config.partitions, config, draft)


def save_partitions(members: DataFrame, rules: dict[str, Partition], config: Config, draft: Draft) -> dict[str, int]:
    """Returns each partition's number of photos."""
    folder = draft.table("partitions")
    by_rule = for_each_task(members, partial(writing.write_partitions, folder, rule_columns(rules)))
    named = {tuple(key.split("/", 1)): size for key, size in by_rule.items()}
    check_names_differ([*((name, name) for name, rule in rules.items() if not rule.each), *named])
    sizes = {name: size for (_, name), size in named.items()}
    if not sizes:
        files.write_parquet(folder / "name=none" / "schema.parquet", pl.DataFrame(schema=PARTITIONS))
    return {name: 0 for _, name in config.named_partitions()} | dict(sorted(sizes.items()))
