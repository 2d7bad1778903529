"""Fetches and packs a shared release's photos on one machine, with no Spark, and says which have gone or changed."""

from dataclasses import replace
from datetime import UTC, datetime

import polars as pl

from divshift import progress
from divshift.config import Config
from divshift.io import files
from divshift.jobs.fetching.outages import known_photos, settle
from divshift.jobs.fetching.wanted import Fetch, paths_of
from divshift.photos.checksums import read_checksums
from divshift.photos.packing import pack_fetched
from divshift.photos.statuses import Reply, Status
from divshift.query.database import Database
from divshift.query.sql import literal
from divshift.store import Release, shards
from divshift.store.jobs import job
from divshift.udfs.photos.fetch import ask_again, fetch_photos
from divshift.udfs.photos.paths import photo_paths
from divshift.udfs.photos.results import ResultWriter
from divshift.upkeep.photo_counts import PhotoCounts

GONE = (Status.NOT_FOUND.value, Status.NOT_IMAGE.value, Status.TOO_LARGE.value, Status.GIVEN_UP.value)


def fetch_shared(release: Release, config: Config, retry: bool) -> PhotoCounts:
    fetch, database = Fetch(release, config, retry), Database(release)
    source, limits = config.source.photos, config.photos
    failures, began = release.store.unsettled / files.unique_name(), datetime.now(UTC)

    def once_more(photo_ids: list[int]) -> dict[int, Reply]:
        return ask_again(paths_of(release, config, photo_ids), source, limits)

    with job(release.store, "photos") as this:
        known = list(paths_of(release, config, known_photos(release, config)).values())
        writer = ResultWriter(release.store, source, limits.size, failures)
        lacking = f"""
            SELECT p.* FROM photos AS p LEFT JOIN ({_groups(release, config)}) USING (photo_id)
            ANTI JOIN (FROM downloads WHERE size = ? AND NOT ({fetch.worth_asking})) USING (photo_id)
            ORDER BY "group", hash(photo_id)
        """
        with progress.step("Fetching photos", lambda: f"{writer.counts.total():,} tried"):
            wanted = photo_paths(database.sql(lacking, [limits.size]).to_batches(10_000), limits)
            statuses = fetch_photos(wanted, source, limits, writer, known)
            statuses, outage = settle(release, config, statuses, failures, began, once_more)
        _pack(database, config)
        return replace(fetch.counted(this, statuses, outage), differences=_differences(database, config))


def _groups(release: Release, config: Config) -> str:
    """Photos that are in the same partitions and splits share shards. Baselines cut across all, and have no say."""
    names = ", ".join(map(literal, ["", *config.keeping_splits(release.manifest["partitions"])]))
    return (
        f'SELECT photo_id, bit_xor(if(name IN ({names}), hash(name, split), 0)) AS "group" FROM partitions GROUP BY 1'
    )


def _pack(database: Database, config: Config) -> None:
    release, size = database.release, config.photos.size
    query = f"""
        SELECT photo_id, file, "group" FROM downloads JOIN ({_groups(release, config)}) USING (photo_id)
        WHERE size = ? AND status = '{Status.OK}' ORDER BY tried_at
    """
    packed = shards.read_index(release.store.shards, shards.finished_packs(release.shards / size))
    if len(photos := database.frame(query, [size]).join(packed, on="photo_id", how="anti", maintain_order="left")):
        with progress.step(f"Packing {len(photos):,} photos"):
            pack = release.shards / size / files.unique_name()
            pack_fetched(photos, release.store.photos(size), pack, config.photos.shard_megabytes)


def _differences(database: Database, config: Config) -> pl.DataFrame:
    """Each `photo_id` that had been fetched when the release was shared, and that has `gone` or `changed` since."""
    size = config.photos.size
    query = """
        SELECT photo_id, checksum AS shared, status FROM photos JOIN downloads USING (photo_id)
        WHERE size = ? AND checksum IS NOT NULL ORDER BY 1
    """
    now = read_checksums(database.release.store, size)
    rows = database.frame(query, [size]).join(now, on="photo_id", how="left", maintain_order="left")
    is_changed = (pl.col("checksum") != pl.col("shared")) & (size == database.release.config().photos.size)
    change = pl.when(pl.col("status").is_in(GONE)).then(pl.lit("gone")).when(is_changed).then(pl.lit("changed"))
    differences = rows.select("photo_id", change=change).drop_nulls()
    files.write_bytes(database.release.document("differences"), differences.write_csv().encode())
    return differences
