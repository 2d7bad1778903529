"""From a dump to a release.

spark-submit jobs/build.py CONFIG --store STORE
"""

import sys
from concurrent.futures import Future
from dataclasses import replace

import polars as pl
from pyspark.sql import SparkSession
from upath import UPath

from divshift import files, progress
from divshift.config import Config
from divshift.jobs import stages
from divshift.jobs.inputs import Inputs, check_inputs
from divshift.jobs.manifest import Facts, check_enough, check_not_shrunk, describe_release
from divshift.jobs.partitions import check_conditions
from divshift.jobs.reuse import reused_release
from divshift.jobs.scan import scanned
from divshift.jobs.session import enable_sedona, sized_for, spark_session
from divshift.store import Release, Store
from divshift.threads import in_background
from divshift.udfs.cover import Cover
from divshift.udfs.layers import cut_polygons, outline

ROWS_PER_TASK = 400_000


def build(config: Config, store: Store, spark: SparkSession | None = None) -> Release:
    """Build a release and make it current. If the store already has this very release, only do the latter."""
    seen = store.pointer()
    return store.make_current(build_release(check_inputs(config), store, spark), seen)


def build_release(
    inputs: Inputs, store: Store, spark: SparkSession | None = None, successor_of: Release | None = None
) -> Release:
    """The dump may not be much smaller than that of the release which this one is to succeed."""
    config, origin = inputs.config, inputs.keys | {"inputs": inputs.contents}
    if reused := reused_release(store, config, origin):
        return reused

    earlier = store.find(observations_key=inputs.observations_key)
    # While the JVM starts.
    cut = None if earlier else in_background(cut_polygons, inputs.layers)
    with store.draft() as draft, spark_session(config, store, spark, brief=inputs.is_small) as spark:
        enable_sedona(spark)
        check_conditions(spark, config, inputs.layers.types)
        if earlier:
            facts = stages.copy_observations(earlier, draft)
        else:
            assert cut
            facts = _build_observations(spark, inputs, cut, store, draft, successor_of)
        with sized_for(spark, facts.photo_funnel["kept"] or facts.input_rows["observations"], ROWS_PER_TASK):
            has_photos = facts.input_rows["photos"] > 0
            facts = replace(facts, partitions=stages.write_partitions(spark, config, draft, has_photos))
        return store.publish(draft, describe_release(config, facts, draft, spark.version) | origin)


def _build_observations(
    spark: SparkSession,
    inputs: Inputs,
    cut: Future[tuple[Cover, pl.DataFrame]],
    store: Store,
    draft: UPath,
    successor_of: Release | None,
) -> Facts:
    config, layers = inputs.config, inputs.layers
    with progress.step("Cutting polygons"):
        cover, pieces = cut.result()
        files.write_parquet(draft / "outline" / "outline.parquet", outline(pieces, layers))
    with scanned(spark, store, inputs, cover) as scan:
        if successor_of:
            check_not_shrunk(config, scan.rows, successor_of)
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
