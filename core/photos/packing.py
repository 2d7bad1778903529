"""Packs fetched photos into shards with no Spark, for a shared store and for photos that are in no partition."""

from collections import defaultdict

import polars as pl
import pyarrow as pa
from upath import UPath

from divshift.io import files
from divshift.store import shards

HELD_BYTES = 512 << 20


def pack_fetched(photos: pl.DataFrame, folder: UPath, pack: UPath, shard_megabytes: float) -> None:
    """Each of `photos` has the `file` in `folder` that it was fetched into. Only those of one `group` share shards."""
    held, index = defaultdict[object, list[pl.DataFrame]](list), list[pl.DataFrame]()

    def size(group: object) -> float:
        return sum(each.estimated_size() for each in held[group])

    def write(group: object) -> None:
        rows = pl.concat(held.pop(group))
        for part in rows.iter_slices(-(-len(rows) // max(round(rows.estimated_size() / shard_megabytes / 1e6), 1))):
            shards.write_shard(shards.shard_path(pack, name := str(len(index))), pa.table(part.to_arrow()))
            index.append(part.select("photo_id", shard=pl.lit(name)))

    for (file,), wanted in photos.group_by("file", maintain_order=True):
        for (group,), rows in with_images(folder / str(file), wanted).group_by("group"):
            # By way of Arrow, the images are copied rather than keeping the whole file in memory.
            held[group].append(pl.DataFrame(rows.select(shards.SCHEMA.names).to_arrow()))
            if size(group) >= shard_megabytes * 1e6:
                write(group)
        while sum(map(size, held)) > HELD_BYTES:
            write(max(held, key=size))
    for group in list(held):
        write(group)
    files.write_parquet(pack / "index" / "index.parquet", pl.concat(index))
    shards.finish_pack(pack)


def with_images(path: UPath, wanted: pl.DataFrame) -> pl.DataFrame:
    """Add each photo's `image`, from one file of fetched photos."""
    images = files.read_parquet(path, ["photo_id", "image"]).drop_nulls().unique("photo_id")
    found = wanted.join(images, on="photo_id", how="left")
    # By way of Arrow, a few images are copied rather than keeping the whole file in memory.
    return pl.DataFrame(found.to_arrow()) if len(found) < len(images) / 2 else found
