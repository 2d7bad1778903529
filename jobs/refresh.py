"""Brings a store up to the newest dump. The old release stays current until the new one is sound and has its photos.

divshift submit MASTER -- refresh CONFIG --store STORE
"""

import sys
from dataclasses import dataclass

from pyspark.sql import SparkSession

from divshift.config import Config
from divshift.errors import InputError
from divshift.io import files
from divshift.jobs.build import build_release
from divshift.jobs.building.gates import let_pass, reasons_to_hold
from divshift.jobs.building.inputs import Inputs, check_inputs
from divshift.jobs.photos import complete_photos
from divshift.store import Release, Store, own_files
from divshift.store.jobs import Outcome, job
from divshift.store.pointer import Pointer
from divshift.store.publishing import make_current, why_rolled_back
from divshift.udfs.sources.dump.source import Dump
from divshift.upkeep.dated_dumps import is_older, with_any_date
from divshift.upkeep.history import published_releases, same_source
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
        _check_history_is_known(store, seen)
        published = published_releases(store, seen)
        inputs = check_inputs(with_any_date(config))
        _check_not_older(inputs, published)
        this.note(release := build_release(inputs, store, spark))
        if release.name != seen.release:
            current = store.current(seen)
            if current and any(each["release"] == release.name for each in seen.rolled_back):
                this.note(current)
                return Refreshed(current, PhotoCounts.of(current, config.photos.size), False, release.name)
            earlier = [each for each in published if same_source(each, release)]
            rolled_back = why_rolled_back(release, seen)
            if reasons := [rolled_back] if rolled_back else reasons_to_hold(release, earlier):
                this.note(outcome=Outcome.HELD)
                raise _held(release, seen, reasons)
            let_pass(release, earlier)
        counted = complete_photos(release, config, spark)
        if counted.complete:
            this.note(release := make_current(release, seen))
        return Refreshed(release, counted, is_new=release.name != seen.release)


def _check_history_is_known(store: Store, seen: Pointer) -> None:
    if not seen.release and any(path.name == store.pointer_path.name for path in own_files.below(store.set_aside)):
        raise InputError(
            f"{store.root}: it has lost the record of which releases were published and which were rolled back. "
            "Choose one with `divshift promote RELEASE`."
        )


def _check_not_older(inputs: Inputs, published: list[Release]) -> None:
    dump = inputs.config.source.dump
    last = next((each for each in published if each.is_open_data == isinstance(inputs.source, Dump)), None)
    if last and is_older(dump, than=last.dump):
        raise InputError(
            f"{dump}: the newest dump is older than that of {last.name}. "
            "Put the newer one back, or go back with `divshift rollback`."
        )


def _held(release: Release, seen: Pointer, reasons: list[str]) -> InputError:
    files.write_json(release.note("held"), {"against": seen.release, "reasons": reasons})
    listed = "".join(f"\n  {reason}" for reason in reasons)
    return InputError(
        f"{release.dump}: its release is held, and {seen.release} stays current:{listed}\n"
        f"Wait for the next dump, or accept it with `divshift promote {release.name}`."
    )


if __name__ == "__main__":
    from divshift.cli.main import run

    run(["refresh", *sys.argv[1:]])
