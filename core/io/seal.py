"""A Parquet file's checksum of itself, in its footer. It is thus never stale, and never without its file."""

import xxhash

KEY = "divshift.checksum"
PREFIX = b"xxh3-64:"
# The checksum is that of the file with these zeros in its place.
ZEROS = b"0" * 16
BLANK = {KEY: (PREFIX + ZEROS).decode()}


def seal(file: memoryview) -> None:
    """Fill in the checksum of a file that was written with the metadata `BLANK`."""
    place = _place(file)
    assert place
    file[place] = xxhash.xxh3_64_hexdigest(file).encode()


def is_intact(file: bytes) -> bool | None:
    """Tell whether a file matches its checksum, or give None if it has no checksum."""
    view = memoryview(file)
    place = _place(view)
    if not place:
        return None
    hasher = xxhash.xxh3_64()
    for part in (view[: place.start], ZEROS, view[place.stop :]):
        hasher.update(part)
    return hasher.hexdigest().encode() == file[place]


def _place(file: memoryview) -> slice | None:
    """Find where the checksum's digits are."""
    # A Parquet file ends with four bytes that give its footer's length, and four that say PAR1.
    footer_bytes = int.from_bytes(file[-8:-4], "little")
    footer = max(len(file) - 8 - footer_bytes, 0)
    found = bytes(file[footer:]).rfind(PREFIX)
    if found < 0:
        return None
    start = footer + found + len(PREFIX)
    return slice(start, start + len(ZEROS))
