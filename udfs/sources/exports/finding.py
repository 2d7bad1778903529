"""Finds the tables in an export: a file, a workbook, a folder or a zip."""

import re
from contextlib import suppress
from dataclasses import dataclass
from xml.etree import ElementTree

from upath import UPath

from divshift.config import SourceConfig
from divshift.errors import InputError, first_line, some
from divshift.io.streams import open_stream, zip_members
from divshift.tables.converted import PARQUET, WORKBOOKS, sheets
from divshift.tables.lines import MissingColumns
from divshift.udfs.sources.exports.layouts import layout_of

TABLE = re.compile(r"[^.~].*\.((csv|tsv|tab|txt)(\.gz)?|parquet|pq|xls[xm]?|ods)", re.IGNORECASE)
CHALLENGE_TABLE = re.compile(r"(occurrences|observations)_(fr|us)(_\w*)?\.csv(\.gz)?", re.IGNORECASE)
NOT_DATA = re.compile(r"readme|citations|rights|species_(metadata|details)", re.IGNORECASE)
OF_A_DUMP = re.compile(r"(photos|observers)\.(csv|tsv|txt)(\.gz)?", re.IGNORECASE)
MAX_META_BYTES = 4 << 20


@dataclass(frozen=True)
class ExportFiles:
    tables: tuple[UPath, ...]
    media: UPath | None  # A Darwin Core archive's photos.
    species_names: UPath | None  # GeoLifeCLEF's.
    files: tuple[UPath, ...]


def find_export(path: UPath, source: SourceConfig) -> ExportFiles | None:
    """Find an export's files. Return None if the path is no export, and so may be a dump."""
    if path.is_dir():
        listing = sorted((*path.iterdir(), *path.glob("observations/*"), *path.glob("metadata/*")), key=str)
        if any(OF_A_DUMP.fullmatch(each.name) for each in listing):
            return None
    elif not path.is_file():
        return None
    else:
        listing = zip_members(path) if path.suffix.lower() == ".zip" else [path]
    named = {each.name.lower(): each for each in listing}
    core, media = _described(named["meta.xml"]) if "meta.xml" in named else ("occurrence.txt", "multimedia.txt")
    tables = [named[core]] if core in named else [each for each in listing if CHALLENGE_TABLE.fullmatch(each.name)]
    tables = tables or _observations_among(listing, path, source)
    if not tables:
        return None
    media_table = named.get(media)
    species_names = named.get("species_metadata.csv") or named.get("species_details.csv")
    if path.is_file():
        return ExportFiles(tuple(tables), media_table, species_names, (path,))
    read = filter(None, [*tables, media_table, species_names])
    # A sheet's file is its workbook.
    files = tuple(each.parent if each.parent.suffix.lower() in WORKBOOKS else each for each in read)
    return ExportFiles(tuple(tables), media_table, species_names, files)


def _observations_among(listing: list[UPath], path: UPath, source: SourceConfig) -> list[UPath]:
    found = [each for each in listing if TABLE.fullmatch(each.name) and (each == path or not NOT_DATA.match(each.name))]
    if found and all(each.suffix.lower() in PARQUET for each in found):
        return found  # The parts of one table.
    found = [table for each in found for table in (sheets(each) if each.suffix.lower() in WORKBOOKS else [each])]
    readable = []
    for table in found:
        with suppress(MissingColumns):
            layout_of(table, source)
            readable.append(table)
    if len(readable) > 1:
        raise InputError(
            f"{path}: it holds {len(readable)} tables of observations ({some(each.name for each in readable)}). "
            "Save the one to read as a file of its own, and name that."
        )
    # The first one's refusal says what it lacks.
    return readable or found[:1]


def _described(meta: UPath) -> tuple[str, str]:
    """Return the file names of the occurrences and the media, as a Darwin Core archive gives them."""
    try:
        with open_stream(meta) as stream:
            parts = list(ElementTree.fromstring(stream.read(MAX_META_BYTES)))
    except ElementTree.ParseError as error:
        raise InputError(f"{meta}: this is not XML of under 4 MB ({first_line(error)}). Download it again.") from None
    if any(part.get("rowType", "").endswith("/Event") and part.tag.endswith("core") for part in parts):
        raise InputError(
            f"{meta}: its places are in a table of events. Join them to the occurrences, or get it from GBIF."
        )

    def name_of(*kinds: str) -> str:
        places = (part.findtext(".//{*}location", "") for part in parts if part.get("rowType", "").endswith(kinds))
        return next(places, "").strip().rpartition("/")[2].lower()

    return name_of("/Occurrence"), name_of("/Multimedia", "/Image")
