"""From a dump to a release.

spark-submit jobs/build.py CONFIG --store STORE
"""

import sys
from dataclasses import replace

from pyspark.sql import SparkSession
from upath import UPath

from divshift import files, progress
from divshift.config import Config
from divshift.jobs import stages
from divshift.jobs.inputs import Inputs, check_inputs
from divshift.jobs.manifest import Facts, check_enough, describe_release
from divshift.jobs.partitions import check_conditions
from divshift.jobs.scan import scanned
from divshift.jobs.session import enable_sedona, sized_for, spark_session
from divshift.store import Release, Store
from divshift.udfs.layers import cut_polygons, outline

ROWS_PER_TASK = 400_000


def build(config: Config, store: Store, spark: SparkSession | None = None) -> Release:
    """Build a release and make it current. If the store already has this very release, only do the latter."""
    inputs = check_inputs(config)
    if same := store.find(key=inputs.key):
        progress.say("Nothing has changed since this release was built")
        return store.make_current(same.name)

    with store.draft() as draft, spark_session(config, spark) as spark:
        enable_sedona(spark)
        check_conditions(spark, config, inputs.layers.types)
        if earlier := store.find(observations_key=inputs.observations_key):
            facts = stages.copy_observations(earlier, draft)
        else:
            facts = _build_observations(spark, inputs, store, draft)
        with sized_for(spark, facts.photo_funnel["kept"], ROWS_PER_TASK):
            facts = replace(facts, partitions=stages.write_partitions(spark, config, draft))
        return store.publish(draft, describe_release(config, facts, draft, spark.version) | inputs.origin)


def _build_observations(spark: SparkSession, inputs: Inputs, store: Store, draft: UPath) -> Facts:
    config, layers = inputs.config, inputs.layers
    with progress.step("Cutting polygons"):
        cover, pieces = cut_polygons(layers)
        files.write_parquet(draft / "outline" / "outline.parquet", outline(pieces, layers))
    with scanned(spark, store, inputs, cover) as scan:
        funnel = scan.of("observations")
        check_enough(config, funnel, funnel["scanned"])
        with sized_for(spark, funnel["scanned"], ROWS_PER_TASK):
            located = stages.locate(spark, scan, pieces, layers, draft, funnel)
            check_enough(config, funnel, located)
            stages.write_species(spark, scan, config, draft)
            nulls = stages.write_observations(spark, config, layers, draft, funnel)
            funnel["rare_species"] = located - funnel["kept"]
            check_enough(config, funnel, funnel["kept"])
            stages.check_layers_have_values(layers, nulls, funnel["kept"])
            photo_funnel = stages.write_photos(spark, scan, config, draft)
        inputs.check_unchanged()
        return stages.write_accounts(scan, draft, funnel, photo_funnel, nulls)


if __name__ == "__main__":
    from divshift.cli.main import main

    main(["build", *sys.argv[1:]])
