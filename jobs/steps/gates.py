"""What a new release must pass before `refresh` makes it current. Each gate compares it with the current one."""

from collections.abc import Iterator
from math import sqrt

from divshift.config import Config
from divshift.errors import some
from divshift.identity import Decides, settings
from divshift.query.database import Database
from divshift.store import Release
from divshift.udfs.sources.cleaning import REASONS

# Observers move between partitions, and species in and out of baselines, so those may shrink this many times as much.
PARTITIONS_LEEWAY = 5


def reasons_to_hold(new: Release, old: Release, config: Config) -> list[str]:
    """There are none if only the config differs, since whoever changed it meant to."""
    built = [settings(each.config(), Decides.SCAN, Decides.OBSERVATIONS, Decides.PARTITIONS) for each in (new, old)]
    if new.dump_key == old.dump_key and built[0] != built[1]:
        return []
    limit = config.source.max_shrink
    totals = list(_totals(new, old, limit))
    return [
        *_inputs(new, old, limit),
        *totals,
        *(() if totals else _partitions(new, old, config)),
        *_nulls(new, old, limit),
    ]


def _shrank(now: int, before: int, limit: float) -> bool:
    """A small count may also fall by chance."""
    return before - now > limit * before + sqrt(before)


def _inputs(new: Release, old: Release, limit: float) -> Iterator[str]:
    """iNaturalist publishes a dump even if part of its export failed."""
    for table, before in old.manifest["input_rows"].items():
        if (now := new.manifest["input_rows"].get(table, 0)) < before * (1 - limit):
            yield f"its dump's {table} fell from {before:,} to {now:,} rows. It may be incomplete"


def _totals(new: Release, old: Release, limit: float) -> Iterator[str]:
    for table in ("observations", "photos", "species"):
        now, before = (each.manifest["rows"][table] for each in (new, old))
        if _shrank(now, before, limit):
            yield f"kept {table} fell from {before:,} to {now:,}{_taken_by(table, new, old)}"


def _taken_by(table: str, new: Release, old: Release) -> str:
    """The rule that took the most rows more than it did."""
    if old.is_damaged:
        return ""
    if table == "photos":
        now, before = (each.manifest["photo_funnel"] for each in (new, old))
    else:
        now, before = (
            dict(Database(each).frame("SELECT reason, observations FROM funnel").rows()) for each in (new, old)
        )
    rises = {reason: count - before.get(reason, 0) for reason, count in now.items() if reason != "kept"}
    if rises[reason := max(rises, key=rises.__getitem__)] <= 0:
        return ""
    key = REASONS.get(reason) if table != "photos" else {"license": "filters.licenses"}.get(reason)
    return f", and {reason} took {rises[reason]:,} more rows" + (f" (see {key})" if key else "")


def _partitions(new: Release, old: Release, config: Config) -> Iterator[str]:
    falls = [
        f"{name} from {before:,} to {now:,}"
        for name, before in old.manifest["partitions"].items()
        if config.partition_rule(name)
        and _shrank(
            now := new.manifest["partitions"].get(name, 0), before, PARTITIONS_LEEWAY * config.source.max_shrink
        )
    ]
    if falls:
        yield f"partitions fell: {some(falls)}"


def _nulls(new: Release, old: Release, limit: float) -> Iterator[str]:
    rows, rows_before = (each.manifest["rows"]["observations"] for each in (new, old))
    for name in (name for name in new.manifest["layers"] if name in old.manifest["layers"]):
        now, before = new.manifest["layers"][name] / rows, old.manifest["layers"][name] / rows_before
        if now - before > limit + sqrt(1 / rows):
            yield f"the layer {name} has no value at {now:.1%} of the observations, up from {before:.1%}"
