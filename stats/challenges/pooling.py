"""Gathers predictions from blocks of whole scores, photo by photo or averaged over each observation."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from divshift.stats.intervals import Floats
from divshift.stats.whole_scores import WholeScores


class Gathering:
    """Each photo keeps its own scores."""

    def __init__(self) -> None:
        self.lists: list[pl.DataFrame] = []
        self.known: list[pl.DataFrame] = []

    def add(self, block: WholeScores, known: Floats) -> None:
        """`known` is each photo's chance of being of a known species."""
        self.known.append(pl.DataFrame({"photo_id": block.photo_ids, "known": known}))
        self._take(block)

    def predictions(self) -> pl.DataFrame:
        """Give the `known`, `classes` and `scores` of each photo, in the order that they came."""
        return pl.concat(self.known).join(pl.concat(self.lists), on="photo_id", maintain_order="left")

    def _take(self, block: WholeScores) -> None:
        self.lists.append(block.listed())


class Pooling(Gathering):
    """Each photo gets the mean over the photos of its observation. Only unfinished observations are held whole."""

    def __init__(self, photos: pl.DataFrame) -> None:
        """`photos` has the `observation` of each `photo_id` that may come."""
        super().__init__()
        self.observations: dict[int, str] = dict(photos.select("photo_id", "observation").iter_rows())
        self.sizes = Counter(self.observations.values())
        self.seen = defaultdict[str, list[int]](list)
        self.sums: dict[str, NDArray[np.float32]] = {}
        self.latest: WholeScores | None = None

    def predictions(self) -> pl.DataFrame:
        self._finish(list(self.sums))  # These have a photo that could not be read.
        observation = pl.col("photo_id").replace_strict(self.observations)
        return super().predictions().with_columns(pl.col("known").mean().over(observation))

    def _take(self, block: WholeScores) -> None:
        self.latest = block
        complete = []
        for photo_id, scores in zip(block.photo_ids.tolist(), block.scores.astype(np.float32), strict=True):
            observation = self.observations[photo_id]
            self.sums[observation] = self.sums.get(observation, 0) + scores
            self.seen[observation].append(photo_id)
            if len(self.seen[observation]) == self.sizes[observation]:
                complete.append(observation)
        self._finish(complete)

    def _finish(self, observations: Sequence[str]) -> None:
        if not observations or self.latest is None:
            return
        photo_ids = [self.seen.pop(each) for each in observations]
        counts = np.array([len(each) for each in photo_ids])
        means = np.array([self.sums.pop(each) for each in observations]) / counts[:, None]
        block = replace(self.latest, photo_ids=np.concatenate(photo_ids), scores=means.repeat(counts, axis=0))
        self.lists.append(block.listed())


def gathering(photos: pl.DataFrame, pool: bool) -> Gathering:
    return Pooling(photos) if pool else Gathering()
