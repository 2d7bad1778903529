"""The layout of shards: the Parquet files, one row group each, that training streams.

A pack is a folder of shards with an index of which photo is in which. It counts once it has its marker.
An index may also borrow the shards of an earlier release's pack, which it then names in a column `pack`.
"""

import re
from io import BytesIO

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from divshift.io import files, seal
from divshift.store import format_1, own_files
from divshift.store.markers import write_marker

SCHEMA = pa.schema([("photo_id", pa.int64()), ("image", pa.binary())])


def finished_packs(folder: UPath) -> list[UPath]:
    packs = sorted((marker.parent for marker in folder.glob("*/done.json")), key=str)
    return [pack for pack in packs if re.fullmatch(f"{own_files.RANDOM}|{own_files.DIGEST}", pack.name)]


def is_finished(pack: UPath) -> bool:
    return (pack / "done.json").exists()


def is_selection(pack: UPath) -> bool:
    """Tell whether it is a second copy of some photos, which was made for one job."""
    return pack.parent.name.endswith("-selections")


def of_photos(packs: list[UPath]) -> list[UPath]:
    """Keep the finished packs that hold photos rather than patches."""
    return [pack for pack in packs if is_finished(pack) and not pack.parent.name.startswith("patches")]


def finish_pack(pack: UPath) -> None:
    write_marker(pack / "done.json", {}, own_files.parquet_files(pack / "index"))


def shard_path(pack: UPath, shard: str) -> UPath:
    return pack / "shards" / f"{shard}.parquet"


def pack_name(root: UPath, pack: UPath) -> str:
    """`root` is the store's folder of shards."""
    return files.below(root, pack)


def read_index(root: UPath, packs: list[UPath]) -> pl.DataFrame:
    """Each photo's `shard`, as a path below the root."""
    frames = [pl.DataFrame(schema={"photo_id": pl.Int64, "shard": pl.Categorical})]
    for pack in packs:
        for path in own_files.parquet_files(pack / "index"):
            rows = files.read_parquet(path)
            holder = pl.lit(format_1.holder_of_shards(rows, pack_name(root, pack)))
            shard = pl.format(str(shard_path(UPath("{}"), "{}")), holder, "shard")
            frames.append(rows.select("photo_id", shard=shard.cast(pl.Categorical)))
    # Two runs of `photos` at once may both have packed a photo.
    return pl.concat(frames).unique("photo_id", keep="first", maintain_order=True)


def write_shard(path: UPath, photos: pa.Table, synced: bool = False) -> None:
    """As a rule it is its pack's marker that waits for the disk."""
    # The images are compressed already.
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    table = photos.select(SCHEMA.names).cast(SCHEMA).replace_schema_metadata(seal.BLANK)
    pq.write_table(table, buffer := BytesIO(), row_group_size=len(photos), **options)
    files.write_sealed(path, buffer, synced)


def byte_ranges(path: UPath) -> dict[int, tuple[int, int]]:
    """The offset and length of each photo in a shard's file, which holds the images whole and in order."""
    whole = path.read_bytes()
    ranges = {}
    end = 0
    for photo_id, image in files.read_parquet(path).iter_rows():
        start = whole.index(image, end)
        ranges[photo_id] = (start, len(image))
        end = start + len(image)
    return ranges
