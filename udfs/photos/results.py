"""What came of asking for each photo, and the files that record it."""

import re
import time
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import polars as pl
from upath import UPath

from divshift.config import Photos
from divshift.errors import first_line
from divshift.identity import digest
from divshift.io import files
from divshift.photos import images
from divshift.photos.checksums import write_checksums
from divshift.photos.statuses import Status
from divshift.store import Store, own_files
from divshift.store.schemas import FETCHED

FILE_BYTES = 64 << 20
# A kill loses at most this much work.
SECONDS_PER_FILE = 60
PREFIX_DIGITS = 7


@dataclass(frozen=True)
class FetchResult:
    status: Status
    detail: str | None = None
    image: bytes | None = None


def check_image(data: bytes, limits: Photos) -> FetchResult:
    try:
        width, height = images.dimensions(data)
        if width * height > limits.max_megapixels * 1e6:
            return FetchResult(Status.TOO_LARGE, f"{width} x {height} pixels")
        images.decode(data, at_least=1)
    except images.Image.DecompressionBombError as error:
        return FetchResult(Status.TOO_LARGE, first_line(error))
    except (OSError, ValueError, SyntaxError) as error:
        return FetchResult(Status.NOT_IMAGE, re.sub(r" <.*>", "", first_line(error)))
    return FetchResult(Status.OK, image=data)


def photos_in(file: UPath) -> int:
    return int(file.stem.rpartition("-")[2])


class ResultWriter:
    """Gathers results into files. A photo and its status are one row, so neither is ever without the other.

    Failures wait in a folder of their own, until the whole job has shown whether they are final.
    """

    def __init__(self, store: Store, source: str, size: str, failures: UPath, task: str = "") -> None:
        self.store = store
        self.size = size
        self.constants = {"source": source, "size": size}
        self.failures = failures
        # The names of a task's files begin alike, by which a second attempt finds them.
        self.prefix = digest(task)[:PREFIX_DIGITS]
        self.counts = Counter[str]()
        self._begin()

    def stored(self) -> pl.DataFrame:
        """Read the `photo_id` and `status` of all that any attempt at this task has written."""
        pattern = rf"{self.prefix}[0-9a-f]+-\d+\.parquet"
        folders = (self.store.photos(self.size), self.failures)
        paths = [path for folder in folders for path in own_files.folders(folder, pattern)]
        columns = ["photo_id", "status"]
        frames = [files.read_parquet(path, columns) for path in paths]
        return pl.concat([pl.DataFrame(schema=FETCHED).select(columns), *frames]).unique("photo_id")

    def _begin(self) -> None:
        self.rows: list[dict[str, Any]] = []
        self.bytes = 0
        self.began = time.monotonic()

    def add(self, photo_id: int, result: FetchResult) -> None:
        length = len(result.image) if result.image else None
        row = {"photo_id": photo_id, "status": result.status.value, "detail": result.detail}
        self.rows.append(row | {"bytes": length, "tried_at": datetime.now(UTC), "image": result.image})
        self.bytes += length or 0
        if self.bytes > FILE_BYTES or time.monotonic() - self.began > SECONDS_PER_FILE:
            self.flush()

    def flush(self) -> None:
        self.counts.update(row["status"] for row in self.rows)
        if fetched := [row for row in self.rows if row["image"]]:
            write_checksums(self.store, self.size, *self._write(self.store.photos(self.size), fetched))
        if failed := [row for row in self.rows if not row["image"]]:
            self._write(self.failures, failed)
        self._begin()

    def _write(self, folder: UPath, results: list[dict[str, Any]]) -> tuple[str, pl.DataFrame]:
        name = f"{self.prefix}{files.unique_name()[PREFIX_DIGITS:]}-{len(results)}.parquet"
        constants = {key: pl.lit(value) for key, value in (self.constants | {"file": name}).items()}
        columns = {column: [row.get(column) for row in results] for column in FETCHED}
        rows = pl.DataFrame(columns, FETCHED).with_columns(**constants)
        files.write_parquet(folder / name, rows, compression="uncompressed", statistics=False)
        return name, rows
