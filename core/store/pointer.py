"""The one file of a store that changes: the name of its current release."""

import fcntl
import json
from dataclasses import dataclass
from pathlib import Path

from upath import UPath

from divshift.io import files


@dataclass(frozen=True)
class Pointer:
    """What the file said when it was read."""

    path: UPath
    release: str | None
    etag: str | None = None

    @classmethod
    def read(cls, path: UPath) -> "Pointer":
        try:
            # The tag comes first. If the file changes in between, the write fails, which is the safe way round.
            etag = None if files.is_local(path) else path.fs.info(path.path)["ETag"]
            return cls(path, files.read_json(path)["release"], etag)
        except (FileNotFoundError, NotADirectoryError):
            return cls(path, None)

    def move(self, release: str, store_format: int) -> bool:
        """Name another release, unless the file has changed since it was read."""
        # On one line, so that SQL engines read it as a table.
        content = json.dumps({"format": store_format, "release": release}).encode() + b"\n"
        return self._swap_on_disk(content) if files.is_local(self.path) else self._swap_in_bucket(content)

    def _swap_on_disk(self, content: bytes) -> bool:
        # The kernel lets go of this lock when its holder dies.
        with Path(self.path.with_name(".current.lock").path).open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if unchanged := self.read(self.path) == self:
                files.write_bytes(self.path, content)
            return unchanged

    def _swap_in_bucket(self, content: bytes) -> bool:
        condition = {"IfMatch": self.etag} if self.etag else {"IfNoneMatch": "*"}
        try:
            self.path.fs.pipe_file(self.path.path, content, **condition)
        except OSError:
            # s3fs gives a refused condition no error of its own.
            if self.read(self.path) == self:
                raise
            return False
        return True
