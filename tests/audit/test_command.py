import shutil
import tomllib

import geopandas
import numpy as np
import polars as pl
import pytest
import rasterio
import rasterio.features
import shapely
from pyproj import Geod

import divshift
from divshift import commands
from divshift.synthetic.layers import write_polygons
from tests.inputs import write_raster

EXPORTS = ["gbif-simple.csv", "website-export.csv", "website-export-resaved-in-excel.csv"]
NAME = "<b>Reed & Sedge</b>"


@pytest.mark.parametrize("name", EXPORTS)
@pytest.mark.slow
def test_an_export_needs_no_config(name, shared, spark, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DIVSHIFT_STORE", "scheduled")
    printed = cli("audit", shared / "exports" / name).out
    benchmark = divshift.open(tmp_path / f"{name[:-4]}-audit")
    assert not (tmp_path / "scheduled").exists()
    assert "All 400 rows count." in printed
    assert "the study area comes from the records" in (benchmark.release.report / "report.html").read_text()
    coarse = benchmark.release.audit.facts["records"]["coarse"]
    assert benchmark.frame("SELECT sum(records)::INT FROM cells").item() == 400 - coarse < 400
    assert benchmark.frame("SELECT sum(records)::INT FROM shares WHERE kind = 'weekday'").item() == 400
    if name.startswith("gbif"):
        theirs = pl.read_csv(shared / "exports" / name, separator="\t", columns=["datasetKey"])["datasetKey"]
        assert dict(benchmark.frame("FROM datasets").rows()) == dict(theirs.value_counts().rows())
        assert theirs[0] in benchmark.release.document("card").read_text()


@pytest.fixture(scope="module")
def island(spark, tmp_path_factory):
    """Synthetic records on both sides of 180 degrees. Visits fall by a factor of e every 2 km from one road."""
    folder, random = tmp_path_factory.mktemp("island"), np.random.default_rng(0)
    east, north = random.uniform(179.8, 180.2, 9000), random.uniform(-17.1, -16.9, 9000)
    rows = pl.DataFrame({"lon": (east + 180) % 360 - 180, "lat": north, "id": range(9000)}).with_columns(
        scientific_name=pl.format("Carex {}", pl.Series(random.choice(["alba", "nigra", "flava"], 9000))),
        date=pl.Series(np.datetime64("2020-01-01") + random.integers(731, size=9000)),
        observer=pl.format("observer{}", pl.Series(random.integers(400, size=9000))),
        positional_accuracy=pl.when(pl.col("id") % 10 == 0).then(30_000).otherwise(10),
        **{"Habitat type": pl.lit("bog")},
    )
    rows.filter(random.random(9000) < np.exp(-abs(north + 17) * 110_670 / 2000)).write_csv(folder / "records.csv")
    halves = [shapely.box(179.8, -17.1, 180, -16.9), shapely.box(-180, -17.1, -179.8, -16.9)]
    write_polygons(folder / "park.gpkg", halves, "EPSG:4326", code=[1, 2], Name=["West", NAME])
    geopandas.GeoSeries([shapely.LineString([(179.7, -17), (-179.7, -17)])], crs=4326).to_file(folder / "road.geojson")
    for year, value in ((2020, 1), (2021, 2)):
        write_raster(folder / f"cover_{year}.tif", np.full((2, 2), value, "uint8"), west=179, north=-16)
    layers = {"road": folder / "road.geojson", "cover": folder / "cover_{year}.tif"}
    overrides = [
        'source.keep=["habitat TYPE"]',
        "layers.cover.labels.2=Burnt",
        "audit.points=20000",
        "spark.a.secret=x",
        "source.grade=research",
    ]
    return commands.audit(folder / "records.csv", folder / "store", folder / "park.gpkg", layers, overrides=overrides)


def test_a_planted_pull_is_the_only_finding(island):
    (road,) = island.benchmark.frame("FROM effort WHERE significant").rows(named=True)
    far, near = (float(road[key][:-2].replace(",", "")) for key in ("value", "reference"))
    assert road["low"] < np.exp((near - far) / 2000) < road["high"] < 0.1
    assert island.benchmark.frame("SELECT DISTINCT name FROM shares WHERE significant").rows() == [("road",)]
    assert "Effort follows road." in dict(island.findings)
    assert island.benchmark.frame("SELECT min(abs(latitude + 17)) FROM gaps WHERE rank <= 3").item() > 0.07


def test_obscured_records_count_only_where_their_place_allows(island):
    counted = dict(island.benchmark.frame("SELECT name, sum(records)::INT FROM shares GROUP BY 1").rows())
    rows, precise = island.benchmark.frame("SELECT count(*), count_if(positional_accuracy < 99) FROM observations").row(
        0
    )
    assert (counted["year"], counted["cover"], counted["road"]) == (rows, rows, precise)


def test_the_background_has_the_layers_of_the_observations(island):
    query = "SELECT DISTINCT year, cover FROM {} ORDER BY 1"
    for table in ("observations", "background"):
        assert island.benchmark.frame(query.format(table)).rows() == [(2020, 1), (2021, 2)]
    assert island.benchmark.frame("SELECT value FROM shares WHERE name = 'cover'")["value"].to_list() == ["1", "Burnt"]
    assert island.benchmark.frame("SELECT DISTINCT habitat_type FROM observations").item() == "bog"
    group = island.benchmark.frame("FROM target_group SEMI JOIN observations USING (longitude, latitude, road)")
    assert len(group) == len(island.benchmark.table("target_group")) > 1000


def test_cells_open_in_a_gis(island):
    cells = geopandas.read_parquet(island.folder / "cells" / "cells.parquet")
    geod, side = Geod(ellps="WGS84"), island.benchmark.release.audit.facts["cell_m"]
    assert [geod.geometry_area_perimeter(each)[0] for each in cells.geometry] == pytest.approx(
        [side**2] * len(cells), rel=1e-3
    )
    assert cells["area_km2"].sum() == pytest.approx(
        geod.geometry_area_perimeter(shapely.box(0, -17.1, 0.4, -16.9))[0] / 1e6, rel=0.01
    )
    assert (cells["visits"] == 0).any()
    middles = geopandas.points_from_xy(cells["longitude"], cells["latitude"], crs=4326)
    for file, band in (("cells.tif", "visits"), ("effort.tif", "effort")):
        with rasterio.open(island.folder / file) as raster:
            places = shapely.get_coordinates(middles.to_crs(raster.crs))
            found = [each[raster.descriptions.index(band)] for each in raster.sample(places)]
        assert found == pytest.approx(cells[band].to_list())
    assert np.average(cells["effort"], weights=cells["area_km2"]) == pytest.approx(1, abs=0.01)


def test_the_written_config_builds_the_same_release(island, cli):
    written, store = tomllib.loads(island.config.read_text()), island.config.parent
    assert (written["regions"]["field"], written["layers"]["road"]["distance"]) == ("Name", True)
    assert "spark" not in written
    report = island.report.read_text()
    assert "Nothing has changed" in cli("build", island.config, "--store", store).err
    assert "&lt;b&gt;Reed" in report
    assert NAME not in report
    assert "No model has been scored" in commands.study(store, labels_only=True).report.read_text()


@pytest.mark.slow
def test_other_settings_make_another_audit_and_every_engine_follows(island, spark, cli, tmp_path):
    store = shutil.copytree(island.config.parent, tmp_path / "store")
    coarse = commands.audit(store=store, overrides=["audit.cell_km=5"])
    assert coarse.folder.name != island.folder.name
    assert (store / "catalog/cells/symlink.txt").read_text().startswith(str(coarse.folder))
    session = spark.newSession()
    for statement in commands.definitions(store, "spark"):
        session.sql(statement)
    for table in ("cells", "background"):
        assert session.table(table).count() == len(coarse.benchmark.table(table))
    assert commands.audit(store=store).folder.name == island.folder.name
    (coarse.folder / "cells.tif").write_bytes(b"torn")
    assert "cells.tif" in cli("verify", "--store", store, code=1).out


@pytest.mark.slow
def test_a_release_whose_layers_have_gone_is_audited_without_them(island, tmp_path):
    store, road = (
        shutil.copytree(island.config.parent, tmp_path / "store"),
        island.config.parent.parent / "road.geojson",
    )
    text = road.read_text()
    try:
        road.write_text(text.replace("-17.0", "-16.95"))
        audited = commands.audit(store=store)
    finally:
        road.write_text(text)
    assert "It could not use road" in audited.findings[0][1]
    assert not len(audited.benchmark.frame("FROM shares WHERE name = 'road'"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "nothing to audit"),
        (["{folder}/records.csv", "--layer=road"], "NAME=PATH"),
        (["{folder}/records.csv", "--layer=road={folder}/lost.shp"], "no such file"),
        (["{folder}/records.csv", "--boundary={folder}/road.geojson"], "holds no polygons"),
        (["{folder}/records.csv", '--set=source.keep=["private_latitude"]'], "never read"),
        (["{folder}/records.csv", '--set=source.keep=["habitat"]'], "Did you mean Habitat type?"),
        (["--store={folder}/store", "--boundary=park.gpkg"], "has its own"),
        (["--store={folder}/store", "--set=audit.cell_km=0.001"], "Ask for larger ones"),
    ],
)
def test_mistakes_are_named(arguments, message, island, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = island.config.parent.parent
    assert message in cli("audit", *(each.format(folder=folder) for each in arguments), code=2).err
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_area_shares_agree_with_geopandas_and_rasterio(pacific, shared, tmp_path):
    benchmark = commands.audit(store=shutil.copytree(pacific, tmp_path / "store")).benchmark
    states = geopandas.read_file(benchmark.manifest["config"]["regions"]["path"]).set_index("iso_3166_2")
    states = states.loc[benchmark.manifest["config"]["regions"]["keep"]]
    areas = states.to_crs("EPSG:6933").area
    ours = dict(benchmark.frame("SELECT value, available FROM shares WHERE kind = 'region'").rows())
    assert ours == pytest.approx((areas / areas.sum()).to_dict(), abs=0.002)

    with rasterio.open(shared / "layers/footprint/standin_mollweide.tif") as raster:  # Its cells are of equal area.
        california = states.loc[["US-CA"]].segmentize(0.1).to_crs(raster.crs)
        outside = rasterio.features.geometry_mask(california, raster.shape, raster.transform)
        footprint = raster.read(1, masked=True)[~outside].compressed()
    query = "SELECT available, share, significant FROM shares WHERE value = 'modified' AND region = 'US-CA'"
    recorded = benchmark.frame("SELECT avg((hfi >= 4)::INT) FROM observations WHERE region = 'US-CA'").item()
    assert benchmark.frame(query).row(0) == (pytest.approx((footprint >= 4).mean(), abs=0.01), recorded, True)

    zones = geopandas.read_file(shared / "layers/ecoregions/ca_eco_l3.shp").dissolve("NA_L2CODE").area
    ours = dict(benchmark.frame("SELECT value, available FROM shares WHERE name = 'l2_ecoregion'").rows())
    assert ours == pytest.approx((zones / zones.sum()).to_dict(), abs=0.01)


@pytest.mark.slow
def test_records_at_one_spot_and_a_stray(spark, tmp_path):
    rows = pl.DataFrame({"id": range(100), "lat": [50.0] * 99 + [-50.0], "lon": 8.0, "species": "Poa annua"})
    rows.write_csv(tmp_path / "plot.csv")
    audited = commands.audit(tmp_path / "plot.csv", tmp_path / "store")
    assert audited.benchmark.frame("SELECT records FROM cells").rows() == [(99,)]
    assert "leaves out 1 with no place, or far from the others" in audited.findings[0][1]
