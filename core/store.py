"""A store's layout, and how a release comes to be in it. docs/store.md describes the format."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from os import PathLike
from typing import TYPE_CHECKING, Any

from upath import UPath

from divshift import files
from divshift.errors import InputError, suggest
from divshift.pointer import Pointer

if TYPE_CHECKING:
    from divshift.config import Config

FORMAT = 2


@dataclass(frozen=True)
class Release:
    """The tables built from one dump and one config. They never change."""

    store: Store
    name: str
    manifest: dict[str, Any]

    @property
    def folder(self) -> UPath:
        return self.store.releases_folder / self.name

    @property
    def shards(self) -> UPath:
        """Releases with the same tables share the shards of the first."""
        return self.store.root / "cache" / "shards" / self.manifest.get("tables_of", self.name)

    @property
    def dump(self) -> str:
        return self.manifest["config"]["source"]["dump"]

    @property
    def raster_columns(self) -> list[str]:
        polygons = {name for name, layer in self.manifest["config"]["layers"].items() if layer["field"]}
        return [name for name in self.manifest["layers"] if not any(fnmatchcase(name, each) for each in polygons)]

    def config(self, overrides: Sequence[str] = (), recipe: str | None = None) -> Config:
        from divshift.config_file import adjust_config

        return adjust_config(self.manifest["config"], overrides, recipe)


class Store:
    """A folder or an object-store address that holds releases, photos, runs and results."""

    def __init__(self, root: str | PathLike[str] | UPath) -> None:
        self.root = files.locate(root)
        self.releases_folder = self.root / "releases"
        self.failure = self.root / "failed-refresh.json"

    def photos(self, size: str) -> UPath:
        return self.root / "photos" / size

    def checksums(self, size: str) -> UPath:
        return self.root / "cache" / "checksums" / size

    @property
    def scans(self) -> UPath:
        return self.root / "cache" / "scans"

    def run(self, name: str) -> UPath:
        return self.root / "runs" / name

    def run_records(self) -> list[dict[str, Any]]:
        return [files.read_json(path) for path in sorted(self.root.glob("runs/*/run.json"), key=str)]

    def report(self, release: str) -> UPath:
        return self.root / "reports" / release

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
    def draft(self) -> Iterator[UPath]:
        """A folder to build a release in. Unless it is published, nothing of it remains."""
        folder = self.releases_folder / f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{files.unique_name()[:6]}"
        if self.root.is_file():
            raise InputError(f"{self.root}: a store is a folder, and this is a file. Choose another --store.")
        containers = (self.scans, self.scans.parent, self.releases_folder, self.root)
        made_here = [path for path in containers if files.is_local(path) and not path.exists()]
        try:
            yield folder
        except BaseException:
            with suppress(OSError):
                if files.read_json_if_there(folder / "manifest.json") is None:
                    files.remove(folder)
                for path in (path for path in made_here if path.exists()):
                    path.fs.rmdir(path.path)
            raise

    def publish(self, draft: UPath, manifest: dict[str, Any]) -> Release:
        """Write the manifest, which makes the draft a release."""
        import polars as pl

        from divshift.schemas import SHARED

        # With these, every table can be queried before it has a row.
        for table, schema in SHARED.items():
            files.write_parquet(self.root / table / "schema.parquet", pl.DataFrame(schema=schema))
        created = datetime.now(UTC).isoformat(timespec="seconds")
        header = {"format": FORMAT, "release": draft.name, "created": created}
        files.write_json(draft / "manifest.json", header | manifest | header)
        return self.release(draft.name)

    def make_current(self, release: Release, seen: Pointer) -> Release:
        """`seen` is the pointer as it was when the work began. A run that has moved it since is not overruled."""
        from divshift.definitions import write_file_lists

        if seen.release != release.name and not seen.move(release.name, FORMAT):
            rival = self.release()
            if rival.manifest["key"] != release.manifest["key"]:
                raise InputError(
                    f"{self.root}: another run made {rival.name} current while this one built {release.name}. "
                    "Both are whole. To make this one current, run the command again."
                )
            release = rival
        write_file_lists(self.release())
        return release
