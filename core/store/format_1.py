"""Supplies what a store of format 1 lacks, so that the rest of DivShift reads today's format only.

Such a store is never rewritten, and later jobs add to it in today's format. So each function here goes by what is
missing, and not by a format's number.
"""

from fnmatch import fnmatchcase
from typing import Any

from divshift.store.pointer import Pointer
from divshift.store.release import StoredTable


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
