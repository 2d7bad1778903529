"""What the peers' builds share: their arguments, and the polygons as GeoPandas reads them."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import geopandas
import numpy as np
import shapely

from divshift.config import Config
from divshift.config_file import load_config

# It keeps angles, so the nearest polygon in it is the nearest on the ground.
MERCATOR = "EPSG:3395"
KEPT_COLUMNS = ["observation_uuid", "observer_id", "latitude", "longitude", "observed_on", "species_id", "region"]


@dataclass
class Job:
    config: Config
    dump: Path
    output: Path

    @classmethod
    def from_arguments(cls) -> "Job":
        job = cls(load_config(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3]))
        for table in ("observations", "photos"):
            (job.output / table).mkdir(parents=True)
        return job

    def regions(self) -> geopandas.GeoDataFrame:
        return _read(self.config.regions.path, {"region": self.config.regions.field})

    def polygon_layers(self) -> Iterator[geopandas.GeoDataFrame]:
        for path in {layer.path for layer in self.config.layers.values() if layer.field}:
            yield _read(path, {name: layer.field for name, layer in self.config.layers.items() if layer.path == path})

    def rasters(self) -> dict[str, Path]:
        found = {}
        for name, layer in self.config.layers.items():
            for path in () if layer.field else sorted(Path(layer.path).parent.glob(Path(layer.path).name)):
                found[path.stem if "*" in name else name] = path
        return found

    def row_filter(self, regions: geopandas.GeoDataFrame) -> str:
        """A condition in SQL, which also drops what is outside the kept regions' box."""
        filters = self.config.filters
        west, south, east, north = self.box(regions)
        return f"""
            quality_grade IN {tuple(filters.grades)} AND positional_accuracy < {filters.max_accuracy_m}
            AND longitude BETWEEN {west} AND {east} AND latitude BETWEEN {south} AND {north}
            AND year(observed_on) BETWEEN {filters.years[0]} AND {filters.years[1]}
        """

    def box(self, regions: geopandas.GeoDataFrame) -> np.ndarray:
        return regions[regions.region.isin(self.config.regions.keep)].total_bounds + np.array([-0.2, -0.2, 0.2, 0.2])


def mercator_scale(latitudes: np.ndarray) -> np.ndarray:
    return np.sqrt(1 - 0.00669438 * np.sin(np.radians(latitudes)) ** 2) / np.cos(np.radians(latitudes))


def borders(polygons: geopandas.GeoDataFrame, vertices: int = 32) -> geopandas.GeoDataFrame:
    """Their outlines as short lines in Mercator, which makes the search for the nearest many times quicker."""
    parts, owners = shapely.get_parts(polygons.to_crs(MERCATOR).boundary.values, return_index=True)
    points, ring = shapely.get_coordinates(parts, return_index=True)
    ends = np.cumsum(np.bincount(ring)) - 1
    starts = np.flatnonzero((np.arange(len(ring)) % vertices == 0) | (np.diff(ring, prepend=-1) > 0))
    lines = shapely.linestrings(points[np.minimum(starts[:, None] + np.arange(vertices + 1), ends[ring[starts], None])])
    values = polygons.drop(columns="geometry").iloc[owners[ring[starts]]].reset_index(drop=True)
    return geopandas.GeoDataFrame(values, geometry=lines, crs=MERCATOR)


def _read(path: str, fields: dict[str, str]) -> geopandas.GeoDataFrame:
    frame = geopandas.read_file(path, columns=list(fields.values()))
    return frame.rename(columns={field: name for name, field in fields.items()})
