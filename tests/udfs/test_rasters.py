import zipfile

import numpy as np
import pytest
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st
from pyproj import Transformer
from rasterio import Affine
from scipy.io import netcdf_file
from upath import UPath

from divshift import InputError
from divshift.config import LayerConfig
from divshift.udfs.layers.rasters import describe_raster, describe_rasters
from tests.inputs import write_raster

GRIDS = {
    "EPSG:4326": {"west": -125, "north": 42, "cell": 0.02},
    "ESRI:54009": {"west": -10.9e6, "north": 5e6, "cell": 2000},
    "EPSG:5070": {"west": -2.4e6, "north": 2.4e6, "cell": 1500},
}
LAYOUTS = {
    "strips": {"compress": "lzw", "blockysize": 1},
    "big-endian strips": {"compress": "lzw", "blockysize": 1, "endianness": "big"},
    "predicted strips": {"compress": "lzw", "blockysize": 3, "predictor": 2},
    "tiles": {"compress": "deflate", "tiled": True, "blockxsize": 64, "blockysize": 32},
}


def sample(path, longitudes, latitudes, **layer):
    raster = describe_raster(UPath(path), LayerConfig(path=str(path), **layer), "layers.test")
    cells = raster.grid.cells(np.array(longitudes, float), np.array(latitudes, float))
    return raster.sample(len(longitudes), cells).to_pylist()


@pytest.mark.parametrize("kind", ["uint8", "int16", "float32"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("crs", GRIDS)
def test_agrees_with_rasterio(crs, layout, kind, tmp_path):
    random = np.random.default_rng(0)
    values = random.integers(0, 20, (300, 350)).astype(kind)
    path = write_raster(tmp_path / "a.tif", values, crs=crs, nodata=7, **GRIDS[crs], **LAYOUTS[layout])
    longitudes, latitudes = random.uniform(-126, -116, 300), random.uniform(35, 43, 300)
    with rasterio.open(path) as file:
        points = zip(*Transformer.from_crs(4326, crs, always_xy=True).transform(longitudes, latitudes), strict=True)
        expected = [value.tolist()[0] for value in file.sample(points, masked=True)]
    assert sample(path, longitudes, latitudes) == expected
    assert 20 < expected.count(None) < 280


def test_a_point_on_an_edge_takes_the_cell_to_its_south_east(tmp_path):
    path = write_raster(tmp_path / "a.tif", np.arange(900, dtype="int16").reshape(30, 30), cell=0.1)
    steps = np.arange(31)
    assert sample(path, (-1230 + steps) / 10, (380 - steps) / 10) == [*(31 * steps[:-1]), None]


def test_a_grid_may_run_from_0_to_360(tmp_path):
    path = write_raster(tmp_path / "a.tif", np.arange(4, dtype="int16")[None], west=0, north=90, cell=90)
    assert sample(path, [10, 179, -179, -10], [45] * 4) == [0, 1, 2, 3]


def test_nodata_is_compared_in_the_rasters_own_type(tmp_path):
    path = write_raster(tmp_path / "a.tif", np.array([[-3.4e38, 0]], "float32"))
    assert sample(path, [-122.5, -121.5], [37.5] * 2, nodata=[-3.4e38]) == [None, 0]


@settings(max_examples=60)
@given(st.integers(0, 10_000))
def test_any_affine_grid_agrees_with_rasterio(tmp_path_factory, seed):
    random, path = np.random.default_rng(seed), tmp_path_factory.mktemp("grid") / "a.tif"
    crs, kind = (str(random.choice(each)) for each in (list(GRIDS), ["uint8", "int32", "float32", "float64"]))
    height, width = random.integers(1, 700, 2)
    to_crs = Transformer.from_crs(4326, crs, always_xy=True)
    scale = GRIDS[crs]["cell"] * random.uniform(0.5, 2, 2) * random.choice([-1, 1], 2)
    transform = Affine.translation(*to_crs.transform(-121, 39)) * Affine.rotation(
        random.choice([0, random.uniform(0, 360)])
    )
    transform *= (
        Affine.shear(random.choice([0, 20]), 0) * Affine.scale(*scale) * Affine.translation(-width / 2, -height / 2)
    )
    profile = {"crs": crs, "transform": transform, "dtype": kind, "nodata": random.choice([None, 7])}
    profile |= LAYOUTS[random.choice(list(LAYOUTS))]
    with rasterio.open(path, "w", width=width, height=height, count=1, **profile) as file:
        file.write(random.integers(0, 20, (height, width)).astype(kind), 1)
        if random.random() < 0.3:
            file.write_mask(random.random((height, width)) < 0.8)
    x, y = transform * random.uniform((-width / 4, -height / 4), (width * 1.25, height * 1.25), (200, 2)).T
    with rasterio.open(path) as file:
        columns, rows = ~transform * (x, y)
        inside = (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)
        found = file.sample(zip(x, y, strict=True), masked=True)
        expected = [value.tolist()[0] if on_grid else None for value, on_grid in zip(found, inside, strict=True)]
    assert sample(path, *to_crs.transform(x, y, direction="INVERSE")) == expected


@pytest.mark.parametrize("layout", ["strips", "tiles"])
def test_a_header_that_rounds_its_nodata_still_hides_it(layout, tmp_path):
    cells = np.array([[np.finfo("float32").min, 3]], "float32")
    path = write_raster(tmp_path / "a.tif", cells, nodata=-3.40282e38, **LAYOUTS[layout])
    assert sample(path, [-122.5, -121.5], [37.5] * 2) == [None, 3]


@pytest.mark.parametrize(
    "tags", [{"missing_value": "{-9,99}"}, {"valid_range": "{0,50}"}, {"valid_min": "0", "_FillValue": "99"}]
)
def test_the_files_own_metadata_hides_cells(tags, tmp_path):
    path = write_raster(tmp_path / "a.tif", np.array([[-9, 3, 99]], "float32"))
    with rasterio.open(path, "r+") as file:
        file.update_tags(1, **tags)
    assert sample(path, [-122.5, -121.5, -120.5], [37.5] * 3) == [None, 3, None]


def test_a_variable_or_a_zipped_file_is_picked_by_name(tmp_path):
    with netcdf_file(tmp_path / "a.nc", "w") as file, zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for axis, degrees, unit in (("lat", [36.5, 37.5], "degrees_north"), ("lon", [-122.5, -121.5], "degrees_east")):
            file.createDimension(axis, 2)
            (variable := file.createVariable(axis, "d", (axis,))).units, variable[:] = unit, degrees
        for name, value in (("rain", 1), ("heat", 2)):
            file.createVariable(name, "f", ("lat", "lon"))[:] = value
            archive.write(write_raster(tmp_path / f"{name}.tif", np.full((2, 2), value, "float32")), f"in/{name}.tif")
    for name in ("a.nc", "a.zip"):
        assert sample(tmp_path / name, [-122.5], [37.5], table="heat", crs="EPSG:4326") == [2]
        with pytest.raises(InputError, match=r"layers.test.table to one of (rain, heat|heat, rain)"):
            sample(tmp_path / name, [-122.5], [37.5])


def test_a_folder_of_tiles_ignores_hidden_files(tmp_path):
    write_raster(tmp_path / "a.tif", [[1.0]])
    (tmp_path / "._a.tif").write_bytes(b"\0\5\26\7")
    assert len(describe_rasters(UPath(tmp_path), LayerConfig(path=""), "layers.test")) == 1
