"""Whole-file reads and writes that work alike on a disk and in an object store."""

from __future__ import annotations

import json
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from platformdirs import user_cache_path
from upath import UPath

from divshift.errors import DamagedFile, InputError, first_line
from divshift.io import s3, seal
from divshift.io.threads import map_ahead

if TYPE_CHECKING:
    import polars as pl
    import xxhash

Place = str | os.PathLike[str] | UPath  # A path or an address.
# For Parquet that one stage hands to the next. Dictionaries shrink it, and compressing would cost more than it saves.
FOR_NEXT_STAGE: dict[str, Any] = {"compression": "uncompressed", "statistics": False}
HASHED_BLOCK_BYTES = 1 << 20


def locate(place: Place) -> UPath:
    """Give an absolute path, so that executors in other folders find it too."""
    path = UPath(place)
    if path.protocol in ("s3", "s3a"):
        return UPath(f"s3://{path.path}", **s3.s3fs_options(str(path)))
    return UPath(Path(path.path).expanduser().resolve()) if is_local(path) else path


def is_local(path: UPath) -> bool:
    return path.protocol in ("", "file", "local")


def spark_url(path: UPath) -> str:
    """Give the path as Hadoop spells it. Without a scheme, a cluster would look in HDFS."""
    return f"file://{path.path}" if is_local(path) else str(path).replace("s3://", "s3a://", 1)


def machine_cache() -> UPath:
    """Say where this machine keeps jars and cut polygons. All of it can be made again."""
    return locate(os.environ.get("DIVSHIFT_CACHE") or user_cache_path("divshift"))


def unique_name() -> str:
    return secrets.token_hex(6)


def check_cache_writable() -> None:
    folder = Path(machine_cache().path)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(
            f"{folder}: cannot be written to ({error.strerror}). Set DIVSHIFT_CACHE to a folder that can."
        ) from None


def below(folder: UPath, path: UPath) -> str:
    return path.path.removeprefix(f"{folder.path}/")


def write_bytes(path: UPath, data: bytes | memoryview, synced: bool = True) -> None:
    if is_local(path):
        with replacing(path, synced) as partial:
            Path(partial.path).write_bytes(data)
    else:
        path.fs.pipe_file(path.path, bytes(data))


@contextmanager
def replacing(path: UPath, synced: bool = True) -> Iterator[UPath]:
    """Give a path to write to, which then takes the place of `path`.

    Readers see all of the file or none. So they do after a power cut, if it is `synced` now or by `sync_folder`.
    """
    target = Path(path.path)
    # An object appears whole by itself, and a pipe or a device must stay what it is.
    if not is_local(path) or target.is_fifo() or target.is_char_device():
        yield path
        return
    if target.is_dir():
        raise InputError(f"{path}: this is a folder. Name a file, such as one inside it.")
    make_parent(path)
    partial = target.with_name(f".{unique_name()}.partial")
    try:
        yield UPath(partial)
        if synced:
            _sync(partial)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
    if synced:
        _sync(target.parent)


def make_parent(path: UPath) -> None:
    if is_local(path):
        try:
            Path(path.path).parent.mkdir(parents=True, exist_ok=True)
        except (FileExistsError, NotADirectoryError):
            raise InputError(f"{path}: a file stands where one of its folders would be. Choose another path.") from None


def is_vacant(folder: UPath) -> bool:
    """Tell whether a folder is new or empty. What a system or a version control puts into every folder is no bar."""
    if not folder.is_dir():
        return not folder.exists()
    entries = (entry for entry in folder.iterdir() if entry.name != "lost+found" and not entry.name.startswith("."))
    return all(map(is_vacant, entries))


def check_vacant(folder: UPath) -> None:
    if not is_vacant(folder):
        raise InputError(f"{folder}: there already is something there. Name a new or empty folder.")


def sync_folder(folder: UPath) -> None:
    """Wait until all that is below it is on the disk. An object is, once it has been written."""
    if is_local(folder) and folder.exists():
        top = Path(folder.path)
        for _ in map_ahead(_sync, [*top.rglob("*"), top, top.parent], threads=8):
            pass


def _sync(path: Path) -> None:
    with suppress(FileNotFoundError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_json(path: UPath, value: Any) -> None:
    write_bytes(path, json.dumps(value, indent=2, default=str).encode() + b"\n")


def read_json(path: UPath) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError:
        raise DamagedFile(path, "it is not JSON") from None


def write_parquet(
    path: UPath, rows: pl.DataFrame, synced: bool = True, metadata: dict[str, str] | None = None, **options: Any
) -> None:
    buffer = BytesIO()
    rows.write_parquet(buffer, metadata=(metadata or {}) | seal.BLANK, **options)
    write_sealed(path, buffer, synced)


def write_sealed(path: UPath, parquet: BytesIO, synced: bool = True) -> None:
    view = parquet.getbuffer()
    seal.seal(view)
    write_bytes(path, view, synced)


def read_json_if_there(path: UPath) -> Any:
    """Read a file, or give None if there is none.

    Asking first would not do: s3fs answers "no" when it cannot reach the server.
    """
    try:
        return read_json(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def read_parquet(path: UPath, columns: list[str] | None = None) -> pl.DataFrame:
    import polars as pl

    with path.open("rb") as file:
        try:
            return pl.read_parquet(file, columns=columns)
        except (pl.exceptions.ComputeError, pl.exceptions.PanicException) as error:
            raise DamagedFile(path, first_line(error)) from None


def hash_of(path: UPath, hasher: xxhash.xxh3_64 | xxhash.xxh3_128) -> str:
    """Feed a whole file to a new hasher, and give its digest in hex."""
    with path.open("rb") as file:
        while block := file.read(HASHED_BLOCK_BYTES):
            hasher.update(block)
    return hasher.hexdigest()


def open_for_seeking(path: UPath) -> IO[bytes]:
    """Open a file for a few small reads, which an object store would round up to large blocks."""
    return path.open("rb") if is_local(path) else path.fs.open(path.path, block_size=256 << 10)


def footer(path: UPath) -> Any:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with open_for_seeking(path) as file:
        try:
            return pq.read_metadata(file)
        except pa.ArrowInvalid as error:
            raise DamagedFile(path, first_line(error)) from None


def remove(path: UPath) -> None:
    """Remove one file."""
    with suppress(FileNotFoundError, NotADirectoryError):
        path.fs.rm_file(path.path)


def remove_scratch(folder: UPath) -> None:
    """Remove a folder with all that is in it. It is only for one that this very job has made, under a random name."""
    with suppress(FileNotFoundError):
        folder.fs.rm(folder.path, recursive=True)


def remove_empty_folders(folder: UPath) -> None:
    if is_local(folder):
        for parent, _, _ in os.walk(folder.path, topdown=False):
            with suppress(OSError):  # It is not empty.
                Path(parent).rmdir()
