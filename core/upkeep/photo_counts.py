"""Counts a release's photos by their status, and those that are still to be packed."""

from dataclasses import dataclass

import polars as pl

from divshift.errors import InputError
from divshift.photos.statuses import Status
from divshift.query.database import Database
from divshift.store import Release, own_files, shards

UNTRIED = "not tried"


@dataclass(frozen=True)
class PhotoCounts:
    statuses: pl.DataFrame  # Each `status`, its `photos`, and its commonest `detail`.
    unpacked: int
    outage: str | None = None  # The signs of one, in the job that has just ended.
    differences: pl.DataFrame | None = None  # Of a shared release: each `photo_id` that has gone or changed.

    @classmethod
    def of(cls, release: Release, size: str) -> "PhotoCounts":
        query = f"""
            SELECT coalesce(status, '{UNTRIED}') AS status, count(*) AS photos, mode(detail) AS detail,
                count(members.photo_id) AS members
            FROM photos LEFT JOIN (FROM downloads WHERE size = ?) USING (photo_id)
            LEFT JOIN (SELECT DISTINCT photo_id FROM partitions) AS members USING (photo_id)
            GROUP BY 1 ORDER BY 2 DESC, 1
        """
        statuses = Database(release).frame(query, [size])
        packs = shards.finished_packs(release.shards / size)
        packed = sum(own_files.count_rows(pack / "index") for pack in packs)
        packable = int(statuses.filter(status=Status.OK.value)["members"].sum())
        return cls(statuses.drop("members"), max(packable - packed, 0))

    @property
    def fetchable(self) -> int:
        return sum(count for status, count, _ in self.statuses.iter_rows() if status in (UNTRIED, Status.UNAVAILABLE))

    @property
    def complete(self) -> bool:
        return not (self.fetchable or self.unpacked)

    @property
    def shortfall(self) -> str:
        """Say why the photos are not complete."""
        signs = f"The source seems to be down: {self.outage}. If they are really gone, set photos.max_failing = 1. "
        return f"{signs if self.outage else ''}{self.fetchable:,} photos may still be fetched."

    @property
    def all_failed(self) -> bool:
        tried = set(self.statuses["status"]) - {UNTRIED}
        return bool(tried) and Status.OK not in tried

    def require_some(self, source: str) -> None:
        if self.all_failed:
            details = self.statuses["detail"].drop_nulls()
            raise InputError(
                f"{source}: not one photo could be fetched ({details[0]}). "
                "Check source.photos, photos.hosts and the network, and run this again."
            )
