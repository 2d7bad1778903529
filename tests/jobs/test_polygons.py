"""Synthetic polygons through a whole build, against Shapely in their own CRS."""

import datetime
import zipfile

import geopandas
import numpy as np
import polars as pl
import pytest
import shapely
from pyproj import CRS, Geod, Transformer

import divshift
from divshift import commands
from divshift.config_file import load_config
from divshift.synthetic.layers import write_polygons
from tests.inputs import observation, uuid_of, write_inputs, write_raster

PROJECTIONS = [
    *("EPSG:4326", "EPSG:4267", "EPSG:3857", "EPSG:3832", "EPSG:5070", "EPSG:3338", "EPSG:2227", "EPSG:32660"),
    *(
        "EPSG:3995",
        "EPSG:3031",
        "EPSG:9311",
        "ESRI:54009",
        "ESRI:54030",
        "ESRI:54052",
        "+proj=ortho +lat_0=50 +lon_0=170",
    ),
]
HARD_PLACES = [(179.9, 52), (-179.9, -17), (0, 89), (100, -89), (-30, 10), (-40, 40), (-122, 38)]


def random_polygons(random, crs, centres):
    """Stars with holes, from a town's size to a continent's. Some run off the projection's map."""
    x, y = Transformer.from_crs(4326, crs, always_xy=True).transform(*centres.T)
    unit = 1 / 111_000 if CRS(crs).is_geographic else 1 / CRS(crs).axis_info[0].unit_conversion_factor
    polygons = []
    for centre in np.column_stack([x, y])[np.isfinite(x)]:
        corners, size = random.choice([5, 400]), 10 ** random.uniform(4.5, 6.3) * unit
        angles = np.linspace(0, 2 * np.pi, corners, endpoint=False)
        star = centre + np.column_stack([np.cos(angles), np.sin(angles)]) * random.uniform(0.5, 1, (corners, 1)) * size
        polygons.append(shapely.Polygon(star).difference(shapely.Point(centre).buffer(size / 9)))
    return polygons


@pytest.mark.slow
def test_any_polygon_in_any_crs_gives_what_a_test_in_that_crs_gives(cli, spark, tmp_path):
    random = np.random.default_rng(0)
    centres = np.vstack([HARD_PLACES, random.uniform((-180, -80), (180, 80), (25, 2))])
    around = np.repeat(centres, 150, axis=0)
    moves = random.uniform(0, 360, len(around)), 10 ** random.uniform(4, 6.3, len(around))
    longitudes, latitudes, _ = Geod(ellps="WGS84").fwd(*around.T, *moves)
    layers, expected = "", {}
    for number, crs in enumerate(PROJECTIONS):
        polygons = random_polygons(random, crs, centres)
        others = [shapely.Point(0, 0), None, shapely.GeometryCollection([shapely.MultiPolygon(polygons[-1:])])]
        shapes = geopandas.GeoDataFrame({"n": range(len(polygons) + 3)}, geometry=[*polygons, *others], crs=crs)
        shapes.to_file(tmp_path / f"p{number}.gpkg")
        layers += f'layers.p{number} = {{ path = "p{number}.gpkg", field = "n" }}\n'
        x, y = Transformer.from_crs(4326, crs, always_xy=True).transform(longitudes, latitudes)
        turns = (0, 360, -360) if CRS(crs).is_geographic else (0,)
        inside = np.any([[shapely.intersects_xy(each, x + turn, y) for each in polygons] for turn in turns], axis=0)
        expected[f"p{number}"] = [int(holders.argmax()) if holders.any() else None for holders in inside.T]
    rows = [observation(n, *place, observer_id=n) for n, place in enumerate(zip(longitudes, latitudes, strict=True))]
    config = write_inputs(tmp_path, rows, config=layers)
    write_raster(tmp_path / "hfi.tif", [[1.0]], west=-180, north=90, cell=360)
    write_polygons(tmp_path / "world.gpkg", [shapely.box(-180, -90, 180, 90)], "EPSG:4326", name=["A"])
    world = [f"--set=regions.path={tmp_path}/world.gpkg", "--set=regions.field=name", '--set=regions.keep=["A"]']

    cli("build", config, "--store", tmp_path / "store", *world)
    found = divshift.open(tmp_path / "store").frame(
        f"SELECT {', '.join(expected)} FROM observations ORDER BY observer_id"
    )
    for crs, (name, values) in zip(PROJECTIONS, expected.items(), strict=True):
        assert 300 < values.count(None) < len(values) - 300, crs
        assert found[name].to_list() == values, crs

    # The same as the study area, whose cover must lose none of its points.
    for number in (8, 11):
        holders = sorted({each for each in expected[f"p{number}"] if each is not None})[::2]
        area = [f"regions.path={tmp_path}/p{number}.gpkg", "regions.field=n", f"regions.keep={holders}"]
        only = [f"layers.p{each}=false" for each in range(len(PROJECTIONS))]
        cli("build", config, "--store", tmp_path / "store", *(f"--set={each}" for each in (*area, *only)))
        kept = divshift.open(tmp_path / "store").frame("SELECT observer_id FROM observations ORDER BY 1").to_series()
        assert kept.to_list() == [n for n, holder in enumerate(expected[f"p{number}"]) if holder in holders]


@pytest.fixture(scope="module")
def parks(spark, tmp_path_factory):
    """Two parks, with a point in each and one 2 km outside the first."""
    folder = tmp_path_factory.mktemp("parks")
    fields = {"code": ["007", None], "number": [2**60 + 1, None], "open": [True, None]}
    attributes = pl.DataFrame(fields | {"since": [datetime.date(1890, 1, 2), None]}).to_pandas(
        use_pyarrow_extension_array=True
    )
    boxes = [shapely.box(-121.9, 36.1, -121.8, 36.2), shapely.box(-121.5, 36.1, -121.4, 36.2)]
    shapes = geopandas.GeoDataFrame(attributes, geometry=boxes, crs=4326).to_crs(5070)
    shapes.to_parquet(folder / "parks.parquet")
    shapes.to_file(folder / "parks.gpkg", use_arrow=True)
    shapes[["code", "geometry"]].to_file(folder / "parks.shp")
    with zipfile.ZipFile(folder / "parks.zip", "w") as archive:
        for ending in ("shp", "shx", "dbf", "prj"):
            archive.write(folder / f"parks.{ending}", f"deep/parks.{ending}")
        archive.writestr("deep/._parks.shp", "")
    layers = [
        f'{end}_{name} = {{ path = "parks.{end}", field = "{name}" }}'
        for end in ("gpkg", "parquet")
        for name in attributes
    ]
    layers += [
        'zipped = { path = "parks.zip", field = "code" }',
        'near = { path = "parks.shp", field = "code", snap_m = 2500 }',
    ]
    rows = [
        observation("first", -121.85, 36.15),
        observation("second", -121.45, 36.15),
        observation("out", -121.85, 36.218),
    ]
    commands.build(write_inputs(folder, rows, config="".join(f"layers.{each}\n" for each in layers)), folder / "store")
    return divshift.open(folder / "store")


def values_at(benchmark, name, columns):
    return benchmark.frame(f"SELECT {columns} FROM observations WHERE observation_uuid = ?", [uuid_of(name)]).row(0)


@pytest.mark.parametrize("ending", ["gpkg", "parquet"])
def test_attributes_keep_their_type_and_their_nulls(ending, parks):
    columns = ", ".join(f"{ending}_{name}" for name in ("code", "number", "open", "since"))
    assert values_at(parks, "first", columns) == ("007", 2**60 + 1, True, datetime.date(1890, 1, 2))
    assert values_at(parks, "second", columns) == (None,) * 4


def test_only_a_layer_that_asks_is_snapped_and_the_build_counts_it(parks, cli):
    assert values_at(parks, "first", "zipped, near") == ("007", "007")
    assert values_at(parks, "out", "zipped, near") == (None, "007")
    assert parks.manifest["snapped"] == {"region": 0, "near": 1}
    store = parks.release.store.root
    assert "snapped to the nearest: 1 in near" in cli("build", store.parent / "build.toml", "--store", store).out
    assert "The report is" in cli("report", "--store", store).out


def test_the_presets_snapping_does_not_carry_over_to_a_boundary(tmp_path):
    config = write_inputs(tmp_path, [observation(0)])
    assert [load_config(config, own).regions.snap_m for own in ([], ["regions.field=name"])] == [5000, 0]
