"""Corrects a model's scores for a new mix of species, which it estimates without any of the new labels."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from divshift.stats.metrics import rank_of_truth

ROUNDS = 100
MIN_CALIBRATION_PHOTOS = 20
# The estimate starts as if it had seen this many photos a species in the training mix. It keeps a few
# uncertain photos from wiping out a species.
PRIOR_PHOTOS = 1.0


def correct_for_mix(predictions: pl.DataFrame, trained: pl.DataFrame, temperature: float) -> pl.DataFrame:
    """Rank each photo's listed classes again, by expectation-maximisation of the mix."""
    counts = trained.group_by("label").len().sort("label")
    training_mix = counts["len"].to_numpy() / len(trained)
    classes = matrix(predictions["classes"])
    index = np.searchsorted(counts["label"].to_numpy(), classes)
    scores = softmax(log_scores(predictions) / temperature, axis=1)
    ratio, prior = np.ones(len(counts)), PRIOR_PHOTOS * len(counts) * training_mix
    for _ in range(ROUNDS):
        corrected = scores * ratio[index]
        corrected /= corrected.sum(axis=1, keepdims=True)
        expected = np.bincount(index.ravel(), corrected.ravel(), len(counts)) + prior
        ratio, previous = expected / expected.sum() / training_mix, ratio
        if np.abs(ratio - previous) @ training_mix < 1e-4:
            break
    return ranked_again(predictions, corrected)


def ranked_again(predictions: pl.DataFrame, corrected: NDArray[Any]) -> pl.DataFrame:
    classes = matrix(predictions["classes"])
    order = np.argsort(-corrected, axis=1, kind="stable")
    return predictions.with_columns(
        classes=pl.Series(np.take_along_axis(classes, order, 1)).arr.to_list(),
        scores=pl.Series(np.take_along_axis(corrected, order, 1).astype(np.float32)).arr.to_list(),
    )


def softened(predictions: pl.DataFrame, temperature: float) -> pl.DataFrame:
    if predictions.is_empty():
        return predictions
    return ranked_again(predictions, softmax(log_scores(predictions) / temperature, axis=1))


def fit_temperature(validation: pl.DataFrame, predictions: pl.DataFrame) -> float:
    """The correction needs scores that mean what they say. This finds how far to soften them."""
    listed = rank_of_truth(validation, predictions).drop_nulls("rank").join(predictions, on="photo_id")
    if len(listed) < MIN_CALIBRATION_PHOTOS:
        return 1.0
    logits, truth = log_scores(listed), (np.arange(len(listed)), listed["rank"].to_numpy() - 1)

    def loss(temperature: float) -> float:
        return -log_softmax(logits / temperature, axis=1)[truth].mean()

    return float(minimize_scalar(loss, bounds=(0.25, 8), method="bounded").x)


def matrix(lists: pl.Series) -> NDArray[Any]:
    return lists.explode().to_numpy().reshape(len(lists), -1)


def log_scores(predictions: pl.DataFrame) -> NDArray[np.float64]:
    return np.log(np.maximum(matrix(predictions["scores"]).astype(float), 1e-30))
