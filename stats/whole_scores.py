"""A model's probability for every class.

A stored prediction lists only the best classes, so it is no distribution: the rest of the probability is missing.
Whatever reweighs, averages or looks up a probability does so here, a block of photos at a time, and cuts last.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import softmax

from divshift.stats.intervals import Floats

Ids = NDArray[np.int64]
# With thousands of classes, a block of this many photos takes some tens of megabytes.
PHOTOS_A_BLOCK = 512


@dataclass(frozen=True)
class WholeScores:
    photo_ids: Ids
    labels: Ids  # Every class that the model knows, in ascending order.
    scores: Floats  # A row for each photo, and a column for each label.
    list_length: int  # How many classes its predictions list, if it knows as many.

    @property
    def logs(self) -> Floats:
        return np.log(np.maximum(self.scores, np.finfo(float).tiny))

    def reweighed(self, log_factors: Floats, temperature: float = 1) -> Self:
        """Soften the scores, multiply them by the factors, and make each photo's add up to 1 again."""
        return replace(self, scores=softmax(self.logs / temperature + log_factors, axis=1))

    def listed(self) -> pl.DataFrame:
        """Give each `photo_id` with its best `classes` and their `scores`, as a prediction has them."""
        length = min(self.list_length, len(self.labels))
        best = np.argpartition(-self.scores, length - 1, axis=1)[:, :length]
        best = np.sort(best, axis=1)  # Equal scores then stay in the order of their labels.
        order = np.argsort(-np.take_along_axis(self.scores, best, axis=1), axis=1, kind="stable")
        columns = np.take_along_axis(best, order, axis=1)
        scores = np.take_along_axis(self.scores, columns, axis=1).astype(np.float32)
        return pl.DataFrame(
            [
                pl.Series("photo_id", self.photo_ids),
                pl.Series("classes", self.labels[columns]).arr.to_list(),
                pl.Series("scores", scores).arr.to_list(),
            ]
        )


Reading = Callable[[WholeScores], pl.DataFrame]  # What is to be kept of a block.
ScoresAt = Callable[[Ids], WholeScores]  # What a model of places gives for the places of some photos.


def in_blocks(photo_ids: Ids) -> list[Ids]:
    return np.split(photo_ids, range(PHOTOS_A_BLOCK, len(photo_ids), PHOTOS_A_BLOCK))
