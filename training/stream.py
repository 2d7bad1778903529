"""Streams any set of photos out of a release's shards, reading only the shards that hold them."""

import hashlib
import random
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import polars as pl
import pyarrow as pa
from upath import UPath

from divshift import files, progress, shards
from divshift.config import Config
from divshift.errors import InputError
from divshift.store import Release
from divshift.training.row_groups import check_reader, read_row_groups

SHUFFLE_BYTES = 512 << 20
# Photos that fill less than this share of their shards are worth packing afresh before many epochs.
SPARSE = 0.5

Photo = tuple[int, bytes]


class PhotoStream:
    def __init__(self, release: Release, config: Config) -> None:
        check_reader(config.training.reader)
        self.release, self.config = release, config
        self.folder = release.store.shards(release.name, config.photos.size)
        self.index = _read_index(shards.finished_packs(self.folder))

    def locate(self, photos: pl.DataFrame) -> pl.DataFrame:
        """Add each photo's `shard`."""
        located = photos.join(self.index, on="photo_id", how="left", maintain_order="left")
        if missing := located["shard"].null_count():
            raise InputError(f"{self.folder}: {missing:,} photos are in no shard. Run `divshift photos` to pack them.")
        return located

    def locate_densely(self, photos: pl.DataFrame) -> pl.DataFrame:
        """As `locate`, but photos that lie thinly among others, as a baseline's do, get shards of their own."""
        located = self.locate(photos)
        if len(located) >= SPARSE * len(self.index.join(located, on="shard", how="semi")):
            return located
        pack = self.folder.with_name(f"{self.folder.name}-selections") / files.digest(
            content_digest(photos, ["photo_id"])
        )
        if pack not in shards.finished_packs(pack.parent):
            with progress.step(f"Packing {len(photos):,} photos"):
                self._pack(located, pack)
        return photos.join(_read_index([pack]), on="photo_id", how="left", maintain_order="left")

    def read(self, located: pl.DataFrame, seed: int | None = None, part: tuple[int, int] = (0, 1)) -> Iterator[Photo]:
        """Yield a photo for each row, shuffled if there is a seed.

        `part` is (which, of how many). Parts differ in length by one at most, whatever the shards' sizes.
        """
        names = located["shard"].unique().cast(pl.String).sort()
        if seed is not None:
            names = names.gather(np.random.default_rng(seed).permutation(len(names)))
        rows = located.select("photo_id", pl.col("shard").cast(pl.String).cast(pl.Enum(names))).sort(
            "shard", "photo_id"
        )
        photos = self._read_rows(share_of(rows, part))
        return photos if seed is None else _shuffled(photos, random.Random(seed * part[1] + part[0]))

    def _read_rows(self, rows: pl.DataFrame) -> Iterator[Photo]:
        by_shard = rows.group_by("shard", maintain_order=True).agg("photo_id")
        paths = [self.folder.parent / name for name in by_shard["shard"]]
        row_groups = read_row_groups(paths, self.config.training.reader)
        for wanted, (ids, images) in zip(by_shard["photo_id"], row_groups, strict=True):
            held = dict(zip(ids, images, strict=True))
            yield from ((photo_id, held[photo_id]) for photo_id in wanted.to_list())

    def _pack(self, located: pl.DataFrame, pack: UPath) -> None:
        index, gathered, size = list[pl.DataFrame](), list[Photo](), 0
        for photo in chain(self.read(located, seed=0), [None]):
            if photo:
                gathered.append(photo)
                size += len(photo[1])
            if gathered and (photo is None or size >= self.config.photos.shard_megabytes * 1e6):
                ids, images = zip(*gathered, strict=True)
                shards.write_shard(shards.shard_path(pack, str(len(index))), pa.table([ids, images], shards.SCHEMA))
                index.append(pl.DataFrame({"shard": str(len(index)), "photo_id": ids}))
                gathered, size = [], 0
        files.write_parquet(pack / "index" / "index.parquet", pl.concat(index))
        shards.finish_pack(pack)


def share_of(rows: pl.DataFrame, part: tuple[int, int]) -> pl.DataFrame:
    which, parts = part
    return rows[len(rows) * which // parts : len(rows) * (which + 1) // parts]


def content_digest(photos: pl.DataFrame, columns: list[str]) -> str:
    """Changes with any value in these columns of whole numbers, but not with the order of the rows."""
    return hashlib.sha256(photos.select(columns).cast(pl.Int64).sort(columns).to_numpy(order="c").tobytes()).hexdigest()


def _read_index(packs: list[UPath]) -> pl.DataFrame:
    """Each photo's shard, as a path below the release's folder of shards."""
    frames = [
        files.read_parquet(path, ["photo_id", "shard"]).select(
            "photo_id",
            shard=pl.format(str(shards.shard_path(UPath(pack.parent.name, pack.name), "{}")), "shard").cast(
                pl.Categorical
            ),
        )
        for pack in packs
        for path in files.parquet_files(pack / "index")
    ]
    empty = pl.DataFrame(schema={"photo_id": pl.Int64, "shard": pl.Categorical})
    # Two runs of `photos` at once may both have packed a photo.
    return pl.concat([empty, *frames]).unique("photo_id", keep="first", maintain_order=True)


def _shuffled(photos: Iterable[Photo], chance: random.Random) -> Iterator[Photo]:
    """Mix the photos of many shards, in bounded memory."""
    held, size = list[Photo](), 0
    for photo in photos:
        held.append(photo)
        size += len(photo[1])
        while size > SHUFFLE_BYTES:
            pick = chance.randrange(len(held))
            held[pick], held[-1] = held[-1], held[pick]
            size -= len(held[-1][1])
            yield held.pop()
    chance.shuffle(held)
    yield from held
