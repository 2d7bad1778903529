"""The command that fetches photos. Only a release that was built here needs Spark for it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from divshift.io.files import Place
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
    with jobs.job(opened := Store(store), "photos"):
        wanting = opened.release(release) if release else opened.current_or_first()
        if wanting.is_shared:
            from divshift.jobs.shared_photos import fetch_shared

            return fetch_shared(wanting, wanting.config(overrides), retry)
        from divshift.jobs.photos import photos as photos_job

        return photos_job(wanting, wanting.config(overrides), retry, spark)
