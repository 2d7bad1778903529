"""Packs a release's fetched photos into shards.

Photos that are in the same partitions and the same split share shards. An epoch over one partition then
reads only its own photos, while all the partitions together take one copy. A later release leaves a photo where it
is for as long as it belongs there.
"""

from collections import Counter

import duckdb
import polars as pl
from upath import UPath

from divshift import progress
from divshift.config import Config
from divshift.io import files
from divshift.jobs.fetching.plans import ROWS_AT_ONCE, planning, write_plan
from divshift.jobs.fetching.workers import Workers
from divshift.photos.packing import Packer, in_batches
from divshift.photos.statuses import Status
from divshift.query import sql
from divshift.store import Release, StoredTable, format_1, shards

# An earlier shard serves while some share of its photos belong in it. Each shard has its own limit in this range,
# so that they do not all wear out in one month.
LEAST_PERCENT_FULL = 50
MOST_PERCENT_FULL = 80


def pack_photos(release: Release, config: Config, workers: Workers, scratch: UPath) -> None:
    """Find or make a shard for each photo that is in a partition and in none of this release's shards yet."""
    size = config.photos.size
    packer = Packer(release.store, release.shards / size / files.unique_name(), config.photos.shard_megabytes)

    def pack(item: tuple[int, UPath]) -> Counter[str]:
        batch, plan = item
        return packer.pack_files(batch, files.read_parquet(plan))

    with progress.step("Packing shards") as step:
        with planning(release, config) as connection:
            _find_unplaced(connection, release, size)
            borrowed = _borrow(connection, release, size, packer.pack)
            batches = write_plan(_in_batches(connection), "batch", scratch / "batches")
        written = sum(workers.map(pack, list(batches.items())), Counter[str]())
        if batches or borrowed:
            shards.finish_pack(packer.pack)
        step.detail = f"{written['photos']:,} in {written['shards']:,} shards"
        if borrowed:
            step.detail += f", and {borrowed:,} stay in earlier ones"


def _find_unplaced(connection: duckdb.DuckDBPyConnection, release: Release, size: str) -> None:
    """Make the table `unplaced`."""
    folder = files.below(release.store.root, release.store.photos(size))
    connection.execute(f"""
        CREATE TABLE unplaced AS
        SELECT photo_id, "group", bytes, tried_at, {sql.literal(f"{folder}/")} || file AS file
        FROM downloads JOIN groups USING (photo_id) WHERE size = {sql.literal(size)} AND status = '{Status.OK}'
    """)
    for pack in shards.finished_packs(release.shards / size):
        connection.execute(f"DELETE FROM unplaced WHERE photo_id IN (SELECT photo_id FROM {_index_of(pack)})")


def _borrow(connection: duckdb.DuckDBPyConnection, release: Release, size: str, pack: UPath) -> int:
    """List the photos that stay in an earlier release's shards in the pack's index, and count them."""
    if not (lenders := _lending_packs(release, size)):
        return 0
    lent = " UNION ALL BY NAME ".join(f"({_whole_index(connection, release, lender)})" for lender in lenders)
    least_percent = f"{LEAST_PERCENT_FULL} + md5_number_lower(shard) % {MOST_PERCENT_FULL - LEAST_PERCENT_FULL}"
    # Two runs of `photos` at once may both have packed a photo.
    connection.execute(f"""
        CREATE TABLE borrowed AS
        WITH belonging AS (
            SELECT DISTINCT ON (photo_id) photo_id, bytes, shard, pack, shard_photos
            FROM ({lent}) AS lent JOIN unplaced USING (photo_id, bytes)
            WHERE "group" = split_part(shard, '-', 1) ORDER BY photo_id, pack, shard
        )
        FROM belonging QUALIFY 100 * count(*) OVER (PARTITION BY pack, shard) >= ({least_percent}) * shard_photos;
        DELETE FROM unplaced WHERE photo_id IN (SELECT photo_id FROM borrowed)
    """)
    count = 0
    for number, rows in enumerate(connection.table("borrowed").to_arrow_reader(ROWS_AT_ONCE)):
        files.write_parquet(pack / "index" / f"part-{number}-borrowed.parquet", pl.DataFrame(rows), synced=False)
        count += len(rows)
    return count


def _lending_packs(release: Release, size: str) -> list[UPath]:
    """Find those of the newest other release that has shards."""
    others = (
        each for each in reversed(release.store.releases()) if each.shards != release.shards and not each.is_shared
    )
    return next(filter(None, (shards.finished_packs(other.shards / size) for other in others)), [])


def _index_of(pack: UPath) -> str:
    return sql.read_parquet(StoredTable(pack / "index", evolved=True))


def _whole_index(connection: duckdb.DuckDBPyConnection, release: Release, pack: UPath) -> str:
    name = sql.literal(shards.pack_name(release.store.shards, pack))
    return format_1.whole_index(connection.sql(f"FROM {_index_of(pack)}"), name).sql_query()


def _in_batches(connection: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyRelation:
    """Files that were fetched one after another go together, since they hold the same few groups."""
    sizes = connection.sql(
        "SELECT file, sum(bytes)::BIGINT AS bytes FROM unplaced GROUP BY 1 ORDER BY min(tried_at), 1"
    )
    connection.register("batches", in_batches(pl.DataFrame(sizes.to_arrow_table())).to_arrow())
    return connection.sql(
        'SELECT photo_id, "group", file, batch FROM unplaced JOIN batches USING (file) ORDER BY batch'
    )
