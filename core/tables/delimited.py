"""Reads tables whose columns are known by name. Every row comes out as values or as a reason why it is malformed."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
import polars as pl
from upath import UPath

from divshift.config import SourceConfig
from divshift.errors import InputError
from divshift.tables.cells import NONE_MALFORMED, CellReader
from divshift.tables.conversion import Converter, Signs
from divshift.tables.converted import text_chunks
from divshift.tables.kind import AmbiguousValue, Kind
from divshift.tables.lines import Block, Header, assume_header, at, find_header, has_bare_returns, whole_rows


@dataclass(frozen=True)
class Column:
    kind: Kind
    may_be_blank: bool = True
    may_be_absent: bool = False


@dataclass(frozen=True)
class Parsed:
    rows: pl.DataFrame
    malformed: pl.DataFrame
    lines: Callable[[], Sequence[int | None]]  # Of each of `rows`.
    passed_over: int = 0  # Rows of the same block that were counted and left out.


class TableReader:
    """Parses the blocks of one file. Threads may share it."""

    def __init__(
        self,
        where: str,
        columns: Mapping[str, Column],
        head: bytes,
        source: SourceConfig | None = None,
        by_position: bool = False,
        again: Callable[[], Iterable[bytes]] | None = None,
    ) -> None:
        """`again` gives the whole file's chunks anew, should a value need the rest of it to be understood."""
        self.where = where
        self.source = source
        self.again = again or (lambda: [head])
        self.bare_returns = has_bare_returns(head)
        required = [name for name, column in columns.items() if not column.may_be_absent]
        header_of = assume_header if by_position else find_header
        self.header: Header = header_of(self._with_newlines(head), required, where)
        self.columns = {name: column for name, column in columns.items() if name in self.header.columns}
        if twice := [name for name in self.columns if self.header.columns.count(name) > 1]:
            raise InputError(f"{where}: the header names {twice[0]} twice. Remove or rename one of them.")
        self.cells = CellReader(where, self.header, list(self.columns), self.columns, self._encoding_and_fix)
        kinds = {name: column.kind for name, column in self.columns.items()}
        self.converter = Converter(kinds, self._survey, source.date_order if source else None)

    def blocks(self, chunks: Iterable[bytes], from_start: bool = True) -> Iterator[Block]:
        """Make blocks of rows from chunks that begin at the start of the file, or else at the start of a row."""
        chunks = map(self._with_newlines, chunks)
        if from_start:
            chunks = chain([next(chunks)[self.header.end :]], chunks)
        return whole_rows(chunks, self.header, self.header.line + 1 if from_start else None, self.where)

    def parse(self, block: Block) -> Parsed:
        clean = self._parse_if_clean(block)
        if clean is not None:
            return Parsed(clean, NONE_MALFORMED, lambda: block.lines(np.arange(len(clean))))
        cells = self.cells.split(block)
        try:
            values, unread = self.converter.convert(cells.rows)
        except AmbiguousValue as doubt:
            what = f"{doubt.column} {doubt.value}"
            raise InputError(f"{cells.place(doubt.row)}: {what} can be read in two ways. {doubt.fix}") from None
        faults = self._faults(values, unread)
        kept = np.delete(np.arange(len(values)), list(faults))
        return Parsed(values[kept] if faults else values, cells.malformed_with(faults), lambda: cells.lines(kept))

    def _with_newlines(self, chunk: bytes) -> bytes:
        return chunk.replace(b"\r", b"\n") if self.bare_returns else chunk

    def _parse_if_clean(self, block: Block) -> pl.DataFrame | None:
        """Most blocks have no flaw at all, and are read in less than half the time by not looking for where one is."""
        if (self.header.quoted and b'"' in block.data) or self.converter.has_commas:
            return None
        try:
            # Unused columns are read too, since only then is a row with too many fields an error.
            types = {name: column.kind.parsed_as for name, column in self.columns.items()}
            parsed = self.cells.scan(block.data, types).collect()
        except pl.exceptions.PolarsError:
            return None
        values = self.converter.usual_values(parsed.select(list(self.columns)))
        separators = np.count_nonzero(np.frombuffer(block.data, np.uint8) == ord(self.header.separator))
        blanks = tuple(parsed[name].null_count() if column.may_be_blank else 0 for name, column in self.columns.items())
        has_every_field = separators == len(parsed) * (parsed.width - 1)
        is_all_understood = values.null_count().row(0) == blanks
        may_have_empty_rows = min(blanks) > 0
        return values if has_every_field and is_all_understood and not may_have_empty_rows else None

    @property
    def _encoding_and_fix(self) -> str:
        if self.source is None:
            return "UTF-8. Save the table as UTF-8."
        return (
            f'{self.source.encoding or "UTF-8"}. Set source.encoding, such as "cp1252" for a spreadsheet\'s plain CSV.'
        )

    def _survey(self) -> Signs:
        """Find what each column shows of its spelling, over the whole file, so that no block decides for itself."""
        signs: Signs = {name: set() for name in self.columns}
        for block in self.blocks(iter(self.again())):
            for name, shown in self.converter.signs_in(self.cells.split(block).rows).items():
                signs[name] |= shown
        return signs

    def _faults(self, values: pl.DataFrame, unread: Mapping[str, pl.Series]) -> dict[int, str]:
        """Give the first fault of each row that has any."""
        faults: dict[int, str] = {}
        for name, column in reversed(self.columns.items()):
            if name in unread:
                faults |= dict.fromkeys(unread[name].arg_true().to_list(), f"{name} is not {column.kind.description}")
            if not column.may_be_blank and values[name].has_nulls():
                faults = dict.fromkeys(values[name].is_null().arg_true().to_list(), f"{name} is blank") | faults
        return faults


def read_table(
    path: UPath, columns: Mapping[str, Column], source: SourceConfig | None = None, by_position: bool = False
) -> Iterator[Parsed]:
    """Parse a whole file, a block at a time. `source` may say how it is encoded and how its dates run."""
    again = partial(text_chunks, path, source.encoding if source else None)
    with closing(again()) as chunks:
        head = next(chunks, b"")
        reader = TableReader(str(path), columns, head, source, by_position, again)
        yield from map(reader.parse, reader.blocks(chain([head], chunks)))


def describe_malformed(malformed: pl.DataFrame) -> str:
    """Describe the first few malformed rows, one a line."""
    examples = malformed.head(3).iter_rows()
    return "".join(f"\n  {at(file, line)}: {reason}: {text[:120]!r}" for file, line, reason, text in examples)


def read_whole(path: UPath, columns: Mapping[str, Column], by_position: bool = False) -> pl.DataFrame:
    """Read a table of which no row may be left out, with each row's `line`."""
    blocks = []
    for parsed in read_table(path, columns, by_position=by_position):
        if len(parsed.malformed):
            raise InputError(f"{path}: some rows cannot be read. Mend them.{describe_malformed(parsed.malformed)}")
        blocks.append(parsed.rows.with_columns(line=pl.Series(parsed.lines(), dtype=pl.Int64)))
    if not sum(map(len, blocks)):
        raise InputError(f"{path}: there is a header but no rows. Check that the file was written in full.")
    return pl.concat(blocks)


def refuse_rows(bad: pl.DataFrame, path: UPath, fault: str) -> None:
    """Raise an error if any row is bad. `fault` may name the columns of the first bad row in braces."""
    if len(bad):
        first = bad.sort("line").row(0, named=True)
        more = f" ({len(bad):,} lines are like this)" if len(bad) > 1 else ""
        raise InputError(f"{at(str(path), first['line'])}{more}: {fault.format_map(first)}")


def column_names(path: UPath, required: Collection[str] = (), source: SourceConfig | None = None) -> tuple[str, ...]:
    return find_header(_head(path, source), required, str(path)).columns


def _head(path: UPath, source: SourceConfig | None) -> bytes:
    with closing(text_chunks(path, source.encoding if source else None)) as chunks:
        head = next(chunks, b"")
    return head.replace(b"\r", b"\n") if has_bare_returns(head) else head
