"""Logit adjustment: a model that expects every species equally often, as far as the shifted side seems to."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp, softmax

from divshift import progress
from divshift.config import Config
from divshift.query.partitions import TRAIN
from divshift.stats.calibration import (
    MIN_CALIBRATION_PHOTOS,
    fit_temperature,
    log_scores,
    matrix,
    ranked_again,
    softened,
)
from divshift.stats.intervals import Floats
from divshift.stats.remedies.remedy import Adjustment, Fitted, Remedy
from divshift.stats.task import Loss, Task


@dataclass(frozen=True)
class LogitAdjusted(Remedy):
    """Its model expects species in proportion to their training frequency, to the power of 1 - tau."""

    name = "logit_adjusted"
    label = "logit adjustment"
    tau: float | None = None
    uses_unlabelled: bool = True

    def under(self, config: Config) -> Remedy:
        tau = config.study.logit_tau
        return LogitAdjusted(tau, uses_unlabelled=tau is None and not config.training.of_places)

    def loss(self, task: Task) -> Loss:
        import torch

        def of_batch(logits: Any, targets: Any, groups: Any) -> Any:
            # The frequencies stand in for what the model would otherwise learn of them.
            state["prior"] = state["prior"].to(logits.device)
            return torch.nn.functional.cross_entropy(logits + state["prior"], targets)

        state = {"prior": torch.from_numpy(Frequencies(task).logs).float()}
        return Loss(self.name, of_batch)

    def adjustment(self, fitted: Fitted) -> Adjustment:
        frequencies = Frequencies(fitted.task)
        tau = _likeliest_tau(fitted, frequencies) if self.tau is None else self.tau
        return lambda photos, predictions: frequencies.weigh(predictions, 1 - tau)


class Frequencies:
    def __init__(self, task: Task) -> None:
        self.labels, counts = np.unique(task.photos.filter(TRAIN)["label"], return_counts=True)
        self.logs = np.log(counts / counts.sum())

    def of(self, predictions: pl.DataFrame) -> Floats:
        """The log for each listed class."""
        return self.logs[np.searchsorted(self.labels, matrix(predictions["classes"]))]

    def weigh(self, predictions: pl.DataFrame, power: float) -> pl.DataFrame:
        if not power or predictions.is_empty():
            return predictions
        return ranked_again(predictions, softmax(log_scores(predictions) + power * self.of(predictions), axis=1))


def _likeliest_tau(fitted: Fitted, frequencies: Frequencies) -> float:
    """That which best explains the scores of the unlabelled photos. With too few of them, the usual 1."""
    task = fitted.task
    if task.unlabelled is None or len(task.unlabelled) < MIN_CALIBRATION_PHOTOS:
        return 1
    validation, held_out = fitted.held_out()
    temperature = fit_temperature(validation, frequencies.weigh(held_out, 1))
    as_at_home = softened(frequencies.weigh(fitted.predictor.predict(task, task.unlabelled)[1], 1), temperature)
    scores, listed = log_scores(as_at_home), frequencies.of(as_at_home)

    def surprise(tau: float) -> float:
        return logsumexp((1 - tau) * frequencies.logs) - logsumexp(scores - tau * listed, axis=1).mean()

    tau = float(minimize_scalar(surprise, bounds=(0, 1), method="bounded").x)
    progress.say(f"Logit adjustment of {task.title}: tau is {tau:.2f}, by {len(scores):,} unlabelled photos.")
    return tau
