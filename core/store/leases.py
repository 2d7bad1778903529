"""Says which jobs are at work in a store, so that nothing is removed from under one."""

import fcntl
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from upath import UPath

from divshift.io import files
from divshift.store import own_files

RENEWED_EVERY_S = 30
# Seen from another machine, a job is dead once it has been silent for this long. Clocks may differ by a little less.
LAPSES_AFTER_S = 600


@dataclass(frozen=True)
class Holder:
    job: str
    alone: bool  # Whether it removes things, and so can share the store with no other.
    alive: bool


class Lease:
    def __init__(self, folder: UPath, job: str, alone: bool) -> None:
        self.path = folder / f"{job}.json"
        self.alone = alone
        # The kernel lets go of this when the job dies, so its own machine need not wait for the lease to lapse.
        self.lock = _lock_of(job).open("w")
        fcntl.flock(self.lock, fcntl.LOCK_EX)

    def renew(self) -> None:
        files.write_json(self.path, {"alone": self.alone, "until": time.time() + LAPSES_AFTER_S})

    def give_up(self) -> None:
        with suppress(OSError):
            remove_lease(self.path.parent, self.path.stem)
        self.lock.close()


def holders(folder: UPath) -> list[Holder]:
    paths = own_files.folders(folder, rf"{own_files.JOB}\.json")
    leases = ((path.stem, files.read_json_if_there(path)) for path in paths)
    return [Holder(job, lease["alone"], _is_alive(job, lease["until"])) for job, lease in leases if lease]


def remove_lease(folder: UPath, job: str) -> None:
    files.remove(folder / f"{job}.json")
    with suppress(OSError):  # It may be another user's, or on another machine.
        _lock_of(job).unlink()


def _lock_of(job: str) -> Path:
    return Path(tempfile.gettempdir(), f"divshift-{job}.lock")


def _is_alive(job: str, until: float) -> bool:
    try:
        with _lock_of(job).open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        return time.time() < until
    return False
