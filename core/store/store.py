"""A store's layout, and how a release comes to be in it. docs/store.md describes the format."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

from upath import UPath

from divshift.errors import InputError, suggest
from divshift.io import files
from divshift.io.files import Place
from divshift.store.pointer import Pointer
from divshift.store.release import Draft, Release, StoredTable

FORMAT = 2


class Store:
    """A folder or an object-store address that holds releases, photos, runs and results."""

    def __init__(self, root: Place) -> None:
        self.root = files.locate(root)
        self.releases_folder, self.reports = self.root / "releases", self.root / "reports"
        self.scans, self.shards = self.root / "cache" / "scans", self.root / "cache" / "shards"
        self.failure = self.root / "failed-refresh.json"
        self.tables = {
            "fetched": StoredTable(self.root / "photos", shared=True),
            "predicted": StoredTable(self.root / "predictions", shared=True, evolved=True),
            "results": StoredTable(self.root / "results", shared=True, evolved=True),
            **{name: StoredTable(self.root / name, shared=True) for name in ("epochs", "group_results", "ranges")},
        }

    def photos(self, size: str) -> UPath:
        return self.tables["fetched"].folder / size

    def checksums(self, size: str) -> UPath:
        return self.root / "cache" / "checksums" / size

    def embeddings(self, name: str) -> UPath:
        return self.root / "embeddings" / name

    def run(self, name: str) -> UPath:
        return self.root / "runs" / name

    def epochs(self, run: str) -> UPath:
        return self.tables["epochs"].folder / f"{run}.parquet"

    def predictions(self, run: str) -> UPath:
        return self.tables["predicted"].folder / run

    def file_list(self, table: str) -> UPath:
        """The folder in which Athena and Trino find a table's current files."""
        return self.root / "catalog" / table

    def run_records(self) -> list[dict[str, Any]]:
        return [files.read_json(path) for path in sorted(self.root.glob("runs/*/run.json"), key=str)]

    def of_other_releases(self, kept: Collection[str]) -> list[UPath]:
        """The folders of finished releases other than these, and of all that belongs to them alone."""
        newest, shared = self.release_names()[-1], {self.release(name).shards for name in kept}
        folders = [self.release(name).folder for name in self.release_names() if name not in kept]
        by_release = (self.tables[name].folder for name in ("results", "group_results", "ranges"))
        for parent in (self.shards, self.reports, *by_release):
            folders += [path for path in parent.glob("*T*-*") if path.name not in kept and path.name <= newest]
        return [folder for folder in folders if folder not in shared]

    def release_names(self) -> list[str]:
        """Oldest first. A folder without a manifest is a build that has not finished."""
        return sorted(path.parent.name for path in self.releases_folder.glob("*/manifest.json"))

    def releases(self) -> list[Release]:
        return [self.release(name) for name in self.release_names()]

    def pointer(self) -> Pointer:
        return Pointer.read(self.root / "current.json")

    def release(self, name: str | None = None) -> Release:
        """The release of that name, or else the current one."""
        name = name or self.pointer().release
        if name is None:
            raise InputError(f"{self.root}: this store has no release. Check --store, or run `divshift build` first.")
        path = self.releases_folder / name / "manifest.json"
        if (manifest := files.read_json_if_there(path)) is None:
            raise InputError(f"{self.root}: there is no release {name}. {suggest(name, self.release_names())}")
        if manifest["format"] > FORMAT:
            raise InputError(
                f"{path}: format {manifest['format']} is newer than this DivShift reads. Upgrade DivShift."
            )
        return Release(self, name, manifest)

    def find(self, **wanted: str) -> Release | None:
        """A release whose manifest has these values: the current one if it has, or else the newest."""
        matches, current = [each for each in self.releases() if wanted.items() <= each.manifest.items()], self.pointer()
        return max(matches, key=lambda each: (each.name == current.release, each.name), default=None)

    def before(self, release: Release) -> Release:
        if not (earlier := [name for name in self.release_names() if name < release.name]):
            raise InputError(f"{self.root}: no release is older than {release.name}. Build another first.")
        return self.release(earlier[-1])

    def drafts(self) -> list[UPath]:
        """Builds that are running, or were killed."""
        published = set(self.release_names())
        return [folder for folder in sorted(self.releases_folder.glob("*"), key=str) if folder.name not in published]

    @contextmanager
    def draft(self) -> Iterator[Draft]:
        """A folder to build a release in. Unless it is published, nothing of it remains."""
        draft = Draft(self, f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{files.unique_name()[:6]}")
        if self.root.is_file():
            raise InputError(f"{self.root}: a store is a folder, and this is a file. Choose another --store.")
        containers = (self.scans, self.scans.parent, self.releases_folder, self.root)
        made_here = [path for path in containers if files.is_local(path) and not path.exists()]
        try:
            yield draft
        except BaseException:
            with suppress(OSError):
                if files.read_json_if_there(draft.folder / "manifest.json") is None:
                    files.remove(draft.folder)
                for path in (path for path in made_here if path.exists()):
                    path.fs.rmdir(path.path)
            raise

    def publish(self, draft: Draft, manifest: dict[str, Any]) -> Release:
        """Write the manifest, which makes the draft a release."""
        import polars as pl

        from divshift.store.schemas import SHARED

        files.remove(draft.work)
        # With these, every table can be queried before it has a row.
        for table, schema in SHARED.items():
            files.write_parquet(self.root / table / "schema.parquet", pl.DataFrame(schema=schema))
        created = datetime.now(UTC).isoformat(timespec="seconds")
        header = {"format": FORMAT, "release": draft.name, "created": created}
        files.write_json(draft.folder / "manifest.json", header | manifest | header)
        return self.release(draft.name)

    def make_current(self, release: Release, seen: Pointer) -> Release:
        """`seen` is the pointer as it was when the work began. A run that has moved it since is not overruled."""
        if seen.release != release.name and not seen.move(release.name, FORMAT):
            rival = self.release()
            if rival.manifest["key"] != release.manifest["key"]:
                raise InputError(
                    f"{self.root}: another run made {rival.name} current while this one built {release.name}. "
                    "Both are whole. To make this one current, run the command again."
                )
            release = rival
        for name, table in self.release().tables.items():
            if not table.shared:
                listing = "".join(f"{path}\n" for path in files.parquet_files(table.folder))
                files.write_bytes(self.file_list(name) / "symlink.txt", listing.encode())
        return release
