"""Moves photos from the files that they were fetched into to the shards that they belong in."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from upath import UPath

from divshift.photos.packing import with_images
from divshift.store import shards


def runs_of(column: str, batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[Any, pa.Table]]:
    """Each value of a column by which the batches are sorted, with its rows."""
    value, gathered = "", list[pa.RecordBatch]()
    for batch in batches:
        values = batch[column].to_numpy(zero_copy_only=False)
        edges = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1), len(values)]
        for start, end in zip(edges, edges[1:] if len(values) else [], strict=False):
            if gathered and values[start] != value:
                yield value, pa.Table.from_batches(gathered)
                gathered = []
            value = values[start]
            gathered.append(batch[start:end])
    if gathered:
        yield value, pa.Table.from_batches(gathered)


def pack_batches(folder: UPath, pack: UPath, planned: Iterable[pa.RecordBatch]) -> Counter[str]:
    """Write the shards of rows that are sorted by `batch`. Each `file` of a batch is read once."""
    counts = Counter[str]()
    for _, rows in runs_of("batch", planned):
        batch = pl.DataFrame(rows.select(["photo_id", "shard", "file"])).with_row_index("place")
        held = pl.concat(with_images(folder / str(name), wanted) for (name,), wanted in batch.group_by("file"))
        for (shard,), photos in held.sort("place").group_by("shard"):
            shards.write_shard(shards.shard_path(pack, str(shard)), photos.select(shards.SCHEMA.names).to_arrow())
            counts.update(shards=1, photos=len(photos))
    return counts


def write_shards(pack: UPath, batches: Iterable[pa.RecordBatch]) -> Counter[str]:
    """Write rows that are sorted by `shard`."""
    counts = Counter[str]()
    for shard, rows in runs_of("shard", batches):
        shards.write_shard(shards.shard_path(pack, shard), rows)
        counts.update(shards=1, photos=len(rows), empty=pc.binary_length(rows["image"]).to_pylist().count(0))
    return counts
