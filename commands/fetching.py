"""The command that fetches photos. Only a release that was built here needs Spark for it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from divshift.io.files import Place
from divshift.jobs.fetching.differences import write_differences
from divshift.jobs.fetching.fetch import fetch_and_pack
from divshift.jobs.fetching.workers import ThisProcess
from divshift.store import Store, jobs
from divshift.upkeep.photo_counts import PhotoCounts

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


def photos(
    store: Place,
    retry: bool = False,
    release: str | None = None,
    overrides: Sequence[str] = (),
    spark: SparkSession | None = None,
) -> PhotoCounts:
    """Fetch the photos that a release lacks, and pack them. Unless the counts are `complete`, run it again."""
    opened = Store(store)
    with jobs.job(opened, "photos"):
        wanting = opened.release(release) if release else opened.current_or_first()
        config = wanting.config(overrides)
        if wanting.is_shared:
            counted = fetch_and_pack(wanting, config, retry, ThisProcess())
            return replace(counted, differences=write_differences(wanting, config.photos.size))
        from divshift.jobs.photos import photos as photos_job

        return photos_job(wanting, config, retry, spark)
