import shutil

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyproj import Geod

import divshift
from divshift.photos.checksums import SCHEMA, read_checksums, with_copies
from divshift.stats.twins import unseen
from tests.simulation import STUDY

EARTH = Geod(ellps="WGS84")


@given(st.integers(0, 10_000), st.sampled_from([(-122, 37), (179.9999, 52), (10, 89.9)]))
def test_twins_agree_with_brute_force(seed, centre):
    random, count = np.random.default_rng(seed), 60
    longitude, latitude, _ = EARTH.fwd(*np.tile(centre, (count, 1)).T, *random.uniform(0, (360, 80), (count, 2)).T)
    photos = pl.DataFrame({"photo_id": range(count), "longitude": longitude, "latitude": latitude}).with_columns(
        observation="photo_id",
        observer_id=pl.Series(random.integers(0, 3, count)).replace(0, None),
        species_id=random.integers(0, 2, count),
    )
    test, learnt = photos[:30], photos[28:]
    copies = pl.DataFrame([(0, 7), (40, 7), (1, 8), (2, 8)], SCHEMA, orient="row")

    def is_revisit(row):
        same = learnt.filter(pl.col("observer_id") == pl.lit(row["observer_id"]), species_id=row["species_id"])
        places = same.select("longitude", "latitude").rows()
        return any(EARTH.inv(row["longitude"], row["latitude"], *place)[2] <= 25 for place in places)

    expected = [row["photo_id"] for row in test[1:28].iter_rows(named=True) if not is_revisit(row)]
    found = unseen(test, learnt, copies, STUDY)
    assert found.photos["photo_id"].to_list() == expected
    assert (found.left_out, found.copies, found.revisits) == (30 - len(expected), 1, 27 - len(expected))


@pytest.mark.slow
def test_revisits_do_not_pass_for_a_shift_on_pacific(pacific, cli, tmp_path):
    copy = shutil.copytree(pacific, tmp_path / "store")
    cli("study", "sociopolitical", "--labels-only", "--store", copy)
    query = """
        SELECT round(in_domain_revisits / (SELECT count(*) FROM partitions WHERE name = train AND split = 'test'), 1),
            revisits
        FROM results WHERE train = 'CA-BC' AND test = 'US-CA' AND metric IS NULL
    """
    assert divshift.open(copy).frame(query).row(0) == (0.2, 0)


@pytest.mark.slow
def test_the_same_bytes_are_found_on_redwoods_with_or_without_their_checksums(redwoods, cli, tmp_path):
    benchmark = divshift.open(shutil.copytree(redwoods, tmp_path / "store"))
    copies = with_copies(read_checksums(benchmark.release.store, "small")).sort("photo_id")
    assert copies.filter(pl.col("photo_id").is_in([467958532, 467991808]))["checksum"].unique_counts().to_list() == [2]
    shutil.rmtree(tmp_path / "store/cache/checksums")
    assert with_copies(read_checksums(benchmark.release.store, "small")).sort("photo_id").equals(copies)

    perfect = benchmark.frame("SELECT photo_id, species_id AS prediction FROM photos")
    perfect.write_csv(tmp_path / "perfect.csv")
    cli("score", tmp_path / "perfect.csv", "--train=random", "--store", tmp_path / "store")
    tested = benchmark.frame("SELECT count(*) FROM partitions WHERE name = 'random' AND split = 'test'").item()
    query = "SELECT DISTINCT copies, in_domain_copies, photos + left_out FROM results WHERE recipe = 'perfect.csv'"
    assert benchmark.frame(query).row(0) == (1, 1, tested)
