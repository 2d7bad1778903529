import shutil
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from upath import UPath

import divshift
from divshift.io import files, seal
from divshift.store import own_files
from tests.inputs import assert_same_tables, says, snapshot, streamed


def flip_a_bit(path, share=0.5):
    content = bytearray(path.read_bytes())
    content[int(len(content) * share)] ^= 1
    path.write_bytes(content)


def cut_short(path):
    path.write_bytes(path.read_bytes()[:1000])


@given(st.lists(st.text(), max_size=20), st.floats(0, 0.999))
def test_no_changed_file_passes_as_intact(tmp_path_factory, words, share):
    path = UPath(tmp_path_factory.mktemp("seal"), "file.parquet")
    files.write_parquet(path, rows := pl.DataFrame({"word": [*words, seal.BLANK[seal.KEY]]}))
    assert seal.is_intact(path.read_bytes())
    assert files.read_parquet(path).equals(rows)
    flip_a_bit(path, share)
    assert not seal.is_intact(path.read_bytes())


def test_damage_gets_one_line_and_is_repaired(operator, october):
    store, before = operator.store, snapshot(operator.store)
    assert operator.run("verify").out.endswith("and 0 were damaged or missing.\n")
    assert snapshot(store) == before

    photos, shards = sorted(store.glob("photos/small/*")), sorted(store.glob("cache/shards/*/small/*/shards/*"))
    cut_short(photos[0])
    assert operator.states(code=2)["photos"] == "damaged"
    for refused in (operator.refresh(code=2), operator.run("photos", code=2)):
        assert f"{photos[0].name}: the file is damaged" in refused.err.splitlines()[-1]
    (store / "current.json").write_text("")
    assert "verify --repair" in operator.refresh(code=2).err
    assert operator.states(code=2)["store"] == "damaged"
    flip_a_bit(shards[0])
    shards[1].unlink()
    flip_a_bit(next(store.glob("cache/scans/*/photos/*")))
    assert says(operator.run("verify", code=1).out, "5 were damaged or missing")

    operator.run("verify", "--repair")
    operator.run("verify")
    assert streamed(divshift.open(store)) == streamed(divshift.open(october.folder / "store"))
    operator.refresh()
    assert operator.states(code=0)["photos"] == "done"


def test_a_shard_is_packed_again_without_the_source(operator, october):
    operator.server.requests.clear()
    flip_a_bit(next(operator.store.glob("cache/shards/*/small/*/shards/*")))
    assert "packed again" in operator.run("verify", "--repair").out
    flip_a_bit(next(operator.store.glob("cache/shards/*/small/*/index/*.parquet")))
    assert "made again" in operator.run("verify", "--repair").out
    assert streamed(divshift.open(operator.store)) == streamed(divshift.open(october.folder / "store"))
    assert not operator.server.requests


@pytest.mark.slow
def test_a_damaged_release_is_not_reused(operator, october):
    shutil.rmtree(next(operator.store.glob("releases/*/observations/*")))
    assert "of its" in operator.run("verify", "--repair", code=1).out
    operator.refresh()
    assert operator.current() != operator.first
    assert_same_tables(operator.store, october.folder / "store")
    operator.run("prune", "--keep=2")
    operator.run("verify")


@pytest.mark.slow
def test_a_marker_follows_its_files_to_the_disk(operator, monkeypatch):
    synced, sync, write_json = set(), files._sync, files.write_json
    markers = []

    def watched(path, value):
        if path.name in ("manifest.json", "done.json", "counts.json"):
            markers.append(path.name)
            assert {each.path for each in own_files.parquet_files(path.parent)} <= synced
        write_json(path, value)

    monkeypatch.setattr(files, "_sync", lambda path: (sync(path), synced.add(str(path))))
    monkeypatch.setattr(files, "write_json", watched)
    operator.new_dump(20261127)
    operator.refresh()
    assert markers == ["counts.json", "manifest.json", "done.json"]


@pytest.mark.parametrize("reader", ["petastorm", "arrow"])
@pytest.mark.parametrize("spoil", [cut_short, Path.unlink])
def test_training_names_a_damaged_shard(reader, spoil, operator):
    for shard in operator.store.glob("cache/shards/*/small/*/shards/*"):
        spoil(shard)
    refusal = operator.run("train", "random", "--frozen", f"--set=training.reader={reader}", code=2)
    assert "verify --repair" in refusal.err
