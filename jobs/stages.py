"""The stages of a build. Each is one Spark action: it reads Parquet, transforms it and writes Parquet."""

from collections import Counter
from functools import partial

import polars as pl
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from upath import UPath

from divshift import files, progress
from divshift.config import Config, Partition
from divshift.errors import InputError, Problems
from divshift.jobs import observations as transforms
from divshift.jobs import parquet
from divshift.jobs.manifest import Facts
from divshift.jobs.partitions import check_names_differ, memberships, rule_columns
from divshift.jobs.polygon_join import join_polygons
from divshift.jobs.reuse import OBSERVATION_TABLES
from divshift.jobs.scan import Scan
from divshift.jobs.tasks import for_each_task, spark_step
from divshift.schemas import FUNNEL, PARTITIONS
from divshift.store import Release
from divshift.udfs import writing
from divshift.udfs.cleaning import REASONS
from divshift.udfs.layers import Layers

WORK = "work"


def locate(
    spark: SparkSession, scan: Scan, pieces: pl.DataFrame, layers: Layers, draft: UPath, funnel: Counter[str]
) -> int:
    """Join the polygons, and keep the distinct observations in kept regions. Returns their number."""
    with spark_step(spark, "Joining polygons"):
        files.write_parquet(draft / WORK / "pieces" / "pieces.parquet", pieces, compression="uncompressed")
        points = parquet.read(spark, scan.folder / "observations")
        joined = join_polygons(points, parquet.read(spark, draft / WORK / "pieces"), layers.polygons)
        inside = F.coalesce(F.col("region").isin(layers.kept_codes), F.lit(False))
        keep, counted = inside & (F.col("_copy") == 1), parquet.Counted()
        joined = counted.watch(joined, outside_regions=F.count_if(~inside), duplicate=F.count_if(inside & ~keep))
        parquet.write(joined.where(keep).drop("_copy"), draft / WORK / "located")
    funnel.update(counted.counts)
    located = files.count_rows(draft / WORK / "located")
    assert located + sum(counted.counts.values()) == funnel["scanned"], "every scanned row must be accounted for"
    return located


def write_species(spark: SparkSession, scan: Scan, config: Config, draft: UPath) -> None:
    with spark_step(spark, "Counting species"):
        located, names = (parquet.read(spark, draft / WORK / "located"), parquet.read(spark, scan.folder / "species"))
        parquet.write(transforms.common_species(located, names, config.filters), draft / "species")


def write_observations(
    spark: SparkSession, config: Config, layers: Layers, draft: UPath, funnel: Counter[str]
) -> dict[str, int]:
    """Returns each layer's number of nulls."""
    with spark_step(spark, "Sampling rasters"):
        rows = (
            parquet.read(spark, draft / WORK / "located")
            .transform(transforms.drop_rare_species, parquet.read(spark, draft / "species"))
            .transform(transforms.count_by_observer)
            .transform(transforms.in_bands)
            .transform(transforms.derive_columns, config)
        )
        funnel["kept"], nulls = save_observations(rows, config, list(layers.types), layers, draft)
    return nulls


def save_observations(
    rows: DataFrame, config: Config, names: list[str], layers: Layers | None, draft: UPath
) -> tuple[int, dict[str, int]]:
    """Returns their number, and the number of nulls in each of the named layers."""
    columns = [*transforms.BASE_COLUMNS, *config.events, *names]
    values = for_each_task(rows, partial(writing.write_observations, draft / "observations", columns, layers))
    return values["observation_uuid"], {name: values["observation_uuid"] - values[name] for name in names}


def check_layers_have_values(layers: Layers, nulls: dict[str, int], kept: int) -> None:
    problems = Problems()
    for name, path in layers.paths.items():
        with problems:
            if nulls[name] == kept:
                raise InputError(
                    f"{path}: the layer {name} has a value at none of the {kept:,} kept points. "
                    "Check its path, crs and nodata, or leave it out."
                )
    problems.raise_any()


def write_photos(spark: SparkSession, scan: Scan, config: Config, draft: UPath) -> dict[str, int]:
    """Returns what became of every row of the dump's photos."""
    assert files.count_rows(scan.folder / "photos") == scan.of("photos")["scanned"], "the scan must be whole"
    with spark_step(spark, "Matching photos"):
        observations = parquet.read(spark, draft / "observations", "region")
        rows = transforms.rank_photo_rows(parquet.read(spark, scan.folder / "photos"), observations, config.filters)
        first, licensed, counted = F.col("_copy") == 1, F.col("_licensed"), parquet.Counted()
        rows = counted.watch(
            rows, repeated=F.count_if(~first), license=F.count_if(first & ~licensed), kept=F.count_if(first & licensed)
        )
        parquet.write(rows.where(first & licensed).drop("_copy", "_licensed"), draft / "photos")
    read = scan.of("photos")
    others = read["rows"] - read["malformed"] - sum(counted.counts.values())
    return {"malformed": read["malformed"], "observation_not_kept": others, **counted.counts}


def write_accounts(
    scan: Scan, draft: UPath, funnel: Counter[str], photo_funnel: dict[str, int], nulls: dict[str, int]
) -> Facts:
    """Write the tables that say where every dropped row went."""
    write_funnel(funnel, draft)
    files.copy_table(scan.folder / "malformed", draft / "malformed")
    files.remove(draft / WORK)
    return Facts(scan.rows, photo_funnel, nulls)


def write_funnel(funnel: Counter[str], draft: UPath) -> None:
    steps = [(step, reason, funnel[reason]) for step, reason in enumerate([*REASONS, "kept"], start=1)]
    assert sum(count for _, _, count in steps) == funnel["rows"], "the funnel must add up to the input"
    files.write_parquet(draft / "funnel" / "funnel.parquet", pl.DataFrame(steps, FUNNEL, orient="row"))


def copy_observations(earlier: Release, draft: UPath) -> Facts:
    with progress.step(f"Copying the observations of release {earlier.name}"):
        for table in OBSERVATION_TABLES:
            files.copy_table(earlier.folder / table, draft / table)
    return Facts.of(earlier)


def write_partitions(spark: SparkSession, config: Config, draft: UPath, has_photos: bool) -> dict[str, int]:
    with spark_step(spark, "Assigning partitions"):
        observations = parquet.read(spark, draft / "observations", "region")
        observations = observations.withColumn("geometry", F.expr("ST_Point(longitude, latitude)"))
        members = memberships(observations, parquet.read(spark, draft / "photos"), has_photos, config)
        return save_partitions(members, config.partitions, config, draft)


def save_partitions(members: DataFrame, rules: dict[str, Partition], config: Config, draft: UPath) -> dict[str, int]:
    """Returns each partition's number of photos."""
    folder = draft / "partitions"
    by_rule = for_each_task(members, partial(writing.write_partitions, folder, rule_columns(rules)))
    named = {tuple(key.split("/", 1)): size for key, size in by_rule.items()}
    check_names_differ(config, named)
    sizes = {name: size for (_, name), size in named.items()}
    if not sizes:
        files.write_parquet(folder / "name=none" / "schema.parquet", pl.DataFrame(schema=PARTITIONS))
    return {name: 0 for _, name in config.named_partitions()} | dict(sorted(sizes.items()))
