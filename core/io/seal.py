"""A Parquet file's checksum of itself, in its footer. It is thus never stale, and never without its file."""

import xxhash

KEY = "divshift.checksum"
# The checksum is that of the file with these zeros in its place.
PREFIX, ZEROS = b"xxh3-64:", b"0" * 16
BLANK = {KEY: (PREFIX + ZEROS).decode()}


def seal(file: memoryview) -> None:
    """Fill in the checksum of a file that was written with the metadata `BLANK`."""
    place = _place(file)
    assert place
    file[place] = xxhash.xxh3_64_hexdigest(file).encode()


def is_intact(file: bytes) -> bool | None:
    """None if it has no checksum."""
    if not (place := _place(view := memoryview(file))):
        return None
    hasher = xxhash.xxh3_64()
    for part in (view[: place.start], ZEROS, view[place.stop :]):
        hasher.update(part)
    return hasher.hexdigest().encode() == file[place]


def _place(file: memoryview) -> slice | None:
    footer = max(len(file) - 8 - int.from_bytes(file[-8:-4], "little"), 0)
    found = bytes(file[footer:]).rfind(PREFIX)
    return None if found < 0 else slice(start := footer + found + len(PREFIX), start + len(ZEROS))
