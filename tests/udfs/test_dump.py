import gzip

import polars as pl
import pytest
from upath import UPath

from divshift.config import SourceConfig
from divshift.udfs.sources.dump import pieces as dump
from tests.inputs import observation, write_inputs


def read(folder, table):
    pieces = [piece for piece in dump.find_pieces(UPath(folder)) if piece.table == table]
    parsed = [
        each.reader.parse(block)
        for piece in pieces
        for each in dump.open_tables(piece, SourceConfig(dump="", photos=""), [])
        for block in each.blocks
    ]
    return pl.concat(block.rows for block in parsed), pl.concat(block.malformed for block in parsed), len(pieces)


@pytest.mark.parametrize("stride", [37, 91, 1000])
def test_pieces_of_plain_text_hold_each_row_once(stride, tmp_path, monkeypatch):
    rows, packed = [observation(number) for number in range(40)], tmp_path / "dump/observations.csv.gz"
    write_inputs(tmp_path, rows)
    packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
    packed.unlink()
    monkeypatch.setattr(dump, "PLAIN_PIECE_BYTES", stride)
    found, _, pieces = read(tmp_path / "dump", "observations")
    assert pieces > 1
    assert found["observation_uuid"].to_list() == [row["observation_uuid"] for row in rows]


@pytest.mark.parametrize(("excerpt", "good", "bad"), [("2022", 32, 0), ("ragged", 48, 2)])
def test_excerpts_of_real_dumps(shared, excerpt, good, bad):
    rows, malformed, _ = read(shared / "dump-excerpts" / excerpt, "observations")
    assert (len(rows), len(malformed)) == (good, bad)
