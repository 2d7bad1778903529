"""One build of observations that each probe one rule."""

import pytest

import divshift
from divshift.config_file import load_config
from divshift.jobs.build import build
from divshift.store import Store
from tests.inputs import observation, photo, uuid_of, write_inputs

KEPT = {
    "inside": ({}, {"region": "A", "region_distance_m": 0, "hfi": 5, "year": 2020, "weekday": 1}),
    "on a border": ({"longitude": -121}, {"region": "A", "region_distance_m": 0}),
    "on a corner": ({"longitude": -122, "latitude": 37}, {"region": "A", "region_distance_m": 0, "hfi": 5}),
    "on a cell's west edge": ({"longitude": -122}, {"hfi": 5}),
    "on NaN": ({"longitude": -120.5}, {"region": "B", "hfi": None}),
    "on nodata": ({"latitude": 36}, {"region": "A", "hfi": None}),
    "at sea": ({"longitude": -122.03}, {"region": "A", "region_distance_m": pytest.approx(2688, abs=3), "hfi": 4}),
    "in the Aleutians": ({"longitude": 179.5, "latitude": 51.5}, {"region": "AK", "hfi": None}),
    "written beyond -180": ({"longitude": -180.5, "latitude": 51.5}, {"region": "AK", "longitude": 179.5}),
    "at sea across 180": (
        {"longitude": -179.99, "latitude": 51.5},
        {"region": "AK", "region_distance_m": pytest.approx(694, abs=2)},
    ),
    "a subspecies": ({"taxon_id": 5}, {"species_id": 10, "species": "Quercus alba", "labelled": True}),
    "a quoted name": ({"taxon_id": 11}, {"species": 'Quercus "Bob\'s"'}),
    "a genus": ({"taxon_id": 20}, {"species_id": None, "labelled": False}),
    "unconfirmed": ({"quality_grade": "needs_id"}, {"species_id": 10, "labelled": False}),
    "anonymous": ({"observer_id": None}, {"observer_observations": None}),
    "on the challenge's last day": ({"observed_on": "2021-05-03"}, {"city_nature_challenge": True}),
}
DROPPED = {
    "grade": {"quality_grade": "casual", "positional_accuracy": None},
    "no_coordinates": {"latitude": None},
    "no_accuracy": {"positional_accuracy": None},
    "inaccurate": {"positional_accuracy": 120},
    "no_date": {"observed_on": None},
    "too_early": {"observed_on": "2018-12-31"},
    "too_recent": {"observed_on": "2024-01-01"},
    "unknown_taxon": {"taxon_id": 12345},
    "other_taxon": {"taxon_id": 99, "longitude": -119.999},
    "malformed": {"latitude": "north"},
}
OUTSIDE = [{"longitude": -119.999}, {"longitude": -122.06}, {"longitude": 20, "quality_grade": "casual"}]


@pytest.fixture(scope="module")
def built(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rules")
    rows = [observation(name, **changes) for name, (changes, _) in KEPT.items()]
    rows += [observation(name, **changes) for name, changes in [*DROPPED.items(), *enumerate(OUTSIDE)]]
    photos = [photo(1, "inside"), photo(1, "a subspecies"), photo(2, "inside"), photo(2, "a quoted name")]
    photos += [photo(3, "a genus"), photo(4, "grade"), photo(5, "on NaN")]
    config = write_inputs(folder, [*rows, observation("inside")], photos)
    build(load_config(config, ["source.max_malformed=0.1"]), Store(folder / "store"))
    return divshift.open(folder / "store")


@pytest.mark.parametrize("name", KEPT)
def test_kept(built, name):
    expected = KEPT[name][1]
    query = f"SELECT {', '.join(expected)} FROM observations WHERE observation_uuid = ?"
    assert built.sql(query, [uuid_of(name)]).to_pylist() == [expected]


def test_each_dropped_row_is_counted_under_the_first_rule_it_fails(built):
    expected = dict.fromkeys(DROPPED, 1) | {
        **dict.fromkeys(["absent", "rejected", "not_wild", "wrong_place"], 0),
        "outside_regions": 3,
        "duplicate": 1,
        "rare_species": 0,
        "kept": len(KEPT),
    }
    assert dict(built.frame("SELECT reason, observations FROM funnel").iter_rows()) == expected


def test_malformed_rows_can_be_listed(built):
    assert built.frame("SELECT line, reason FROM malformed").rows() == [(len(KEPT) + 11, "latitude is not a latitude")]


def test_a_shared_photo_is_kept_once_and_is_in_no_partition_if_its_species_differ(built):
    photos = built.frame("SELECT photo_id, attribution FROM photos ORDER BY 1")
    assert photos.rows() == [(number, "synthetic1") for number in (1, 2, 3, 5)]
    assert built.frame("SELECT photo_id FROM partitions WHERE name = 'random' ORDER BY 1").rows() == [(1,), (5,)]


def test_nan_is_not_modified_land(built):
    assert built.frame("SELECT photo_id FROM partitions WHERE name = 'modified'").rows() == [(1,)]


def test_rare_species_and_duplicates_that_disagree_are_dropped_and_counted(cli, spark, tmp_path):
    def seen(taxon_id, *years, **changes):
        return [
            observation((taxon_id, n, *changes), taxon_id=taxon_id, observed_on=f"{year}-06-01", **changes)
            for n, year in enumerate(years)
        ]

    common = seen(10, 2020, 2020) + seen(5, 2021)  # Its subspecies brings the third observation and the second year.
    rare = seen(11, 2020, 2020, 2020) + seen(11, 2021, quality_grade="needs_id")
    rows = [*common, *rare, *seen(20, 2020), observation("twice"), observation("twice", latitude=36.6)]
    rules = ["--set=filters.min_observations=3", "--set=filters.min_years=2"]
    cli("build", write_inputs(tmp_path, rows), "--store", tmp_path / "store", *rules)
    benchmark = divshift.open(tmp_path / "store")
    funnel = dict(benchmark.frame("SELECT reason, observations FROM funnel WHERE observations > 0").rows())
    assert funnel == {"duplicate": 2, "rare_species": 4, "kept": 4}
    assert benchmark.frame("SELECT species_id, labelled FROM species").rows() == [(10, 3)]
