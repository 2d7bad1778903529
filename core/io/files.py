"""Whole-file reads and writes that work alike on a disk and in an object store."""

from __future__ import annotations

import json
import os
import secrets
from contextlib import suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from platformdirs import user_cache_path
from upath import UPath

from divshift.io import s3

if TYPE_CHECKING:
    import polars as pl

Place = str | os.PathLike[str] | UPath  # A path or an address.
# For Parquet that one stage hands to the next. Dictionaries shrink it, and compressing would cost more than it saves.
PASSING: dict[str, Any] = {"compression": "uncompressed", "statistics": False}


def locate(place: Place) -> UPath:
    """An absolute path, so that executors in other folders find it too."""
    path = UPath(place)
    if path.protocol in ("s3", "s3a"):
        return UPath(f"s3://{path.path}", **s3.s3fs_options(str(path)))
    return UPath(Path(path.path).expanduser().resolve()) if is_local(path) else path


def is_local(path: UPath) -> bool:
    return path.protocol in ("", "file", "local")


def spark_url(path: UPath) -> str:
    """The path as Hadoop spells it. Without a scheme, a cluster would look in HDFS."""
    return f"file://{path.path}" if is_local(path) else str(path).replace("s3://", "s3a://", 1)


def machine_cache() -> UPath:
    """Where this machine keeps jars and cut polygons. All of it can be made again."""
    return locate(os.environ.get("DIVSHIFT_CACHE") or user_cache_path("divshift"))


def unique_name() -> str:
    return secrets.token_hex(6)


def write_bytes(path: UPath, data: bytes | memoryview) -> None:
    """Write a file so that readers see all of it or none."""
    if not is_local(path):
        path.fs.pipe_file(path.path, bytes(data))
        return
    target = Path(path.path)
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{unique_name()}.partial")
    try:
        partial.write_bytes(data)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: UPath, value: Any) -> None:
    write_bytes(path, json.dumps(value, indent=2, default=str).encode() + b"\n")


def read_json(path: UPath) -> Any:
    return json.loads(path.read_bytes())


def write_parquet(path: UPath, rows: pl.DataFrame, **options: Any) -> None:
    from io import BytesIO

    buffer = BytesIO()
    rows.write_parquet(buffer, **options)
    write_bytes(path, buffer.getbuffer())


def read_json_if_there(path: UPath) -> Any:
    """Asking first would not do: s3fs answers "no" when it cannot reach the server."""
    try:
        return read_json(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def read_parquet(path: UPath, columns: list[str] | None = None) -> pl.DataFrame:
    import polars as pl

    with path.open("rb") as file:
        return pl.read_parquet(file, columns=columns)


def read_table(folder: UPath, columns: list[str] | None = None) -> pl.DataFrame:
    import polars as pl

    return pl.concat(read_parquet(path, columns) for path in parquet_files(folder))


def open_for_seeking(path: UPath) -> IO[bytes]:
    """For a few small reads, which an object store would round up to large blocks."""
    return path.open("rb") if is_local(path) else path.fs.open(path.path, block_size=256 << 10)


def parquet_files(folder: UPath) -> list[UPath]:
    """Every finished Parquet file below a folder, in a fixed order."""
    root = folder.path.rstrip("/") + "/"
    names = sorted(name.removeprefix(root) for name in folder.fs.find(folder.path))
    return [folder / name for name in names if name.endswith(".parquet") and "_temporary/" not in name]


def count_rows(folder: UPath) -> int:
    """The rows of a Parquet table, from its footers alone."""
    return sum(map(rows_in, parquet_files(folder)))


def rows_in(path: UPath) -> int:
    import pyarrow.parquet as pq

    with open_for_seeking(path) as file:
        return pq.read_metadata(file).num_rows


def remove(path: UPath) -> None:
    with suppress(FileNotFoundError, NotADirectoryError):
        path.fs.rm(path.path, recursive=True)


def copy_table(source: UPath, target: UPath) -> None:
    """Copy a table to another folder of the same store."""
    for path in parquet_files(source):
        copy = target / path.path.removeprefix(source.path + "/")
        if is_local(copy):
            copy.parent.mkdir(parents=True, exist_ok=True)
        path.fs.cp_file(path.path, copy.path)
