"""Tells photos of known species from others, by a rule fitted on validation photos of known species alone.

Hiding a photo's own class from the model shows what a photo of an unknown species looks like to it.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
from scipy.optimize import minimize
from scipy.special import expit, log_expit, softmax
from scipy.stats import rankdata

from divshift.config import StudyConfig
from divshift.stats.calibration import fit_temperature, log_scores, matrix, ranked_again
from divshift.stats.intervals import Floats

PENALTY = 0.1
# In standard deviations of distance: how quickly a far photo's chance falls.
FADE = 0.25


@dataclass(frozen=True)
class Rejection:
    """Predictions have `classes`, their `scores`, and the photo's `likeness` to each one's training photos.

    Likeness tells a species from similar ones. `distance` catches what is like none of them, such as a car.
    """

    temperature: float
    slope: float
    intercept: float
    far: float
    spread: float
    threshold: float = 0

    @classmethod
    def fit(cls, validation: pl.DataFrame, predictions: pl.DataFrame, study: StudyConfig) -> Self:
        rows = predictions.join(validation.select("photo_id", "label"), on="photo_id")
        own, likeness = matrix(rows["classes"]) == rows["label"].to_numpy()[:, None], matrix(rows["likeness"])
        known, unknown = likeness.max(axis=1), np.where(own, -np.inf, likeness).max(axis=1)
        unit, share = np.append(known, unknown).std() + 1e-9, study.unknown_share

        def loss(line: Floats) -> float:
            accepted, rejected = (
                log_expit(sign * np.polyval(line, side / unit)) for sign, side in ((1, known), (-1, unknown))
            )
            return PENALTY * line[0] ** 2 - (1 - share) * accepted.sum() - share * rejected.sum()

        slope, intercept = minimize(loss, [1, 0], bounds=[(0.01, None), (None, None)]).x
        distance, rejected = rows["distance"].to_numpy(), 1 - study.keep_known
        far, spread = float(np.quantile(distance, 1 - rejected / 2)), float(distance.std()) * FADE + 1e-9
        rule = cls(fit_temperature(validation, predictions), slope / unit, intercept, far, spread)
        return replace(rule, threshold=float(np.quantile(rule.calibrate(rows)["known"], rejected)))

    def calibrate(self, predictions: pl.DataFrame) -> pl.DataFrame:
        """Add `known`, the chance that the species is a known one. The scores then add up to it."""
        known = expit(self.slope * matrix(predictions["likeness"]).max(axis=1).astype(float) + self.intercept)
        known *= expit((self.far - predictions["distance"].to_numpy()) / self.spread)
        scores = softmax(log_scores(predictions) / self.temperature, axis=1) * known[:, None]
        return ranked_again(predictions.drop("likeness", "distance"), scores).with_columns(known=known)

    @property
    def accepts(self) -> pl.Expr:
        return pl.col("known") >= self.threshold


def pooled(predictions: pl.DataFrame, observations: pl.DataFrame) -> pl.DataFrame:
    """Give each photo the mean over the photos of its `observation`."""
    rows = predictions.join(observations.select("photo_id", "observation"), on="photo_id")
    listed = len(rows["classes"][0])
    means = (
        rows.with_columns(photos=pl.len().over("observation"))
        .explode("classes", "scores")
        .group_by("observation", "classes")
        .agg((pl.col("scores") / pl.col("photos")).sum())
        .sort("scores", "classes", descending=[True, False])
        .group_by("observation")
        .agg(pl.col("classes", "scores").head(listed))
    )
    known = rows.select("photo_id", "observation", pl.col("known").mean().over("observation"))
    return known.join(means, on="observation", maintain_order="left").drop("observation")


def auroc(scores: Floats, is_positive: np.ndarray) -> float | None:
    """The chance that a positive outranks a negative."""
    positives, negatives = int(is_positive.sum()), int((~is_positive).sum())
    wins = rankdata(scores)[is_positive].sum() - positives * (positives + 1) / 2
    return float(wins / positives / negatives) if positives and negatives else None
