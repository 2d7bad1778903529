"""The control for size, which is confounded with bias."""

from dataclasses import replace

import numpy as np
import polars as pl

from divshift.query.partitions import TRAIN, VALIDATION
from divshift.stats.remedies.remedy import Remedy
from divshift.stats.task import Task


class SizeMatched(Remedy):
    name = "size_matched"
    label = "training on no more photos than the shifted side has"
    is_control = True

    def task(self, plain: Task, shifted: str, photos: pl.DataFrame) -> Task:
        """Keep whole outings in a seeded order until there are enough photos, and all the validation photos."""
        train = plain.photos.filter(TRAIN)
        wanted = len(photos.filter(TRAIN))
        if len(train) <= wanted:
            return plain
        outings, index = np.unique(train["outing"].to_numpy(), return_inverse=True)
        place_of_outing = np.random.default_rng(plain.seed).permutation(len(outings))
        order = np.argsort(place_of_outing[index], kind="stable")
        kept = pl.concat([train[order[:wanted]], plain.photos.filter(VALIDATION)]).sort("photo_id")
        return replace(plain, title=f"{plain.title}, {wanted:,} photos", photos=kept)
