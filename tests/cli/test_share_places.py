"""A shared folder gives no place away."""

import json

import numpy as np
import polars as pl
import pytest
import shapely

import divshift
from divshift import commands
from divshift.synthetic.layers import write_polygons

pytestmark = pytest.mark.slow
CONFIG = """
source = { dump = "orchid-meadow.csv", keep = ["site"], grade = "research" }
regions = { path = "plots.gpkg", field = "name" }
study = { min_train_photos = 5, min_test_photos = 2 }

[partitions]
random = {}
"*".each = "region"
north.where = "latitude > 46.4321"
spot.where = "latitude BETWEEN 46.0123 AND 46.0456"
"cell_*".each = "concat(floor(latitude * 100), '_', floor(longitude * 100))"
"at_*".each = "site"
blocks.sampler = { name = "blocks", cell_km = 1 }

[biases]
place.pairs = [["random", "north"], ["random", "spot"]]
"""
SECRETS = [
    "orchid-meadow",
    "Meadow",
    "Lady",
    "46.4321",
    "46.0123",
    "cell_4",
    "spot",
    "row:",
    "record:",
    "Ann",
    "host.test",
]


@pytest.fixture(scope="module")
def stores(spark, tmp_path_factory):
    folder, chance = tmp_path_factory.mktemp("orchids"), np.random.default_rng(0)
    places = chance.uniform([46, 7], [47, 8], (30, 2)).round(5)
    places[0] = 46.03456, 7.03456
    latitude, longitude = np.repeat(places, 10, axis=0).T
    rows = pl.DataFrame({"latitude": latitude, "longitude": longitude}).with_row_index("n")
    rows.select(
        "latitude",
        "longitude",
        occurrenceID=pl.when(pl.col("n") % 2 == 0).then(pl.format("Lady-{}-{}", "latitude", "n")),
        scientificName=pl.format("Orchis {}", pl.Series(["alba", "rubra", "nigra"]).gather(np.arange(300) % 3)),
        eventDate=pl.format("2020-06-{}", pl.col("n") % 10 + 10),
        recordedBy=pl.when(pl.col("n") % 5 > 0).then(pl.format("Ann {}", pl.col("n") // 30)),
        site=pl.format("Meadow{}", pl.col("n") // 10),
        image_url=pl.format("https://host.test/{}_{}_{}.jpg", "latitude", "longitude", "n"),
    ).write_csv(folder / "orchid-meadow.csv")
    plots = [shapely.box(7.02, 46.02, 7.05, 46.05), shapely.box(6, 45, 9, 48)]
    write_polygons(folder / "plots.gpkg", plots, "EPSG:4326", name=["Meadow", "Valley"])
    (folder / "build.toml").write_text(CONFIG)
    commands.build(folder / "build.toml", folder / "own")
    commands.study(folder / "own", recipe="frequency")
    commands.share(folder / "shared", folder / "own")
    return divshift.open(folder / "own"), divshift.open(folder / "shared")


def test_no_text_or_id_of_the_original_is_in_it(stores):
    own, shared = stores
    ids = own.frame("SELECT observer_id, outing, ('0x' || md5(observation_uuid)[:15])::BIGINT FROM observations")
    numbers = {*ids.unpivot()["value"].drop_nulls(), *own.frame("SELECT photo_id FROM photos").to_series()}
    assert shared.table("revisits").num_rows > 0
    assert list(shared.release.ranks.glob("*"))
    for path in filter(lambda path: path.is_file(), shared.release.store.root.rglob("*")):
        if path.suffix == ".parquet":
            rows = pl.read_parquet(path)
            assert numbers.isdisjoint(rows.select(pl.col(pl.Int64), _=0).unpivot()["value"]), path
        content = rows.rows() if path.suffix == ".parquet" else path.read_text()
        text = f"{path.relative_to(shared.release.store.root)} {content}"
        assert [secret for secret in SECRETS if secret in text] == [], path


def test_what_places_nothing_stays_and_can_be_used(stores):
    own, shared = stores
    assert set(shared.manifest["partitions"]) == {"random", "north", "Valley"}
    assert shared.frame("SELECT DISTINCT test FROM results").to_series().to_list() == ["north"]
    query = """
        SELECT name, o.split, species, count(*), count(DISTINCT outing), count(DISTINCT observer_id)
        FROM partitions JOIN photos USING (photo_id, observation_uuid) JOIN observations AS o USING (observation_uuid)
        WHERE name IN ('random', 'north') GROUP BY ALL ORDER BY ALL
    """
    assert shared.frame(query).equals(own.frame(query))
    boards = [commands.compare(each.release.store.root, test="north").rows["shifted"] for each in stores]
    assert boards[0].to_list() == pytest.approx(boards[1].to_list())
    assert commands.verify(shared.release.store.root).whole


def test_a_finer_grain_can_be_asked_for(stores, tmp_path):
    shared = commands.share(tmp_path / "shared", stores[0].release.store.root, grain_km=0)
    assert shared.manifest["partitions"] == stores[0].manifest["partitions"]
    assert "46.0123" not in json.dumps(shared.manifest)


def test_the_order_of_its_rows_says_nothing_of_latitude(fresh, tmp_path):
    commands.share(tmp_path / "shared", fresh)
    places = divshift.open(fresh).frame("SELECT observation_uuid, latitude FROM observations")
    for table in ("observations/region=XX-01", "partitions/name=XX-01"):
        (path,) = tmp_path.glob(f"shared/releases/*/{table}/*")
        rows = pl.read_parquet(path, columns=["observation_uuid"]).with_row_index().join(places, on="observation_uuid")
        assert abs(rows.select(pl.corr("index", "latitude", method="spearman")).item()) < 0.2
