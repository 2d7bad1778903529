"""What a study asks of a model, wherever that was trained."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import polars as pl

from divshift.stats.whole_scores import Reading, ScoresAt


@dataclass(frozen=True)
class Loss:
    """`of_batch` takes tensors of logits, targets and groups. A target is a label's place among the sorted labels."""

    name: str  # It goes into the run's name, so it must say all that decides the loss.
    of_batch: Callable[[Any, Any, Any], Any]
    group: str | None = None  # A column of the task's photos. Its values are numbered in order, from 1; null is 0.
    state: dict[str, Any] = field(default_factory=dict)  # Tensors that it keeps, and that a resumed run gets back.
    takes_unlabelled: bool = False  # The logits of a batch of the task's unlabelled photos then follow the others.


@dataclass(frozen=True)
class BuiltInLoss:
    """Asks by name for one of the losses in `training/remedies/`, so that a remedy needs no PyTorch to be listed."""

    name: str


@dataclass(frozen=True)
class Task:
    """What a model is to learn from."""

    title: str
    photos: pl.DataFrame
    seed: int
    balanced: bool = False
    run: str | None = None  # A finished run that was asked for by name.
    loss: Loss | BuiltInLoss | None = None
    unlabelled: pl.DataFrame | None = None


class Predictor(Protocol):
    title: str
    needs_photos: bool

    @property
    def identity(self) -> object:
        """It holds all that decides the predictions, apart from the task."""

    @property
    def guesses(self) -> int:
        """It lists this many classes for a photo, if it knows as many."""

    def predict(self, task: Task, photos: pl.DataFrame) -> tuple[str, pl.DataFrame]:
        """Give the name of the run, and its `classes` and `scores` for each `photo_id`. The lists are cut."""


class Model(Predictor, Protocol):
    """A predictor that is at hand, so that it can be asked about any class. A file of predictions is none."""

    @property
    def of_places(self) -> "Model":
        """This is the model of places that gives it a prior."""

    def read(self, task: Task, photos: pl.DataFrame, reading: Reading) -> pl.DataFrame:
        """Score the photos anew, and put together what `reading` keeps of each block."""

    def at_observations(self, task: Task, photos: pl.DataFrame) -> ScoresAt:
        """Give a model of places' scores by photo. `photos` has the `observation` of each `photo_id`."""
