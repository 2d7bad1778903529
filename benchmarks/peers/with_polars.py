"""A build on one machine: isal inflates, Polars parses, and the DuckDB peer's Shapely and rasterio do the rest."""

import queue
import tarfile
from collections.abc import Iterator
from pathlib import Path
from threading import Thread
from typing import IO

import numpy as np
import polars as pl
from isal import igzip

from benchmarks.peers.job import Job
from benchmarks.peers.with_duckdb import TYPES, connect, finish

BLOCK_BYTES = 16 << 20
HASH_BITS = 28
DTYPES = {"VARCHAR": pl.String, "BIGINT": pl.Int64, "INT": pl.Int32, "DOUBLE": pl.Float64, "DATE": pl.Date}


def tables(dump: Path) -> Iterator[tuple[str, IO[bytes]]]:
    if dump.is_dir():
        yield from (
            (name, igzip.open(dump / f"{name}.csv.gz")) for name in ("taxa", "observers", "observations", "photos")
        )
        return
    with tarfile.open(fileobj=igzip.open(dump), mode="r:") as archive:
        yield from ((Path(member.name).stem, archive.extractfile(member)) for member in archive)


def blocks(table: str, stream: IO[bytes]) -> Iterator[pl.LazyFrame]:
    """One thread inflates while the others parse."""

    def inflate() -> None:
        stream.readline()
        while block := stream.read(BLOCK_BYTES):
            waiting.put(block + stream.readline())
        waiting.put(b"")

    waiting = queue.Queue(4)
    Thread(target=inflate).start()
    schema = {name: DTYPES[kind] for name, kind in map(str.split, TYPES[table].split(", "))}
    for block in iter(waiting.get, b""):
        yield pl.scan_csv(block, has_header=False, separator="\t", quote_char=None, schema=schema)


def bit(uuids: pl.Series) -> np.ndarray:
    return (uuids.hash().to_numpy() >> np.uint64(64 - HASH_BITS)).view(np.int64)


def build(job: Job) -> None:
    regions = job.regions()
    found = {}
    wanted = np.zeros(1 << HASH_BITS, bool)
    passes = pl.sql_expr(job.row_filter(regions).replace("year(observed_on)", "extract(year FROM observed_on)"))
    in_clade = pl.format("/{}/{}/", "ancestry", "taxon_id").str.contains(f"/{job.config.filters.taxon}/", literal=True)

    def kept(table: str, rows: pl.LazyFrame) -> pl.DataFrame:
        if table == "photos":
            photos = rows.select("photo_id", "observation_uuid", "observer_id", "extension", "license").collect()
            return photos.filter(wanted[bit(photos["observation_uuid"])])
        if table == "observations":
            return rows.drop("anomaly_score").filter(passes).collect()
        return (
            rows.filter(in_clade | (pl.col("taxon_id") == job.config.filters.taxon)) if table == "taxa" else rows
        ).collect()

    for table, stream in tables(job.dump):
        found[table] = pl.concat(kept(table, rows) for rows in blocks(table, stream))
        if table == "observations":
            if "taxa" in found:
                found[table] = found[table].join(found["taxa"], on="taxon_id", how="semi")
            wanted[bit(found[table]["observation_uuid"])] = True

    database = connect()
    for table in list(found):
        database.register(table, found.pop(table).to_arrow())
    finish(job, regions, database)


if __name__ == "__main__":
    build(Job.from_arguments())
