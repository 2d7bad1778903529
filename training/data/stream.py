"""Streams any set of photos out of a release's shards, reading only the shards that hold them."""

import hashlib
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray
from upath import UPath

from divshift import progress
from divshift.config import Config
from divshift.errors import InputError
from divshift.io import files
from divshift.store import Release, shards
from divshift.store.patch_packs import find_patches
from divshift.training.data.row_groups import check_reader, read_row_groups
from divshift.training.machine import Machine

SHUFFLE_BYTES = 512 << 20
# Photos that fill less than this share of their shards are worth packing afresh before many epochs.
SPARSE = 0.5

Photo = tuple[int, Any]  # Its id, and its bytes or pixels.
Part = tuple[int, int]  # Which, of how many.


@dataclass(frozen=True)
class ReadPlan:
    """Which photos to take from which shards. It uses no Polars, which hangs in a DataLoader's forked worker."""

    shards: list[UPath]
    photo_ids: list[NDArray[np.int64]]
    reader: str

    def __len__(self) -> int:
        return sum(map(len, self.photo_ids))

    def read(self, seed: int | None = None, part: Part = (0, 1)) -> Iterator[Photo]:
        """Yield each photo of a part, shuffled if there is a seed."""
        photos = self.share(part, seed)._in_order()
        return photos if seed is None else _shuffled(photos, random.Random(seed * part[1] + part[0]))

    def share(self, part: Part, seed: int | None = None) -> "ReadPlan":
        """Parts differ in length by one at most, whatever the shards' sizes. A seed reorders the shards first."""
        order = range(len(self.shards)) if seed is None else np.random.default_rng(seed).permutation(len(self.shards))
        share, start, wanted = share_of(len(self), part), 0, {}
        for shard in order:
            ids = self.photo_ids[shard]
            if len(mine := ids[max(share.start - start, 0) : max(share.stop - start, 0)]):
                wanted[self.shards[shard]] = mine
            start += len(ids)
        return ReadPlan(list(wanted), list(wanted.values()), self.reader)

    def _in_order(self) -> Iterator[Photo]:
        for wanted, (ids, images) in zip(self.photo_ids, read_row_groups(self.shards, self.reader), strict=True):
            held = dict(zip(ids, images, strict=True))
            yield from ((photo_id, held[photo_id]) for photo_id in wanted.tolist())


class PhotoStream:
    def __init__(self, release: Release, config: Config) -> None:
        check_reader(config.training.reader)
        self.release, self.config = release, config
        of_patches = config.training.inputs == "patches"
        self.folder = find_patches(release, config.patches) if of_patches else release.shards / config.photos.size
        self.index = _read_index(shards.finished_packs(self.folder))

    def locate(self, photos: pl.DataFrame) -> pl.DataFrame:
        """Add each photo's `shard`."""
        located = photos.join(self.index, on="photo_id", how="left", maintain_order="left")
        if missing := located["shard"].null_count():
            kind = self.config.training.inputs
            raise InputError(f"{self.folder}: {missing:,} {kind} are in no shard. Run `divshift {kind}` to pack them.")
        return located

    def locate_densely(self, photos: pl.DataFrame) -> pl.DataFrame:
        """As `locate`, but photos that lie thinly among others, as a baseline's do, get shards of their own."""
        located = self.locate(photos)
        if len(located) >= SPARSE * len(self.index.join(located, on="shard", how="semi")):
            return located
        pack = self.folder.with_name(f"{self.folder.name}-selections") / content_digest(photos, ["photo_id"])[:16]
        if pack not in shards.finished_packs(pack.parent):
            with progress.step(f"Packing {len(photos):,} photos"):
                self._pack(located, pack)
        return photos.join(_read_index([pack]), on="photo_id", how="left", maintain_order="left")

    def locate_for(self, photos: pl.DataFrame, reused: bool, machine: Machine) -> pl.DataFrame:
        """`reused` means that many epochs will read them. Only one rank packs."""
        if not reused:
            return self.locate(photos)
        if machine.leads:
            self.locate_densely(photos)
        machine.wait()
        return self.locate_densely(photos)

    def plan(self, located: pl.DataFrame) -> ReadPlan:
        by_shard = located.group_by(pl.col("shard").cast(pl.String)).agg(pl.col("photo_id").sort()).sort("shard")
        paths = [self.folder.parent / name for name in by_shard["shard"]]
        return ReadPlan(paths, [ids.to_numpy() for ids in by_shard["photo_id"]], self.config.training.reader)

    def _pack(self, located: pl.DataFrame, pack: UPath) -> None:
        index, gathered, size = list[pl.DataFrame](), list[Photo](), 0
        for photo in chain(self.plan(located).read(seed=0), [None]):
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


def share_of(count: int, part: Part) -> slice:
    which, parts = part
    return slice(count * which // parts, count * (which + 1) // parts)


def batches_of_rows(count: int, size: int, seed: int | None, part: Part) -> Iterator[NDArray[np.int64]]:
    """The row numbers in each batch of a rank's share, shuffled if there is a seed."""
    order = np.arange(count) if seed is None else np.random.default_rng(seed).permutation(count)
    mine = order[share_of(count, part)]
    return (mine[start : start + size] for start in range(0, len(mine), size))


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
