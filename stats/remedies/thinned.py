"""Thinning the training observations of each species to a least distance."""

from dataclasses import dataclass, replace

import polars as pl

from divshift.config import Config
from divshift.query.partitions import TRAIN
from divshift.stats.remedies.remedy import Remedy
from divshift.stats.task import Task


@dataclass(frozen=True)
class Thinned(Remedy):
    name = "thinned"
    label = "spatial thinning"
    needs_places = True
    metres: float = 0

    def under(self, config: Config) -> Remedy:
        return Thinned(config.study.thin_m)

    def task(self, plain: Task, shifted: str, photos: pl.DataFrame) -> Task:
        from divshift.earth.thinning import thinned  # Numba is slow to load.

        # An observation's number is a hash already.
        train = thinned(plain.photos.filter(TRAIN), "observation", self.metres)
        kept = pl.concat([train, plain.photos.filter(~TRAIN)]).sort("photo_id")
        if len(kept) == len(plain.photos):
            return plain
        return replace(plain, title=f"{plain.title}, thinned", photos=kept)
