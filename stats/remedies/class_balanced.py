"""Drawing every species equally often."""

from dataclasses import replace

import polars as pl

from divshift.stats.remedies.remedy import Remedy
from divshift.stats.task import Task


class ClassBalanced(Remedy):
    name = "class_balanced"
    label = "class-balanced sampling"

    def task(self, plain: Task, shifted: str, photos: pl.DataFrame) -> Task:
        return replace(plain, title=f"{plain.title}, balanced", balanced=True)
