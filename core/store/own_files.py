"""Tells the files that DivShift wrote from anyone else's. Nothing in a store is read, moved or removed in another way.

A store may share its folder with a user's files, and users put their own beside ours. A file is ours only if its whole
path is one that DivShift writes, which as a rule holds a digest or a time with random digits.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import TYPE_CHECKING

from fsspec import AbstractFileSystem
from upath import UPath

from divshift.io import files

if TYPE_CHECKING:
    import polars as pl

RELEASE = r"\d{8}T\d{6}-[0-9a-f]{6}"
JOB = r"\d{8}T\d{12}-[a-z-]+-[0-9a-f]{4}"
DIGEST = "[0-9a-f]{16}"
RANDOM = "[0-9a-f]{12}"
ATTEMPT = f"{DIGEST}-{RANDOM}"  # A scan or an audit.

_NAME = "[^/]+"
_SIZE = "(square|thumb|small|medium|large|original)"
_SHARED_TABLE = "(photos|epochs|predictions|results|group_results|ranges|jobs)"
_RELEASE_TABLE = "(observations|partitions|unlabelled|photos|species|funnel|malformed|outline|revisits)"
_AUDIT_TABLE = "(background|cells|climates|effort|gaps|shares|target_group)"
# What a task writes, and what Spark does.
_PART = r"(part-(part-)?\d[\w-]*(\.c\d+)?(\.\w+)?\.parquet|_SUCCESS)"
_TABLE_FILE = rf"(((region|name)={_NAME}/)?{_PART}|name=none/schema\.parquet)"
_MALFORMED = r"malformed/(observations|photos|taxa|observers)-[\w-]+-\d{5}\.parquet"
_SCRATCH = rf"({_NAME}/)*({_PART}|([\w-]+-\d{{5}}|taxa|species|pieces|edges)\.parquet)"
_FETCHED = rf"{RANDOM}-\d+\.parquet"
_PACK = rf"{RELEASE}/({_SIZE}|patches-{DIGEST})(-selections)?/({RANDOM}|{DIGEST})"
_SHARD = r"(([0-9A-F]+|none)(-\d+)*|\d+of\d+-\d+)\.parquet"
_RANGE = rf"-?\d+(-{DIGEST}-[\d.e+-]+km)?"

_PATHS = (
    r"current\.json",
    rf"catalog/(current\.json|({_RELEASE_TABLE}|{_AUDIT_TABLE})/symlink\.txt)",
    rf"{_SHARED_TABLE}/schema\.parquet",
    rf"(jobs/{JOB}\.parquet|logs/{JOB}\.log|leases/{JOB}\.json)",
    rf"releases/{RELEASE}/(manifest|croissant|held|damaged|peaks)\.json",
    rf"releases/{RELEASE}/(README\.md|credits\.csv|differences\.csv)",
    rf"releases/{RELEASE}/({_RELEASE_TABLE}/{_TABLE_FILE}|{_MALFORMED}|work/{_SCRATCH})",
    rf"releases/{RELEASE}/(?P<small>funnel|outline|malformed|revisits)/(?P=small)\.parquet",
    rf"audits/{RELEASE}/latest\.json",
    rf"audits/{RELEASE}/{ATTEMPT}/(audit\.json|cells\.tif|effort\.tif|outline\.parquet)",
    rf"audits/{RELEASE}/{ATTEMPT}/(background/{_TABLE_FILE}|work/{_SCRATCH})",
    rf"audits/{RELEASE}/{ATTEMPT}/(?P<audited>{_AUDIT_TABLE})/(?P=audited)\.parquet",
    rf"reports/{RELEASE}/(report\.html|ranges/{_RANGE}\.tif|tables/(?P<table>{_NAME}))",
    rf"(photos/{_SIZE}|cache/checksums/{_SIZE}|cache/unsettled/{RANDOM})/{_FETCHED}",
    rf"cache/unsettled/{RANDOM}/(failures/{_FETCHED}|(wanted|batches)/{_PART}|(running|called_off)\.json)",
    rf"runs/{DIGEST}/(run\.json|(photos|evidence|validation)\.parquet)",
    rf"runs/{DIGEST}/(epoch-\d{{3,}}(-optimiser)?|examples|likeness)\.safetensors",
    rf"(epochs|predictions/{DIGEST}|(results|group_results|ranks)/{RELEASE})/{DIGEST}\.parquet",
    rf"ranges/{RELEASE}/{_RANGE}\.parquet",
    rf"embeddings/{DIGEST}/{RANDOM}\.parquet",
    rf"cache/scans/{ATTEMPT}/(counts\.json|raw/repeating\.json|progress/\w+-\d{{13}}\.json|{_SCRATCH})",
    rf"cache/shards/{RELEASE}/patches-{DIGEST}\.json",
    rf"cache/shards/{_PACK}/(done\.json|index/({_PART}|index\.parquet)|shards/{_SHARD})",
)
_OURS = re.compile(rf"(damaged/{RANDOM}/)?({'|'.join(_PATHS)})")
# Hadoop keeps a checksum beside each file, and Spark writes below a temporary folder at first.
_CHECKSUM = re.compile(r"(?<=/)\.([^/]+)\.crc$")
_TEMPORARY = re.compile(r"_temporary/\d+/(_temporary/attempt_\w+/|task_\w+/)")
HALF_WRITTEN = re.compile(rf"\.{RANDOM}\.partial")
_OFFERED = re.compile(r'<a download="([^"]+)"')


def below(folder: UPath) -> list[UPath]:
    """List our files below a folder of a store, in a fixed order. Given a file, list it if it is ours."""
    offered = dict[str, set[str]]()

    def is_ours(path: str) -> bool:
        if HALF_WRITTEN.fullmatch(path.rpartition("/")[2]):
            return True
        found = _match(_TEMPORARY.sub("", _CHECKSUM.sub(r"\1", path)), folder.path)
        if not (found and found["table"]):
            return bool(found)
        # Only the report knows the names of its tables.
        report = path.rpartition("/tables/")[0]
        if report not in offered:
            offered[report] = _tables_of(folder.fs, report)
        return found["table"] in offered[report]

    paths = filter(is_ours, sorted(folder.fs.find(folder.path)))
    return [folder if path == folder.path else folder / path.removeprefix(f"{folder.path}/") for path in paths]


def _match(path: str, folder: str) -> re.Match[str] | None:
    """The store's root is the folder or one above it."""
    starts = (slash.end() for slash in re.finditer("/", f"{folder}/"))
    return next(filter(None, (_OURS.fullmatch(path, start) for start in starts)), None)


def _tables_of(filesystem: AbstractFileSystem, report: str) -> set[str]:
    try:
        return set(_OFFERED.findall(filesystem.cat_file(f"{report}/report.html").decode(errors="replace")))
    except FileNotFoundError:
        return set()


def folders(parent: UPath, name: str) -> list[UPath]:
    """List the entries of a folder that have one of our names, such as `RELEASE`, in order."""
    return sorted((path for path in parent.glob("*") if re.fullmatch(name, path.name)), key=str)


def parquet_files(folder: UPath) -> list[UPath]:
    """List the finished files of a table."""
    return [path for path in below(folder) if path.suffix == ".parquet" and "_temporary" not in path.parts]


def count_rows(folder: UPath) -> int:
    """Count a table's rows from its footers alone."""
    return sum(files.footer(path).num_rows for path in parquet_files(folder))


def read_table(folder: UPath, columns: list[str] | None = None) -> pl.DataFrame:
    import polars as pl

    return pl.concat(files.read_parquet(path, columns) for path in parquet_files(folder))


def copy_table(source: UPath, target: UPath) -> None:
    """Copy a table to another folder of the same store."""
    for path in parquet_files(source):
        copy = target / files.below(source, path)
        files.make_parent(copy)
        path.fs.cp_file(path.path, copy.path)


def move(source: UPath, target: UPath) -> None:
    """Move our files to another folder of the same store."""
    for path in _markers_first(below(source)):
        moved = target if path == source else target / files.below(source, path)
        files.make_parent(moved)
        path.fs.mv(path.path, moved.path)
    files.remove_empty_folders(source)


def remove(folder: UPath, but: Collection[UPath] = ()) -> None:
    """Remove our files, and the folders that are then empty."""
    going = [path for path in below(folder) if path not in but]
    for path in _markers_first(going):
        files.remove(path)
    if going:
        files.remove_empty_folders(folder)


def _markers_first(paths: list[UPath]) -> list[UPath]:
    """A folder that is half gone must not pass as whole. A report's page comes last, since it vouches for others."""
    return sorted(paths, key=lambda path: (path.suffix != ".json", path.suffix == ".html"))
