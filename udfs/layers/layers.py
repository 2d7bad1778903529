"""A config's regions and layers, checked and made ready to join."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import resources

import polars as pl
import pyarrow as pa
from upath import UPath

from divshift.config import YEAR, Config, LayerConfig, Regions
from divshift.errors import InputError, Problems, suggest
from divshift.io import files
from divshift.udfs.layers.gdal_files import archive_of, is_shown
from divshift.udfs.layers.kind import Layer, Points, check_overlap
from divshift.udfs.layers.polygons.joining import Cut, cut_polygons
from divshift.udfs.layers.polygons.layer import REGION, PolygonLayer
from divshift.udfs.layers.registry import open_layer
from divshift.udfs.layers.yearly import YearlyLayer

EVERYWHERE = str(resources.files("divshift.conf") / "everywhere.geojson")


@dataclass(frozen=True)
class Layers:
    regions: PolygonLayer
    kept_codes: list[int]
    others: list[Layer]  # In the config's order.

    def __iter__(self) -> Iterator[Layer]:
        return iter([self.regions, *self.others])

    @property
    def polygons(self) -> list[PolygonLayer]:
        """Return the layers that Sedona joins. The regions come first."""
        return [layer for layer in self if isinstance(layer, PolygonLayer)]

    @property
    def kept_names(self) -> list[str]:
        return self.regions.labels.take(self.kept_codes).to_pylist()

    @property
    def types(self) -> dict[str, pa.DataType]:
        return {layer.name: layer.type for layer in self.others}

    def cut(self) -> Cut:
        """Cut the polygons, and check that every layer reaches the kept regions."""
        cut = cut_polygons(self.polygons, self.kept_codes)
        problems = Problems()
        for layer in self.others:
            with problems:
                check_overlap(layer.overlaps(cut.cover), layer)
        problems.raise_any()
        return cut


def describe_layers(config: Config, reserved: set[str]) -> Layers:
    """Open every layer's file, and report all that is wrong with any of them."""
    others = list[Layer]()
    taken = set(reserved)
    problems = Problems()
    with problems:
        regions, kept_codes = open_regions(config.regions)
    for pattern, own in config.layers.items():
        with problems:
            for layer in open_layers(pattern, own):
                if layer.name.lower() in taken:
                    raise InputError(f"{layer.key}: there already is a column {layer.name}. Rename the layer.")
                taken.add(layer.name.lower())
                others.append(layer)
    problems.raise_any()
    return Layers(regions, kept_codes, others)


def open_regions(config: Regions) -> tuple[PolygonLayer, list[int]]:
    """Return the layer of regions, and the codes of the regions that are kept."""
    own = LayerConfig(path=config.path or EVERYWHERE, **config.model_dump(exclude={"path", "keep"}))
    name, path = next(_expand(REGION, files.locate(own.path), "regions"))
    regions = PolygonLayer(name, path, own, "regions")
    return regions, _kept_codes(regions, config.keep)


def open_layers(pattern: str, config: LayerConfig) -> Iterator[Layer]:
    """Open a layer for each column that one entry of the config gives."""
    key = f"layers.{pattern}"
    if YEAR in config.path:
        yield YearlyLayer(config, key, partial(open_layer, pattern, config=config, key=key))
    else:
        for name, path in _expand(pattern, files.locate(config.path), key):
            yield open_layer(name, path, config, key)


def with_values(rows: pl.DataFrame, layers: Iterable[Layer]) -> pl.DataFrame:
    """Add a column for each layer. That of a polygon layer replaces its codes."""
    points = Points(rows)
    return rows.with_columns(pl.Series(layer.name, layer.values(points)) for layer in layers)


def _expand(pattern: str, path: UPath, key: str) -> Iterator[tuple[str, UPath]]:
    """Yield a column's name and path for each file that matches, in the order bio_1, bio_2, ..., bio_10."""
    if "*" not in pattern:
        if not (archive_of(path) or path).exists():
            raise InputError(f"{path}: there is no such file. Check {key}.path.")
        yield pattern, path
        return
    before, after = str(path).split("*")
    folder = files.locate(before + "*").parent
    below_folder = str(path)[len(str(folder)) + 1 :]
    matches = [match for match in folder.glob(below_folder) if is_shown(match)]
    # Each file is known by the part of its path that the star stands for.
    found = {str(match)[len(before) :].removesuffix(after): match for match in matches}
    if not found:
        raise InputError(f"{path}: no file matches. Check {key}.path.")
    for part in sorted(found, key=lambda part: (len(part), part)):
        yield pattern.replace("*", re.sub(r"[^A-Za-z0-9_]", "_", part)), found[part]


def _kept_codes(regions: PolygonLayer, keep: list[str]) -> list[int]:
    labels = regions.labels.to_pylist()
    if unknown := [name for name in keep if name not in labels]:
        raise InputError(
            f"{regions.path}: no polygon is named {', '.join(unknown)}. "
            f"Check regions.keep and regions.field. {suggest(unknown[0], filter(None, labels))}"
        )
    if not any(labels):
        raise InputError(f"{regions.path}: no polygon has a name. Check regions.field, or leave it out.")
    return [code for code, label in enumerate(labels) if label in keep or (label and not keep)]
