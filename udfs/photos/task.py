"""One task of a fetch."""

from collections import Counter
from dataclasses import dataclass

import polars as pl
from upath import UPath

from divshift.config import Photos
from divshift.io import files
from divshift.store import Store
from divshift.udfs.photos.fetch import fetch_photos
from divshift.udfs.photos.noticeboard import Noticeboard
from divshift.udfs.photos.paths import photo_paths
from divshift.udfs.photos.results import ResultWriter


@dataclass(frozen=True)
class FetchTask:
    store: Store
    source: str
    limits: Photos
    failures: UPath
    board: Noticeboard
    known: list[str]  # Some paths that the source has given before.

    def run(self, plan: UPath) -> Counter[str]:
        """Fetch the photos of a plan, less those that an earlier attempt at it has stored. Counts their statuses."""
        writer = ResultWriter(self.store, self.source, self.limits.size, self.failures, task=str(plan))
        earlier = writer.stored()
        wanted = files.read_parquet(plan).filter(~pl.col("photo_id").is_in(earlier["photo_id"].implode()))
        if not self.board.is_called_off:
            paths = photo_paths(wanted.to_arrow().to_batches(), self.limits)
            with self.board.watched() as share:
                was_sent_away = fetch_photos(paths, self.source, self.limits, writer, self.known, share)
            if was_sent_away:
                self.board.call_off()
        return writer.counts + Counter(earlier["status"])
