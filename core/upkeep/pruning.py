"""Removes old releases, and then whatever only they needed."""

from collections.abc import Collection
from dataclasses import dataclass

import polars as pl
from upath import UPath

from divshift.io import files
from divshift.query import catalog, sql
from divshift.query.database import Database
from divshift.store import Release, Store, StoredTable, shards
from divshift.upkeep.leftovers import unfinished_builds


@dataclass(frozen=True)
class Pruning:
    store: Store
    kept: dict[str, str]  # Each release that stays, and why.
    folders: list[UPath]
    photos: dict[UPath, list[int]]  # The ids to take out of each file.
    derived: dict[UPath, list[int]]  # The same, for files of embeddings and predictions.
    borrowed: dict[UPath, pl.Series]  # The ids to keep in each shard that outlives its pack.

    def carry_out(self) -> None:
        for folder in self.folders:
            # Without its marker, a folder that is half removed is not mistaken for a whole one.
            for marker in ("manifest.json", "run.json"):
                files.remove(folder / marker)
            _remove_but(folder, self.borrowed)
        for path, photo_ids in self.borrowed.items():
            wanted = pl.col("photo_id").is_in(photo_ids.implode())
            if not files.read_parquet(path, ["photo_id"]).select(wanted.all()).item():
                shards.write_shard(path, files.read_parquet(path).filter(wanted).to_arrow(), synced=True)
        for path in self.photos:
            files.remove(self.store.checksums(path.parent.name) / path.name)
        for path, unneeded in (self.photos | self.derived).items():
            # Under the same name, so that a reader or a kill finds one version or the other.
            rest = files.read_parquet(path).filter(~pl.col("photo_id").is_in(unneeded))
            files.write_parquet(path, rest, compression="uncompressed") if len(rest) else files.remove(path)


def plan_pruning(store: Store, keep: int, with_runs: bool) -> Pruning:
    """It counts on being the store's only job, so that whatever is unfinished has been abandoned."""
    pointer, current, names = store.pointer(), store.release(), store.release_names()
    runs = {record["run"]: record["release"] for record in store.run_records()}
    scored = Database(current).frame("SELECT DISTINCT run, release FROM results WHERE run IS NOT NULL").rows()
    uses = {*runs.items(), *scored}
    kept = {name: "a run needs it" for _, name in uses if name in names and not with_runs}
    whole = [name for name in store.published(pointer) if not store.release(name).is_damaged]
    kept |= dict.fromkeys(whole[-keep:], f"one of the newest {keep}")
    kept |= {name: "it is newer than the current one" for name in names if name > current.name}
    kept[current.name] = "it is current"

    folders = store.of_other_releases(kept)
    for run in sorted({run for run, _ in uses} - {run for run, name in uses if name in kept}) if with_runs else ():
        folders += [store.predictions(run), store.epochs(run), store.run(run)]
    folders = [path for path in (*folders, *_leftovers(store, folders)) if path.exists()]
    derived = [
        _unneeded(current, kept, folder, with_places=True)
        for folder in (store.tables["predicted"].folder, store.embeddings(""))
    ]
    staying = {path: ids for each in derived for path, ids in each.items() if not {*path.parents} & {*folders}}
    photos = _unneeded(current, kept, store.tables["fetched"].folder)
    return Pruning(store, dict(sorted(kept.items())), folders, photos, staying, _borrowed(store, kept))


def _leftovers(store: Store, going: list[UPath]) -> list[UPath]:
    """Of killed jobs and of repairs."""
    packs = [pack for pack in store.shards.glob("*/*/*") if pack.is_dir() and not (pack / "done.json").exists()]
    # Only a disk has files that are half written.
    partial = store.root.rglob(".*.partial") if files.is_local(store.root) else ()
    found = [*unfinished_builds(store), *packs, store.unsettled, store.set_aside, *partial]
    whole_folders = {*going, *found}
    return [path for path in found if whole_folders.isdisjoint(path.parents)]


def _borrowed(store: Store, kept: dict[str, str]) -> dict[UPath, pl.Series]:
    own = {store.release(name).shards for name in kept}
    packs = {marker.parent for folder in own for marker in folder.glob("*/*/done.json")}
    found = dict[UPath, pl.Series]()
    for pack in packs:
        for (name,), rows in shards.read_index(store.shards, [pack]).group_by("shard"):
            if (path := store.shards / str(name)).parent.parent not in packs:
                found[path] = pl.concat([found.get(path, rows["photo_id"]), rows["photo_id"]]).unique()
    return found


def _remove_but(folder: UPath, borrowed: Collection[UPath]) -> None:
    if staying := {path.path for path in borrowed if path.path.startswith(f"{folder.path}/")}:
        # Markers first.
        for name in sorted(set(folder.fs.find(folder.path)) - staying, key=lambda name: not name.endswith(".json")):
            folder.fs.rm_file(name)
    else:
        files.remove(folder)


def _unneeded(
    current: Release, kept: dict[str, str], folder: UPath, with_places: bool = False
) -> dict[UPath, list[int]]:
    """In each file of a folder, the photos that no kept release has. A model of places numbers observations instead."""
    if not files.parquet_files(folder):
        return {}
    ids = {"photos": "photo_id"} | ({"observations": catalog.OBSERVATION_NUMBER["duckdb"]} if with_places else {})
    needed = " UNION ALL ".join(
        f"SELECT {column} AS photo_id FROM {sql.identifier(name)}.{table}"
        for name in kept
        for table, column in ids.items()
    )
    rows = sql.read_parquet(StoredTable(folder, evolved=True))
    query = f"""
        SELECT path, list(photo_id) FROM (SELECT filename AS path, photo_id FROM {rows})
        ANTI JOIN ({needed}) USING (photo_id) GROUP BY 1
    """
    return {files.locate(path): ids for path, ids in Database(current).frame(query).iter_rows()}
