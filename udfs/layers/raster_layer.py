"""A layer that gives each point the raster cell that holds it."""

from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc
from upath import UPath

from divshift.config import LayerConfig
from divshift.udfs.layers.cover import Cover
from divshift.udfs.layers.grid import Grid
from divshift.udfs.layers.kind import Layer, Points
from divshift.udfs.layers.rasters import Raster, describe_rasters

# Many layers lie on one grid.
_overlaps = lru_cache(maxsize=8)(Grid.overlaps)


class RasterLayer(Layer):
    kind = "raster"

    @classmethod
    def suits(cls, config: LayerConfig) -> bool:
        return True

    def __init__(self, name: str, path: UPath, config: LayerConfig, key: str) -> None:
        self.name = name
        self.path = path
        self.key = key
        self.parts = describe_rasters(path, config, key)
        self.type = self.parts[0].type
        self.grain_m = self.parts[0].grid.cell_m

    def values(self, points: Points) -> pa.Array:
        """Take each point's value from the first part that has one."""
        return pc.coalesce(*(self.sample(part, points).cast(self.type) for part in self.parts))

    def sample(self, part: Raster, points: Points) -> pa.Array:
        return part.sample(len(points.rows), points.shared(part.grid, part.grid.cells))

    def files(self) -> list[UPath]:
        return [path for part in self.parts for path in part.files()]

    def overlaps(self, cover: Cover) -> bool:
        return any(_overlaps(part.grid, cover) for part in self.parts)
