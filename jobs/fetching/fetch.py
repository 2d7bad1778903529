"""Fetches the photos that a release lacks, judges the failures, and packs the photos."""

from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from upath import UPath

from divshift import progress
from divshift.config import Config
from divshift.errors import InputError
from divshift.io import files
from divshift.jobs.fetching.outages import judge_fetch, known_photos
from divshift.jobs.fetching.packing import pack_photos
from divshift.jobs.fetching.wanted import paths_of, plan_fetch
from divshift.jobs.fetching.workers import Workers
from divshift.photos.statuses import Reply, Status
from divshift.store import Release, own_files
from divshift.store.jobs import Outcome, job
from divshift.udfs.photos.fetch import ask_again, is_http
from divshift.udfs.photos.noticeboard import Noticeboard
from divshift.udfs.photos.results import photos_in
from divshift.udfs.photos.task import FetchTask
from divshift.upkeep.photo_counts import PhotoCounts


def fetch_and_pack(release: Release, config: Config, retry: bool, workers: Workers) -> PhotoCounts:
    """Unless the counts are `complete`, it is worth running again."""
    source = config.source.photos
    if not is_http(source) and not files.locate(source).is_dir():
        raise InputError(f"{source}: there is no such folder of photos. Correct it with --set source.photos=...")
    with job(release.store, "photos") as this:
        scratch = release.store.unsettled / files.unique_name()
        statuses, outage = _fetch(release, config, retry, workers, scratch)
        pack_photos(release, config, workers, scratch)
        files.remove_scratch(scratch)

        fetched = statuses[Status.OK]
        this.note(release, photos_fetched=fetched, photos_failed=statuses.total() - fetched)
        counted = replace(PhotoCounts.of(release, config.photos.size), outage=outage)
        counted.require_some(source)
        if not counted.complete:
            this.note(outcome=Outcome.UNFINISHED, cause=counted.shortfall)
        return counted


def _fetch(
    release: Release, config: Config, retry: bool, workers: Workers, scratch: UPath
) -> tuple[Counter[str], str | None]:
    """Returns how many photos ended with each status, and the signs of an outage if there are any."""
    source = config.source.photos
    limits = config.photos
    failures = scratch / "failures"
    began = datetime.now(UTC)

    def tried() -> int:
        folders = (release.store.photos(limits.size), failures)
        return sum(photos_in(path) for folder in folders for path in own_files.parquet_files(folder))

    def once_more(photo_ids: list[int]) -> dict[int, Reply]:
        """Ask in a task, since the driver may not reach the source."""
        if not photo_ids:
            return {}
        ask = partial(ask_again, source=source, limits=limits)
        return workers.map(ask, [paths_of(release, limits, photo_ids)])[0]

    before = tried()
    known = paths_of(release, limits, known_photos(release, config)) if before else {}
    with progress.step("Fetching photos", lambda: f"{tried() - before:,} tried") as step:
        plans = plan_fetch(release, config, retry, workers, scratch / "wanted")
        board = Noticeboard(scratch, tasks=len(plans))
        task = FetchTask(release.store, source, limits, failures, board, list(known.values()))
        with board.kept_up(workers.running):
            statuses = sum(workers.map(task.run, plans), Counter[str]())
        step.detail = f"{statuses.total():,} tried"
        return judge_fetch(release, config, statuses, failures, began, once_more)
