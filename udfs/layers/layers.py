"""A config's regions and layers, checked and made ready to join."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
import shapely
from upath import UPath

from divshift.config import Config, LayerConfig
from divshift.errors import InputError, Problems, suggest
from divshift.io import files
from divshift.udfs.layers.cover import Cover, widen
from divshift.udfs.layers.kind import Layer, Points
from divshift.udfs.layers.polygon_layer import REGION, PolygonLayer
from divshift.udfs.layers.polygons import BOUNDS, PolygonFile, read_pieces
from divshift.udfs.layers.registry import open_layer

OUTLINE_DEGREES = 0.02


@dataclass(frozen=True)
class Layers:
    regions: PolygonLayer
    kept_codes: list[int]
    others: list[Layer]  # In the config's order.

    def __iter__(self) -> Iterator[Layer]:
        return iter([self.regions, *self.others])

    @property
    def polygons(self) -> list[PolygonLayer]:
        """Those that Sedona joins. The regions come first."""
        return [layer for layer in self if isinstance(layer, PolygonLayer)]

    @property
    def types(self) -> dict[str, pa.DataType]:
        return {layer.name: layer.type for layer in self.others}


def describe_layers(config: Config, reserved: set[str]) -> Layers:
    """Open every layer's file, and report all that is wrong with any of them."""
    others, taken, problems = list[Layer](), set(reserved), Problems()
    with problems:
        _, path = next(_expand(REGION, files.locate(config.regions.path), "regions"))
        regions = PolygonLayer(REGION, path, LayerConfig(**config.regions.model_dump(exclude={"keep"})), "regions")
        kept_codes = _kept_codes(regions, config.regions.keep)
    for pattern, own in config.layers.items():
        with problems:
            snap_m = config.regions.snap_m if own.snap_m is None else own.snap_m
            for layer in open_layers(pattern, own.model_copy(update={"snap_m": snap_m})):
                if layer.name.lower() in taken:
                    raise InputError(f"{layer.key}: there already is a column {layer.name}. Rename the layer.")
                taken.add(layer.name.lower())
                others.append(layer)
    problems.raise_any()
    return Layers(regions, kept_codes, others)


def open_layers(pattern: str, config: LayerConfig) -> Iterator[Layer]:
    """The columns of one entry of the config."""
    key = f"layers.{pattern}"
    return (open_layer(name, path, config, key) for name, path in _expand(pattern, files.locate(config.path), key))


def cut_polygons(layers: Layers) -> tuple[Cover, pl.DataFrame]:
    """Where kept points can be, and the pieces there: `wkb`, and a code for each column of their file."""
    by_source: dict[PolygonFile, list[PolygonLayer]] = {}
    for column in layers.polygons:
        by_source.setdefault(column.source, []).append(column)
    cover, tables, problems = None, [], Problems()
    for source, columns in by_source.items():
        pieces = read_pieces(source, columns[0].key)
        pieces = pieces.with_columns(
            pl.Series(column.name, column.feature_codes, pl.Int64).gather(pieces["feature"]) for column in columns
        )
        if cover is None:
            kept = pieces.filter(pl.col(REGION).is_in(layers.kept_codes))
            cover = Cover.of(widen(kept.select(BOUNDS).to_numpy(), columns[0].snap_m))
        near = cover.touches(widen(pieces.select(BOUNDS).to_numpy(), max(column.snap_m for column in columns)))
        with problems:
            _check_overlap(bool(near.any()), columns[0])
        tables.append(pieces.filter(near).select(pl.col("wkb").alias("_wkb"), *(c.name for c in columns)))
    assert cover is not None
    for layer in layers:
        with problems:
            _check_overlap(layer.overlaps(cover), layer)
    problems.raise_any()
    return cover, pl.concat(tables, how="diagonal")


def outline(pieces: pl.DataFrame, layers: Layers) -> pl.DataFrame:
    """The corners of the kept regions' pieces, roughly, for the background of maps."""
    kept = pieces.filter(pl.col(REGION).is_in(layers.kept_codes))
    rings = shapely.get_exterior_ring(shapely.from_wkb(kept["_wkb"].to_list()))
    corners, piece = shapely.get_coordinates(shapely.simplify(rings, OUTLINE_DEGREES), return_index=True)
    longitude, latitude = corners.astype(np.float32).T
    return pl.DataFrame({"piece": piece, REGION: kept[REGION][piece], "longitude": longitude, "latitude": latitude})


def with_values(rows: pa.Table, layers: Iterable[Layer]) -> pl.DataFrame:
    """Add a column for each layer. That of a polygon layer replaces its codes."""
    points = Points(rows)
    return pl.DataFrame(rows).with_columns(pl.Series(layer.name, layer.values(points)) for layer in layers)


def _expand(pattern: str, path: UPath, key: str) -> Iterator[tuple[str, UPath]]:
    """A column for each file that matches, in the order bio_1, bio_2, ..., bio_10."""
    if "*" not in pattern:
        if not path.exists():
            raise InputError(f"{path}: there is no such file. Check {key}.path.")
        yield pattern, path
        return
    before, after = str(path).split("*")
    folder = files.locate(before + "*").parent
    found = {
        str(match)[len(before) :].removesuffix(after): match for match in folder.glob(str(path)[len(str(folder)) + 1 :])
    }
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
    return [code for code, label in enumerate(labels) if label in keep]


def _check_overlap(overlaps: bool, layer: Layer) -> None:
    if not overlaps:
        raise InputError(
            f"{layer.path}: the layer covers none of the kept regions. Check {layer.key}.path and {layer.key}.crs."
        )
