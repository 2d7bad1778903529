"""The kinds of layer."""

from upath import UPath

from divshift.config import LayerConfig
from divshift.errors import InputError, suggest
from divshift.udfs.layers.kind import Layer
from divshift.udfs.layers.polygons.layer import PolygonLayer
from divshift.udfs.layers.raster_layer import RasterLayer

KINDS: list[type[Layer]] = [PolygonLayer, RasterLayer]


def open_layer(name: str, path: UPath, config: LayerConfig, key: str) -> Layer:
    kinds = {each.kind: each for each in KINDS}
    if (kind := config.kind or ("polygons" if config.field else "raster")) not in kinds:
        raise InputError(f"{key}.kind: there is no kind {kind}. {suggest(kind, kinds)}")
    return kinds[kind](name, path, config, key)
