"""A store's layout, and how a release comes to be in it. docs/store.md describes the format."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from os import PathLike
from typing import TYPE_CHECKING, Any

from upath import UPath

from divshift import files
from divshift.errors import InputError, suggest

if TYPE_CHECKING:
    from divshift.config import Config

FORMAT = 1


@dataclass(frozen=True)
class Release:
    """The tables built from one dump and one config. They never change."""

    store: Store
    name: str
    manifest: dict[str, Any]

    @property
    def folder(self) -> UPath:
        return self.store.releases_folder / self.name

    def config(self, overrides: Sequence[str] = (), recipe: str | None = None) -> Config:
        from divshift.config_file import adjust_config

        return adjust_config(self.manifest["config"], overrides, recipe)


class Store:
    """A folder or an object-store address that holds releases, photos, runs and results."""

    def __init__(self, root: str | PathLike[str] | UPath) -> None:
        self.root = files.locate(root)
        self.releases_folder = self.root / "releases"
        self.pointer = self.root / "current.json"

    def photos(self, size: str) -> UPath:
        return self.root / "photos" / size

    def shards(self, release: str, size: str) -> UPath:
        return self.root / "cache" / "shards" / release / size

    @property
    def scans(self) -> UPath:
        return self.root / "cache" / "scans"

    def run(self, name: str) -> UPath:
        return self.root / "runs" / name

    def report(self, release: str) -> UPath:
        return self.root / "reports" / release

    def release_names(self) -> list[str]:
        """Oldest first. A folder without a manifest is a build that has not finished."""
        self.root.fs.invalidate_cache()
        return sorted(path.parent.name for path in self.releases_folder.glob("*/manifest.json"))

    def releases(self) -> list[Release]:
        return [self.release(name) for name in self.release_names()]

    def current_name(self) -> str | None:
        return files.read_json(self.pointer)["release"] if self.pointer.is_file() else None

    def release(self, name: str | None = None) -> Release:
        """The release of that name, or else the current one."""
        name = name or self.current_name()
        if name is None:
            raise InputError(f"{self.root}: this store has no release. Check --store, or run `divshift build` first.")
        path = self.releases_folder / name / "manifest.json"
        if not path.is_file():
            raise InputError(f"{self.root}: there is no release {name}. {suggest(name, self.release_names())}")
        manifest = files.read_json(path)
        if manifest["format"] > FORMAT:
            raise InputError(
                f"{path}: format {manifest['format']} is newer than this DivShift reads. Upgrade DivShift."
            )
        return Release(self, name, manifest)

    def find(self, **wanted: str) -> Release | None:
        """The newest release whose manifest has these values."""
        matches = [release for release in self.releases() if wanted.items() <= release.manifest.items()]
        return matches[-1] if matches else None

    @contextmanager
    def draft(self) -> Iterator[UPath]:
        """A folder to build a release in. Unless it is published, nothing of it remains."""
        folder = self.releases_folder / f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{files.unique_name()[:6]}"
        if self.root.is_file():
            raise InputError(f"{self.root}: a store is a folder, and this is a file. Choose another --store.")
        containers = (self.scans, self.scans.parent, self.releases_folder, self.root)
        made_here = [path for path in containers if not path.exists()]
        try:
            yield folder
        finally:
            if not (folder / "manifest.json").exists():
                files.remove(folder)
                for path in made_here:
                    with suppress(OSError):
                        path.fs.rmdir(path.path)

    def publish(self, draft: UPath, manifest: dict[str, Any]) -> Release:
        """Write the manifest, which makes the draft a release, and then make it current."""
        import polars as pl

        from divshift.schemas import SHARED

        # With these, every table can be queried before it has a row.
        for table, schema in SHARED.items():
            files.write_parquet(self.root / table / "schema.parquet", pl.DataFrame(schema=schema))
        created = datetime.now(UTC).isoformat(timespec="seconds")
        header = {"format": FORMAT, "release": draft.name, "created": created}
        files.write_json(draft / "manifest.json", header | manifest)
        return self.make_current(draft.name)

    def make_current(self, name: str) -> Release:
        release = self.release(name)
        files.write_json(self.pointer, {"format": FORMAT, "release": name})
        return release
