import zipfile

import pytest
import xlsxwriter
from upath import UPath

from divshift import InputError
from divshift.io import streams
from divshift.tables import sheet_extent
from divshift.tables.converted import text_chunks

ODF = "urn:oasis:names:tc:opendocument:xmlns"
FILLED = '<table:table-cell office:value-type="string"><text:p>x</text:p></table:table-cell>'


def lines(path):
    return b"".join(text_chunks(UPath(path))).decode().splitlines()


def write_xlsx(path, row, column):
    """Two rows of two cells, and one cell more."""
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet("finds")
        sheet.write_row(0, 0, "xx")
        sheet.write_row(1, 0, "xx")
        sheet.write(row - 1, column - 1, "x")
    return path


def write_ods(path, row, column):
    """The same, and then empty rows to the sheet's end, as LibreOffice writes them."""

    def gap(columns):
        return f'<table:table-cell table:number-columns-repeated="{columns}"/>' if columns else ""

    def rows(count, cells):
        return f'<table:table-row table:number-rows-repeated="{count}">{cells}</table:table-row>' if count else ""

    table = rows(2, FILLED * 2 + gap(16382)) + rows(row - 3, gap(16384)) + rows(1, gap(column - 1) + FILLED)
    table += rows(1_048_576 - row, gap(16384))
    names = " ".join(f'xmlns:{name}="{ODF}:{name}:1.0"' for name in ("office", "table", "text"))
    with zipfile.ZipFile(path, "w") as parts:
        parts.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        parts.writestr("META-INF/manifest.xml", "<manifest/>")
        parts.writestr(
            "content.xml",
            f"<office:document-content {names}><office:body><office:spreadsheet>"
            f'<table:table table:name="finds">{table}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return path


each_format = pytest.mark.parametrize(
    ("name", "write"), [("a.xlsx", write_xlsx), ("a.xlsm", write_xlsx), ("a.ods", write_ods)]
)


@each_format
@pytest.mark.parametrize(("cell", "column"), [("XFD1048576", 16384), ("BV1048576", 74)])
def test_a_far_stray_cell_is_named(name, write, cell, column, tmp_path):
    with pytest.raises(InputError, match=f"{name}: the sheet finds reaches as far as {cell}, .* Delete what"):
        lines(write(tmp_path / name, 1_048_576, column))


@each_format
def test_a_near_stray_cell_is_read(name, write, tmp_path):
    assert lines(write(tmp_path / name, 4, 4)) == ["x,x,,", "x,x,,", ",,,", ",,,x"]


def test_a_cell_is_found_wherever_a_chunk_ends(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "CHUNK_BYTES", 7)
    with pytest.raises(InputError, match="BV1048576"):
        lines(write_xlsx(tmp_path / "a.xlsx", 1_048_576, 74))


def test_formats_and_other_sheets_do_not_count(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        finds = book.add_worksheet()
        finds.write("A1", "x")
        finds.write_blank("XFD1048576", None, book.add_format({"bold": True}))
        notes = book.add_worksheet("notes")
        notes.write("A1048576", "x")
        notes.write("XFD1", "x")
    assert lines(tmp_path / "a.xlsx") == ["x"]
    with pytest.raises(InputError, match="the sheet notes reaches as far as A1048576 and XFD1,"):
        lines(tmp_path / "a.xlsx/notes")


def test_a_table_with_few_values_under_many_titles_has_no_gaps(tmp_path, monkeypatch):
    monkeypatch.setattr(sheet_extent, "MAX_CELLS_IN_GAPS", 0)
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, range(200))
        sheet.write_column(1, 0, range(99))
    assert len(lines(tmp_path / "a.xlsx")) == 100
    monkeypatch.setattr(sheet_extent, "MAX_CELLS", 19_999)
    with pytest.raises(InputError, match=r"at most 19,999 cells\. Save it as CSV"):
        lines(tmp_path / "a.xlsx")


@pytest.mark.parametrize("broken", ["xl/workbook.xml", "xl/worksheets/sheet1.xml"])
def test_a_broken_part_is_refused(broken, tmp_path):
    whole = write_xlsx(tmp_path / "whole.xlsx", 3, 1)
    with zipfile.ZipFile(whole) as parts, zipfile.ZipFile(tmp_path / "a.xlsx", "w") as copy:
        for name in parts.namelist():
            part = parts.read(name)
            copy.writestr(name, part[: part.rindex(b"</sheet")] if name == broken else part)
    with pytest.raises(InputError, match=r"a\.xlsx: cannot be read as a workbook"):
        lines(tmp_path / "a.xlsx")
