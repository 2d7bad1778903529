"""A layer that gives each point the raster cell that holds it."""

from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc
from upath import UPath

from divshift.config import LayerConfig
from divshift.udfs.layers.cover import Cover
from divshift.udfs.layers.grid import Grid
from divshift.udfs.layers.kind import Layer, Points
from divshift.udfs.layers.rasters import describe_rasters

# Many layers lie on one grid.
_overlaps = lru_cache(maxsize=8)(Grid.overlaps)


class RasterLayer(Layer):
    kind = "raster"

    def __init__(self, name: str, path: UPath, config: LayerConfig, key: str) -> None:
        self.name, self.path, self.key = name, path, key
        self.parts = describe_rasters(path, config, key)
        self.type = self.parts[0].type

    def values(self, points: Points) -> pa.Array:
        """From the first part that has one."""
        found = (part.sample(len(points.rows), points.shared(part.grid, part.grid.cells)) for part in self.parts)
        return pc.coalesce(*(values.cast(self.type) for values in found))

    def files(self) -> list[UPath]:
        return [path for part in self.parts for path in part.files()]

    def overlaps(self, cover: Cover) -> bool:
        return any(_overlaps(part.grid, cover) for part in self.parts)
