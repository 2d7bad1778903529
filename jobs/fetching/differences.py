"""Says which of a shared release's photos have gone or changed since it was shared."""

import polars as pl

from divshift.io import files
from divshift.photos.checksums import read_checksums
from divshift.photos.statuses import Status
from divshift.query.database import Database
from divshift.store import Release

GONE = (Status.NOT_FOUND.value, Status.NOT_IMAGE.value, Status.TOO_LARGE.value, Status.GIVEN_UP.value)


def write_differences(release: Release, size: str) -> pl.DataFrame:
    """List each `photo_id` that had been fetched when the release was shared, and that has `gone` or `changed`."""
    query = """
        SELECT photo_id, checksum AS shared, status FROM photos JOIN downloads USING (photo_id)
        WHERE size = ? AND checksum IS NOT NULL ORDER BY 1
    """
    now = read_checksums(release.store, size)
    rows = Database(release).frame(query, [size]).join(now, on="photo_id", how="left", maintain_order="left")
    is_shared_size = size == release.config().photos.size
    is_changed = (pl.col("checksum") != pl.col("shared")) & is_shared_size
    change = pl.when(pl.col("status").is_in(GONE)).then(pl.lit("gone")).when(is_changed).then(pl.lit("changed"))
    differences = rows.select("photo_id", change=change).drop_nulls()
    files.write_bytes(release.document("differences"), differences.write_csv().encode())
    return differences
