import geopandas
import numpy as np
import polars as pl
import pytest
import shapely
from pyproj import Geod
from scipy.spatial.distance import cdist

from divshift.config import LayerConfig
from divshift.earth.space import in_space
from divshift.earth.thinning import thinned
from divshift.errors import InputError
from divshift.udfs.layers.layers import open_layers, with_values
from tests.inputs import write_raster

GEOD = Geod(ellps="WGS84")


def values(path, places, years=None, **keys):
    rows = pl.DataFrame(np.array(places, float), ["longitude", "latitude"], orient="row")
    rows = rows if years is None else rows.with_columns(year=pl.Series(years))
    return with_values(rows, open_layers("it", LayerConfig(path=str(path), **keys)))["it"].to_numpy()


def metres(place, others):
    return GEOD.inv(*np.broadcast_to(place, others.shape).T, *others.T)[2]


def wrapped(places):
    return np.column_stack([(places[:, 0] + 180) % 360 - 180, places[:, 1]])


@pytest.mark.parametrize(
    ("centre", "crs"), [((180, 52), 4326), ((180, 52), 3832), ((-122, 37), 3310), ((20, 88), 4326)]
)
def test_distances_to_lines_agree_with_geod(centre, crs, tmp_path):
    random = np.random.default_rng(0)
    corners = centre + random.normal(0, 0.05, (40, 1, 2)) + random.normal(0, 0.01, (40, 3, 2))
    lines = geopandas.GeoSeries(shapely.linestrings(wrapped(corners.reshape(-1, 2)).reshape(40, 3, 2)), crs=4326)
    lines.to_crs(crs).to_file(tmp_path / "roads.gpkg")
    along = shapely.get_coordinates(shapely.segmentize(shapely.linestrings(corners), 1e-4))
    places = wrapped(centre + random.normal(0, 1, (30, 2)) * np.geomspace(0.02, 20, 30)[:, None]).clip(
        [-180, -90], [180, 90]
    )
    expected = [metres(place, along).min() for place in places]
    assert values(tmp_path / "roads.gpkg", places, distance=True) == pytest.approx(expected, rel=0.01, abs=3)


def test_distances_to_points_and_polygons(tmp_path):
    lake = shapely.Polygon(shapely.box(10, 10, 12, 12).exterior, [shapely.box(10.5, 10.5, 11.5, 11.5).exterior])
    shapes = geopandas.GeoSeries([shapely.MultiPoint([(179.99, 0), (0, 0)]), lake, None, shapely.Point()], crs=4326)
    shapes.to_frame("geometry").to_parquet(tmp_path / "mixed.parquet")
    places, nearest = [(-179.99, 0), (10.2, 11), (11.4, 11), (-60, -40)], [(179.99, 0), (10.2, 11), (11.5, 11), (0, 0)]
    expected = GEOD.inv(*np.transpose(places), *np.transpose(nearest))[2]
    assert values(tmp_path / "mixed.parquet", places, distance=True) == pytest.approx(expected, rel=0.002)


def test_each_point_takes_its_own_years_raster(tmp_path):
    for year in (2019, 2021):
        (tmp_path / str(year)).mkdir()
        write_raster(tmp_path / str(year) / f"fire_{year}.tif", np.full((3, 3), year - 2000, "float32"))
    path, places = tmp_path / "{year}" / "fire_{year}.tif", [(-122, 37)] * 4
    np.testing.assert_equal(values(path, places, [2021, 2020, None, 2019]), [21, np.nan, np.nan, 19])
    assert values(path, places[:1]) == [21]
    with pytest.raises(InputError, match="no file has a year"):
        values(tmp_path / "{year}.tif", places)


@pytest.mark.parametrize("classes", [True, False])
@pytest.mark.parametrize("crs", ["EPSG:4326", "ESRI:54009"])
def test_a_buffer_agrees_with_the_cells_within_reach(crs, classes, tmp_path):
    random, goes_round = np.random.default_rng(1), crs == "EPSG:4326"
    cells = random.integers(0, 5, (40, 720 if goes_round else 60)).astype("int16")
    west, north, side = (-180, 70, 0.5) if goes_round else (-10_000_000, 6_000_000, 30_000)
    path = write_raster(tmp_path / "cover.tif", cells, west, north, side, crs, nodata=0)
    rows, columns = np.indices(cells.shape).reshape(2, -1) + 0.5
    middles = geopandas.points_from_xy(west + columns * side, north - rows * side, crs=crs).to_crs(4326)
    middles = shapely.get_coordinates(middles)
    chosen = np.flatnonzero(np.isin(columns, [0.5, 1.5, 30.5, cells.shape[1] - 0.5]))[::5]
    places, found = middles[chosen] + random.normal(0, 0.01, (len(chosen), 2)), []
    for place, value in zip(places, values(path, places, buffer_m=100_000, classes=classes), strict=True):
        away = metres(place, middles)
        # A cell right at the rim may fall on either side.
        if not (abs(away - 100_000) < 2000).any():
            near = cells.ravel()[(away < 100_000) & (cells.ravel() > 0)]
            found.append(value == pytest.approx(np.bincount(near).argmax() if classes else near.mean()))
    assert len(found) > 4
    assert all(found)


def test_a_buffer_refuses_what_is_ambiguous_or_too_wide(tmp_path):
    path = write_raster(tmp_path / "cover.tif", np.array([[1, 1, 4]], "uint8"), cell=0.001)
    with pytest.raises(InputError, match="classes or amounts"):
        values(path, [(-122.9985, 37.9995)], buffer_m=100)
    with pytest.raises(InputError, match="over 500 cells"):
        values(path, [(-122.9985, 37.9995)], buffer_m=100_000)
    assert values(path, [(-122.9985, 37.9995)], buffer_m=100, labels={"1": "Fen"}) == [1]
    assert values(path, [(-122.9971, 37.9991)], buffer_m=1, classes=False) == [4]


@pytest.mark.parametrize("name", ["2020.tif", "{year}.tif"])
def test_labels_that_turn_a_mean_into_a_class_rename_what_is_stored(name, tmp_path):
    write_raster(tmp_path / "2020.tif", np.array([[1, 1, 4]], "float32"), cell=0.001)
    found, named = [], []
    for labels in ({}, {"1": "Fen"}, {"1": "Marsh"}):
        found += list(values(tmp_path / name, [(-122.9985, 37.9995)], [2020], buffer_m=100, labels=labels))
        (layer,) = open_layers("it", LayerConfig(path=str(tmp_path / name), buffer_m=100, labels=labels))
        named.append(layer.contents([]))
    assert found == [2, 1, 1]
    assert named[0] != named[1] == named[2]


@pytest.mark.parametrize("least", [1, 300, 20_000])
def test_thinning_equals_taking_each_observation_in_turn(least):
    random = np.random.default_rng(least)
    places = wrapped(np.round(random.normal((180, 60), 0.02, (900, 2)), 3))
    rows = pl.DataFrame(places, ["longitude", "latitude"]).with_columns(
        species_id=random.integers(3, size=900), draw=random.permutation(900)
    )
    ordered, kept = rows.sort("draw"), []
    species, apart = ordered["species_id"].to_numpy(), cdist(*[in_space(ordered["longitude"], ordered["latitude"])] * 2)
    for row in range(900):
        kept += [] if any(species[other] == species[row] and apart[row, other] < least for other in kept) else [row]
    assert sorted(thinned(pl.concat([rows, rows]), "draw", least)["draw"]) == sorted(kept * 2)
    assert len(kept) < 900
