"""Makes a release of the published DivShift-NAWC table, with the splits that it came with.

spark-submit jobs/import_nawc.py divshift_nawc.csv --store STORE
"""

import sys
from collections import Counter
from functools import partial

from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F
from upath import UPath

import divshift
from divshift import files
from divshift.config import Config, Partition
from divshift.errors import InputError
from divshift.jobs import parquet, stages
from divshift.jobs.build import ROWS_PER_TASK
from divshift.jobs.manifest import Facts, describe_release
from divshift.jobs.observations import SPECIES_COLUMNS, count_by_observer, derive_columns
from divshift.jobs.session import sized_for, spark_session
from divshift.jobs.tasks import run_tasks, spark_step
from divshift.store import Release, Store
from divshift.udfs import published


def import_nawc(config: Config, store: Store, spark: SparkSession | None = None) -> Release:
    table = files.locate(config.source.dump)
    names, inputs = published.partitions_in(table), files.fingerprints([table])
    key = files.digest(divshift.__version__, inputs, config.model_dump())
    seen = store.pointer()
    if same := store.find(key=key):
        return store.make_current(same, seen)
    with store.draft() as draft, spark_session(config, store, spark) as spark:
        with spark_step(spark, "Reading the table"):
            convert = partial(published.convert, config.source, draft / stages.WORK, draft / "malformed")
            counts = run_tasks(spark, convert, [table])
        with spark_step(spark, "Writing the release"), sized_for(spark, counts["rows"], ROWS_PER_TASK):
            facts = _write_tables(parquet.read(spark, draft / stages.WORK), names, config, draft, counts)
            leaks = count_leaks(parquet.read(spark, draft / "partitions", "name"))
        files.remove(draft / stages.WORK)
        origin = {"key": key, "inputs": inputs, "observations_in_train_and_test": leaks}
        release = store.publish(draft, describe_release(config, facts, draft, spark.version) | origin)
    return store.make_current(release, seen)


def count_leaks(partitions: DataFrame) -> dict[str, int]:
    """For each partition, the observations that have photos in both train and test."""
    sides = partitions.where("split != 'validation'").groupBy("name", "observation_uuid")
    both = sides.agg((F.min("split") != F.max("split")).alias("both"))
    return dict(sorted(map(tuple, both.groupBy("name").agg(F.count_if("both")).collect())))


def _write_tables(rows: DataFrame, names: list[str], config: Config, draft: UPath, counts: Counter[str]) -> Facts:
    spark, layers = rows.sparkSession, list(published.NAMES["layers"])
    parquet.write(_species(rows), draft / "species")
    species = parquet.read(spark, draft / "species")
    if species.select("species_id").distinct().count() < files.count_rows(draft / "species"):
        raise InputError(f"{config.source.dump}: one taxon_id has several names. Give each name its own id.")
    rows = rows.join(F.broadcast(species.select("species", "species_id")), "species", "left")

    firsts = _first_of_each(rows, "observation_uuid", "photo_id").withColumn(
        "region_distance_m", F.lit(None).cast("double")
    )
    split = F.col(f"_split_{names.index('random')}") if "random" in names else F.lit(None).cast("string")
    observations = derive_columns(count_by_observer(firsts), config)
    observations = observations.withColumns({"split": split, "labelled": F.col("species").isNotNull()})
    kept, nulls = stages.save_observations(observations, config, layers, None, draft)

    splits = [f"_split_{number}" for number in range(len(names))]
    role, photo = F.to_json(F.struct("species_id", *splits)), Window.partitionBy("photo_id")
    photos = rows.withColumn("contested", F.min(role).over(photo) != F.max(role).over(photo))
    photos = _first_of_each(photos, "photo_id", "observation_uuid")
    credit = F.concat(F.lit("iNaturalist user "), F.col("observer_id").cast("string")).alias("attribution")
    extension = F.lit("png").alias("extension")
    parquet.write(
        photos.select("photo_id", "observation_uuid", extension, "license", credit, "species_id", "contested", "path"),
        draft / "photos",
    )
    members = photos.where("NOT contested").select("photo_id", "observation_uuid", "species_id", *splits)
    sizes = stages.save_partitions(members, dict.fromkeys(names, Partition()), config, draft)

    stages.write_funnel(Counter(rows=kept, kept=kept), draft)
    distinct = files.count_rows(draft / "photos")
    fates = {"malformed": counts["malformed"], "repeated": counts["rows"] - counts["malformed"] - distinct}
    return Facts({"observations": kept, "photos": counts["rows"]}, fates | {"kept": distinct}, nulls, sizes)


def _species(rows: DataFrame) -> DataFrame:
    """The name is the label. Its id is the least that goes with it, which is as a rule the species' own."""
    observations = F.count_distinct("observation_uuid").alias("observations")
    species = (
        rows.where("species IS NOT NULL").groupBy("species").agg(F.min("taxon_id").alias("species_id"), observations)
    )
    return (
        species.withColumn("genus", F.substring_index("species", " ", 1))
        .withColumn("genus_id", F.min("species_id").over(Window.partitionBy("genus")))
        .withColumns({"family_id": F.lit(None).cast("long"), "family": F.lit(None).cast("string")})
        .withColumn("labelled", F.col("observations"))
        .select(SPECIES_COLUMNS)
    )


def _first_of_each(rows: DataFrame, key: str, order: str) -> DataFrame:
    """Labelled rows come first."""
    place = F.row_number().over(Window.partitionBy(key).orderBy(F.col("species").asc_nulls_last(), order))
    return rows.withColumn("_place", place).where("_place = 1").drop("_place")


if __name__ == "__main__":
    from divshift.cli.main import main

    main(["import-nawc", *sys.argv[1:]])
