"""Removes old releases, and then whatever only they needed."""

from collections.abc import Collection
from dataclasses import dataclass

import polars as pl
from upath import UPath

from divshift.io import files
from divshift.photos.statuses import Status
from divshift.query import catalog, sql
from divshift.query.database import Database
from divshift.store import Release, Store, StoredTable, own_files, shards
from divshift.upkeep import erasing
from divshift.upkeep.erasing import among
from divshift.upkeep.history import by_source, published_releases
from divshift.upkeep.leftovers import unfinished_builds


@dataclass(frozen=True)
class Pruning:
    store: Store
    kept: dict[str, str]  # Each release that stays, and why.
    folders: list[UPath]
    photos: dict[UPath, list[int]]  # The ids to take out of each file.
    derived: dict[UPath, list[int]]  # The same, for files of embeddings and predictions.
    borrowed: dict[UPath, pl.Series]  # The ids to keep in each shard that outlives its pack.
    withdrawn: pl.Series  # The photos that go, though a release which stays for a run has them.

    def carry_out(self) -> None:
        for folder in self.folders:
            own_files.remove(folder, but=self.borrowed)
        for path, wanted in self.borrowed.items():
            erasing.trim_shard(path, among(wanted))
        is_withdrawn = among(self.withdrawn)
        for path, photo_ids in self.photos.items():
            why = "no newer release has it"
            erasing.erase_fetched(self.store, path, among(photo_ids), is_withdrawn, Status.WITHDRAWN.value, why)
        for path, photo_ids in self.derived.items():
            erasing.drop_rows(path, among(photo_ids))
        if len(self.withdrawn):
            erasing.erase_from_shards(self.store, shards.of_photos(self.store.packs()), is_withdrawn)
            for name in self.kept:
                erasing.erase_from_report(self.store.release(name), is_withdrawn)


def plan_pruning(store: Store, keep: int, with_runs: bool) -> Pruning:
    """It counts on being the store's only job, so that whatever is unfinished has been abandoned."""
    current = store.release()
    sources = by_source(store.releases())
    wanted = _wanted(current, sources, keep)
    uses = _uses_of_runs(current)
    pinned = set() if with_runs else {name for _, name in uses} - wanted.keys()
    kept = wanted | {name: "a run needs it" for name in store.release_names() if name in pinned}

    folders = store.of_other_releases({*kept, *pinned})
    if with_runs:
        needed_runs = {run for run, name in uses if name in kept}
        for run in sorted({record["run"] for record in store.run_records()} - needed_runs):
            folders += store.of_run(run)
    folders = [path for path in (*folders, *_leftovers(store, folders)) if own_files.below(path)]

    outdated = _outdated(sources, pinned, kept)
    with_photos = kept.keys() - outdated
    withdrawn = _withdrawn(current, outdated, with_photos)
    photos = _unneeded(current, store.tables["fetched"].folder, _photos_of(with_photos))
    photos = _less_those_erased(photos, withdrawn)
    derived = _unneeded(current, store.embeddings(""), _photos_of(with_photos))
    derived |= _unneeded(current, store.tables["predicted"].folder, f"{_photos_of(kept)} UNION ALL {_places_of(kept)}")
    derived = {path: ids for path, ids in derived.items() if {*path.parents}.isdisjoint(folders)}
    return Pruning(store, dict(sorted(kept.items())), folders, photos, derived, _borrowed(store, kept), withdrawn)


def _wanted(current: Release, sources: list[list[Release]], keep: int) -> dict[str, str]:
    """Find the releases that stay for their own sake, and say why."""
    store = current.store
    published = [each.name for each in published_releases(store, store.pointer())]
    wanted = dict[str, str]()
    for releases in sources:
        whole = [each.name for each in reversed(releases) if not each.is_damaged]
        in_order = [name for name in published if name in whole] + [name for name in whole if name not in published]
        wanted |= dict.fromkeys(in_order[:keep], f"one of the newest {keep} of its source")
    (own_source,) = (releases for releases in sources if any(each.name == current.name for each in releases))
    wanted |= {each.name: "it is newer than the current one" for each in own_source if each.name > current.name}
    return wanted | {current.name: "it is current"}


def _uses_of_runs(current: Release) -> set[tuple[str, str]]:
    """Pair each run with the releases that it was trained or scored on."""
    trained = {(record["run"], record["release"]) for record in current.store.run_records()}
    scored = Database(current).frame("SELECT DISTINCT run, release FROM results WHERE run IS NOT NULL")
    return trained | set(scored.rows())


def _outdated(sources: list[list[Release]], pinned: set[str], kept: Collection[str]) -> set[str]:
    """Find the releases that only a run keeps, and whose dump no other release that stays was built from."""
    outdated = set[str]()
    for releases in sources:
        wanted_dumps = {each.dump_key for each in releases if each.name in kept and each.name not in pinned}
        outdated |= {each.name for each in releases if each.name in pinned and each.dump_key not in wanted_dumps}
    return outdated


def _withdrawn(current: Release, outdated: set[str], with_photos: set[str]) -> pl.Series:
    if not outdated:
        return pl.Series(dtype=pl.Int64)
    return Database(current).frame(f"({_photos_of(outdated)}) EXCEPT ({_photos_of(with_photos)})").to_series()


def _less_those_erased(photos: dict[UPath, list[int]], withdrawn: pl.Series) -> dict[UPath, list[int]]:
    """A withdrawn photo keeps its row, which a later pruning must pass over."""
    is_erased = among(withdrawn) & (pl.col("status") != Status.OK.value)
    found = {}
    for path, photo_ids in photos.items():
        rows = files.read_parquet(path, ["photo_id", "status"]).filter(among(photo_ids), ~is_erased)
        if len(rows):
            found[path] = rows["photo_id"].to_list()
    return found


def _leftovers(store: Store, going: list[UPath]) -> list[UPath]:
    """Find what killed jobs and repairs have left."""
    packs = [pack for pack in store.packs() if not shards.is_finished(pack)]
    half_written = [path for path in store.files() if own_files.HALF_WRITTEN.fullmatch(path.name)]
    failures = own_files.folders(store.unsettled, own_files.RANDOM)
    set_aside = own_files.folders(store.set_aside, own_files.RANDOM)
    found = [*unfinished_builds(store), *packs, *failures, *set_aside, *half_written]
    whole_folders = {*going, *found}
    return [path for path in found if whole_folders.isdisjoint(path.parents)]


def _borrowed(store: Store, kept: Collection[str]) -> dict[UPath, pl.Series]:
    own = {store.release(name).shards for name in kept}
    packs = {pack for pack in store.packs() if pack.parents[1] in own and shards.is_finished(pack)}
    found = dict[UPath, pl.Series]()
    for pack in packs:
        for (name,), rows in shards.read_index(store.shards, [pack]).group_by("shard"):
            path = store.shards / str(name)
            if path.parent.parent not in packs:
                found[path] = pl.concat([found.get(path, rows["photo_id"]), rows["photo_id"]]).unique()
    return found


def _photos_of(releases: Collection[str]) -> str:
    return " UNION ALL ".join(f"SELECT photo_id FROM {sql.identifier(name)}.photos" for name in releases)


def _places_of(releases: Collection[str]) -> str:
    """A model of places numbers observations instead of photos."""
    number = catalog.OBSERVATION_NUMBER["duckdb"]
    return " UNION ALL ".join(f"SELECT {number} FROM {sql.identifier(name)}.observations" for name in releases)


def _unneeded(current: Release, folder: UPath, needed: str) -> dict[UPath, list[int]]:
    """In each file of a folder, find the photos that the query `needed` does not give."""
    if not own_files.parquet_files(folder):
        return {}
    rows = sql.read_parquet(StoredTable(folder, evolved=True))
    query = f"""
        SELECT path, list(photo_id) FROM (SELECT filename AS path, photo_id FROM {rows})
        ANTI JOIN ({needed}) USING (photo_id) GROUP BY 1
    """
    return {files.locate(path): ids for path, ids in Database(current).frame(query).iter_rows()}
