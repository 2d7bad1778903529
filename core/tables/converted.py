"""A user's table as chunks of UTF-8 text, also from a workbook or Parquet, so that one reader serves them all."""

import codecs
import csv
import io
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from itertools import islice
from xml.etree.ElementTree import ParseError

import polars as pl
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook
from upath import UPath

from divshift.errors import InputError, first_line
from divshift.io.streams import DAMAGE, open_stream, read_chunks, zip_of
from divshift.tables.lines import MAX_LINES_ABOVE_HEADER
from divshift.tables.sheet_extent import refuse_sprawling

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
MAX_WORKBOOK_BYTES = 512 << 20
ROWS_AT_ONCE = 20_000
CELLS_AT_ONCE = 1_000_000


def text_chunks(path: UPath, encoding: str | None = None) -> Generator[bytes, None, None]:
    """Yield a table as chunks of text. A path may lead on into a workbook, to one of its sheets."""
    if path.suffix.lower() in WORKBOOKS:
        yield from _from_sheet(path, 0)
    elif path.parent.suffix.lower() in WORKBOOKS and path.parent.is_file():
        yield from _from_sheet(path.parent, path.name)
    elif path.suffix.lower() in PARQUET:
        yield from _from_parquet(path)
    else:
        with open_stream(path) as stream:
            yield from in_utf8(read_chunks(stream), encoding)


def is_plain_text(path: UPath) -> bool:
    """Tell whether a table's text can be read from any offset."""
    endings = {path.suffix.lower(), path.parent.suffix.lower()}
    return not (endings & {*WORKBOOKS, *PARQUET, ".gz"} or zip_of(path))


def in_utf8(chunks: Iterator[bytes], encoding: str | None) -> Iterator[bytes]:
    """Bytes that are wrong in the encoding stay wrong, so that they matter only in a column that is used."""
    if encoding is None:
        return chunks
    return (text.encode("utf-8", "surrogateescape") for text in codecs.iterdecode(chunks, encoding, "surrogateescape"))


def sheets(path: UPath) -> list[UPath]:
    return [path / name for name in _workbook(path).sheet_names]


def _workbook(path: UPath, sheet: str | int | None = None) -> CalamineWorkbook:
    with open_stream(path) as stream:
        data = stream.read(MAX_WORKBOOK_BYTES + 1)
        if len(data) > MAX_WORKBOOK_BYTES:
            raise InputError(f"{path}: a workbook is at most 512 MB. Save it as CSV.")
    with _workbook_faults_explained(path):
        refuse_sprawling(data, str(path), sheet)
        return CalamineWorkbook.from_filelike(io.BytesIO(data))


@contextmanager
def _workbook_faults_explained(path: UPath) -> Iterator[None]:
    try:
        yield
    except (CalamineError, ParseError, ValueError, *DAMAGE) as error:
        raise InputError(f"{path}: cannot be read as a workbook ({first_line(error)}). Save it again.") from None


def _from_sheet(path: UPath, which: str | int) -> Iterator[bytes]:
    with _workbook(path, which) as book, _workbook_faults_explained(path):
        sheet = book.get_sheet_by_name(which) if isinstance(which, str) else book.get_sheet_by_index(which)
    rows = iter(sheet.iter_rows() if sheet.height else ())
    # The first chunk must reach the header, however wide the sheet is.
    rows_at_once = max(CELLS_AT_ONCE // max(sheet.width, 1), MAX_LINES_ABOVE_HEADER)
    while some := list(islice(rows, min(rows_at_once, ROWS_AT_ONCE))):
        text = io.StringIO()
        csv.writer(text).writerows([_cell(value) for value in row] for row in some)
        yield text.getvalue().encode()


def _cell(value: object) -> object:
    """A workbook keeps every number as a float."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _from_parquet(path: UPath) -> Iterator[bytes]:
    import pyarrow.parquet as pq

    with open_stream(path) as stream:
        try:
            for number, batch in enumerate(pq.ParquetFile(stream).iter_batches(ROWS_AT_ONCE)):
                rows = pl.DataFrame(batch)
                flat = (_as_text(name, kind) for name, kind in rows.schema.items())
                yield rows.select(flat).write_csv(include_header=number == 0).encode()
        except pa.ArrowException as error:
            raise InputError(f"{path}: cannot be read as Parquet ({first_line(error)}). Write it again.") from None


def _as_text(name: str, kind: pl.DataType) -> pl.Expr:
    if kind == pl.List(pl.String):  # As GBIF keeps its issues and observers.
        return pl.col(name).list.join(";")
    if kind.is_nested() or kind in (pl.Binary, pl.Duration):
        return pl.lit(None, pl.String).alias(name)
    return pl.col(name)
