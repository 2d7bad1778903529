"""Tells photos of known species from others, by a rule fitted on validation photos of known species alone.

Hiding a photo's own class from the model shows what a photo of an unknown species looks like to it.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from scipy.optimize import minimize
from scipy.special import expit, log_expit, softmax
from scipy.stats import rankdata

from divshift.config import Study
from divshift.stats.bootstrap import Floats
from divshift.stats.mix_correction import fit_temperature, log_scores, matrix, ranked_again

PENALTY = 1.0


@dataclass(frozen=True)
class Rejection:
    """Predictions have `classes`, their `scores`, and the photo's `likeness` to each one's training photos."""

    temperature: float
    weights: Floats
    threshold: float

    @classmethod
    def fit(cls, validation: pl.DataFrame, predictions: pl.DataFrame, study: Study) -> Self:
        temperature = fit_temperature(validation, predictions)
        rows = predictions.join(validation.select("photo_id", "label"), on="photo_id")
        own = matrix(rows["classes"]) == rows["label"].to_numpy()[:, None]
        known, unknown = (_signals(rows, temperature, hidden) for hidden in (np.zeros_like(own), own))
        spread = np.append(np.vstack([known, unknown]).std(axis=0)[:-1], 0)

        def loss(weights: Floats) -> float:
            share = study.unknown_share
            fit = (1 - share) * log_expit(known @ weights).sum() + share * log_expit(-unknown @ weights).sum()
            return PENALTY * ((weights * spread) ** 2).sum() / 2 - fit

        weights = minimize(loss, np.zeros(known.shape[1])).x
        return cls(temperature, weights, float(np.quantile(expit(known @ weights), 1 - study.keep_known)))

    def calibrate(self, predictions: pl.DataFrame) -> pl.DataFrame:
        """Add `known`, the chance that the species is a known one. The scores then add up to it."""
        hidden = np.zeros(matrix(predictions["classes"]).shape, bool)
        known = expit(_signals(predictions, self.temperature, hidden) @ self.weights)
        scores = softmax(log_scores(predictions) / self.temperature, axis=1) * known[:, None]
        return ranked_again(predictions.drop("likeness"), scores).with_columns(known=known)

    @property
    def accepts(self) -> pl.Expr:
        return pl.col("known") >= self.threshold


def _signals(predictions: pl.DataFrame, temperature: float, hidden: np.ndarray) -> Floats:
    likeness = np.where(hidden, -1, matrix(predictions["likeness"]))
    scores = softmax(np.where(hidden, -1e9, log_scores(predictions) / temperature), axis=1)
    return np.column_stack([likeness.max(axis=1), (likeness * scores).sum(axis=1), np.ones(len(scores))])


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
