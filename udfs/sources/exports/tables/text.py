"""A table of delimited text, or a workbook's sheet."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np
import polars as pl
from upath import UPath

from divshift.io.streams import open_stream, read_chunks
from divshift.tables.cells import CellReader
from divshift.tables.converted import is_plain_text, text_chunks
from divshift.tables.lines import Block, Header, Rows, has_bare_returns, next_row, whole_rows, with_quoting
from divshift.udfs.sources.exports.tables.table import ROWS_AT_ONCE, Batch, Table, column_at, titled
from divshift.udfs.sources.source import RunTasks

PIECE_BYTES = 256 << 20
SAMPLE_BYTES = 4 << 20
# If more of the rows than this are short, their writer leaves off empty last fields. One or a few are damaged.
SHORT_BY_HABIT = 0.1


@dataclass(frozen=True)
class Span:
    """The rows that begin in a range of bytes. Either end may lie between quote marks."""

    start: int
    end: int
    starts_quoted: bool
    ends_quoted: bool


@dataclass(frozen=True)
class TextTable(Table):
    path: UPath
    header: Header
    encoding: str | None
    bare_returns: bool
    head: bytes = field(repr=False, compare=False)
    fills_short_rows: bool = False
    defaults: tuple[tuple[str, str], ...] = ()  # A Darwin Core archive's value for a column's blank cells,
    constants: tuple[tuple[str, str], ...] = ()  # and for a title that has no column.

    @classmethod
    def under(cls, header: Header, path: UPath, head: bytes, encoding: str | None, bare_returns: bool) -> "TextTable":
        """Learn from the first rows how they are written."""
        header = with_quoting(header, head)
        table = cls(path, _named(header, header.titles), encoding, bare_returns, head[: header.end + SAMPLE_BYTES])
        rows = Rows(table._first_block(), table.header, str(path))
        widths = rows.fields[rows.fields > 1]
        width = len(header.titles)
        if len(widths) and np.mean(widths == width + 1) > 1 - SHORT_BY_HABIT:
            # Either every row ends with a separator, or R has left its row names without a title.
            last_cells = (line.rstrip(b"\r\n")[-1:] for line in rows.text(np.flatnonzero(rows.fields == width + 1)))
            ends_empty = set(last_cells) == {header.separator.encode()}
            titles = (*header.titles, "") if ends_empty else ("", *header.titles)
            return replace(table, header=_named(header, titles))
        short = np.count_nonzero(widths < width)
        return replace(table, fills_short_rows=bool(short > max(1, SHORT_BY_HABIT * len(widths))))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"head": b""}  # Tasks need no sample.

    @property
    def titles(self) -> dict[str, str]:
        return titled([*self.header.titles, *(title for title, _ in self.constants)])

    def sample(self) -> pl.DataFrame:
        return self._with_defaults(self._reader(list(self.titles), ()).split(self._first_block()).rows)

    def pieces(self, run: RunTasks) -> Sequence[Span | None]:
        if self.encoding or self.bare_returns or not is_plain_text(self.path):
            return [None]
        size = self.path.stat().st_size
        cuts = [*range(self.header.end, size, PIECE_BYTES), size]
        if len(cuts) <= 2:
            return [None]
        # A line end between quote marks ends no row, so each cut needs the number of quote marks before it.
        quotes = run(self._count_quotes, list(pairwise(cuts))) if self.header.quoted else Counter()
        is_quoted = [bool(count % 2) for count in accumulate((quotes[str(start)] for start in cuts[:-1]), initial=0)]
        return [Span(*ends, *quoted) for ends, quoted in zip(pairwise(cuts), pairwise(is_quoted), strict=True)]

    def batches(self, piece: Span | None, columns: Sequence[str], checked: Sequence[str]) -> Iterator[Batch]:
        reader = self._reader(columns, checked)
        waiting = []
        for block in chain(self._blocks_of(piece) if piece else self._all_blocks(), [None]):
            waiting += [reader.split(block)] if block else []
            if block is None or sum(len(each.rows) for each in waiting) >= ROWS_AT_ONCE:
                parts = waiting or [reader.split(Block(b"\n", None))]
                rows = self._with_defaults(pl.concat(each.rows for each in parts))
                yield Batch.of(rows, pl.concat(each.malformed for each in parts))
                waiting = []

    def _reader(self, columns: Sequence[str], checked: Sequence[str]) -> CellReader:
        encoding = self.encoding or "UTF-8"
        fix = f'{encoding}. Set source.encoding, such as "cp1252" for a spreadsheet\'s plain CSV.'
        in_file = [name for name in columns if name in self.header.columns]
        return CellReader(str(self.path), self.header, in_file, checked, fix, self.fills_short_rows)

    def _with_defaults(self, rows: pl.DataFrame) -> pl.DataFrame:
        filled = (pl.col(name).fill_null(value) for name, value in self.defaults if name in rows.columns)
        added = enumerate(self.constants, start=len(self.header.columns))
        return rows.with_columns(*filled, *(pl.lit(value).alias(column_at(place)) for place, (_, value) in added))

    def _first_block(self) -> Block:
        rows = self.head[self.header.end :]
        blocks = whole_rows([rows], self.header, self.header.line + 1, str(self.path))
        return next(blocks, Block(b"\n", None))

    def _all_blocks(self) -> Iterator[Block]:
        with closing(text_chunks(self.path, self.encoding)) as read:
            chunks = (chunk.replace(b"\r", b"\n") for chunk in read) if self.bare_returns else read
            rows = chain([next(chunks, b"")[self.header.end :]], chunks)
            yield from whole_rows(rows, self.header, self.header.line + 1, str(self.path))

    def _blocks_of(self, span: Span) -> Iterator[Block]:
        with open_stream(self.path) as stream:
            end = next_row(stream, span.end, self.header, span.ends_quoted)
            # The start comes last, so that the stream is left there.
            start = next_row(stream, span.start, self.header, span.starts_quoted)
            line = self.header.line + 1 if span.start == self.header.end else None
            yield from whole_rows(read_chunks(stream, end - start), self.header, line, str(self.path))

    def _count_quotes(self, ends: tuple[int, int]) -> Counter[str]:
        start, end = ends
        with open_stream(self.path) as stream:
            stream.seek(start)
            return Counter({str(start): sum(chunk.count(b'"') for chunk in read_chunks(stream, end - start))})


def read_head(path: UPath, encoding: str | None) -> tuple[bytes, bool]:
    """Give the first chunk of a table, and tell whether its lines ended with a carriage return alone."""
    with closing(text_chunks(path, encoding)) as chunks:
        head = next(chunks, b"")
    bare_returns = has_bare_returns(head)
    return head.replace(b"\r", b"\n") if bare_returns else head, bare_returns


def _named(header: Header, titles: Sequence[str]) -> Header:
    return replace(header, columns=tuple(titled(titles)), titles=tuple(titles))
