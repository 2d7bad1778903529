"""Tells photos of known species from others, by a rule fitted on validation photos of known species alone.

Hiding a photo's own class from the model shows what a photo of an unknown species looks like to it.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit, log_expit, log_softmax, softmax
from scipy.stats import rankdata

from divshift.config import StudyConfig
from divshift.stats.calibration import MIN_CALIBRATION_PHOTOS, log_scores, matrix, ranked_again
from divshift.stats.intervals import Floats
from divshift.stats.whole_scores import WholeScores

PENALTY = 0.1
# These say that a species is known, each with its weight. `benchmarks/open_set.py` compares this rule with others.
SIGNS = {"likeness": 1, "closeness": 0.5}


@dataclass(frozen=True)
class Rejection:
    """Predictions have `classes`, their `scores`, and the photo's `likeness` and `closeness` to each one's photos."""

    weights: Floats  # Of the model's log scores and of the likeness, in naming.
    slopes: Floats  # Of each of the signs.
    intercept: float
    threshold: float = 0

    @classmethod
    def fit(cls, validation: pl.DataFrame, predictions: pl.DataFrame, study: StudyConfig) -> Self:
        """Fit a logistic regression on a fixed blend of the signs, and a threshold that keeps enough known photos."""
        rows = predictions.join(validation.select("photo_id", "label"), on="photo_id")
        own = matrix(rows["classes"]) == rows["label"].to_numpy()[:, None]
        known_signs = _signs(rows)
        unknown_signs = _signs(rows, hidden=own)
        middle = known_signs.mean(axis=0)
        direction = np.array(list(SIGNS.values())) / (known_signs.std(axis=0) + 1e-6)
        known = (known_signs - middle) @ direction
        unknown = (unknown_signs - middle) @ direction
        unit = np.append(known, unknown).std() + 1e-9
        share = study.unknown_share

        def loss(line: Floats) -> float:
            accepted = log_expit(np.polyval(line, known / unit))
            rejected = log_expit(-np.polyval(line, unknown / unit))
            return PENALTY * line[0] ** 2 - (1 - share) * accepted.sum() - share * rejected.sum()

        slope, intercept = minimize(loss, [1, 0], bounds=[(0.01, None), (None, None)]).x
        slopes = direction * slope / unit
        rule = cls(_naming_weights(_evidence(rows), own), slopes, intercept - middle @ slopes)
        threshold = np.quantile(rule.known(rows), 1 - study.keep_known)
        return replace(rule, threshold=float(threshold))

    def known(self, predictions: pl.DataFrame) -> Floats:
        """Give each photo's chance of being of a known species."""
        return expit(_signs(predictions) @ self.slopes + self.intercept)

    def named(self, block: WholeScores, likeness: Floats) -> WholeScores:
        """Calibrate the scores, given that the species is a known one. `likeness` is to every class."""
        of_scores, of_likeness = self.weights
        return replace(block, scores=softmax(of_scores * block.logs + of_likeness * likeness, axis=1))

    def among_listed(self, predictions: pl.DataFrame) -> pl.DataFrame:
        """Calibrate the `classes` and `scores`, given that the truth is listed. They serve to fit by."""
        return ranked_again(predictions.drop(SIGNS), softmax(_evidence(predictions) @ self.weights, axis=1))

    @property
    def accepts(self) -> pl.Expr:
        return pl.col("known") >= self.threshold


def _signs(predictions: pl.DataFrame, hidden: np.ndarray | bool = False) -> Floats:
    """Give each photo's largest sign of each kind, over the classes that are not hidden."""
    largest = [np.where(hidden, -np.inf, matrix(predictions[name])).max(axis=1) for name in SIGNS]
    return np.column_stack(largest).astype(float)


def _evidence(predictions: pl.DataFrame) -> Floats:
    return np.stack([log_scores(predictions), matrix(predictions["likeness"])], axis=2)


def _naming_weights(evidence: Floats, own: np.ndarray) -> Floats:
    """Weigh each kind of evidence by temperature scaling, first on its own and then in their sum.

    They are not fitted jointly, since a few photos cannot say which deserves more.
    """
    is_listed = own.any(axis=1)
    evidence = evidence[is_listed]
    own = own[is_listed]
    if len(own) < MIN_CALIBRATION_PHOTOS:
        return np.array([1.0, 0.0])

    def sharpness(logits: Floats) -> float:
        unit = logits.std(axis=1).mean() + 1e-9

        def loss(scale: float) -> float:
            return -log_softmax(logits * scale / unit, axis=1)[own].sum() + PENALTY * scale**2

        return minimize_scalar(loss, bounds=(0, 50), method="bounded").x / unit

    weights = np.array([sharpness(evidence[:, :, kind]) for kind in range(2)])
    return weights * sharpness(evidence @ weights)


def auroc(scores: Floats, is_positive: np.ndarray) -> float | None:
    """Give the chance that a positive outranks a negative, from the Mann-Whitney U statistic."""
    positives = int(is_positive.sum())
    negatives = int((~is_positive).sum())
    wins = rankdata(scores)[is_positive].sum() - positives * (positives + 1) / 2
    return float(wins / positives / negatives) if positives and negatives else None
