"""Finds an image that a source gave in place of photos, as a server that is down may do for every request."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from divshift.io import files
from divshift.photos.statuses import OUTAGE, Reply, Status
from divshift.query import sql
from divshift.query.database import Database
from divshift.store import Release, Store, StoredTable, own_files, shards
from divshift.upkeep import erasing
from divshift.upkeep.outage import FEWEST

# How many repeated images are looked into: the commonest of this job, and the commonest of all.
SUSPECTS = 20
WITNESSES = 5

AskAgain = Callable[[list[int]], dict[int, Reply]]


@dataclass(frozen=True)
class Suspect:
    """An image that several photos have. People do upload one file twice, so that alone proves nothing."""

    checksum: int
    photo_id: int  # One of them.
    prevails: bool  # Whether most photos have it, of this job's or of all.


def find_placeholders(release: Release, size: str, began: datetime, ask_again: AskAgain) -> list[int]:
    """Give the checksums of those that prevail, that their photos no longer come as, or that other photos now do."""
    if not own_files.parquet_files(release.store.checksums(size)):
        return []
    database = Database(release)
    given = f"""
        SELECT photo_id, checksum, bool_or(tried_at >= $1) AS is_new
        FROM fetched JOIN {_checksums(release.store, size)} USING (photo_id) SEMI JOIN photos USING (photo_id)
        WHERE size = $2 AND status = '{Status.OK}' GROUP BY ALL
    """
    repeated = f"""
        WITH given AS MATERIALIZED ({given}), images AS (
            SELECT checksum, min(photo_id) AS photo_id, count(*) AS copies, count_if(is_new) AS new_copies
            FROM given GROUP BY 1 HAVING copies > 1
        )
        SELECT checksum, photo_id,
            (copies >= {FEWEST} AND copies > (SELECT count(*) / 2 FROM given))
            OR (new_copies >= {FEWEST} AND new_copies > (SELECT count_if(is_new) / 2 FROM given))
        FROM images
        QUALIFY row_number() OVER (ORDER BY copies DESC, checksum) <= {SUSPECTS}
            OR row_number() OVER (ORDER BY new_copies DESC, checksum) <= {SUSPECTS}
    """
    suspects = [Suspect(*row) for row in database.frame(repeated, [began, size]).rows()]
    if not suspects:
        return []
    others = f"SELECT photo_id FROM ({given}) WHERE checksum NOT IN $3 ORDER BY hash(photo_id) LIMIT {WITNESSES}"
    witnesses = database.frame(others, [began, size, [each.checksum for each in suspects]])["photo_id"].to_list()
    replies = ask_again([*witnesses, *(each.photo_id for each in suspects)])
    now = {photo_id: reply.checksum for photo_id, reply in replies.items() if reply.status is Status.OK}
    given_for_others = {now.get(photo_id) for photo_id in witnesses}
    # While the source gives one image for everything, a photo that comes as another says nothing against its own.
    was_replaced = {each for each in suspects if now.get(each.photo_id) not in (None, each.checksum, *given_for_others)}
    return [
        each.checksum for each in suspects if each.prevails or each in was_replaced or each.checksum in given_for_others
    ]


def erase_placeholders(release: Release, size: str, checksums: list[int]) -> int:
    """Record their photos as an outage's, so that they are asked for again. Returns how many there were."""
    store = release.store
    query = f"SELECT parse_filename(filename) AS file, photo_id FROM {_checksums(store, size)} WHERE checksum IN ?"
    found = Database(release).frame(query, [checksums])
    going = erasing.among(found["photo_id"])
    packs = [pack for pack in shards.of_photos(store.packs()) if pack.parent.name.startswith(size)]
    erasing.erase_from_shards(store, packs, going)
    for folder in (store.embeddings(""), store.tables["predicted"].folder):
        for path in own_files.parquet_files(folder):
            if len(files.read_parquet(path, ["photo_id"]).filter(going)):
                erasing.drop_rows(path, going)
    # A run is named by its photos' ids, and would be taken for one that had learnt from the real photos.
    for run in (record["run"] for record in store.run_records()):
        if len(files.read_parquet(store.run(run) / "photos.parquet", ["photo_id"]).filter(going)):
            store.put_aside(*store.of_run(run))
    for (file,), rows in found.group_by("file"):
        own = erasing.among(rows["photo_id"])
        erasing.erase_fetched(store, store.photos(size) / str(file), own, own, OUTAGE, "one image for many photos")
    return found["photo_id"].n_unique()


def _checksums(store: Store, size: str) -> str:
    return sql.read_parquet(StoredTable(store.checksums(size)))
