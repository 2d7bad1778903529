"""Finds the header of a delimited file, and cuts the rest into blocks of whole rows."""

import csv
import re
from codecs import BOM_UTF8
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from divshift.errors import InputError

SEPARATORS = "\t,;|"
MAX_LINES_ABOVE_HEADER = 100
MAX_ROW_BYTES = 16 << 20
NEWLINE = ord("\n")
QUOTE = ord('"')

Offsets = NDArray[np.intp]


class MissingColumns(InputError):
    """A table lacks columns that are needed, and so may be of another layout."""


@dataclass(frozen=True)
class Header:
    columns: tuple[str, ...]
    separator: str
    quoted: bool
    line: int
    end: int  # The offset of the first row.
    titles: tuple[str, ...] = ()  # The columns as the file spells them.


@dataclass(frozen=True)
class Block:
    data: bytes
    line: int | None  # The number of its first line, unless reading began in the middle of the file.
    picked: Offsets | None = None  # Which lines are left, if some were taken out.

    def lines(self, numbers: Offsets) -> list[int | None]:
        """Say where in the file these lines of the block are."""
        if self.line is None:
            return [None] * len(numbers)
        in_block = numbers if self.picked is None else self.picked[numbers]
        return (self.line + in_block).tolist()


def column_name(title: str) -> str:
    return re.sub(r"[\s_-]+", "_", title.lower())


def candidate_headers(head: bytes) -> Iterator[Header]:
    """Yield each of the first lines, cut at each separator."""
    end = 0
    lines = head.split(b"\n", MAX_LINES_ABOVE_HEADER)[:MAX_LINES_ABOVE_HEADER]
    for number, raw in enumerate(lines, start=1):
        end += len(raw) + 1
        line = raw[: csv.field_size_limit()].decode("utf-8-sig", "replace").rstrip("\r").replace("\r", " ")
        # R's write.table parts its quoted titles with spaces.
        for separator in SEPARATORS + " " * ('" "' in line):
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            titles = tuple(cell.strip() for cell in cells)
            columns = tuple(map(column_name, titles))
            # The dump's own tab-separated files hold quote marks as plain text.
            quoted = separator != "\t" or '"' in line
            yield Header(columns, separator, quoted, number, end, titles)


def find_header(head: bytes, required: Collection[str], where: str) -> Header:
    """Find the first line that names every required column, whatever its separator and letter case."""
    nearest: tuple[str, ...] = ()
    for header in candidate_headers(head):
        if all(name in header.columns for name in required):
            return with_quoting(header, head)
        nearest = max(nearest, header.columns, key=lambda found: sum(name in found for name in required))
    missing = [name for name in required if name not in nearest]
    if len(missing) < len(required):
        raise MissingColumns(f"{where}: the header has no column {', '.join(missing)}. Add or rename it.")
    raise MissingColumns(
        f"{where}: no header names the columns {', '.join(required)}. "
        "Give a UTF-8 table that has one, separated by tabs, commas or semicolons."
    )


def with_quoting(header: Header, head: bytes) -> Header:
    return replace(header, quoted=header.quoted or _quotes_join_lines(head[header.end :], header))


def _quotes_join_lines(rows: bytes, header: Header) -> bool:
    """Tell whether rows fall apart unless quotes are honoured, as where a spreadsheet has quoted a tab or a newline."""
    if b'"' not in rows:
        return False
    lines = rows[: rows.rfind(b"\n")].decode(errors="replace").split("\n")
    ragged = sum(line.count(header.separator) != len(header.columns) - 1 for line in lines if '"' in line)
    try:
        parsed = list(csv.reader(lines, delimiter=header.separator, strict=True)) if ragged else []
    except csv.Error:
        return False
    return bool(parsed) and all(len(row) in (0, len(header.columns)) for row in parsed)


def has_bare_returns(head: bytes) -> bool:
    """Spreadsheets on old Macs end their lines with a carriage return alone."""
    return bool(re.match(rb"[^\r\n]*\r+[^\r\n]", head)) or b"\n" not in head


def assume_header(head: bytes, columns: Collection[str], where: str) -> Header:
    """Make up a header for columns that are known by their place.

    The rows begin at the first line that looks like one.
    """
    end = len(BOM_UTF8) if head.startswith(BOM_UTF8) else 0
    for number, raw in enumerate(head[end:].split(b"\n", MAX_LINES_ABOVE_HEADER)[:MAX_LINES_ABOVE_HEADER]):
        for separator in ";\t|,":
            cells = raw.split(separator.encode())
            # A header's names may be numbers too, but its first is not.
            has_id = len(cells) > 1 and re.fullmatch(rb'[" ]*\d[\d.,\s]*(\.\w+)?[" ]*', cells[0])
            fits = len(cells) == len(columns) and re.search(rb"\d", cells[0])
            ends_with_number = fits and re.fullmatch(rb'[-+\d.,eE" \r]*\d[" \r]*', cells[-1])
            if has_id or ends_with_number:
                return Header(tuple(columns), separator, True, number, end)
        end += len(raw) + 1
    raise InputError(f"{where}: no line begins with an id and has {len(columns)} fields. Check the file's format.")


def whole_rows(chunks: Iterable[bytes], header: Header, line: int | None, where: str) -> Iterator[Block]:
    """Recut chunks of any length so that each ends where a row does."""
    rest = b""
    for chunk in chunks:
        cut = chunk.rfind(b"\n") + 1
        if header.quoted:
            quotes = rest.count(b'"') + chunk.count(b'"', 0, cut)
            while cut and quotes % 2:
                earlier = chunk.rfind(b"\n", 0, cut - 1) + 1
                quotes = quotes - chunk.count(b'"', earlier, cut)
                cut = earlier
        if cut:
            data = b"".join((rest, memoryview(chunk)[:cut]))
            rest = b""
            yield Block(data, line)
            if line is not None:
                line += int(np.count_nonzero(np.frombuffer(data, np.uint8) == NEWLINE))
        rest += chunk[cut:]
        if len(rest) > MAX_ROW_BYTES:
            raise InputError(f"{at(where, line)}: a row is over 16 MB. Look for a quote that is never closed.")
    if rest:
        yield Block(rest + b"\n", line)


def next_row(stream: Any, offset: int, header: Header, is_quoted: bool = False) -> int:
    """Move to the first row that starts at or after an offset. `is_quoted` says that the offset is between quotes."""
    stream.seek(max(offset - 1, 0))
    is_at_a_start = offset == 0 or stream.read(1) == b"\n"
    while (is_quoted or not is_at_a_start) and (line := stream.readline()):
        is_quoted ^= header.quoted and line.count(b'"') % 2 == 1
        is_at_a_start = True
    return stream.tell()


def at(where: str, line: int | None) -> str:
    return where if line is None else f"{where}, line {line}"


class Rows:
    """Finds where a block's rows and fields lie, without parsing any of them."""

    def __init__(self, block: Block, header: Header, where: str) -> None:
        self.block = block
        self.where = where
        self.bytes = np.frombuffer(block.data, np.uint8)
        self.marks, last_marks = self._find_marks(header, where)
        self.fields = np.diff(last_marks, prepend=-1)
        self.ends = self.marks[last_marks] + 1
        self.starts = np.concatenate(([0], self.ends[:-1]))

    def __len__(self) -> int:
        return len(self.ends)

    def text(self, rows: Offsets) -> list[bytes]:
        spans = zip(self.starts[rows].tolist(), self.ends[rows].tolist(), strict=True)
        return [self.block.data[start:end] for start, end in spans]

    def lines(self, offsets: Offsets) -> list[int | None]:
        """Give the line of the file at each of these offsets."""
        return self.block.lines(np.searchsorted(np.flatnonzero(self.bytes == NEWLINE), offsets))

    def _find_marks(self, header: Header, where: str) -> tuple[Offsets, Offsets]:
        """Find the offset of every separator and row end, and which of them are row ends."""
        separator = ord(header.separator)
        if header.quoted:
            marks = np.flatnonzero((self.bytes == separator) | (self.bytes == NEWLINE) | (self.bytes == QUOTE))
        elif separator > NEWLINE:
            marks = np.flatnonzero((self.bytes == separator) | (self.bytes == NEWLINE))
        else:
            marks = np.flatnonzero(self.bytes <= NEWLINE)  # One comparison finds tabs and line ends.
        found = self.bytes.take(marks)
        counts = (found == separator) | (found == NEWLINE)
        if header.quoted:
            self._check_quotes(marks[found == QUOTE], separator, where)
            counts &= ~np.logical_xor.accumulate(found == QUOTE)
        if not counts.all():
            marks = marks[counts]
            found = found[counts]
        return marks, np.flatnonzero(found == NEWLINE)

    def _check_quotes(self, quotes: Offsets, separator: int, where: str) -> None:
        """A stray quote would swallow the rows after it, and they would go uncounted."""
        opening = quotes[::2]
        stray = opening[~np.isin(self.bytes[opening - 1], (separator, NEWLINE, QUOTE))]
        if len(stray) or len(quotes) % 2:
            line = self.lines(stray[:1] if len(stray) else quotes[-1:])[0]
            raise InputError(
                f"{at(where, line)}: a quote mark is out of place. "
                "Put the whole field in quotes, and double any quote inside it."
            )
