"""Weighs what a photo shows by how likely each species is at its place."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from divshift.config import Training
from divshift.query.partitions import TRAIN, as_places
from divshift.stats.calibration import (
    MIN_CALIBRATION_PHOTOS,
    fit_temperature,
    log_scores,
    matrix,
    ranked_again,
    softened,
)
from divshift.stats.intervals import Floats
from divshift.stats.metrics import rank_of_truth
from divshift.stats.remedies.remedy import Adjustment, Fitted, Remedy
from divshift.stats.task import Predictor, Task

ROWS_AT_ONCE = 2048


class WithPlacePrior(Remedy):
    name = "place_prior"
    label = "a prior from place and climate"
    trains, needs_places = False, True

    def suits(self, training: Training) -> bool:
        return not training.of_places

    def adjustment(self, fitted: Fitted) -> Adjustment:
        validation, held_out = fitted.held_out()
        temperature = fit_temperature(validation, held_out)
        prior, at = fit_prior(fitted.predictor.of_places, fitted.task, validation, softened(held_out, temperature))
        return lambda photos, predictions: prior.apply(softened(predictions, temperature), at(photos, predictions))


@dataclass(frozen=True)
class PlacePrior:
    """`at_places` are a place model's predictions, with a row for each row of `predictions`."""

    labels: Floats
    log_frequency: Floats
    strength: float = 1

    @classmethod
    def fit(
        cls, trained: pl.DataFrame, validation: pl.DataFrame, predictions: pl.DataFrame, at_places: pl.DataFrame
    ) -> Self:
        """The scores must be calibrated. A place model that says nothing gets no weight."""
        counts = trained.group_by("label").len().sort("label")
        prior = cls(counts["label"].to_numpy(), np.log(counts["len"].to_numpy() / len(trained)))
        ranks = predictions.join(rank_of_truth(validation, predictions), on="photo_id", maintain_order="left")["rank"]
        listed = ranks.is_not_null()
        if listed.sum() < MIN_CALIBRATION_PHOTOS:
            return prior
        seen, ratios = (
            log_scores(predictions.filter(listed)),
            prior.log_ratios(predictions.filter(listed), at_places.filter(listed)),
        )
        truth = np.arange(len(seen)), ranks.drop_nulls().to_numpy() - 1

        def loss(strength: float) -> float:
            return -log_softmax(seen + strength * ratios, axis=1)[truth].mean()

        return cls(prior.labels, prior.log_frequency, float(minimize_scalar(loss, bounds=(0, 1.5), method="bounded").x))

    def apply(self, predictions: pl.DataFrame, at_places: pl.DataFrame) -> pl.DataFrame:
        """The listed classes keep their total, which may leave room for an unknown one."""
        total = matrix(predictions["scores"]).sum(axis=1, keepdims=True)
        weighed = log_scores(predictions) + self.strength * self.log_ratios(predictions, at_places)
        return ranked_again(predictions, softmax(weighed, axis=1) * total)

    def log_ratios(self, predictions: pl.DataFrame, at_places: pl.DataFrame) -> Floats:
        """How much likelier each listed class is here than anywhere. One too unlikely to list gets the least listed."""
        ratios = []
        for photos, places in zip(*(rows.iter_slices(ROWS_AT_ONCE) for rows in (predictions, at_places)), strict=True):
            listed, wanted = (np.searchsorted(self.labels, matrix(rows["classes"])) for rows in (places, photos))
            here = np.repeat(log_scores(places)[:, -1:], len(self.labels), axis=1)
            np.put_along_axis(here, listed, log_scores(places), axis=1)
            ratios.append(np.take_along_axis(here, wanted, axis=1) - self.log_frequency[wanted])
        return np.concatenate(ratios)


def fit_prior(
    of_places: Predictor, task: Task, validation: pl.DataFrame, held_out: pl.DataFrame
) -> tuple[PlacePrior, Callable[[pl.DataFrame, pl.DataFrame], pl.DataFrame]]:
    """Also gives a function that lines up the place model's predictions with those for some photos."""
    places = Task(task.title, as_places(task.photos), task.seed)

    def at(photos: pl.DataFrame, predictions: pl.DataFrame) -> pl.DataFrame:
        found = of_places.predict(places, as_places(photos))[1].rename({"photo_id": "observation"})
        owners = predictions.select("photo_id").join(photos, on="photo_id", maintain_order="left")
        return owners.select("observation").join(found, on="observation", maintain_order="left")

    return PlacePrior.fit(places.photos.filter(TRAIN), validation, held_out, at(validation, held_out)), at
