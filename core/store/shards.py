"""The layout of shards: the Parquet files, one row group each, that training streams.

A pack is a folder of shards with an index of which photo is in which. It counts once it has its marker.
"""

import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from divshift.io import files

SCHEMA = pa.schema([("photo_id", pa.int64()), ("image", pa.binary())])


def finished_packs(folder: UPath) -> list[UPath]:
    return sorted((marker.parent for marker in folder.glob("*/done.json")), key=str)


def finish_pack(pack: UPath) -> None:
    files.write_json(pack / "done.json", {})


def shard_path(pack: UPath, shard: str) -> UPath:
    return pack / "shards" / f"{shard}.parquet"


def write_shard(path: UPath, photos: pa.Table) -> None:
    buffer = pa.BufferOutputStream()
    # The images are compressed already.
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    pq.write_table(photos.select(SCHEMA.names).cast(SCHEMA), buffer, row_group_size=len(photos), **options)
    files.write_bytes(path, memoryview(buffer.getvalue()))
