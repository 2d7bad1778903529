"""A config's regions and layers, checked and made ready to join."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl
import pyarrow as pa
import shapely
from upath import UPath

from divshift import files, identity
from divshift.config import Config, Layer
from divshift.errors import InputError, Problems, suggest
from divshift.udfs.cover import Cover, widen
from divshift.udfs.polygons import BOUNDS, PolygonFile, read_field, read_pieces
from divshift.udfs.rasters import Raster, describe_rasters, sample_rasters

OUTLINE_DEGREES = 0.02


@dataclass(frozen=True)
class PolygonColumn:
    """A field of a polygon file. Joins carry a value's place in `labels`, which sorts as the value does."""

    name: str
    key: str
    source: PolygonFile
    snap_m: float
    labels: pa.Array
    feature_codes: list[int]

    @property
    def contents(self) -> str:
        return identity.digest(self.source.shapes, self.labels.to_pylist(), self.feature_codes)


@dataclass(frozen=True)
class Layers:
    polygons: list[PolygonColumn]  # The regions come first.
    rasters: dict[str, list[Raster]]  # A point takes its value from the first file that has one.
    paths: dict[str, UPath]  # Of each layer, in the config's order.
    kept_codes: list[int]

    @property
    def types(self) -> dict[str, pa.DataType]:
        types = {column.name: column.labels.type for column in self.polygons}
        types |= {name: parts[0].type for name, parts in self.rasters.items()}
        return {name: types[name] for name in self.paths}

    def raster_files(self) -> dict[str, list[UPath]]:
        return {name: [path for part in parts for path in part.files()] for name, parts in self.rasters.items()}


def describe_layers(config: Config, reserved: set[str]) -> Layers:
    """Open every layer's file, and report all that is wrong with any of them."""
    polygons, rasters, paths, problems = [], {}, dict[str, UPath](), Problems()
    regions = Layer(**config.regions.model_dump(exclude={"keep"}))
    with problems:
        polygons.append(_polygon_column("region", "regions", files.locate(regions.path), regions, config))
        _check_kept(polygons[0], config.regions.keep)
    for pattern, layer in config.layers.items():
        key = f"layers.{pattern}"
        with problems:
            for name, path in _expand(pattern, files.locate(layer.path), key):
                if name.lower() in reserved | {taken.lower() for taken in paths}:
                    raise InputError(f"{key}: there already is a column {name}. Rename the layer.")
                paths[name] = path
                if layer.field:
                    polygons.append(_polygon_column(name, key, path, layer, config))
                else:
                    rasters[name] = describe_rasters(path, layer, key)
    problems.raise_any()
    kept = [code for code, label in enumerate(polygons[0].labels.to_pylist()) if label in config.regions.keep]
    return Layers(polygons, rasters, paths, kept)


def describe_only_rasters(config: Config) -> dict[str, list[Raster]]:
    return {
        name: describe_rasters(path, layer, f"layers.{pattern}")
        for pattern, layer in config.layers.items()
        if not layer.field
        for name, path in _expand(pattern, files.locate(layer.path), f"layers.{pattern}")
    }


def cut_polygons(layers: Layers) -> tuple[Cover, pl.DataFrame]:
    """Where kept points can be, and the pieces there: `wkb`, and a code for each column of their file."""
    by_source: dict[PolygonFile, list[PolygonColumn]] = {}
    for column in layers.polygons:
        by_source.setdefault(column.source, []).append(column)
    cover, tables, problems = None, [], Problems()
    for source, columns in by_source.items():
        pieces = read_pieces(source, columns[0].key)
        pieces = pieces.with_columns(
            pl.Series(column.name, column.feature_codes, pl.Int64).gather(pieces["feature"]) for column in columns
        )
        if cover is None:
            kept = pieces.filter(pl.col("region").is_in(layers.kept_codes))
            cover = Cover.of(widen(kept.select(BOUNDS).to_numpy(), columns[0].snap_m))
        near = cover.touches(widen(pieces.select(BOUNDS).to_numpy(), max(column.snap_m for column in columns)))
        with problems:
            _check_overlap(bool(near.any()), source.path, columns[0].key)
        tables.append(pieces.filter(near).select(pl.col("wkb").alias("_wkb"), *(c.name for c in columns)))
    assert cover is not None
    overlaps = cache(lambda grid: grid.overlaps(cover))
    for name, parts in layers.rasters.items():
        with problems:
            _check_overlap(any(overlaps(part.grid) for part in parts), layers.paths[name], f"layers.{name}")
    problems.raise_any()
    return cover, pl.concat(tables, how="diagonal")


def outline(pieces: pl.DataFrame, layers: Layers) -> pl.DataFrame:
    """The corners of the kept regions' pieces, roughly, for the background of maps."""
    kept = pieces.filter(pl.col("region").is_in(layers.kept_codes))
    rings = shapely.get_exterior_ring(shapely.from_wkb(kept["_wkb"].to_list()))
    corners, piece = shapely.get_coordinates(shapely.simplify(rings, OUTLINE_DEGREES), return_index=True)
    longitude, latitude = corners.astype(np.float32).T
    return pl.DataFrame({"piece": piece, "region": kept["region"][piece], "longitude": longitude, "latitude": latitude})


def add_layer_values(points: pa.Table, layers: Layers) -> pa.Table:
    """Turn each polygon column's codes into its values, and add a column for each raster."""
    for column in layers.polygons:
        index = points.schema.get_field_index(column.name)
        points = points.set_column(index, column.name, column.labels.take(points[column.name]))
    for name, values in sample_rasters(
        layers.rasters, points["longitude"].to_numpy(), points["latitude"].to_numpy()
    ).items():
        points = points.append_column(name, values)
    return points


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


def _polygon_column(name: str, key: str, path: UPath, layer: Layer, config: Config) -> PolygonColumn:
    assert layer.field
    if not path.exists():
        raise InputError(f"{path}: there is no such file. Check {key}.path.")
    source = PolygonFile(path, layer.table, layer.crs)
    values = read_field(source, layer.field, key)
    if name == "region":
        values = values.cast(pl.String)
    elif values.dtype.is_numeric():
        values = values.set(values.cast(pl.Float64).is_in(np.array(layer.nodata)), None)
    labels = values.unique().sort(nulls_last=True).to_list()
    codes = {label: code for code, label in enumerate(labels)}
    kind = pa.string() if values.dtype == pl.String else values.to_arrow().type
    snap_m = config.regions.snap_m if layer.snap_m is None else layer.snap_m
    return PolygonColumn(name, key, source, snap_m, pa.array(labels, kind), [codes[value] for value in values])


def _check_kept(regions: PolygonColumn, keep: list[str]) -> None:
    known = [label for label in regions.labels.to_pylist() if label]
    if unknown := [name for name in keep if name not in known]:
        raise InputError(
            f"{regions.source.path}: no polygon is named {', '.join(unknown)}. "
            f"Check regions.keep and regions.field. {suggest(unknown[0], known)}"
        )


def _check_overlap(overlaps: bool, path: UPath, key: str) -> None:
    if not overlaps:
        raise InputError(f"{path}: the layer covers none of the kept regions. Check {key}.path and {key}.crs.")
