"""What is done, stale or failed in a store."""

from collections.abc import Iterator

import divshift
from divshift import identity
from divshift.errors import InputError, some
from divshift.io import files
from divshift.query.database import Database
from divshift.store import Release, Store
from divshift.upkeep.dated_dumps import is_older, with_any_date, with_dump_chosen
from divshift.upkeep.photo_counts import PhotoCounts

Line = tuple[str, str, str]  # What, its state, and the details.


def status(store: Store) -> Iterator[Line]:
    current = store.pointer().release
    if failure := files.read_json_if_there(store.failure):
        yield "refresh", "failed", f"{failure['at']}: {failure['cause']}"
    for draft in store.drafts():
        yield f"build {draft.name}", "unfinished", "it is running, or was killed"
    for release in store.releases():
        rows, dump = release.manifest["rows"], files.locate(release.dump).name
        state = "current" if release.name == current else "done"
        yield (
            f"release {release.name}",
            state,
            f"{rows['observations']:,} observations and {rows['photos']:,} photos from {dump}",
        )
    release = store.release()
    yield from _inputs(release)
    yield _photos(release)
    yield from _studies(release)


def _inputs(release: Release) -> Iterator[Line]:
    if "observations_key" not in release.manifest:  # It was imported, and has no next month.
        return
    if (version := release.manifest["versions"]["divshift"]) != divshift.__version__:
        yield "inputs", "stale", f"DivShift {version} built it. Run `divshift build` or `divshift refresh`"
        return
    try:
        newest = with_dump_chosen(with_any_date(release.config())).source.dump
        changed = identity.changed(release.manifest["inputs"])
    except (InputError, OSError):
        yield "inputs", "unknown", "some cannot be reached from here"
        return
    if is_older(release.dump, than=newest):
        yield "inputs", "stale", f"{newest} is newer. Run `divshift refresh`"
    elif changed:
        yield "inputs", "stale", f"{some(changed, 3)} changed. Run `divshift build`"
    else:
        yield "inputs", "done", "unchanged since the build"


def _photos(release: Release) -> Line:
    counted = PhotoCounts.of(release, release.manifest["config"]["photos"]["size"])
    counts = [f"{count:,} {name}" for name, count, _ in counted.statuses.iter_rows()]
    if counted.unpacked:
        counts.append(f"{counted.unpacked:,} not packed")
    if counted.all_failed:
        return "photos", "failed", ", ".join(counts)
    if counted.complete:
        return "photos", "done", ", ".join(counts)
    return "photos", "unfinished", f"{', '.join(counts)}. Run `divshift photos`"


def _studies(release: Release) -> Iterator[Line]:
    for record in release.store.run_records():
        if len(record["epochs"]) < record["planned_epochs"]:
            progress = f"{record['partition']}, epoch {len(record['epochs'])} of {record['planned_epochs']}"
            yield f"run {record['run']}", "unfinished", f"{progress}. Repeat its command to resume"
    query = """
        SELECT recipe, list(DISTINCT bias ORDER BY bias) FILTER (release = ?), max(release)
        FROM results GROUP BY 1 ORDER BY 1
    """
    for recipe, biases, latest in Database(release).frame(query, [release.name]).iter_rows():
        yield (f"study {recipe}", *(("done", ", ".join(biases)) if biases else ("stale", f"last run on {latest}")))
