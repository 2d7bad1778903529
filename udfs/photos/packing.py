"""Moves photos from the files that they were fetched into to the shards that they belong in."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from upath import UPath

from divshift.store import shards


def runs_of(column: str, batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[str, pa.Table]]:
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


def attach_images(folder: UPath, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Add `image` to rows that are sorted by the `file` that holds it. Each file is read once."""
    for name, rows in runs_of("file", batches):
        with (folder / name).open("rb") as file:
            held = pq.read_table(file, columns=["photo_id", "image"])
        images = held["image"].take(pc.index_in(rows["photo_id"], value_set=held["photo_id"]))
        yield from rows.append_column("image", images.cast(pa.binary())).to_batches(max_chunksize=256)


def write_shards(pack: UPath, batches: Iterable[pa.RecordBatch]) -> Counter[str]:
    """Write rows that are sorted by `shard`."""
    counts = Counter[str]()
    for shard, rows in runs_of("shard", batches):
        shards.write_shard(shards.shard_path(pack, shard), rows)
        counts.update(shards=1, photos=len(rows), empty=pc.binary_length(rows["image"]).to_pylist().count(0))
    return counts
