"""A checksum of each fetched photo, by which the same bytes are found under two ids."""

import polars as pl
import xxhash

from divshift.io import files
from divshift.store import Store, own_files

SCHEMA = {"photo_id": pl.Int64, "checksum": pl.UInt64}


def checksum_of(image: bytes) -> int:
    return xxhash.xxh3_64_intdigest(image)


def write_checksums(store: Store, size: str, file: str, fetched: pl.DataFrame) -> pl.DataFrame:
    """Write and return the checksums for the rows of one file of photos."""
    photos = fetched.select("photo_id", "image").drop_nulls()
    checksums = [checksum_of(image) for image in photos["image"]]
    rows = pl.DataFrame({"photo_id": photos["photo_id"], "checksum": checksums}, SCHEMA)
    files.write_parquet(store.checksums(size) / file, rows)
    return rows


def with_copies(checksums: pl.DataFrame) -> pl.DataFrame:
    """Keep the photos that share their checksum with another."""
    return checksums.filter(pl.col("checksum").is_duplicated())


def read_checksums(store: Store, size: str) -> pl.DataFrame:
    """Read the checksums of all fetched photos. A file of photos that has none yet gets them."""
    known = {path.name for path in own_files.parquet_files(store.checksums(size))}
    frames = [pl.DataFrame(schema=SCHEMA)]
    for path in own_files.parquet_files(store.photos(size)):
        if path.name in known:
            frames.append(files.read_parquet(store.checksums(size) / path.name))
        else:
            frames.append(write_checksums(store, size, path.name, files.read_parquet(path, ["photo_id", "image"])))
    return pl.concat(frames).unique()
