"""What every fetch of a release's photos has in common, with Spark or without."""

from collections import Counter
from dataclasses import dataclass, replace
from hashlib import md5

from divshift.config import Config
from divshift.errors import InputError
from divshift.io import files
from divshift.photos.statuses import Status
from divshift.query.database import Database
from divshift.store import Release
from divshift.store.jobs import Job, Outcome
from divshift.udfs.photos.fetch import is_http
from divshift.udfs.photos.paths import photo_paths
from divshift.upkeep.photo_counts import PhotoCounts

ASKED_AGAIN = (Status.UNAVAILABLE.value, Status.GIVEN_UP.value, Status.NOT_ALLOWED.value, Status.WITHDRAWN.value)


@dataclass(frozen=True)
class Fetch:
    release: Release
    config: Config
    retry: bool

    def __post_init__(self) -> None:
        if not is_http(source := self.config.source.photos) and not files.locate(source).is_dir():
            raise InputError(f"{source}: there is no such folder of photos. Correct it with --set source.photos=...")

    @property
    def worth_asking(self) -> str:
        """A condition on `downloads`, for Spark and for DuckDB. They quote text differently, so it has a digest."""
        source = self.config.source.photos
        # Looking in a folder again costs nothing, and the file may have been put there since.
        if self.retry or not is_http(source):
            return f"status != '{Status.OK}'"
        from_elsewhere = f"md5(source) != '{md5(source.encode()).hexdigest()}'"
        return f"status != '{Status.OK}' AND (status IN {ASKED_AGAIN} OR {from_elsewhere})"

    def counted(self, this: Job, statuses: Counter[str], outage: str | None) -> PhotoCounts:
        """Also fills in the job's row."""
        this.note(
            self.release, photos_fetched=statuses[Status.OK], photos_failed=statuses.total() - statuses[Status.OK]
        )
        counted = replace(PhotoCounts.of(self.release, self.config.photos.size), outage=outage)
        counted.require_some(self.config.source.photos)
        if not counted.complete:
            this.note(outcome=Outcome.UNFINISHED, cause=counted.shortfall)
        return counted


def paths_of(release: Release, config: Config, photo_ids: list[int]) -> dict[int, str]:
    """For a few photos."""
    rows = Database(release).sql("FROM photos WHERE photo_id IN (SELECT unnest(?::BIGINT[]))", [photo_ids])
    return dict(photo_paths(rows.to_batches(), config.photos))
