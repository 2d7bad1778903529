"""From a release to its audit: how its records differ from the area, the days and the species that were there.

divshift submit MASTER -- audit [FILE] --store STORE
"""

import sys
from dataclasses import asdict
from typing import Any

from pyspark.sql import SparkSession
from upath import UPath

import divshift
from divshift import progress
from divshift.config import Config
from divshift.identity import Decides, digest, settings
from divshift.io.threads import in_background
from divshift.jobs.auditing import comparisons, tables
from divshift.jobs.auditing.study_area import survey_area
from divshift.jobs.auditing.tallies import tally_records
from divshift.jobs.auditing.usable_layers import UsableLayers, usable_layers
from divshift.jobs.spark.session import enable_sedona, spark_session
from divshift.jobs.spark.sizing import sized_for
from divshift.query.database import Database
from divshift.stats.audit.conclusions import conclude
from divshift.stats.audit.effort import fit_effort
from divshift.store import Release
from divshift.store.audits import Audit
from divshift.store.jobs import job
from divshift.store.publishing import write_catalog
from divshift.udfs.layers.layers import Layers
from divshift.upkeep.leftovers import sweep


def audit(release: Release, config: Config, spark: SparkSession | None = None) -> Audit:
    """Audit a release, unless this very audit is there, and make it the one that is shown."""
    release.require_places("an audit")
    with job(release.store, "audit") as this:
        this.note(release)
        usable = usable_layers(release)
        key = _key(release, config, usable)
        if not (found := release.audits.find(key)):
            with release.audits.draft(key) as folder:
                found = release.audits.finish(folder, _audit_into(folder, release, config, usable, spark))
            sweep(release.store)
        release.audits.make_latest(found)
        if release.name == release.store.pointer().release:
            write_catalog(release.store)
        return found


def _key(release: Release, config: Config, usable: UsableLayers) -> str:
    water = [layer.water for layer in config.layers.values()]
    borrowed = [water, config.study.min_observers, config.study.land_use_layer]
    return digest(divshift.__version__, release.tables_key, settings(config, Decides.AUDIT), borrowed, usable.left_out)


def _audit_into(
    folder: UPath, release: Release, config: Config, usable: UsableLayers, spark: SparkSession | None
) -> dict[str, Any]:
    """Writes the tables, and returns the other facts."""
    database = Database(release)
    rows = release.manifest["rows"]["observations"]
    cut = in_background(Layers.cut, usable.layers)  # While the JVM starts.
    with spark_session(config.spark, release.store, spark, brief=True) as spark, sized_for(spark, rows):
        enable_sedona(spark)
        area = survey_area(spark, database, config, usable, cut.result(), folder)
        subjects = [*comparisons.of_records(database, config.events), *comparisons.of_area(area)]
        tallies = tally_records(spark, release, area, subjects, folder / "work")
    with progress.step("Modelling effort", minor=True):
        effort = fit_effort(area.background, tallies.visits, area.variables, area.grid.width)
    conclusions = conclude(subjects, tallies.sums, tallies.turnout, effort, config.study.min_observers)
    tables.write_tables(folder, area, tallies, conclusions, config.audit)
    return tables.facts_of(database, area) | {
        "bounded": usable.is_bounded,
        "left_out": usable.left_out,
        "turnout": asdict(conclusions.turnout),
        "min_observers": config.study.min_observers,
        "modelled_visits": effort.visits,
        "settings": settings(config, Decides.AUDIT),
    }


if __name__ == "__main__":
    from divshift.cli.main import run

    run(["audit", *sys.argv[1:]])
