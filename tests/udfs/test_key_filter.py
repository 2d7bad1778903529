"""Picking rows out of raw text must lose nothing that parsing all of them would find."""

import uuid

import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from divshift.tables.delimited import TableReader
from divshift.tables.lines import Block
from divshift.udfs.sources.dump.key_filter import KeyFilter
from divshift.udfs.sources.dump.pieces import TABLES

COLUMNS = ["photo_id", "observation_uuid", "observer_id", "extension", "license"]
KEYS = [str(uuid.uuid5(uuid.NAMESPACE_OID, str(number))) for number in range(40)]
SPELLINGS = [str, str.upper, " {} ".format, lambda key: key[:20], lambda key: ""]


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    columns=st.permutations(COLUMNS),
    separator=st.sampled_from("\t,;"),
    rows=st.lists(st.tuples(st.sampled_from(KEYS), st.sampled_from(SPELLINGS), st.sampled_from([5, 5, 5, 0, 3, 6]))),
    wanted=st.sets(st.sampled_from(KEYS), max_size=10),
)
def test_wanted_and_malformed_rows_keep_their_lines_and_the_others_are_counted(columns, separator, rows, wanted):
    def line(number, key, spell, width):
        values = dict(zip(COLUMNS, (str(number), spell(key), "7", "jpg" * (number % 30), "CC0"), strict=True))
        return separator.join([*map(values.get, columns), "more"][:width]) + "\n"

    reader = TableReader("photos.csv", TABLES["photos"], f"{separator.join(columns)}\n".encode())
    block = Block("".join(line(number, *row) for number, row in enumerate(rows)).encode(), 2)
    picked, passed_over = KeyFilter([pl.Series(list(wanted), dtype=pl.String)], reader.header).pick(block)
    some, every = reader.parse(picked), reader.parse(block)

    def of_wanted(parsed):
        numbered = parsed.rows.with_columns(line=pl.Series(parsed.lines(), dtype=pl.Int64))
        return numbered.filter(pl.col("observation_uuid").str.to_lowercase().is_in(list(wanted))).rows()

    assert of_wanted(some) == of_wanted(every)
    assert some.malformed.equals(every.malformed)
    assert len(some.rows) + passed_over == len(every.rows)


def test_nearly_all_unwanted_rows_are_passed_over():
    keys = [str(uuid.uuid5(uuid.NAMESPACE_OID, str(number))) for number in range(20_000)]
    reader = TableReader("photos.csv", TABLES["photos"], "\t".join(COLUMNS).encode() + b"\n")
    block = Block("".join(f"1\t{key}\t7\tjpg\tCC0\n" for key in keys).encode(), 2)
    assert 18_900 < KeyFilter([pl.Series(keys[:1000])], reader.header).pick(block)[1] <= 19_000
