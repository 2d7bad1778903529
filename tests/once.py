"""Folders that are made once for all the workers of a run, and that no test may change."""

import fcntl
import os
import shutil
from pathlib import Path

# Several runs of pytest share their folders if this names an empty folder for them.
RUN_VARIABLE = "DIVSHIFT_TEST_RUN"


class Once:
    def __init__(self, base_temp):
        of_this_run = base_temp.parent if "PYTEST_XDIST_WORKER" in os.environ else base_temp
        self.root = Path(os.environ.get(RUN_VARIABLE) or of_this_run / "once").resolve()
        self.root.mkdir(parents=True, exist_ok=True)
        self.watched = {}

    def make(self, fixture, fill, name=None):
        """The first worker to ask fills a folder, and the others wait for it."""
        folder = self.root / (name or fixture)
        done = folder.with_suffix(".done")
        with folder.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                fill(folder)
                done.touch()
        return self.watch(fixture, folder)

    def watch(self, fixture, folder):
        """From now on, a test that uses this fixture fails if the folder changes."""
        self.watched[fixture] = folder, dict(stamps(folder))
        return folder

    def changes(self, fixtures):
        """The files of these fixtures that came, went or were written since the last look."""
        changed = set()
        for fixture in self.watched.keys() & fixtures:
            folder, before = self.watched[fixture]
            self.watch(fixture, folder)
            _, after = self.watched[fixture]
            changed |= {path for path, _ in before.items() ^ after.items()}
        return sorted(changed)


def stamps(folder):
    """The size and time of each file, except a bucket's photos, which are too many to look at after every test."""
    for entry in list(os.scandir(folder)):
        if entry.is_file():
            yield entry.path, (entry.stat().st_size, entry.stat().st_mtime_ns)
        elif entry.is_dir() and entry.name != "bucket":
            yield from stamps(entry.path)
