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
# What says that a species is known, and the say of each. `benchmarks/open_set.py` compares this rule with others.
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
        rows = predictions.join(validation.select("photo_id", "label"), on="photo_id")
        own = matrix(rows["classes"]) == rows["label"].to_numpy()[:, None]
        known, unknown, share = _signs(rows), _signs(rows, hidden=own), study.unknown_share
        middle, direction = known.mean(axis=0), np.array(list(SIGNS.values())) / (known.std(axis=0) + 1e-6)
        known, unknown = ((side - middle) @ direction for side in (known, unknown))
        unit = np.append(known, unknown).std() + 1e-9

        def loss(line: Floats) -> float:
            accepted, rejected = (
                log_expit(sign * np.polyval(line, side / unit)) for sign, side in ((1, known), (-1, unknown))
            )
            return PENALTY * line[0] ** 2 - (1 - share) * accepted.sum() - share * rejected.sum()

        slope, intercept = minimize(loss, [1, 0], bounds=[(0.01, None), (None, None)]).x
        slopes = direction * slope / unit
        rule = cls(_naming_weights(_evidence(rows), own), slopes, intercept - middle @ slopes)
        return replace(rule, threshold=float(np.quantile(rule.known(rows), 1 - study.keep_known)))

    def known(self, predictions: pl.DataFrame) -> Floats:
        """Each photo's chance of being of a known species."""
        return expit(_signs(predictions) @ self.slopes + self.intercept)

    def named(self, block: WholeScores, likeness: Floats) -> WholeScores:
        """Calibrated scores, given that the species is a known one. `likeness` is to every class."""
        of_scores, of_likeness = self.weights
        return replace(block, scores=softmax(of_scores * block.logs + of_likeness * likeness, axis=1))

    def among_listed(self, predictions: pl.DataFrame) -> pl.DataFrame:
        """Calibrated `classes` and `scores`, given that the truth is listed. They serve to fit by."""
        return ranked_again(predictions.drop(SIGNS), softmax(_evidence(predictions) @ self.weights, axis=1))

    @property
    def accepts(self) -> pl.Expr:
        return pl.col("known") >= self.threshold


def _signs(predictions: pl.DataFrame, hidden: np.ndarray | bool = False) -> Floats:
    """Of each kind, a photo's largest."""
    return np.column_stack([np.where(hidden, -np.inf, matrix(predictions[name])).max(axis=1) for name in SIGNS]).astype(
        float
    )


def _evidence(predictions: pl.DataFrame) -> Floats:
    return np.stack([log_scores(predictions), matrix(predictions["likeness"])], axis=2)


def _naming_weights(evidence: Floats, own: np.ndarray) -> Floats:
    """Each kind is calibrated on its own, and then their mean is. A few photos cannot say which deserves more."""
    evidence, own = evidence[own.any(axis=1)], own[own.any(axis=1)]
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
    """The chance that a positive outranks a negative."""
    positives, negatives = int(is_positive.sum()), int((~is_positive).sum())
    wins = rankdata(scores)[is_positive].sum() - positives * (positives + 1) / 2
    return float(wins / positives / negatives) if positives and negatives else None
