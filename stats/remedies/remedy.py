"""The base class of the remedies, which `registry.py` lists."""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from divshift.config import Config, Training
from divshift.query.partitions import TRAIN, VALIDATION
from divshift.stats.task import BuiltInLoss, Loss, Model, Task
from divshift.stats.whole_scores import WholeScores

PLAIN = "none"

Adjustment = Callable[[pl.DataFrame, pl.DataFrame], pl.DataFrame]  # From photos and their predictions to new ones.


@dataclass(frozen=True)
class Fitted:
    """A trained model."""

    predictor: Model
    task: Task

    def held_out(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Give the validation photos of species that it knows, and its predictions for them."""
        known = pl.col("label").is_in(self.task.photos.filter(TRAIN)["label"].unique().implode())
        validation = self.task.photos.filter(VALIDATION, known)
        return validation, self.predictor.predict(self.task, validation)[1]

    def adjusted(self, photos: pl.DataFrame, adjust: Callable[[WholeScores], WholeScores]) -> pl.DataFrame:
        """Predict with every class's score adjusted, so that a class that was not listed can rise."""
        return self.predictor.read(self.task, photos, lambda block: adjust(block).listed()).sort("photo_id")


class Remedy:
    """This base class is the plain model. Each remedy overrides what it changes."""

    name = PLAIN
    label = "the plain model"
    is_control = False
    needs_places = False
    uses_unlabelled = False  # If so, its task has the shifted side's unlabelled photos.
    trains = True  # Whether it trains another model of photos, which is costly unless that is frozen.

    def suits(self, training: Training) -> bool:
        return True

    def under(self, config: Config) -> "Remedy":
        """Give this remedy with any settings that it takes from the config."""
        return self

    def task(self, plain: Task, shifted: str, photos: pl.DataFrame) -> Task:
        """Say what to train on. `photos` are those of the `shifted` partition."""
        return plain

    def loss(self, task: Task) -> Loss | BuiltInLoss | None:
        """Say what loss to train with. None stands for plain cross-entropy."""
        return None

    def adjustment(self, fitted: Fitted) -> Adjustment | None:
        return None
