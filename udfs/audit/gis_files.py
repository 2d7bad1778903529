"""Writes cells for a GIS, as GeoParquet and as GeoTIFF."""

import numpy as np
import polars as pl
import rasterio
import shapely
from upath import UPath

from divshift.io import files
from divshift.udfs.audit.area import in_degrees
from divshift.udfs.building.writing import geoparquet
from divshift.udfs.layers.grid import Grid

CORNERS = np.array([[0, 0, 1, 1, 0], [0, 1, 1, 0, 0]])  # Anticlockwise, in columns and rows.


def with_places(cells: pl.DataFrame, grid: Grid) -> pl.DataFrame:
    """Add each `cell`'s row and column, and the place of its middle."""
    rows, columns = np.divmod(cells["cell"].to_numpy(), grid.width)
    longitude, latitude = in_degrees(grid, columns + 0.5, rows + 0.5)
    return cells.with_columns(grid_row=rows, grid_column=columns, longitude=longitude, latitude=latitude)


def write_cells(path: UPath, cells: pl.DataFrame, grid: Grid) -> None:
    """Write cells that `with_places` has placed, as GeoParquet. One that lies across 180 degrees runs on past it."""
    columns = cells["grid_column"].to_numpy()[:, None] + CORNERS[0]
    rows = cells["grid_row"].to_numpy()[:, None] + CORNERS[1]
    longitudes, latitudes = in_degrees(grid, columns.astype(float), rows.astype(float))
    middles = cells["longitude"].to_numpy()[:, None]
    longitudes -= 360 * np.round((longitudes - middles) / 360)
    squares = shapely.to_wkb(shapely.polygons(np.stack([longitudes, latitudes], axis=2)))
    table = cells.with_columns(geometry=pl.Series(squares.tolist(), dtype=pl.Binary))
    files.write_parquet(path, table, metadata=geoparquet(table, "Polygon"))


def write_geotiff(path: UPath, cells: pl.DataFrame, bands: list[str], grid: Grid) -> None:
    """Write a band for each of the columns in `bands`, under the column's name."""
    shape = {"width": grid.width, "height": grid.height, "count": len(bands), "dtype": "float32", "nodata": np.nan}
    place = {"crs": grid.crs, "transform": rasterio.Affine(*grid.transform)}
    with rasterio.MemoryFile() as memory:
        with memory.open(driver="GTiff", compress="deflate", interleave="band", **shape, **place) as raster:
            for number, name in enumerate(bands, start=1):
                values = np.full((grid.height, grid.width), np.nan, np.float32)
                values.flat[cells["cell"].to_numpy()] = cells[name].cast(pl.Float32).to_numpy()
                raster.write(values, number)
                raster.set_band_description(number, name)
        files.write_bytes(path, memory.read())
