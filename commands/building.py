"""The commands that run on Spark. Each takes the caller's session, or starts one."""

from collections import Counter
from collections.abc import Sequence

from pyspark.sql import SparkSession

from divshift.config import Config
from divshift.config_file import load_config
from divshift.io.files import Place, locate
from divshift.jobs.build import build as build_job
from divshift.jobs.import_nawc import import_nawc as nawc_job
from divshift.jobs.import_plantclef import import_plantclef as plantclef_job
from divshift.jobs.patches import patches as patches_job
from divshift.jobs.refresh import Refreshed
from divshift.jobs.refresh import refresh as refresh_job
from divshift.jobs.spark.submit import submit_command
from divshift.report.card import write_card
from divshift.store import Release, Store, jobs
from divshift.udfs.sources.nawc import published_config
from divshift.udfs.sources.plantclef import plantclef_config


def build(config: Place, store: Place, overrides: Sequence[str] = (), spark: SparkSession | None = None) -> Release:
    """Turn a dump into a release, and make it current."""
    return write_card(build_job(load_with_remedies(config, overrides), Store(store), spark))


def import_nawc(
    table: Place,
    store: Place,
    images: Place | None = None,
    overrides: Sequence[str] = (),
    spark: SparkSession | None = None,
) -> Release:
    """Make a release of the published dataset. By default, its images are beside the table."""
    config = published_config(locate(table), locate(images or locate(table).parent), overrides)
    return write_card(nawc_job(config, Store(store), spark))


def import_plantclef(
    folder: Place, store: Place, overrides: Sequence[str] = (), spark: SparkSession | None = None
) -> Release:
    """Make a release of PlantCLEF's training folder."""
    return write_card(plantclef_job(plantclef_config(locate(folder), overrides), Store(store), spark))


def patches(
    store: Place, release: str | None = None, overrides: Sequence[str] = (), spark: SparkSession | None = None
) -> Counter[str]:
    """Pack a patch around each observation. Counts the new ones as `photos`, and those that are `empty`."""
    opened = Store(store).release(release)
    return patches_job(opened, opened.config(overrides), spark)


def refresh(config: Place, store: Place, overrides: Sequence[str] = (), spark: SparkSession | None = None) -> Refreshed:
    """Build the newest dump if it is new, fetch its photos, and then make it current."""
    opened = Store(store)
    # A config that cannot be read is a failure that `status` must tell of too.
    with jobs.job(opened, "refresh", unattended=True):
        done = refresh_job(load_with_remedies(config, overrides), opened, spark)
        if done.photos.complete and (done.is_new or not done.release.document("croissant").exists()):
            write_card(done.release)
        return done


def submit(master: str, job: Sequence[str], image: str | None = None, executors: int = 4) -> list[str]:
    """Pack what executors need. Returns the words of the spark-submit command for a job with its arguments."""
    return submit_command(master, job[0], job[1:], image, executors)


def load_with_remedies(path: Place, overrides: Sequence[str]) -> Config:
    config = load_config(path, overrides)
    if config.study.remedies:  # A release keeps its config, so a slip is best found now.
        from divshift.stats.remedies.registry import chosen_remedies

        chosen_remedies(config.study, config.training)
    return config
