"""Takes photos off the disk: out of the files that they were fetched into, and out of all that was made from them."""

import re
from collections.abc import Collection

import polars as pl
from upath import UPath

from divshift.io import files
from divshift.store import Release, Store, own_files, shards


def among(photo_ids: Collection[int] | pl.Series) -> pl.Expr:
    return pl.col("photo_id").is_in(pl.Series(photo_ids, dtype=pl.Int64).implode())


def drop_rows(path: UPath, going: pl.Expr) -> None:
    _replace(path, files.read_parquet(path).filter(~going))


def erase_fetched(store: Store, path: UPath, going: pl.Expr, noted: pl.Expr, status: str, detail: str) -> None:
    """Erase photos from one file. Those that are `noted` keep a row with this status, and the others keep none."""
    checksums = store.checksums(path.parent.name) / path.name
    if checksums.exists():
        drop_rows(checksums, going)
    rows = files.read_parquet(path).filter(~going | noted)
    values = {"status": status, "detail": detail, "bytes": None, "image": None}
    erased = {name: pl.when(going).then(pl.lit(value)).otherwise(name) for name, value in values.items()}
    _replace(path, rows.with_columns(**erased))
    if not path.exists():
        files.remove(checksums)


def erase_from_shards(store: Store, packs: list[UPath], going: pl.Expr) -> None:
    """The index is changed last, so that a job which is killed finds the same photos again."""
    for pack in packs:
        listed = shards.read_index(store.shards, [pack]).filter(going)
        if listed.is_empty():
            continue
        if shards.is_selection(pack):  # It is named by its photos.
            own_files.remove(pack)
            continue
        for name in listed["shard"].unique():
            trim_shard(store.shards / name, ~going)
        for path in own_files.parquet_files(pack / "index"):
            files.remove(path.with_name(f".{path.name}.crc"))  # Hadoop would hold the new file to it.
            files.write_parquet(path, files.read_parquet(path).filter(~going))
        shards.finish_pack(pack)


def trim_shard(path: UPath, wanted: pl.Expr) -> None:
    if not path.exists() or files.read_parquet(path, ["photo_id"]).select(wanted.all()).item():
        return
    rest = files.read_parquet(path).filter(wanted)
    if len(rest):
        shards.write_shard(path, rest.to_arrow(), synced=True)
    else:
        files.remove(path)


def erase_from_report(release: Release, going: pl.Expr) -> None:
    """A page that shows any of them is removed. It names each photo in its credit."""
    page = release.report / "report.html"
    if page.exists():
        shown = [int(number) for number in re.findall(rb"photo (\d{1,19})\b", page.read_bytes())]
        if len(pl.DataFrame({"photo_id": shown}, {"photo_id": pl.Int64}).filter(going)):
            own_files.remove(release.report / "tables")
            files.remove(page)


def _replace(path: UPath, rows: pl.DataFrame) -> None:
    """The file keeps its name, so that a reader or a kill finds one version or the other."""
    if len(rows):
        files.write_parquet(path, rows, compression="uncompressed")
    else:
        files.remove(path)
