"""Training on both sides of a pair."""

from dataclasses import replace

import polars as pl

from divshift.query.partitions import TEST
from divshift.stats.remedies.remedy import Remedy
from divshift.stats.task import Task


class Joint(Remedy):
    name = "joint"
    label = "training on both partitions"

    def task(self, plain: Task, shifted: str, photos: pl.DataFrame) -> Task:
        both = pl.concat([plain.photos, photos.filter(~TEST)]).unique("photo_id", keep="first").sort("photo_id")
        return replace(plain, title=f"{plain.title} and {shifted}", photos=both)
