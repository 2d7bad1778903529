"""What a new release must pass before `refresh` makes it current.

Each gate compares it with the last release of the same source that was published.
"""

from collections.abc import Iterator
from math import sqrt

from divshift.config import Config
from divshift.errors import some
from divshift.identity import Decides, settings
from divshift.io import files
from divshift.query.database import Database
from divshift.stats.changes import record_changes
from divshift.store import Release
from divshift.udfs.sources.cleaning import REASONS

# Observers move between partitions, and species in and out of baselines, so those may shrink this many times as much.
PARTITIONS_LEEWAY = 5
# Over any number of months, a table may shrink this many times as much as in one.
DRIFT_LEEWAY = 2.5
KEPT_TABLES = ("observations", "photos", "species")
# These count other records, and so change for most rows in any month.
TALLIES = ("observations.observer_observations", "species.observations", "species.labelled")


def reasons_to_hold(new: Release, earlier: list[Release]) -> list[str]:
    """`earlier` has the published releases of its source, from the latest back."""
    if not earlier or new.tables_key == earlier[0].tables_key:
        return []
    old = earlier[0]
    config = new.config()
    # If only the config differs, whoever changed it meant to.
    if new.dump_key == old.dump_key and not _built_alike(new, old):
        return []
    limit = config.source.max_shrink
    totals = list(_totals(new, old, limit))
    shrunk = [*_inputs(new, old, limit), *totals]
    readable = next((each for each in earlier if not each.is_damaged), None)
    return [
        *(shrunk or _drift(new, old, DRIFT_LEEWAY * limit)),
        *(() if totals else _partitions(new, old, config)),
        *_nulls(new, old, limit),
        *(_contents(new, readable, config.source.max_change, has_shrunk=bool(totals)) if readable else ()),
    ]


def let_pass(new: Release, earlier: list[Release]) -> None:
    """Note the most rows that each table has had. A release that an operator made current starts anew."""
    files.remove(new.note("held"))
    if earlier and _built_alike(new, earlier[0]):
        before = _peaks(earlier[0])
        peaks = {name: max(size, before.get(name, 0)) for name, size in _sizes(new).items()}
        files.write_json(new.note("peaks"), peaks)


def _built_alike(new: Release, old: Release) -> bool:
    marks = (Decides.SCAN, Decides.OBSERVATIONS, Decides.PARTITIONS)
    return settings(new.config(), *marks) == settings(old.config(), *marks)


def _sizes(release: Release) -> dict[str, int]:
    read = {f"its dump's {table}": rows for table, rows in release.manifest["input_rows"].items()}
    return read | {f"kept {table}": release.manifest["rows"][table] for table in KEPT_TABLES}


def _peaks(release: Release) -> dict[str, int]:
    return files.read_json_if_there(release.note("peaks")) or _sizes(release)


def _drift(new: Release, old: Release, limit: float) -> Iterator[str]:
    sizes = _sizes(new)
    for name, peak in _peaks(old).items():
        now = sizes.get(name, 0)
        has_shrunk = _shrank(now, peak, limit) if name.startswith("kept") else now < peak * (1 - limit)
        if has_shrunk:
            yield f"{name} fell month after month, from {peak:,} to {now:,}"


def _contents(new: Release, old: Release, limit: float, has_shrunk: bool) -> Iterator[str]:
    """One rule holds for every column: few of the records that both releases hold change in a month."""
    found = record_changes(old, new)
    meant = _reconfigured(new, old)
    for each in found.columns:
        is_judged = each.name not in TALLIES and each.column not in meant
        if is_judged and _is_many(each.other_changed, each.other_records, limit):
            yield f"{each.name} changed in {each.changed:,} of {each.records:,} records ({each.share:.0%})"
    for table in () if has_shrunk else ("observations", "photos"):
        before = old.manifest["rows"][table]
        if _is_many(removed := found.counts[f"{table} removed"], before, limit):
            yield f"{removed:,} of the {before:,} {table} are gone, and others have taken their place"


def _reconfigured(new: Release, old: Release) -> set[str]:
    """Find the columns that a change of the config decides anew, as when an event gains this year's dates."""
    now = new.config()
    before = old.config()

    def deciding(section: object) -> object:
        return section and settings(section, Decides.SCAN, Decides.OBSERVATIONS)

    columns = {name for name, spans in now.events.items() if spans != before.events.get(name)}
    for column in new.manifest["layers"]:
        entry = now.layer_entry(column)
        if deciding(now.layers[entry]) != deciding(before.layers.get(entry)):
            columns.add(column)
    if now.split != before.split:
        columns |= {"split", "contested"}
    if deciding(now.regions) != deciding(before.regions):
        columns |= {"region", "region_distance_m"}
    return columns


def _is_many(part: int, whole: int, limit: float) -> bool:
    """A small count may also pass its limit by chance."""
    return part > limit * whole + sqrt(whole)


def _shrank(now: int, before: int, limit: float) -> bool:
    return _is_many(before - now, before, limit)


def _inputs(new: Release, old: Release, limit: float) -> Iterator[str]:
    """iNaturalist publishes a dump even if part of its export failed."""
    for table, before in old.manifest["input_rows"].items():
        if (now := new.manifest["input_rows"].get(table, 0)) < before * (1 - limit):
            yield f"its dump's {table} fell from {before:,} to {now:,} rows. It may be incomplete"


def _totals(new: Release, old: Release, limit: float) -> Iterator[str]:
    for table in KEPT_TABLES:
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
        now = new.manifest["layers"][name] / rows
        before = old.manifest["layers"][name] / rows_before
        if now - before > limit + sqrt(1 / rows):
            yield f"the layer {name} has no value at {now:.1%} of the observations, up from {before:.1%}"
