"""The commands that keep a store going from month to month."""

from pathlib import Path

from divshift.io.files import Place
from divshift.stats.changes import Changes, changes
from divshift.store import Store
from divshift.upkeep import status as store_status
from divshift.upkeep.pruning import Pruning, plan_pruning


def layers(folder: str | Path = "layers") -> tuple[Path, list[str]]:
    """Fetch the public layers. Returns their config, and what to do for those that have to be fetched by hand."""
    from divshift.config_file import read_preset
    from divshift.upkeep.public_layers import fetch_layers

    return fetch_layers(read_preset("nawc.layers"), Path(folder))


def status(store: Place) -> list[store_status.Line]:
    """What is done, stale or failed."""
    return list(store_status.status(Store(store)))


def diff(store: Place, old: str | None = None, new: str | None = None) -> Changes:
    """What changed. By default, from the release before to the current one."""
    after = Store(store).release(new)
    return changes(after.store.release(old) if old else after.store.before(after), after)


def prune(store: Place, keep: int, with_runs: bool = False, dry_run: bool = False) -> Pruning:
    """Remove all but the newest releases, and what only they needed. Returns what stays and what goes."""
    plan = plan_pruning(Store(store), keep, with_runs)
    if not dry_run:
        plan.carry_out()
    return plan
