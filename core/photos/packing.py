"""Packs photos into shards. A release's photos, its patches, and the selections that training makes all go this way.

The work is divided into batches. A batch is some files that one task reads whole, so that no image is shuffled.
"""

from collections import Counter
from dataclasses import dataclass

import polars as pl
from upath import UPath

from divshift.io import files
from divshift.store import Store, shards

BATCH_BYTES = 256 << 20


def in_batches(sizes: pl.DataFrame) -> pl.DataFrame:
    """Give each `file` its `batch`, from the `bytes` that are wanted of it. Neighbours in the frame go together."""
    return sizes.select("file", batch=pl.col("bytes").cum_sum().cast(pl.Int64) // BATCH_BYTES)


@dataclass(frozen=True)
class Packer:
    """Writes the batches of one pack. The pack counts once `shards.finish_pack` has marked it."""

    store: Store
    pack: UPath
    shard_megabytes: float

    def pack_files(self, batch: int, wanted: pl.DataFrame) -> Counter[str]:
        """Each wanted `photo_id` has its `group`, and the `file` that holds it as a path below the store."""
        by_file = wanted.partition_by("file", as_dict=True).items()
        photos = pl.concat(with_images(self.store.root / str(file), rows) for (file,), rows in by_file)
        return self.pack_images(batch, photos)

    def pack_images(self, batch: int, photos: pl.DataFrame) -> Counter[str]:
        """Cut each `group` into even shards, in hash order, and write the batch's part of the index."""
        size = pl.col("image").bin.size().cast(pl.Int64)
        planned = photos.sort(pl.col("photo_id").hash()).with_columns(bytes=size)
        planned = planned.with_columns(shard=pl.format("{}-{}-{}", "group", pl.lit(batch), self._shard_in_group()))
        for (shard,), rows in planned.partition_by("shard", as_dict=True).items():
            shards.write_shard(shards.shard_path(self.pack, str(shard)), rows.select(shards.SCHEMA.names).to_arrow())
        index = planned.select(
            "photo_id",
            "bytes",
            "shard",
            pack=pl.lit(shards.pack_name(self.store.shards, self.pack)),
            shard_photos=pl.len().over("shard").cast(pl.Int64),
        )
        files.write_parquet(self.pack / "index" / f"part-{batch}.parquet", index, synced=False)
        return Counter(shards=index["shard"].n_unique(), photos=len(index), empty=int((index["bytes"] == 0).sum()))

    def _shard_in_group(self) -> pl.Expr:
        size = pl.col("bytes").clip(lower_bound=1)  # A blank patch has no bytes.
        shard_count = (size.sum() / (self.shard_megabytes * 1e6)).round().clip(lower_bound=1)
        share_before = (size.cum_sum() - size) / size.sum()
        return (share_before * shard_count).floor().cast(pl.Int64).over("group")


def with_images(path: UPath, wanted: pl.DataFrame) -> pl.DataFrame:
    """Add each photo's `image`, from a file of fetched photos or from a shard."""
    images = files.read_parquet(path, ["photo_id", "image"]).drop_nulls().unique("photo_id")
    found = wanted.join(images, on="photo_id", how="left")
    # By way of Arrow, a few images are copied rather than keeping the whole file in memory.
    return pl.DataFrame(found.to_arrow()) if len(found) < len(images) / 2 else found
