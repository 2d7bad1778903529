"""Logit adjustment: a model that expects every species equally often, as far as the shifted side seems to."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import logsumexp, softmax

from divshift import progress
from divshift.config import Config
from divshift.query.partitions import TRAIN
from divshift.stats.calibration import MIN_CALIBRATION_PHOTOS, fit_temperature, log_scores, matrix, ranked_again
from divshift.stats.remedies.remedy import Adjustment, Fitted, Remedy
from divshift.stats.task import BuiltInLoss, Task
from divshift.stats.whole_scores import WholeScores

TAUS = np.linspace(0, 1, 101)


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

    def loss(self, task: Task) -> BuiltInLoss:
        return BuiltInLoss(self.name)

    def adjustment(self, fitted: Fitted) -> Adjustment:
        frequencies = Frequencies(fitted.task)
        tau = _likeliest_tau(fitted, frequencies) if self.tau is None else self.tau
        if tau == 1:
            return lambda photos, predictions: predictions
        log_factors = (1 - tau) * frequencies.logs
        return lambda photos, predictions: fitted.adjusted(photos, lambda block: block.reweighed(log_factors))


class Frequencies:
    """The sorted labels of a task, and the log of each one's share of the training photos."""

    def __init__(self, task: Task) -> None:
        self.labels, counts = np.unique(task.photos.filter(TRAIN)["label"], return_counts=True)
        self.logs = np.log(counts / counts.sum())

    def restore(self, predictions: pl.DataFrame) -> pl.DataFrame:
        """Give the chances among the listed classes, for a model that expects the mix that it trained on."""
        if predictions.is_empty():
            return predictions
        listed = self.logs[np.searchsorted(self.labels, matrix(predictions["classes"]))]
        return ranked_again(predictions, softmax(log_scores(predictions) + listed, axis=1))


def _likeliest_tau(fitted: Fitted, frequencies: Frequencies) -> float:
    """Estimate tau by maximum likelihood on the unlabelled photos' scores. With too few of them, it is the usual 1."""
    task = fitted.task
    if task.unlabelled is None or len(task.unlabelled) < MIN_CALIBRATION_PHOTOS:
        return 1
    validation, held_out = fitted.held_out()
    temperature = fit_temperature(validation, frequencies.restore(held_out))
    # For each class and tau: its share of the mix that tau stands for, over its share in training.
    log_mixes = np.outer(frequencies.logs, 1 - TAUS)
    changes = np.exp(log_mixes - logsumexp(log_mixes, axis=0) - frequencies.logs[:, None])

    def log_likelihoods(block: WholeScores) -> pl.DataFrame:
        as_at_home = block.reweighed(frequencies.logs / temperature, temperature)
        of_each_photo = np.log(as_at_home.scores @ changes)
        return pl.DataFrame({"tau": TAUS, "log_likelihood": of_each_photo.sum(axis=0)})

    totals = fitted.predictor.read(task, task.unlabelled, log_likelihoods).group_by("tau").sum()
    tau = totals.sort("log_likelihood", "tau")["tau"][-1]
    progress.say(f"Logit adjustment of {task.title}: tau is {tau:.2f}, by {len(task.unlabelled):,} unlabelled photos.")
    return float(tau)
