"""Finds the tables of records in an export: a file, a workbook, a folder or a zip."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from upath import UPath

from divshift.config import SourceConfig
from divshift.errors import InputError, some, suggest
from divshift.io.streams import zip_members
from divshift.tables.converted import PARQUET, WORKBOOKS, sheets
from divshift.tables.lines import MissingColumns
from divshift.udfs.sources.exports.layouts import layout_of
from divshift.udfs.sources.exports.media import Media
from divshift.udfs.sources.exports.opening import GIS, Records, open_records, text_table
from divshift.udfs.sources.exports.tables.archive import open_archive
from divshift.udfs.sources.exports.tables.parquet import ParquetTable

TEXT = re.compile(r".*\.(csv|tsv|tab|txt)(\.gz)?", re.IGNORECASE)
CHALLENGE_TABLE = re.compile(r"(occurrences|observations)_(fr|us)(_\w*)?\.csv(\.gz)?", re.IGNORECASE)
NOT_DATA = re.compile(r"[.~_]|readme|citations?\.|rights|species_(metadata|details)|.*\.json$", re.IGNORECASE)
OF_A_DUMP = re.compile(r"(photos|observers)\.(csv|tsv|txt)(\.gz)?", re.IGNORECASE)
DESCRIPTORS = ("meta.xml", "datapackage.json")
INNER_FOLDERS = ("observations", "metadata", "occurrence.parquet")


@dataclass(frozen=True)
class ExportFiles:
    tables: tuple[Records, ...]
    media: Media | None  # A Darwin Core archive's photos.
    species_names: UPath | None  # GeoLifeCLEF's.
    citation: UPath | None  # GBIF's.
    files: tuple[UPath, ...]


def find_export(path: UPath, source: SourceConfig) -> ExportFiles | None:
    """Find an export's files. Return None if the path is no export, and so may be a dump."""
    path = path.parent if path.name.lower() in DESCRIPTORS else path
    is_folder = path.is_dir()
    if not (is_folder or path.is_file()):
        return None
    sizes = _listing(path) if is_folder else zip_members(path) if path.suffix.lower() == ".zip" else None
    if is_folder and any(OF_A_DUMP.fullmatch(each.name) for each in sizes or ()):
        return None
    sizes = {path: path.stat().st_size} if sizes is None else sizes
    named = {each.name.lower(): each for each in sizes}

    if "meta.xml" in named:
        archive = open_archive(named["meta.xml"], named, source.encoding)
        tables = [
            Records(archive.records, layout_of(archive.records, source), tuple(archive.files), archive.record_key)
        ]
        media = Media.of(archive.media, archive.media_key) if archive.media else None
    else:
        tables = _tables_among(sizes, path, source)
        has_media = "occurrence.txt" in named and "multimedia.txt" in named
        media = Media.of(text_table(named["multimedia.txt"], source.encoding), None) if has_media else None
    if not tables:
        return None

    species_names = named.get("species_metadata.csv") or named.get("species_details.csv")
    citation = named.get("citation.txt")
    read = [each for records in tables for each in records.files]
    read += filter(None, [media.table.path if media else None, species_names, citation])
    files = (path,) if path.suffix.lower() == ".zip" and not is_folder else tuple(dict.fromkeys(read))
    return ExportFiles(tuple(tables), media, species_names, citation, files)


def _listing(folder: UPath) -> dict[UPath, int]:
    """List the files of a folder, with their sizes, in one request for each folder."""
    sizes: dict[UPath, int] = {}
    for entry in sorted(folder.fs.ls(folder.path, detail=True), key=lambda entry: entry["name"]):
        path = folder / entry["name"].rpartition("/")[2]
        is_link = entry.get("islink", False)
        if entry["type"] == "directory" or (is_link and path.is_dir()):
            sizes |= _listing(path) if path.name in INNER_FOLDERS else {}
        elif not is_link or path.exists():
            sizes[path] = path.stat().st_size if is_link else entry["size"]
    return sizes


def _tables_among(sizes: Mapping[UPath, int], path: UPath, source: SourceConfig) -> list[Records]:
    listing = [each for each in sizes if each == path or not NOT_DATA.match(each.name)]
    if of_a_challenge := [each for each in listing if CHALLENGE_TABLE.fullmatch(each.name)]:
        return [open_records(each, source) for each in of_a_challenge]
    parts = {each: sizes[each] for each in listing if _is_parquet(each)}
    others = [each for each in listing if TEXT.fullmatch(each.name) or each.suffix.lower() in (*WORKBOOKS, *GIS)]
    if len(parts) > 1 and not others:
        table = ParquetTable.of(path, parts)
        return [Records(table, layout_of(table, source), tuple(parts))]
    found = [each for each in others if each.name.lower() == "occurrence.txt"] or [*others, *parts]
    found = [table for each in found for table in (sheets(each) if each.suffix.lower() in WORKBOOKS else [each])]
    if source.table and len(found) > 1:
        names = [each.name for each in found]
        if not (found := [each for each in found if source.table in (each.name, each.stem)]):
            raise InputError(f"{path}: it has no table {source.table} (source.table). {suggest(source.table, names)}")
    return [_the_one_of(found, path, source)] if found else []


def _the_one_of(found: list[UPath], path: UPath, source: SourceConfig) -> Records:
    readable = []
    refusals = []
    for each in found:
        try:
            readable.append(open_records(each, source))
        except MissingColumns as refusal:
            refusals.append(refusal)
    # Beside the records there may be a table of sites.
    readable = [records for records in readable if records.layout.has_names] or readable
    if len(readable) > 1:
        raise InputError(
            f"{path}: it holds {len(readable)} tables of observations "
            f"({some(records.table.path.name for records in readable)}). Set source.table to the one to read."
        )
    if not readable:
        raise refusals[0]
    if refusals and not readable[0].layout.has_names:
        raise InputError(
            f"{path}: {readable[0].table.path.name} has places and no species, which may be in another of its tables. "
            "Join the two into one table, or set source.table to read it as it is."
        )
    return readable[0]


def _is_parquet(path: UPath) -> bool:
    """GBIF numbers the parts of a folder, and gives them no ending."""
    return path.suffix.lower() in PARQUET or (path.name.isdecimal() and path.parent.suffix.lower() in PARQUET)
