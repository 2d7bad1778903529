import csv
import io
from datetime import date

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from upath import UPath

from divshift import InputError
from divshift.config import SourceConfig
from divshift.io import streams
from divshift.tables import values
from divshift.tables.dates import NO_ONE_DAY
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
    "old Mac": 'photo_id,latitude,day,note\r1234,36.5,2020-04-26,"two\nlines"\r',
    "a spreadsheet's tabs": 'photo_id\tlatitude\tday\tnote\n1234\t36.5\t2020-04-26\t"two\nlines"\n',
    "GBIF's tabs": 'photo_id\tnote\tlatitude\tday\n1234\t"5 m" tall\t36.5\t2020-04-26\n',
    "quoted": '"photo_id","latitude","day"\r"1,234"," 36.5 ","2020-04-26T10:00:00Z"\r',
}


def read(tmp_path, text, **source):
    (tmp_path / "table.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    blocks = list(read_table(UPath(tmp_path / "table.csv"), COLUMNS, SourceConfig(dump="", photos="", **source)))
    return pl.concat(block.rows for block in blocks).rows(), pl.concat(block.malformed for block in blocks)


@pytest.mark.parametrize("form", FORMS)
def test_forms_that_people_save(tmp_path, form):
    rows, malformed = read(tmp_path, FORMS[form])
    assert (rows, len(malformed)) == ([(1234, 36.5, date(2020, 4, 26))], 0)


def test_day_and_month_are_never_guessed(tmp_path):
    text = "photo_id,latitude,day\n1,2,03/04/2020\n"
    with pytest.raises(InputError, match=r"line 2: day 03/04/2020 can be read in two ways. Set source.date_order"):
        read(tmp_path, text)
    assert read(tmp_path, text, date_order="dmy")[0] == [(1, 2, date(2020, 4, 3))]


def column(tmp_path, kind, cells, beside="36"):
    """A bad cell gives its reason."""
    (tmp_path / "table.csv").write_text("latitude;cell\n" + "".join(f"{beside};{cell}\n" for cell in cells))
    blocks = list(read_table(UPath(tmp_path / "table.csv"), {"cell": Column(kind), "latitude": COLUMNS["latitude"]}))
    return [each for block in blocks for each in (*block.rows["cell"], *block.malformed["reason"])]


@pytest.mark.parametrize(
    ("kind", "cells", "beside", "expected"),
    [
        (values.INTEGER, ["477.000", "1477.000"], "36", [477, 1477]),
        (values.INTEGER, ["477.000", "1.477"], "36.5", [477_000, 1477]),
        (values.INTEGER, ["477.000"], "36,5", [477_000]),
        (values.INTEGER, ["477.000"], "36.5", [477]),
        (values.INTEGER, ["1e+05", "5.18808E+09"], "36", [100_000, "cell is not a whole number"]),
        (values.NUMBER, ["28.359", "5"], "36,5", [28_359, 5]),
        (values.NUMBER, ["28,359", "1,234.5", "1 234"], "36.5", [28_359, 1234.5, 1234]),
        (values.NUMBER, ["28,359", "1.234,5"], "36", [28.359, 1234.5]),
        (values.LATITUDE, ["28.359", "28,359"], "36,5", [28.359, 28.359]),
        (values.IDENTIFIER, ["NA", "a-1", "1,234,567"], "36", [None, "a-1", "1234567"]),
        (values.TEXT, ["NA", " #N/A", "Na", "007"], "36", [None, None, "Na", "007"]),
        (
            values.DATE,
            ["25/12/68", "1/2/20", "26-Apr-55"],
            "36",
            [date(1968, 12, 25), date(2020, 2, 1), date(1955, 4, 26)],
        ),
    ],
)
def test_the_whole_file_says_how_a_value_is_spelt(kind, cells, beside, expected, tmp_path):
    assert column(tmp_path, kind, cells, beside) == expected


@pytest.mark.parametrize(
    ("kind", "cells"),
    [(values.INTEGER, ["477.000"]), (values.NUMBER, ["28,359"]), (values.DATE, ["1/2/2020", "13/1/2020", "1/13/2020"])],
)
def test_what_the_file_leaves_open_is_refused(kind, cells, tmp_path):
    with pytest.raises(InputError, match=f"line 2: cell {cells[0]} can be read in two ways"):
        column(tmp_path, kind, cells)


@pytest.mark.parametrize("order", [1, -1])
def test_any_block_may_hold_the_proof(order, tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "CHUNK_BYTES", 100)
    days = column(tmp_path, values.DATE, ["26/04/2020", *["03/04/2020"] * 50][::order])
    assert days[::order] == [date(2020, 4, 26), *[date(2020, 4, 3)] * 50]
    assert column(tmp_path, values.INTEGER, ["1477.000", *["477.000"] * 50][::order])[::order] == [1477, *[477] * 50]


def test_only_a_range_within_one_day_is_a_date(tmp_path):
    one = ["2021-05-01/2021-05-01", "2021-05-01T08:00Z/2021-05-01T10:00Z", "2021-05-01T08:00/10:00", "2021-05-01/01"]
    several = [
        "2021-05-01T00:00Z/2021-09-30T00:00Z",
        "2021-05-01/11",
        "2021-05-01 - 2021-05-03",
        "2021-05",
        "2020/2021",
    ]
    assert column(tmp_path, values.EVENT_DATE, one + several) == [date(2021, 5, 1)] * 4 + [NO_ONE_DAY] * 5


def test_bytes_matter_only_in_the_columns_that_are_used(tmp_path):
    assert len(read(tmp_path, "photo_id,latitude,day,place\n1,2,,José\n".encode("cp1252"))[0]) == 1
    text = "photo_id,latitude,day\n1,2,\n1\u00a0234,2,\n"
    with pytest.raises(InputError, match=r"line 3: photo_id is not UTF-8. Set source.encoding"):
        read(tmp_path, text.encode("cp1252"))
    for encoding in ("cp1252", "utf-16"):
        assert read(tmp_path, text.encode(encoding), encoding=encoding)[0][1][0] == 1234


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
