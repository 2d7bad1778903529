"""Brings a store up to the newest dump. The old release stays current until the new one has its photos.

spark-submit jobs/refresh.py CONFIG --store STORE
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from pyspark.sql import SparkSession

from divshift.config import Config
from divshift.errors import InputError
from divshift.io import files
from divshift.jobs.build import build_release
from divshift.jobs.photos import photos
from divshift.jobs.steps.inputs import check_inputs
from divshift.store import Release, Store
from divshift.upkeep.dated_dumps import is_older, with_any_date
from divshift.upkeep.photo_counts import PhotoCounts


@dataclass(frozen=True)
class Refreshed:
    release: Release
    photos: PhotoCounts
    is_new: bool


def refresh(config: Config, store: Store, spark: SparkSession | None = None) -> Refreshed:
    """The release is current if its photos are complete. Spark starts only if there is work."""
    seen, size = store.pointer(), config.photos.size
    with _failure_noted(store):
        current = store.release(seen.release) if seen.release else None
        inputs = check_inputs(with_any_date(config))
        if current and is_older(inputs.config.source.dump, than=current.dump):
            raise InputError(
                f"{inputs.config.source.dump}: the newest dump is older than that of {current.name}. "
                "Put the newer one back, or go back with `divshift build`."
            )
        release = build_release(inputs, store, spark, successor_of=current)
        if not (counted := PhotoCounts.of(release, size)).complete:
            photos(release, config, spark=spark)
            counted = PhotoCounts.of(release, size)
        counted.require_some(config.source.photos)
        if counted.complete:
            release = store.make_current(release, seen)
    return Refreshed(release, counted, is_new=release.name != seen.release)


@contextmanager
def _failure_noted(store: Store) -> Iterator[None]:
    """Nobody watches a scheduled run, so `divshift status` tells of it."""
    try:
        yield
    except Exception as error:
        # Only our own messages are known to hold no secrets.
        cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}. See the job's log."
        with suppress(OSError):
            if store.pointer().release:
                files.write_json(store.failure, {"at": datetime.now(UTC).isoformat(timespec="seconds"), "cause": cause})
        raise
    files.remove(store.failure)


if __name__ == "__main__":
    from divshift.cli.main import main

    main(["refresh", *sys.argv[1:]])
