"""Makes a release of a finished dataset, which has a row for each photo and is not to be cleaned again."""

from collections import Counter
from datetime import UTC, datetime
from functools import partial

import polars as pl
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F
from upath import UPath

import divshift
from divshift import identity
from divshift.config import Config, Partition, Split
from divshift.errors import InputError
from divshift.identity import Decides
from divshift.io import files
from divshift.jobs.building.funnel import write_funnel
from divshift.jobs.building.manifest import Facts, describe_release, release_keys
from divshift.jobs.building.observations import write_observations
from divshift.jobs.building.partitions import finish_partitions
from divshift.jobs.building.reuse import reused_release
from divshift.jobs.building.small_files import gather_small_files
from divshift.jobs.spark import parquet
from divshift.jobs.spark.session import spark_session
from divshift.jobs.spark.sizing import sized_for, task_count
from divshift.jobs.spark.tasks import for_each_task, run_tasks, spark_step
from divshift.store import Draft, Release, Store, own_files
from divshift.store.jobs import job
from divshift.store.publishing import make_current
from divshift.udfs.building.observations import SPECIES_COLUMNS
from divshift.udfs.building.partitions import rule_columns, write_partitions
from divshift.udfs.building.splits import split_key, split_of
from divshift.udfs.building.writing import PartitionedTable, write_task
from divshift.udfs.layers.cover import Cover
from divshift.udfs.layers.polygons.layer import PolygonLayer
from divshift.udfs.sources.scan import ScanPlan, check_scan, save_malformed
from divshift.udfs.sources.source import FinishedSource, split_column


def import_source(source: FinishedSource, config: Config, store: Store, spark: SparkSession | None) -> Release:
    """Make the release, or find that it is there, and make it current."""
    with job(store, "import") as this:
        seen = store.pointer()
        this.note(release := make_current(_imported(source, config, store, spark), seen))
        return release


def _imported(source: FinishedSource, config: Config, store: Store, spark: SparkSession | None) -> Release:
    source.check()
    inputs = identity.contents(source.files())
    deciding = identity.settings(config, Decides.SCAN, Decides.OBSERVATIONS)
    observations_key = identity.digest(divshift.__version__, *inputs.values(), deciding)
    origin = release_keys(observations_key, config) | {"inputs": inputs}
    if reused := reused_release(store, config, origin):
        return reused
    with store.draft() as draft, spark_session(config.spark, store, spark) as spark:
        with spark_step(spark, "Reading the table"):
            plan = ScanPlan(config.source, config.filters, Cover.everywhere(), datetime.now(UTC).date(), draft.work)
            counts = source.scan(plan, partial(run_tasks, spark))
            check_scan(plan, counts)
            save_malformed(plan, draft.table("malformed"))
        with spark_step(spark, "Writing the release"), sized_for(spark, counts["photos.rows"]):
            run_tasks(spark, partial(_split_if_unsplit, config.split), plan.raw_files("photos"))
            facts = _write_tables(
                parquet.read(spark, plan.raw_folder("photos")), source.partitions(), config, draft, counts
            )
            leaks = count_leaks(parquet.read(spark, draft.table("partitions"), "name"))
        manifest = describe_release(config, facts, draft, spark.version) | {"observations_in_train_and_test": leaks}
        return store.publish(draft, manifest | origin)


def count_leaks(partitions: DataFrame) -> dict[str, int]:
    """For each partition, the observations that have photos in both train and test."""
    sides = partitions.where("split != 'validation'").groupBy("name", "observation_uuid")
    both = sides.agg((F.min("split") != F.max("split")).alias("both"))
    return dict(sorted(map(tuple, both.groupBy("name").agg(F.count_if("both")).collect())))


def _split_if_unsplit(rule: Split, path: UPath) -> Counter[str]:
    if split_column(0) not in (rows := files.read_parquet(path)).columns:
        split = split_of(rows, split_key(rule), rule).cast(pl.String)
        files.write_parquet(path, rows.with_columns(split.alias(split_column(0))))
    return Counter()


def _write_tables(rows: DataFrame, names: list[str], config: Config, draft: Draft, counts: Counter[str]) -> Facts:
    spark = rows.sparkSession
    layers = list(config.layers)
    rules = dict.fromkeys(names, Partition())
    partitions = PartitionedTable.of(draft, "partitions", task_count(spark, counts["photos.rows"]))

    def locate(firsts: pa.Table, task: int) -> Counter[str]:
        write_task(draft.work / "located", pl.DataFrame(firsts), task)
        return Counter()

    def assign(members: pa.Table, task: int) -> Counter[str]:
        return write_partitions(partitions, rule_columns(rules), pl.DataFrame(members), task)

    species = _species(rows)
    parquet.write(species.select(SPECIES_COLUMNS), draft.table("species"))
    if species.select("species_id").distinct().count() < own_files.count_rows(draft.table("species")):
        raise InputError(f"{config.source.dump}: one taxon_id has several names. Give each name its own id.")
    rows = rows.join(F.broadcast(species.select("label", "species_id")), "label", "left")

    firsts = _first_of_each(rows, "observation_uuid", "photo_id").withColumn(
        "region_distance_m", F.lit(None).cast("double")
    )
    split = F.col(split_column(names.index("random"))) if "random" in names else F.lit(None).cast("string")
    observations = firsts.drop("species").withColumns({"split": split, "labelled": F.col("label").isNotNull()})
    for_each_task(observations, locate)
    written = write_observations(spark, draft.work / "located", config.events, layers, None, draft)
    kept = written.rows

    splits = [split_column(number) for number in range(len(names))]
    role = F.to_json(F.struct("species_id", *splits))
    photo = Window.partitionBy("photo_id")
    photos = rows.withColumn("contested", F.min(role).over(photo) != F.max(role).over(photo))
    photos = _first_of_each(photos, "photo_id", "observation_uuid")
    columns = ["photo_id", "observation_uuid", "extension", "license", "attribution", "species_id", "contested", "path"]
    parquet.write(photos.select(columns), draft.table("photos"))
    members = photos.where("NOT contested").select("photo_id", "observation_uuid", "species_id", *splits)
    by_rule = for_each_task(members, assign)
    gather_small_files(spark, partitions)
    sizes = finish_partitions(by_rule, rules, config, draft)

    write_funnel(Counter(rows=kept, kept=kept), draft)
    distinct = own_files.count_rows(draft.table("photos"))
    fates = {
        "malformed": counts["photos.malformed"],
        "repeated": counts["photos.rows"] - counts["photos.malformed"] - distinct,
    }
    return Facts(
        {"observations": kept, "photos": counts["photos.rows"]},
        fates | {"kept": distinct},
        written.nulls,
        dict.fromkeys(layers, PolygonLayer.kind),
        snapped={},
        partitions=sizes,
    )


def _species(rows: DataFrame) -> DataFrame:
    """A label's id is the least that goes with it, which is as a rule the species' own."""
    firsts = (F.min(name).alias(name) for name in ("species", "genus", "family"))
    observations = F.count_distinct("observation_uuid").alias("observations")
    species = (
        rows.dropna(subset="label").groupBy("label").agg(F.min("taxon_id").alias("species_id"), observations, *firsts)
    )
    ids = {
        f"{rank}_id": F.when(F.col(rank).isNotNull(), F.min("species_id").over(Window.partitionBy(rank)))
        for rank in ("genus", "family")
    }
    return species.withColumns(ids | {"labelled": F.col("observations")})


def _first_of_each(rows: DataFrame, key: str, order: str) -> DataFrame:
    """Labelled rows come first."""
    place = F.row_number().over(Window.partitionBy(key).orderBy(F.col("label").asc_nulls_last(), order))
    return rows.withColumn("_place", place).where("_place = 1").drop("_place")
