"""What is done, stale or failed in a store."""

from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum
from functools import partial

import divshift
from divshift import identity
from divshift.errors import DamagedFile, InputError, some
from divshift.io import files
from divshift.query.database import Database
from divshift.store import Release, Store, leases
from divshift.store.jobs import PUBLISHING, Outcome
from divshift.store.store import CHOOSE_ANOTHER
from divshift.upkeep.dated_dumps import is_older, with_any_date, with_dump_chosen
from divshift.upkeep.photo_counts import PhotoCounts

Line = tuple[str, str, str]  # What, its state, and the details.

FAILED = (Outcome.FAILED, Outcome.HELD, Outcome.KILLED, Outcome.STOPPED)


class Health(IntEnum):
    """The values are the exit codes of a monitor's check."""

    OK = 0
    WARNING = 1
    CRITICAL = 2


def health(lines: Iterable[Line]) -> Health:
    """Studies and older releases have no say, since a schedule does not keep them up."""
    states = {
        state for what, state, _ in lines if what in (*PUBLISHING, "store", "inputs", "photos") or state == "damaged"
    }
    if states & {*FAILED, "damaged", "empty"}:
        return Health.CRITICAL
    return Health.WARNING if states & {"unfinished", "stale"} else Health.OK


def status(store: Store) -> Iterator[Line]:
    store.check_exists()
    yield from _unless_damaged("jobs", partial(_jobs, store))
    yield from _unless_damaged("store", partial(_releases, store))


def _unless_damaged(what: str, lines: Callable[[], Iterable[Line]]) -> Iterator[Line]:
    try:
        yield from lines()
    except DamagedFile as error:
        yield what, "damaged", str(error)


def _jobs(store: Store) -> Iterator[Line]:
    running = [each.job for each in leases.holders(store.leases) if each.alive]
    ended = [name for name in store.job_names() if name.split("-")[1] in PUBLISHING and name not in running]
    if ended:
        row = files.read_parquet(store.job(ended[-1])).row(0, named=True)
        outcome = Outcome.KILLED.value if row["outcome"] == Outcome.RUNNING else row["outcome"]
        cause = " ".join((row["cause"] or "").split()) or f"see {store.log(ended[-1])}"
        when = f"{row['started_at']:%Y-%m-%dT%H:%M:%SZ}"
        yield row["command"], outcome, when if outcome == Outcome.DONE else f"{when}: {cause}"
    yield from ((f"job {name}", "running", f"see {store.log(name)}") for name in running)


def _releases(store: Store) -> Iterator[Line]:
    pointer = store.pointer()
    states = {each["release"]: "rolled back" for each in pointer.rolled_back}
    states |= dict.fromkeys(store.published(pointer), "done") | {pointer.release or "": "current"}
    for draft in store.drafts():
        yield f"build {draft.name}", "unfinished", "it is running, or was killed"
    for release in store.releases():
        rows = release.manifest["rows"]
        dump = files.locate(release.dump).name
        details = f"{rows['observations']:,} observations and {rows['photos']:,} photos from {dump}"
        if release.is_damaged:
            state = "damaged"
        elif release.name in states:
            state = states[release.name]
        elif held := files.read_json_if_there(release.note("held")):
            state = "held"
            details = "; ".join([details, *held["reasons"]])
        else:
            state = "unpublished"
        yield f"release {release.name}", state, details
    if not pointer.release:
        yield "store", "empty", "no release is current. Run `divshift refresh` or `divshift build`"
    if pointer.release and not store.current(pointer):
        yield "store", "damaged", f"its current release, {pointer.release}, is lost. {CHOOSE_ANOTHER}"
    elif store.release_names():
        release = store.current_or_first()
        yield from _inputs(release)
        yield from _unless_damaged("photos", lambda: [_photos(release)])
        yield from _unless_damaged("studies", partial(_studies, release))


def _inputs(release: Release) -> Iterator[Line]:
    if "observations_key" not in release.manifest:  # It was imported, and has no next month.
        return
    version = release.manifest["versions"]["divshift"]
    if version != divshift.__version__:
        yield "inputs", "stale", f"DivShift {version} built it. Run `divshift build` or `divshift refresh`"
        return
    try:
        newest = with_dump_chosen(with_any_date(release.config())).source.dump
        changed = identity.changed(release.manifest["inputs"])
    except (InputError, OSError):
        yield "inputs", "unknown", "some cannot be reached from here"
        return
    rolled_back = {each["name"] for each in release.store.pointer().rolled_back}
    if is_older(release.dump, than=newest) and files.locate(newest).name not in rolled_back:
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
        if biases:
            yield f"study {recipe}", "done", ", ".join(biases)
        else:
            yield f"study {recipe}", "stale", f"last run on {latest}"
