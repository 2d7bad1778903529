"""The tables of an iNaturalist Open Data dump, and the pieces of it that one task can read."""

import tarfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import PurePosixPath
from typing import Any

from upath import UPath

from divshift.config import SourceConfig
from divshift.errors import InputError, Problems
from divshift.io.streams import is_inflated, open_stream, read_chunks
from divshift.io.threads import made_ahead
from divshift.tables import values
from divshift.tables.converted import in_utf8, text_chunks
from divshift.tables.delimited import Column, TableReader
from divshift.tables.lines import Block, column_name, next_row

TABLES = {
    "observations": {
        "observation_uuid": Column(values.UUID, may_be_blank=False),
        "observer_id": Column(values.INTEGER),
        "latitude": Column(values.LATITUDE),
        "longitude": Column(values.LONGITUDE),
        "positional_accuracy": Column(values.NUMBER),
        "taxon_id": Column(values.INTEGER),
        "quality_grade": Column(values.GRADE),
        "observed_on": Column(values.DATE),
    },
    "photos": {
        "photo_id": Column(values.INTEGER, may_be_blank=False),
        "observation_uuid": Column(values.UUID, may_be_blank=False),
        "observer_id": Column(values.INTEGER),
        "extension": Column(values.TEXT),
        "license": Column(values.TEXT),
    },
    "taxa": {
        "taxon_id": Column(values.INTEGER, may_be_blank=False),
        "ancestry": Column(values.TEXT),
        "rank_level": Column(values.NUMBER),
        "name": Column(values.TEXT),
    },
    "observers": {
        "observer_id": Column(values.INTEGER, may_be_blank=False),
        "login": Column(values.TEXT),
        "name": Column(values.TEXT),
    },
}
ARCHIVE_ENDINGS = (".tar.gz", ".tgz", ".tar")
PLAIN_PIECE_BYTES = 256 << 20


@dataclass(frozen=True)
class Piece:
    """A table's file, a range of bytes in it, or (with no `table`) an archive of them all."""

    path: UPath
    table: str | None
    start: int
    end: int

    @property
    def name(self) -> str:
        return f"{self.table or 'archive'}-{self.start:013}"


@dataclass(frozen=True)
class OpenTable:
    name: str
    reader: TableReader
    blocks: Iterator[Block]


def is_archive(path: UPath) -> bool:
    return path.name.lower().endswith(ARCHIVE_ENDINGS) and path.is_file()


def find_pieces(dump: UPath, encoding: str | None = None) -> list[Piece]:
    """Check what can be checked of a dump without reading it, and share it out."""
    if is_archive(dump):
        return [Piece(dump, None, 0, dump.stat().st_size)]
    listing = sorted(dump.iterdir(), key=lambda path: path.name)
    pieces = []
    problems = Problems()
    for table in TABLES:
        with problems:
            pieces += _table_pieces(_only_file(dump, table, listing), table, encoding)
    problems.raise_any()
    return pieces


def open_tables(piece: Piece, source: SourceConfig, position: list[Any]) -> Iterator[OpenTable]:
    """Stream the tables in a piece. The open stream is left in `position`, to measure progress by."""
    with open_stream(piece.path) as stream:
        position[:] = [getattr(stream, "fileobj", stream)]
        if piece.table is None:
            for table, where, chunks in _members(piece.path, stream, source):
                yield _open(table, where, chunks, source, partial(_member_again, piece.path, table, source))
            return
        again = partial(text_chunks, piece.path, source.encoding)
        whole = _open(piece.table, str(piece.path), in_utf8(read_chunks(stream), source.encoding), source, again)
        if (piece.start, piece.end) == (0, piece.path.stat().st_size):
            yield whole
        else:
            end = next_row(stream, piece.end, whole.reader.header)
            start = next_row(stream, piece.start, whole.reader.header)  # Last, so that the stream is left there.
            yield replace(whole, blocks=whole.reader.blocks(read_chunks(stream, end - start), start == 0))


def _open(
    table: str, where: str, chunks: Iterator[bytes], source: SourceConfig, again: Callable[[], Iterator[bytes]]
) -> OpenTable:
    head = next(chunks, b"")
    carried = {column_name(title): Column(values.TEXT) for title in source.keep if table == "observations"}
    reader = TableReader(where, TABLES[table] | carried, head, source, again=again)
    # Inflating sets the pace, so its thread does nothing else.
    return OpenTable(table, reader, reader.blocks(chain([head], made_ahead(chunks))))


def _member_again(path: UPath, wanted: str, source: SourceConfig) -> Iterator[bytes]:
    with open_stream(path) as stream:
        yield from next(chunks for table, _, chunks in _members(path, stream, source) if table == wanted)


def _members(path: UPath, stream: Any, source: SourceConfig) -> Iterator[tuple[str, str, Iterator[bytes]]]:
    """Each table's name, its place for messages, and its chunks."""
    seen = set()
    with tarfile.open(fileobj=stream, mode="r:") as archive:
        for member in archive:
            table = _table_in(PurePosixPath(member.name).name)
            if table is None or not member.isfile():
                continue
            where = f"{path} ({member.name})"
            if table in seen:
                raise InputError(f"{where}: the archive holds {table} twice. Give the archive of one dump.")
            seen.add(table)
            # Reading the stream itself saves the copies that `extractfile` makes.
            stream.seek(member.offset_data)
            yield table, where, in_utf8(read_chunks(stream, member.size), source.encoding)
    for _ in read_chunks(stream):
        pass  # gzip's checksum is at the very end.
    if missing := TABLES.keys() - seen:
        raise InputError(f"{path}: the archive has no {min(missing)}.csv. Give a whole Open Data archive.")


def _table_in(file_name: str) -> str | None:
    table, _, ending = file_name.lower().removesuffix(".gz").partition(".")
    return table if table in TABLES and ending in ("csv", "tsv", "txt") else None


def _only_file(dump: UPath, table: str, listing: list[UPath]) -> UPath:
    found = [path for path in listing if _table_in(path.name) == table]
    if not found:
        raise InputError(f"{dump}: there is no {table}.csv or {table}.csv.gz. Add it from the same dump.")
    if len(found) > 1:
        raise InputError(f"{dump}: {found[0].name} and {found[1].name} are both there. Keep only one.")
    return found[0]


def _table_pieces(path: UPath, table: str, encoding: str | None) -> list[Piece]:
    with open_stream(path) as stream:
        reader = TableReader(str(path), TABLES[table], next(in_utf8(read_chunks(stream), encoding), b""))
    size = path.stat().st_size
    # Only where every line end is a row end can a task begin in the middle.
    splits = not (is_inflated(stream) or reader.header.quoted or reader.bare_returns or encoding)
    stride = PLAIN_PIECE_BYTES if splits and table in ("observations", "photos") else size
    return [Piece(path, table, start, min(start + stride, size)) for start in range(0, size, stride)]
