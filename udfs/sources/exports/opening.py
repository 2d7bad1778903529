"""Opens one file as a table of records."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from upath import UPath

from divshift.config import SourceConfig
from divshift.errors import InputError
from divshift.io import files
from divshift.io.streams import zip_members, zip_of
from divshift.tables.converted import PARQUET, WORKBOOKS
from divshift.tables.lines import Header, MissingColumns, candidate_headers
from divshift.udfs.layers.polygons.reading import PolygonFile
from divshift.udfs.sources.exports.layouts import Layout, layout_of
from divshift.udfs.sources.exports.place_columns import may_hold_places
from divshift.udfs.sources.exports.portals import Join, portal_of, squash
from divshift.udfs.sources.exports.tables.joined import JoinedTable
from divshift.udfs.sources.exports.tables.parquet import ParquetTable
from divshift.udfs.sources.exports.tables.points import PointTable
from divshift.udfs.sources.exports.tables.table import Table
from divshift.udfs.sources.exports.tables.text import TextTable, read_head

GIS = (".shp", ".gpkg", ".geojson", ".json", ".fgb", ".kml", ".gml", ".gpx", ".geoparquet")
MOST_TRIES = 8


@dataclass(frozen=True)
class Records:
    table: Table
    layout: Layout
    files: tuple[UPath, ...]
    key: str | None = None  # The column that an archive's media refer to.

    def for_tasks(self) -> "Records":
        return replace(self, files=())


def open_records(path: UPath, source: SourceConfig) -> Records:
    if path.suffix.lower() in GIS:
        return _points(path, source)
    if path.suffix.lower() in PARQUET or path.parent.suffix.lower() in PARQUET:
        return _parquet(path, source)
    return _text(path, source)


def text_table(path: UPath, encoding: str | None) -> TextTable:
    """Open a table that a program wrote, whose header is its first line."""
    head, bare_returns = read_head(path, encoding)
    first = [header for header in candidate_headers(head) if header.line == 1]
    return TextTable.under(max(first, key=lambda header: len(header.titles)), path, head, encoding, bare_returns)


def _points(path: UPath, source: SourceConfig) -> Records:
    file = PolygonFile(path, source.table, source.crs, source.encoding, "source")
    if not file.holds_shapes:
        raise MissingColumns(f"{path}: it cannot be read as a GIS file of points. Check that it is whole.")
    table = PointTable(path, file)
    return Records(table, layout_of(table, source.model_copy(update={"crs": None})), tuple(file.files()))


def _parquet(path: UPath, source: SourceConfig) -> Records:
    archive = zip_of(path)
    table = ParquetTable.of(path, {path: zip_members(archive)[path] if archive else path.stat().st_size})
    is_geoparquet = not archive and b"geo" in (files.footer(path).metadata or {})
    return _points(path, source) if is_geoparquet else Records(table, layout_of(table, source), (path,))


def _text(path: UPath, source: SourceConfig) -> Records:
    """Take as the header the first line under which there are places."""
    head, bare_returns = read_head(path, source.encoding)
    headers = [header for header in candidate_headers(head) if any(header.titles)]
    if not headers:
        raise MissingColumns(f"{path}: it is empty. Check that the file was written in full.")
    widest = max(headers, key=lambda header: len(header.titles))
    if len(widest.titles) < 2 or "\0" in "".join(widest.titles):
        encoding = source.encoding or "UTF-8"
        raise MissingColumns(f'{path}: no line is a header in {encoding}. For UTF-16, set source.encoding = "utf-16".')
    faults: list[tuple[int, InputError]] = []
    for header in _worth_trying(headers, widest, source):
        try:
            return _with_any_join(TextTable.under(header, path, head, source.encoding, bare_returns), source)
        except InputError as fault:
            faults.append((len(header.titles), fault))
    raise max(faults, key=lambda each: each[0])[1]


def _worth_trying(headers: list[Header], widest: Header, source: SourceConfig) -> Iterator[Header]:
    """Yield a few, the widest of each line first. The last resort only gives the refusal its titles."""
    by_line = sorted(headers, key=lambda header: (header.line, -len(header.titles)))
    likely = (header for header in by_line if may_hold_places(header.titles, source))
    yield from islice(likely, MOST_TRIES)
    yield next(header for header in by_line if 2 * len(header.titles) > len(widest.titles))


def _with_any_join(table: TextTable, source: SourceConfig) -> Records:
    path = table.path
    file = path.parent if path.parent.suffix.lower() in WORKBOOKS else path
    join = portal_of(table.header.titles, source.portal).join
    beside = join and _beside(path, join.table)
    if not (join and beside) or "latitude" in map(squash, table.header.titles):  # Its user has joined them already.
        return Records(table, layout_of(table, source), (file,))
    events = text_table(beside, source.encoding)
    joined = JoinedTable(path, table, events, *(_key_of(each, join) for each in (table, events)))
    return Records(joined, layout_of(joined, source), (file, events.path))


def _beside(path: UPath, stem: str) -> UPath | None:
    other = path.with_stem(stem)
    archive = zip_of(path)
    return other if (other in zip_members(archive) if archive else other.is_file()) else None


def _key_of(table: Table, join: Join) -> str:
    for column, title in table.titles.items():
        if squash(title) == squash(join.on):
            return column
    raise InputError(f"{table.path}: it has no column {join.on}, by which its tables are joined. Download it again.")
