"""The commands that keep a store going from month to month."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from divshift.errors import InputError, NotNow
from divshift.io.files import Place
from divshift.stats.changes import Changes, changes
from divshift.store import Release, Store
from divshift.store.jobs import Outcome, job
from divshift.store.publishing import overrule
from divshift.upkeep import status as store_status
from divshift.upkeep import verifying
from divshift.upkeep.photo_counts import PhotoCounts
from divshift.upkeep.pruning import Pruning, plan_pruning
from divshift.upkeep.repairing import Checked, repair_store

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


def layers(folder: str | Path = "layers") -> tuple[Path, list[str]]:
    """Fetch the public layers. Returns their config, and what to do for those that have to be fetched by hand."""
    from divshift.config_file import read_preset
    from divshift.upkeep.public_layers import fetch_layers

    return fetch_layers(read_preset("nawc.layers"), Path(folder))


def status(store: Place) -> list[store_status.Line]:
    """List what is done, stale or failed."""
    return list(store_status.status(Store(store)))


def diff(store: Place, old: str | None = None, new: str | None = None) -> Changes:
    """Find what changed. By default, that is from the release before to the current one."""
    after = Store(store).release(new)
    before = after.store.release(old) if old else after.store.before(after)
    return changes(before, after)


def prune(store: Place, keep: int, with_runs: bool = False, dry_run: bool = False) -> Pruning:
    """Remove all but the newest releases, and what only they needed. Returns what stays and what goes."""
    with nullcontext() if dry_run else job(Store(store), "prune", alone=True):
        plan = plan_pruning(Store(store), keep, with_runs)
        if not dry_run:
            plan.carry_out()
    return plan


def promote(
    release: str,
    store: Place,
    without_photos: bool = False,
    overrides: Sequence[str] = (),
    spark: "SparkSession | None" = None,
) -> Release:
    """Make a release current, though `refresh` held it. It first gets the photos that it lacks."""
    opened = Store(store)
    with job(opened, "promote") as this:
        seen = opened.pointer()
        chosen = _undamaged(opened.release(release))
        this.note(chosen)
        if not without_photos:
            counted = _with_photos(chosen, overrides, spark)
            if not counted.complete:
                raise NotNow(f"{counted.shortfall} Run this again, or add --without-photos.")
        from divshift.report.card import write_card

        return overrule(write_card(chosen), seen)


def rollback(store: Place, release: str | None = None) -> Release:
    """Go back to the release that was current before, or to an earlier one. `refresh` then waits for a new dump."""
    opened = Store(store)
    with job(opened, "rollback") as this:
        seen = opened.pointer()
        current = seen.release or opened.release().name  # It says why there is none.
        earlier = [name for name in opened.published(seen) if name != current]
        if not earlier:
            raise InputError(f"{opened.root}: it holds no release that was current before {current}.")
        chosen = opened.release(release or earlier[-1])
        if chosen.name not in earlier:
            raise InputError(f"{chosen.folder}: it was not current before {current}. Use `divshift promote`.")
        this.note(chosen)
        return overrule(_undamaged(chosen), seen)


def verify(
    store: Place, repair: bool = False, overrides: Sequence[str] = (), spark: "SparkSession | None" = None
) -> Checked:
    """Check every file against its checksum. With `repair`, fetch or pack again what can be."""
    opened = Store(store)
    if not repair:
        return Checked(verifying.verify(opened), [])
    with job(opened, "repair", alone=True) as this:
        checked = repair_store(opened, lambda release: _with_photos(release, overrides, spark))
        if not checked.whole:
            this.note(outcome=Outcome.UNFINISHED, cause="some files cannot be repaired")
        return checked


def _with_photos(release: Release, overrides: Sequence[str], spark: "SparkSession | None") -> PhotoCounts:
    from divshift.jobs.photos import complete_photos

    return complete_photos(release, release.config(overrides), spark)


def _undamaged(release: Release) -> Release:
    if release.is_damaged:
        raise InputError(f"{release.folder}: one of its files is damaged. Choose another release.")
    return release
