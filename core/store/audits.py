"""A release's audits. Each is a folder of tables with a marker. SQL and the report show the latest."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from upath import UPath

from divshift.io import files
from divshift.store import own_files
from divshift.store.markers import write_marker

AUDIT_TABLES = ("background", "cells", "climates", "effort", "gaps", "shares", "target_group")
MARKER = "audit.json"
LATEST = "latest.json"


@dataclass(frozen=True)
class Audit:
    folder: UPath
    facts: dict[str, Any]


@dataclass(frozen=True)
class Audits:
    folder: UPath

    def latest(self) -> Audit | None:
        pointer = files.read_json_if_there(self.folder / LATEST)
        return pointer and self._open(self.folder / pointer["audit"])

    def find(self, key: str) -> Audit | None:
        attempts = own_files.folders(self.folder, f"{key}-{own_files.RANDOM}")
        return next(filter(None, map(self._open, attempts)), None)

    @contextmanager
    def draft(self, key: str) -> Iterator[UPath]:
        folder = self.folder / f"{key}-{files.unique_name()}"
        try:
            yield folder
        except BaseException:
            with suppress(OSError):
                files.remove_scratch(folder)
            raise

    def finish(self, folder: UPath, facts: dict[str, Any]) -> Audit:
        files.remove_scratch(folder / "work")
        write_marker(folder / MARKER, facts, folder.glob("*.tif"))
        return Audit(folder, facts)

    def make_latest(self, audit: Audit) -> None:
        """Point to an audit. The pointer is on one line, since Spark reads JSON so."""
        pointer = {"release": self.folder.name, "audit": audit.folder.name}
        files.write_bytes(self.folder / LATEST, json.dumps(pointer).encode())

    def _open(self, folder: UPath) -> Audit | None:
        facts = files.read_json_if_there(folder / MARKER)
        return facts and Audit(folder, facts)
