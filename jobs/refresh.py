"""Brings a store up to the newest dump. The old release stays current until the new one is sound and has its photos.

spark-submit jobs/refresh.py CONFIG --store STORE
"""

import sys
from dataclasses import dataclass

from pyspark.sql import SparkSession

from divshift.config import Config
from divshift.errors import InputError
from divshift.io import files
from divshift.jobs.build import build_release
from divshift.jobs.photos import complete_photos
from divshift.jobs.steps.gates import reasons_to_hold
from divshift.jobs.steps.inputs import check_inputs
from divshift.store import Release, Store
from divshift.store.jobs import Outcome, job
from divshift.store.publishing import make_current, why_rolled_back
from divshift.upkeep.dated_dumps import is_older, with_any_date
from divshift.upkeep.photo_counts import PhotoCounts


@dataclass(frozen=True)
class Refreshed:
    release: Release
    photos: PhotoCounts
    is_new: bool
    rolled_back: str | None = None  # The newest dump's release, if an operator has gone back from it.


def refresh(config: Config, store: Store, spark: SparkSession | None = None) -> Refreshed:
    """The release is current if its photos are complete. Spark starts only if there is work."""
    with job(store, "refresh", unattended=True) as this:
        seen = store.pointer()
        current = store.release(seen.release) if seen.release else None
        inputs = check_inputs(with_any_date(config))
        if current and is_older(inputs.config.source.dump, than=current.dump):
            raise InputError(
                f"{inputs.config.source.dump}: the newest dump is older than that of {current.name}. "
                "Put the newer one back, or go back with `divshift rollback`."
            )
        this.note(release := build_release(inputs, store, spark))
        if current and release.name != current.name:
            if any(each["release"] == release.name for each in seen.rolled_back):
                this.note(current)
                return Refreshed(current, PhotoCounts.of(current, config.photos.size), False, release.name)
            earlier = why_rolled_back(release, seen)
            if reasons := [earlier] if earlier else reasons_to_hold(release, current, config):
                this.note(outcome=Outcome.HELD)
                raise _held(release, current, reasons)
            files.remove(release.note("held"))
        counted = complete_photos(release, config, spark)
        if counted.complete:
            this.note(release := make_current(release, seen))
        return Refreshed(release, counted, is_new=release.name != seen.release)


def _held(release: Release, current: Release, reasons: list[str]) -> InputError:
    files.write_json(release.note("held"), {"against": current.name, "reasons": reasons})
    listed = "".join(f"\n  {reason}" for reason in reasons)
    return InputError(
        f"{release.dump}: its release is held, and {current.name} stays current:{listed}\n"
        f"Wait for the next dump, or accept it with `divshift promote {release.name}`."
    )


if __name__ == "__main__":
    from divshift.cli.main import run

    run(["refresh", *sys.argv[1:]])
