"""Which of a release's photos are worth asking for, and where each of them is."""

from upath import UPath

from divshift.config import Config, Photos
from divshift.jobs.fetching.plans import planning, write_plan
from divshift.jobs.fetching.workers import Workers
from divshift.photos.statuses import Status
from divshift.query import sql
from divshift.query.database import Database
from divshift.store import Release
from divshift.udfs.photos import paths
from divshift.udfs.photos.fetch import is_http

PHOTOS_PER_TASK = 100_000
ASKED_AGAIN = (Status.UNAVAILABLE.value, Status.GIVEN_UP.value, Status.NOT_ALLOWED.value, Status.WITHDRAWN.value)


def plan_fetch(release: Release, config: Config, retry: bool, workers: Workers, folder: UPath) -> list[UPath]:
    """Write a file for each task, with the addresses of the photos that it is to fetch."""
    with planning(release, config) as connection:
        columns = ", ".join(name for name in paths.COLUMNS if name in connection.table("photos").columns)
        connection.execute(f"""
            CREATE TABLE wanted AS
            SELECT {columns}, status IS NOT NULL AS was_tried
            FROM photos LEFT JOIN (FROM downloads WHERE size = {sql.literal(config.photos.size)}) USING (photo_id)
            WHERE status IS NULL OR ({_worth_asking(config.source.photos, retry)})
        """)
        if not (count := len(connection.table("wanted"))):
            return []
        # New photos come first, and those that will share shards together. Then they are in hash order, since a
        # stretch of deleted ones must not look like a source that is down.
        rows = connection.sql(f"""
            SELECT {columns}, hash(photo_id) % {workers.task_count(count, PHOTOS_PER_TASK)} AS task
            FROM wanted LEFT JOIN groups USING (photo_id) ORDER BY task, was_tried, "group", hash(photo_id)
        """)
        return list(write_plan(rows, "task", folder).values())


def _worth_asking(source: str, retry: bool) -> str:
    """Give the condition on `downloads` under which a photo that has been tried is asked for again."""
    # Looking in a folder again costs nothing, and the file may have been put there since.
    if retry or not is_http(source):
        return f"status != '{Status.OK}'"
    return f"status != '{Status.OK}' AND (status IN {ASKED_AGAIN} OR source != {sql.literal(source)})"


def paths_of(release: Release, limits: Photos, photo_ids: list[int]) -> dict[int, str]:
    """Look up the addresses of a few photos."""
    rows = Database(release).sql("FROM photos WHERE photo_id IN (SELECT unnest(?::BIGINT[]))", [photo_ids])
    return dict(paths.photo_paths(rows.to_batches(), limits))
