"""Measures a workbook's sheets before they are loaded, since a loaded sheet takes memory for its empty cells too."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from io import BytesIO
from operator import itemgetter
from string import ascii_uppercase
from typing import IO
from xml.etree import ElementTree
from zipfile import ZipFile, is_zipfile

from divshift.errors import InputError
from divshift.io.streams import read_chunks

# Calamine loads no more than this, at 32 bytes a cell.
MAX_CELLS = 100_000_000
MAX_CELLS_IN_GAPS = 10_000_000
# A cell that has only a format holds no other element.
FILLED_CELL = re.compile(rb'[<:]c [^<>]*?\br="([A-Z]{1,3})(\d{1,9})"[^>]*(?<!/)>\s*<[^/]')
LONGEST_TAG_BYTES = 1000
WIDEST_SHEET = 16_384
ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
ODS_VALUE_TYPE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"


@dataclass
class Extent:
    """An extent says where a sheet's filled cells are. Rows and columns count from 1."""

    sheet: str = ""
    filled_rows: int = 0
    last_row_of_column: dict[int, int] = field(default_factory=dict)


def refuse_sprawling(workbook: bytes, where: str, sheet: str | int | None) -> None:
    """Check what opening a workbook loads, and the sheet that will be read if there is one."""
    # An .xls is no zip, and its format ends at 17 million cells.
    if not workbook.startswith(b"PK") or not is_zipfile(BytesIO(workbook)):
        return
    with ZipFile(BytesIO(workbook)) as parts:
        if "content.xml" in parts.namelist():
            for extent in _ods_extents(parts.open("content.xml")):
                _check(extent, where)
        elif sheet is not None:
            for number, (name, part) in enumerate(_xlsx_sheets(parts)):
                if sheet in (number, name):
                    _check(_xlsx_extent(name, parts.open(part)), where)


def _check(extent: Extent, where: str) -> None:
    last_cells = extent.last_row_of_column.items()
    if not last_cells:
        return
    rightmost = max(last_cells)
    lowest = max(last_cells, key=itemgetter(1, 0))
    last_column, _ = rightmost
    _, last_row = lowest
    spanned = last_column * last_row
    in_table = extent.filled_rows * len(last_cells)
    furthest = " and ".join(f"{_letters(column)}{row}" for column, row in sorted({lowest, rightmost}))
    reach = f"{where}: the sheet {extent.sheet} reaches as far as {furthest}"
    if spanned - in_table > max(MAX_CELLS_IN_GAPS, in_table):
        raise InputError(
            f"{reach}, across more than {MAX_CELLS_IN_GAPS:,} cells of empty rows and columns. "
            "Delete what lies outside the table, and save it again."
        )
    if spanned > MAX_CELLS:
        raise InputError(f"{reach}, and a sheet is at most {MAX_CELLS:,} cells. Save it as CSV.")


def _xlsx_sheets(parts: ZipFile) -> Iterator[tuple[str, str]]:
    """Yield each sheet's name, and its part of the zip. What is laid out otherwise is left to Calamine."""
    named = {name.lower(): name for name in parts.namelist()}
    if not {"xl/workbook.xml", "xl/_rels/workbook.xml.rels"} <= named.keys():
        return
    links = ElementTree.parse(parts.open(named["xl/_rels/workbook.xml.rels"])).getroot()
    targets = {link.get("Id"): link.get("Target", "") for link in links}
    for sheet in ElementTree.parse(parts.open(named["xl/workbook.xml"])).iterfind("{*}sheets/{*}sheet"):
        link_id = next((value for key, value in sheet.items() if key.endswith("}id")), None)
        target = targets.get(link_id, "").lower().removeprefix("/").removeprefix("xl/")
        if part := named.get(f"xl/{target}"):
            yield sheet.get("name", ""), part


def _xlsx_extent(name: str, part: IO[bytes]) -> Extent:
    """An XML parser would take several times as long as loading the sheet does."""
    rows = set[bytes]()
    last_rows = dict[bytes, bytes]()
    window = b""
    for chunk in read_chunks(part):
        window = window[-LONGEST_TAG_BYTES:] + chunk
        cells = FILLED_CELL.findall(window)
        last_rows.update(cells)
        rows.update(map(itemgetter(1), cells))
    return Extent(name, len(rows), {_number(letters.decode()): int(row) for letters, row in last_rows.items()})


def _ods_extents(content: IO[bytes]) -> Iterator[Extent]:
    """A row or a cell of this format says how many times it is repeated."""
    extent = Extent()
    last_row = 0
    for _, element in ElementTree.iterparse(content):
        if element.tag == f"{ODS_TABLE}table-row":
            repeats = int(element.get(f"{ODS_TABLE}number-rows-repeated", 1))
            last_row += repeats
            if columns := list(_ods_filled_columns(element)):
                extent.filled_rows += repeats
                extent.last_row_of_column |= dict.fromkeys(columns, last_row)
            element.clear()
        elif element.tag == f"{ODS_TABLE}table":
            extent.sheet = element.get(f"{ODS_TABLE}name", "")
            yield extent
            extent = Extent()
            last_row = 0


def _ods_filled_columns(row: ElementTree.Element) -> Iterator[int]:
    column = 1
    for cell in row:
        repeats = int(cell.get(f"{ODS_TABLE}number-columns-repeated", 1))
        if ODS_VALUE_TYPE in cell.attrib:
            yield from range(column, column + min(repeats, WIDEST_SHEET))
        column += repeats


def _number(letters: str) -> int:
    if not letters:
        return 0
    return 26 * _number(letters[:-1]) + ascii_uppercase.index(letters[-1]) + 1


def _letters(column: int) -> str:
    before, last = divmod(column - 1, 26)
    return _letters(before) + ascii_uppercase[last] if column else ""
