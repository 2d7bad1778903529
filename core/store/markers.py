"""A marker is a JSON file which says that the files beside it are whole."""

from collections.abc import Iterable
from typing import Any

import xxhash
from upath import UPath

from divshift.io import files, seal


def write_marker(path: UPath, value: dict[str, Any], maybe_unsealed: Iterable[UPath] = ()) -> None:
    """Write a marker once the files beside it are on disk.

    It lists `checksums` for the given files that hold none of their own.
    """
    checksums = {files.below(path.parent, each): checksum(each) for each in maybe_unsealed if not _is_sealed(each)}
    files.sync_folder(path.parent)
    own = {key: each for key, each in value.items() if key != "checksums"}
    if checksums:
        own["checksums"] = checksums
    files.write_json(path, own)


def checksum(path: UPath) -> str:
    return files.hash_of(path, xxhash.xxh3_64())


def _is_sealed(path: UPath) -> bool:
    return path.suffix == ".parquet" and seal.KEY.encode() in (files.footer(path).metadata or {})
