"""The one file that says which of a store's releases is current, and which have been."""

import fcntl
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from upath import UPath

from divshift.errors import DamagedFile
from divshift.io import files


@dataclass(frozen=True)
class Pointer:
    """A pointer holds what the file said when it was read."""

    path: UPath
    content: dict[str, Any]
    etag: str | None = None

    @classmethod
    def read(cls, path: UPath) -> "Pointer":
        try:
            # The tag comes first. If the file changes in between, the write fails, which is the safe way round.
            etag = None if files.is_local(path) else path.fs.info(path.path)["ETag"]
            content = files.read_json(path)
        except (FileNotFoundError, NotADirectoryError):
            return cls(path, {})
        if not isinstance(content, dict) or not isinstance(content.get("release"), str):
            raise DamagedFile(path, "it names no release")
        return cls(path, content, etag)

    @property
    def release(self) -> str | None:
        return self.content.get("release")

    @property
    def published(self) -> list[str]:
        """These releases have been current and were not rolled back, in that order."""
        return self.content.get("published", [])

    @property
    def rolled_back(self) -> list[dict[str, str]]:
        """List each `release` that was rolled back, with its dump's `name` and the keys `dump` and `tables`."""
        return self.content.get("rolled_back", [])

    def move(self, content: dict[str, Any]) -> bool:
        """Replace the file's content unless it has changed since it was read, and tell whether that was done."""
        # On one line, so that SQL engines read it as a table.
        line = json.dumps(content).encode() + b"\n"
        return self._swap_on_disk(line) if files.is_local(self.path) else self._swap_in_bucket(line)

    def _swap_on_disk(self, content: bytes) -> bool:
        # The kernel lets go of this lock when its holder dies.
        with Path(self.path.with_name(".current.lock").path).open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            unchanged = self.read(self.path) == self
            if unchanged:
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
