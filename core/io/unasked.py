"""Writes a file beside an output, under a name that the user did not choose and may already have used."""

import xxhash
from upath import UPath

from divshift.errors import InputError
from divshift.io import files


def write_unasked(path: UPath, data: bytes) -> None:
    """Replace only a file that has these very bytes, or bytes that DivShift has written on this machine."""
    if path.is_file() and (found := path.read_bytes()) != data and not _receipt(found).exists():
        raise InputError(f"{path}: this file would be replaced, and may be your own. Move it, or name another output.")
    files.write_bytes(_receipt(data), b"")
    files.write_bytes(path, data)


def _receipt(data: bytes) -> UPath:
    return files.machine_cache() / "written" / xxhash.xxh3_128_hexdigest(data)
