"""What a remedy has to say. `registry.py` lists the remedies."""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from divshift.config import Config, Training
from divshift.query.partitions import TRAIN, VALIDATION
from divshift.stats.task import Loss, Model, Task
from divshift.stats.whole_scores import WholeScores

PLAIN = "none"

Adjustment = Callable[[pl.DataFrame, pl.DataFrame], pl.DataFrame]  # From photos and their predictions to new ones.


@dataclass(frozen=True)
class Fitted:
    """A trained model."""

    predictor: Model
    task: Task

    def held_out(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The validation photos of species that it knows, and its predictions for them."""
        known = pl.col("label").is_in(self.task.photos.filter(TRAIN)["label"].unique().implode())
        validation = self.task.photos.filter(VALIDATION, known)
        return validation, self.predictor.predict(self.task, validation)[1]

    def adjusted(self, photos: pl.DataFrame, adjust: Callable[[WholeScores], WholeScores]) -> pl.DataFrame:
        """Its predictions once every class's score is adjusted, so that one that it did not list can rise."""
        return self.predictor.read(self.task, photos, lambda block: adjust(block).listed()).sort("photo_id")


class Remedy:
    """The plain model. Each remedy overrides what it changes."""

    name = PLAIN
    label = "the plain model"
    is_control = False
    needs_places = False
    uses_unlabelled = False  # If so, its task has the shifted side's.
    trains = True  # Another model of photos, which is costly unless it is frozen.

    def suits(self, training: Training) -> bool:
        return True

    def under(self, config: Config) -> "Remedy":
        """Itself, with any settings that it takes."""
        return self

    def task(self, plain: Task, shifted: str, photos: pl.DataFrame) -> Task:
        """`photos` are those of the `shifted` partition."""
        return plain

    def loss(self, task: Task) -> Loss | None:
        """None is plain cross-entropy."""
        return None

    def adjustment(self, fitted: Fitted) -> Adjustment | None:
        return None
