"""Which of a store's releases are months of one source. An audited file may lie among a benchmark's releases."""

from divshift.query.database import Database
from divshift.query.sql import identifier
from divshift.store import Release, Store
from divshift.store.jobs import PUBLISHING
from divshift.store.pointer import Pointer
from divshift.upkeep.dated_dumps import undated


def same_source(first: Release, second: Release) -> bool:
    """Open Data is one source. Two tables are one if they have one path but for a date, or share most records."""
    if first.is_open_data or second.is_open_data:
        return first.is_open_data and second.is_open_data
    if undated(first.dump) == undated(second.dump):
        return True
    if first.is_damaged or second.is_damaged:
        return False
    # Unrelated tables may both number their rows from 1.
    query = f"""
        SELECT count(*) FROM observations
        SEMI JOIN {identifier(second.name)}.observations AS other USING (observation_uuid, latitude, longitude)
    """
    fewer = min(each.manifest["rows"]["observations"] for each in (first, second))
    return Database(first).frame(query).item() > fewer / 2


def by_source(releases: list[Release]) -> list[list[Release]]:
    """Group releases by their source. Each group is in the order given."""
    groups = list[list[Release]]()
    for release in releases:
        if group := next((each for each in groups if same_source(each[-1], release)), None):
            group.append(release)
        else:
            groups.append([release])
    return groups


def published_releases(store: Store, pointer: Pointer) -> list[Release]:
    """List those that have been current and were not rolled back, from the latest back."""
    return [store.release(name) for name in reversed(store.published(pointer))]


def is_benchmark(release: Release) -> bool:
    """Tell whether a command other than `audit` has made it current."""
    if "jobs" not in release.tables:
        return True
    query = f"SELECT count(*) FROM jobs WHERE release = ? AND command IN {PUBLISHING}"
    return Database(release).frame(query, [release.name]).item() > 0
