"""Makes a release of a finished dataset, which has a row for each photo and is not to be cleaned again."""

from collections import Counter
from collections.abc import Callable
from functools import partial

from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F
from upath import UPath

import divshift
from divshift import files, identity
from divshift.config import Config, Partition, Source
from divshift.errors import InputError
from divshift.identity import Decides
from divshift.jobs import parquet, stages
from divshift.jobs.build import ROWS_PER_TASK
from divshift.jobs.manifest import Facts, describe_release, release_keys
from divshift.jobs.observations import SPECIES_COLUMNS, count_by_observer, derive_columns
from divshift.jobs.reuse import reused_release
from divshift.jobs.session import sized_for, spark_session
from divshift.jobs.splits import split_key, split_of
from divshift.jobs.tasks import run_tasks, spark_step
from divshift.store import Release, Store


def import_photos(
    config: Config,
    store: Store,
    spark: SparkSession | None,
    convert: Callable[[Source, UPath, UPath, UPath], Counter[str]],
    names: list[str],
) -> Release:
    """`convert` runs on an executor. Its rows have `_split_<n>` for the nth of the partitions' `names`.

    With no such column, the one partition is split by the config's rule.
    """
    seen, inputs = store.pointer(), identity.contents([files.locate(config.source.dump)])
    deciding = identity.settings(config, Decides.SCAN, Decides.OBSERVATIONS)
    origin = release_keys(identity.digest(divshift.__version__, *inputs.values(), deciding), config) | {
        "inputs": inputs
    }
    if reused := reused_release(store, config, origin):
        return store.make_current(reused, seen)
    with store.draft() as draft, spark_session(config, store, spark) as spark:
        with spark_step(spark, "Reading the table"):
            work = partial(convert, config.source, draft / stages.WORK, draft / "malformed")
            counts = run_tasks(spark, work, [files.locate(config.source.dump)])
        with spark_step(spark, "Writing the release"), sized_for(spark, counts["rows"], ROWS_PER_TASK):
            facts = _write_tables(parquet.read(spark, draft / stages.WORK), names, config, draft, counts)
            leaks = count_leaks(parquet.read(spark, draft / "partitions", "name"))
        files.remove(draft / stages.WORK)
        manifest = describe_release(config, facts, draft, spark.version) | {"observations_in_train_and_test": leaks}
        release = store.publish(draft, manifest | origin)
    return store.make_current(release, seen)


def count_leaks(partitions: DataFrame) -> dict[str, int]:
    """For each partition, the observations that have photos in both train and test."""
    sides = partitions.where("split != 'validation'").groupBy("name", "observation_uuid")
    both = sides.agg((F.min("split") != F.max("split")).alias("both"))
    return dict(sorted(map(tuple, both.groupBy("name").agg(F.count_if("both")).collect())))


def _write_tables(rows: DataFrame, names: list[str], config: Config, draft: UPath, counts: Counter[str]) -> Facts:
    layers = list(config.layers)
    if "_split_0" not in rows.columns:
        rows = rows.withColumn("_split_0", split_of(split_key(config.split), config.split))
    species = _species(rows)
    parquet.write(species.select(SPECIES_COLUMNS), draft / "species")
    if species.select("species_id").distinct().count() < files.count_rows(draft / "species"):
        raise InputError(f"{config.source.dump}: one taxon_id has several names. Give each name its own id.")
    rows = rows.join(F.broadcast(species.select("label", "species_id")), "label", "left")

    firsts = _first_of_each(rows, "observation_uuid", "photo_id").withColumn(
        "region_distance_m", F.lit(None).cast("double")
    )
    split = F.col(f"_split_{names.index('random')}") if "random" in names else F.lit(None).cast("string")
    observations = derive_columns(count_by_observer(firsts), config)
    observations = observations.withColumns({"split": split, "labelled": F.col("label").isNotNull()})
    kept, nulls = stages.save_observations(observations, config, layers, None, draft)

    splits = [f"_split_{number}" for number in range(len(names))]
    role, photo = F.to_json(F.struct("species_id", *splits)), Window.partitionBy("photo_id")
    photos = rows.withColumn("contested", F.min(role).over(photo) != F.max(role).over(photo))
    photos = _first_of_each(photos, "photo_id", "observation_uuid")
    columns = ["photo_id", "observation_uuid", "extension", "license", "attribution", "species_id", "contested", "path"]
    parquet.write(photos.select(columns), draft / "photos")
    members = photos.where("NOT contested").select("photo_id", "observation_uuid", "species_id", *splits)
    sizes = stages.save_partitions(members, dict.fromkeys(names, Partition()), config, draft)

    stages.write_funnel(Counter(rows=kept, kept=kept), draft)
    distinct = files.count_rows(draft / "photos")
    fates = {"malformed": counts["malformed"], "repeated": counts["rows"] - counts["malformed"] - distinct}
    return Facts({"observations": kept, "photos": counts["rows"]}, fates | {"kept": distinct}, nulls, sizes)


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
