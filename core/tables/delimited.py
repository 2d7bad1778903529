"""The one reader of users' tables. Every row comes out as a value or as a reason why it is malformed."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain
from threading import Lock
from typing import Any

import numpy as np
import polars as pl
from upath import UPath

from divshift.config import SourceConfig
from divshift.errors import InputError, first_line
from divshift.tables.converted import text_chunks
from divshift.tables.dates import DATE, EVENT_DATE
from divshift.tables.kind import BLANKS, AmbiguousValue, Kind, Spelling
from divshift.tables.lines import (
    Block,
    Header,
    Rows,
    assume_header,
    at,
    candidate_headers,
    find_header,
    has_bare_returns,
    whole_rows,
)

MAX_QUOTED_BYTES = 500
BAD_BYTE = "\uffff"  # No text holds this.
MALFORMED = {"file": pl.String, "line": pl.Int64, "reason": pl.String, "text": pl.String}
NONE_MALFORMED = pl.DataFrame(schema=MALFORMED)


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
        self._signs: dict[str, set[str]] | None = None
        self._surveying = Lock()
        self.bare_returns = has_bare_returns(head)
        required = [name for name, column in columns.items() if not column.may_be_absent]
        header_of = assume_header if by_position else find_header
        self.header: Header = header_of(self._with_newlines(head), required, where)
        self.columns = {name: column for name, column in columns.items() if name in self.header.columns}
        if twice := [name for name in self.columns if self.header.columns.count(name) > 1]:
            raise InputError(f"{where}: the header names {twice[0]} twice. Remove or rename one of them.")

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
        rows = Rows(block, self.header, self.where)
        width = len(self.header.columns)
        whole = np.flatnonzero(rows.fields == width)
        ragged = np.flatnonzero(rows.fields != width)
        data = block.data if len(whole) == len(rows) else b"".join(rows.text(whole))
        text, is_utf8 = self._split(data, block)

        def place(row: int) -> str:
            return at(self.where, rows.lines(rows.starts[whole[row : row + 1]])[0])

        if not is_utf8:
            for column in text:
                bad = column.str.contains(BAD_BYTE, literal=True).arg_true()
                if len(bad):
                    raise InputError(f"{place(bad[0])}: {column.name} is not {self._encoding_and_fix}")
        try:
            values, faults = self._convert(text)
        except AmbiguousValue as doubt:
            raise InputError(f"{place(doubt.row)}: {doubt.args[-1]} can be read in two ways. {doubt.fix}") from None
        reasons = {row: f"has {rows.fields[row]} fields, not {width}" for row in ragged.tolist()}
        reasons |= {int(whole[row]): reason for row, reason in faults.items()}
        blank = values.select(pl.all_horizontal(pl.all().is_null())).to_series().arg_true().to_numpy()
        empty = [row for row, line in zip(blank.tolist(), rows.text(whole[blank]), strict=True) if _is_empty(line)]
        if unused := sorted({*faults, *empty}):
            values = values.filter(~pl.int_range(pl.len()).is_in(unused))
        malformed = self._malformed(rows, reasons) if reasons else NONE_MALFORMED
        starts = np.delete(rows.starts[whole], unused)
        return Parsed(values, malformed, lambda: rows.lines(starts))

    def _with_newlines(self, chunk: bytes) -> bytes:
        return chunk.replace(b"\r", b"\n") if self.bare_returns else chunk

    def _parse_if_clean(self, block: Block) -> pl.DataFrame | None:
        """Most blocks have no flaw at all, and are read in less than half the time by not looking for where one is."""
        if (self.header.quoted and b'"' in block.data) or self._has_commas:
            return None
        try:
            # Unused columns are read too, since only then is a row with too many fields an error.
            parsed = self._read_csv(block.data, typed=True)
        except pl.exceptions.PolarsError:
            return None
        values = self._usual_values(parsed)
        separators = np.count_nonzero(np.frombuffer(block.data, np.uint8) == ord(self.header.separator))
        blanks = tuple(parsed[name].null_count() if column.may_be_blank else 0 for name, column in self.columns.items())
        has_every_field = separators == len(parsed) * (parsed.width - 1)
        is_all_understood = values.null_count().row(0) == blanks
        may_have_empty_rows = min(blanks) > 0
        return values if has_every_field and is_all_understood and not may_have_empty_rows else None

    def _read_csv(self, data: bytes, typed: bool) -> pl.DataFrame:
        schema: dict[str, type[pl.DataType]] = {}
        for number, name in enumerate(self.header.columns):
            if name in self.columns:
                schema[name] = self.columns[name].kind.parsed_as if typed else pl.String
            else:
                schema[f"_{number}"] = pl.String
        quote = '"' if self.header.quoted else None
        rows = pl.scan_csv(
            data,
            has_header=False,
            separator=self.header.separator,
            quote_char=quote,
            schema=schema,
            raise_if_empty=False,
        )
        return (rows if typed else rows.select(list(self.columns))).collect()

    def _split(self, data: bytes, block: Block) -> tuple[pl.DataFrame, bool]:
        """Give the used columns as text, and tell whether all the bytes were UTF-8."""
        try:
            if not data.isascii():
                data.decode()
            is_utf8 = True
        except UnicodeDecodeError:
            escaped = data.decode(errors="surrogateescape")
            data = re.sub("[\udc80-\udcff]", BAD_BYTE, escaped).encode()
            is_utf8 = False
        try:
            return self._read_csv(data, typed=False), is_utf8
        except pl.exceptions.ComputeError as error:
            raise InputError(f"{at(self.where, block.line)} or later: {first_line(error)}. Save it again.") from None

    @property
    def _encoding_and_fix(self) -> str:
        if self.source is None:
            return "UTF-8. Save the table as UTF-8."
        return (
            f'{self.source.encoding or "UTF-8"}. Set source.encoding, such as "cp1252" for a spreadsheet\'s plain CSV.'
        )

    def _spelling(self, name: str) -> Spelling:
        if self.source and self.source.date_order and self.columns[name].kind in (DATE, EVENT_DATE):
            return Spelling(partial(list, [self.source.date_order]))
        return Spelling(lambda: self._survey()[name], lambda: set().union(*self._survey().values()))

    def _survey(self) -> dict[str, set[str]]:
        """Find what each column shows of its spelling, over the whole file, so that no block decides for itself."""
        with self._surveying:
            if self._signs is None:
                signs: dict[str, set[str]] = {name: set() for name in self.columns}
                for block in self.blocks(iter(self.again())):
                    rows = Rows(block, self.header, self.where)
                    whole = b"".join(rows.text(np.flatnonzero(rows.fields == len(self.header.columns))))
                    for column in self._split(whole, block)[0]:
                        signs[column.name] |= self.columns[column.name].kind.signs(column.unique().str.strip_chars())
                self._signs = signs
            return self._signs

    @property
    def _has_commas(self) -> bool:
        """Tell whether a decimal comma has come to light."""
        return any("," in signs for signs in (self._signs or {}).values())

    def _usual_values(self, text: pl.DataFrame) -> pl.DataFrame:
        return text.select(column.kind.usual(pl.col(name)).alias(name) for name, column in self.columns.items())

    def _convert(self, text: pl.DataFrame) -> tuple[pl.DataFrame, dict[int, str]]:
        """Give the values of every row, and the first fault of each row that has any."""
        values = self._usual_values(text)
        faults: dict[int, str] = {}
        unread = [name for name in self.columns if values[name].null_count() > text[name].null_count()]
        if any("," in self.columns[name].kind.signs(text[name].str.strip_chars()) for name in unread):
            self._survey()
        for name, column in reversed(self.columns.items()):
            misread = column.kind.misread_among_commas
            if self._has_commas and misread:
                values = values.with_columns(pl.when(~text[name].str.contains(misread)).then(name))
            if values[name].null_count() > text[name].null_count():
                stripped = text[name].str.strip_chars()
                odd = values[name].is_null() & ~stripped.str.to_lowercase().is_in(BLANKS).fill_null(True)
                try:
                    retried = column.kind.unusual(stripped.set(~odd, None), self._spelling(name))
                except AmbiguousValue as doubt:
                    doubt.args = (f"{name} {stripped[doubt.row]}",)
                    raise
                values = values.with_columns(pl.col(name).fill_null(retried))
                bad = (odd & retried.is_null()).arg_true()
                faults |= dict.fromkeys(bad.to_list(), f"{name} is not {column.kind.description}")
            if not column.may_be_blank and values[name].has_nulls():
                faults = dict.fromkeys(values[name].is_null().arg_true().to_list(), f"{name} is blank") | faults
        return values, faults

    def _malformed(self, rows: Rows, reasons: dict[int, str]) -> pl.DataFrame:
        numbers = np.array(sorted(reasons), dtype=np.intp)
        found: list[Any] = [
            (self.where, line, reasons[row], text[:MAX_QUOTED_BYTES].decode(errors="replace").rstrip("\r\n"))
            for row, line, text in zip(numbers, rows.lines(rows.starts[numbers]), rows.text(numbers), strict=True)
            if not _is_empty(text)
        ]
        return pl.DataFrame(found, schema=MALFORMED, orient="row")


def _is_empty(row: bytes) -> bool:
    """An empty row is no row."""
    return not row.strip(b' \t\r\n,;|"')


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


def possible_headers(path: UPath, source: SourceConfig) -> list[Header]:
    return list(candidate_headers(_head(path, source)))


def _head(path: UPath, source: SourceConfig | None) -> bytes:
    with closing(text_chunks(path, source.encoding if source else None)) as chunks:
        head = next(chunks, b"")
    return head.replace(b"\r", b"\n") if has_bare_returns(head) else head
