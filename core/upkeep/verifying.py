"""Checks every file of a store against its checksum, and that none is missing."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import polars as pl
from upath import UPath

from divshift import progress
from divshift.errors import DamagedFile
from divshift.io import files, seal
from divshift.io.threads import map_ahead, usable_cores
from divshift.store import Release, Store, audits, markers, own_files, shards

MARKERS = ("manifest.json", "done.json", "run.json", audits.MARKER)
MOST_THREADS = 8
MISSING = "it is missing"
CHANGED = "it does not match its checksum"


@dataclass(frozen=True)
class Verified:
    files: int
    unsealed: int  # Of those, the tables that were written with no checksum, and could only be read through.
    faults: dict[UPath, str]


def verify(store: Store) -> Verified:
    store.check_exists()
    paths = _stored_files(store)
    faults = dict[UPath, str]()
    listed = _listed_checksums(paths)
    unsealed = 0
    with progress.step("Checking files", minor=True) as step:
        checks = map_ahead(partial(_check, listed), paths, min(usable_cores(), MOST_THREADS))
        for done, (path, (had_checksum, fault)) in enumerate(zip(paths, checks, strict=True), start=1):
            unsealed += not had_checksum
            if fault:
                faults[path] = fault
            step.detail = f"{done:,} of {len(paths):,}"
    expected = {*listed, *_expected(store, paths, faults)}
    faults |= {path: MISSING for path in expected - set(paths) if not path.exists()}
    for name in store.release_names():
        if not any(store.releases_folder / name in path.parents for path in faults):
            faults |= _incomplete_tables(store.release(name))
    return Verified(len(paths), unsealed, dict(sorted(faults.items(), key=lambda fault: str(fault[0]))))


def _stored_files(store: Store) -> list[UPath]:
    """List the files to check, which leaves out unfinished work and what is written anew each time."""
    unfinished = (*store.drafts(), *store.unfinished_audits())
    passed_over = (*unfinished, store.leases, store.reports, store.set_aside, store.unsettled)
    kinds = (".parquet", ".json", ".safetensors", ".tif")
    paths = (path for path in store.files() if path.suffix in kinds and "_temporary" not in path.parts)
    prefixes = tuple(f"{folder.path}/" for folder in passed_over)
    return [path for path in paths if not path.path.startswith(prefixes)]


def _listed_checksums(paths: list[UPath]) -> dict[UPath, str]:
    listed = dict[UPath, str]()
    for marker in (path for path in paths if path.name in MARKERS):
        with suppress(DamagedFile, FileNotFoundError):
            checksums = files.read_json(marker).get("checksums", {})
            listed |= {marker.parent / name: each for name, each in checksums.items()}
    return listed


def _check(listed: dict[UPath, str], path: UPath) -> tuple[bool, str | None]:
    """Tell whether a file needed no more than its checksum, and what is wrong with it."""
    try:
        if path in listed:
            return True, None if markers.checksum(path) == listed[path] else CHANGED
        if path.suffix == ".json":
            files.read_json(path)
        elif path.suffix == ".parquet":
            intact = seal.is_intact(path.read_bytes())
            if intact is not None:
                return True, None if intact else CHANGED
            files.read_parquet(path)
        return path.suffix == ".json", None
    except DamagedFile as error:
        return True, error.cause
    except FileNotFoundError:  # A job that is running has just removed it.
        return True, None


def _expected(store: Store, paths: list[UPath], faults: dict[UPath, str]) -> Iterator[UPath]:
    """Yield the files that other files refer to."""
    if store.pointer_copy in paths:
        yield store.pointer_path
    with suppress(DamagedFile):
        if current := store.pointer().release:
            yield store.releases_folder / current / "manifest.json"
    for path in paths:
        if path.parent == store.checksums(path.parent.name):
            yield store.photos(path.parent.name) / path.name
        elif path.name == "done.json":
            with suppress(DamagedFile):
                if not any(path.parent / "index" == each.parent for each in faults):
                    named = shards.read_index(store.shards, [path.parent])["shard"].unique().cast(pl.String)
                    yield from (store.shards / name for name in named)


def _incomplete_tables(release: Release) -> dict[UPath, str]:
    faults = {}
    for table, rows in release.manifest["rows"].items():
        has = own_files.count_rows(release.table(table))
        if has != rows:
            faults[release.table(table)] = f"it has {has:,} of its {rows:,} rows"
    if not own_files.parquet_files(release.table("funnel")):
        faults[release.table("funnel")] = MISSING
    return faults
