import csv
import io
from datetime import date

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from upath import UPath

from divshift import InputError
from divshift.tables import values
from divshift.tables.delimited import Column, TableReader, read_table

COLUMNS = {
    "photo_id": Column(values.INTEGER, may_be_blank=False),
    "latitude": Column(values.LATITUDE),
    "day": Column(values.DATE),
}
FORMS = {
    "clean": "photo_id\tlatitude\tday\n1234\t36.5\t2020-04-26\n",
    "windows": "\ufeffphoto_id,latitude,day\r\n1234,36.5,4/26/2020\r\n",
    "european": "Photo ID;Latitude;Day\n1.234;36,5;26.04.2020",
    "title and gaps": "My plants\n\nday,note,latitude,photo_id\n\n26 Apr 2020,x,36.5,1234.0\n,,,\n",
    "quoted": '"photo_id","latitude","day"\r"1,234"," 36.5 ","2020-04-26T10:00:00Z"\r',
}


def read(tmp_path, text, order=None):
    (tmp_path / "table.csv").write_bytes(text.encode())
    blocks = list(read_table(UPath(tmp_path / "table.csv"), COLUMNS, order))
    return pl.concat(block.rows for block in blocks).rows(), pl.concat(block.malformed for block in blocks)


@pytest.mark.parametrize("form", FORMS)
def test_forms_that_people_save(tmp_path, form):
    rows, malformed = read(tmp_path, FORMS[form])
    assert (rows, len(malformed)) == ([(1234, 36.5, date(2020, 4, 26))], 0)


def test_day_and_month_are_never_guessed(tmp_path):
    text = "photo_id,latitude,day\n1,2,03/04/2020\n"
    with pytest.raises(InputError, match=r"line 2: day 03/04/2020 can be read in two ways. Set source.date_order"):
        read(tmp_path, text)
    assert read(tmp_path, text, "dmy")[0] == [(1, 2, date(2020, 4, 3))]


def test_a_point_among_decimal_commas_is_not_guessed(tmp_path):
    with pytest.raises(InputError, match=r"line 3: latitude 28.359 can be read in two ways"):
        read(tmp_path, "photo_id;latitude;day\n1;36,5;\n2;28.359;\n")


def test_bad_rows_are_listed_by_line(tmp_path):
    rows, malformed = read(tmp_path, "photo_id,latitude,day\n1,95,\n2,3,,4\n3,NA,\n")
    assert rows == [(3, None, None)]
    assert malformed.select("line", "reason").rows() == [(2, "latitude is not a latitude"), (3, "has 4 fields, not 3")]


@pytest.mark.parametrize("rows", [("2\t3", "3\t4\t\t5"), ("3\t4\t\t5", "2\t3"), ("2\t3", "\t3\t")])
def test_flaws_that_cancel_out_are_still_found(tmp_path, rows):
    found, malformed = read(tmp_path, "\n".join(["photo_id\tlatitude\tday", "1\t2\t", *rows, ""]))
    assert (found, len(malformed)) == ([(1, 2, None)], 2)


def test_a_stray_quote_swallows_no_rows(tmp_path):
    with pytest.raises(InputError, match="line 2: a quote mark is out of place"):
        read(tmp_path, 'photo_id,latitude,day\n1,2",\n2,3,\n3,4",\n')


@given(st.lists(st.tuples(st.integers(0, 10**12), st.text('ab,;"\n é'))), st.integers(12, 80), st.sampled_from(",;"))
def test_reads_what_the_csv_module_writes_however_it_is_chunked(rows, chunk, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("id", "name"), *rows])
    data = text.getvalue().encode()
    reader = TableReader("table", {"id": Column(values.INTEGER), "name": Column(values.TEXT)}, data)
    blocks = reader.blocks(data[start : start + chunk] for start in range(0, len(data), chunk))
    found = [row for block in blocks for row in reader.parse(block).rows.rows()]
    assert found == [(number, name.strip() or None) for number, name in rows]
