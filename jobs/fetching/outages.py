"""Judges a fetch as a whole, and only then records its failures: as they came, or as an outage's."""

from collections import Counter
from datetime import datetime
from itertools import groupby

import polars as pl
from upath import UPath

from divshift.config import Config
from divshift.io import files
from divshift.photos.statuses import OUTAGE, Status
from divshift.query import sql
from divshift.query.database import Database
from divshift.store import Release, StoredTable, own_files
from divshift.udfs.photos.fetch import is_http
from divshift.udfs.photos.pace import HOPELESS_SHARE
from divshift.udfs.photos.results import PREFIX_DIGITS
from divshift.upkeep.outage import Evidence, outage
from divshift.upkeep.placeholders import AskAgain, erase_placeholders, find_placeholders

SAMPLE = 40
MONTH_S = 25 * 86_400
# What a source that is down may answer. A photo can be too large or on an unlisted host only by its own fault.
SEEMS_GONE = (Status.NOT_FOUND.value, Status.NOT_IMAGE.value)
DOUBTFUL = (*SEEMS_GONE, Status.UNAVAILABLE.value)


def known_photos(release: Release, config: Config) -> list[int]:
    """Pick some photos of the release that this source has given."""
    query = f"""
        SELECT photo_id FROM fetched SEMI JOIN photos USING (photo_id)
        WHERE size = ? AND source = ? AND status = '{Status.OK}' ORDER BY hash(photo_id) LIMIT {SAMPLE}
    """
    return Database(release).frame(query, [config.photos.size, config.source.photos])["photo_id"].to_list()


def judge_fetch(
    release: Release, config: Config, statuses: Counter[str], failures: UPath, began: datetime, ask_again: AskAgain
) -> tuple[Counter[str], str | None]:
    """`failures` is where the job's tasks left theirs. Returns the statuses that stand, and any signs of an outage."""
    signs = _record_failures(release, config, failures, began, ask_again)
    limits = config.photos
    may_be_down = is_http(config.source.photos) and limits.max_failing < 1
    if may_be_down and (placeholders := find_placeholders(release, limits.size, began, ask_again)):
        erased = erase_placeholders(release, limits.size, placeholders)
        lost = min(erased, statuses[Status.OK])
        statuses = statuses - Counter({Status.OK.value: lost}) + Counter({OUTAGE: lost})
        signs = f"it gave one image for {erased:,} photos"
    return statuses, signs


def _record_failures(
    release: Release, config: Config, failures: UPath, began: datetime, ask_again: AskAgain
) -> str | None:
    if not (paths := own_files.parquet_files(failures)):
        return None
    # A folder is read at once and in full, and may well hold only some of the photos.
    hopeless_share = HOPELESS_SHARE if is_http(config.source.photos) else 1
    signs = None
    if any(files.read_parquet(path, ["status"])["status"].is_in(DOUBTFUL).any() for path in paths):
        seen = _evidence(release, config, failures, began, ask_again)
        signs = outage(seen, config.photos.max_failing, hopeless_share)
    for _, of_a_task in groupby(paths, key=lambda path: path.name[:PREFIX_DIGITS]):
        # A speculative copy of a task may have failed on the same photos, which is no second run.
        rows = pl.concat(map(files.read_parquet, of_a_task)).unique("photo_id")
        name = f"{files.unique_name()}-{len(rows)}.parquet"
        if signs:
            status = pl.when(pl.col("status").is_in(DOUBTFUL)).then(pl.lit(OUTAGE)).otherwise("status")
            # The job's start is what later marks out the photos that were new to it.
            rows = rows.with_columns(status=status, tried_at=pl.lit(began))
        files.write_parquet(release.store.photos(config.photos.size) / name, rows.with_columns(file=pl.lit(name)))
    return signs


def _evidence(release: Release, config: Config, failures: UPath, began: datetime, ask_again: AskAgain) -> Evidence:
    database = Database(release)
    failed = sql.read_parquet(StoredTable(failures))
    seems_gone = f"SELECT photo_id FROM {failed} WHERE status IN {SEEMS_GONE} ORDER BY hash(photo_id) LIMIT {SAMPLE}"
    # A photo with a verdict of its own from an earlier job says nothing of this one.
    counts = f"""
        WITH history AS (
            SELECT photo_id, min(tried_at) AS first, bool_or(status = '{Status.OK}') AS ok,
                bool_or(status IN {DOUBTFUL}) AS judged
            FROM fetched WHERE size = $1 GROUP BY 1
        ), failing AS (
            SELECT status, first FROM {failed} LEFT JOIN history USING (photo_id)
            WHERE status IN {DOUBTFUL} AND judged IS NOT true
        ), since AS (SELECT least($2, min(first)) AS start FROM failing),
        earlier AS (SELECT history.* FROM history, since WHERE first < start AND (ok OR judged))
        SELECT (SELECT count(*) FROM history, since WHERE ok AND first >= start) + count(*), count(*),
            count(*) FILTER (status = '{Status.UNAVAILABLE}'),
            (SELECT avg((NOT ok)::INT) FROM earlier WHERE epoch(first) > (SELECT epoch(max(first)) FROM earlier) - $3)
        FROM failing
    """

    def statuses_now(photo_ids: list[int]) -> Counter[str]:
        return Counter(reply.status.value for reply in ask_again(photo_ids).values())

    return Evidence(
        statuses_now(known_photos(release, config)),
        statuses_now(database.frame(seems_gone)["photo_id"].to_list()),
        *database.frame(counts, [config.photos.size, began, MONTH_S]).row(0),
    )
