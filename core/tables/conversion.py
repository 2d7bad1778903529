"""Turns columns of text into values. Where a spelling has two meanings, the whole file decides."""

from collections.abc import Callable, Mapping
from functools import partial
from threading import Lock

import polars as pl

from divshift.tables.dates import DATE, EVENT_DATE
from divshift.tables.kind import BLANKS, AmbiguousValue, Kind, Spelling

Signs = dict[str, set[str]]  # What each column shows of its spelling.


class Converter:
    """Converts the blocks of one file. Threads may share it."""

    def __init__(
        self, kinds: Mapping[str, Kind], survey: Callable[[], Signs], date_order: str | None, signs: Signs | None = None
    ) -> None:
        """`survey` reads the whole file for its signs, so it is called only if a value needs them."""
        self.kinds = kinds
        self.survey = survey
        self.date_order = date_order
        self._signs = signs
        self._surveying = Lock()

    @property
    def has_commas(self) -> bool:
        """Tell whether a decimal comma has come to light."""
        return any("," in signs for signs in (self._signs or {}).values())

    def signs_in(self, cells: pl.DataFrame) -> Signs:
        text = (column for column in cells if column.dtype == pl.String)
        return {column.name: self.kinds[column.name].signs(column.unique().str.strip_chars()) for column in text}

    def usual_values(self, cells: pl.DataFrame) -> pl.DataFrame:
        return cells.select(self.kinds[name].usual(pl.col(name)).alias(name) for name in cells.columns)

    def convert(self, cells: pl.DataFrame) -> tuple[pl.DataFrame, dict[str, pl.Series]]:
        """Give the values, and for each column with cells that cannot be read, which those are."""
        cells = pl.DataFrame([_readable(column, self.kinds[column.name]) for column in cells])
        values = self.usual_values(cells)
        text = [column for column in cells if column.dtype == pl.String]
        for column in text:
            if values[column.name].null_count() > column.null_count():
                odd = _odd(column, values[column.name]).drop_nulls().unique()
                if "," in self.kinds[column.name].signs(odd):
                    self._surveyed()
        unread = {}
        for column in cells:
            name = column.name
            if column.dtype == pl.String:
                values = values.with_columns(self._with_unusual(column, values[name]))
            if values[name].null_count() > column.null_count():
                unread[name] = _odd(column.cast(pl.String), values[name]).is_not_null()
        return values, unread

    def _with_unusual(self, text: pl.Series, usual: pl.Series) -> pl.Series:
        kind = self.kinds[text.name]
        if self.has_commas and kind.misread_among_commas:
            usual = usual.set(text.str.contains(kind.misread_among_commas).fill_null(False), None)
        if usual.null_count() == text.null_count():
            return usual
        odd = _odd(text, usual)
        distinct = odd.drop_nulls().unique(maintain_order=True)
        if distinct.is_empty():
            return usual
        try:
            read = kind.unusual(distinct, self._spelling(text.name))
        except AmbiguousValue as doubt:
            doubt.column = text.name
            doubt.value = distinct[doubt.row]
            doubt.row = (odd == doubt.value).arg_true()[0]
            raise
        return usual.fill_null(odd.replace_strict(distinct, read, default=None, return_dtype=usual.dtype))

    def _spelling(self, name: str) -> Spelling:
        if self.date_order and self.kinds[name] in (DATE, EVENT_DATE):
            return Spelling(partial(list, [self.date_order]))
        return Spelling(lambda: self._surveyed().get(name, set()), lambda: set().union(*self._surveyed().values()))

    def _surveyed(self) -> Signs:
        with self._surveying:
            if self._signs is None:
                self._signs = self.survey()
            return self._signs


def read_leniently(kind: Kind, text: pl.Series) -> pl.Series:
    """Read stripped text in any spelling, to see whether it is of this kind at all."""
    values = text.to_frame("text").select(kind.usual(pl.col("text"))).to_series()
    for signs in (["dmy", "."], ["mdy", ","]):
        if values.has_nulls():
            values = values.fill_null(kind.unusual(text, Spelling(partial(list, signs))))
    return values


def as_text(column: pl.Series) -> pl.Series:
    """A whole number is written without decimals, though a workbook or pandas has kept it as a float."""
    text = column.fill_nan(None).cast(pl.String).str.strip_suffix(".0") if column.dtype.is_float() else column
    return text.cast(pl.String)


def _readable(column: pl.Series, kind: Kind) -> pl.Series:
    """Numbers that a file has typed need no parsing."""
    if column.dtype.is_numeric() and kind.parsed_as == pl.Float64:
        return column.cast(pl.Float64).fill_nan(None)
    return column if column.dtype.is_integer() and kind.parsed_as == pl.Int64 else as_text(column)


def _odd(text: pl.Series, values: pl.Series) -> pl.Series:
    """Keep the stripped text of the cells that have no value, and yet are not blank."""
    stripped = text.zip_with(values.is_null(), text.clear(1)).str.strip_chars()
    return stripped.zip_with(~stripped.str.to_lowercase().is_in(BLANKS).fill_null(True), text.clear(1))
