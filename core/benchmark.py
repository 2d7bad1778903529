"""What `divshift.open` returns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from divshift import progress
from divshift.errors import InputError
from divshift.query.database import Database
from divshift.store import Release

if TYPE_CHECKING:
    import polars as pl
    from pyspark.sql import SparkSession

    from divshift.training.photos.dataset import Photos


class Benchmark(Database):
    """A release's tables, which it also hands to Spark and to PyTorch."""

    def __init__(self, release: Release) -> None:
        super().__init__(release)
        self._trained_on = set[str]()

    def register(self, spark: SparkSession, prefix: str = "") -> list[str]:
        """Make every table a temporary view of a Spark session, and return the views' names."""
        from divshift.jobs.spark.parquet import release_tables

        frames = release_tables(spark, self.release)
        for name, frame in frames.items():
            frame.createOrReplaceTempView(prefix + name)
        return [prefix + name for name in frames]

    def dataset(
        self,
        partition: str,
        split: str = "train",
        transform: Callable[[Any], Any] | None = None,
        classes: Sequence[int] | None = None,
        overrides: Sequence[str] = (),
        *,
        recipe: str | None = None,
        groups: Sequence[str] = (),
        indexed: bool = False,
    ) -> Photos:
        """Make a PyTorch dataset of (image, target, photo_id), and of any `groups`.

        `transform` is given a PIL image.
        """
        from divshift.training.photos.dataset import IndexedPhotos, StreamedPhotos

        config = self.release.config(overrides, recipe)
        kind = IndexedPhotos if indexed else StreamedPhotos
        group_columns = [groups] if isinstance(groups, str) else groups
        photos = kind(self, config, partition, split, transform, classes, group_columns)
        if split == "train":
            self._trained_on.add(partition)
        return photos

    def evaluate(
        self,
        predictions: Any,
        train: str | None = None,
        name: str | None = None,
        replace: bool = False,
        overrides: Sequence[str] = (),
    ) -> pl.DataFrame:
        """Score a table, a file or a dict of each photo's prediction, and return the rows added to `results`.

        `train` is the partition that the model trained on: by default the one whose training dataset was asked for.
        """
        from divshift.stats.given_predictions import Predictions
        from divshift.stats.own_model import score_predictions
        from divshift.store.jobs import job

        if train is None and len(self._trained_on) != 1:
            raise InputError('evaluate: say which partition the model trained on, as in train="random".')
        with job(self.release.store, "score"):
            given = Predictions.of(predictions)
            config = self.release.config(overrides)
            results, remarks = score_predictions(given, train or min(self._trained_on), self, config, name, replace)
        for remark in remarks:
            progress.say(remark)
        return results
