"""From a dump to a release.

spark-submit jobs/build.py CONFIG --store STORE
"""

import sys
from collections import Counter
from concurrent.futures import Future
from dataclasses import replace

from pyspark.sql import SparkSession

from divshift import progress
from divshift.config import Config
from divshift.io import files
from divshift.io.threads import in_background
from divshift.jobs.building import tables
from divshift.jobs.building.conditions import check_conditions
from divshift.jobs.building.inputs import Inputs, check_inputs
from divshift.jobs.building.locating import locate
from divshift.jobs.building.manifest import Facts, check_enough, describe_release
from divshift.jobs.building.partitions import write_partitions
from divshift.jobs.building.reuse import reused_release
from divshift.jobs.building.scanning import scanned
from divshift.jobs.spark.session import ROWS_PER_TASK, enable_sedona, sized_for, spark_session
from divshift.store import Draft, Release, Store, own_files
from divshift.store.jobs import job
from divshift.store.publishing import make_current
from divshift.udfs.layers.layers import Layers
from divshift.udfs.layers.polygons.joining import Cut
from divshift.upkeep.leftovers import sweep


def build(config: Config, store: Store, spark: SparkSession | None = None) -> Release:
    """Build a release and make it current. If the store already has this very release, only do the latter."""
    with job(store, "build") as this:
        seen = store.pointer()
        this.note(release := make_current(build_release(check_inputs(config), store, spark), seen))
        return release


def build_release(inputs: Inputs, store: Store, spark: SparkSession | None = None) -> Release:
    config, origin = inputs.config, inputs.keys | {"inputs": inputs.contents}
    if reused := reused_release(store, config, origin):
        return reused

    earlier = store.find(observations_key=inputs.observations_key)
    # While the JVM starts.
    cut = None if earlier else in_background(Layers.cut, inputs.layers)
    with store.draft() as draft, spark_session(config, store, spark, brief=inputs.is_small) as spark:
        enable_sedona(spark)
        check_conditions(spark, config, inputs.layers.types)
        if earlier:
            facts = tables.copy_observations(earlier, draft)
        else:
            assert cut
            facts = _build_observations(spark, inputs, cut, store, draft)
        with sized_for(spark, facts.photo_funnel["kept"] or facts.input_rows["observations"], ROWS_PER_TASK):
            has_photos = facts.input_rows["photos"] > 0
            facts = replace(facts, partitions=write_partitions(spark, config, draft, has_photos))
        release = store.publish(draft, describe_release(config, facts, draft, spark.version) | origin)
    sweep(store)
    return release


def _build_observations(spark: SparkSession, inputs: Inputs, cutting: Future[Cut], store: Store, draft: Draft) -> Facts:
    config, layers = inputs.config, inputs.layers
    with progress.step("Cutting polygons"):
        cut = cutting.result()
        files.write_parquet(draft.table("outline") / "outline.parquet", cut.outline)
    joinables = in_background(Cut.joinables, cut)
    with scanned(spark, store, inputs, cut.cover) as scan:
        scanned_counts = scan.of("observations")
        check_enough(config, scanned_counts)
        with sized_for(spark, scanned_counts["scanned"], ROWS_PER_TASK):
            located = locate(spark, scan, joinables.result(), layers, config, draft)
            check_enough(config, scanned_counts + located.dropped)
            tables.write_species(spark, scan, located, config, draft)
            kept = tables.write_observations(spark, located.folder, config, list(layers.types), layers, draft)
            funnel = scanned_counts + located.dropped + Counter(rare_species=located.rows - kept.rows, kept=kept.rows)
            check_enough(config, funnel)
            tables.check_layers_have_values(layers, kept)
            photo_funnel = tables.write_photos(spark, scan, located, config, draft)
        inputs.check_unchanged()
        tables.write_funnel(funnel, draft)
        own_files.copy_table(scan.folder / "malformed", draft.table("malformed"))
        kinds = {layer.name: layer.kind for layer in layers.others}
        return Facts(scan.rows, photo_funnel, kept.nulls, kinds, kept.snapped, kept.from_gbif)


if __name__ == "__main__":
    from divshift.cli.main import run

    run(["build", *sys.argv[1:]])
