"""A command that changes a store is a job. It holds a lease, and keeps a log and its row of the table `jobs`."""

import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

import polars as pl

from divshift import progress
from divshift.errors import InputError, NotNow, some
from divshift.io import files
from divshift.store import leases
from divshift.store.release import Release
from divshift.store.schemas import JOBS
from divshift.store.store import Store

SECONDS_BETWEEN_LOOKS = 2
# The jobs that decide which release is current.
PUBLISHING = ("build", "import", "refresh", "promote", "rollback")


class Outcome(StrEnum):
    RUNNING = "running"
    DONE = "done"
    UNFINISHED = "unfinished"
    HELD = "held"
    FAILED = "failed"
    STOPPED = "stopped"
    KILLED = "killed"


class Job:
    def __init__(self, store: Store, command: str, alone: bool) -> None:
        self.store = store
        self.began = datetime.now(UTC)
        self.lines = list[str]()
        self.name = f"{self.began:%Y%m%dT%H%M%S%f}-{command}-{files.unique_name()[:4]}"
        self.row: dict[str, Any] = {"job": self.name, "command": command, "started_at": self.began, "stages": []}
        self.row["outcome"] = Outcome.RUNNING
        self.lease = leases.Lease(store.leases, self.name, alone)
        self.ended = threading.Event()
        self._saving = threading.RLock()

    def note(self, release: Release | None = None, **values: Any) -> None:
        """Fill in some of its row, such as its `outcome` if that is not `done`."""
        if release:
            self.row |= {table: release.manifest["rows"][table] for table in ("observations", "photos", "species")}
            self.row["release"] = release.name
        self.row |= values

    def said(self, line: str) -> None:
        self.lines.append(f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} {line}\n")

    def stepped(self, title: str, detail: str, seconds: float) -> None:
        self.row["stages"].append({"stage": title, "detail": detail or None, "seconds": round(seconds, 2)})

    def others(self) -> list[leases.Holder]:
        return [each for each in leases.holders(self.store.leases) if each.alive and each.job != self.name]

    def begin(self) -> None:
        """Each job takes its lease before it looks at the others', so of any two at least one sees the other."""
        self._save()
        threading.Thread(target=self._keep_up, daemon=True).start()
        _note_the_dead(self.store)
        if self.lease.alone and (others := self.others()):
            raise NotNow(f"{self.store.root}: {some(each.job for each in others)} is using it. Run this again later.")
        with progress.step("Waiting for another job to tidy the store", minor=True):
            while any(each.alone for each in self.others()):
                time.sleep(SECONDS_BETWEEN_LOOKS)

    def end(self, outcome: Outcome, cause: str | None = None) -> None:
        with self._saving:
            if not self.ended.is_set():
                if cause:
                    self.row["cause"] = cause
                if self.row["outcome"] is Outcome.RUNNING or outcome is Outcome.STOPPED:
                    self.row["outcome"] = outcome
                self.said(": ".join(filter(None, [self.row["outcome"], self.row.get("cause")])))
                with suppress(OSError):  # The disk may be full.
                    self._save()
                self.ended.set()
                self.lease.give_up()

    def _save(self) -> None:
        with self._saving:
            if not self.ended.is_set():
                self.lease.renew()
                seconds = (datetime.now(UTC) - self.began).total_seconds()
                files.write_parquet(self.store.job(self.name), pl.DataFrame([self.row | {"seconds": seconds}], JOBS))
                files.write_bytes(self.store.log(self.name), "".join(self.lines).encode())

    def _keep_up(self) -> None:
        while not self.ended.wait(leases.RENEWED_EVERY_S):
            with suppress(Exception):  # The next try may get through.
                self._save()


_running = ContextVar[Job | None]("job", default=None)


def running_job() -> Job | None:
    return _running.get()


@contextmanager
def job(store: Store, command: str, alone: bool = False, unattended: bool = False) -> Iterator[Job]:
    """Run some work as a job, or as part of the job that is already running.

    A mistake leaves no store where there was none, unless `unattended`.
    """
    if (outer := _running.get()) and outer.store.root == store.root:
        yield outer
        return
    store.check_writable()
    is_new = not store.exists()
    this = Job(store, command, alone)
    token = _running.set(this)
    try:
        with progress.heard_by(this):
            this.begin()
            yield this
        this.end(Outcome.DONE)
    except BaseException as error:
        this.end(*_ending(error))
        if is_new and isinstance(error, InputError) and not unattended and not store.release_names():
            store.forget(this.name)
        raise
    finally:
        _running.reset(token)


def _ending(error: BaseException) -> tuple[Outcome, str]:
    """Give an error's outcome and cause.

    A store may be shared, and only our own messages are known to hold no secrets.
    """
    if isinstance(error, InputError | NotNow):
        outcome = Outcome.UNFINISHED if isinstance(error, NotNow) else Outcome.FAILED
        return outcome, str(error)
    if not isinstance(error, Exception):
        return Outcome.STOPPED, type(error).__name__
    where = traceback.extract_tb(error.__traceback__)[-1].name
    return Outcome.FAILED, getattr(error, "strerror", None) or f"{type(error).__name__} in {where}"


def _note_the_dead(store: Store) -> None:
    for dead in (each.job for each in leases.holders(store.leases) if not each.alive):
        with suppress(FileNotFoundError):
            row = files.read_parquet(store.job(dead)).filter(outcome=Outcome.RUNNING.value)
            if len(row):
                files.write_parquet(store.job(dead), row.with_columns(outcome=pl.lit(Outcome.KILLED.value)))
        leases.remove_lease(store.leases, dead)
