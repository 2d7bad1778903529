"""Removes old releases, and then whatever only they needed."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import polars as pl
from upath import UPath

from divshift.io import files
from divshift.query.database import Database
from divshift.query.sql import identifier
from divshift.store import Release, Store, shards

# Unfinished work that is younger than this may belong to a run that is still going.
ABANDONED_AFTER = timedelta(days=2)


@dataclass(frozen=True)
class Pruning:
    store: Store
    kept: dict[str, str]  # Each release that stays, and why.
    folders: list[UPath]
    photos: dict[UPath, list[int]]  # The ids to take out of each file.
    borrowed: dict[UPath, list[int]]  # The ids to keep in each shard that outlives its release.

    def carry_out(self) -> None:
        for folder in self.folders:
            # Without its marker, a folder that is half removed is not mistaken for a whole one.
            for marker in ("manifest.json", "run.json"):
                files.remove(folder / marker)
            _remove_but(folder, self.borrowed)
        for path, photo_ids in self.borrowed.items():
            if not files.read_parquet(path, ["photo_id"])["photo_id"].is_in(photo_ids).all():
                shards.write_shard(
                    path, files.read_parquet(path).filter(pl.col("photo_id").is_in(photo_ids)).to_arrow()
                )
        for path, photo_ids in self.photos.items():
            files.remove(self.store.checksums(path.parent.name) / path.name)
            # Under the same name, so that a reader or a kill finds one version or the other.
            rest = files.read_parquet(path).filter(~pl.col("photo_id").is_in(photo_ids))
            files.write_parquet(path, rest, compression="uncompressed") if len(rest) else files.remove(path)


def plan_pruning(store: Store, keep: int, with_runs: bool) -> Pruning:
    current, names = store.release(), store.release_names()
    runs = {record["run"]: record["release"] for record in store.run_records()}
    scored = Database(current).frame("SELECT DISTINCT run, release FROM results WHERE run IS NOT NULL").rows()
    uses = {*runs.items(), *scored}
    kept = {name: "a run needs it" for _, name in uses if name in names and not with_runs}
    kept |= dict.fromkeys(names[-keep:], f"one of the newest {keep}")
    kept |= {name: "it is newer than the current one" for name in names if name > current.name}
    kept[current.name] = "it is current"

    folders = store.of_other_releases(kept)
    for run in sorted({run for run, _ in uses} - {run for run, name in uses if name in kept}) if with_runs else ():
        folders += [store.predictions(run), store.epochs(run), store.run(run)]
    scans = [folder for folder in store.scans.glob("*") if not (folder / "counts.json").exists()]
    folders += [folder for folder in (*store.drafts(), *scans) if _is_abandoned(folder)]
    folders = [path for path in folders if path.exists()]
    return Pruning(store, dict(sorted(kept.items())), folders, _unneeded_photos(current, kept), _borrowed(store, kept))


def _borrowed(store: Store, kept: dict[str, str]) -> dict[UPath, list[int]]:
    own = {store.release(name).shards for name in kept}
    packs = [marker.parent for folder in own for marker in folder.glob("*/*/done.json")]
    in_use = pl.concat([shards.read_index(store.shards, each) for each in ([], *([pack] for pack in packs))])
    by_shard = {
        store.shards / shard: ids for shard, ids in in_use.group_by("shard").agg(pl.col("photo_id").unique()).rows()
    }
    return {path: ids for path, ids in by_shard.items() if own.isdisjoint(path.parents)}


def _remove_but(folder: UPath, borrowed: Collection[UPath]) -> None:
    if staying := {path.path for path in borrowed if path.path.startswith(f"{folder.path}/")}:
        # Markers first.
        for name in sorted(set(folder.fs.find(folder.path)) - staying, key=lambda name: not name.endswith(".json")):
            folder.fs.rm_file(name)
    else:
        files.remove(folder)


def _unneeded_photos(current: Release, kept: dict[str, str]) -> dict[UPath, list[int]]:
    needed = " UNION ".join(f"SELECT photo_id FROM {identifier(name)}.photos" for name in kept)
    query = f"SELECT size, file, list(photo_id) FROM fetched ANTI JOIN ({needed}) USING (photo_id) GROUP BY ALL"
    return {current.store.photos(size) / file: ids for size, file, ids in Database(current).frame(query).iter_rows()}


def _is_abandoned(folder: UPath) -> bool:
    changes = [folder.fs.modified(path) for path in folder.fs.find(folder.path)]
    return bool(changes) and datetime.now(UTC) - max(changes) > ABANDONED_AFTER
