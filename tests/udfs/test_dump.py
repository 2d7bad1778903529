import gzip

import polars as pl
import pytest
from upath import UPath

from divshift import InputError
from divshift.config import SourceConfig
from divshift.io import streams
from divshift.synthetic.dump import write_archive
from divshift.udfs.sources.dump import pieces as dump
from tests.inputs import observation, write_inputs
from tests.scanning import scan


def read(folder, table):
    pieces = [piece for piece in dump.find_pieces(UPath(folder)) if piece.table == table]
    parsed = [
        each.reader.parse(block)
        for piece in pieces
        for each in dump.open_tables(piece, SourceConfig(dump="", photos=""), [])
        for block in each.blocks
    ]
    return pl.concat(block.rows for block in parsed), pl.concat(block.malformed for block in parsed), len(pieces)


@pytest.mark.parametrize(("stride", "ending"), [(37, ""), (91, ".gz"), (1000, "")])
def test_pieces_of_plain_text_hold_each_row_once(stride, ending, tmp_path, monkeypatch):
    rows, packed = [observation(number) for number in range(40)], tmp_path / "dump/observations.csv.gz"
    write_inputs(tmp_path, rows)
    text = gzip.decompress(packed.read_bytes())
    packed.unlink()
    packed.with_suffix(ending).write_bytes(text)
    monkeypatch.setattr(dump, "PLAIN_PIECE_BYTES", stride)
    found, _, pieces = read(tmp_path / "dump", "observations")
    assert pieces > 1
    assert found["observation_uuid"].to_list() == [row["observation_uuid"] for row in rows]


@pytest.mark.parametrize(("excerpt", "good", "bad"), [("2022", 32, 0), ("ragged", 48, 2)])
def test_excerpts_of_real_dumps(shared, excerpt, good, bad):
    rows, malformed, _ = read(shared / "dump-excerpts" / excerpt, "observations")
    assert (len(rows), len(malformed)) == (good, bad)


@pytest.mark.parametrize("archived", [False, True])
def test_a_dump_that_is_cut_short_far_from_its_start_says_so(archived, tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "CHUNK_BYTES", 1000)
    write_inputs(tmp_path, [observation(number) for number in range(3000)])
    given, cut = tmp_path / "dump", tmp_path / "dump/observations.csv.gz"
    if archived:
        write_archive(given, given := (cut := tmp_path / "dump.tar.gz"))
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size // 2])
    with pytest.raises(InputError, match=f"{cut.name}: the file is cut short"):
        scan(given, tmp_path)


@pytest.mark.parametrize("name", ["dump.tar.gz", "dump.tgz"])
def test_an_archive_that_was_unzipped_and_kept_its_name_is_read(name, tmp_path):
    write_inputs(tmp_path, [observation(number) for number in range(40)])
    archive = tmp_path / name
    write_archive(tmp_path / "dump", archive)
    archive.write_bytes(gzip.decompress(archive.read_bytes()))
    [piece] = dump.find_pieces(UPath(archive))
    tables = dump.open_tables(piece, SourceConfig(dump="", photos=""), [])
    rows = {table.name: sum(len(table.reader.parse(block).rows) for block in table.blocks) for table in tables}
    assert rows.keys() == dump.TABLES.keys()
    assert rows["observations"] == 40
