"""Splits blocks of delimited text into cells. Every row comes out as cells or as a reason why it is malformed."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from divshift.errors import InputError, first_line
from divshift.tables.lines import Block, Header, Offsets, Rows, at

MAX_QUOTED_BYTES = 500
BAD_BYTE = "\uffff"  # No text holds this.
MALFORMED = {"file": pl.String, "line": pl.Int64, "reason": pl.String, "text": pl.String}
NONE_MALFORMED = pl.DataFrame(schema=MALFORMED)


@dataclass(frozen=True)
class Cells:
    rows: pl.DataFrame
    in_block: Rows
    numbers: Offsets  # Which of the block's rows each is.
    ragged: dict[int, str]  # The others, but for the empty ones.

    @property
    def malformed(self) -> pl.DataFrame:
        return self.malformed_with({})

    def malformed_with(self, faults: Mapping[int, str]) -> pl.DataFrame:
        """`faults` has the reasons of some of `rows`."""
        reasons = self.ragged | {int(self.numbers[row]): reason for row, reason in faults.items()}
        if not reasons:
            return NONE_MALFORMED
        block = self.in_block
        numbers = np.array(sorted(reasons), dtype=np.intp)
        found: list[Any] = [
            (block.where, line, reasons[row], text[:MAX_QUOTED_BYTES].decode(errors="replace").rstrip("\r\n"))
            for row, line, text in zip(numbers, block.lines(block.starts[numbers]), block.text(numbers), strict=True)
        ]
        return pl.DataFrame(found, schema=MALFORMED, orient="row")

    def lines(self, rows: Offsets) -> list[int | None]:
        return self.in_block.lines(self.in_block.starts[self.numbers[rows]])

    def place(self, row: int) -> str:
        return at(self.in_block.where, self.lines(np.array([row]))[0])


@dataclass(frozen=True)
class CellReader:
    where: str
    header: Header
    columns: Sequence[str]
    checked: Collection[str]  # In any other column, bytes that are no UTF-8 do not matter.
    encoding_and_fix: str
    fills_short_rows: bool = False

    def split(self, block: Block) -> Cells:
        rows = Rows(block, self.header, self.where)
        width = len(self.header.columns)
        least = min(2, width) if self.fills_short_rows else width
        is_whole = (rows.fields >= least) & (rows.fields <= width)
        whole = np.flatnonzero(is_whole)
        if (rows.fields == width).all():
            data = block.data
        else:
            lacking = (self.header.separator.encode() * count for count in (width - rows.fields[whole]).tolist())
            endings = zip(rows.text(whole), lacking, strict=True)
            data = b"".join(row.rstrip(b"\r\n") + ending + b"\n" for row, ending in endings)
        text, is_utf8 = self._as_text(data, block)

        is_blank = (
            text.select(pl.all_horizontal(pl.all().str.len_bytes().fill_null(0) <= len(" \r"))).to_series().to_numpy()
        )
        is_kept = ~is_blank
        is_kept[is_blank] = [not _is_empty(row) for row in rows.text(whole[is_blank])]
        others = np.flatnonzero(~is_whole)
        unfit = (row for row, line in zip(others.tolist(), rows.text(others), strict=True) if not _is_empty(line))
        ragged = {row: f"has {rows.fields[row]} fields, not {width}" for row in unfit}
        cells = Cells(text if is_kept.all() else text.filter(is_kept), rows, whole[is_kept], ragged)
        if not is_utf8:
            self._refuse_bad_bytes(cells)
        return cells

    def scan(self, data: bytes, types: Mapping[str, type[pl.DataType]]) -> pl.LazyFrame:
        """Parse every column, as text unless it has one of the `types`."""
        names = (name if name in self.columns else f"_{number}" for number, name in enumerate(self.header.columns))
        return pl.scan_csv(
            data,
            has_header=False,
            separator=self.header.separator,
            quote_char='"' if self.header.quoted else None,
            schema={name: types.get(name, pl.String) for name in names},
            raise_if_empty=False,
        )

    def _as_text(self, data: bytes, block: Block) -> tuple[pl.DataFrame, bool]:
        """Give the used columns, and tell whether all the bytes were UTF-8."""
        try:
            return self.scan(data, {}).select(self.columns).collect(), True
        except pl.exceptions.ComputeError:
            marked = re.sub("[\udc80-\udcff]", BAD_BYTE, data.decode(errors="surrogateescape")).encode()
        try:
            return self.scan(marked, {}).select(self.columns).collect(), False
        except pl.exceptions.ComputeError as error:
            raise InputError(f"{at(self.where, block.line)} or later: {first_line(error)}. Save it again.") from None

    def _refuse_bad_bytes(self, cells: Cells) -> None:
        titles = dict(zip(self.header.columns, self.header.titles, strict=False))
        for column in cells.rows.select(name for name in self.columns if name in self.checked):
            if len(bad := column.str.contains(BAD_BYTE, literal=True).arg_true()):
                title = titles.get(column.name, column.name)
                raise InputError(f"{cells.place(bad[0])}: {title} is not {self.encoding_and_fix}")


def _is_empty(row: bytes) -> bool:
    """An empty row is no row."""
    return not row.strip(b' \t\r\n,;|"')
