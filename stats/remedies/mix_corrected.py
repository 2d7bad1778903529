"""Corrects a model's scores for a new mix of species, which it estimates without any of the new labels."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from divshift.query.partitions import TRAIN
from divshift.stats.calibration import MIN_CALIBRATION_PHOTOS, fit_temperature, matrix, softened
from divshift.stats.intervals import Floats, Sample
from divshift.stats.remedies.remedy import Adjustment, Fitted, Remedy

ROUNDS = 100
# A fit stops once a round changes it by less than this.
MIX_TOLERANCE = 1e-3
LEAN_TOLERANCE = 1e-2
# An estimate starts as if it had seen this many photos of each species, and they showed nothing to correct.
LEAN_PHOTOS = 3.0
MIX_PHOTOS = 1.0
STRENGTHS = (0.25, 0.5, 0.75, 1)
# A gain of this many standard errors is a loss one time in ten.
SURE = 1.28


class MixCorrected(Remedy):
    name = "mix_corrected"
    label = "correcting the scores for the new species mix"
    trains = False

    def adjustment(self, fitted: Fitted) -> Adjustment:
        correction = MixCorrection(fitted.task.photos.filter(TRAIN)["label"], *fitted.held_out())

        def corrected(photos: pl.DataFrame, predictions: pl.DataFrame) -> pl.DataFrame:
            log_factors = correction.log_factors(predictions)
            if log_factors is None:
                return predictions
            return fitted.adjusted(photos, lambda block: block.reweighed(log_factors, correction.temperature))

        return corrected


@dataclass(frozen=True)
class Listed:
    """Calibrated predictions, with each listed class as its place among the labels."""

    classes: int
    index: NDArray[np.intp]
    scores: Floats

    def __getitem__(self, rows: NDArray[np.bool_]) -> "Listed":
        return Listed(self.classes, self.index[rows], self.scores[rows])

    def weighted(self, factors: Floats) -> Floats:
        scores = self.scores * factors[self.index]
        return scores / scores.sum(axis=1, keepdims=True)

    def expected(self, factors: Floats) -> Floats:
        """Count the photos of each class that the weighted scores lead one to expect."""
        return np.bincount(self.index.ravel(), self.weighted(factors).ravel(), self.classes).astype(float)

    def best(self, factors: Floats) -> NDArray[np.intp]:
        return self.index[np.arange(len(self.index)), self.weighted(factors).argmax(axis=1)]


@dataclass(frozen=True)
class Shift:
    """For each class, `change` is how many times commoner it has become, and `factors` multiply its scores."""

    change: Floats
    factors: Floats

    @classmethod
    def estimate(cls, held_out: Listed, truth: NDArray[np.intp], new: Listed) -> Self:
        """Estimate the new mix by expectation-maximisation (Saerens, Latinne and Decaestecker 2002)."""
        lean = _fit_lean(held_out, truth)
        before = held_out.expected(lean) + MIX_PHOTOS
        mix = before / before.sum()
        change = np.ones(new.classes)
        for _ in range(ROUNDS):
            photos = new.expected(lean * change) + MIX_PHOTOS * new.classes * mix
            previous = change
            change = photos / photos.sum() / mix
            if np.abs(change - previous) @ mix < MIX_TOLERANCE:
                break
        return cls(change, lean * change)


class MixCorrection:
    """It is fitted on validation photos, which have `label`, `observer_id` and `outing`, and on their predictions."""

    def __init__(self, labels: pl.Series, validation: pl.DataFrame, predictions: pl.DataFrame) -> None:
        self.labels = labels.unique().sort().to_numpy()
        self.temperature = fit_temperature(validation, predictions)
        held_out = softened(predictions.select("photo_id", "classes", "scores"), self.temperature)
        self.validation = validation.join(held_out, on="photo_id", maintain_order="left")
        self.truth = np.searchsorted(self.labels, self.validation["label"].to_numpy())

    def log_factors(self, predictions: pl.DataFrame) -> Floats | None:
        """Give each class's correction, as strong as the validation photos support. It is None if they support none."""
        if min(len(self.validation), len(predictions)) < MIN_CALIBRATION_PHOTOS:
            return None
        held_out = self._listed(self.validation)
        new = self._listed(softened(predictions, self.temperature))
        strength = self._supported_strength(held_out, new)
        if not strength:
            return None
        return strength * np.log(Shift.estimate(held_out, self.truth, new).factors)

    def _listed(self, rows: pl.DataFrame) -> Listed:
        index = np.searchsorted(self.labels, matrix(rows["classes"]))
        return Listed(len(self.labels), index, matrix(rows["scores"]))

    def _supported_strength(self, held_out: Listed, new: Listed) -> float:
        """Choose the exponent that gains most on validation photos, weighted to the new mix, or 0 if no gain is sure.

        This is two-fold cross-fitting: each half of the photos judges the other half's correction, so that an
        estimate cannot vouch for itself.
        """
        odd = self.validation["outing"].rank("dense").to_numpy() % 2 == 1
        new_photos = len(new.index)
        later = np.arange(new_photos) >= new_photos / 2
        halves = [(odd, later), (~odd, ~later)]
        shifts = [Shift.estimate(held_out[rows], self.truth[rows], new[new_rows]) for rows, new_rows in halves]
        weights = np.zeros(len(odd))
        right = np.zeros((len(odd), 1 + len(STRENGTHS)))
        for (rows, _), own, other in zip(halves, shifts, reversed(shifts), strict=True):
            weights[rows] = own.change[self.truth[rows]]
            for column, strength in enumerate((0, *STRENGTHS)):
                right[rows, column] = held_out[rows].best(other.factors**strength) == self.truth[rows]
        gains = right[:, 1:] - right[:, :1]  # The first column is that of no correction.
        weights = weights / weights.sum()
        sample = Sample([self.validation], [gains], least=-1)
        gain = sample.mean(0, weights)
        # Photos that are harder than their mix explains have changed in other ways, which mislead the estimate.
        harder = max(weights @ held_out.scores[:, 0] - new.scores[:, 0].mean(), 0)
        sure = gain.value > SURE * sample.error(gain) + harder
        return STRENGTHS[(gain.value * sure).argmax()] if sure.any() else 0


def _fit_lean(held_out: Listed, truth: NDArray[np.intp]) -> Floats:
    """Fit a factor for each class that makes its scores add up to its photos, by iterative proportional scaling.

    Models seldom learn exactly the mix that they saw.
    """
    is_listed = (held_out.index == truth[:, None]).any(axis=1)
    photos = np.bincount(truth[is_listed], minlength=held_out.classes)
    lean = np.ones(held_out.classes)
    for _ in range(ROUNDS):
        previous = lean
        lean = (photos + LEAN_PHOTOS) / (held_out.expected(lean) / lean + LEAN_PHOTOS)
        if np.abs(lean / previous - 1).max() < LEAN_TOLERANCE:
            break
    return lean
