"""Supplies what a store of format 1 lacks, so that the rest of DivShift reads today's format only.

Such a store is never rewritten, and later jobs add to it in today's format. So each function here goes by what is
missing, and not by a format's number.
"""

from __future__ import annotations

from datetime import datetime
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

from upath import UPath

from divshift import identity
from divshift.store.pointer import Pointer
from divshift.store.release import StoredTable

if TYPE_CHECKING:
    import duckdb
    import polars as pl


def published(pointer: Pointer, release_names: list[str]) -> list[str]:
    """Give a pointer's history. Format 1 kept none, so every release up to the current one counts as published."""
    if pointer.published or not pointer.release:
        return pointer.published
    return [name for name in release_names if name <= pointer.release]


def tables_key(manifest: dict[str, Any]) -> str:
    """Give the digest that names a release's tables. Format 1 had only the one that names the whole release."""
    return manifest.get("tables_key") or manifest["key"]


def layer_kinds(manifest: dict[str, Any]) -> dict[str, str]:
    """Give the kind of each layer. Format 1 knew only polygons, which have a `field` in the config, and rasters."""
    if recorded := manifest.get("layer_kinds"):
        return recorded
    polygon_entries = [name for name, layer in manifest["config"]["layers"].items() if layer["field"]]
    kinds = {}
    for column in manifest["layers"]:
        is_polygons = any(fnmatchcase(column, entry) for entry in polygon_entries)
        kinds[column] = "polygons" if is_polygons else "raster"
    return kinds


def shared_tables(tables: dict[str, StoredTable]) -> dict[str, StoredTable]:
    """Keep the shared tables that a store has. One of format 1 has no `jobs` until its next job."""
    return {name: table for name, table in tables.items() if name != "jobs" or table.folder.exists()}


def holder_of_shards(index: pl.DataFrame, pack: str) -> pl.Series | str:
    """Give the pack that holds each shard of an index. In format 1 a pack borrowed none, so its index named none."""
    return index["pack"] if "pack" in index.columns else pack


def whole_index(index: duckdb.DuckDBPyRelation, pack_literal: str) -> duckdb.DuckDBPyRelation:
    """Give an index the columns by which a later release borrows its shards."""
    if "pack" in index.columns:
        return index
    return index.select(f"*, {pack_literal} AS pack, count(*) OVER (PARTITION BY shard) AS shard_photos")


def changed_inputs(manifest: dict[str, Any], paths: list[UPath]) -> list[str]:
    """List the inputs that have changed since a build. Format 1 recorded no contents, so there their times decide."""
    if "tables_key" in manifest:
        return [path for path, contents in identity.contents(paths).items() if manifest["inputs"].get(path) != contents]
    built = datetime.fromisoformat(manifest["created"]).timestamp() + 1
    return [str(path) for path in paths if path.stat().st_mtime > built]


def headline() -> pl.Expr:
    """Tell the results by which a pair is judged. Format 1 marked none, and judged every pair by one metric."""
    import polars as pl

    return pl.col("headline").fill_null((pl.col("metric") == "top1_obs") & (pl.col("comparison") == "matched"))
