"""Mends damaged files, or sets them aside so that the command which made them makes them again."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import polars as pl
from upath import UPath

from divshift.errors import DamagedFile
from divshift.io import files
from divshift.query.database import Database
from divshift.store import Release, Store, own_files, shards
from divshift.store.pointer import Pointer
from divshift.store.publishing import write_catalog
from divshift.store.schemas import SHARED
from divshift.store.store import CHOOSE_ANOTHER
from divshift.upkeep.photo_counts import PhotoCounts
from divshift.upkeep.verifying import Verified, verify


@dataclass(frozen=True)
class Repair:
    path: UPath
    cause: str
    action: str
    mended: bool = True  # If not, `action` says what is left to do.


@dataclass(frozen=True)
class Checked:
    found: Verified
    repairs: list[Repair]

    @property
    def whole(self) -> bool:
        """Tell whether the store is whole now, after any repairs."""
        if self.repairs:
            return all(each.mended for each in self.repairs)
        return not self.found.faults


Done = tuple[str, bool]  # A repair's `action`, and whether the file is `mended`.


def repair_store(store: Store, complete_photos: Callable[[Release], PhotoCounts]) -> Checked:
    """Check a store and mend what can be. If photos or shards were lost, `complete_photos` brings them back."""
    # A repair may withdraw a release's last pack, so these are noted first.
    had_shards = {pack.parents[1] for pack in store.packs() if shards.is_finished(pack)}
    found = verify(store)
    repairs = list(Repairer(store).repair(found.faults))
    photo_folders = {store.shards, store.tables["fetched"].folder}
    if all(photo_folders.isdisjoint(path.parents) for path in found.faults):
        return Checked(found, repairs)
    for release in store.releases():
        if release.shards in had_shards and not release.is_damaged:
            counted = complete_photos(release)
            if not counted.complete:
                repairs.append(Repair(release.folder, counted.shortfall, "run `divshift photos` for it", False))
    return Checked(found, repairs)


class Repairer:
    def __init__(self, store: Store) -> None:
        self.store = store
        # By the start of a file's path. The order is that in which they need each other.
        self.ways: dict[UPath, Callable[[UPath], Done]] = {
            store.pointer_path: self._pointer,
            **{store.root / table / "schema.parquet": self._schema for table in SHARED},
            store.releases_folder: self._release,
            store.tables["fetched"].folder: self._photos,
            store.scans: self._scan,
            store.shards: self._shards,
            store.audits: self._audit,
            store.runs: self._run,
            **dict.fromkeys(
                (store.tables[name].folder for name in ("results", "group_results", "ranges")), self._results
            ),
            store.pointer_copy: self._catalog,
            store.root: self._remade_at_need,
        }

    def repair(self, faults: dict[UPath, str]) -> Iterator[Repair]:
        left = dict(faults)
        for start, way in self.ways.items():
            for path in [path for path in left if start in (path, *path.parents)]:
                yield Repair(path, left.pop(path), *way(path))

    def _top(self, folder: UPath, path: UPath) -> UPath:
        return folder / files.below(folder, path).partition("/")[0]

    def _pointer(self, path: UPath) -> Done:
        self.store.put_aside(path)
        with suppress(DamagedFile, FileNotFoundError):
            if Pointer(path, {}).move(files.read_json(self.store.pointer_copy)):
                return "restored from its copy", True
        self.store.put_aside(self.store.pointer_copy)
        return "set aside. Choose a release with `divshift promote RELEASE`", False

    def _catalog(self, path: UPath) -> Done:
        files.remove(path)
        if self.store.current(self.store.pointer()):
            write_catalog(self.store)
        return "written again", True

    def _schema(self, path: UPath) -> Done:
        files.write_parquet(path, pl.DataFrame(schema=SHARED[path.parent.name]))
        return "written again", True

    def _release(self, path: UPath) -> Done:
        folder = self._top(self.store.releases_folder, path)
        if path.name in ("croissant.json", "held.json", "damaged.json", "peaks.json"):
            return self._remade_at_need(path)
        if path.name != "manifest.json" and (folder / "manifest.json").exists():
            files.write_json(folder / "damaged.json", {"file": files.below(folder, path)})
            return "its release is marked, so that `divshift refresh` or `build` makes it anew", False
        self.store.put_aside(folder)
        # The pointer stays as it is, since it alone knows what was published and what was rolled back.
        if self.store.pointer().release == folder.name:
            return f"the current release is set aside. {CHOOSE_ANOTHER}", False
        return "its release is set aside", False

    def _photos(self, path: UPath) -> Done:
        self.store.put_aside(path)
        files.remove(self.store.checksums(path.parent.name) / path.name)
        return "set aside, and its photos asked for again", True

    def _scan(self, path: UPath) -> Done:
        own_files.remove(self._top(self.store.scans, path))
        return "its scan is removed, and made again when needed", True

    def _audit(self, path: UPath) -> Done:
        self.store.put_aside(self._top(self.store.audits, path))
        return "its release's audits are set aside. Run `divshift audit`", False

    def _shards(self, path: UPath) -> Done:
        release, kind, *inside = files.below(self.store.shards, path).split("/")
        if len(inside) < 2:
            return self._remade_at_need(path)
        if path.parent.name != "shards":  # It is a pack's index or marker.
            return self._withdraw([self.store.shards / release / kind / inside[0]], path, kind)
        holders = dict(self._holders(path, kind))
        if holders and self._write_again(path, kind, pl.concat(holders.values())):
            return "packed again", True
        return self._withdraw(list(holders), path, kind)

    def _withdraw(self, packs: list[UPath], path: UPath, kind: str) -> Done:
        """Mark packs as unfinished, and set their damaged file aside."""
        for pack in packs:
            files.remove(pack / "done.json")
        self.store.put_aside(path)
        if kind.startswith("patches"):
            return "its pack is withdrawn. Run `divshift patches`", False
        return "its pack is withdrawn, and made again", True

    def _holders(self, shard: UPath, kind: str) -> Iterator[tuple[UPath, pl.Series]]:
        """Find the finished packs whose index names a shard, with the photos that each has in it."""
        packs = [pack for pack in self.store.packs() if pack.parent.name == kind and shards.is_finished(pack)]
        for pack in packs:
            with suppress(DamagedFile):
                index = shards.read_index(self.store.shards, [pack])
                if len(own := index.filter(shard=files.below(self.store.shards, shard))):
                    yield pack, own["photo_id"]

    def _write_again(self, shard: UPath, size: str, photo_ids: pl.Series) -> bool:
        """Write a shard again from the files that its photos were fetched into, if those still have them all."""
        wanted = photo_ids.unique()
        query = "SELECT DISTINCT file FROM downloads WHERE size = ? AND photo_id IN ?"
        if not self.store.release_names():
            return False
        names = Database(self.store.releases()[-1]).frame(query, [size, wanted.to_list()])["file"]
        read = (files.read_parquet(self.store.photos(size) / name, shards.SCHEMA.names) for name in names)
        found = [rows.filter(pl.col("photo_id").is_in(wanted.implode())).drop_nulls() for rows in read]
        if not found or len(photos := pl.concat(found).unique("photo_id")) < len(wanted):
            return False
        shards.write_shard(shard, photos.sort(pl.col("photo_id").hash()).to_arrow(), synced=True)
        return True

    def _run(self, path: UPath) -> Done:
        run = self._top(self.store.runs, path).name
        self.store.put_aside(*self.store.of_run(run))
        return "its run is set aside. Train it again", False

    def _results(self, path: UPath) -> Done:
        self.store.put_aside(path)
        return "set aside. Run its study again", False

    def _remade_at_need(self, path: UPath) -> Done:
        self.store.put_aside(path)
        return "set aside, since no command needs it", True
