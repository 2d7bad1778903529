"""From a dump to a release.

divshift submit MASTER -- build CONFIG --store STORE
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
from divshift.jobs.building.conditions import check_conditions
from divshift.jobs.building.funnel import check_enough, write_funnel
from divshift.jobs.building.inputs import Inputs, check_inputs
from divshift.jobs.building.locating import locate
from divshift.jobs.building.manifest import Facts, describe_release
from divshift.jobs.building.observations import check_layers_have_values, write_observations, write_species
from divshift.jobs.building.partitions import write_partitions
from divshift.jobs.building.photos import write_photos
from divshift.jobs.building.reuse import copy_observations, reused_release
from divshift.jobs.building.scanning import scanned
from divshift.jobs.spark.session import enable_sedona, spark_session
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
        release = make_current(build_release(check_inputs(config), store, spark), seen)
        this.note(release)
        return release


def build_release(inputs: Inputs, store: Store, spark: SparkSession | None = None) -> Release:
    config = inputs.config
    origin = inputs.keys | {"inputs": inputs.contents}
    if reused := reused_release(store, config, origin):
        return reused

    earlier = store.find(observations_key=inputs.observations_key)
    # The polygons are cut while the JVM starts.
    cutting = None if earlier else in_background(Layers.cut, inputs.layers)
    with store.draft() as draft, spark_session(config.spark, store, spark, brief=inputs.is_small) as spark:
        enable_sedona(spark)
        check_conditions(spark, config, inputs.layers.types)
        if earlier:
            facts = copy_observations(earlier, draft)
        else:
            assert cutting
            facts = _build_observations(spark, inputs, cutting, store, draft)
        has_photos = facts.input_rows["photos"] > 0
        facts = replace(facts, partitions=write_partitions(spark, config, draft, has_photos))
        release = store.publish(draft, describe_release(config, facts, draft, spark.version) | origin)
    sweep(store)
    return release


def _build_observations(spark: SparkSession, inputs: Inputs, cutting: Future[Cut], store: Store, draft: Draft) -> Facts:
    config = inputs.config
    layers = inputs.layers
    with progress.step("Cutting polygons"):
        cut = cutting.result()
        files.write_parquet(draft.table("outline") / "outline.parquet", cut.outline)
    joinables = in_background(Cut.joinables, cut)

    with scanned(spark, store, inputs, cut.cover) as scan:
        funnel = scan.of("observations")
        check_enough(config.source, funnel)

        located = locate(spark, scan, joinables.result(), inputs, draft)
        funnel += located.dropped
        check_enough(config.source, funnel)

        write_species(spark, scan, located, config.filters, draft)
        kept = write_observations(spark, located.folder, config.events, list(layers.types), layers, draft)
        funnel += Counter(rare_species=located.rows - kept.rows, kept=kept.rows)
        check_enough(config.source, funnel)
        check_layers_have_values(layers, kept)

        scan = scan.with_photos()
        photo_funnel = write_photos(spark, scan, located, config.filters, draft)
        inputs.check_unchanged()
        write_funnel(funnel, draft)
        own_files.copy_table(scan.folder / "malformed", draft.table("malformed"))
    kinds = {layer.name: layer.kind for layer in layers.others}
    return Facts(
        scan.rows, photo_funnel, kept.nulls, kinds, kept.snapped, kept.from_gbif, scan.blanked, inputs.source.citation()
    )


if __name__ == "__main__":
    from divshift.cli.main import run

    run(["build", *sys.argv[1:]])
