"""A user's file as chunks of bytes, whether it is plain, gzip or inside a zip."""

import errno
import gzip
import re
import zipfile
import zlib
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from io import BufferedIOBase
from tarfile import TarError
from typing import IO, Any

from isal import igzip, isal_zlib
from upath import UPath

from divshift.errors import InputError, first_line
from divshift.io.read_ahead import ReadAhead

# Small enough to stay in the processor's cache between the passes over it.
CHUNK_BYTES = 8 << 20
DAMAGE: Any = (EOFError, gzip.BadGzipFile, isal_zlib.error, zlib.error, TarError, zipfile.BadZipFile)
# Text has none of these, and nor has the file name that fills a tar's first 100 bytes. Gzip has, even when damaged.
CONTROL_BYTE = re.compile(rb"[\x01-\x08\x0e-\x1f]")
HEAD_BYTES = 100


@contextmanager
def open_stream(path: UPath) -> Iterator[IO[bytes] | BufferedIOBase]:
    """Open a file's bytes, inflated if it is gzip and is named so. A path may lead into a zip file."""
    archive = zip_of(path)
    with faults_explained(path), ExitStack() as opened:
        file: IO[bytes] = opened.enter_context((archive or path).open("rb"))
        if archive:
            packed = opened.enter_context(zipfile.ZipFile(file))
            file = opened.enter_context(packed.open(path.path.removeprefix(f"{archive.path}/")))
        if path.name.lower().endswith((".gz", ".tgz")) and not _was_unzipped(file):
            yield igzip.IGzipFile(fileobj=opened.enter_context(ReadAhead(file)))
        else:
            yield file


def zip_of(path: UPath) -> UPath | None:
    """Give the zip file that a path leads into."""
    return next((parent for parent in path.parents if parent.suffix.lower() == ".zip" and parent.is_file()), None)


def is_inflated(stream: object) -> bool:
    return isinstance(stream, igzip.IGzipFile)


def _was_unzipped(file: IO[bytes]) -> bool:
    """Some downloaders inflate a file and leave its name. One that is empty or all zeros never arrived."""
    head = file.read(HEAD_BYTES)
    file.seek(0)
    is_utf16 = head.startswith((BOM_UTF16_LE, BOM_UTF16_BE))
    return is_utf16 or (any(head) and not CONTROL_BYTE.search(head))


@contextmanager
def faults_explained(path: UPath) -> Iterator[None]:
    """Explain a file's faults to the user. Whoever reads on from a stream that a generator opened needs this too."""
    try:
        yield
    except DAMAGE as error:
        raise InputError(
            f"{path}: the file is cut short or damaged ({first_line(error)}). Download it again."
        ) from None
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        if error.filename not in (None, path.path):
            raise
        raise InputError(f"{path}: cannot be read ({first_line(error)}). Check the path.") from None
    except OSError as error:
        if error.errno != errno.EBUSY:  # Which is what s3fs says of an object that was replaced.
            raise
        raise InputError(f"{path}: the file changed while it was being read. Run this again.") from None


def read_chunks(stream: IO[bytes] | BufferedIOBase, length: int | None = None) -> Iterator[bytes]:
    """Yield the next `length` bytes of a stream, or all the rest."""
    while chunk := stream.read(CHUNK_BYTES if length is None else min(CHUNK_BYTES, length)):
        if length is not None:
            length -= len(chunk)
        yield chunk
    if length:
        raise EOFError(f"{length} bytes are missing")


def zip_members(archive: UPath) -> dict[UPath, int]:
    """List a zip's files, with their sizes."""
    try:
        with archive.open("rb") as file, zipfile.ZipFile(file) as packed:
            sizes = {member.filename: member.file_size for member in packed.infolist() if not member.is_dir()}
    except zipfile.BadZipFile as error:
        raise InputError(
            f"{archive}: the file is cut short or damaged ({first_line(error)}). Download it again."
        ) from None
    return {archive / name: sizes[name] for name in sorted(sizes) if not name.startswith(("__MACOSX", "/"))}
