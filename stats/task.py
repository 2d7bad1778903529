"""What a study asks of a model, wherever that was trained."""

from dataclasses import dataclass
from typing import Protocol

import polars as pl


@dataclass(frozen=True)
class Task:
    """What a model is to learn from."""

    title: str
    photos: pl.DataFrame
    seed: int
    balanced: bool = False
    run: str | None = None  # A finished run that was asked for by name.


class Predictor(Protocol):
    title: str
    needs_photos: bool

    @property
    def identity(self) -> object:
        """All that decides its predictions, apart from the task."""

    @property
    def guesses(self) -> int:
        """How many classes it lists for a photo, if it knows as many."""

    @property
    def of_places(self) -> "Predictor":
        """The model that gives a prior."""

    def predict(self, task: Task, photos: pl.DataFrame) -> tuple[str, pl.DataFrame]:
        """The name of the run, and its `classes` and `scores` for each `photo_id`."""
