"""Writes synthetic layers in the formats, projections and block layouts of the real ones."""

import math
import shutil
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import rasterio
import shapely
from numpy.typing import NDArray
from pyproj import Transformer
from rasterio.transform import from_origin
from rasterio.windows import Window, from_bounds

from divshift.synthetic.world import LAND_WIDTH, NORTH, SOUTH, Floats, World, coast

EQUAL_AREA = "+proj=laea +lat_0=45 +lon_0=-100 +R=6370997 +units=m"
MOLLWEIDE = "ESRI:54009"
WEST = -160.0
EAST = -94.0
MOSAIC_TILE_PIXELS = 10_240

Field = Callable[[Floats, Floats], NDArray[Any]]


def write_layers(world: World, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    _write_regions(world, folder / "regions.shp")
    _write_ecoregions(world, folder / "ecoregions.shp")
    _write_footprint(world, folder / "footprint.tif")
    _write_land_cover(world, folder / "land_cover.vrt")
    for number in range(1, world.climate_layers + 1):
        path = folder / f"bio_{number}.tif"
        # At full size each takes a minute and most of a gigabyte, so all but two are links.
        if number <= 2:
            _write_climate(world, number, path)
        else:
            path.unlink(missing_ok=True)
            path.hardlink_to(folder / f"bio_{2 - number % 2}.tif")


def write_polygons(path: Path, polygons: Any, crs: str | None, **fields: Any) -> None:
    columns = [np.array(values, dtype=object if isinstance(values[0], str) else None) for values in fields.values()]
    pyogrio.raw.write(
        str(path),
        shapely.to_wkb(polygons),
        columns,
        list(fields),
        geometry_type="MultiPolygon",
        crs=crs,
        promote_to_multi=True,
    )


def _strip(south: float, north: float, near: float, far: float, points: int) -> shapely.Polygon:
    """Outline the land between two latitudes, and between two distances from the coast."""
    latitudes = np.linspace(south, north, points)
    west = np.column_stack([coast(latitudes) + near, latitudes])
    east = np.column_stack([coast(latitudes) + far, latitudes])
    return shapely.Polygon(np.concatenate([west, east[::-1]]))


def _write_regions(world: World, path: Path) -> None:
    borders = np.linspace(SOUTH, NORTH, world.regions + 1)
    points = max(world.polygon_vertices // 40 // world.regions, 200)
    spans = list(pairwise(borders))
    kept = [_strip(south, north, 0, LAND_WIDTH, points) for south, north in spans]
    inland = [_strip(south, north, LAND_WIDTH, 2 * LAND_WIDTH, points) for south, north in spans]
    write_polygons(path, kept + inland, "EPSG:4326", iso_3166_2=world.region_codes + ["XX-IN"] * len(inland))


def _write_ecoregions(world: World, path: Path) -> None:
    """Write Voronoi cells with winding borders, in a projection that has no EPSG code."""
    project = Transformer.from_crs("EPSG:4326", EQUAL_AREA, always_xy=True).transform
    land = _strip(SOUTH, NORTH, 0, 2 * LAND_WIDTH, max(world.polygon_vertices // 20, 500))
    land = shapely.transform(land.segmentize(0.1), project, interleaved=False)
    random = world.random(3)
    latitudes = np.sort(random.uniform(SOUTH, NORTH, world.ecoregions))
    longitudes = coast(latitudes) + random.uniform(0, 2 * LAND_WIDTH, len(latitudes))
    seeds = shapely.multipoints(np.column_stack(project(longitudes, latitudes)))
    cells = shapely.get_parts(shapely.voronoi_polygons(seeds, extend_to=land, ordered=True))
    cells = shapely.intersection(cells, land.simplify(20_000).buffer(150_000, quad_segs=1))
    cells = shapely.segmentize(cells, shapely.length(cells).sum() / world.polygon_vertices)

    def wind(x: Floats, y: Floats) -> tuple[Floats, Floats]:
        # Each step is a shear, so borders bend without crossing.
        for wave in (90_000, 11_000, 1300):
            x = x + wave / 3 * np.sin(y / wave)
            y = y + wave / 3 * np.sin(x / wave)
        return x, y

    cells = shapely.make_valid(shapely.transform(cells, wind, interleaved=False), method="structure")
    shapely.prepare(land)
    shore = ~shapely.contains(land, cells)
    cells[shore] = shapely.intersection(cells[shore], land)
    level2 = [f"{1 + number * 8 // len(cells)}.1" for number in range(len(cells))]
    level3 = [f"{code}.{1 + number % 12}" for number, code in enumerate(level2)]
    write_polygons(path, cells, EQUAL_AREA, NA_L2CODE=level2, NA_L3CODE=level3)


def _write_raster(path: Path, field: Field, bounds: tuple[float, ...] | None = None, **profile: Any) -> None:
    """Fill a raster, or just its part within some bounds, from a function of its own coordinates."""
    with rasterio.open(path, "w", driver="GTiff", count=1, sparse_ok=True, bigtiff="if_safer", **profile) as raster:
        window = Window(0, 0, raster.width, raster.height)
        if bounds:
            window = from_bounds(*bounds, raster.transform).round_offsets().round_lengths().intersection(window)
        columns = window.col_off + np.arange(window.width)
        for top in range(window.row_off, window.row_off + window.height, 512):
            rows = np.arange(top, min(top + 512, window.row_off + window.height))
            x, _ = raster.transform * (columns + 0.5, 0)
            _, y = raster.transform * (0, rows + 0.5)
            values = field(x[None, :], y[:, None]).astype(profile["dtype"])
            raster.write(values, 1, window=Window(window.col_off, top, window.width, len(rows)))


def _write_climate(world: World, number: int, path: Path) -> None:
    """Write a raster like WorldClim's.

    It covers the whole globe, in strips of one row, with noisy values and other continents in each row.
    """
    random = world.random(4, number)
    cell = 360 / world.climate_width

    def climate(x: Floats, y: Floats) -> NDArray[Any]:
        values = 38 - 0.62 * y + number * 3 * np.sin(x / 2) * np.cos(y * number / 3)
        land = ((x > coast(y) - 0.15) & (x < -72)) | ((x > -5) & (x < 135))
        return np.where(land, values + random.normal(0, 0.1, values.shape).round(3), -3.4e38)

    grid = {
        "width": world.climate_width,
        "height": world.climate_width // 2,
        "transform": from_origin(-180, 90, cell, cell),
    }
    layout = {"dtype": "float32", "nodata": -3.4e38, "compress": "lzw", "blockysize": 1}
    _write_raster(path, climate, (-180, SOUTH - 2, 180, NORTH + 2), crs="EPSG:4326", **grid, **layout)


def _write_footprint(world: World, path: Path) -> None:
    def footprint(x: Floats, y: Floats) -> NDArray[Any]:
        return np.clip(9 + 16 * np.sin(x / 41_000) * np.sin(y / 29_000) + 6 * np.sin(y / 310_000), 0, 50).round(2)

    cell = world.footprint_m
    grid = {
        "width": 36_081_000 // cell,
        "height": 16_382_000 // cell,
        "transform": from_origin(-18_040_094, 9_018_000, cell, cell),
    }
    layout = {
        "dtype": "float32",
        "nodata": math.nan,
        "compress": "lzw",
        "tiled": True,
        "blockxsize": 128,
        "blockysize": 128,
    }
    _write_raster(path, footprint, (-12.5e6, 2.5e6, -6e6, 8.1e6), crs=MOLLWEIDE, **grid, **layout)


def _write_land_cover(world: World, path: Path) -> None:
    """Write a mosaic of copies of one tile. Class 0 is water."""
    cell = world.land_cover_m / 111_000
    side = min(MOSAIC_TILE_PIXELS, round(24 / cell))
    across = math.ceil((EAST - WEST) / cell / side)
    down = math.ceil((NORTH - SOUTH + 2) / cell / side)
    random = world.random(5)

    def classes(x: Floats, y: Floats) -> NDArray[Any]:
        patches = 3.3 + 1.9 * np.sin(x / cell / 23) * np.cos(y / cell / 31) + np.sin((x + y) / cell / 7)
        return np.clip(patches + (random.random(patches.shape) < 0.03), 0, 6)

    folder = path.with_suffix("")
    folder.mkdir(exist_ok=True)
    layout: dict[str, Any] = {
        "dtype": "uint8",
        "compress": "deflate",
        "tiled": True,
        "blockxsize": 512,
        "blockysize": 512,
    }
    _write_raster(
        folder / "0.tif",
        classes,
        crs="EPSG:4326",
        width=side,
        height=side,
        transform=from_origin(WEST, NORTH + 1, cell, cell),
        **layout,
    )
    sources = []
    for tile in range(across * down):
        if tile:
            shutil.copyfile(folder / "0.tif", folder / f"{tile}.tif")
        size = f'xSize="{side}" ySize="{side}"'
        sources.append(
            f'<SimpleSource><SourceFilename relativeToVRT="1">{folder.name}/{tile}.tif</SourceFilename>'
            f'<SourceBand>1</SourceBand><SrcRect xOff="0" yOff="0" {size}/>'
            f'<DstRect xOff="{tile % across * side}" yOff="{tile // across * side}" {size}/></SimpleSource>'
        )
    path.write_text(
        f'<VRTDataset rasterXSize="{across * side}" rasterYSize="{down * side}"><SRS>EPSG:4326</SRS>'
        f"<GeoTransform>{WEST}, {cell}, 0, {NORTH + 1}, 0, {-cell}</GeoTransform>"
        f'<VRTRasterBand dataType="Byte" band="1">{"".join(sources)}</VRTRasterBand></VRTDataset>'
    )
