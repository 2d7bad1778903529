"""Weighs what a photo shows by how likely each species is at its place."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from divshift.config import Training
from divshift.query.partitions import TRAIN, as_places
from divshift.stats.calibration import MIN_CALIBRATION_PHOTOS, fit_temperature, log_scores, matrix, softened
from divshift.stats.intervals import Floats
from divshift.stats.metrics import rank_of_truth
from divshift.stats.remedies.remedy import Adjustment, Fitted, Remedy
from divshift.stats.task import Model, Task
from divshift.stats.whole_scores import ScoresAt, WholeScores, in_blocks

STRENGTH_BOUNDS = (0, 1.5)


class WithPlacePrior(Remedy):
    name = "place_prior"
    label = "a prior from place and climate"
    trains = False
    needs_places = True

    def suits(self, training: Training) -> bool:
        return not training.of_places

    def adjustment(self, fitted: Fitted) -> Adjustment:
        validation, held_out = fitted.held_out()
        temperature = fit_temperature(validation, held_out)
        of_places = fitted.predictor.of_places
        prior = fit_prior(of_places, fitted.task, validation, softened(held_out, temperature))

        def weighed(photos: pl.DataFrame, predictions: pl.DataFrame) -> pl.DataFrame:
            at = of_places.at_observations(task_of_places(fitted.task), photos)
            return fitted.adjusted(
                photos, lambda block: block.reweighed(prior.log_factors(at(block.photo_ids)), temperature)
            )

        return weighed


@dataclass(frozen=True)
class PlacePrior:
    log_frequency: Floats  # Of each class, in the order of the labels.
    strength: float = 1

    @classmethod
    def fit(cls, trained: pl.DataFrame, validation: pl.DataFrame, predictions: pl.DataFrame, at: ScoresAt) -> Self:
        """Fit the strength by maximum likelihood, so that a place model that says nothing gets no weight.

        The scores must be calibrated. As for the temperature, the likelihood is that of the truth given that it is
        listed.
        """
        counts = trained.group_by("label").len().sort("label")
        prior = cls(np.log(counts["len"].to_numpy() / len(trained)))
        ranks = rank_of_truth(validation, predictions).select("photo_id", "rank").drop_nulls()
        listed = predictions.join(ranks, on="photo_id", maintain_order="left")
        if len(listed) < MIN_CALIBRATION_PHOTOS:
            return prior
        photo_ids = listed["photo_id"].to_numpy()
        columns = np.searchsorted(counts["label"].to_numpy(), matrix(listed["classes"]))
        blocks = []
        for rows in in_blocks(np.arange(len(listed))):
            of_every_class = prior.log_factors(at(photo_ids[rows]))
            blocks.append(np.take_along_axis(of_every_class, columns[rows], axis=1))
        ratios = np.concatenate(blocks)
        seen = log_scores(listed)
        truth = np.arange(len(seen)), listed["rank"].to_numpy() - 1

        def loss(strength: float) -> float:
            return -log_softmax(seen + strength * ratios, axis=1)[truth].mean()

        best = minimize_scalar(loss, bounds=STRENGTH_BOUNDS, method="bounded")
        return cls(prior.log_frequency, float(best.x))

    def log_factors(self, at_places: WholeScores) -> Floats:
        """Give the log of how much likelier each class is at each place than anywhere, times the strength."""
        return self.strength * (at_places.logs - self.log_frequency)


def task_of_places(task: Task) -> Task:
    """Give the task of the model of places whose prior goes with this task's model of photos."""
    return Task(task.title, as_places(task.photos), task.seed)


def fit_prior(of_places: Model, task: Task, validation: pl.DataFrame, held_out: pl.DataFrame) -> PlacePrior:
    places = task_of_places(task)
    at = of_places.at_observations(places, validation)
    return PlacePrior.fit(places.photos.filter(TRAIN), validation, held_out, at)
