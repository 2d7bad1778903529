import numpy as np
import pytest
import rasterio
from pyproj import Transformer
from upath import UPath

from divshift.config import LayerConfig
from divshift.udfs.layers.rasters import describe_raster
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
