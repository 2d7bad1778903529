"""The kinds of layer."""

from upath import UPath

from divshift.config import LayerConfig
from divshift.errors import InputError, suggest
from divshift.udfs.layers.buffer_layer import BufferLayer
from divshift.udfs.layers.distance_layer import DistanceLayer
from divshift.udfs.layers.kind import Layer
from divshift.udfs.layers.polygons.layer import PolygonLayer
from divshift.udfs.layers.raster_layer import RasterLayer

# An entry that names no kind is of the first that suits it.
KINDS: list[type[Layer]] = [PolygonLayer, DistanceLayer, BufferLayer, RasterLayer]


def open_layer(name: str, path: UPath, config: LayerConfig, key: str) -> Layer:
    kinds = {each.kind: each for each in KINDS}
    kind = config.kind or next(each.kind for each in KINDS if each.suits(config))
    if kind not in kinds:
        raise InputError(f"{key}.kind: there is no kind {kind}. {suggest(kind, kinds)}")
    return kinds[kind](name, path, config, key)
