"""A store's layout, and how a release comes to be in it. docs/store.md describes the format."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from itertools import chain
from typing import Any

from upath import UPath

from divshift.errors import DamagedFile, InputError, suggest
from divshift.io import files
from divshift.io.files import Place
from divshift.store import audits, format_1, own_files
from divshift.store.markers import write_marker
from divshift.store.own_files import ATTEMPT, RELEASE
from divshift.store.pointer import Pointer
from divshift.store.release import Draft, Release, StoredTable

FORMAT = 2
CHOOSE_ANOTHER = "Run `divshift refresh` to build it again, or `divshift rollback`, or `divshift promote` another"
# With those of the shared tables, these are all of a store's folders.
FOLDERS = ["releases", "audits", "reports", "runs", "ranks", "embeddings"]
FOLDERS += ["cache", "catalog", "damaged", "leases", "logs"]
# Spark and the file libraries would take a path with one of these for a pattern.
WILDCARDS = re.compile(r"[][{}*?\\]")


class Store:
    """A folder or an object-store address that holds releases, photos, runs and results."""

    def __init__(self, root: Place) -> None:
        # An address would silently end at these.
        if isinstance(root, str) and "://" in root and (found := re.search("[#?]", root)):
            raise InputError(f"{root}: a store's address cannot hold {found[0]}. Choose another --store.")
        self.root = files.locate(root)
        self.releases_folder = self.root / "releases"
        self.reports = self.root / "reports"
        self.scans = self.root / "cache" / "scans"
        self.shards = self.root / "cache" / "shards"
        self.unsettled = self.root / "cache" / "unsettled"
        self.set_aside = self.root / "damaged"
        self.pointer_path = self.root / "current.json"
        self.pointer_copy = self.root / "catalog" / "current.json"
        self.leases = self.root / "leases"
        self.audits = self.root / "audits"
        self.ranks = self.root / "ranks"
        self.runs = self.root / "runs"
        self.tables = {
            "fetched": StoredTable(self.root / "photos", shared=True),
            "predicted": StoredTable(self.root / "predictions", shared=True, evolved=True),
            "results": StoredTable(self.root / "results", shared=True, evolved=True),
            **{
                name: StoredTable(self.root / name, shared=True, evolved=name == "ranges")
                for name in ("epochs", "group_results", "ranges", "jobs")
            },
        }

    def shared_tables(self) -> dict[str, StoredTable]:
        """Give those of `tables` that can be queried."""
        return format_1.shared_tables(self.tables)

    def photos(self, size: str) -> UPath:
        return self.tables["fetched"].folder / size

    def checksums(self, size: str) -> UPath:
        return self.root / "cache" / "checksums" / size

    def embeddings(self, name: str) -> UPath:
        return self.root / "embeddings" / name

    def run(self, name: str) -> UPath:
        return self.runs / name

    def epochs(self, run: str) -> UPath:
        return self.tables["epochs"].folder / f"{run}.parquet"

    def predictions(self, run: str) -> UPath:
        return self.tables["predicted"].folder / run

    def of_run(self, run: str) -> list[UPath]:
        return [self.predictions(run), self.epochs(run), self.run(run)]

    def file_list(self, table: str) -> UPath:
        """Give the folder in which Athena and Trino find a table's current files."""
        return self.root / "catalog" / table

    def job(self, name: str) -> UPath:
        return self.tables["jobs"].folder / f"{name}.parquet"

    def log(self, job: str) -> UPath:
        return self.root / "logs" / f"{job}.log"

    def job_names(self) -> list[str]:
        """List the jobs, oldest first."""
        return [path.stem for path in own_files.folders(self.tables["jobs"].folder, rf"{own_files.JOB}\.parquet")]

    def files(self) -> list[UPath]:
        """List every file that DivShift wrote here. The user's own folders are not even looked into."""
        at_the_root = own_files.folders(self.root, rf"current\.json|{own_files.HALF_WRITTEN.pattern}")
        folders = [self.root / name for name in (*FOLDERS, *(table.folder.name for table in self.tables.values()))]
        return sorted(chain(at_the_root, *map(own_files.below, folders)), key=str)

    def exists(self) -> bool:
        return bool(self._release_folders() or self.job_names() or own_files.below(self.leases))

    def check_exists(self) -> None:
        if not self.exists():
            self.release()  # It says what is lacking.

    def check_writable(self) -> None:
        if not (files.is_local(self.root) or self.root.protocol == "s3"):
            raise InputError(
                f"{self.root}: a release is made current by a conditional write, which DivShift can do only on a "
                "disk or on S3. Give --store an s3:// address, or a folder that every executor has mounted."
            )
        if found := WILDCARDS.search(self.root.path):
            raise InputError(f"{self.root}: a store's path cannot hold {found[0]}. Move it, or choose another --store.")
        if self.root.is_file():
            raise InputError(f"{self.root}: a store is a folder, and this is a file. Choose another --store.")
        # In this order, a rival's first job is never taken for a stranger.
        if not files.is_vacant(self.root) and not self.exists():
            self._refuse_a_releases_folder()
            raise InputError(f"{self.root}: this folder holds other files, and no store. Give --store a new folder.")

    def _refuse_a_releases_folder(self) -> None:
        if (self.root / "manifest.json").exists():
            raise InputError(
                f"{self.root}: this is one release's folder, and no store. `divshift share` writes a store."
            )

    def forget(self, job: str) -> None:
        """Remove all trace of a new store's first job."""
        for path in (self.job(job), self.log(job), self.scans):
            own_files.remove(path)
        folders = (self.job(job).parent, self.log(job).parent, self.leases, self.releases_folder, self.scans)
        for folder in filter(files.is_local, (*folders, self.scans.parent, self.root)):
            with suppress(OSError):  # It is not empty.
                folder.fs.rmdir(folder.path)

    def put_aside(self, *paths: UPath) -> None:
        """Move our files to `damaged`. Nothing is destroyed until `prune`."""
        for path in paths:
            own_files.move(path, self.set_aside / files.unique_name() / files.below(self.root, path))

    def run_records(self) -> list[dict[str, Any]]:
        return [files.read_json(path) for path in own_files.below(self.runs) if path.name == "run.json"]

    def packs(self) -> list[UPath]:
        """List every pack of shards, finished or not."""
        packs = (path.parents[1] for path in own_files.below(self.shards) if path.parent.name in ("index", "shards"))
        return list(dict.fromkeys(pack for pack in packs if self.shards in pack.parents))

    def of_other_releases(self, kept: Collection[str]) -> list[UPath]:
        """List the folders of finished releases other than these, and of all that belongs to them alone."""
        newest = self.release_names()[-1]
        shared = {each.shards for each in self.releases() if each.name in kept}
        folders = [self.release(name).folder for name in self.release_names() if name not in kept]
        by_release = (self.tables[name].folder for name in ("results", "group_results", "ranges"))
        for parent in (self.shards, self.reports, self.audits, self.ranks, *by_release):
            of_releases = own_files.folders(parent, RELEASE)
            folders += [path for path in of_releases if path.name not in kept and path.name <= newest]
        return [folder for folder in folders if folder not in shared]

    def release_names(self) -> list[str]:
        """List the releases, oldest first. A folder without a manifest is a build that has not finished."""
        names = sorted(path.parent.name for path in self.releases_folder.glob("*/manifest.json"))
        return [name for name in names if re.fullmatch(RELEASE, name)]

    def _release_folders(self) -> list[UPath]:
        return own_files.folders(self.releases_folder, RELEASE)

    def releases(self) -> list[Release]:
        return [self.release(name) for name in self.release_names()]

    def pointer(self) -> Pointer:
        # The copy is written after the pointer, so it is looked for before.
        has_copy = self.pointer_copy.exists()
        pointer = Pointer.read(self.pointer_path)
        if has_copy and not pointer.release:
            raise DamagedFile(self.pointer_path, "it is missing")
        return pointer

    def current(self, pointer: Pointer) -> Release | None:
        """Open the release that a pointer names, unless there is none or it has been lost."""
        return self.release(pointer.release) if pointer.release in self.release_names() else None

    def published(self, pointer: Pointer) -> list[str]:
        """List the releases that have been current and were not rolled back, in that order."""
        names = self.release_names()
        return [name for name in format_1.published(pointer, names) if name in names]

    def current_or_first(self) -> Release:
        """Until a store has published a release, its newest stands in."""
        return self.release(self.pointer().release or max(self.release_names(), default=None))

    def release(self, name: str | None = None) -> Release:
        """Open the release of that name, or else the current one."""
        name = name or self.pointer().release
        if name is None and (waiting := self.release_names()):
            raise InputError(
                f"{self.root}: no release is current yet. Run `divshift refresh`, or name --release {waiting[-1]}."
            )
        if name is None:
            self._refuse_a_releases_folder()
            raise InputError(f"{self.root}: this store has no release. Check --store, or run `divshift build` first.")
        path = self.releases_folder / name / "manifest.json"
        manifest = files.read_json_if_there(path) if re.fullmatch(RELEASE, name) else None
        if manifest is None:
            if name == self.pointer().release:
                raise InputError(f"{self.root}: its current release, {name}, is damaged or lost. {CHOOSE_ANOTHER}.")
            raise InputError(f"{self.root}: there is no release {name}. {suggest(name, self.release_names())}")
        if manifest["format"] > FORMAT:
            raise InputError(
                f"{path}: format {manifest['format']} is newer than this DivShift reads. Upgrade DivShift."
            )
        return Release(self, name, manifest, format_1.tables_key(manifest), format_1.layer_kinds(manifest))

    def find(self, **wanted: str) -> Release | None:
        """Find a whole release whose manifest has these values: the current one if it has, or else the newest."""
        current = self.pointer()
        whole = (each for each in self.releases() if not (each.is_damaged or each.is_shared))
        matches = [each for each in whole if wanted.items() <= each.manifest.items()]
        return max(matches, key=lambda each: (each.name == current.release, each.name), default=None)

    def before(self, release: Release) -> Release:
        """Open the last release that was published before this one, or else the last that was built before it."""
        published = self.published(self.pointer())
        earlier = published[: published.index(release.name)] if release.name in published else []
        if not earlier:
            earlier = [name for name in published if name < release.name]
        if not earlier:
            earlier = [name for name in self.release_names() if name < release.name]
        if not earlier:
            raise InputError(f"{self.root}: no release is older than {release.name}. Build another first.")
        return self.release(earlier[-1])

    def drafts(self) -> list[UPath]:
        """List the folders of builds that are running, or were killed."""
        finished = set(self.release_names())
        return [folder for folder in self._release_folders() if folder.name not in finished and own_files.below(folder)]

    def unfinished_audits(self) -> list[UPath]:
        of_releases = own_files.folders(self.audits, RELEASE)
        folders = (folder for parent in of_releases for folder in own_files.folders(parent, ATTEMPT))
        return [folder for folder in folders if not (folder / audits.MARKER).exists()]

    @contextmanager
    def draft(self) -> Iterator[Draft]:
        """Give a folder to build a release in. Unless it is published, nothing of it remains."""
        # Names are in order of age, even within a second.
        to_the_millisecond = f"{datetime.now(UTC):%Y%m%dT%H%M%S-%f}"[:-3]
        draft = Draft(self, to_the_millisecond + files.unique_name()[:3])
        try:
            yield draft
        except BaseException:
            with suppress(OSError):
                if files.read_json_if_there(draft.folder / "manifest.json") is None:
                    files.remove_scratch(draft.folder)
            raise

    def publish(self, draft: Draft, manifest: dict[str, Any]) -> Release:
        """Write the manifest, which makes the draft a release."""
        import polars as pl

        from divshift.store.schemas import SHARED

        files.remove_scratch(draft.work)
        tables = own_files.parquet_files(draft.folder)
        written = [name for name in draft.folder.fs.find(draft.folder.path) if name.endswith(".parquet")]
        assert len(tables) == sum("/_temporary/" not in name for name in written), "no file may go unread"
        # With these, every table can be queried before it has a row.
        for table, schema in SHARED.items():
            files.write_parquet(self.root / table / "schema.parquet", pl.DataFrame(schema=schema))
        created = datetime.now(UTC).isoformat(timespec="seconds")
        header = {"format": FORMAT, "release": draft.name, "created": created}
        write_marker(draft.folder / "manifest.json", header | manifest | header, tables)
        return self.release(draft.name)
