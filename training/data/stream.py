"""Streams any set of photos out of a release's shards, reading only the shards that hold them."""

import hashlib
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from upath import UPath

from divshift import progress
from divshift.config import Config
from divshift.errors import InputError
from divshift.io import files
from divshift.photos.packing import Packer, in_batches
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
        share = share_of(len(self), part)
        start = 0
        wanted = {}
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
        self.release = release
        self.config = config
        of_patches = config.training.inputs == "patches"
        self.folder = find_patches(release, config.patches) if of_patches else release.shards / config.photos.size
        self.index = self._index_of(shards.finished_packs(self.folder))

    def locate(self, photos: pl.DataFrame) -> pl.DataFrame:
        """Add each photo's `shard`."""
        located = photos.join(self.index, on="photo_id", how="left", maintain_order="left")
        if missing := located["shard"].null_count():
            kind = self.config.training.inputs
            raise InputError(f"{self.folder}: {missing:,} {kind} are in no shard. Run `divshift {kind}` to pack them.")
        return located

    def locate_for(self, photos: pl.DataFrame, reused: bool, machine: Machine) -> pl.DataFrame:
        """`reused` means that many epochs will read them. If they lie thinly among others, they get shards anew."""
        located = self.locate(photos)
        if not reused or len(located) >= SPARSE * len(self.index.join(located, on="shard", how="semi")):
            return located
        in_shard = self.index.group_by("shard").len()
        root = files.below(self.release.store.root, self.release.store.shards)
        wanted = located.join(in_shard, on="shard").select(
            "photo_id",
            file=pl.format("{}/{}", pl.lit(root), "shard"),
            bytes=self.config.photos.shard_megabytes * 1e6 / pl.col("len"),
        )
        return photos.join(self._selected(wanted, machine), on="photo_id", how="left", maintain_order="left")

    def pack_unlabelled(self, photos: pl.DataFrame, machine: Machine | None = None) -> None:
        """Few jobs need them, so they get their shards only now. Each has its `bytes` and the `file` that holds it."""
        if len(photos):
            store = self.release.store
            folder = files.below(store.root, store.photos(self.config.photos.size))
            wanted = photos.select("photo_id", "bytes", file=pl.format("{}/{}", pl.lit(folder), "file"))
            others = self.index.join(photos, on="photo_id", how="anti")
            self.index = pl.concat([others, self._selected(wanted, machine)])

    def _selected(self, wanted: pl.DataFrame, machine: Machine | None) -> pl.DataFrame:
        """Give the index of a pack of just these photos. The ranks share the work of making it, if it is new."""
        pack = self._selection(wanted)
        rank, ranks = machine.part if machine else (0, 1)
        gather = machine.gather if machine else lambda value: [value]
        if not all(gather(shards.is_finished(pack))):
            with progress.step(f"Packing {len(wanted):,} photos"):
                packer = Packer(self.release.store, pack, self.config.photos.shard_megabytes)
                sizes = wanted.group_by("file").agg(pl.col("bytes").sum()).sort(pl.col("file").hash())
                planned = wanted.join(in_batches(sizes), on="file").with_columns(group=pl.lit("0"))
                for (batch,), rows in planned.filter(pl.col("batch") % ranks == rank).group_by("batch"):
                    packer.pack_files(batch, rows)
                gather(None)
                if rank == 0:
                    shards.finish_pack(pack)
                gather(None)
        return self._index_of([pack])

    def _selection(self, photos: pl.DataFrame) -> UPath:
        return self.folder.with_name(f"{self.folder.name}-selections") / content_digest(photos, ["photo_id"])[:16]

    def plan(self, located: pl.DataFrame) -> ReadPlan:
        by_shard = located.group_by(pl.col("shard").cast(pl.String)).agg(pl.col("photo_id").sort()).sort("shard")
        paths = [self.release.store.shards / name for name in by_shard["shard"]]
        return ReadPlan(paths, [ids.to_numpy() for ids in by_shard["photo_id"]], self.config.training.reader)

    def _index_of(self, packs: list[UPath]) -> pl.DataFrame:
        return shards.read_index(self.release.store.shards, packs)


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


def _shuffled(photos: Iterable[Photo], chance: random.Random) -> Iterator[Photo]:
    """Mix the photos of many shards, in bounded memory."""
    held = list[Photo]()
    size = 0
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
