"""A model's listed classes and their scores as matrices, and the temperature that makes the scores honest."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from divshift.stats.metrics import rank_of_truth

MIN_CALIBRATION_PHOTOS = 20
LEAST_SCORE = 1e-30  # It keeps the log of a score finite.
TEMPERATURE_BOUNDS = (0.25, 8)


def matrix(lists: pl.Series) -> NDArray[Any]:
    return lists.explode().to_numpy().reshape(len(lists), -1)


def log_scores(predictions: pl.DataFrame) -> NDArray[np.float64]:
    scores = matrix(predictions["scores"]).astype(float)
    return np.log(np.maximum(scores, LEAST_SCORE))


def ranked_again(predictions: pl.DataFrame, corrected: NDArray[Any]) -> pl.DataFrame:
    classes = matrix(predictions["classes"])
    order = np.argsort(-corrected, axis=1, kind="stable")
    return predictions.with_columns(
        classes=pl.Series(np.take_along_axis(classes, order, 1)).arr.to_list(),
        scores=pl.Series(np.take_along_axis(corrected, order, 1).astype(np.float32)).arr.to_list(),
    )


def softened(predictions: pl.DataFrame, temperature: float) -> pl.DataFrame:
    """The scores become chances given that the truth is listed. They serve to fit by, and not to report."""
    if predictions.is_empty():
        return predictions
    return ranked_again(predictions, softmax(log_scores(predictions) / temperature, axis=1))


def fit_temperature(validation: pl.DataFrame, predictions: pl.DataFrame) -> float:
    """Find how far to soften the scores so that they mean what they say (temperature scaling, Guo et al. 2017).

    Given that the truth is listed, its chance is a softmax over the list alone, so the cut does not bias the fit.
    """
    listed = rank_of_truth(validation, predictions).drop_nulls("rank").join(predictions, on="photo_id")
    if len(listed) < MIN_CALIBRATION_PHOTOS:
        return 1.0
    logits = log_scores(listed)
    truth = (np.arange(len(listed)), listed["rank"].to_numpy() - 1)

    def loss(temperature: float) -> float:
        return -log_softmax(logits / temperature, axis=1)[truth].mean()

    return float(minimize_scalar(loss, bounds=TEMPERATURE_BOUNDS, method="bounded").x)
