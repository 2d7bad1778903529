"""The preset's own quotas, on a synthetic dump that is large enough to fill them."""

import pytest

import divshift
from divshift.config_file import load_config
from divshift.jobs.build import build
from divshift.store import Store
from divshift.synthetic import World, generate

pytestmark = pytest.mark.slow
QUOTAS = {
    "imagenet": {"train": 1300, "validation": 50, "test": 100},
    "inat2021": {"train": 300, "validation": 10, "test": 50},
    "inat2021_mini": {"train": 50, "validation": 10, "test": 50},
    "taxonomic_balanced": {"train": 300},
}


@pytest.fixture(scope="module")
def built(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("baselines")
    config = generate(World(observations=40_000, species=6), folder, photos=False)
    build(load_config(config, ['filters.licenses=["cc-by-nc", "CC0"]']), Store(folder / "store"))
    return divshift.open(folder / "store")


@pytest.mark.parametrize("name", QUOTAS)
def test_quotas_are_met_exactly(built, name):
    counts = built.frame(
        "SELECT split, count(*) AS n FROM partitions WHERE name = ? GROUP BY split, species_id", [name]
    )
    for split, quota in QUOTAS[name].items():
        assert counts.filter(split=split)["n"].to_list() == [quota] * 6


def test_no_observation_crosses_splits(built):
    assert (
        built.frame("SELECT count(DISTINCT split) AS n FROM partitions GROUP BY name, observation_uuid")["n"].max() == 1
    )


def test_inat2021_splits_by_date_and_takes_one_photo_an_observation(built):
    query = """
        SELECT bool_and((p.split = 'test') = (observed_on BETWEEN '2019-09-25' AND '2020-09-25')),
            count(*) = count(DISTINCT observation_uuid),
            count(DISTINCT (p.species_id, observer_id)) FILTER (p.split = 'test') = 6 * 50
        FROM partitions AS p JOIN observations USING (observation_uuid) WHERE name = 'inat2021'
    """
    assert built.frame(query).rows() == [(True, True, True)]


def test_mini_is_part_of_inat2021(built):
    part = "SELECT photo_id, split FROM partitions WHERE name = ?"
    assert built.frame(f"{part} EXCEPT {part}", ["inat2021_mini", "inat2021"]).is_empty()


def test_neighbours_share_a_block(built):
    query = """
        WITH points AS (
            SELECT DISTINCT name, p.split, round(latitude, 2) AS y, round(longitude, 2) AS x
            FROM partitions AS p JOIN observations USING (observation_uuid)
        )
        SELECT count(*) > 1 AS mixed FROM points WHERE name = ? GROUP BY x, y
    """
    blocks, random = (built.frame(query, [name])["mixed"].mean() for name in ("spatial_blocks", "random"))
    assert blocks < random / 10


def test_a_licence_filter_counts_what_it_drops(built):
    assert sorted(built.frame("SELECT DISTINCT license FROM photos").to_series()) == ["CC-BY-NC", "CC0"]
    fates = built.manifest["photo_funnel"]
    assert fates["license"] > 0
    assert sum(fates.values()) == built.manifest["input_rows"]["photos"]
